//! Stored topics: finding, making and deleting them, and reaching their logs.

mod altering;
mod appending;
mod arrival;
mod definitions;
#[cfg(feature = "network")]
mod durable;
mod fetch;
mod jobs;
mod keys;
mod log;
mod memory;
mod parked;
mod scanning;
mod turns;

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrival::Arrivals;
#[cfg(feature = "network")]
pub(crate) use durable::refusal_of;
use futures_util::{FutureExt, TryFutureExt};
pub use keys::{Condition, Watch};
pub use log::PartitionDetails;
use log::{DataFolder, Log};
use memory::Memory;
pub use scanning::RecordSelection;
use trefoil_core::catalogue::Holder;
pub use trefoil_core::model::StoredTopic;
use trefoil_core::model::{BrokerId, DurableSettings, Principal, Refusal, TopicId, TopicInfo};
pub use trefoil_log::{Epoch, RowEdit};
use trefoil_log::{Limits, Page};
#[cfg(feature = "network")]
pub use {durable::Site, trefoil_store::MAX_PARTITIONS};

use crate::cursor::Cursor;
use crate::hub::Hub;
pub use crate::hub::{Pending, ready};

/// What a principal is about to do with a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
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

pub struct Stored {
    pub hub: Arc<Hub>,
    memory: Arc<Memory>,
    /// Empty until the broker is given a folder.
    storage: OnceLock<Arc<dyn DataFolder>>,
    /// Held while that folder is opened.
    opening: tokio::sync::Mutex<()>,
    arrivals: Arc<Arrivals>,
    copying: turns::KeyTurns,
    /// Until this uptime a backup is being read.
    backup_until: std::sync::Mutex<Duration>,
}

impl Stored {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let this = Arc::new(Self {
            memory: Memory::new(hub.clone()),
            storage: OnceLock::new(),
            opening: Default::default(),
            arrivals: Arc::default(),
            copying: Default::default(),
            backup_until: Default::default(),
            hub,
        });
        definitions::serve(&this.hub);
        #[cfg(feature = "network")]
        durable::serve(&this);
        this.hub.spawn(jobs::run(this.clone()));
        this
    }

    pub(crate) fn log(&self, topic: &StoredTopic) -> &dyn Log {
        match self.storage.get() {
            Some(storage) if topic.is_durable => &**storage,
            _ => &*self.memory,
        }
    }

    /// Starts a request that needs a data folder.
    fn in_storage<T: Send + 'static>(
        &self,
        start: impl FnOnce(&dyn DataFolder) -> Pending<T>,
    ) -> Pending<T> {
        let why = match self.storage.get() {
            Some(storage) => return start(&**storage),
            None if cfg!(feature = "network") => "given no data folder",
            None => "built without its network feature",
        };
        let why = format!("this broker was {why}, so it has no durable topics");
        ready(Err(Refusal::Invalid(why)))
    }

    /// As [`Principal::may_read`], and also refuses an id for replies that another user holds.
    pub fn may_read(&self, principal: &Principal, selector: &TopicId) -> Result<(), Refusal> {
        match selector.is_for_replies() {
            true => (self.hub).catalogue(|it| it.check_reader(principal, selector)),
            false => principal.may_read(selector),
        }
    }

    /// The stored topic with this id, if the principal may use it so. A live one is `NotStored`.
    pub fn find(
        &self,
        principal: &Principal,
        id: &TopicId,
        access: Right,
    ) -> Result<StoredTopic, Refusal> {
        let allowed = match access {
            Right::Read => self.may_read(principal, id),
            Right::Write => principal.may_write(id),
            Right::Describe => principal.may_describe(id),
        };
        allowed.inspect_err(|why| self.hub.count_refusals(why, 1))?;
        let Some(holder) = self.hub.holder(id) else {
            (self.storage.get()).map_or(Ok(()), |storage| storage.check_current(id))?;
            return Err(Refusal::NoSuchTopic(id.clone()));
        };
        (holder.as_stored(id)).ok_or_else(|| Refusal::NotStored(id.clone()))
    }

    /// Creates a durable topic, and says whether it is new. An id that is held otherwise `Exists`.
    pub fn create(
        &self,
        principal: &Principal,
        id: &TopicId,
        settings: DurableSettings,
    ) -> Pending<bool> {
        self.create_capturing(principal, id, settings, &[])
    }

    /// Likewise, for one that also keeps the messages of these ids or patterns.
    pub fn create_capturing(
        &self,
        principal: &Principal,
        id: &TopicId,
        settings: DurableSettings,
        sources: &[String],
    ) -> Pending<bool> {
        let checked = principal.may_write(id).and_then(|()| {
            TopicId::plain(id.as_bytes())?;
            self.hub.catalogue(|catalogue| match catalogue.holder(id) {
                Some(holder) if holder.is_durable() => Ok(()),
                Some(_) => Err(Refusal::Exists(id.clone())),
                None => catalogue.check_topic_room(1, self.hub.config.max_topics),
            })
        });
        let capture = checked.and_then(|()| self.capture(principal, id, sources));
        after(capture, |capture| {
            self.in_storage(|it| it.create(id, settings, capture))
        })
    }

    /// Deletes a stored topic of either kind, with its groups.
    pub fn delete(&self, principal: &Principal, id: &TopicId) -> Pending<()> {
        let found = self.find(principal, id, Right::Write);
        let found = found.and_then(|it| {
            principal
                .may_remove("delete", id, it.is_durable)
                .map(|()| it)
        });
        after(found, |topic| self.log(&topic).delete(&topic))
    }

    pub fn details(&self, topic: &StoredTopic) -> Pending<Details> {
        let described = self.hub.catalogue(|it| it.describe(&topic.id));
        let described = described.filter(|_| self.exists(topic));
        after(described.ok_or_else(|| self.gone(topic)), |described| {
            let (partitions, topic) = (self.log(topic).partitions(topic), described);
            (partitions.map_ok(|partitions| Details { topic, partitions })).boxed()
        })
    }

    /// A durable topic's, as this broker knows them.
    pub fn settings(&self, topic: &StoredTopic) -> Result<DurableSettings, Refusal> {
        let described = self.hub.catalogue(|it| it.describe(&topic.id));
        described
            .and_then(|it| it.durable)
            .ok_or_else(|| self.gone(topic))
    }

    /// A key's partition, or for no key the next in turn.
    pub fn partition_for(&self, topic: &StoredTopic, key: &[u8]) -> u32 {
        match key.is_empty() && topic.partitions > 1 {
            true => self.hub.lock().next_partition(topic),
            false => topic.partition_of(key),
        }
    }

    /// Reads one partition, waiting up to `wait` while there is nothing. Dropping the answer ends the wait.
    pub fn read(
        &self,
        topic: &StoredTopic,
        from: Cursor,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Page> {
        let read = |it| {
            self.log(topic)
                .read(topic, it, (from.start, (limits, wait)))
        };
        after(check_partition(topic, from.partition), read)
    }

    /// Waits a few seconds for the messages of a durable topic's partition 0. It may lack the newest.
    #[cfg(feature = "network")]
    pub(crate) fn follow(&self, topic: &StoredTopic, offset: u64, limits: Limits) -> Pending<Page> {
        self.in_storage(|storage| storage.follow(topic, offset, limits))
    }

    /// Whether this broker has a data folder.
    pub fn has_folder(&self) -> bool {
        self.storage.get().is_some()
    }

    /// Whether it belongs to a storage cluster.
    pub fn is_founded(&self) -> bool {
        self.storage.get().is_some_and(|it| it.is_founded())
    }

    /// That of its storage cluster, or 0.
    pub fn cluster_id(&self) -> u64 {
        self.storage
            .get()
            .and_then(|it| it.cluster_id())
            .unwrap_or(0)
    }

    /// The durable topics that a subscription with this id or pattern covers, each with what it captures.
    pub fn durable_topics(
        &self,
        principal: &Principal,
        selector: &TopicId,
    ) -> Result<Vec<(StoredTopic, Vec<TopicId>)>, Refusal> {
        self.may_read(principal, selector)?;
        Ok(self.hub.catalogue(|catalogue| {
            let covered = catalogue.durable_matching(selector);
            let sources = |id| match catalogue.holder(id) {
                Some(Holder::Durable(it)) => it.capture.sources.clone(),
                _ => Vec::new(),
            };
            covered.map(|it| (it.clone(), sources(&it.id))).collect()
        }))
    }

    /// Counts in the metrics the messages that were read and given to a client.
    pub fn count_sent(&self, messages: usize) {
        (self.hub.lock().node.router()).count_stored(0, messages as u64);
    }

    /// An empty page, which says at which offset a cursor is.
    pub fn locate(&self, topic: &StoredTopic, cursor: Cursor) -> Pending<Page> {
        self.read(topic, cursor, Limits::NOTHING, Duration::ZERO)
    }

    /// Whether a backup is being read. What a durable topic's table no longer needs, the backup's copy of it may.
    pub(crate) fn is_backing_up(&self) -> bool {
        self.hub.uptime() < *trefoil_core::locking::lock(&self.backup_until)
    }

    /// Removes the messages before `offset`.
    pub fn trim(&self, topic: &StoredTopic, partition: u32, offset: u64) -> Pending<()> {
        let checked = check_partition(topic, partition);
        after(checked, |_| self.log(topic).trim(topic, partition, offset))
    }

    /// The broker that holds a memory topic, or that leads a durable one's partition 0.
    pub fn home(&self, topic: &StoredTopic) -> Option<BrokerId> {
        self.log(topic).home(topic)
    }

    /// The epoch in which this broker is the topic's home, if it is and the topic still exists.
    pub fn epoch(&self, topic: &StoredTopic) -> Option<Epoch> {
        (self.log(topic).epoch(topic)).filter(|_| !topic.is_durable || self.exists(topic))
    }

    /// Stores what has been accepted, and closes the store.
    pub async fn shutdown(&self) {
        self.arrivals.drain().await;
        if let Some(storage) = self.storage.get() {
            storage.shutdown().await;
        }
    }

    pub fn exists(&self, topic: &StoredTopic) -> bool {
        self.hub.stored_topic(&topic.id).as_ref() == Some(topic)
    }

    /// What to say of a topic that no longer exists here, which may be so only for this broker.
    pub fn gone(&self, topic: &StoredTopic) -> Refusal {
        match self.hub.lock().why_without_storage() {
            Some(why) if topic.is_durable => Refusal::Unavailable(why.to_owned()),
            _ => Refusal::NoSuchTopic(topic.id.clone()),
        }
    }
}

/// Starts a request unless its check has failed.
pub fn after<C, T: Send + 'static>(
    checked: Result<C, Refusal>,
    start: impl FnOnce(C) -> Pending<T>,
) -> Pending<T> {
    checked.map_or_else(|why| ready(Err(why)), start)
}

/// One partition, which the topic must have, or else all.
pub fn chosen_partitions(topic: &StoredTopic, only: Option<u32>) -> Result<Range<u32>, Refusal> {
    match only {
        Some(one) => check_partition(topic, one).map(|_| one..one + 1),
        None => Ok(0..topic.partitions),
    }
}

/// Refuses a partition that the topic lacks.
pub fn check_partition(topic: &StoredTopic, partition: u32) -> Result<u32, Refusal> {
    if partition < topic.partitions {
        return Ok(partition);
    }
    Err(Refusal::Invalid(format!(
        "topic {:?} has no partition {partition}; it has {}, counted from 0",
        topic.id, topic.partitions
    )))
}
