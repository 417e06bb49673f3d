//! What a cleaning removes. The index of keys works that out, and the segments carry it out.

use roaring::RoaringTreemap;

use crate::wire_struct;

/// One cleaning of a log. Replicas that carry out the same one hold the same records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cleaning {
    /// Of the records before this offset, only each key's last stays.
    pub before: u64,
    /// Before this offset, that one goes too if it deletes its key.
    pub nulls_before: u64,
}

wire_struct!(Cleaning: before, nulls_before);

/// The offsets of records that can go.
#[derive(Debug, Default)]
pub struct Superseded {
    pub(crate) offsets: RoaringTreemap,
    /// None is known from here on.
    pub end: u64,
}

impl Superseded {
    pub(crate) fn contains(&self, offset: u64) -> bool {
        self.offsets.contains(offset)
    }

    /// The first at or after this offset.
    pub fn first_from(&self, offset: u64) -> Option<u64> {
        let before = offset
            .checked_sub(1)
            .map_or(0, |last| self.offsets.rank(last));
        self.offsets.select(before)
    }
}
