//! What the router keeps from one batch to the next.

use std::ops::Range;

use super::arena::{Arena, Share};
use super::draft::Draft;
use super::encoding::Encoding;
use super::groups::Turns;
use super::numbers::Numbers;
use super::written::LastWrites;
use crate::model::{BrokerId, ClientId, Loss, Set};

/// What the router counts. The broker's own topics are left out of the first two.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counters {
    pub received: u64,
    /// Of the reads that brought messages from clients.
    pub read_bytes: u64,
    pub sent: u64,
    pub drops: u64,
}

/// One encoding, and what it has made of the current batch.
pub(super) struct Format {
    pub encoding: Box<dyn Encoding>,
    pub arena: Arena,
    /// The number of the last run encoded, and where that is in the arena.
    pub last: (u64, Range<usize>),
}

/// What outlives a batch: memory to reuse, and the counts.
#[derive(Default)]
pub(super) struct Workspace {
    pub formats: Vec<Format>,
    pub counters: Counters,
    /// The first `staged` of these are in use.
    pub shares: Vec<(ClientId, Share)>,
    pub staged: usize,
    pub link_arena: Arena,
    pub link_shares: Vec<(BrokerId, Share)>,
    pub turns: Turns,
    pub numbers: Numbers,
    pub draft: Option<Box<Draft>>,
    /// Of messages that are never acknowledged, and of the others.
    pub written: [LastWrites; 2],
    /// Shares that came for groups with no member left here.
    pub unserved: Set<Loss>,
}
