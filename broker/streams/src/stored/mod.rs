//! Stored topics behind one interface, whether their logs are in memory or on disk, here or elsewhere.

mod appending;
mod arrival;
mod definitions;
#[cfg(feature = "network")]
mod durable;
mod fetch;
mod home;
mod memory;
mod storage;
mod wire;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arrival::Arrivals;
use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use memory::Parked;
use storage::{Absent, Storage};
pub use trefoil_core::model::StoredTopic;
use trefoil_core::model::{BrokerId, DurableSettings, Principal, Refusal, TopicId, TopicInfo};
use trefoil_log::{Bounds, Limits, Page, Start};
use wire::Request;
pub(crate) use wire::put_topic;

use crate::hub::Hub;
pub use crate::hub::Pending;

/// What a principal is about to do with a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Look at its settings and partitions, which takes either right.
    Describe,
}

#[derive(Debug, Clone)]
pub struct Details {
    pub topic: TopicInfo,
    pub partitions: Vec<PartitionDetails>,
}

#[derive(Debug, Clone, Default)]
pub struct PartitionDetails {
    /// HOST:PORT. While there is none, the bounds are 0.
    pub leader: Option<Arc<str>>,
    pub replicas: Vec<Arc<str>>,
    pub bounds: Bounds,
}

/// One unbroken time in which this broker is a topic's home. Later ones are greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub u64);

/// A memory topic's home is never replaced.
const MEMORY_EPOCH: Epoch = Epoch(1);
/// These only find an offset and the bounds.
pub const NO_MESSAGES: Limits = Limits {
    records: 0,
    bytes: 0,
};

pub struct Stored {
    pub hub: Arc<Hub>,
    this: Weak<Self>,
    /// HOST:PORT, once this broker listens.
    address: OnceLock<Arc<str>>,
    /// Both are empty until the broker is given a folder.
    storage: OnceLock<Arc<dyn Storage>>,
    #[cfg(feature = "network")]
    durable: OnceLock<Arc<durable::Durable>>,
    parked: Arc<Parked>,
    arrivals: Arc<Arrivals>,
}

fn ready<T: Send + 'static>(outcome: Result<T, Refusal>) -> Pending<T> {
    std::future::ready(outcome).boxed()
}

impl Stored {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let this = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            address: OnceLock::new(),
            storage: OnceLock::new(),
            #[cfg(feature = "network")]
            durable: OnceLock::new(),
            parked: Arc::default(),
            arrivals: Arc::default(),
            hub,
        });
        this.hub.serve(home::SERVICE, &this, Self::answer_as_home);
        this.hub
            .serve(definitions::SERVICE, &this, Self::answer_as_keeper);
        #[cfg(feature = "network")]
        this.hub.serve(durable::SERVICE, &this, Self::answer_store);
        this
    }

    fn storage(&self) -> &dyn Storage {
        self.storage.get().map_or(&Absent, |storage| &**storage)
    }

    /// As [`Principal::may_read`], and also refuses an id for replies that another user holds.
    pub fn may_read(&self, principal: &Principal, selector: &TopicId) -> Result<(), Refusal> {
        match selector.is_for_replies() {
            true => (self.hub.lock().node.catalogue()).check_reader(principal, selector),
            false => principal.may_read(selector),
        }
    }

    /// The stored topic with this id, if the principal may use it so. A live one is `NotStored`.
    pub fn find(
        &self,
        principal: &Principal,
        id: &TopicId,
        access: Access,
    ) -> Result<StoredTopic, Refusal> {
        match access {
            Access::Read => self.may_read(principal, id)?,
            Access::Write => principal.may_write(id)?,
            Access::Describe => principal.may_describe(id)?,
        }
        let holder = self.hub.lock().node.catalogue().holder(id);
        let holder = holder.ok_or_else(|| self.storage().missing(id))?;
        (holder.as_stored(id)).ok_or_else(|| Refusal::NotStored(id.clone()))
    }

    /// Creates a durable topic, and says whether it is new. An id that is held otherwise `Exists`.
    pub fn create(
        &self,
        principal: &Principal,
        id: &TopicId,
        settings: DurableSettings,
    ) -> Pending<bool> {
        let check = || {
            principal.may_write(id)?;
            TopicId::plain(id.as_bytes())?;
            let (state, limit) = (self.hub.lock(), self.hub.config.max_topics);
            match state.node.catalogue().holder(id) {
                Some(holder) if !holder.is_durable() => Err(Refusal::Exists(id.clone())),
                None if state.node.catalogue().id_count() >= limit => Err(Refusal::TooMany {
                    what: "topics",
                    limit,
                    flag: "--max-topics",
                }),
                _ => Ok(()),
            }
        };
        match check() {
            Ok(()) => self.storage().create(id, settings),
            Err(refusal) => ready(Err(refusal)),
        }
    }

    /// Deletes a stored topic of either kind, with its groups.
    pub fn delete(&self, principal: &Principal, id: &TopicId) -> Pending<()> {
        let found = self.find(principal, id, Access::Write);
        match found.and_then(|it| principal.may_delete(id, it.is_durable).map(|()| it)) {
            Ok(topic) if topic.is_durable => self.storage().delete(&topic),
            Ok(topic) => self.ask_home(&topic, Request::Delete).map_ok(drop).boxed(),
            Err(refusal) => ready(Err(refusal)),
        }
    }

    pub fn details(&self, topic: &StoredTopic) -> Pending<Details> {
        let described = self.hub.lock().node.catalogue().describe(&topic.id);
        let Some(described) = described.filter(|_| self.exists(topic)) else {
            return ready(Err(self.gone(topic)));
        };
        let partitions = if topic.is_durable {
            self.storage().partitions(topic)
        } else {
            let leader = self.home(topic).and_then(|home| self.address_of(home));
            let page = self.read(topic, 0, Start::Latest, NO_MESSAGES, Duration::ZERO);
            let details = |page: Page| PartitionDetails {
                replicas: leader.iter().cloned().collect(),
                leader,
                bounds: page.bounds,
            };
            page.map_ok(|page| vec![details(page)]).boxed()
        };
        let details = |partitions| Details {
            topic: described,
            partitions,
        };
        partitions.map_ok(details).boxed()
    }

    /// A key's partition, or for no key the next in turn.
    pub fn partition_for(&self, topic: &StoredTopic, key: &[u8]) -> u32 {
        if key.is_empty() {
            self.hub.lock().node.partition_for(topic, key)
        } else {
            trefoil_log::partition_of(key, topic.partitions)
        }
    }

    /// Reads one partition, waiting up to `wait` while there is nothing. Dropping the answer ends the wait.
    pub fn read(
        &self,
        topic: &StoredTopic,
        partition: u32,
        start: Start,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page> {
        match check_partition(topic, partition) {
            Err(refusal) => ready(Err(refusal)),
            Ok(()) if topic.is_durable => {
                self.storage().read(topic, partition, start, limits, wait)
            }
            Ok(()) => (self.ask_home(topic, Request::Read(start, limits, wait)))
                .map(|answer| answer?.page())
                .boxed(),
        }
    }

    /// Counts in the metrics the messages that were read and given to a client.
    pub fn count_sent(&self, messages: usize) {
        (self.hub.lock().node.router()).count_stored(0, messages as u64);
    }

    /// Removes the messages before `offset`.
    pub fn trim(&self, topic: &StoredTopic, partition: u32, offset: u64) -> Pending<()> {
        match check_partition(topic, partition) {
            Err(refusal) => ready(Err(refusal)),
            Ok(()) if topic.is_durable => self.storage().trim(topic, partition, offset),
            Ok(()) => (self.ask_home(topic, Request::Trim(offset)).map_ok(drop)).boxed(),
        }
    }

    /// At a memory topic's home: its groups have not read from `offset` on, so that has to stay.
    pub fn keep_from(&self, topic: &StoredTopic, offset: Option<u64>) {
        if !topic.is_durable {
            self.hub.lock().node.keep_log_from(topic, offset);
        }
    }

    /// The broker that holds a memory topic, or that leads a durable one's partition 0.
    pub fn home(&self, topic: &StoredTopic) -> Option<BrokerId> {
        if topic.is_durable {
            return self.storage().home(topic);
        }
        let state = self.hub.lock();
        let claim = state.node.catalogue().claim(&topic.id, topic.incarnation);
        claim.map(|claim| claim.stamp.broker)
    }

    /// The epoch in which this broker is the topic's home, if it is and the topic still exists.
    pub fn epoch(&self, topic: &StoredTopic) -> Option<Epoch> {
        if topic.is_durable {
            return self.storage().epoch(topic).filter(|_| self.exists(topic));
        }
        (self.home(topic) == Some(self.hub.id)).then_some(MEMORY_EPOCH)
    }

    /// At the topic's home: its table, sorted. A memory topic's is always empty.
    pub fn load_table(&self, topic: &StoredTopic) -> Pending<(Epoch, Vec<(Bytes, Bytes)>)> {
        if topic.is_durable {
            return self.storage().load_table(topic);
        }
        ready(self.memory_epoch(topic).map(|epoch| (epoch, Vec::new())))
    }

    /// Sets or removes rows, all or none, in the order of the calls. After the epoch it is `Deposed`.
    /// For a memory topic it does nothing, since its home is never replaced.
    pub fn edit_table(
        &self,
        topic: &StoredTopic,
        epoch: Epoch,
        edits: Vec<(Bytes, Option<Bytes>)>,
    ) -> Pending<()> {
        if topic.is_durable {
            return self.storage().edit_table(topic, epoch, edits);
        }
        ready(self.memory_epoch(topic).map(drop))
    }

    /// Stores what has been accepted, and closes the store.
    pub async fn shutdown(&self) {
        self.arrivals.drain().await;
        self.storage().shutdown().await;
    }

    pub fn exists(&self, topic: &StoredTopic) -> bool {
        self.hub.lock().node.catalogue().stored(&topic.id).as_ref() == Some(topic)
    }

    /// What to say of a topic that no longer exists here, which may be so only for this broker.
    pub fn gone(&self, topic: &StoredTopic) -> Refusal {
        match self.hub.lock().node.why_without_storage() {
            Some(why) if topic.is_durable => Refusal::Unavailable(why.to_owned()),
            _ => Refusal::NoSuchTopic(topic.id.clone()),
        }
    }

    fn memory_epoch(&self, topic: &StoredTopic) -> Result<Epoch, Refusal> {
        (self.epoch(topic)).ok_or_else(|| Refusal::NoSuchTopic(topic.id.clone()))
    }

    fn address_of(&self, broker: BrokerId) -> Option<Arc<str>> {
        if broker == self.hub.id {
            return Some(
                self.address
                    .get()
                    .cloned()
                    .unwrap_or_else(|| "local".into()),
            );
        }
        let state = self.hub.lock();
        let peer = state
            .node
            .mesh()
            .linked_peers()
            .find(|(id, _)| *id == broker);
        peer.map(|(_, address)| address.to_string().into())
    }
}

pub fn check_partition(topic: &StoredTopic, partition: u32) -> Result<(), Refusal> {
    if partition < topic.partitions {
        return Ok(());
    }
    Err(Refusal::Invalid(format!(
        "topic {:?} has no partition {partition}: it has {}, numbered from 0",
        topic.id, topic.partitions
    )))
}
