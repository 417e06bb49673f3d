//! When a connection's client counts as dead, and when an ending connection has had long enough.

use std::task::Context;
use std::time::Duration;

use trefoil_adapter::{Alarm, Hub};

/// An alarm that is this late was not merely delayed.
const STANDSTILL: Duration = Duration::from_millis(500);

pub struct Deadlines {
    /// One and a half times the keep-alive.
    pub silence: Option<Duration>,
    pub heard_at: Duration,
    end_by: Option<Duration>,
    is_paused: bool,
    alarm: Alarm,
}

impl Deadlines {
    pub fn new(keep_alive_s: u16, now: Duration) -> Self {
        let silence = Duration::from_millis(u64::from(keep_alive_s) * 1500);
        Self {
            silence: (keep_alive_s > 0).then_some(silence),
            heard_at: now,
            end_by: None,
            is_paused: false,
            alarm: Alarm::default(),
        }
    }

    pub fn end_by(&mut self, at: Duration) {
        self.end_by = Some(self.end_by.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn is_ending(&self) -> bool {
        self.end_by.is_some()
    }

    /// Whether time is up. If not, the task is woken when it may be.
    pub fn is_due(&mut self, cx: &mut Context, hub: &Hub, is_reading: bool, now: Duration) -> bool {
        if let Some(lateness) = self.alarm.take_lateness(now)
            && lateness > STANDSTILL
        {
            // The broker stood still, and could not have heard anything.
            self.heard_at = now;
        }
        if std::mem::replace(&mut self.is_paused, !is_reading) || !is_reading {
            self.heard_at = now;
        }
        let Some(at) = (self.end_by).or(self.silence.map(|silence| self.heard_at + silence)) else {
            return false;
        };
        if at <= now {
            return true;
        }
        self.alarm.wake_by(cx, hub, at);
        false
    }
}
