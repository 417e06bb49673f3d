//! What has been pushed and not yet handed to the program, and how far each partition has come.

use std::collections::{BTreeMap, VecDeque};

use trefoil_proto::bus;

use crate::{Gap, Position, Record};

pub(super) enum Prefetch {
    Record(Record),
    Gap(Gap),
}

impl Prefetch {
    /// Where reading goes on after it.
    pub fn next(&self) -> Position {
        match self {
            Self::Record(record) => record.next_position(),
            Self::Gap(gap) => Position {
                partition: gap.partition,
                offset: gap.earliest,
            },
        }
    }

    pub fn first_offset(&self) -> u64 {
        match self {
            Self::Record(record) => record.offset(),
            Self::Gap(gap) => gap.asked,
        }
    }
}

#[derive(Default)]
pub(super) struct PartitionProgress {
    /// The offset after all that was received.
    pub received: u64,
    /// The offset after all that the program was given, until a commit takes it.
    pub handed: Option<u64>,
}

/// Credit that is spent and can be given again.
#[derive(Default, Clone, Copy)]
pub(super) struct Credit {
    pub records: usize,
    pub bytes: usize,
}

impl Credit {
    fn add(&mut self, entry: &Prefetch) {
        if let Prefetch::Record(record) = entry {
            self.records += 1;
            self.bytes += record.credit_bytes();
        }
    }
}

#[derive(Default)]
pub(super) struct Prefetched {
    pub entries: VecDeque<Prefetch>,
    /// The partitions being read. A work queue has none.
    pub held: BTreeMap<u32, PartitionProgress>,
    pub owed: Credit,
}

impl Prefetched {
    /// Takes a page. Answers whether a partition went away with messages that were not committed.
    pub fn receive(&mut self, page: bus::Page, membership: u64, is_queue: bool) -> bool {
        let next = BTreeMap::from_iter(page.next.iter().map(|it| (it.partition, it.offset)));
        let (before, mut lost_progress) = (self.held.len(), false);
        self.held.retain(|partition, progress| {
            lost_progress |= !next.contains_key(partition) && progress.handed.is_some();
            next.contains_key(partition)
        });
        if self.held.len() < before {
            self.entries.retain(|entry| {
                let is_kept = next.contains_key(&entry.next().partition);
                if !is_kept {
                    self.owed.add(entry);
                }
                is_kept
            });
        }
        let gaps = page.gaps.into_iter().map(Gap::from_wire).map(Prefetch::Gap);
        let records = page
            .records
            .into_iter()
            .map(|record| Prefetch::Record(Record::from_wire(record, membership)));
        for entry in gaps.chain(records) {
            let Position { partition, offset } = entry.next();
            // A group's new home reads on from the commits, and so may repeat what is here already.
            let is_repeat = self
                .held
                .get(&partition)
                .is_some_and(|held| offset <= held.received);
            if is_repeat {
                self.owed.add(&entry);
            } else {
                self.entries.push_back(entry);
            }
        }
        for (partition, offset) in next.into_iter().filter(|_| !is_queue) {
            let progress = self.held.entry(partition).or_default();
            progress.received = progress.received.max(offset);
        }
        lost_progress
    }

    pub fn pop(&mut self) -> Option<Prefetch> {
        let entry = self.entries.pop_front()?;
        self.owed.add(&entry);
        Some(entry)
    }

    pub fn note_handed(&mut self, next: Position) {
        if let Some(progress) = self.held.get_mut(&next.partition) {
            progress.handed = Some(next.offset);
        }
    }

    pub fn has_handed(&self) -> bool {
        self.held.values().any(|progress| progress.handed.is_some())
    }

    pub fn take_handed(&mut self) -> impl Iterator<Item = (u32, u64)> {
        self.held
            .iter_mut()
            .filter_map(|(partition, progress)| Some((*partition, progress.handed.take()?)))
    }

    /// Where a reader on its own resumes.
    pub fn received(&self) -> Vec<bus::Position> {
        let position = |(partition, progress): (&u32, &PartitionProgress)| bus::Position {
            partition: *partition,
            offset: progress.received,
        };
        self.held.iter().map(position).collect()
    }

    /// The part of a whole `window` that the entries leave free.
    pub fn room(&self, window: Credit) -> Credit {
        let mut used = Credit::default();
        self.entries.iter().for_each(|entry| used.add(entry));
        Credit {
            records: window.records.saturating_sub(used.records),
            bytes: window.bytes.saturating_sub(used.bytes),
        }
    }
}
