//! Where each filter's messages lie in the log, and how far this broker's readers have got.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use foldhash::fast::RandomState;
use slotmap::SlotMap;
use trefoil_log::{Bounds, Limits};

use super::records::FIRST_NUMBER;
use crate::mailbox_notes::FilterOverflow;

/// So much of the log's end stays in memory while there are readers, for all of them to share.
const RECENT: Limits = Limits {
    records: 64 * 1024,
    bytes: 16 << 20,
};

slotmap::new_key_type! {
    pub struct ReaderId;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordPlace {
    pub offset: u64,
    pub bytes: u32,
}

/// A filter's latest overflow.
pub struct IndexedGap {
    pub number: u64,
    pub place: RecordPlace,
    pub overflow: FilterOverflow,
}

#[derive(Default)]
pub struct FilterIndex {
    /// By number.
    pub places: BTreeMap<u64, RecordPlace>,
    pub gap: Option<Box<IndexedGap>>,
    /// The readers that have had all of those.
    waiting: HashSet<ReaderId, RandomState>,
}

/// How far a mailbox has got.
#[derive(Debug, Clone, Copy, Default)]
pub struct MailboxProgress {
    /// It wants the messages from this number on.
    pub from: u64,
    /// Those before this it has had, and so cannot miss.
    pub unread: u64,
    /// It has been told of the gaps up to this number.
    pub told: u64,
}

struct ReaderFilter {
    /// It has nothing before this number for the reader.
    next: u64,
    is_promised: bool,
}

struct ReaderState {
    progress: MailboxProgress,
    /// It gets nothing until the index has come to this offset.
    starts_at: u64,
    has_started: bool,
    filters: HashMap<Arc<str>, ReaderFilter, RandomState>,
    /// Those of them that may have more, by their `next`. The others wait in their indexes.
    due: BTreeSet<(u64, Arc<str>)>,
    missed: u64,
    waker: Option<Waker>,
}

/// A record that is a reader's next.
pub enum DueRecord {
    Recent(u64, Bytes),
    /// With its number, and a filter by which it is found again if it has moved.
    OnDisk(RecordPlace, u64, Arc<str>),
}

#[derive(Default)]
pub struct Taken {
    /// So many were missed, by the gaps up to this number.
    pub missed: Option<(u64, u64)>,
    pub due: Vec<DueRecord>,
}

#[derive(Default)]
pub struct MailboxIndex {
    /// The offset that is indexed next.
    pub next: u64,
    /// Until `next` is here, records may be missing that were moved from before its start.
    complete_at: Option<u64>,
    /// The log's bounds, whose earliest offset counts once `next` has reached the latest.
    trim: Option<Bounds>,
    pub earliest: u64,
    pub filters: HashMap<Arc<str>, FilterIndex, RandomState>,
    readers: SlotMap<ReaderId, ReaderState>,
    /// Those that wait for the index to catch up.
    early: Vec<Waker>,
    /// The records just before `next`.
    recent: VecDeque<Bytes>,
    recent_bytes: usize,
}

impl MailboxIndex {
    pub fn is_complete(&self) -> bool {
        self.complete_at.is_some_and(|at| self.next >= at)
    }

    /// The next records follow `offset`, in a log with these bounds.
    pub fn resume_at(&mut self, offset: u64, bounds: Bounds) {
        if offset != self.next || self.complete_at.is_none() {
            (self.next, self.complete_at) = (offset, Some(bounds.latest));
            self.forget_recent();
        }
    }

    pub fn forget_recent(&mut self) {
        (self.recent, self.recent_bytes) = (VecDeque::new(), 0);
    }

    /// Moves past a record.
    pub fn pass(&mut self, encoded: Bytes) {
        self.next += 1;
        if self.readers.is_empty() {
            return self.forget_recent();
        }
        self.recent_bytes += encoded.len();
        self.recent.push_back(encoded);
        while self.recent.len() > RECENT.records
            || (self.recent_bytes > RECENT.bytes && self.recent.len() > 1)
        {
            self.recent_bytes -= self.recent.pop_front().map_or(0, |it| it.len());
        }
    }

    /// Adds records to a filter, by their numbers.
    pub fn add(&mut self, filter: &Arc<str>, records: impl Iterator<Item = (u64, RecordPlace)>) {
        let index = self.filters.entry(filter.clone()).or_default();
        let first = index.gap.as_ref().map_or(0, |it| it.overflow.before);
        index
            .places
            .extend(records.filter(|(number, _)| *number >= first));
        for id in index.waiting.drain() {
            let reader = &mut self.readers[id];
            reader
                .due
                .insert((reader.filters[filter].next, filter.clone()));
            reader.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    pub fn add_gap(&mut self, filter: &Arc<str>, gap: IndexedGap) {
        let index = self.filters.entry(filter.clone()).or_default();
        match &mut index.gap {
            Some(known) if known.number == gap.number => known.place = gap.place,
            Some(known) if known.number > gap.number => {}
            _ => {
                index.places = index.places.split_off(&gap.overflow.before);
                for reader in self.readers.values_mut().filter(|it| it.has_started) {
                    reader.note_gap(filter, &gap);
                }
                index.gap = Some(Box::new(gap));
            }
        }
    }

    /// Forgets what has been trimmed, once it is known where its records have moved.
    pub fn note_bounds(&mut self, bounds: Bounds) {
        if bounds.earliest > self.earliest {
            self.trim.get_or_insert(bounds);
        }
        self.early.drain(..).for_each(Waker::wake);
        let Some(Bounds { earliest, .. }) = self.trim.take_if(|it| it.latest <= self.next) else {
            return;
        };
        self.earliest = earliest;
        self.filters.retain(|_, index| {
            (index
                .places
                .extract_if(..FIRST_NUMBER + earliest, |_, it| it.offset < earliest))
            .for_each(drop);
            index.gap.take_if(|it| it.place.offset < earliest);
            !index.is_empty()
        });
    }

    /// The log has gone, and with it every reader.
    pub fn clear(&mut self) {
        let mut readers = std::mem::take(&mut self.readers);
        let wakers = readers.drain().filter_map(|(_, it)| it.waker);
        wakers.chain(self.early.drain(..)).for_each(Waker::wake);
        // Kept, so that no id is given out again.
        *self = Self {
            readers,
            ..Self::default()
        };
    }

    pub fn add_reader(&mut self, progress: MailboxProgress, starts_at: u64) -> ReaderId {
        self.readers.insert(ReaderState {
            progress,
            starts_at,
            has_started: false,
            filters: HashMap::default(),
            due: BTreeSet::new(),
            missed: 0,
            waker: None,
        })
    }

    pub fn remove_reader(&mut self, id: ReaderId) {
        for filter in self
            .readers
            .remove(id)
            .iter()
            .flat_map(|it| it.filters.keys())
        {
            self.stop_waiting(id, filter);
        }
    }

    /// A filter that the reader has already goes on from where it is.
    pub fn subscribe(&mut self, id: ReaderId, filter: Arc<str>, since: u64, is_promised: bool) {
        let Some(reader) = self.readers.get_mut(id) else {
            return;
        };
        let next = since.max(reader.progress.from);
        let known = reader.filters.entry(filter).or_insert_with_key(|filter| {
            reader.due.insert((next, filter.clone()));
            ReaderFilter { next, is_promised }
        });
        known.is_promised = is_promised;
    }

    pub fn unsubscribe(&mut self, id: ReaderId, filter: &str) {
        if let Some(reader) = self.readers.get_mut(id)
            && let Some((filter, known)) = reader.filters.remove_entry(filter)
        {
            reader.due.remove(&(known.next, filter.clone()));
            self.stop_waiting(id, &filter);
        }
    }

    fn stop_waiting(&mut self, id: ReaderId, filter: &str) {
        if let Some(index) = self.filters.get_mut(filter)
            && index.waiting.remove(&id)
            && index.is_empty()
        {
            self.filters.remove(filter);
        }
    }

    pub fn is_promised(&self, id: ReaderId, filter: &str) -> bool {
        let known = self.readers.get(id).and_then(|it| it.filters.get(filter));
        known.is_some_and(|it| it.is_promised)
    }

    /// How many records a reader has yet to take. One that two of its filters match counts twice.
    pub fn backlog(&self, id: ReaderId) -> usize {
        let filters = self.readers.get(id).into_iter().flat_map(|it| &it.filters);
        filters
            .filter_map(|(filter, it)| {
                Some(self.filters.get(filter)?.places.range(it.next..).count())
            })
            .sum()
    }

    /// A reader's next records, in order and once each. If there are none, it is woken for them.
    pub fn take(&mut self, id: ReaderId, mut room: Limits, waker: &Waker) -> Option<Taken> {
        let (is_complete, mut taken) = (self.is_complete(), Taken::default());
        let reader = self.readers.get_mut(id)?;
        if !is_complete || self.next < reader.starts_at {
            if !self.early.last().is_some_and(|it| it.will_wake(waker)) {
                self.early.push(waker.clone());
            }
            return Some(taken);
        }
        if !std::mem::replace(&mut reader.has_started, true) {
            let gaps = reader
                .filters
                .keys()
                .filter_map(|it| Some((it.clone(), self.filters.get(it)?.gap.as_ref()?)));
            let mut gaps = Vec::from_iter(gaps);
            gaps.sort_unstable_by_key(|(_, gap)| gap.number);
            gaps.iter()
                .for_each(|(filter, gap)| reader.note_gap(filter, gap));
        }
        let missed = std::mem::take(&mut reader.missed);
        taken.missed = (missed > 0).then_some((missed, reader.progress.told));
        let first_recent = self.next - self.recent.len() as u64;
        while room.records > 0
            && room.bytes > 0
            && let Some((next, filter)) = reader.due.pop_first()
        {
            let last = reader.due.first().map_or(u64::MAX, |(other, _)| *other);
            let index = self.filters.entry(filter.clone()).or_default();
            let (mut places, mut next) = (index.places.range(next..).peekable(), next);
            while room.records > 0
                && room.bytes > 0
                && let Some((&number, &place)) = places.next_if(|(it, _)| **it <= last)
            {
                next = number + 1;
                // Or else another filter has brought it.
                if number >= reader.progress.from {
                    reader.progress.from = next;
                    (room.records, room.bytes) = (
                        room.records - 1,
                        room.bytes.saturating_sub(place.bytes as usize),
                    );
                    let position = place.offset.checked_sub(first_recent);
                    taken
                        .due
                        .push(match position.and_then(|it| self.recent.get(it as usize)) {
                            Some(encoded) => DueRecord::Recent(place.offset, encoded.clone()),
                            None => DueRecord::OnDisk(place, number, filter.clone()),
                        });
                }
            }
            let following = places.next().map(|(number, _)| *number);
            reader
                .filters
                .get_mut(&filter)
                .into_iter()
                .for_each(|it| it.next = following.unwrap_or(next));
            match following {
                Some(number) => reader.due.insert((number, filter)),
                None => index.waiting.insert(id),
            };
        }
        if taken.due.is_empty() && taken.missed.is_none() {
            reader.waker = Some(waker.clone());
        }
        Some(taken)
    }
}

impl FilterIndex {
    fn is_empty(&self) -> bool {
        self.places.is_empty() && self.gap.is_none() && self.waiting.is_empty()
    }
}

impl ReaderState {
    /// Gaps must come in order.
    fn note_gap(&mut self, filter: &str, gap: &IndexedGap) {
        if let Some(known) = self.filters.get(filter).filter(|it| it.is_promised)
            && gap.number > self.progress.told
        {
            self.progress.told = gap.number;
            self.missed += gap
                .overflow
                .missed_from(known.next.max(self.progress.unread));
            self.waker.take().into_iter().for_each(Waker::wake);
        }
    }
}
