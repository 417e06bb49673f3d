//! What a member has to tell its group. One request is under way at a time, and the rest gathers.

use std::collections::BTreeMap;
use std::mem;

use tokio::time::Instant;
use trefoil_proto::bus::{self, stored_request::Action};

use crate::stored::RETRY_PAUSE;

/// Of each kind in one `Settle`, so that it fits the smallest frame that a broker takes.
const MAX_POSITIONS: usize = 1000;

#[derive(Default)]
pub(super) struct Reports {
    pub commits: BTreeMap<u32, u64>,
    pub settle: bus::Settle,
    /// The request under way, and its id.
    sent: Option<(u64, Action)>,
    retry_at: Option<Instant>,
}

impl Reports {
    pub fn is_empty(&self) -> bool {
        self.sent.is_none() && self.commits.is_empty() && !self.has_settlements()
    }

    fn has_settlements(&self) -> bool {
        let bus::Settle {
            done,
            retry,
            reject,
            ..
        } = &self.settle;
        !(done.is_empty() && retry.is_empty() && reject.is_empty())
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn awaits(&self, id: u64) -> bool {
        self.sent.as_ref().is_some_and(|(sent, _)| *sent == id)
    }

    /// The request to send now, under this id.
    pub fn next(&mut self, id: u64, consumer: &str, now: Instant) -> Option<Action> {
        let action = if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.sent.take()?.1
        } else if self.sent.is_some() {
            return None;
        } else if self.has_settlements() {
            let some = |all: &mut Vec<_>| all.drain(..all.len().min(MAX_POSITIONS)).collect();
            Action::Settle(bus::Settle {
                consumer: consumer.to_owned(),
                done: some(&mut self.settle.done),
                retry: some(&mut self.settle.retry),
                reject: some(&mut self.settle.reject),
            })
        } else if !self.commits.is_empty() {
            let commits = mem::take(&mut self.commits).into_iter();
            Action::Commit(bus::Commit {
                consumer: consumer.to_owned(),
                group: String::new(),
                next: commits
                    .map(|(partition, offset)| bus::Position { partition, offset })
                    .collect(),
            })
        } else {
            return None;
        };
        self.sent = Some((id, action.clone()));
        Some(action)
    }

    pub fn answered(&mut self) {
        self.sent = None;
    }

    pub fn try_again(&mut self, now: Instant) {
        self.retry_at = Some(now + RETRY_PAUSE);
    }
}
