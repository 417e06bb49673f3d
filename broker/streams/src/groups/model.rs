//! What adapters say to groups, and what they are answered.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use trefoil_core::model::BrokerId;
use trefoil_core::model::{Group, TopicId};
use trefoil_log::{Page, Start, StoredBatch};

use crate::cursor::{Cursor, Gap};

/// How long a message may wait in a group that trims, as [`parse_ttl`] reads it.
pub const TTL_HEADER: &str = ":ttl";
/// Ten years, as in RabbitMQ.
pub const MAX_TTL_MS: u64 = trefoil_proto::data::attributes::MAX_MILLIS;

/// Reads decimal milliseconds.
pub fn parse_ttl(text: &[u8]) -> Option<Duration> {
    let millis = str::from_utf8(text).ok()?.parse().ok()?;
    (millis <= MAX_TTL_MS).then(|| Duration::from_millis(millis))
}

/// A member of a group. The text is random, safe in a URL, and valid at every broker.
pub type ConsumerId = Arc<str>;

/// A partition and an offset in it.
pub type Position = (u32, u64);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GroupSettings {
    /// Where a new group begins.
    pub start: Start,
    /// Set if members share messages rather than partitions.
    pub queue: Option<WorkQueue>,
    /// Removes from the topic what all its groups have finished. Clients cannot set this.
    pub trims: bool,
    /// Has whoever runs queues delete the topic once the last consumer has gone. Likewise.
    pub ends_topic: bool,
    /// It keeps the place of a live group: it is not listed, serves only its first member, and ends with its last. Likewise.
    pub is_live: bool,
    /// Has the topic deleted once the group has been unused for so long. Likewise.
    pub expires: Option<Duration>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WorkQueue {
    /// After this, a message that is not settled goes out again.
    pub ack_timeout: Option<Duration>,
    /// After so many deliveries a message is dead.
    pub max_tries: Option<u32>,
    /// Where dead messages go. Without one they are only counted.
    pub dead_letter_topic: Option<TopicId>,
    /// Dead messages are handed over instead. Clients cannot set this.
    pub hands_over_dead: bool,
    /// The longest that a message waits, in a group that trims. Likewise.
    pub message_ttl: Option<Duration>,
    /// Its messages are only on their way to the queues in which their time runs. Likewise.
    pub ignores_ttl: bool,
    /// Higher priorities go out first, and those above this count as this. Likewise.
    pub max_priority: u8,
    /// How many messages may wait. Likewise.
    pub max_messages: Option<u64>,
    /// How many bytes of data may. Likewise.
    pub max_bytes: Option<u64>,
    /// Beyond these the next to go out is dead. Otherwise publishers heed them. Likewise.
    pub drops_head: bool,
    /// Only one consumer is served at a time. Likewise.
    pub single_consumer: bool,
}

impl WorkQueue {
    /// Whether it has to know all the messages that wait, and not only the next.
    pub fn weighs_all(&self) -> bool {
        self.max_priority > 0 || self.max_messages.or(self.max_bytes).is_some()
    }

    /// Whether a dead message is written somewhere before it is settled.
    pub fn dead_letters_work(&self) -> bool {
        self.hands_over_dead || self.dead_letter_topic.is_some()
    }
}

/// What keeps a member in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// This broker vouches for it until it leaves.
    Connection,
    /// It makes a request, at any broker, at least this often.
    Requests(Duration),
}

#[derive(Debug, Clone)]
pub struct Joined {
    pub consumer: ConsumerId,
    pub settings: GroupSettings,
}

/// What one poll gave a member.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reading {
    pub gaps: Vec<Gap>,
    pub deliveries: Vec<Delivery>,
    /// Each partition that the member has now, and where it reads on. Empty in a work queue.
    pub next: Vec<Position>,
}

impl Reading {
    /// Of the pages that were read at these cursors.
    pub fn of(cursors: impl IntoIterator<Item = Cursor>, pages: Vec<Page>) -> Self {
        let mut this = Self::default();
        for (mut cursor, mut page) in cursors.into_iter().zip(pages) {
            let partition = cursor.partition;
            this.gaps.extend(cursor.advance(&mut page));
            this.next
                .push((partition, cursor.offset().unwrap_or(page.next)));
            (this.deliveries).extend(page.batches.into_iter().map(|batch| Delivery {
                partition,
                batch,
                tries: 0,
            }));
        }
        this
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Delivery {
    pub partition: u32,
    pub batch: StoredBatch,
    /// In a work queue, 1 on the first delivery. Else 0.
    pub tries: u32,
}

#[derive(Debug, Clone)]
pub enum Committer {
    Member(ConsumerId),
    /// Someone outside the group, which is created if it is missing.
    Outsider(Group),
}

/// What a work-queue member says of messages that it holds: each a partition and a range of offsets.
#[derive(Debug, Clone, Default)]
pub struct Settlement {
    pub done: Vec<(u32, Range<u64>)>,
    pub retry: Vec<(u32, Range<u64>)>,
    pub reject: Vec<(u32, Range<u64>)>,
}

#[derive(Debug, Clone)]
pub struct GroupStatus {
    pub name: Group,
    pub settings: GroupSettings,
    pub members: Vec<MemberStatus>,
    /// By partition.
    pub progress: Vec<Progress>,
    /// Set if members that are coordinated elsewhere commit: what they said of each partition that they have committed.
    pub notes: Option<std::collections::BTreeMap<u32, Arc<str>>>,
    pub dead: u64,
    /// In a work queue: how many messages wait to go out.
    pub ready: u64,
    /// Their data, if the queue limits that.
    pub ready_bytes: u64,
    /// The members that do not stand by.
    pub consumers: u32,
}

#[derive(Debug, Clone)]
pub struct MemberStatus {
    pub consumer: ConsumerId,
    pub name: Arc<str>,
    pub partitions: Vec<u32>,
    pub unsettled: u64,
    /// The broker that it is connected to, if it is.
    pub broker: Option<BrokerId>,
    /// The message that it has held longest, or the first that it has not committed.
    pub oldest: Option<Position>,
    /// That message's time. Only [`Groups::describe_fully`](super::Groups::describe_fully) gives it.
    pub oldest_timestamp: Option<i64>,
    /// Likewise its client's protocol, name and address.
    pub client: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    /// In a work queue: the oldest offset that is not settled.
    pub committed: u64,
    pub latest: u64,
    /// Messages that are kept, and neither committed nor settled.
    pub lag: u64,
}

#[derive(Debug)]
pub enum GroupAnswer {
    Done,
    Joined(GroupSettings),
    Reading(Reading),
    /// The partitions whose commit was fenced.
    Refused(Vec<u32>),
    Statuses(Vec<GroupStatus>),
}

/// Why a message is dead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    OutOfTries,
    Rejected,
    Expired,
    Overflow,
}

/// Dead messages of one partition, to be written to a dead-letter topic.
#[derive(Debug, Clone)]
pub struct DeadBatch {
    /// Without one they are handed over.
    pub target: Option<TopicId>,
    pub creator: Arc<str>,
    pub partition: u32,
    /// In order, each with its tries.
    pub dead: Vec<(Range<u64>, u32, Cause)>,
}
