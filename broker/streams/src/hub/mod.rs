//! The engine behind its lock, with the clocks that it is fed and the tasks that it wakes.

mod census;
mod queries;
mod services;
mod tasks;
#[cfg(feature = "network")]
mod users;

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
pub use census::ClientReport;
pub use queries::Members;
pub use services::{CallBody, Service, unreadable};
use slotmap::SecondaryMap;
pub use tasks::{Pending, ready};
use tokio::sync::Semaphore;
use tokio::sync::{Notify, SetOnce, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
use trefoil_core::locking::lock;
use trefoil_core::mesh::{DialTarget, Lane, LinkId, MeshOutput};
use trefoil_core::model::{BrokerId, ClientId, Map, Now, Refusal, Whereabouts};
use trefoil_core::node::{Node, NodeOutput, Stage, TICK};

use crate::access::Access;
use crate::calls::{self, Call, CallChannels};
use crate::config::Config;
use crate::engine::Engine;
use crate::inbound::InboundBudget;
use crate::journal::Journal;

/// Long enough for a silent peer to be given up first.
const CONFIRM_TIMEOUT: Duration = Duration::from_millis(5600);
const CONFIRM_INTERVAL: Duration = Duration::from_millis(2);
/// What all that have not logged in may hold together, besides one message.
const STRANGERS_BYTES: usize = 16 << 20;

/// How long a request waits for a leader or a home, which spans an election.
pub const PATIENCE: Duration = Duration::from_secs(8);

thread_local! {
    /// Room for the tasks that one visit wakes.
    static WOKEN: Cell<Vec<Waker>> = const { Cell::new(Vec::new()) };
}

/// The tasks of one link.
#[derive(Default)]
pub struct LinkTasks {
    /// By lane: the writer, while it waits for frames.
    writers: [Option<Waker>; 2],
    /// Those of the session that it carries, once it is open.
    pub channels: Arc<SetOnce<CallChannels>>,
    /// Ends them all.
    pub closed: CancellationToken,
}

pub struct State {
    engine: Engine,
    pub(crate) clients: SecondaryMap<ClientId, Waker>,
    pub links: SecondaryMap<LinkId, LinkTasks>,
}

impl Deref for State {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl State {
    pub fn wake_writer_later(&mut self, link: LinkId, lane: Lane, waker: &Waker) {
        if let Some(tasks) = self.links.get_mut(link) {
            tasks.writers[lane as usize] = Some(waker.clone());
        }
    }
}

pub struct Hub {
    pub id: BrokerId,
    pub config: Config,
    pub access: Access,
    closings: Journal,
    pub(crate) census: census::Census,
    /// Figures that are known only at their home, each with when it was last set.
    gauges: Mutex<Map<&'static str, (u64, Duration)>>,
    /// One for each connection that there is room for.
    pub permits: Arc<Semaphore>,
    /// Gives the Unix second at which the broker's certificate expires, if it has one.
    pub certificate_expiry: OnceLock<Box<dyn Fn() -> Option<u64> + Send + Sync>>,
    state: Mutex<State>,
    /// For each peer with which there is a session. Apart, so that a call does not wait for the node.
    channels: Mutex<Map<BrokerId, CallChannels>>,
    services: services::Registry,
    started: Instant,
    stage: watch::Sender<Stage>,
    chores: Notify,
    gathering: Notify,
    /// The engine has jobs.
    pub(crate) jobs: Notify,
    /// Its live groups on durable topics have changed.
    pub(crate) live_group_news: Notify,
    /// A peer has come or gone.
    pub(crate) peer_news: Notify,
    /// A definition or a stored topic has come, changed or gone. It is sent under the lock, and so
    /// has no value: whoever borrowed that and then took the lock would wait for ever.
    pub(crate) definition_news: watch::Sender<()>,
    /// Tells of a durable topic that has got other settings.
    pub(crate) alterations: Notify,
    /// HOST:PORT as the store names this broker, once it listens.
    pub(crate) address: OnceLock<Arc<str>>,
    /// Where the broker listens, once it does.
    pub whereabouts: OnceLock<Arc<Whereabouts>>,
    /// Where the mesh's dials go, once the broker listens.
    pub dials: OnceLock<mpsc::UnboundedSender<(DialTarget, u64)>>,
    /// The unfinished and parked input of all connections.
    pub inbound: Arc<InboundBudget>,
    /// The same for connections that have not logged in, so that they cannot starve the others.
    pub strangers_inbound: Arc<InboundBudget>,
    /// Rises whenever a peer starts or stops taking clients.
    pub peer_changes: AtomicUsize,
    /// Cancelled when the broker has stopped, which ends every task that is left.
    pub stopped: CancellationToken,
    pub failure: tasks::StopReason,
}

impl Hub {
    pub fn start(config: Config) -> Arc<Self> {
        let id = BrokerId(uuid::Uuid::new_v4().as_u64_pair().1);
        let (uptime, unix_ns) = (Duration::ZERO, unix_ns());
        let node = Node::new(id, config.limits(), Now { uptime, unix_ns });
        let stage = node.stage();
        let hub = Arc::new(Self {
            id,
            access: config.access(),
            census: Default::default(),
            gauges: Mutex::default(),
            certificate_expiry: OnceLock::new(),
            permits: Arc::new(Semaphore::new(
                config.max_connections.min(Semaphore::MAX_PERMITS),
            )),
            closings: Journal::new("clients were closed or refused"),
            inbound: InboundBudget::new(config.total_inbound_bytes),
            strangers_inbound: InboundBudget::new(STRANGERS_BYTES + config.max_message_bytes),
            state: Mutex::new(State {
                engine: Engine::new(node, config.total_memory_topic_bytes),
                clients: SecondaryMap::new(),
                links: SecondaryMap::new(),
            }),
            config,
            channels: Mutex::default(),
            services: Default::default(),
            started: Instant::now(),
            stage: watch::Sender::new(stage),
            chores: Notify::new(),
            gathering: Notify::new(),
            jobs: Notify::new(),
            live_group_news: Notify::new(),
            peer_news: Notify::new(),
            definition_news: watch::Sender::new(()),
            alterations: Notify::new(),
            address: OnceLock::new(),
            whereabouts: OnceLock::new(),
            dials: OnceLock::new(),
            peer_changes: AtomicUsize::new(0),
            stopped: CancellationToken::new(),
            failure: Arc::default(),
        });
        hub.spawn(hub.clone().keep_time());
        hub.spawn(hub.clone().wake_gathered());
        hub
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn instant_at(&self, uptime: Duration) -> Instant {
        self.started + uptime
    }

    pub fn now(&self) -> Now {
        Now {
            uptime: self.uptime(),
            unix_ns: unix_ns(),
        }
    }

    /// Completes once the broker is at a stage that `is_reached` accepts.
    pub async fn reach(&self, is_reached: impl FnMut(&Stage) -> bool) {
        // The sender lives as long as `self`.
        let _ = self.stage.subscribe().wait_for(is_reached).await;
    }

    /// Completes once every peer has applied our table as it is now.
    pub async fn confirm(&self) -> Result<(), Refusal> {
        let version = self.lock().node.mesh().version();
        let deadline = Instant::now() + CONFIRM_TIMEOUT;
        while self.lock().node.mesh().confirmed() < version {
            if Instant::now() >= deadline {
                return Err(Refusal::Unconfirmed);
            }
            tokio::time::sleep(CONFIRM_INTERVAL).await;
        }
        Ok(())
    }

    /// Queues a call to a peer. It fails at once if there is no session, and else when that ends.
    pub fn call(
        &self,
        peer: BrokerId,
        lane: calls::Lane,
        kind: calls::Kind,
        body: Vec<Bytes>,
    ) -> Call {
        let channel =
            (lock(&self.channels).get(&peer)).map(|channels| channels[lane as usize].clone());
        channel.map_or_else(Call::default, |channel| channel.call(kind, body))
    }

    /// Gives `visit` the engine, and then wakes whoever has something to do.
    pub(crate) fn visit<R>(&self, visit: impl FnOnce(&mut Engine) -> R) -> R {
        self.visit_state(|state| visit(state))
    }

    pub(crate) fn visit_state<R>(&self, visit: impl FnOnce(&mut State) -> R) -> R {
        let mut woken = WOKEN.take();
        let mut state = self.lock();
        let result = visit(&mut state);
        state.settle(self.uptime());
        self.wake(&mut state, &mut woken);
        drop(state);
        // Waking may take a system call, and the task that it wakes wants the lock.
        woken.drain(..).for_each(Waker::wake);
        WOKEN.set(woken);
        result
    }

    /// For what changes nothing that anyone waits for.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Whether some thread holds the lock just now.
    pub fn is_locked(&self) -> bool {
        self.state.try_lock().is_err()
    }

    fn wake(&self, state: &mut State, woken: &mut Vec<Waker>) {
        if state.has_jobs() {
            self.jobs.notify_one();
        }
        if !state.live_groups().0.changes.is_empty() {
            self.live_group_news.notify_one();
        }
        let (clients, links) = (&state.clients, &mut state.links);
        state.engine.node.drain_outputs(|output| match output {
            NodeOutput::Link(output) => self.run_errand(output, links, woken),
            NodeOutput::Wake(client) => woken.extend(clients.get(client).cloned()),
            NodeOutput::Chores => self.chores.notify_one(),
            NodeOutput::Gathering => self.gathering.notify_one(),
            NodeOutput::PeersChanged => self.peer_news.notify_one(),
            NodeOutput::DefinitionsChanged => self.definition_news.send_replace(()),
            NodeOutput::Stage(stage) => self.stage.send_modify(|known| *known = stage),
        });
    }

    fn run_errand(
        &self,
        output: MeshOutput,
        links: &mut SecondaryMap<LinkId, LinkTasks>,
        woken: &mut Vec<Waker>,
    ) {
        match output {
            MeshOutput::Write(link, lane) => {
                let tasks = links.get_mut(link);
                woken.extend(tasks.and_then(|tasks| tasks.writers[lane as usize].take()));
            }
            MeshOutput::Close(link) => {
                if let Some(tasks) = links.remove(link) {
                    tasks.closed.cancel();
                    woken.extend(tasks.writers.into_iter().flatten());
                }
            }
            MeshOutput::Dial(target, serial) => {
                drop(self.dials.get().map(|dials| dials.send((target, serial))))
            }
            MeshOutput::Attach(link, peer) => {
                let channels = lock(&self.channels).entry(peer).or_default().clone();
                if let Some(tasks) = links.get(link) {
                    // A link opens only once.
                    let _ = tasks.channels.set(channels);
                }
            }
            MeshOutput::EndCalls(peer) => {
                let ended = lock(&self.channels).swap_remove(&peer);
                ended
                    .into_iter()
                    .flatten()
                    .for_each(|channel| channel.close());
            }
        }
    }

    /// Wakes every client's connection if the serving peers are no longer those in `known`.
    fn announce_peers(&self, state: &State, known: &mut Vec<BrokerId>) {
        let serving = || state.node.mesh().serving_peers().map(|(id, ..)| id);
        if !serving().eq(known.iter().copied()) {
            *known = serving().collect();
            self.peer_changes.fetch_add(1, Relaxed);
            state.clients.values().for_each(Waker::wake_by_ref);
        }
    }

    async fn wake_gathered(self: Arc<Self>) {
        loop {
            self.gathering.notified().await;
            tokio::task::yield_now().await;
            let pause = self.visit(|engine| engine.node.sinks_mut().end_gathering());
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn keep_time(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut peers = Vec::new();
        loop {
            tokio::select! {
                _ = ticks.tick() => self.visit_state(|state| {
                    state.tick(self.now());
                    self.announce_peers(state, &mut peers);
                }),
                () = self.chores.notified() => {
                    tokio::task::yield_now().await;
                    self.visit(|engine| engine.node.do_chores());
                }
            }
        }
    }
}

/// The engine's lock, for the broker's links and wiring. An adapter cannot name this trait.
pub trait NodeLock {
    fn visit<R>(&self, visit: impl FnOnce(&mut Node) -> R) -> R;
    fn visit_state<R>(&self, visit: impl FnOnce(&mut State) -> R) -> R;
    fn lock(&self) -> MutexGuard<'_, State>;
}

impl NodeLock for Hub {
    fn visit<R>(&self, visit: impl FnOnce(&mut Node) -> R) -> R {
        Hub::visit(self, |engine| visit(&mut engine.node))
    }

    fn visit_state<R>(&self, visit: impl FnOnce(&mut State) -> R) -> R {
        Hub::visit_state(self, visit)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        Hub::lock(self)
    }
}

fn unix_ns() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |since| since.as_nanos() as i64)
}
