//! Whether this broker can show that it knows every durable subscription, which it must before it
//! acknowledges a message as stored.

use std::time::Duration;

use super::Node;
use crate::model::{Acked, ClientId, Now, Refusal, TopicId};
use crate::router::{Doubt, Hold};

/// How long publishers wait for a lease that has run out, before they are refused.
pub const LEASE_PATIENCE: Duration = Duration::from_secs(6);

/// A store that has no lease after this long is taken to know nothing. Starting takes less.
const JOINING_TIME: Duration = Duration::from_secs(2);

/// What the store says. The times are uptimes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lease {
    Held(Duration),
    /// Storage is not known to be founded, but brokers that are out of reach could found it.
    Presumed(Duration),
    Awaited,
    /// None will come, for this reason.
    Denied(String),
}

#[derive(Debug)]
pub(super) struct LeaseState {
    lease: Lease,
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
            lease: Lease::Held(Duration::MAX),
            set_at: Duration::ZERO,
            end_unix_ns: i64::MAX,
            lapse: None,
        }
    }
}

impl LeaseState {
    fn has_time(&self, end: Duration, now: Now) -> bool {
        now.uptime < end && now.unix_ns < self.end_unix_ns
    }

    #[cold]
    fn doubt(&mut self, linked: usize, now: Now) -> Doubt {
        let why = match &self.lease {
            Lease::Presumed(end) if self.has_time(*end, now) => return Doubt::Slight,
            Lease::Denied(why) => why,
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

impl Node {
    pub fn set_lease(&mut self, lease: Lease, now: Now) {
        if let Lease::Held(end) | Lease::Presumed(end) = lease {
            let left = end.saturating_sub(now.uptime);
            self.lease.end_unix_ns = now.unix_ns.saturating_add(left.as_nanos() as i64);
            self.lease.lapse = None;
        }
        match &lease {
            Lease::Awaited => {}
            Lease::Denied(why) => self.set_outsider(Some(why)),
            Lease::Held(_) | Lease::Presumed(_) => self.set_outsider(None),
        }
        if self.lease.lease != lease {
            (self.lease.lease, self.lease.set_at) = (lease, now.uptime);
        }
        if self.doubt(now).is_none() {
            let count = self.missed.reckon(&self.catalogue);
            self.router.count_drops(count);
        }
        self.router.sinks.release(Hold::Lease);
    }

    /// Why this broker will not get a lease, if that is so.
    pub fn why_without_storage(&self) -> Option<&str> {
        match &self.lease.lease {
            Lease::Denied(why) => Some(why),
            _ => None,
        }
    }

    /// None while the broker has its lease.
    #[inline]
    pub fn doubt(&mut self, now: Now) -> Option<Doubt> {
        match self.lease.lease {
            Lease::Held(end) if self.lease.has_time(end, now) => None,
            _ => Some((self.lease).doubt(self.mesh.linked_peers().count(), now)),
        }
    }

    pub(super) fn tick_lease(&mut self, now: Now) {
        if self.lease.lease == Lease::Awaited && now.uptime >= self.lease.set_at + JOINING_TIME {
            self.set_outsider(Some(
                "this broker has not caught up with the storage cluster",
            ));
        }
        if let Some(Doubt::Lasting(_)) = self.doubt(now) {
            self.router.sinks.release(Hold::Lease);
        }
        self.missed.log(now.uptime);
    }

    /// Drops a message for the stored topic `id`, which is not known here, unless that may be
    /// ignorance. After `false`, offer it again when woken.
    pub fn drop_unroutable(
        &mut self,
        client: ClientId,
        id: &TopicId,
        promises_storage: bool,
        now: Now,
    ) -> Result<bool, Refusal> {
        if self.catalogue.stored(id).is_some() {
            self.router.sinks.woken.push(client);
            return Ok(false);
        }
        if promises_storage && self.is_at_absent_peer(id, now.uptime) {
            let why = format!("the broker that holds {id:?} cannot be reached");
            return Err(Refusal::Unavailable(why));
        }
        // A broker that is out of reach may hold it.
        self.router.written(Acked::AtOnce).note(id);
        match self.doubt(now) {
            Some(Doubt::Passing) if promises_storage => {
                self.router.sinks.hold(client, Hold::Lease);
                return Ok(false);
            }
            Some(Doubt::Lasting(why)) if promises_storage => return Err(why),
            Some(_) => self.missed.note_doubtful(id, 1),
            None => {}
        }
        Ok(true)
    }
}
