//! Raft's values as bytes, the same on the wire, in the write-ahead log and in checkpoints.
//!
//! ```text
//! integers    little-endian
//! option      0 | 1, value
//! list        count u32, values
//! bytes       length u32, bytes
//! log id      term u64, index u64
//! replica     store u64, of generation 0 | 0 u64, store u64, generation u64
//! vote        term u64, replica, committed u8
//! membership  list of lists of replicas that vote, list of all replicas
//! entry       log id, then 0 (blank) | 1, list of bytes | 2, membership
//!             | 3, list of bytes, list of (position u32, topic u64, partition u32) of the large ones
//! position    option of log id, option of the membership's log id, membership
//! mark        version u8 = 1, position
//! ```

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use openraft::{EntryPayload, StoredMembership};
use trefoil_log::ExtentId;
use trefoil_log::codec::WireWriter;

use super::model::LargePiece;
use super::replica_id::ReplicaId;
use super::types::{AppliedState, LogEntry, LogId, Proposal, RaftMembership, Vote, log_id};
use crate::{Pieces, StoreId};

const MARK_VERSION: u8 = 1;
/// Far beyond any real term or index, and far enough from the end that sums cannot overflow.
const MAX_COUNTER: u64 = 1 << 62;

/// Builds a message that shares the large pieces put in it.
#[derive(Default)]
pub(super) struct Encoder(WireWriter);

impl Encoder {
    pub fn put(&mut self, value: &impl RaftWire) -> &mut Self {
        value.put(self);
        self
    }

    pub fn put_list<'a, T: RaftWire + 'a>(&mut self, values: impl ExactSizeIterator<Item = &'a T>) {
        self.put(&(values.len() as u32));
        values.for_each(|value| value.put(self));
    }

    pub fn finish(&mut self) -> Pieces {
        self.0.finish()
    }
}

pub(super) trait RaftWire: Sized {
    fn put(&self, out: &mut Encoder);
    /// `None` if the input is malformed.
    fn take(input: &mut Bytes) -> Option<Self>;
}

pub(super) fn take<T: RaftWire>(input: &mut Bytes) -> Option<T> {
    T::take(input)
}

pub(super) fn encode(value: &impl RaftWire) -> Pieces {
    Encoder::default().put(value).finish()
}

/// Reads a value that fills `input`.
pub(super) fn decode<T: RaftWire>(mut input: Bytes) -> Option<T> {
    take(&mut input).filter(|_| input.is_empty())
}

pub(super) fn encode_mark(position: &AppliedState) -> Bytes {
    let pieces = Encoder::default().put(&MARK_VERSION).put(position).finish();
    pieces.concat().into()
}

pub(super) fn decode_mark(mut mark: Bytes) -> Option<AppliedState> {
    take::<u8>(&mut mark).filter(|version| *version == MARK_VERSION)?;
    decode(mark)
}

/// Encodes a struct as these fields, in this order.
macro_rules! fields {
    ($type:ty: $($field:tt),+) => {
        impl RaftWire for $type {
            fn put(&self, out: &mut Encoder) {
                $(out.put(&self.$field);)+
            }

            fn take(input: &mut Bytes) -> Option<Self> {
                Some(Self { $($field: take(input)?),+ })
            }
        }
    };
}

/// Encodes an enum as a byte for its variant, and then that variant's values.
macro_rules! variants {
    ($type:ty: $($tag:literal => $variant:ident $(($($value:ident),+))?),+) => {
        impl RaftWire for $type {
            fn put(&self, out: &mut Encoder) {
                match self {
                    $(Self::$variant $(($($value),+))? => out.put(&($tag as u8)) $($(.put($value))+)?,)+
                };
            }

            fn take(input: &mut Bytes) -> Option<Self> {
                match u8::take(input)? {
                    $($tag => Some(Self::$variant $(($({ let $value = take(input)?; $value }),+))?),)+
                    _ => None,
                }
            }
        }
    };
}

pub(super) use {fields, variants};

macro_rules! integer {
    ($type:ty, $get:ident) => {
        impl RaftWire for $type {
            fn put(&self, out: &mut Encoder) {
                out.0.raw(&self.to_le_bytes());
            }

            fn take(input: &mut Bytes) -> Option<Self> {
                input.$get().ok()
            }
        }
    };
}

integer!(u8, try_get_u8);
integer!(u32, try_get_u32_le);
integer!(u64, try_get_u64_le);

fn take_counter(input: &mut Bytes) -> Option<u64> {
    take(input).filter(|counter| *counter < MAX_COUNTER)
}

/// A number that is safe to count on from.
#[derive(Debug, Clone, Copy)]
pub(super) struct Counter(pub u64);

impl RaftWire for Counter {
    fn put(&self, out: &mut Encoder) {
        out.put(&self.0);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        take_counter(input).map(Self)
    }
}

impl RaftWire for bool {
    fn put(&self, out: &mut Encoder) {
        out.put(&u8::from(*self));
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        u8::take(input)
            .filter(|byte| *byte < 2)
            .map(|byte| byte == 1)
    }
}

impl<T: RaftWire> RaftWire for Option<T> {
    fn put(&self, out: &mut Encoder) {
        out.put(&self.is_some());
        if let Some(value) = self {
            out.put(value);
        }
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        if take(input)? {
            take(input).map(Some)
        } else {
            Some(None)
        }
    }
}

impl<T: RaftWire> RaftWire for Vec<T> {
    fn put(&self, out: &mut Encoder) {
        out.put_list(self.iter());
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        // Collecting options reserves nothing, so a false count costs no memory.
        (0..u32::take(input)?).map(|_| take(input)).collect()
    }
}

impl RaftWire for BTreeSet<ReplicaId> {
    fn put(&self, out: &mut Encoder) {
        out.put_list(self.iter());
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        take::<Vec<ReplicaId>>(input).map(Self::from_iter)
    }
}

impl RaftWire for Bytes {
    fn put(&self, out: &mut Encoder) {
        out.put(&(self.len() as u32)).0.share(self);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        let length = u32::take(input)? as usize;
        (length <= input.len()).then(|| input.split_to(length))
    }
}

impl RaftWire for String {
    fn put(&self, out: &mut Encoder) {
        out.put(&Bytes::from(self.clone()));
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Self::from_utf8(take::<Bytes>(input)?.into()).ok()
    }
}

impl RaftWire for LogId {
    fn put(&self, out: &mut Encoder) {
        out.put(&self.leader_id.term).put(&self.index);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(log_id(take_counter(input)?, take_counter(input)?))
    }
}

/// The short form is all that format 1 has.
fn is_short(id: &ReplicaId) -> bool {
    id.generation == 0 && id.store.0 != 0
}

impl RaftWire for ReplicaId {
    fn put(&self, out: &mut Encoder) {
        match is_short(self) {
            true => out.put(&self.store.0),
            false => out.put(&0u64).put(&self.store.0).put(&self.generation),
        };
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        match u64::take(input)? {
            0 => Some(Self {
                store: StoreId(take(input)?),
                generation: take_counter(input)?,
            })
            .filter(|id| !is_short(id)),
            store => Some(Self::first(StoreId(store))),
        }
    }
}

impl RaftWire for Vote {
    fn put(&self, out: &mut Encoder) {
        let leader = &self.leader_id;
        out.put(&leader.term)
            .put(&leader.voted_for)
            .put(&self.committed);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        let mut vote = Self::new(take_counter(input)?, take(input)?);
        vote.committed = take(input)?;
        Some(vote)
    }
}

impl RaftWire for RaftMembership {
    fn put(&self, out: &mut Encoder) {
        let members: Vec<_> = self.nodes().map(|(id, _)| *id).collect();
        out.put(self.get_joint_config()).put(&members);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(Self::new_with_defaults(
            take(input)?,
            take::<Vec<ReplicaId>>(input)?,
        ))
    }
}

fields!(LogEntry: log_id, payload);
fields!(LargePiece: position, owner);
fields!(ExtentId: file, position, length, checksum);

impl<A: RaftWire, B: RaftWire> RaftWire for (A, B) {
    fn put(&self, out: &mut Encoder) {
        out.put(&self.0).put(&self.1);
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some((take(input)?, take(input)?))
    }
}

impl RaftWire for EntryPayload<Proposal, RaftMembership> {
    fn put(&self, out: &mut Encoder) {
        match self {
            Self::Blank => out.put(&0u8),
            Self::Normal(it) if it.large.is_empty() => out.put(&1u8).put(&it.pieces),
            Self::Membership(it) => out.put(&2u8).put(it),
            Self::Normal(it) => out.put(&3u8).put(&it.pieces).put(&it.large),
        };
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(match u8::take(input)? {
            0 => Self::Blank,
            1 => Self::Normal(take::<Pieces>(input)?.into()),
            2 => Self::Membership(take(input)?),
            3 => {
                let (pieces, large): (Pieces, Vec<LargePiece>) = take(input)?;
                let positions = large.iter().map(|it| it.position as usize);
                let are_sound = positions.chain([pieces.len()]).is_sorted_by(|a, b| a < b);
                (are_sound && !large.is_empty())
                    .then_some(Self::Normal(Proposal { pieces, large }))?
            }
            _ => return None,
        })
    }
}

impl RaftWire for AppliedState {
    fn put(&self, out: &mut Encoder) {
        let stored = &self.last_membership;
        out.put(&self.last_log_id)
            .put(stored.log_id())
            .put(stored.membership());
    }

    fn take(input: &mut Bytes) -> Option<Self> {
        Some(Self {
            last_log_id: take(input)?,
            last_membership: StoredMembership::new(take(input)?, take(input)?),
        })
    }
}
