//! A consumer's state, as the program sees it: handing out messages, and noting what is handled.

use std::collections::VecDeque;

use tokio::time::Instant;
use trefoil_proto::bus;

use super::inbox::{Credit, Prefetch, Prefetched};
use super::reports::Reports;
use super::seen::Seen;
use super::{ConsumerOptions, Guarantee};
use crate::{Error, ErrorCode, Position, Record, Result};

/// How many messages at-most-once commits ahead, and so may lose.
const CLAIM_RECORDS: usize = 64;

#[derive(PartialEq, Eq)]
pub(super) enum Standing {
    /// It joins once it is connected, but not before this.
    Outside(Option<Instant>),
    /// The id of its `Join`.
    Joining(u64),
    Inside(String),
    /// The id of its `Leave`.
    Leaving(u64),
    Finished,
}

pub(super) struct GroupClient {
    pub options: ConsumerOptions,
    pub standing: Standing,
    /// Counts the joins that succeeded.
    pub membership: u64,
    /// The consumer that it was before, until the broker has been told to forget it.
    pub former: Option<String>,
    pub is_queue: bool,
    pub last_request: u64,
    pub inbox: Prefetched,
    pub reports: Reports,
    /// At-most-once: entries whose commit is under way, and those that are committed.
    pub claimed: Vec<Prefetch>,
    pub cleared: VecDeque<Prefetch>,
    /// The position after the entry that the program is working on.
    pub in_hand: Option<Position>,
    /// Credit to send.
    pub grant: Credit,
    pub commit_at: Option<Instant>,
    pub seen: Option<Seen>,
    /// Why something that was handled has not been stored, since the last commit.
    pub unstored: Option<Error>,
    pub close_by: Option<Instant>,
    /// Why no more messages come.
    pub ended: Option<Error>,
}

impl GroupClient {
    pub fn new(options: ConsumerOptions) -> Self {
        let seen = match options.guarantee {
            Guarantee::EffectivelyOnce(repeats) => Some(Seen::new(repeats, options.remembered)),
            _ => None,
        };
        Self {
            options,
            standing: Standing::Outside(None),
            membership: 0,
            former: None,
            is_queue: false,
            last_request: 0,
            inbox: Prefetched::default(),
            reports: Reports::default(),
            claimed: Vec::new(),
            cleared: VecDeque::new(),
            in_hand: None,
            grant: Credit::default(),
            commit_at: None,
            seen,
            unstored: None,
            close_by: None,
            ended: None,
        }
    }

    /// Counts the last message as handled, and gives the next. `wake` is called if the line has work.
    pub fn next(&mut self, wake: impl Fn()) -> Option<Result<Record>> {
        if self.close_by.is_some() {
            return Some(Err(Error::Closed));
        }
        loop {
            if self.finish_in_hand() | self.renew_credit() {
                wake();
            }
            let entry = if self.commits_first() {
                self.next_cleared(&wake)
            } else {
                self.inbox.pop()
            };
            let Some(entry) = entry else {
                return self.ended.clone().map(Err);
            };
            self.in_hand = Some(entry.next());
            let record = match entry {
                Prefetch::Gap(gap) => return Some(Err(Error::Gap(gap))),
                Prefetch::Record(record) => record,
            };
            let is_new = match &mut self.seen {
                None => true,
                Some(seen) if self.is_queue => !seen.has(&record),
                Some(seen) => seen.add(&record),
            };
            if is_new {
                return Some(Ok(record));
            } else if self.is_queue {
                self.settle(&record, |settle| &mut settle.done);
                wake();
            }
        }
    }

    /// Answers whether that has started the wait for a commit.
    pub fn finish_in_hand(&mut self) -> bool {
        let Some(next) = self.in_hand.take() else {
            return false;
        };
        if self.options.group.is_none() || self.is_queue || self.commits_first() {
            return false;
        }
        self.inbox.note_handed(next);
        let interval = self
            .options
            .commit_interval
            .filter(|_| self.commit_at.is_none());
        self.commit_at = self
            .commit_at
            .or(interval.map(|interval| Instant::now() + interval));
        interval.is_some()
    }

    fn next_cleared(&mut self, wake: impl Fn()) -> Option<Prefetch> {
        if self.cleared.is_empty() && self.claimed.is_empty() && !self.inbox.entries.is_empty() {
            while self.claimed.len() < CLAIM_RECORDS
                && let Some(entry) = self.inbox.pop()
            {
                let Position { partition, offset } = entry.next();
                self.reports.commits.insert(partition, offset);
                self.claimed.push(entry);
            }
            wake();
        }
        self.cleared.pop_front()
    }

    pub fn commits_first(&self) -> bool {
        self.options.guarantee == Guarantee::AtMostOnce && self.options.group.is_some()
    }

    pub fn window(&self) -> Credit {
        let usual = if self.is_queue { 16 } else { 4096 };
        Credit {
            records: self.options.prefetch.unwrap_or(usual) as usize,
            bytes: self.options.prefetch_bytes as usize,
        }
    }

    /// Grants what is owed once that is half the window, and answers whether it did.
    pub fn renew_credit(&mut self) -> bool {
        let (owed, window) = (self.inbox.owed, self.window());
        let is_due = owed.records * 2 >= window.records || owed.bytes * 2 >= window.bytes;
        if is_due {
            self.grant.records += owed.records;
            self.grant.bytes += owed.bytes;
            self.inbox.owed = Credit::default();
        }
        is_due
    }

    pub fn commit_handed(&mut self) {
        self.commit_at = None;
        self.reports.commits.extend(self.inbox.take_handed());
    }

    pub fn settle(
        &mut self,
        record: &Record,
        list: impl FnOnce(&mut bus::Settle) -> &mut Vec<bus::Position>,
    ) {
        if record.membership == self.membership && matches!(self.standing, Standing::Inside(_)) {
            let (partition, offset) = (record.partition(), record.offset());
            list(&mut self.reports.settle).push(bus::Position { partition, offset });
        } else {
            self.lost_progress();
        }
    }

    pub fn lost_progress(&mut self) {
        const CAUSE: &str = "this consumer lost its hold on some messages before they were committed, so they may be delivered again";
        self.unstored
            .get_or_insert_with(|| Error::with_code(ErrorCode::Fenced, CAUSE));
    }
}
