//! Frees the log of what no mailbox needs. Its front is trimmed, and the few records there that
//! absent owners still need are first stored again at its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::fast::RandomState;
use roaring::RoaringTreemap;
use tracing::warn;
use trefoil_core::model::Refusal;
use trefoil_log::{Limits, Start};

use super::Mailboxes;
use super::index::{FilterIndex, RecordPlace};
use super::records::{self, MailboxRecord};
use crate::cursor::Cursor;
use crate::mailbox_notes::{FilterOverflow, Note};

/// Beyond this, a filter drops its oldest messages.
const FILTER_BYTES: u64 = 64 << 20;
/// Beyond this in all filters together, the longest do. Each takes memory at every broker.
const MAX_NEEDED_RECORDS: u64 = 8 << 20;
/// What a record counts for besides its bytes, when it is weighed whether to move any.
const RECORD_BYTES: u64 = 256;
/// Records are moved only to free this much, and more than they take themselves.
const WORTH_MOVING_BYTES: u64 = 32 << 20;
const MOVED_AT_ONCE: Limits = Limits {
    records: 8192,
    bytes: 1 << 20,
};
/// Needed records that are no further apart are read together.
const NEAR: u64 = 64;
/// So many records are looked at before other tasks get a turn.
const TURN_RECORDS: u64 = 16 * 1024;

/// What all mailboxes together need, by filter.
#[derive(Default)]
pub struct Needs(HashMap<Arc<str>, Need, RandomState>);

struct Need {
    from: u64,
    /// How far each mailbox that is to be told of a loss has got.
    unread: Vec<u64>,
}

impl Needs {
    /// A mailbox needs a filter's messages from a number on, and may have been promised those that are `unread`.
    pub fn add(&mut self, filter: &str, from: u64, unread: Option<u64>) {
        let need = match self.0.get_mut(filter) {
            Some(need) => need,
            None => self.0.entry(filter.into()).or_insert(Need {
                from,
                unread: Vec::new(),
            }),
        };
        need.from = need.from.min(from);
        need.unread
            .extend(unread.filter(|it| need.unread.last() != Some(it)));
    }
}

/// What is to be done.
#[derive(Default)]
pub struct CleaningPlan {
    /// Nothing from this offset on is touched.
    end: u64,
    needed: RoaringTreemap,
    needed_bytes: u64,
    gaps: Vec<Note>,
    dropped: u64,
    moves: bool,
}

impl CleaningPlan {
    fn keep(&mut self, places: impl Iterator<Item = RecordPlace>) {
        for RecordPlace { offset, bytes } in places {
            if offset < self.end && self.needed.insert(offset) {
                self.needed_bytes += RECORD_BYTES + u64::from(bytes);
            }
        }
    }

    /// Answers how many records the filter keeps, which is `most` at most.
    fn add(&mut self, filter: &Arc<str>, index: &FilterIndex, mut need: Need, most: u64) -> u64 {
        let (mut count, mut bytes) = (0, 0);
        let overflowing = index.places.range(need.from..).rev().find(|(_, place)| {
            let is_over =
                count > 0 && (count >= most || bytes + u64::from(place.bytes) > FILTER_BYTES);
            (count, bytes) = (count + u64::from(!is_over), bytes + u64::from(place.bytes));
            is_over
        });
        let before = overflowing.map_or(need.from, |(number, _)| number + 1);
        self.keep(index.places.range(before..).map(|(_, place)| *place));
        let earlier = index.gap.as_ref();
        if overflowing.is_none() {
            let is_needed = |before| need.unread.iter().any(|unread| *unread < before);
            self.keep(
                earlier
                    .filter(|it| is_needed(it.overflow.before))
                    .map(|it| it.place)
                    .into_iter(),
            );
            return count;
        }
        need.unread.sort_unstable();
        need.unread.dedup();
        let (mut counts, mut dropped, mut end) = (Vec::new(), 0, before);
        for &unread in need.unread.iter().rev().filter(|it| **it < before) {
            dropped += index.places.range(unread..end).count() as u64;
            counts.push((
                unread,
                dropped + earlier.map_or(0, |it| it.overflow.missed_from(unread)),
            ));
            end = unread;
        }
        counts.reverse();
        self.dropped += dropped;
        self.gaps
            .push(Note::Gap(filter.clone(), FilterOverflow { before, counts }));
        count
    }

    fn first_needed(&self) -> u64 {
        self.needed.min().unwrap_or(self.end)
    }
}

impl Mailboxes {
    /// The offset up to which the log can be cleaned by needs that are found after this call. None during a backup.
    pub fn indexed_end(&self) -> Option<u64> {
        let index = self.index();
        (index.is_complete() && !self.stored.is_backing_up()).then_some(index.next)
    }

    /// None if there is nothing to do.
    pub async fn plan_cleaning(
        &self,
        needs: Needs,
        end: u64,
    ) -> Result<Option<CleaningPlan>, Refusal> {
        let mut plan = CleaningPlan {
            end,
            ..CleaningPlan::default()
        };
        let most = self.most_records.load(Relaxed);
        let (mut total, mut longest, mut turn_end) = (0, 0, TURN_RECORDS);
        for (seen, (filter, need)) in (0..).zip(needs.0) {
            let count = {
                let index = self.index();
                if !index.is_complete() {
                    return Ok(None);
                }
                index
                    .filters
                    .get(&filter)
                    .map_or(0, |it| plan.add(&filter, it, need, most))
            };
            (total, longest) = (total + count, count.max(longest));
            if total + seen >= turn_end {
                turn_end = total + seen + TURN_RECORDS;
                tokio::task::yield_now().await;
            }
        }
        if total > MAX_NEEDED_RECORDS {
            self.most_records.store(longest / 2, Relaxed);
        } else if total < MAX_NEEDED_RECORDS / 4 {
            self.most_records.store(u64::MAX, Relaxed);
        }
        let latest = Cursor {
            partition: 0,
            start: Start::Latest,
        };
        let bounds = self
            .stored
            .locate(&self.existing_topic()?, latest)
            .await?
            .bounds;
        // What a trim would leave, if records were all of a size.
        let (all, kept) = (
            bounds.latest - bounds.earliest,
            end.saturating_sub(plan.first_needed()),
        );
        let kept_bytes =
            (u128::from(bounds.bytes) * u128::from(kept) / u128::from(all.max(1))) as u64;
        plan.moves = kept_bytes + kept * RECORD_BYTES > 2 * plan.needed_bytes + WORTH_MOVING_BYTES
            || kept > 2 * MAX_NEEDED_RECORDS;
        let has_work = plan.moves || !plan.gaps.is_empty() || plan.first_needed() > bounds.earliest;
        Ok(has_work.then_some(plan))
    }

    /// For the one broker that has proved, since it made the plan, that it knew every need.
    pub async fn clean(&self, mut plan: CleaningPlan) -> Result<(), Refusal> {
        let topic = self.existing_topic()?;
        if let Some(Note::Gap(filter, _)) = plan.gaps.first() {
            let (count, dropped) = (plan.gaps.len(), plan.dropped);
            warn!(
                "the full queue of persistent sessions has dropped {dropped} messages for {count} filters, such as {filter:?}"
            );
            self.stored.hub.count_drops(dropped);
        }
        for gap in std::mem::take(&mut plan.gaps) {
            self.add_notes([gap]).await?;
        }
        let (mut notes, mut gathered, mut untrimmed) = (Vec::new(), 0, 0);
        while plan.moves
            && let Some(first) = plan.needed.min()
        {
            let mut last = first;
            let following = plan.needed.iter().take(MOVED_AT_ONCE.records);
            for next in following {
                if next > last + NEAR {
                    break;
                }
                last = next;
            }
            let limits = Limits {
                records: (last - first) as usize + 1,
                ..MOVED_AT_ONCE
            };
            let page = self
                .stored
                .read(&topic, Cursor::at((0, first)), limits, Duration::ZERO)
                .await?;
            if page.from != first || page.batches.is_empty() {
                return Err(Refusal::Deposed);
            }
            for (offset, encoded) in
                records::encoded(&page).filter(|(offset, _)| plan.needed.remove(*offset))
            {
                gathered += encoded.len();
                notes.push(MailboxRecord::moved(
                    offset,
                    bytes::Bytes::copy_from_slice(&encoded),
                ));
            }
            if gathered >= MOVED_AT_ONCE.bytes || plan.needed.is_empty() {
                self.add_notes(std::mem::take(&mut notes)).await?;
                untrimmed += std::mem::take(&mut gathered) as u64;
                // So that it takes little more disk than before.
                if untrimmed >= WORTH_MOVING_BYTES {
                    self.stored.trim(&topic, 0, plan.first_needed()).await?;
                    untrimmed = 0;
                }
            }
        }
        self.stored.trim(&topic, 0, plan.first_needed()).await
    }
}
