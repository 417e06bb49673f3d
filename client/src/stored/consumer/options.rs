//! What a consumer reads, and what it promises.

use std::time::Duration;

use bytes::Bytes;

use crate::options::LONGEST;
use crate::{Position, Start, WorkQueue};

/// How often a group's program sees a message, when members crash or partitions move.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// Messages are committed, up to 64 at a time, before the program gets them. A crash loses
    /// those that it had not handled.
    AtMostOnce,
    /// A message is committed after the program has asked for the next. A crash repeats those
    /// since the last commit.
    #[default]
    AtLeastOnce,
    /// At least once, and the consumer drops what it has seen lately. It remembers in memory only:
    /// after a restart it knows what [`Consumer::remember`](crate::Consumer::remember) tells it.
    EffectivelyOnce(Repeats),
}

/// What makes two messages the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repeats {
    /// An equal [`Record::id`](crate::Record::id).
    ById,
    /// An equal key. Messages without one are compared by id.
    ByKey,
}

/// A topic to read, with options. Plain text converts to a reader of all that the topic keeps.
#[derive(Debug, Clone)]
#[must_use]
pub struct ConsumerOptions {
    pub(super) topic: String,
    pub(super) group: Option<String>,
    pub(super) start: Option<Start>,
    pub(super) queue: Option<WorkQueue>,
    pub(super) from: Vec<Position>,
    pub(super) partition: Option<u32>,
    /// It has chosen its partitions, and so gets none that the topic gains.
    pub(super) is_narrowed: bool,
    pub(in crate::stored) is_watch: bool,
    pub(super) key: Option<Bytes>,
    pub(super) guarantee: Guarantee,
    pub(super) commit_interval: Option<Duration>,
    pub(super) prefetch: Option<u32>,
    pub(super) prefetch_bytes: u32,
    pub(super) remembered: usize,
}

impl ConsumerOptions {
    /// Reads the stored topic with this id on its own, from the oldest message.
    pub fn new(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            group: None,
            start: None,
            queue: None,
            from: Vec::new(),
            partition: None,
            is_narrowed: false,
            is_watch: false,
            key: None,
            guarantee: Guarantee::default(),
            commit_interval: Some(Duration::from_millis(100)),
            prefetch: None,
            prefetch_bytes: 4 << 20,
            remembered: 100_000,
        }
    }

    /// Reads as a member of this group, which is created if it is missing.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Where a reader on its own, or a new group, begins.
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    /// Makes a new group a work queue. An existing one must have these settings.
    pub fn queue(mut self, queue: WorkQueue) -> Self {
        self.queue = Some(queue);
        self
    }

    /// On its own: reads these partitions, each from its offset. With none, it reads them all from
    /// the start, which suits a program that has saved no positions yet.
    pub fn positions(mut self, from: impl IntoIterator<Item = Position>) -> Self {
        self.from = from.into_iter().collect();
        self
    }

    /// On its own: reads only this partition.
    pub fn partition(mut self, partition: u32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// On its own: reads only the messages with this key.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key = Some(Bytes::copy_from_slice(key.as_ref()));
        self
    }

    /// How often the program sees a message: at least once by default.
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.guarantee = guarantee;
        self
    }

    /// How soon what has been handled is committed: within 100 ms by default.
    pub fn commit_interval(mut self, time: Duration) -> Self {
        self.commit_interval = Some(time.min(LONGEST));
        self
    }

    /// Commits only when the program says so, not even on closing.
    pub fn manual_commits(mut self) -> Self {
        self.commit_interval = None;
        self
    }

    /// How many messages the broker may send ahead: 4,096 by default, and 16 in a work queue.
    pub fn prefetch(mut self, records: u32) -> Self {
        self.prefetch = Some(records.max(1));
        self
    }

    /// How many bytes it may send ahead: 4 MiB by default.
    pub fn prefetch_bytes(mut self, bytes: u32) -> Self {
        self.prefetch_bytes = bytes.max(1);
        self
    }

    /// How many messages [`Guarantee::EffectivelyOnce`] remembers: the last 100,000 by default.
    pub fn remembered(mut self, messages: usize) -> Self {
        self.remembered = messages.max(1);
        self
    }

    pub(super) fn misuse(&self) -> Option<&'static str> {
        let at_most_once = self.guarantee == Guarantee::AtMostOnce;
        if self.group.is_none() && self.queue.is_some() {
            Some("a work queue needs a group")
        } else if self.group.is_some() && (self.partition.is_some() || !self.from.is_empty()) {
            Some("a group chooses its members' partitions and positions")
        } else if at_most_once && self.commit_interval.is_none() {
            Some("at-most-once commits by itself, so it cannot have manual commits")
        } else if at_most_once && self.queue.is_some() {
            Some(QUEUE_REDELIVERS)
        } else {
            None
        }
    }
}

pub(super) const QUEUE_REDELIVERS: &str =
    "a work queue redelivers, so it cannot be read at most once; give it one try instead";

impl<T: Into<String>> From<T> for ConsumerOptions {
    fn from(topic: T) -> Self {
        Self::new(topic)
    }
}
