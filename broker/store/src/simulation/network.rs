//! The brokers around the stores, and the links between them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::DropGuard;

use crate::{Host, Lane, Lease, PeerId, Peers, Pieces, RunningStore, Store, Topic, Unreachable};

/// As in the mesh.
const SILENCE: Duration = Duration::from_secs(5);
pub const TICK: Duration = Duration::from_millis(100);
const EPOCH_NS: i64 = 1_800_000_000_000_000_000;

/// Two brokers, the lower first.
pub type Pair = (usize, usize);

pub fn pair(a: usize, b: usize) -> Pair {
    (a.min(b), a.max(b))
}

pub struct Network {
    pub rng: fastrand::Rng,
    pub began: Instant,
    /// By broker.
    pub runs: Vec<Option<Run>>,
    /// These have no link.
    pub cut: BTreeSet<Pair>,
    /// These carry nothing, and lose their link only after the mesh's patience.
    pub stalled: BTreeSet<Pair>,
    pub max_delay: Duration,
    links: BTreeMap<(PeerId, PeerId), Link>,
}

/// One run of a broker.
pub struct Run {
    pub peers: watch::Sender<Peers>,
    /// Absent while it opens.
    pub store: Option<Store>,
    pub topics: BTreeMap<Arc<str>, Arc<Topic>>,
    pub lease: Lease,
    claim: Weak<()>,
}

/// One direction of a link.
struct Link {
    from: usize,
    to: (usize, RunningStore),
    lanes: [mpsc::UnboundedSender<Call>; 2],
    heard: Instant,
    _open: DropGuard,
}

struct Call {
    due: Instant,
    request: Bytes,
    reply: oneshot::Sender<Bytes>,
}

/// A handle that does not keep the network, and so the stores, alive.
#[derive(Clone)]
pub struct Wire(pub Weak<Mutex<Network>>);

impl Run {
    pub fn new(me: RunningStore, known: usize) -> Self {
        let linked = Vec::new();
        Self {
            peers: watch::Sender::new(Peers { me, linked, known }),
            store: None,
            topics: BTreeMap::new(),
            lease: Lease::Awaited,
            claim: Weak::new(),
        }
    }

    pub fn me(&self) -> RunningStore {
        self.peers.borrow().me.clone()
    }
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(seed),
            began: Instant::now(),
            runs: Vec::new(),
            cut: BTreeSet::new(),
            stalled: BTreeSet::new(),
            max_delay: Duration::from_millis(1),
            links: BTreeMap::new(),
        }
    }

    pub fn run(&mut self, id: PeerId) -> Option<&mut Run> {
        let mut runs = self.runs.iter_mut().flatten();
        runs.find(|run| run.peers.borrow().me.id == id)
    }

    /// Closes a run's links at once, as the end of a process does.
    pub fn hang_up(&mut self, id: PeerId) {
        self.links.retain(|(from, to), _| *from != id && *to != id);
    }

    /// Makes and drops links as the faults allow, and tells the stores.
    pub fn refresh(&mut self, wire: &Wire) {
        let now = Instant::now();
        let open = self.runs.iter().enumerate().filter_map(|(broker, run)| {
            let run = run.as_ref().filter(|run| run.store.is_some())?;
            Some((broker, run.me()))
        });
        let open: BTreeMap<_, _> = open.collect();
        for (&from, caller) in &open {
            for (&to, callee) in &open {
                let between = pair(from, to);
                if from != to && !self.cut.contains(&between) && !self.stalled.contains(&between) {
                    let link = self.links.entry((caller.id, callee.id));
                    link.or_insert_with(|| wire.link((from, caller.id), (to, callee.clone())))
                        .heard = now;
                }
            }
        }
        self.links.retain(
            |_,
             Link {
                 from, to, heard, ..
             }| {
                let is_replaced = open.get(&to.0).is_some_and(|peer| *peer != to.1);
                now - *heard < SILENCE && !is_replaced && !self.cut.contains(&pair(*from, to.0))
            },
        );
        for run in self.runs.iter().flatten() {
            let me = run.me();
            let links = self.links.iter().filter(|((from, _), _)| *from == me.id);
            let peers = Peers {
                linked: links.map(|(_, link)| link.to.1.clone()).collect(),
                known: self.runs.len(),
                me,
            };
            (run.peers).send_if_modified(|old| std::mem::replace(old, peers) != *old);
        }
    }

    fn due(&mut self) -> Instant {
        Instant::now() + self.max_delay.mul_f64(self.rng.f64())
    }
}

impl Wire {
    pub fn with<T>(&self, act: impl FnOnce(&mut Network) -> Option<T>) -> Option<T> {
        act(&mut self.0.upgrade()?.lock())
    }

    fn link(&self, from: (usize, PeerId), to: (usize, RunningStore)) -> Link {
        let open = tokio_util::sync::CancellationToken::new();
        let lanes = [(); 2].map(|()| {
            let (lane, mut calls) = mpsc::unbounded_channel::<Call>();
            let (wire, between, callee) = (self.clone(), pair(from.0, to.0), to.1.id);
            let (carrying, open) = (open.clone(), open.clone());
            tokio::spawn(carrying.run_until_cancelled_owned(async move {
                while let Some(call) = calls.recv().await {
                    let store = wire.reach(call.due, between, callee).await;
                    let (answer, wire) = (store.answer(from.1, call.request), wire.clone());
                    tokio::spawn(open.clone().run_until_cancelled_owned(async move {
                        let answer = answer.await.concat();
                        let due = wire
                            .with(|network| network.run(callee).is_some().then(|| network.due()));
                        let Some(due) = due else {
                            return future::pending().await;
                        };
                        wire.reach(due, between, from.1).await;
                        call.reply.send(answer.into()).ok();
                    }));
                }
            }));
            lane
        });
        Link {
            from: from.0,
            to,
            lanes,
            heard: Instant::now(),
            _open: open.drop_guard(),
        }
    }

    /// Waits until a message gets through, which is never if its receiver has died.
    async fn reach(&self, due: Instant, between: Pair, receiver: PeerId) -> Store {
        sleep_until(due).await;
        loop {
            let store = self.with(|network| {
                (!network.stalled.contains(&between)).then_some(())?;
                network.run(receiver)?.store.clone()
            });
            match store {
                Some(store) => return store,
                None => sleep(TICK).await,
            }
        }
    }
}

/// What one run's store sees of all this.
pub struct SimHost {
    pub wire: Wire,
    pub peers: watch::Receiver<Peers>,
    pub clock_error_ns: i64,
}

impl SimHost {
    /// One that is on no network.
    pub fn alone() -> Self {
        let (id, address) = (PeerId(1), "alone".into());
        Self {
            wire: Wire(Weak::new()),
            peers: Run::new(RunningStore { id, address }, 1).peers.subscribe(),
            clock_error_ns: 0,
        }
    }

    fn id(&self) -> PeerId {
        self.peers.borrow().me.id
    }
}

impl Host for SimHost {
    fn peers(&self) -> watch::Receiver<Peers> {
        self.peers.clone()
    }

    fn call(
        &self,
        peer: PeerId,
        lane: Lane,
        request: Pieces,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>> {
        let (me, (reply, answer)) = (self.id(), oneshot::channel());
        self.wire.with(|network| {
            network.run(me)?;
            let (due, request) = (network.due(), request.concat().into());
            let lane = &network.links.get(&(me, peer))?.lanes[usize::from(lane == Lane::Data)];
            lane.send(Call {
                due,
                request,
                reply,
            })
            .ok()
        });
        Box::pin(async { answer.await.map_err(|_| Unreachable) })
    }

    fn claim_founding(&self) -> BoxFuture<'static, Option<Box<dyn Send>>> {
        let Peers { me, linked, .. } = self.peers.borrow().clone();
        let claim = self.wire.with(|network| {
            let holds = |peer: &RunningStore| {
                network
                    .run(peer.id)
                    .is_some_and(|run| run.claim.strong_count() > 0)
            };
            let claim = (!linked.iter().any(holds)).then(|| Arc::new(()))?;
            network.run(me.id)?.claim = Arc::downgrade(&claim);
            Some(Box::new(claim) as Box<dyn Send>)
        });
        Box::pin(future::ready(claim))
    }

    fn topics_changed(&self, deleted: &[Arc<Topic>], created: &[Arc<Topic>]) {
        let me = self.id();
        self.wire.with(|network| {
            let topics = &mut network.run(me)?.topics;
            for topic in deleted {
                assert_eq!(topics.remove(&topic.id).as_ref(), Some(topic), "deleted");
            }
            for topic in created {
                let old = topics.insert(topic.id.clone(), topic.clone());
                assert!(
                    old.is_none_or(|old| old.key == topic.key && old != *topic),
                    "created"
                );
            }
            Some(())
        });
    }

    fn lease_changed(&self, lease: Lease) {
        let me = self.id();
        (self.wire).with(|network| network.run(me).map(|run| run.lease = lease));
    }

    fn unix_ns(&self) -> i64 {
        let elapsed = self.wire.with(|network| Some(network.began.elapsed()));
        EPOCH_NS + self.clock_error_ns + elapsed.unwrap_or_default().as_nanos() as i64
    }
}
