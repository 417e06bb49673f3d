//! What stores say to each other about the cluster.
//!
//! ```text
//! request = 3  Call          answer = ACCEPTED  Reply   |   nothing, if the caller is refused
//! ```
//!
//! The answers to consensus and to shards start with `ACCEPTED` too. Both their calls and their
//! answers have a stamp in front: `STAMP`, and as a u64 how far the sender's log is synced.

use bytes::{Buf, Bytes};
use prost::{Enumeration, Message, Oneof};

use super::layout::Charter;
use super::metadata::{Command, Outcome};
use crate::shard::Room;
use crate::{Pieces, Unreachable};

pub const CALL: u8 = 3;
const ACCEPTED: u8 = 1;
const STAMP: u8 = 4;

/// Who a store is.
#[derive(Clone, PartialEq, Message)]
pub struct Card {
    /// Rises with each change in one run.
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    /// 0 until it has a data folder.
    #[prost(fixed64, tag = "2")]
    pub store: u64,
    #[prost(message, optional, tag = "3")]
    pub charter: Option<Charter>,
    #[prost(int64, tag = "4")]
    pub started_ns: i64,
    /// It is retired, or runs on a copy of another's folder.
    #[prost(bool, tag = "5")]
    pub is_out: bool,
    /// It has caught up, its disk works, and it is not stopping.
    #[prost(bool, tag = "6")]
    pub can_lead: bool,
    #[prost(enumeration = "Room", tag = "30")]
    pub room: i32,
    /// Why it cannot use its data folder.
    #[prost(string, optional, tag = "7")]
    pub fault: Option<String>,
    /// How far its write-ahead log went when it was opened.
    #[prost(uint64, tag = "20")]
    pub opened_at: u64,
    /// Why, as this member sees it, brokers with empty folders are kept waiting.
    #[prost(string, optional, tag = "21")]
    pub hindrance: Option<String>,
}

impl Card {
    pub fn cluster(&self) -> Option<u64> {
        self.charter.as_ref().map(|charter| charter.cluster)
    }
}

/// Why a store takes no more part. A later one overrides an earlier.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub enum Dismissal {
    /// By an operator, so its broker stays out.
    Removed = 0,
    /// By the store of another folder.
    Replaced = 1,
    /// Its folder is an older copy of itself.
    Outdated = 2,
}

/// Is answered in kind, so two stores always know each other or neither does.
#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(message, required, tag = "1")]
    pub card: Card,
    /// Where the sender sees the receiver, which a broker may not know of itself.
    #[prost(string, tag = "2")]
    pub your_address: String,
    /// The receiver's store id, if the sender's cluster has no more use for it.
    #[prost(fixed64, optional, tag = "3")]
    pub dismissed: Option<u64>,
    #[prost(enumeration = "Dismissal", tag = "20")]
    pub dismissal: i32,
    /// The sender is founding: the receiver is to sync a store id before it answers.
    #[prost(bool, tag = "4")]
    pub enrol: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Call {
    #[prost(oneof = "Request", tags = "1, 2, 3, 4, 10, 11, 12")]
    pub request: Option<Request>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Request {
    #[prost(message, tag = "1")]
    Greet(Greeting),
    /// To the metadata's leader.
    #[prost(message, tag = "2")]
    Propose(Command),
    /// To the metadata's leader: the index of all that is committed.
    #[prost(message, tag = "3")]
    ReadIndex(()),
    /// Answer once the broker's host has been told of everything up to here.
    #[prost(message, tag = "4")]
    Reach(Position),
    /// As `ReadIndex`, from a store that takes the answer as a lease.
    #[prost(fixed64, tag = "10")]
    Lease(u64),
    /// To the metadata's leader: who may hold a lease.
    #[prost(message, tag = "11")]
    Holders(()),
    /// To the metadata's leader: this store has given its lease up.
    #[prost(fixed64, tag = "12")]
    Release(u64),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Position {
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    #[prost(uint64, tag = "2")]
    pub index: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    #[prost(message, optional, tag = "1")]
    pub greeting: Option<Greeting>,
    #[prost(uint64, tag = "2")]
    pub index: u64,
    #[prost(message, required, tag = "3")]
    pub outcome: Outcome,
    /// Set if the leader's disk fails.
    #[prost(string, optional, tag = "4")]
    pub disk_fault: Option<String>,
    #[prost(message, repeated, tag = "10")]
    pub holders: Vec<Holder>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Holder {
    #[prost(fixed64, tag = "1")]
    pub store: u64,
    #[prost(uint64, tag = "2")]
    pub left_ms: u64,
}

impl Request {
    pub fn into_pieces(self) -> Pieces {
        let request = Some(self);
        let mut bytes = vec![CALL];
        bytes.extend(Call { request }.encode_to_vec());
        vec![bytes.into()]
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        Call::decode(bytes.strip_prefix(&[CALL])?).ok()?.request
    }
}

impl Reply {
    pub fn parse(answer: Bytes) -> Option<Self> {
        Self::decode(answer).ok()
    }
}

pub fn stamp(synced: u64, mut message: Pieces) -> Pieces {
    let mut stamp = [STAMP; 9];
    stamp[1..].copy_from_slice(&synced.to_le_bytes());
    message.insert(0, Bytes::copy_from_slice(&stamp));
    message
}

/// Takes the stamp off a message that has one.
pub fn unstamp(message: &mut Bytes) -> Option<u64> {
    let synced = u64::from_le_bytes(*message.strip_prefix(&[STAMP])?.first_chunk()?);
    message.advance(9);
    Some(synced)
}

/// Whether a peer's call shows that storage is founded. This is for a broker that has no store.
pub fn shows_founding(request: &[u8]) -> bool {
    matches!(Request::parse(request), Some(Request::Greet(it)) if it.card.charter.is_some())
}

pub fn accept(mut answer: Pieces) -> Pieces {
    answer.insert(0, Bytes::from_static(&[ACCEPTED]));
    answer
}

/// To its caller, a refused call is one that did not arrive.
pub fn accepted(answer: Result<Bytes, Unreachable>) -> Result<Bytes, Unreachable> {
    let answer = answer?;
    match answer.first() {
        Some(&ACCEPTED) => Ok(answer.slice(1..)),
        _ => Err(Unreachable),
    }
}
