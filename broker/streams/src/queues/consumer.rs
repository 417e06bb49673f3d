//! Taking messages from a queue and settling them, as a member of its group.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use trefoil_core::locking::lock;
use trefoil_core::model::{BrokerId, Principal, Refusal, TopicId};
use trefoil_log::Limits;

use super::queue::{GROUP, Queue};
use super::{Delivery, Error, ExchangeAddress, Outcome, Queues};
use crate::groups::{ConsumerId, Presence, Role, Settlement};
use crate::stored::Pending;

const POLL_TIME: Duration = Duration::from_secs(600);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, Default)]
pub struct ConsumeOptions {
    /// Without this, a message is settled as it is taken.
    pub acknowledges: bool,
    pub exclusive: bool,
    /// It is served only while no consumer with a higher one can be.
    pub priority: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    /// It goes back to its place in the queue.
    Requeue,
    /// It goes to the dead-letter exchange, if there is one.
    Reject,
}

pub struct Got {
    /// It holds the message, and does not count as one of the queue's consumers.
    pub consumer: Consumer,
    pub delivery: Delivery,
    /// How many messages still wait.
    pub left: u64,
}

/// With its last clone it leaves, and what it has not settled is requeued.
#[derive(Clone)]
pub struct Consumer(Arc<ConsumerState>);

struct ConsumerState {
    queues: Arc<Queues>,
    queue: Queue,
    principal: Principal,
    role: Role,
    /// Another one each time that the queue has given this consumer up.
    id: Mutex<ConsumerId>,
    /// The broker that holds the queue, if that is in memory.
    home: Option<BrokerId>,
    /// News of gaps in any log, and how many it has been told of in its queue's.
    gaps: tokio::sync::Mutex<(watch::Receiver<()>, u64)>,
    options: ConsumeOptions,
    has_left: AtomicBool,
}

impl Queues {
    pub(super) async fn join(
        self: &Arc<Self>,
        principal: &Principal,
        queue: Queue,
        role: Role,
        options: ConsumeOptions,
    ) -> Result<Consumer, Error> {
        let home = self.stored.home(&queue.topic);
        let gaps = {
            // An earlier gap counts if no consumer at this broker has been told of it.
            let (state, id) = (self.stored.hub.lock(), &queue.topic.id);
            let mut news = state.gaps.news.subscribe();
            news.mark_changed();
            (news, state.gaps.told(id)).into()
        };
        let id = self
            .enter_group(principal, &queue, role, options.priority)
            .await;
        Ok(Consumer(Arc::new(ConsumerState {
            id: id.map_err(|why| queue.explain(why))?.into(),
            home: home.filter(|_| !queue.topic.is_durable),
            queues: self.clone(),
            principal: principal.clone(),
            queue,
            role,
            gaps,
            options,
            has_left: AtomicBool::new(false),
        })))
    }

    async fn enter_group(
        &self,
        principal: &Principal,
        queue: &Queue,
        role: Role,
        priority: i32,
    ) -> Result<ConsumerId, Refusal> {
        self.groups.catch_up(&queue.topic).await;
        let (settings, presence) = (Some(queue.group_settings()), (Presence::Connection, role));
        let joined = (self.groups).join_with_priority(
            principal,
            &queue.topic,
            GROUP.into(),
            settings,
            presence,
            priority,
        );
        Ok(joined.await?.consumer)
    }
}

impl ConsumerState {
    fn id(&self) -> ConsumerId {
        lock(&self.id).clone()
    }

    /// The queue gives up the consumers of a broker that it has lost touch with.
    async fn join_again(&self) -> Result<(), Refusal> {
        let id = (self.queues).enter_group(
            &self.principal,
            &self.queue,
            self.role,
            self.options.priority,
        );
        *lock(&self.id) = id.await?;
        Ok(())
    }

    /// Whether a queue that is no longer known here may have gone only with a split, or only seem to.
    fn may_have_been_cut_off(&self, had_outage: bool) -> bool {
        let Some(home) = self.home.filter(|&home| home != self.queues.stored.hub.id) else {
            return had_outage;
        };
        let state = self.queues.stored.hub.lock();
        let mesh = state.node.mesh();
        !mesh.has_ended(home) && (had_outage || mesh.link_to(home).is_none())
    }

    async fn next_gap(&self) -> Error {
        let (news, known) = &mut *self.gaps.lock().await;
        // The sender lives as long as the hub.
        while news.changed().await.is_ok() {
            let count = (self.queues.stored.hub.lock().gaps).tell(&self.queue.topic.id);
            if std::mem::replace(known, count) < count {
                break;
            }
        }
        Error::Gap(format!(
            "queue {:?} may have missed messages",
            self.queue.name
        ))
    }

    async fn take(
        &self,
        limits: Limits,
        wait: Duration,
        acknowledges: bool,
    ) -> Result<Vec<Delivery>, Refusal> {
        let reading = (self.queues.groups).poll(&self.queue.topic, &self.id(), limits, wait);
        let deliveries = reading.await?.deliveries;
        if deliveries.is_empty() {
            return Ok(deliveries);
        }
        let batches = deliveries.iter().map(|delivery| &delivery.batch);
        let count = batches.clone().map(|batch| batch.records.count()).sum();
        self.queues.stored.count_sent(count);
        if !acknowledges {
            drop(self.settle(
                Verdict::Ack,
                batches.map(|it| it.offset..it.end()).collect(),
            ));
        }
        Ok(deliveries)
    }

    fn settle(&self, verdict: Verdict, offsets: Vec<Range<u64>>) -> Pending<()> {
        let mut settlement = Settlement::default();
        let spans = match verdict {
            Verdict::Ack => &mut settlement.done,
            Verdict::Requeue => &mut settlement.retry,
            Verdict::Reject => &mut settlement.reject,
        };
        spans.extend(offsets.into_iter().map(|range| (0, range)));
        (self.queues.groups).settle(&self.queue.topic, &self.id(), settlement)
    }

    fn leave(&self) -> Option<Pending<()>> {
        let is_due = !self.has_left.swap(true, Relaxed);
        let is_running = !self.queues.stored.hub.stopped.is_cancelled();
        (is_due && is_running).then(|| self.queues.groups.leave(&self.queue.topic, &self.id()))
    }
}

impl Drop for ConsumerState {
    fn drop(&mut self) {
        drop(self.leave());
    }
}

/// With its queue or its membership, all that a consumer held has gone too.
fn unless_gone(answer: Pending<()>) -> Outcome<()> {
    Box::pin(answer.map(|answer| match answer {
        Ok(()) | Err(Refusal::NoSuchTopic(_) | Refusal::Fenced) => Ok(()),
        Err(why) => Err(why.into()),
    }))
}

impl Consumer {
    pub fn queue(&self) -> &Arc<str> {
        &self.0.queue.name
    }

    pub fn topic(&self) -> &TopicId {
        &self.0.queue.topic.id
    }

    /// Whether its queue says how often a message has come back, as RabbitMQ's quorum queues do.
    pub fn counts_deliveries(&self) -> bool {
        self.0.queue.attributes.quorum
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Waits for messages, through any outage. If this is dropped, nothing has been taken.
    /// `NotFound` means that the queue has ended, and after `Gap` it goes on. After another error a new consumer may succeed.
    pub fn next(&self, limits: Limits) -> Outcome<Vec<Delivery>> {
        let this = self.0.clone();
        Box::pin(async move {
            let mut had_outage = false;
            loop {
                let taken = tokio::select! {
                    biased;
                    taken = this.take(limits, POLL_TIME, this.options.acknowledges) => taken,
                    gap = this.next_gap() => return Err(gap),
                };
                let why = match taken {
                    Ok(deliveries) if deliveries.is_empty() => continue,
                    Ok(deliveries) => return Ok(deliveries),
                    Err(Refusal::Fenced) => {
                        had_outage = true;
                        match this.join_again().await {
                            Ok(()) => continue,
                            Err(why) => why,
                        }
                    }
                    Err(why) => why,
                };
                match why {
                    Refusal::Unavailable(_) if this.queues.stored.exists(&this.queue.topic) => {
                        had_outage = true
                    }
                    Refusal::Unavailable(_) if !this.queue.topic.is_durable => had_outage = true,
                    Refusal::NoSuchTopic(_) if this.may_have_been_cut_off(had_outage) => {
                        let name = &this.queue.name;
                        let why = format!("this broker has lost touch with queue {name:?}");
                        return Err(Refusal::Unavailable(why).into());
                    }
                    why => return Err(this.queue.explain(why)),
                }
                tokio::time::sleep(OUTAGE_PAUSE).await;
            }
        })
    }

    /// Takes effect in the order of the calls, whether or not it is awaited.
    pub fn settle(&self, verdict: Verdict, offsets: Vec<Range<u64>>) -> Outcome<()> {
        unless_gone(self.0.settle(verdict, offsets))
    }

    /// Likewise. It no longer counts as a consumer, but may still settle what it holds.
    pub fn cancel(&self) -> Outcome<()> {
        unless_gone((self.0.queues.groups).stand_by(&self.0.queue.topic, &self.0.id()))
    }

    /// Likewise. What it holds is requeued.
    pub fn close(&self) -> Outcome<()> {
        (self.0.leave()).map_or_else(|| std::future::ready(Ok(())).boxed(), unless_gone)
    }

    /// How a message was published, from its `:topic` header and its key. Takes the hub's lock.
    pub fn address(&self, source: Option<&[u8]>, key: &[u8]) -> ExchangeAddress {
        self.0.queues.address(&self.0.queue, source, key)
    }

    pub(super) fn takes_from(&self, queue: &Queue) -> bool {
        self.0.queue.topic == queue.topic && !self.0.has_left.load(Relaxed)
    }

    pub(super) async fn get(
        self,
        principal: &Principal,
        acknowledges: bool,
    ) -> Result<Option<Got>, Error> {
        let ConsumerState { queues, queue, .. } = &*self.0;
        if let Some(gap) = tokio::task::unconstrained(self.0.next_gap()).now_or_never() {
            return Err(gap);
        }
        // Counted first, so that nothing can fail once the message is taken.
        let waiting = queues.status(principal, queue).await?.messages;
        let taken = self.0.take(Limits::ONE, Duration::ZERO, acknowledges).await;
        let delivery = taken.map_err(|why| queue.explain(why))?.pop();
        Ok(delivery.map(|delivery| Got {
            consumer: self,
            delivery,
            left: waiting.saturating_sub(1),
        }))
    }
}
