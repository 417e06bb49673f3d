//! Network time, which orders claims.
//!
//! It starts at the wall clock, runs on the monotonic one, and jumps forward to the latest time
//! that any peer reports. So brokers that have met agree to within a link's delay, also through a
//! later split, whatever their wall clocks say or do.

use std::time::Duration;

use crate::model::Now;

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
        self.offset_ns += time.saturating_sub(self.read(uptime));
    }
}
