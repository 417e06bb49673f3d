//! A member's polls, at the broker that it asks. That broker tells the home what has arrived.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use trefoil_core::model::Refusal;
use trefoil_log::Limits;
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};

use super::Membership;
use super::model::{ConsumerId, GroupAnswer, Position, Reading};
use super::{Groups, about_member, wire};
use crate::homes::Retry;
use crate::hub::PATIENCE;
use crate::stored::{Pending, StoredTopic};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A poll that has waited this long for messages had found the home.
const SOUND_WAIT: Duration = Duration::from_secs(7);

/// What this broker knows of a member that is connected to it.
#[derive(Debug, Default)]
pub struct Connected {
    /// The last poll whose reading it took.
    received: u64,
    pub next: Vec<Position>,
    /// Whose it is and where, for operators.
    pub membership: Option<Membership>,
}

struct Poll {
    groups: Arc<Groups>,
    topic: StoredTopic,
    consumer: ConsumerId,
    id: u64,
    limits: Limits,
    until: Instant,
    is_taken: bool,
}

impl Groups {
    /// A member's next messages, going on from its last poll. It waits up to `wait` while there are
    /// none and the member's partitions stay the same. What a dropped poll took is given again.
    /// A member has one poll at a time: a second ends the first, empty.
    pub fn poll(
        self: &Arc<Self>,
        topic: &StoredTopic,
        consumer: &ConsumerId,
        limits: Limits,
        wait: Duration,
    ) -> Pending<Reading> {
        let poll = Poll {
            groups: self.clone(),
            topic: topic.clone(),
            consumer: consumer.clone(),
            id: self.next_id(),
            limits,
            until: Instant::now() + wait.min(LONGEST_WAIT),
            is_taken: false,
        };
        let answer = poll.send();
        Box::pin(poll.finish(answer))
    }
}

impl Poll {
    fn send(&self) -> Pending<GroupAnswer> {
        let mut poll = pb::Poll {
            id: self.id,
            records: self.limits.records as u64,
            bytes: self.limits.bytes as u64,
            wait_ms: wire::millis(self.until.saturating_duration_since(Instant::now())),
            ..pb::Poll::default()
        };
        if let Some(connected) = self.groups.members().connected.get(&self.consumer) {
            poll.received = Some(connected.received);
            poll.resume = wire::positions(&connected.next);
        }
        self.tell(about_member(&self.consumer, Action::Poll(poll)))
    }

    fn tell(&self, request: Request) -> Pending<GroupAnswer> {
        self.groups.send(&self.topic, request)
    }

    async fn finish(mut self, mut answer: Pending<GroupAnswer>) -> Result<Reading, Refusal> {
        let mut retry = Retry::until(Instant::now() + PATIENCE);
        for attempt in 0u32.. {
            let sent_at = Instant::now();
            let latest = Retry::until(retry.deadline.max(self.until + PATIENCE));
            let why = match latest.wait(answer).await {
                Ok(GroupAnswer::Reading(reading)) => return Ok(self.take(reading)),
                Ok(_) => break,
                Err(why) => why,
            };
            // The time that it was asked to wait does not count against its patience.
            if attempt == 0 || sent_at.elapsed() > SOUND_WAIT {
                retry.deadline = retry
                    .deadline
                    .max(self.until.min(Instant::now()) + PATIENCE);
            }
            (self.groups.client.pause(&self.topic, &mut retry, why)).await?;
            answer = self.send();
        }
        Err(wire::unreadable())
    }

    fn take(&mut self, reading: Reading) -> Reading {
        self.is_taken = true;
        let mut members = self.groups.members();
        if let Some(connected) = members.connected.get_mut(&self.consumer) {
            connected.received = self.id;
            connected.next.clone_from(&reading.next);
        } else {
            drop(members);
            self.send_receipt();
        }
        reading
    }

    /// If it is lost, the home gives the reading again at the member's next poll.
    fn send_receipt(&self) {
        let receipt = Action::Receipt(pb::Receipt {
            poll: self.id,
            is_taken: self.is_taken,
        });
        drop(self.tell(about_member(&self.consumer, receipt)));
    }
}

impl Drop for Poll {
    fn drop(&mut self) {
        if !self.is_taken && !self.groups.stored.hub.stopped.is_cancelled() {
            self.send_receipt();
        }
    }
}
