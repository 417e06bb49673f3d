//! The model's types in calls between brokers.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use trefoil_log::{wire_as, wire_enum, wire_struct};

use super::{Incarnation, Refusal, Statement, StoredTopic, TopicId};

wire_as!(super::BrokerId, u64, |id| id.0, |id| Some(Self(id)));
wire_as! { TopicId, Arc<str>, TopicId::to_name, |text| TopicId::plain(text.as_bytes()).ok() }
wire_as!(Incarnation, u64, |it| it.0, |it| Some(Incarnation(it)));
wire_struct!(StoredTopic: id, incarnation, partitions, is_durable, is_compacted, is_capturing, partitioner, former_partitions);
wire_as! {
    Statement,
    Bytes,
    |it| it.to_wire().encode_to_vec().into(),
    |bytes| Statement::from_wire(&Message::decode(bytes).ok()?)
}
wire_enum!(Refusal:
    1 => NoSuchTopic { 0: id },
    2 => NotStored { 0: id },
    3 => Exists { 0: id },
    4 => Reserved { 0: id },
    5 => NoSuchGroup { 0: id, 1: group },
    6 => GroupConflict { group: group, why: why },
    7 => TooLong { what: what, bytes: bytes, limit: limit },
    8 => TooMany { what: what, limit: limit, flag: flag },
    9 => Full { what: what, limit: limit },
    10 => OutOfSequence { expected: expected },
    11 => Fenced {},
    12 => Deposed {},
    13 => Forbidden { 0: text },
    14 => Disk { 0: text },
    15 => Invalid { 0: text },
    16 => Unavailable { 0: text },
    17 => OldEpoch {},
    18 => OverQuota { 0: text },
    else coarser
);

/// The others would mean something else at the broker that has asked, as `ShuttingDown` would.
fn coarser(refusal: &Refusal) -> Refusal {
    match refusal {
        Refusal::BadId { .. } | Refusal::BadOptions { .. } => Refusal::Invalid(refusal.to_string()),
        _ => Refusal::Unavailable(refusal.to_string()),
    }
}
