//! Founding storage, and joining it.
//!
//! The founder has a majority of the known brokers sync a store id each, and then syncs a charter
//! that names them. The others take the charter from its card, as later brokers do. If the founder
//! dies in between and they found again, it can tell on its return that its own charter never had
//! a majority, and gives it up.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tracing::{error, info};

use super::folder::Folder;
use super::local::{Local, LocalState, LockedFolder};
use super::member::ClusterNode;
use super::{RETRY_INTERVAL, is_majority};
use crate::Error;
use crate::schema::{Charter, Identity, MemberRow};

/// A wiped broker that was told of no others is alone only until its old peers dial it again,
/// which they do every second.
pub(super) const REDIAL_TIME: Duration = Duration::from_millis(1500);

/// Whether a minority of the known brokers may found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quorum {
    Needed,
    Waived,
}

impl Local {
    /// Returns once the store is no longer dormant.
    pub(super) async fn found(&self, quorum: Quorum, deadline: Instant) -> Result<(), Error> {
        let mut hindrance = Error::Unavailable("another broker is founding storage".into());
        while self.is_dormant() {
            let _founder = self.founder.lock().await;
            if !self.is_dormant() {
                break;
            }
            if Instant::now() >= deadline {
                return self.check_quorum(self.linked(), quorum).and(Err(hindrance));
            }
            match self.try_founding(quorum, deadline).await {
                Err(error @ Error::Unavailable(_)) => hindrance = error,
                other => other?,
            }
            if self.is_dormant() {
                // Rivals for the claim must not keep in step.
                sleep(RETRY_INTERVAL + Duration::from_millis(self.random_id() % 50)).await;
            }
        }
        Ok(())
    }

    /// This broker included.
    fn linked(&self) -> usize {
        self.roster.peers.borrow().linked.len() + 1
    }

    async fn try_founding(&self, quorum: Quorum, deadline: Instant) -> Result<(), Error> {
        let invitation = || self.roster.view().invitation().cloned();
        if let Some(charter) = invitation() {
            return self.join(charter).await;
        }
        self.check_quorum(self.linked(), quorum)?;
        if quorum == Quorum::Needed && self.linked() == 1 && self.opened.elapsed() < REDIAL_TIME {
            return Ok(());
        }
        let Ok(Some(_claim)) = timeout_at(deadline, self.roster.host.claim_founding()).await else {
            return Ok(());
        };
        self.enrol().await?;
        self.roster.greet_all(true).await;
        if let Some(charter) = invitation() {
            return self.join(charter).await;
        }
        let founders = self.founders();
        self.check_quorum(founders.len(), quorum)?;
        self.join(Charter::new(self.random_id(), founders, self.config.shards))
            .await?;
        // Whoever has the claim next must find the charter.
        self.roster.greet_all(false).await;
        Ok(())
    }

    /// This store, and the others that have an id and no cluster.
    fn founders(&self) -> Vec<MemberRow> {
        let me = self.roster.me();
        let view = self.roster.view();
        let mut founders = vec![MemberRow::new(view.me.store, &me.address)];
        for other in view.others.iter().rev() {
            let new = MemberRow::new(other.card.store, &other.peer.address);
            let is_twin =
                |member: &MemberRow| member.store == new.store || member.address == new.address;
            let is_free = new.store != 0 && other.card.charter.is_none() && !other.card.is_out;
            if is_free && !founders.iter().any(is_twin) {
                founders.push(new);
            }
        }
        founders
    }

    fn check_quorum(&self, willing: usize, quorum: Quorum) -> Result<(), Error> {
        let known = self.roster.peers.borrow().known;
        if quorum == Quorum::Waived || is_majority(willing, known) {
            return Ok(());
        }
        let view = self.roster.view();
        let fault =
            (view.others.iter()).find_map(|it| Some((&it.peer.address, it.card.fault.as_ref()?)));
        let advice = match fault {
            Some((address, fault)) => format!("at {address}, {fault}"),
            None => "start the others, or run `trefoil cluster init` to do without them".into(),
        };
        Err(Error::Unavailable(format!(
            "founding storage takes a majority of the {known} known brokers, \
             and only {willing} can take part: {advice}"
        )))
    }

    /// Makes the data folder with a store id, unless there is one.
    pub(super) async fn enrol(&self) -> Result<(), Error> {
        let mut locked = self.locked.lock().await;
        if locked.is_some() || !self.is_dormant() {
            return Ok(());
        }
        let identity = Identity {
            store: self.random_id(),
            ..Identity::default()
        };
        let written = identity.clone();
        let lock = self.folder.run(move |it| it.create(&written)).await;
        let lock = lock.inspect_err(|fault| self.report(fault))?;
        (self.roster).edit_card(|card| (card.store, card.fault) = (identity.store, None));
        *locked = Some((lock, identity));
        Ok(())
    }

    pub(super) async fn join(&self, charter: Charter) -> Result<(), Error> {
        self.enrol().await?;
        let mut locked = self.locked.lock().await;
        if !self.is_dormant() {
            return Ok(());
        }
        let joining = async {
            // An attempt that failed after the charter was synced is taken up as it was.
            let synced = locked.as_ref().and_then(|(_, it)| it.charter.clone());
            if synced.is_none() {
                self.folder.run(|folder| folder.clear()).await?;
                let adopt = |identity: &mut Identity| identity.charter = Some(charter.clone());
                self.record(&mut locked, adopt).await?;
            }
            let store = self.roster.view().me.store;
            self.take_part(store, synced.unwrap_or(charter)).await
        };
        joining.await.inspect_err(|fault| self.report(fault))
    }

    /// Starts the groups, and only then lets the others know, so that their first calls succeed.
    pub(super) async fn take_part(&self, store: u64, charter: Charter) -> Result<(), Error> {
        let (cluster, life) = (
            charter.cluster,
            (self.end.child_token(), self.leaders.clone()),
        );
        let starting = ClusterNode::start(
            (&self.folder, self.config.thresholds),
            &self.roster,
            (store, charter.clone()),
            life,
        );
        let member = Box::pin(starting).await?;
        info!("store {store:016x} of storage cluster {cluster:016x}");
        let opened_at = member.consensus.opened_at();
        self.stage.send_replace(LocalState::Member(member));
        self.roster.edit_card(|card| {
            (card.store, card.charter, card.opened_at) = (store, Some(charter), opened_at);
            (card.is_out, card.fault) = (false, None);
        });
        Ok(())
    }

    /// Changes the identity file.
    pub(super) async fn record(
        &self,
        locked: &mut LockedFolder,
        edit: impl FnOnce(&mut Identity),
    ) -> Result<(), Error> {
        let (_, identity) = locked.as_mut().ok_or_else(super::stopping)?;
        let mut edited = identity.clone();
        edit(&mut edited);
        let write = move |folder: &Folder| folder.write_identity(&edited).map(|()| edited);
        *identity = self.folder.run(write).await?;
        Ok(())
    }

    pub(super) fn report(&self, fault: &Error) {
        let fault = fault.to_string();
        if self.roster.view().me.fault.as_ref() != Some(&fault) {
            error!("this broker cannot store topics: {fault}");
            self.roster.edit_card(|card| card.fault = Some(fault));
        }
    }
}
