//! Keeps a member's commits, settlements and leave in order, even when some have to be repeated.
//! One round of them is under way at a time, and what comes meanwhile gathers for the next.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rangemap::RangeSet;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use trefoil_core::model::Refusal;
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};

use super::model::{ConsumerId, GroupAnswer, Position, Settlement};
use super::{Groups, about_member, offsets, wire};
use crate::homes::{Retry, is_passing};
use crate::hub::PATIENCE;
use crate::stored::{Pending, StoredTopic, ready};

/// Enough for a member to settle each message that it may hold on its own.
const MAX_QUEUED: usize = 2 * 65_536;
const ROUND_OPERATIONS: usize = 4096;
const LEAVE_PAUSE: Duration = Duration::from_secs(1);
/// Acknowledgements that nobody waits for gather for this long, since each round is a commit.
const ACK_DELAY: Duration = Duration::from_millis(5);

type OffsetRange = (u32, Range<u64>);
type RequestOutcome = Result<Vec<u32>, Refusal>;

pub enum MemberRequest {
    Commit(Vec<Position>),
    Settle(Settlement),
    StandBy,
    Leave,
    /// Only waits for those before it.
    Mark,
}

pub struct QueuedRequest {
    operation: MemberRequest,
    deadline: Instant,
    reply: oneshot::Sender<RequestOutcome>,
}

impl QueuedRequest {
    fn is_ack(&self) -> bool {
        matches!(&self.operation, MemberRequest::Settle(it) if it.retry.is_empty() && it.reject.is_empty())
    }
}

/// One member's requests.
#[derive(Default)]
pub struct MemberQueue {
    queue: VecDeque<QueuedRequest>,
    /// Ends the delay of acknowledgements.
    hurry: Arc<Notify>,
}

/// Names a lane. A consumer's id may be given with another topic by mistake.
pub type LaneKey = (StoredTopic, ConsumerId);

impl Groups {
    /// Answers with the partitions whose commit was refused.
    pub(super) fn enqueue(
        self: &Arc<Self>,
        key: LaneKey,
        operation: MemberRequest,
    ) -> Pending<Vec<u32>> {
        let (reply, outcome) = oneshot::channel();
        let mut members = self.members();
        let is_running = members.lanes.contains_key(&key);
        let lane = members.lanes.entry(key.clone()).or_default();
        if lane.queue.len() >= MAX_QUEUED && !matches!(operation, MemberRequest::Leave) {
            return ready(Err(Refusal::Full {
                what: "unanswered requests of one consumer",
                limit: MAX_QUEUED,
            }));
        }
        let request = QueuedRequest {
            operation,
            deadline: Instant::now() + PATIENCE,
            reply,
        };
        if !request.is_ack() || lane.queue.len() == ROUND_OPERATIONS {
            lane.hurry.notify_waiters();
        }
        lane.queue.push_back(request);
        drop(members);
        if !is_running {
            self.stored.hub.spawn(self.clone().run_lane(key));
        }
        Box::pin(outcome.map(|outcome| outcome.unwrap_or(Err(Refusal::ShuttingDown))))
    }

    async fn run_lane(self: Arc<Self>, key: LaneKey) {
        while let Some(round) = self.next_round(&key).await {
            match round[0].operation {
                MemberRequest::Commit(_) => self.commit_all(&key, round).await,
                MemberRequest::Settle(_) => self.settle_all(&key, round).await,
                MemberRequest::StandBy => self.stand_by_once(&key, round).await,
                MemberRequest::Leave => self.leave_once(&key, round).await,
                MemberRequest::Mark => answer_all(round, &Ok(Vec::new())),
            }
        }
    }

    /// The operations of one kind at the front of a lane. With none, the lane ends.
    async fn next_round(&self, key: &LaneKey) -> Option<Vec<QueuedRequest>> {
        let delay = self.members().lanes.get(key).and_then(|lane| {
            let can_wait = |it: &QueuedRequest| it.is_ack() && it.reply.is_closed();
            let is_few = (1..ROUND_OPERATIONS).contains(&lane.queue.len());
            (key.0.is_durable && is_few && lane.queue.iter().all(can_wait))
                .then(|| lane.hurry.clone().notified_owned())
        });
        if let Some(hurry) = delay {
            let _ = tokio::time::timeout(ACK_DELAY, hurry).await;
        }
        let mut members = self.members();
        let lane = &mut members.lanes.get_mut(key)?.queue;
        let kind = |queued: &QueuedRequest| std::mem::discriminant(&queued.operation);
        let Some(first) = lane.front().map(kind) else {
            members.lanes.swap_remove(key);
            return None;
        };
        let alike = lane.iter().take_while(|queued| kind(queued) == first);
        let count = alike.take(ROUND_OPERATIONS).count();
        Some(lane.drain(..count).collect())
    }

    async fn commit_all(&self, key: &LaneKey, round: Vec<QueuedRequest>) {
        let deadline = round[0].deadline;
        let (mut requests, mut replies) = (Vec::new(), Vec::new());
        // Once one check has waited in vain, the others do not wait as well.
        let mut outage: Option<Refusal> = None;
        for QueuedRequest {
            operation, reply, ..
        } in round
        {
            let MemberRequest::Commit(next) = operation else {
                continue;
            };
            let unread = self.unread(&key.1, &next);
            let checked = match &outage {
                Some(why) if !unread.is_empty() => Err(Refusal::clone(why)),
                _ => offsets::check_reached(&self.stored, &key.0, &unread).await,
            };
            if let Err(why) = checked {
                outage = is_passing(&why).then(|| why.clone());
                let _ = reply.send(Err(why));
                continue;
            }
            let all = wire::positions(&next);
            requests.push(about_member(&key.1, Action::Commit(pb::Positions { all })));
            replies.push(reply);
        }
        let outcomes = self.send_in_order(&key.0, &requests, deadline).await;
        for (reply, outcome) in replies.into_iter().zip(outcomes) {
            let _ = reply.send(outcome);
        }
    }

    /// The positions that no reading has shown to exist.
    fn unread(&self, consumer: &ConsumerId, positions: &[Position]) -> Vec<Position> {
        let members = self.members();
        let read = members
            .connected
            .get(consumer)
            .map_or(&[][..], |it| &it.next);
        let is_read = |&(partition, offset): &Position| {
            let found = read.binary_search_by_key(&partition, |position| position.0);
            found.is_ok_and(|index| offset <= read[index].1)
        };
        Vec::from_iter(positions.iter().copied().filter(|it| !is_read(it)))
    }

    async fn settle_all(&self, (topic, consumer): &LaneKey, round: Vec<QueuedRequest>) {
        let merged = |part: fn(&Settlement) -> &Vec<OffsetRange>| {
            merge(round.iter().flat_map(|queued| match &queued.operation {
                MemberRequest::Settle(settlement) => part(settlement).as_slice(),
                _ => &[],
            }))
        };
        let settle = Action::Settle(pb::Settle {
            id: self.next_id(),
            done: merged(|settlement| &settlement.done),
            retry: merged(|settlement| &settlement.retry),
            reject: merged(|settlement| &settlement.reject),
        });
        let requests = [about_member(consumer, settle)];
        let outcomes = (self.send_in_order(topic, &requests, round[0].deadline)).await;
        for (queued, outcome) in round.into_iter().zip(outcomes.iter().cycle()) {
            let _ = queued.reply.send(outcome.clone());
        }
    }

    async fn stand_by_once(&self, (topic, consumer): &LaneKey, round: Vec<QueuedRequest>) {
        let request = about_member(consumer, Action::StandBy(pb::Nothing {}));
        let outcome = self.ask(topic, request).await;
        answer_all(round, &outcome.map(|_| Vec::new()));
    }

    async fn leave_once(self: &Arc<Self>, (topic, consumer): &LaneKey, round: Vec<QueuedRequest>) {
        let request = about_member(consumer, Action::Leave(pb::Nothing {}));
        let outcome = self.ask(topic, request.clone()).await;
        let outcome = outcome.map(|_| Vec::new());
        answer_all(round, &outcome);
        let was_connected = self.members().connected.swap_remove(consumer).is_some();
        let may_stay = |why: &Refusal| is_passing(why) || matches!(why, Refusal::Disk(_));
        if was_connected && outcome.as_ref().is_err_and(may_stay) {
            // Nothing else removes a member while its broker lives.
            let (groups, topic) = (self.clone(), topic.clone());
            self.stored.hub.spawn(async move {
                while (groups.ask(&topic, request.clone()).await).is_err_and(|it| may_stay(&it)) {
                    tokio::time::sleep(LEAVE_PAUSE).await;
                }
            });
        }
    }

    /// Sends all at once, and from the first that has to be repeated, all of them again.
    async fn send_in_order(
        &self,
        topic: &StoredTopic,
        requests: &[Request],
        deadline: Instant,
    ) -> Vec<RequestOutcome> {
        let (mut outcomes, mut retry) = (Vec::new(), Retry::until(deadline));
        while outcomes.len() < requests.len() {
            let unanswered = requests.iter().skip(outcomes.len());
            let answers: Vec<_> = unanswered.map(|it| self.send(topic, it.clone())).collect();
            for answer in answers {
                match retry.wait(answer).await {
                    Ok(GroupAnswer::Refused(partitions)) => outcomes.push(Ok(partitions)),
                    Ok(_) => outcomes.push(Ok(Vec::new())),
                    Err(why) if !is_passing(&why) => outcomes.push(Err(why)),
                    Err(why) => {
                        if let Err(why) = self.client.pause(topic, &mut retry, why).await {
                            outcomes.resize(requests.len(), Err(why));
                        }
                        break;
                    }
                }
            }
        }
        outcomes
    }
}

fn answer_all(round: Vec<QueuedRequest>, outcome: &RequestOutcome) {
    for queued in round {
        let _ = queued.reply.send(outcome.clone());
    }
}

/// The fewest spans that cover these.
fn merge<'a>(spans: impl Iterator<Item = &'a OffsetRange>) -> Vec<pb::Span> {
    let mut merged = BTreeMap::<u32, RangeSet<u64>>::new();
    for (partition, range) in spans.filter(|(_, range)| !range.is_empty()) {
        merged.entry(*partition).or_default().insert(range.clone());
    }
    let spans = merged
        .into_iter()
        .flat_map(|(partition, ranges)| ranges.into_iter().map(move |range| (partition, range)));
    spans.map(wire::span).collect()
}
