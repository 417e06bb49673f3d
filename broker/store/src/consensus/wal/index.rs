//! What the write-ahead log holds for each group and where, with a cache of recent entries.

use std::collections::{BTreeMap, VecDeque};

use super::format::{Span, WalChange, WalRecord};
use crate::consensus::GroupId;
use crate::consensus::types::{LogEntry, LogId, Vote, weight};

const CACHE_BYTES: usize = 24 << 20;

/// What must be known of a group besides its entries.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::consensus) struct Head {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// How often the replica has been emptied.
    pub generation: u64,
}

impl Head {
    pub(super) fn apply(&mut self, change: &WalChange) {
        match change {
            WalChange::Vote(vote) => self.vote = Some(*vote),
            WalChange::Purge(last) => self.purged = self.purged.max(Some(*last)),
            WalChange::Erase => self.purged = None,
            WalChange::Generation(generation) => self.generation = generation.0,
            WalChange::Entry(_) | WalChange::Truncate(_) => {}
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub file: u64,
    pub span: Span,
}

/// An entry is in memory, on disk or both.
#[derive(Clone)]
pub(super) struct Slot {
    pub id: LogId,
    /// Tells it from others that have had this index.
    pub serial: u64,
    pub weight: usize,
    pub cached: Option<LogEntry>,
    pub place: Option<Location>,
}

#[derive(Default)]
pub(super) struct GroupLog {
    pub head: Head,
    pub slots: BTreeMap<u64, Slot>,
}

impl GroupLog {
    pub fn uncache(&mut self, last: u64) {
        let newest_first = self.slots.range_mut(..=last).rev().map(|(_, slot)| slot);
        let cached = newest_first.take_while(|slot| slot.cached.is_some());
        for slot in cached.filter(|slot| slot.place.is_some()) {
            slot.cached = None;
        }
    }
}

#[derive(Default)]
pub(super) struct WalIndex {
    pub groups: BTreeMap<GroupId, GroupLog>,
    /// The bytes of entries in each file that still has some.
    pub live: BTreeMap<u64, u64>,
    serial: u64,
    /// The group, index and weight of what was written lately, oldest first.
    recent: VecDeque<(GroupId, u64, usize)>,
    recent_bytes: usize,
}

impl WalIndex {
    /// Returns the record's serial number.
    pub fn apply(&mut self, record: &WalRecord) -> u64 {
        self.serial += 1;
        let log = self.groups.entry(record.group).or_default();
        log.head.apply(&record.change);
        let gone = match &record.change {
            WalChange::Entry(entry) => {
                let slot = Slot {
                    id: entry.log_id,
                    serial: self.serial,
                    weight: weight(entry),
                    cached: Some(entry.clone()),
                    place: None,
                };
                let replaced = log.slots.insert(entry.log_id.index, slot);
                self.release(replaced.and_then(|slot| slot.place));
                return self.serial;
            }
            WalChange::Vote(_) | WalChange::Generation(_) => return self.serial,
            WalChange::Purge(last) => {
                let kept = log.slots.split_off(&(last.index + 1));
                std::mem::replace(&mut log.slots, kept)
            }
            WalChange::Truncate(first) => log.slots.split_off(first),
            WalChange::Erase => std::mem::take(&mut log.slots),
        };
        gone.into_values().for_each(|slot| self.release(slot.place));
        self.serial
    }

    /// Notes where a record was written, after which it may leave the cache.
    pub fn place(&mut self, record: &WalRecord, serial: u64, place: Location) {
        let WalChange::Entry(entry) = &record.change else {
            return;
        };
        let index = entry.log_id.index;
        let Some(slot) = self
            .slot(record.group, index)
            .filter(|slot| slot.serial == serial)
        else {
            return;
        };
        let (earlier, weight) = (slot.place.replace(place), slot.weight);
        self.release(earlier);
        *self.live.entry(place.file).or_default() += u64::from(place.span.length);
        self.recent.push_back((record.group, index, weight));
        self.recent_bytes += weight;
        self.shrink_cache(CACHE_BYTES);
    }

    pub fn shrink_cache(&mut self, bytes: usize) {
        while self.recent_bytes > bytes
            && let Some((group, index, weight)) = self.recent.pop_front()
        {
            self.recent_bytes -= weight;
            if let Some(slot) = self.slot(group, index).filter(|slot| slot.place.is_some()) {
                slot.cached = None;
            }
        }
    }

    pub fn slot(&mut self, group: GroupId, index: u64) -> Option<&mut Slot> {
        self.groups.get_mut(&group)?.slots.get_mut(&index)
    }

    fn release(&mut self, place: Option<Location>) {
        if let Some(place) = place
            && let Some(bytes) = self.live.get_mut(&place.file)
        {
            *bytes -= u64::from(place.span.length);
            if *bytes == 0 {
                self.live.remove(&place.file);
            }
        }
    }
}
