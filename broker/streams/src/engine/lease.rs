//! Whether this broker can show that it knows every durable subscription, which it must before it
//! acknowledges a message as stored.

use std::time::Duration;

use trefoil_core::mesh::Mesh;
use trefoil_core::model::{Now, Refusal};

/// How long publishers wait for a lease that has run out, before they are refused.
pub const LEASE_PATIENCE: Duration = Duration::from_secs(6);

/// A store that has no lease after this long is taken to know nothing. Starting takes less.
const JOINING_TIME: Duration = Duration::from_secs(2);

/// What the store says. The times are uptimes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeaseNews {
    Held(Duration),
    /// Storage is not known to be founded, but brokers that are out of reach could found it.
    Presumed(Duration),
    Awaited,
    /// None will come, for this reason.
    Denied(String),
}

/// How it stands with a broker that has no lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Doubt {
    /// There may well be no durable subscription, so it acknowledges all the same.
    Slight,
    /// What it would acknowledge as stored waits.
    Passing,
    /// That is refused.
    Lasting(Refusal),
}

#[derive(Debug)]
pub struct LeaseState {
    lease: LeaseNews,
    set_at: Duration,
    /// Its end by the wall clock too, since uptime stands still while a machine is suspended.
    end_unix_ns: i64,
    /// Since when publishers wait for the next, and how many peers were linked at the last look.
    lapse: Option<(Duration, usize)>,
}

impl Default for LeaseState {
    /// A broker without a store needs none.
    fn default() -> Self {
        Self {
            lease: LeaseNews::Held(Duration::MAX),
            set_at: Duration::ZERO,
            end_unix_ns: i64::MAX,
            lapse: None,
        }
    }
}

impl LeaseState {
    pub fn set(&mut self, lease: LeaseNews, now: Now) {
        if let LeaseNews::Held(end) | LeaseNews::Presumed(end) = lease {
            let left = end.saturating_sub(now.uptime);
            self.end_unix_ns = now.unix_ns.saturating_add(left.as_nanos() as i64);
            self.lapse = None;
        }
        if self.lease != lease {
            (self.lease, self.set_at) = (lease, now.uptime);
        }
    }

    pub fn denial(&self) -> Option<&str> {
        match &self.lease {
            LeaseNews::Denied(why) => Some(why),
            _ => None,
        }
    }

    /// Whether the store has been without one for longer than starting takes.
    pub fn is_overdue(&self, now: Now) -> bool {
        self.lease == LeaseNews::Awaited && now.uptime >= self.set_at + JOINING_TIME
    }

    #[inline]
    pub fn doubt(&mut self, mesh: &Mesh, now: Now) -> Option<Doubt> {
        match self.lease {
            LeaseNews::Held(end) if self.has_time(end, now) => None,
            _ => Some(self.judge(mesh.linked_peers().count(), now)),
        }
    }

    fn has_time(&self, end: Duration, now: Now) -> bool {
        now.uptime < end && now.unix_ns < self.end_unix_ns
    }

    #[cold]
    fn judge(&mut self, linked: usize, now: Now) -> Doubt {
        let why = match &self.lease {
            LeaseNews::Presumed(end) if self.has_time(*end, now) => return Doubt::Slight,
            LeaseNews::Denied(why) => why,
            _ => {
                // A peer that returns may bring the majority back.
                let lapse = self.lapse.filter(|(_, before)| linked <= *before);
                let since = lapse.map_or(now.uptime, |(since, _)| since);
                self.lapse = Some((since, linked));
                if now.uptime < since + LEASE_PATIENCE {
                    return Doubt::Passing;
                }
                "no majority of the storage cluster answers"
            }
        };
        Doubt::Lasting(Refusal::Unavailable(format!(
            "{why}, so this broker cannot know every durable subscription"
        )))
    }
}
