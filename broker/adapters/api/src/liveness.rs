//! A connection's deadlines: when it owes a heartbeat, when its client is dead, when it must end.

use std::task::Context;
use std::time::Duration;

use trefoil_streams::hub::Hub;

use super::Alarm;

/// A connection that is not being read gets heartbeats this often, which expose a dead client.
const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// How long an ending connection has for its last requests and output.
const LINGER: Duration = Duration::from_secs(6);

/// What a connection has to act on.
pub enum Due {
    /// Nothing has been sent for too long.
    Heartbeat,
    /// The client has broken its promise of a frame within this time.
    Silence(Duration),
    /// The connection has taken too long to end.
    End,
}

/// A connection's heartbeats and deadlines, by the hub's uptime.
pub struct Liveness {
    timeout: Option<Duration>,
    /// When something was last read.
    pub heard_at: Duration,
    /// When something was last written.
    pub sent_at: Duration,
    end_by: Option<Duration>,
    alarm: Alarm,
}

impl Liveness {
    /// Each side promises a frame within `timeout`.
    pub fn new(timeout: Option<Duration>, now: Duration) -> Self {
        Self {
            timeout,
            heard_at: now,
            sent_at: now,
            end_by: None,
            alarm: Alarm::default(),
        }
    }

    /// Sets the deadline for the end, unless it is set.
    pub fn start_ending(&mut self, now: Duration) {
        self.end_by.get_or_insert(now + LINGER);
    }

    /// Says what is due now, or else arranges for the task to be woken when something is.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        hub: &Hub,
        is_reading: bool,
        now: Duration,
    ) -> Option<Due> {
        if let Some(lateness) = self.alarm.take_lateness(now) {
            // A late alarm means that the broker stood still, and could not have heard anything.
            self.heard_at = now.min(self.heard_at + lateness);
        }
        if !is_reading {
            self.heard_at = now;
        }
        let promised = self.timeout.map(|timeout| (timeout / 3).max(MIN_INTERVAL));
        let interval = promised
            .into_iter()
            .chain((!is_reading).then_some(PROBE_INTERVAL))
            .min();
        let deadlines = [
            self.end_by.map(|at| (at, Due::End)),
            // A client that has said all that it has to say owes no more frames.
            self.timeout
                .filter(|_| self.end_by.is_none())
                .map(|timeout| (self.heard_at + timeout, Due::Silence(timeout))),
            interval.map(|interval| (self.sent_at + interval, Due::Heartbeat)),
        ];
        let (at, due) = deadlines.into_iter().flatten().min_by_key(|(at, _)| *at)?;
        if at <= now {
            return Some(due);
        }
        self.alarm.wake_by(cx, hub, at);
        None
    }
}
