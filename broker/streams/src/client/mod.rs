//! One client of the core, for as long as this guard lives.

mod deliveries;
mod meter;
#[cfg(feature = "network")]
mod publisher;
mod retaining;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

pub use deliveries::{Delivered, RunEncoding};
#[cfg(feature = "network")]
pub use publisher::{Publisher, next_load};
use retaining::Retainer;
use trefoil_core::locking::lock;
use trefoil_core::model::{Batch, ClientId, Command, Notice, Principal, Refusal, Reply};
use trefoil_core::node::{Contact, NewClient};
use trefoil_core::router::{Draft, EncodingId, Published, SinkOutput};

use self::meter::Meter;
use crate::engine::Engine;
use crate::hub::ClientReport;
use crate::hub::Hub;
use crate::retained::Retained;

/// How many outputs an idle client keeps room for.
const KEPT_OUTPUTS: usize = 16;

/// What the core has for a client, in order.
#[derive(Debug)]
pub enum Event {
    Run(Delivered),
    Notice(Box<Notice>),
    Reply(u64, Box<Reply>),
}

pub struct Client {
    hub: Arc<Hub>,
    id: ClientId,
    load: VecDeque<SinkOutput>,
    /// Counts down from the top, away from the ids that adapters choose.
    last_asked: u64,
    retained: Option<Arc<Retained>>,
    /// Made at the first publish that asks to be retained.
    retainer: Mutex<Option<Box<Retainer>>>,
    /// Made at the first long run.
    draft: Mutex<Option<Box<Draft>>>,
    meter: Option<Box<Meter>>,
    /// The last census that it has answered.
    counted_in: AtomicU32,
}

impl Client {
    /// A client that subscribes to nothing.
    pub async fn publisher(hub: &Arc<Hub>, principal: Principal) -> Result<Self, Refusal> {
        Self::connect_with(hub, EncodingId::default(), principal, false).await
    }

    /// The core wakes the task that calls this, whenever the client may have something to do.
    pub async fn connect_with(
        hub: &Arc<Hub>,
        encoding: EncodingId,
        principal: Principal,
        lossy: bool,
    ) -> Result<Self, Refusal> {
        let new = NewClient {
            principal,
            instance: Vec::new(),
            encoding,
            lossy,
        };
        Self::connect_as(hub, new).await
    }

    pub async fn connect_as(hub: &Arc<Hub>, new: NewClient) -> Result<Self, Refusal> {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let meter = Meter::start(hub, &new.principal, &waker)
            .inspect_err(|why| hub.count_refusals(why, 1))?;
        let id = hub.visit_state(|state| {
            // Under the lock, so that a change of users finds this client or is seen here.
            hub.access.check_current(&new.principal)?;
            let id = state.node.connect(new)?;
            state.clients.insert(id, waker);
            Ok::<_, Refusal>(id)
        })?;
        Ok(Self {
            hub: hub.clone(),
            id,
            load: VecDeque::new(),
            last_asked: u64::MAX,
            retained: None,
            retainer: Mutex::default(),
            draft: Mutex::default(),
            meter,
            counted_in: hub.census.round().into(),
        })
    }

    /// Lets its publishes ask to be retained.
    #[must_use]
    pub fn retaining_in(mut self, retained: Arc<Retained>) -> Self {
        self.retained = Some(retained);
        self
    }

    /// Says how it came, and what it calls itself. Without this it is the broker's own, and not listed.
    pub fn introduce(
        &self,
        protocol: &'static str,
        address: Option<SocketAddr>,
        name: Option<Arc<str>>,
    ) {
        (self.hub.lock().node.clients_mut()).introduce(
            self.id,
            Contact {
                protocol,
                address,
                name,
            },
        );
    }

    /// Says what only its adapter knows, if an operator has asked since the last call. The task is woken for that.
    #[inline]
    pub fn report(&self, report: impl FnOnce() -> ClientReport) {
        let round = self.hub.census.round();
        if self.counted_in.load(Relaxed) != round {
            self.counted_in.store(round, Relaxed);
            self.hub.census.answer(self.id, report());
        }
    }

    /// Completes, with the reason, once the broker ends it. This is for the task of a client that takes no loads.
    pub fn dismissed(&self) -> impl Future<Output = Refusal> + use<> {
        let (hub, id) = (self.hub.clone(), self.id);
        poll_fn(move |_| {
            let why = hub.lock().node.sinks().why_closing(id);
            why.filter(|it| matches!(it, Refusal::Kicked | Refusal::BadLogin(_)))
                .map_or(Poll::Pending, Poll::Ready)
        })
    }

    pub fn id(&self) -> ClientId {
        self.id
    }

    /// Routes what does not have to wait. The task is woken for the rest.
    pub fn publish(&self, batch: &Batch, patient: bool) -> Published {
        let published = match &self.meter {
            None => self.route(batch, patient),
            Some(meter) => meter.publish(&self.hub, batch, patient, |it| self.route(it, patient)),
        };
        for (positions, why) in &published.refused {
            self.hub.count_refusals(why, positions.len());
        }
        published
    }

    fn route(&self, batch: &Batch, patient: bool) -> Published {
        let publish = |batch: &Batch| {
            let now = self.hub.now();
            if !Draft::suits(batch) {
                return (self.hub).visit(|engine| engine.publish(self.id, batch, patient, now));
            }
            let mut draft = lock(&self.draft);
            draft.get_or_insert_default().write(batch, now.unix_ns);
            let published = self.hub.visit(|engine| {
                *engine.node.router().draft() = draft.take();
                let published = engine.publish(self.id, batch, patient, now);
                *draft = engine.node.router().draft().take();
                published
            });
            draft.iter_mut().for_each(|it| it.finish());
            published
        };
        if batch.retains
            && let (Some(retained), Some(principal)) = (&self.retained, self.principal())
            && let Some(waker) = self.hub.visit_state(|it| it.clients.get(self.id).cloned())
        {
            let new = || Box::new(Retainer::new(retained.clone(), waker));
            return lock(&self.retainer)
                .get_or_insert_with(new)
                .publish(batch, &principal, publish);
        }
        publish(batch)
    }

    /// Drops a message for a stored topic that is not known here. After `false`, offer it again when woken.
    #[cfg(feature = "network")]
    pub fn drop_unroutable(
        &self,
        id: &trefoil_core::model::TopicId,
        promises_storage: bool,
    ) -> Result<bool, Refusal> {
        let now = self.hub.now();
        (self.hub).visit(|engine| engine.drop_unroutable(self.id, id, promises_storage, now))
    }

    /// Whether its publishes have to wait for subscribers.
    pub fn is_held(&self) -> bool {
        self.meter.as_ref().is_some_and(|it| it.is_waiting())
            || self.hub.lock().node.sinks().is_held(self.id)
    }

    /// For an adapter that takes messages before it can send them: since when the oldest has waited.
    pub fn note_waiting(&self, since: Option<std::time::Duration>) {
        (self.hub.lock().node.sinks_mut()).note_waiting(self.id, since);
    }

    /// Starts a command, whose reply is an event. After `false`, offer it again when woken.
    #[must_use]
    pub fn command(&self, request: u64, command: &Command) -> bool {
        let now = self.hub.uptime();
        (self.hub).visit(|engine| engine.command(self.id, request, command, now))
    }

    /// Runs a command to its end. Other events pile up meanwhile, so this is for setting up.
    pub async fn ask(&mut self, command: &Command) -> Result<Reply, Refusal> {
        self.last_asked -= 1;
        let (request, mut is_started) = (self.last_asked, false);
        let is_answer =
            |output: &SinkOutput| matches!(output, SinkOutput::Reply(id, _) if *id == request);
        poll_fn(|_| {
            loop {
                is_started = is_started || self.command(request, command);
                let known = self.load.len();
                self.extend_load()?;
                if self.load.len() == known {
                    return Poll::Pending;
                }
                let position = self.load.range(known..).position(is_answer);
                let answer = position.and_then(|position| self.load.remove(known + position));
                if let Some(SinkOutput::Reply(_, reply)) = answer {
                    return Poll::Ready(match *reply {
                        Reply::Refused(refusal) => Err(refusal),
                        reply => Ok(reply),
                    });
                }
            }
        })
        .await
    }

    /// Answers whether there are events. If none is left it takes the next load, which tells the
    /// core that the last one has been written. An error says why the connection ends.
    pub fn take_load(&mut self) -> Result<bool, Refusal> {
        if !self.has_events() {
            self.extend_load()?;
            if self.load.is_empty() {
                self.load.shrink_to(KEPT_OUTPUTS);
            }
        }
        Ok(self.has_events())
    }

    fn extend_load(&mut self) -> Result<(), Refusal> {
        let mut taken = Vec::new();
        self.take_outputs(self.hub.uptime(), &mut taken)?;
        self.load.extend(taken);
        Ok(())
    }

    /// As [`Self::take_load`], for a client with an encoding of its own.
    pub fn take_outputs(&self, now: Duration, load: &mut Vec<SinkOutput>) -> Result<(), Refusal> {
        (self.hub).visit(|it| it.node.sinks_mut().take_load(self.id, now, load))
    }

    /// Answers requests through its outbox, so that no later answer can overtake these.
    pub fn refuse(&self, all: impl IntoIterator<Item = (u64, Refusal)>) {
        self.hub.visit(|engine| {
            for (request, refusal) in all {
                engine
                    .node
                    .sinks_mut()
                    .reply_uncounted(self.id, request, Reply::Refused(refusal));
            }
        });
    }

    /// None once it has been dismissed.
    pub fn principal(&self) -> Option<Principal> {
        self.hub.lock().node.clients().principal(self.id).cloned()
    }

    /// It leaves in order, and reads what it is still owed.
    pub fn note_goodbye(&self) {
        self.hub.lock().node.clients_mut().note_goodbye(self.id);
    }

    /// Hangs up if its last command has been answered, and says so.
    pub fn hang_up_if_idle(&self) -> bool {
        let hang_up = |it: &mut Engine| it.is_idle(self.id).then(|| it.node.hang_up(self.id));
        self.hub.visit(hang_up).is_some()
    }

    pub fn has_events(&self) -> bool {
        !self.load.is_empty()
    }

    pub fn next_event(&mut self) -> Option<Event> {
        Delivered::take(&mut self.load)
            .map(Event::Run)
            .or_else(|| match self.load.pop_front()? {
                SinkOutput::Reply(request, reply) => Some(Event::Reply(request, reply)),
                SinkOutput::Notice(notice) => Some(Event::Notice(notice)),
                // Only the encoding writes these, and it writes whole runs.
                SinkOutput::Deliveries(_) => None,
            })
    }

    /// Whether the core is not closing it.
    pub fn is_open(&self) -> bool {
        self.hub.lock().node.sinks().is_open(self.id)
    }

    /// Ends its subscriptions. What it is owed can still be taken.
    pub fn hang_up(&self) {
        self.hub.visit(|engine| engine.node.hang_up(self.id));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.hub.visit_state(|state| {
            state.clients.remove(self.id);
            state.node.disconnect(self.id);
        });
    }
}
