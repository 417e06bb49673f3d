//! Works out from the index which of a log's records are superseded, and whether that is enough to
//! be worth cleaning.

use itertools::Itertools;
use roaring::RoaringTreemap;

use super::KeyIndex;
use super::run::{Entries, IndexEntry};
use crate::{Cleaning, Error, Superseded};

/// One pass over the index notes no more offsets, which take at most two bytes each.
const MAX_OFFSETS: u64 = if cfg!(test) { 1 << 10 } else { 1 << 24 };

/// What the last count found, and how that may have changed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Survey {
    nulls_before: u64,
    superseded: u64,
    largest: u64,
    /// How many records have come since.
    added: u64,
}

impl Survey {
    pub fn add(&mut self, entry: &IndexEntry) {
        (self.added, self.largest) = (self.added + 1, self.largest.max(entry.size()));
    }

    /// Each new record supersedes at most one.
    fn at_most(&self) -> u64 {
        self.superseded
            .saturating_add(self.added.saturating_mul(self.largest))
    }
}

/// Each entry, and whether `cleaning` removes its record.
fn judged(
    entries: Entries,
    cleaning: Cleaning,
) -> impl Iterator<Item = Result<(IndexEntry, bool), Error>> {
    let mut entries = entries.peekable();
    std::iter::from_fn(move || {
        let entry = entries.next()?;
        Some(entry.map(|entry| {
            let next = entries.peek().and_then(|it| it.as_ref().ok());
            let has_successor =
                next.is_some_and(|it| it.hash() == entry.hash() && it.offset < cleaning.before);
            (
                entry,
                has_successor || entry.is_null() && entry.offset < cleaning.nulls_before,
            )
        }))
    })
}

impl KeyIndex {
    /// Whether a cleaning would free two fifths of the log, and at least `least_bytes`.
    pub fn is_worth_cleaning(&self, nulls_before: u64, least_bytes: u64) -> Result<bool, Error> {
        let bounds = self.log.bounds();
        let enough = least_bytes.max(bounds.bytes / 5 * 2);
        if bounds.bytes < enough {
            return Ok(false);
        }
        self.mending(|| {
            let mut state = self.current()?;
            let known = state.survey.filter(|it| it.nulls_before == nulls_before);
            if known.is_some_and(|it| it.at_most() < enough) {
                return Ok(false);
            }
            let (runs, recent) = (state.runs.clone(), state.recent.iter().copied().collect());
            let cleaning = Cleaning {
                before: state.end,
                nulls_before,
            };
            // It counts what comes meanwhile, and until it is filled in settles nothing.
            state.survey = Some(Survey {
                nulls_before,
                superseded: u64::MAX,
                ..Survey::default()
            });
            drop(state);
            let (mut superseded, mut largest) = (0, 0);
            for judged in judged(self.merged(&runs, recent), cleaning) {
                let (entry, goes) = judged?;
                largest = largest.max(entry.size());
                superseded += if goes && entry.offset >= bounds.earliest {
                    entry.size()
                } else {
                    0
                };
            }
            if let Some(survey) = self.state.lock().as_mut().and_then(|it| it.survey.as_mut()) {
                (survey.superseded, survey.largest) = (superseded, survey.largest.max(largest));
            }
            Ok(superseded >= enough)
        })
    }

    /// The records from an offset on that a cleaning removes, or the first of them if they are many.
    pub fn superseded(&self, cleaning: Cleaning, from: u64) -> Result<Superseded, Error> {
        self.mending(|| {
            let state = self.current()?;
            let (runs, recent) = (state.runs.clone(), state.recent.iter().copied().collect());
            drop(state);
            let (mut offsets, mut end, mut count) = (RoaringTreemap::new(), cleaning.before, 0);
            for judged in judged(self.merged(&runs, recent), cleaning) {
                let (entry, goes) = judged?;
                if goes && (from..end).contains(&entry.offset) {
                    count += u64::from(offsets.insert(entry.offset));
                }
                if count > MAX_OFFSETS {
                    count /= 2;
                    end = offsets.select(count).unwrap_or(end);
                    offsets.remove_range(end..);
                }
            }
            Ok(Superseded { offsets, end })
        })
    }

    /// Forgets the records that a cleaning has removed. The log's mark must be stored by then, or
    /// they could come back unindexed.
    pub fn forget(&self, cleaning: Cleaning) -> Result<(), Error> {
        self.mending(|| {
            let mut state = self.current()?;
            self.flush(&mut state)?;
            let (runs, earliest) = (state.runs.clone(), self.log.bounds().earliest);
            state.survey = None;
            drop(state);
            let all = judged(self.merged(&runs, Vec::new()), cleaning);
            let kept =
                all.filter_map_ok(|(it, goes)| (!goes && it.offset >= earliest).then_some(it));
            self.replace(&runs, Box::new(kept))
        })
    }
}
