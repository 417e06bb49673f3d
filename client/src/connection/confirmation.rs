//! Which publishes without acknowledgement are known to have arrived.
//!
//! They are counted in runs. The answer to a ping confirms every run before it, so a lost
//! connection raises an alarm only when messages really were under way.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Error, Result};

/// How soon after a publish a ping follows.
const CONFIRM_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Confirmation {
    sent: u64,
    confirmed: u64,
    ask_at: Option<Instant>,
    asking: bool,
    /// What the next flush is to report.
    failure: Option<Error>,
}

impl Confirmation {
    pub fn run_sent(&mut self, now: Instant) {
        self.sent += 1;
        self.ask_at.get_or_insert(now + CONFIRM_AFTER);
    }

    /// On this connection.
    pub fn runs_sent(&self) -> u64 {
        self.sent
    }

    pub fn is_complete(&self) -> bool {
        self.confirmed == self.sent
    }

    /// When to send a ping. Only one is under way at a time.
    pub fn due(&self) -> Option<Instant> {
        self.ask_at.filter(|_| !self.asking)
    }

    pub fn asked(&mut self) {
        (self.ask_at, self.asking) = (None, true);
    }

    pub fn answered(&mut self, runs: u64) {
        self.asking = false;
        self.confirm(runs);
    }

    pub fn refused(&mut self, now: Instant) {
        (self.ask_at, self.asking) = (Some(now + CONFIRM_AFTER), false);
    }

    pub fn confirm(&mut self, runs: u64) {
        self.confirmed = self.confirmed.max(runs);
        if self.is_complete() {
            self.ask_at = None;
        }
    }

    /// Starts afresh, and answers whether publishes may have been lost.
    pub fn disconnected(&mut self) -> bool {
        let lost = !self.is_complete();
        *self = Self {
            failure: self.failure.take().or(lost.then_some(Error::PublishesLost)),
            ..Self::default()
        };
        lost
    }

    pub fn failed(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }
}
