//! Stored messages, places in a log, and pages read from there.

use std::borrow::Cow;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use trefoil_proto::bus::{self, start::At};

use super::{MESSAGE_ID, saturated};
use crate::Gap;
use trefoil_proto::data::attributes;
use trefoil_proto::settings::millis;

/// An offset in a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The partition's number.
    pub partition: u32,
    /// Counts the partition's messages from 0. Compaction leaves holes.
    pub offset: u64,
}

impl Position {
    pub(super) fn from_wire(bus::Position { partition, offset }: bus::Position) -> Self {
        Self { partition, offset }
    }

    pub(super) fn to_wire(self) -> bus::Position {
        let Self { partition, offset } = self;
        bus::Position { partition, offset }
    }
}

/// Where reading begins, in each partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message kept.
    #[default]
    Oldest,
    /// After the newest message.
    Latest,
    /// At this offset.
    Offset(u64),
    /// At the first message stored at or after this time.
    Time(SystemTime),
}

impl Start {
    pub(super) fn from_wire(start: Option<bus::Start>) -> Self {
        match start.and_then(|start| start.at) {
            None | Some(At::Latest(false)) => Self::Oldest,
            Some(At::Latest(true)) => Self::Latest,
            Some(At::Offset(offset)) => Self::Offset(offset),
            Some(At::Timestamp(ns)) => {
                Self::Time(UNIX_EPOCH + Duration::from_nanos(ns.try_into().unwrap_or(0)))
            }
        }
    }

    pub(super) fn to_wire(self) -> bus::Start {
        let at = match self {
            Self::Oldest => At::Latest(false),
            Self::Latest => At::Latest(true),
            Self::Offset(offset) => At::Offset(offset),
            Self::Time(time) => At::Timestamp(unix_ns(time)),
        };
        bus::Start { at: Some(at) }
    }
}

fn unix_ns(time: SystemTime) -> i64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// A message of a stored topic.
///
/// It shares a buffer with its neighbours. To keep a few out of many for long, copy their data.
#[derive(Debug, Clone)]
pub struct Record {
    wire: bus::Record,
    /// Which of its consumer's memberships received it.
    pub(super) membership: u64,
}

impl Record {
    /// The partition that it is in.
    pub fn partition(&self) -> u32 {
        self.wire.partition
    }

    /// Its offset there.
    pub fn offset(&self) -> u64 {
        self.wire.offset
    }

    /// The position after it, which is the one to commit or to resume at.
    pub fn next_position(&self) -> Position {
        Position {
            partition: self.partition(),
            offset: self.offset().saturating_add(1),
        }
    }

    /// Unix nanoseconds at which it was stored. Within a partition they never fall.
    pub fn timestamp(&self) -> i64 {
        self.wire.timestamp
    }

    /// The payload.
    pub fn data(&self) -> &[u8] {
        &self.wire.data
    }

    /// The payload, without a copy.
    pub fn into_data(self) -> Bytes {
        self.wire.data
    }

    /// The key; empty for none.
    pub fn key(&self) -> &[u8] {
        &self.wire.key
    }

    /// If it was captured, the topic that it was published on.
    pub fn topic(&self) -> Option<&str> {
        str::from_utf8(self.header(attributes::SOURCE)?).ok()
    }

    /// Whether it has a key, even an empty one.
    pub fn has_key(&self) -> bool {
        !self.key().is_empty() || self.header(attributes::EMPTY_KEY).is_some()
    }

    /// Whether its payload is null, and not merely empty. In a compacted topic that deletes the key.
    pub fn is_null(&self) -> bool {
        self.data().is_empty() && self.header(attributes::NULL).is_some()
    }

    /// Its writer's own timestamp, in Unix nanoseconds.
    pub fn created(&self) -> Option<i64> {
        str::from_utf8(self.header(attributes::CREATED)?)
            .ok()?
            .parse()
            .ok()
    }

    /// The `message-id` header, or without one `PARTITION:OFFSET`.
    pub fn id(&self) -> Cow<'_, [u8]> {
        let position = || {
            format!("{}:{}", self.partition(), self.offset())
                .into_bytes()
                .into()
        };
        self.header(MESSAGE_ID).map_or_else(position, Cow::Borrowed)
    }

    /// The headers as (name, value), in order. A name may repeat.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let headers = self.wire.headers.iter().flat_map(|headers| &headers.all);
        headers.map(|header| (header.name.as_str(), &header.value[..]))
    }

    /// The value of the first header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers()
            .find_map(|(found, value)| (found == name).then_some(value))
    }

    /// For the relay.
    #[doc(hidden)]
    pub fn to_wire(&self) -> bus::Record {
        self.wire.clone()
    }

    /// The name of the client that wrote it.
    pub fn publisher(&self) -> &str {
        &self.wire.publisher
    }

    /// In a work queue, which delivery this is, from 1. Elsewhere 0.
    pub fn tries(&self) -> u32 {
        self.wire.tries
    }

    pub(super) fn from_wire(wire: bus::Record, membership: u64) -> Self {
        Self { wire, membership }
    }

    /// At least what the broker charged for it, however it counts headers.
    pub(super) fn credit_bytes(&self) -> usize {
        let headers = self.wire.headers.as_ref();
        let headers = headers.map_or(0, prost::Message::encoded_len);
        self.data().len() + self.key().len() + headers
    }
}

/// What [`Client::fetch`](crate::Client::fetch) is to read.
#[derive(Debug, Clone)]
#[must_use]
pub struct Fetch(pub(super) bus::Fetch);

impl Fetch {
    /// Every partition, from `start`.
    pub fn start(start: Start) -> Self {
        let start = Some(start.to_wire());
        Self(bus::Fetch {
            start,
            ..Default::default()
        })
    }

    /// These partitions, each from its offset. [`Page::next`] fits here. There must be one at least.
    pub fn positions(from: impl IntoIterator<Item = Position>) -> Self {
        let from = from.into_iter().map(Position::to_wire).collect();
        Self(bus::Fetch {
            from,
            ..Default::default()
        })
    }

    /// With [`Fetch::positions`] of all partitions, also reads those that have been added since.
    pub fn all_partitions(mut self) -> Self {
        self.0.all_partitions = true;
        self
    }

    /// With [`Fetch::start`], reads only this partition.
    pub fn partition(mut self, partition: u32) -> Self {
        self.0.partition = Some(partition);
        self
    }

    /// Only the messages with this key. A page is then empty only if there are no more.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.0.key = Some(Bytes::copy_from_slice(key.as_ref()));
        self
    }

    /// Only the messages that were stored before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.0.until = Some(unix_ns(time));
        self
    }

    /// At most so many messages: 1,000 by default, and at least 1.
    pub fn max_records(mut self, records: usize) -> Self {
        self.0.max_records = saturated(records.max(1));
        self
    }

    /// At most so many bytes, though one message is given whatever its size.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.0.max_bytes = saturated(bytes.max(1));
        self
    }

    /// Waits so long, up to a minute, while there is nothing to read.
    pub fn wait(mut self, time: Duration) -> Self {
        self.0.wait_ms = saturated(millis(time).min(60_000));
        self
    }
}

/// What one fetch gave.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Page {
    /// In order within each partition.
    pub records: Vec<Record>,
    /// What is missing before them.
    pub gaps: Vec<Gap>,
    /// Where to go on, for each partition that was read.
    pub next: Vec<Position>,
}

impl Page {
    pub(super) fn from_wire(page: bus::Page) -> Self {
        let records = page.records.into_iter();
        Self {
            records: records.map(|record| Record::from_wire(record, 0)).collect(),
            gaps: page.gaps.into_iter().map(Gap::from_wire).collect(),
            next: page.next.into_iter().map(Position::from_wire).collect(),
        }
    }
}
