//! Keeps a queue within its length, and ends one that nobody uses.

use std::time::Duration;

use super::group::GroupState;
use super::{Cause, ring_by};
use crate::groups::Role;

/// A consumer that can take more polls again within this time. Until then its messages are not
/// known to be surplus.
const POLL_GAP: Duration = Duration::from_millis(100);
const SHEDDING_STEP: u64 = 4096;

impl GroupState {
    /// Ends the messages at the head that are beyond the limits, and that no consumer waits for.
    pub fn shed(&mut self, now: Duration) {
        let Some(settings) = self
            .queue
            .as_ref()
            .map(|it| &it.settings)
            .filter(|it| it.drops_head)
        else {
            return;
        };
        let [mut max_messages, mut max_bytes] =
            [settings.max_messages, settings.max_bytes].map(|it| it.unwrap_or(u64::MAX));
        let mut is_awaited = false;
        for member in self.members.values().filter(|it| it.role != Role::Standby) {
            if let Some(waiter) = &member.waiter {
                max_messages = max_messages.saturating_add(waiter.limits.records as u64);
                max_bytes = max_bytes.saturating_add(waiter.limits.bytes as u64);
                is_awaited = true;
            }
        }
        while let Some(backlog) = self.queue.as_ref().and_then(|it| it.backlogs.first()) {
            let (count, bytes) = backlog.known_ready();
            let surplus = count
                .saturating_sub(max_messages)
                .max((bytes > max_bytes).into());
            if surplus == 0 || is_awaited {
                self.shed_at = None;
            } else if self.consumers().next().is_some()
                && now < *self.shed_at.get_or_insert(now + POLL_GAP)
            {
                return ring_by(&mut self.stir_at, self.shed_at);
            }
            let spans = self.line_up(surplus.min(SHEDDING_STEP) as usize);
            let (Some(queue), false) = (&mut self.queue, spans.is_empty()) else {
                return;
            };
            for (partition, span) in spans {
                while let Some((range, state)) = queue.offer(partition, span.clone(), 0) {
                    queue.give_up(partition, range, state, Cause::Overflow);
                }
            }
            self.is_changed = true;
        }
    }

    /// Counts the time for which the group has had no consumer and no request.
    pub fn expire_if_unused(&mut self, now: Duration) {
        let Some(time) = self.settings.expires.filter(|_| !self.is_deserted()) else {
            return;
        };
        if self.consumers().next().is_some() {
            self.unused_since = None;
        } else if let end = *self.unused_since.get_or_insert(now) + time
            && now < end
        {
            ring_by(&mut self.stir_at, Some(end));
        } else {
            (self.had_consumer, self.is_changed) = (true, true);
        }
    }
}
