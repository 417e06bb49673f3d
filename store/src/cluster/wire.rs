//! What stores say to each other about the cluster.
//!
//! ```text
//! request = 3  Call          answer = ACCEPTED  Reply   |   nothing, if the caller is refused
//! ```
//!
//! The answers to consensus and to shards start with `ACCEPTED` too.

use bytes::Bytes;
use prost::{Message, Oneof};

use super::layout::Charter;
use super::metadata::{Command, Outcome};
use crate::{Pieces, Unreachable};

pub const CALL: u8 = 3;
const ACCEPTED: u8 = 1;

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
    /// Why it cannot use its data folder.
    #[prost(string, optional, tag = "7")]
    pub fault: Option<String>,
}

impl Card {
    pub fn cluster(&self) -> Option<u64> {
        self.charter.as_ref().map(|charter| charter.cluster)
    }
}

/// Is answered in kind, so two stores always know each other or neither does.
#[derive(Clone, PartialEq, Message)]
pub struct Greeting {
    #[prost(message, required, tag = "1")]
    pub card: Card,
    /// Where the sender sees the receiver, which a broker may not know of itself.
    #[prost(string, tag = "2")]
    pub your_address: String,
    /// The receiver's store id, if the sender's cluster has retired it.
    #[prost(fixed64, optional, tag = "3")]
    pub retired: Option<u64>,
    /// The sender is founding: the receiver is to sync a store id before it answers.
    #[prost(bool, tag = "4")]
    pub enrol: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Call {
    #[prost(oneof = "Request", tags = "1, 2, 3, 4")]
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
