//! What a reader finds where messages have been removed.

use trefoil_proto::bus;

/// Retention has removed messages that were asked for. Reading goes on at `earliest`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The partition that they were in.
    pub partition: u32,
    /// The first offset that is missing.
    pub asked: u64,
    /// The oldest offset kept.
    pub earliest: u64,
    /// The offset that the next message gets.
    pub latest: u64,
}

impl Gap {
    pub(crate) fn from_wire(gap: bus::Gap) -> Self {
        Self {
            partition: gap.partition,
            asked: gap.asked,
            earliest: gap.earliest,
            latest: gap.latest,
        }
    }
}
