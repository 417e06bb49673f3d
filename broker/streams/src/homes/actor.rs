//! A task for each topic whose state is at this broker, and one watch over them all.
//!
//! One edit of a topic's table is under way at a time, and all that happens meanwhile gathers for
//! the next. An answer waits until all that it may have seen is stored.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};
use trefoil_core::locking::lock;
use trefoil_core::model::{BrokerId, Map, Refusal, StoredTopic};

use crate::hub::{Hub, Pending, ready};
use crate::stored::{Epoch, RowEdit, Stored};

/// How many requests are taken in before their effects are carried out.
const TURN_EVENTS: usize = 256;
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// A broker that has just started may not be linked yet to all that are alive.
const LINKING_TIME: Duration = Duration::from_secs(2);

pub type Responder<A> = oneshot::Sender<Result<A, Refusal>>;
/// Answers that wait for the edits made so far.
pub type Answered<A> = Vec<(Responder<A>, Result<A, Refusal>)>;

/// One topic's state, for one epoch.
pub trait Machine: Sized + Send + 'static {
    /// What all topics of this kind share.
    type Shared: Send + Sync;
    type Request: Send;
    type Answer: Send;

    fn load(
        shared: &Self::Shared,
        topic: &StoredTopic,
        rows: Vec<(Bytes, Bytes)>,
    ) -> Result<Self, Refusal>;

    fn request(&mut self, request: Self::Request, reply: Responder<Self::Answer>);

    /// Called after any input.
    fn take_answers(&mut self) -> Answered<Self::Answer>;

    /// Called after that, unless an edit is under way.
    fn take_edits(&mut self) -> Vec<RowEdit>;

    /// The edits that were taken last are stored.
    fn note_stored(&mut self) {}

    /// Only these brokers are alive.
    fn keep_brokers(&mut self, _: &[BrokerId]) {}

    /// Completes when work of its own has changed something. It may be cancelled.
    fn work(&mut self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// Whether further requests have to wait for the edit under way.
    fn is_full(&self) -> bool {
        false
    }

    /// Whether its task may end.
    fn is_empty(&self) -> bool {
        false
    }
}

enum HomeEvent<M: Machine> {
    Request(Box<M::Request>, Responder<M::Answer>),
    /// The epoch may have ended. These brokers are alive, if that is known.
    Check(Option<Arc<[BrokerId]>>),
}

type HomeInbox<M> = mpsc::UnboundedReceiver<HomeEvent<M>>;

struct Task<M: Machine> {
    events: mpsc::UnboundedSender<HomeEvent<M>>,
    epoch: Epoch,
    /// It has had requests since it was last told who is alive.
    needs_check: bool,
}

pub struct Homes<M: Machine> {
    stored: Arc<Stored>,
    shared: M::Shared,
    /// There is a map exactly while the watch runs.
    tasks: Mutex<Option<Map<StoredTopic, Task<M>>>>,
}

impl<M: Machine> Homes<M> {
    pub fn new(stored: Arc<Stored>, shared: M::Shared) -> Arc<Self> {
        let tasks = Mutex::default();
        Arc::new(Self {
            stored,
            shared,
            tasks,
        })
    }

    /// Queues a request for the topic's task, which it starts if there is none.
    pub fn submit(
        self: &Arc<Self>,
        topic: &StoredTopic,
        request: M::Request,
    ) -> Pending<M::Answer> {
        let Some(epoch) = self.stored.epoch(topic) else {
            return ready(Err(Refusal::Deposed));
        };
        let (mut tasks, hub) = (lock(&self.tasks), &self.stored.hub);
        let (is_watched, mut inbox) = (tasks.is_some(), None);
        let entry = tasks.get_or_insert_default().entry(topic.clone());
        let task = entry.or_insert_with(|| {
            let (events, receiver) = mpsc::unbounded_channel();
            inbox = Some(receiver);
            let needs_check = true;
            Task {
                events,
                epoch,
                needs_check,
            }
        });
        let (reply, answer) = oneshot::channel();
        task.needs_check = true;
        let _ = task
            .events
            .send(HomeEvent::Request(Box::new(request), reply));
        drop(tasks);
        if let Some(inbox) = inbox {
            hub.spawn(self.clone().run(topic.clone(), inbox));
        }
        if !is_watched {
            hub.spawn(self.clone().watch());
        }
        Box::pin(answer.map(|answer| answer.unwrap_or(Err(Refusal::Deposed))))
    }

    /// Runs until the machine is empty, or this broker can no longer be sure that it is the home.
    async fn run(self: Arc<Self>, topic: StoredTopic, mut inbox: HomeInbox<M>) {
        let mut waiting = Vec::new();
        let Err(why) = self.serve(&topic, &mut inbox, &mut waiting).await else {
            return;
        };
        self.retire(&topic, || true);
        (waiting.into_iter()).for_each(|(reply, _)| drop(reply.send(Err(why.clone()))));
        while let Ok(event) = inbox.try_recv() {
            if let HomeEvent::Request(_, reply) = event {
                drop(reply.send(Err(why.clone())));
            }
        }
    }

    async fn serve(
        &self,
        topic: &StoredTopic,
        inbox: &mut HomeInbox<M>,
        waiting: &mut Answered<M::Answer>,
    ) -> Result<(), Refusal> {
        let log = self.stored.log(topic);
        let (mut version, rows) = log.load_table(topic).await?;
        let mut machine = M::load(&self.shared, topic, rows)?;
        // Or else the first request could find what only the lost have kept in being.
        alive(&self.stored.hub)
            .iter()
            .for_each(|it| machine.keep_brokers(it));
        // The first `behind_edit` of those that wait need only the edit under way.
        let (mut edit, mut behind_edit) = (None::<Pending<_>>, 0);
        let release = |all: &mut Answered<_>, count| {
            (all.drain(..count)).for_each(|(reply, answer)| drop(reply.send(answer)))
        };
        loop {
            let has_room = !machine.is_full();
            tokio::select! {
                Some(first) = inbox.recv(), if has_room => {
                    if self.stored.epoch(topic) != Some(version.epoch) {
                        return Err(Refusal::Deposed);
                    }
                    take_turn(&mut machine, first, inbox).await;
                }
                () = machine.work() => {}
                Some(edited) = OptionFuture::from(edit.as_mut()) => {
                    version = edited?;
                    edit = None;
                    release(waiting, behind_edit);
                    machine.note_stored();
                }
            }
            waiting.append(&mut machine.take_answers());
            if edit.is_none() {
                behind_edit = waiting.len();
                match machine.take_edits() {
                    edits if edits.is_empty() => release(waiting, behind_edit),
                    edits => edit = Some(log.edit_table(topic, version, edits)),
                }
            }
            if edit.is_none() && machine.is_empty() && self.retire(topic, || inbox.is_empty()) {
                return Ok(());
            }
        }
    }

    /// Lets a task go if it `may_end`, and says so. No request can arrive in between.
    fn retire(&self, topic: &StoredTopic, may_end: impl FnOnce() -> bool) -> bool {
        let mut tasks = lock(&self.tasks);
        may_end() && (tasks.as_mut()).is_some_and(|all| all.swap_remove(topic).is_some())
    }

    /// Wakes an idle task only when a broker has come or gone, or its epoch has ended.
    async fn watch(self: Arc<Self>) {
        let (mut known, hub) = (None, &self.stored.hub);
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let mut tasks = lock(&self.tasks);
            if tasks.take_if(|all| all.is_empty()).is_some() {
                return;
            }
            // Under the lock, so that every request in a task's queue is older than this list.
            let alive = alive(hub);
            for (topic, task) in tasks.iter_mut().flatten() {
                let epoch = self.stored.epoch(topic);
                let is_over = epoch != Some(task.epoch);
                task.epoch = epoch.unwrap_or(task.epoch);
                if std::mem::take(&mut task.needs_check) || alive != known || is_over {
                    let _ = task.events.send(HomeEvent::Check(alive.clone()));
                }
            }
            known = alive;
        }
    }
}

async fn take_turn<M: Machine>(machine: &mut M, first: HomeEvent<M>, inbox: &mut HomeInbox<M>) {
    let (mut next, mut count) = (Some(first), 0);
    while let Some(event) = next.take() {
        match event {
            HomeEvent::Request(request, reply) => machine.request(*request, reply),
            HomeEvent::Check(alive) => alive.iter().for_each(|it| machine.keep_brokers(it)),
        }
        count += 1;
        tokio::task::coop::consume_budget().await;
        if count < TURN_EVENTS && !machine.is_full() {
            next = inbox.try_recv().ok();
        }
    }
}

/// None while this broker may not know them all.
fn alive(hub: &Hub) -> Option<Arc<[BrokerId]>> {
    (hub.uptime() >= LINKING_TIME).then(|| hub.members().peers().chain([hub.id]).collect())
}
