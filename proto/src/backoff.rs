//! The pauses between attempts at something that keeps failing.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double up to a limit, and never end.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// From `first` to `longest`.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self(builder(first, longest).build())
    }

    /// Likewise with each cut short by up to half, so that many who failed together part ways.
    pub fn jittered(first: Duration, longest: Duration) -> Self {
        Self(builder(first / 2, longest / 2).with_jitter().build())
    }

    /// The next pause.
    pub fn pause(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}

fn builder(first: Duration, longest: Duration) -> ExponentialBuilder {
    let builder = ExponentialBuilder::new().without_max_times();
    builder.with_min_delay(first).with_max_delay(longest)
}
