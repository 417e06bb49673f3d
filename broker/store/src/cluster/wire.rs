//! What stores say to each other about the cluster.
//!
//! ```text
//! request = 3  Call          answer = ACCEPTED  Reply   |   nothing, if the caller is refused
//! ```
//!
//! The answers to consensus and to shards start with `ACCEPTED` too. Both their calls and their
//! answers have a stamp in front: `STAMP`, and as a u64 how far the sender's log is synced.

use bytes::{Buf, Bytes};
use prost::Message;

use crate::schema::{Call, Card, Reply, Request};
use crate::{Pieces, Unreachable};

pub const CALL: u8 = 3;
const ACCEPTED: u8 = 1;
const STAMP: u8 = 4;

impl Card {
    pub fn cluster(&self) -> Option<u64> {
        self.charter.as_ref().map(|charter| charter.cluster)
    }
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
