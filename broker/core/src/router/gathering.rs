//! Holds back small writes to many sinks while long batches keep coming.
//!
//! A long batch that is spread over a large group has few messages for each member, and would cost
//! a write for each. So the members are woken together, in rounds. The first round comes at once.

use std::time::Duration;

use crate::model::{ClientId, Set};

const LONG_BATCH: usize = 128;
const MANY_SINKS: usize = 32;
const SMALL_WRITE_BYTES: usize = 8 * 1024;
/// A write costs about 5 µs, so the rounds take an eighth of a core.
const PAUSE_PER_SINK: Duration = Duration::from_micros(40);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Gathering {
    sinks: Set<ClientId>,
}

impl Gathering {
    pub fn is_spread_thin(messages: usize, sinks: usize) -> bool {
        messages >= LONG_BATCH && sinks >= MANY_SINKS
    }

    /// Whether a sink that has just got a share waits for the next round. One that waits already
    /// goes on waiting, since a stream of long batches has short ones in between.
    #[inline]
    pub fn holds(&mut self, sink: ClientId, backlog: usize, is_spread_thin: bool) -> bool {
        if is_spread_thin && backlog < SMALL_WRITE_BYTES {
            self.sinks.insert(sink);
            return true;
        }
        !self.is_empty() && backlog < SMALL_WRITE_BYTES && self.sinks.contains(&sink)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.sinks.is_empty()
    }

    /// The sinks to wake, and how long the next round should wait.
    pub fn end_round(&mut self) -> (Set<ClientId>, Duration) {
        let pause = (PAUSE_PER_SINK * self.sinks.len() as u32).min(LONGEST_PAUSE);
        (std::mem::take(&mut self.sinks), pause)
    }
}
