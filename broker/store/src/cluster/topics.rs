//! Creating, altering and deleting topics, so that every reachable broker agrees by the time of the answer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use trefoil_proto::bus;
use trefoil_proto::settings::SettingsChange;

use super::founding::Quorum;
use super::local::Local;
use super::member::ClusterNode;
use super::{PATIENCE, RETRY_INTERVAL};
use crate::schema::{
    Alter, Capture, Change, DefinitionRows, MetadataIndex, Reply, Request, TopicRow,
};
use crate::{Error, PeerId, RunningStore, Settings, StoredDefinition, Topic, TopicKey};

/// A broker that is silent for this long is not reachable, whatever the mesh says.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(5);

impl Local {
    pub async fn create(
        &self,
        id: &str,
        settings: Settings,
        capture: Capture,
    ) -> Result<(Arc<Topic>, bool), Error> {
        let mut wanted = TopicRow::wanted(id, settings, self.random_id());
        wanted.capture = Some(capture).filter(|it| !it.sources.is_empty());
        wanted.check().map_err(Error::Invalid)?;
        let reply = self
            .found_and_change(Change::Create(wanted.clone()))
            .await?;
        match reply.outcome.topic {
            Some(row)
                if row.settings() == wanted.settings()
                    && row.topic().capture.sources == wanted.topic().capture.sources =>
            {
                Ok((row.topic(), row.nonce == wanted.nonce))
            }
            _ => Err(Error::Exists),
        }
    }

    pub async fn alter(
        &self,
        topic: TopicKey,
        change: SettingsChange,
        capture: Option<Capture>,
    ) -> Result<(), Error> {
        let (member, change) = (self.member()?, bus::Alter::from(change));
        let alter = Alter {
            key: topic.0,
            partitions: change.partitions,
            retention_ms: change.retention_ms,
            retention_bytes: change.retention_bytes,
            compact: change.compact,
            capture,
        };
        let reply = member.change(Change::Alter(alter)).await?;
        member.enforce(reply.index).await;
        reply.outcome.topic.map(drop).ok_or(Error::NoSuchTopic)
    }

    pub async fn define(&self, definitions: Vec<StoredDefinition>) -> Result<(), Error> {
        let all = definitions.into_iter().map(Into::into).collect();
        let max_bytes = Some(super::definitions::MAX_BYTES as u64);
        let change = Change::Define(DefinitionRows { all, max_bytes });
        self.found_and_change(change).await.map(drop)
    }

    pub(super) async fn found_and_change(&self, change: Change) -> Result<Reply, Error> {
        let deadline = Instant::now() + PATIENCE;
        let (member, reply) = loop {
            self.found(Quorum::Needed, deadline).await?;
            let member = self.member()?;
            let reply = member.change(change.clone()).await;
            // A founding that lost to another is given up, and the change goes to the winner.
            let is_current = self.member().is_ok_and(|now| Arc::ptr_eq(&now, &member));
            if is_current || reply.is_ok() {
                break (member, reply?);
            }
        };
        member.enforce(reply.index).await;
        Ok(reply)
    }

    pub async fn delete(&self, topic: TopicKey) -> Result<(), Error> {
        let member = self.member()?;
        // The outcome cannot tell, since an earlier try of this very delete may have removed it.
        let existed = member.has_topic(topic);
        let reply = member.change(Change::Delete(topic.0)).await?;
        member.spread(reply.index).await;
        match existed || reply.outcome.topic.is_some() {
            true => Ok(()),
            false => Err(Error::NoSuchTopic),
        }
    }

    pub async fn init(&self) -> Result<(), Error> {
        self.found(Quorum::Waived, Instant::now() + PATIENCE)
            .await?;
        let member = self.member()?;
        member.spread(member.catch_up().await?).await;
        Ok(())
    }
}

impl ClusterNode {
    /// Waits until every linked broker has come as far as `index`, and gives the stores that have.
    pub(super) async fn spread(&self, index: u64) -> BTreeSet<u64> {
        let linked = self.roster.peers.borrow().linked.clone();
        let position = MetadataIndex {
            cluster: self.charter.cluster,
            index,
        };
        let bring = |peer: &RunningStore| timeout(SPREAD_TIMEOUT, self.bring(peer.id, position));
        let told = join_all(linked.iter().map(bring)).await;
        told.into_iter().flatten().flatten().collect()
    }

    async fn bring(&self, peer: PeerId, position: MetadataIndex) -> Option<u64> {
        let store = || self.roster.view().card_of(peer).map(|card| card.store);
        let asking = async {
            while (self.roster.ask(peer, Request::Reach(position)).await).is_none() {
                // One that has never shown a card may be a broker without storage.
                store()?;
                sleep(RETRY_INTERVAL).await;
            }
            store()
        };
        let mut peers = self.roster.peers.clone();
        let lost = peers.wait_for(|peers| peers.linked.iter().all(|it| it.id != peer));
        tokio::select! {
            biased;
            store = asking => store,
            () = async { drop(lost.await) } => None,
        }
    }
}
