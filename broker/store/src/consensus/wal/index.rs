//! What the write-ahead log holds for each group and where, with a cache of recent entries.

use std::collections::{BTreeMap, VecDeque};

use trefoil_log::Extent;

use super::bulk::weights;
use super::format::{RecordSpan, WalChange, WalRecord};
use crate::consensus::GroupId;
use crate::consensus::types::{LogEntry, LogId, Vote};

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
            WalChange::Entry(_) | WalChange::Referring(..) | WalChange::Truncate(_) => {}
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub file: u64,
    pub span: RecordSpan,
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
    pub extents: Vec<(u32, Extent)>,
    /// What the group's entries up to this one cost, in [`cost`]'s terms.
    pub passed: u64,
}

/// How much an entry presses for a checkpoint. Its large pieces are only read again at a start,
/// and take no room of their own.
fn cost(weight: usize, large: usize) -> u64 {
    (weight - large + large / 4) as u64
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
    /// Those of entries that have gone, which must stay on the disk until that is synced.
    pub released: Vec<(u32, Extent)>,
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
            change @ (WalChange::Entry(entry) | WalChange::Referring(entry, _)) => {
                let (index, (weight, large)) = (entry.log_id.index, weights(change));
                let before = log.slots.range(..index).next_back();
                let slot = Slot {
                    id: entry.log_id,
                    serial: self.serial,
                    weight,
                    cached: matches!(change, WalChange::Entry(_)).then(|| entry.clone()),
                    place: None,
                    extents: Vec::new(),
                    passed: before.map_or(0, |(_, it)| it.passed) + cost(weight, large),
                };
                BTreeMap::from_iter(log.slots.insert(index, slot).map(|old| (index, old)))
            }
            WalChange::Vote(_) | WalChange::Generation(_) => return self.serial,
            WalChange::Purge(last) => {
                let kept = log.slots.split_off(&(last.index + 1));
                std::mem::replace(&mut log.slots, kept)
            }
            WalChange::Truncate(first) => log.slots.split_off(first),
            WalChange::Erase => std::mem::take(&mut log.slots),
        };
        for slot in gone.into_values() {
            self.release(slot.place);
            self.released.extend(slot.extents);
        }
        self.serial
    }

    /// Notes where a record was written, after which it may leave the cache.
    pub fn place(
        &mut self,
        record: &WalRecord,
        serial: u64,
        place: Location,
        extents: Vec<(u32, Extent)>,
    ) {
        let Some(entry) = record.change.entry() else {
            return;
        };
        let index = entry.log_id.index;
        let Some(slot) = self
            .slot(record.group, index)
            .filter(|slot| slot.serial == serial)
        else {
            return self.released.extend(extents);
        };
        slot.extents = extents;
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
