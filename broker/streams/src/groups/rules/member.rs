//! One member of a group: what keeps it there, what it reads, and how its last poll stands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use trefoil_core::model::BrokerId;
use trefoil_log::Limits;

use super::{PollId, RequestId};
use crate::groups::{Gap, Position, Role};

/// How long a poll waits for another broker to say whether the reading before it arrived.
const RECEIPT_PATIENCE: Duration = Duration::from_secs(1);

/// What keeps a member in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemberPresence {
    Broker(BrokerId),
    Requests(Duration),
}

/// A poll that has not been answered.
#[derive(Debug)]
pub struct Waiter {
    pub ticket: RequestId,
    pub poll: PollId,
    pub limits: Limits,
    pub until: Duration,
}

/// A reading that may not have reached its member.
#[derive(Debug)]
pub struct Unconfirmed {
    pub poll: PollId,
    pub since: Duration,
    /// Where the cursors go once it has.
    pub next: BTreeMap<u32, u64>,
    pub gaps: Vec<Gap>,
    pub had_news: bool,
}

impl Unconfirmed {
    pub fn new(poll: PollId, since: Duration) -> Self {
        Self {
            poll,
            since,
            next: BTreeMap::new(),
            gaps: Vec::new(),
            had_news: false,
        }
    }
}

#[derive(Debug)]
pub struct Member {
    pub name: Arc<str>,
    pub liveness: MemberPresence,
    pub role: Role,
    pub priority: i32,
    pub seniority: u64,
    /// Until then its next poll is awaited, since its last reading left it room.
    pub expected_until: Duration,
    pub seen_at: Duration,
    /// Its partitions, each with the offset after what it is known to have got.
    pub cursors: BTreeMap<u32, u64>,
    /// Its partitions have changed since its last reading.
    pub has_news: bool,
    /// It came from the table and has not polled since, so its broker knows its cursors better.
    pub is_restored: bool,
    pub waiter: Option<Waiter>,
    pub unconfirmed: Option<Unconfirmed>,
    /// The table still has its last reading as unconfirmed.
    pub is_row_behind: bool,
    /// The id of its last settlement, by which a repeat is known.
    pub settled: u64,
}

impl Member {
    pub fn new(name: Arc<str>, liveness: MemberPresence, role: Role, now: Duration) -> Self {
        Self {
            name,
            liveness,
            role,
            priority: 0,
            seniority: 0,
            expected_until: Duration::ZERO,
            seen_at: now,
            cursors: BTreeMap::new(),
            has_news: false,
            is_restored: false,
            waiter: None,
            unconfirmed: None,
            is_row_behind: false,
            settled: 0,
        }
    }

    pub fn positions(&self) -> Vec<Position> {
        self.cursors.clone().into_iter().collect()
    }

    pub fn partitions(&self) -> Vec<u32> {
        self.cursors.keys().copied().collect()
    }

    /// When it has been silent for too long.
    pub fn expires_at(&self) -> Option<Duration> {
        match self.liveness {
            MemberPresence::Requests(time) if self.waiter.is_none() => Some(self.seen_at + time),
            _ => None,
        }
    }

    /// When the reading that holds up its poll counts as lost.
    pub fn doubt_ends_at(&self) -> Option<Duration> {
        self.waiter.as_ref()?;
        Some(self.unconfirmed.as_ref()?.since + RECEIPT_PATIENCE)
    }

    pub fn next_due(&self) -> Option<Duration> {
        self.expires_at().or(self.doubt_ends_at())
    }

    /// Makes it hold exactly these sorted partitions. A new one starts at its commit.
    pub fn hold(&mut self, partitions: &[u32], commits: &[u64]) {
        let is_held = |partition: &u32, _: &mut u64| partitions.binary_search(partition).is_ok();
        self.cursors.retain(is_held);
        if let Some(unconfirmed) = &mut self.unconfirmed {
            unconfirmed.next.retain(is_held);
        }
        for &partition in partitions {
            let commit = commits.get(partition as usize).copied().unwrap_or(0);
            self.cursors.entry(partition).or_insert(commit);
        }
        self.has_news = true;
    }
}
