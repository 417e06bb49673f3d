//! Shared subscriptions above QoS 0. Each is a durable work queue, of which its connections are members.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use trefoil_adapter::groups::{
    ConsumerId, GroupSettings, Presence, QUEUE_GROUP, Reading, Role, Settlement, WorkQueue,
};
use trefoil_adapter::mailboxes::Mail;
use trefoil_adapter::model::{Filter, Map, Principal, Refusal, Set, StoredTopic, TopicId};
use trefoil_adapter::stored::Stored;
use trefoil_adapter::{Backend, table};
use trefoil_log::{Limits, Start};

use super::super::marks::{Marks, now_ms};
use super::{Ack, Flow, Queued, SHARED_IDS, SessionEvent, Subscription};

const QUEUE_PREFIX: &str = "_mqtt/share/";
/// Beyond this a queue drops its oldest messages.
const QUEUE_BYTES: u64 = 64 << 20;
/// What one member holds at most, so that a slow one leaves the rest to the others.
const HELD: Limits = Limits {
    records: 256,
    bytes: 256 * 1024,
};
/// Half of the ids, so that a free one is soon found.
const MAX_IN_FLIGHT: usize = 4096;
const POLL_TIME: Duration = Duration::from_secs(600);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);
/// So many queues are made, joined or deleted at a time.
pub const AT_ONCE: usize = 256;

pub fn queue_id(number: u64) -> TopicId {
    TopicId::reserved(&format!("{}{number:016x}", &QUEUE_PREFIX[1..]))
}

pub fn queue_number(id: &TopicId) -> Option<u64> {
    u64::from_str_radix(id.as_str().strip_prefix(QUEUE_PREFIX)?, 16).ok()
}

/// Deletes the queues of shares that have ended. The sweep finds those for which this fails.
pub async fn end_all(stored: &Stored, numbers: impl IntoIterator<Item = u64>) {
    let end = |id: TopicId| async move {
        let bindings = stored.bindings_to(&id);
        if stored.delete(&Principal::own(), &id).await.is_ok()
            && let Some(binding) = bindings.first().and_then(|it| it.binding())
            && let Filter::Share(group) = &binding.filter
        {
            stored.hub.report_lost_share(
                binding.source.clone(),
                String::from_utf8_lossy(group).into(),
            );
        }
    };
    let ids = Vec::from_iter(numbers.into_iter().map(queue_id));
    stream::iter(ids).for_each_concurrent(AT_ONCE, end).await;
}

/// When it is dropped, what it holds goes to another member.
pub struct ShareMembership {
    backend: Arc<Backend>,
    queue: StoredTopic,
    consumer: ConsumerId,
}

impl ShareMembership {
    /// Makes the queue if there is none.
    pub async fn join(backend: Arc<Backend>, number: u64) -> Result<Self, Refusal> {
        let id = queue_id(number);
        if backend.hub.stored_topic(&id).is_none() {
            table::create(&backend.stored, &id, Some(QUEUE_BYTES)).await?;
        }
        let queue = backend
            .hub
            .stored_topic(&id)
            .ok_or(Refusal::NoSuchTopic(id))?;
        let settings = GroupSettings {
            start: Start::Earliest,
            queue: Some(WorkQueue::default()),
            trims: true,
            ..GroupSettings::default()
        };
        let presence = (Presence::Connection, Role::Shared);
        let joined = backend.groups.join(
            &Principal::own(),
            &queue,
            QUEUE_GROUP.into(),
            Some(settings),
            presence,
        );
        Ok(Self {
            consumer: joined.await?.consumer,
            backend,
            queue,
        })
    }

    /// Waits through any outage.
    fn poll(&self, limits: Limits) -> BoxFuture<'static, Result<Reading, Refusal>> {
        let (groups, queue, consumer) = (
            self.backend.groups.clone(),
            self.queue.clone(),
            self.consumer.clone(),
        );
        Box::pin(async move {
            loop {
                match groups.poll(&queue, &consumer, limits, POLL_TIME).await {
                    Err(Refusal::Unavailable(_)) => tokio::time::sleep(OUTAGE_PAUSE).await,
                    outcome => return outcome,
                }
            }
        })
    }
}

impl Drop for ShareMembership {
    fn drop(&mut self) {
        if !self.backend.hub.stopped.is_cancelled() {
            drop(self.backend.groups.leave(&self.queue, &self.consumer));
        }
    }
}

struct ShareMember {
    membership: ShareMembership,
    /// None once it is unsubscribed, after which it only waits for acknowledgements.
    asked: Option<Subscription>,
    polling: Option<AbortHandle>,
    /// Each with its offset, and whether it has gone out before.
    unsent: VecDeque<(u64, Mail, bool)>,
    unacknowledged: usize,
    settlement: Settlement,
    missed: u64,
}

type MemberId = u64;
type Polled = BoxFuture<'static, (MemberId, Result<Reading, Refusal>)>;

/// One connection's shares.
#[derive(Default)]
pub struct Shares {
    members: Map<MemberId, ShareMember>,
    by_filter: Map<Arc<str>, MemberId>,
    last_member: MemberId,
    polls: FuturesUnordered<Abortable<Polled>>,
    /// Those that may have something to settle, those that may poll, and those that have messages.
    stirred: Set<MemberId>,
    idle: Set<MemberId>,
    laden: VecDeque<MemberId>,
    /// By packet id. A message is settled at its PUBREC, and its id is in use until PUBCOMP.
    flights: Map<u16, Option<(MemberId, u64)>>,
    last_id: u16,
    releases: Vec<u16>,
}

impl Shares {
    pub fn subscribe(&mut self, asked: Subscription, membership: ShareMembership) {
        if let Some(id) = self.by_filter.get(&asked.filter) {
            self.members[id].asked = Some(asked);
            return;
        }
        self.last_member += 1;
        self.by_filter
            .insert(asked.filter.clone(), self.last_member);
        let member = ShareMember {
            membership,
            asked: Some(asked),
            polling: None,
            unsent: VecDeque::new(),
            unacknowledged: 0,
            settlement: Settlement::default(),
            missed: 0,
        };
        self.members.insert(self.last_member, member);
        self.idle.insert(self.last_member);
    }

    pub fn unsubscribe(&mut self, filter: &str) {
        if let Some(id) = self.by_filter.swap_remove(filter) {
            let member = &mut self.members[&id];
            member.asked = None;
            member.polling.take().iter().for_each(AbortHandle::abort);
            member.settlement.retry.extend(
                member
                    .unsent
                    .drain(..)
                    .map(|(offset, ..)| (0, offset..offset + 1)),
            );
            self.stirred.insert(id);
        }
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    pub fn acknowledge(&mut self, packet_id: u16, ack: Ack) {
        let flight = match ack {
            Ack::Done => self.flights.swap_remove(&packet_id).flatten(),
            Ack::Received => {
                self.releases
                    .extend(self.flights.contains_key(&packet_id).then_some(packet_id));
                self.flights.get_mut(&packet_id).and_then(Option::take)
            }
        };
        if let Some((id, offset)) = flight {
            self.members[&id].unacknowledged -= 1;
            self.members[&id]
                .settlement
                .done
                .push((0, offset..offset + 1));
            self.stirred.insert(id);
        }
    }

    /// Tells the queues what has been acknowledged or given back.
    pub fn settle(&mut self) {
        while let Some(id) = self.stirred.pop() {
            let member = &mut self.members[&id];
            let (
                ShareMembership {
                    backend,
                    queue,
                    consumer,
                },
                settlement,
            ) = (&member.membership, take(&mut member.settlement));
            let is_empty = settlement.done.is_empty() && settlement.retry.is_empty();
            if !is_empty && !backend.hub.stopped.is_cancelled() {
                // If it fails, the messages go out again once this member has left.
                drop(backend.groups.settle(queue, consumer, settlement));
            }
            if member.asked.is_none() && member.unacknowledged == 0 {
                self.members.swap_remove(&id);
            } else {
                self.idle.insert(id);
            }
        }
    }

    /// `is_taken` knows the packet ids that an earlier connection has left in use.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        flow: Flow,
        is_taken: impl Fn(u16) -> bool,
    ) -> Poll<Result<SessionEvent, Refusal>> {
        if flow != Flow::Stopped && !self.releases.is_empty() {
            self.settle();
            return Poll::Ready(Ok(SessionEvent::Release(take(&mut self.releases))));
        }
        let room = match flow {
            Flow::Open(room) => room.min(MAX_IN_FLIGHT - self.flights.len()),
            _ => 0,
        };
        loop {
            self.settle();
            if room == 0 {
                return Poll::Pending;
            }
            if let Some(id) = self.laden.pop_front() {
                match self.deal(id, room, &is_taken) {
                    all if all.is_empty() => continue,
                    all => return Poll::Ready(Ok(SessionEvent::Publish(all))),
                }
            }
            self.start_polls(room);
            match self.polls.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok((id, reading)))) => {
                    self.take_reading(id, reading.map_err(lost)?)
                }
                Poll::Ready(Some(Err(_))) => {}
                _ => return Poll::Pending,
            }
        }
    }

    fn start_polls(&mut self, room: usize) {
        for id in take(&mut self.idle) {
            if let Some(member) = self.members.get_mut(&id)
                && member.asked.is_some()
                && member.polling.is_none()
                && member.unsent.is_empty()
                && let records @ 1.. = room.min(HELD.records.saturating_sub(member.unacknowledged))
            {
                let polling = member.membership.poll(Limits { records, ..HELD });
                let (polling, handle) = abortable(polling.map(move |it| (id, it)).boxed());
                member.polling = Some(handle);
                self.polls.push(polling);
            }
        }
    }

    fn take_reading(&mut self, id: MemberId, reading: Reading) {
        let member = &mut self.members[&id];
        member.polling = None;
        member.missed += reading
            .gaps
            .iter()
            .map(|it| it.earliest - it.asked)
            .sum::<u64>();
        for delivery in &reading.deliveries {
            let all = Mail::all(&delivery.batch);
            member
                .unsent
                .extend(all.map(|(offset, mail)| (offset, mail, delivery.tries > 1)));
        }
        member
            .membership
            .backend
            .stored
            .count_sent(member.unsent.len());
        self.laden.push_back(id);
    }

    fn deal(
        &mut self,
        id: MemberId,
        mut room: usize,
        is_taken: &impl Fn(u16) -> bool,
    ) -> Vec<Queued> {
        let (mut all, now) = (Vec::new(), now_ms());
        let Some(member @ ShareMember { asked: Some(_), .. }) = self.members.get_mut(&id) else {
            return all;
        };
        while room > 0
            && let (Some(asked), Some((offset, mail, dup))) =
                (&member.asked, member.unsent.pop_front())
        {
            let marks = Marks::of(&mail.open().1);
            let (qos, mut packet_id) = (marks.qos.min(asked.qos), 0);
            if qos == 0 || marks.expired(now) {
                member.settlement.done.push((0, offset..offset + 1));
                if marks.expired(now) {
                    continue;
                }
            } else {
                while packet_id == 0 || self.flights.contains_key(&packet_id) || is_taken(packet_id)
                {
                    self.last_id = self.last_id.wrapping_add(1).max(*SHARED_IDS.start());
                    packet_id = self.last_id;
                }
                self.flights.insert(packet_id, Some((id, offset)));
                (member.unacknowledged, room) = (member.unacknowledged + 1, room - 1);
            }
            let (retain, subscription_ids) = (
                marks.retain && asked.retain_as_published,
                Vec::from_iter(asked.id),
            );
            all.push(Queued {
                mail,
                missed: take(&mut member.missed),
                qos,
                packet_id,
                dup,
                retain,
                subscription_ids,
            });
        }
        self.laden.extend((!member.unsent.is_empty()).then_some(id));
        self.stirred.insert(id);
        all
    }
}

impl Drop for Shares {
    fn drop(&mut self) {
        self.settle();
    }
}

fn lost(why: Refusal) -> Refusal {
    match why {
        Refusal::Fenced | Refusal::NoSuchTopic(_) => {
            Refusal::Unavailable("a shared subscription has lost touch with this broker".into())
        }
        other => other,
    }
}
