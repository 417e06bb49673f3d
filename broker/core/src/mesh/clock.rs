//! Network time, which orders claims.
//!
//! It starts at the wall clock, runs on the monotonic one, and jumps forward to the latest time
//! that any peer reports. So brokers that have met agree to within a link's delay, also through a
//! later split, whatever their wall clocks say or do.

use std::time::Duration;

use crate::model::Now;

/// No wall clock is later, and it leaves centuries to count on in.
const LATEST_OBSERVED_NS: u64 = i64::MAX as u64;

#[derive(Debug)]
pub struct Clock {
    /// Network time when the broker started.
    offset_ns: u64,
}

impl Clock {
    pub fn new(now: Now) -> Self {
        Self {
            offset_ns: now
                .unix_ns
                .max(0)
                .unsigned_abs()
                .saturating_sub(now.uptime.as_nanos() as u64),
        }
    }

    pub fn read(&self, uptime: Duration) -> u64 {
        self.offset_ns.saturating_add(uptime.as_nanos() as u64)
    }

    /// A time that is later than every one read or observed so far.
    pub fn next(&mut self, uptime: Duration) -> u64 {
        self.offset_ns = self.offset_ns.saturating_add(1);
        self.read(uptime)
    }

    pub fn observe(&mut self, time: u64, uptime: Duration) {
        self.offset_ns += time
            .min(LATEST_OBSERVED_NS)
            .saturating_sub(self.read(uptime));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_at_the_end_of_time_does_not_stop_the_clock() {
        let mut clock = Clock::new(Now::default());
        clock.observe(u64::MAX, Duration::ZERO);
        assert!(clock.next(Duration::ZERO) < clock.next(Duration::ZERO));
    }
}
