//! How Raft knows a replica.

use crate::StoreId;

/// Names one replica's log for ever. A store that empties a replica counts up the generation, so
/// the new one is a stranger to the group: it cannot cast the vote of the one that had the data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{store}.{generation}")]
pub(super) struct ReplicaId {
    pub store: StoreId,
    pub generation: u64,
}

impl ReplicaId {
    /// The first replica that a store has of a group.
    pub fn first(store: StoreId) -> Self {
        Self {
            store,
            generation: 0,
        }
    }
}

/// openraft's suite names its nodes by number.
#[cfg(test)]
impl From<u64> for ReplicaId {
    fn from(store: u64) -> Self {
        Self::first(StoreId(store))
    }
}
