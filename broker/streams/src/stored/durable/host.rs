//! The broker as its store sees it: peers to call, a catalogue to tell, and a clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use trefoil_core::catalogue::{Durable, Holder};
use trefoil_core::model::{BrokerId, Capture, Incarnation, Statement, Subject, TopicId};
use trefoil_log::codec::EncodedPieces;
use trefoil_store::Accounts;
use trefoil_store::{
    Host, Lease, PeerId, Peers, RunningStore, StoredDefinition, Topic, Unreachable,
};

use crate::access::{Gate, StoredUsers};
use crate::calls::Lane;
use crate::engine::{self, Engine};
use crate::hub::{Hub, Service};

pub const SERVICE: Service<EncodedPieces, EncodedPieces> = Service::new("store", "that store");
/// Addresses are learned and forgotten without news.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct BrokerHost {
    hub: Arc<Hub>,
    peers: watch::Sender<Peers>,
}

impl BrokerHost {
    pub fn start(hub: Arc<Hub>) -> Arc<Self> {
        let peers = watch::Sender::new(Peers {
            me: RunningStore {
                id: PeerId(hub.id.0),
                address: "local".into(),
            },
            linked: Vec::new(),
            known: 1,
        });
        let host = Arc::new(Self { hub, peers });
        host.refresh();
        let (hub, watcher) = (host.hub.clone(), Arc::downgrade(&host));
        host.hub.spawn(async move {
            loop {
                // Either way there is another look.
                let _ = timeout(REFRESH_INTERVAL, hub.peer_news.notified()).await;
                let Some(host) = watcher.upgrade() else { break };
                host.refresh();
            }
        });
        host
    }

    /// Tells the store who is there now.
    pub fn refresh(&self) {
        let state = self.hub.lock();
        let linked = state
            .node
            .mesh()
            .linked_peers()
            .map(|(id, address)| RunningStore {
                id: PeerId(id.0),
                address: address.to_string().into(),
            });
        let (linked, known) = (linked.collect::<Vec<_>>(), state.node.mesh().known_count());
        // The store may call a peer, and so take the hub's lock, while it looks at the list.
        drop(state);
        self.peers.send_if_modified(|peers| {
            let address = self.hub.address.get().unwrap_or(&peers.me.address).clone();
            let is_news =
                (&peers.linked, peers.known, &peers.me.address) != (&linked, known, &address);
            peers.me.address = address;
            (peers.linked, peers.known) = (linked, known);
            is_news
        });
    }
}

/// This broker's claim to found storage, which is withdrawn when this is dropped.
struct Founding(Arc<Hub>);

impl Drop for Founding {
    fn drop(&mut self) {
        self.0
            .visit(|it| it.node.definitions().release(&TopicId::storage()));
    }
}

impl Host for BrokerHost {
    fn peers(&self) -> watch::Receiver<Peers> {
        self.peers.subscribe()
    }

    fn call(
        &self,
        peer: PeerId,
        lane: Lane,
        request: Vec<Bytes>,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>> {
        let call = (self.hub).ask_on(lane, BrokerId(peer.0), &SERVICE, EncodedPieces(request));
        call.map_ok(EncodedPieces::join)
            .map_err(|_| Unreachable)
            .boxed()
    }

    fn panicked(&self, panic: &(dyn std::any::Any + Send)) {
        self.hub.stop_after(panic);
    }

    fn claim_founding(&self) -> BoxFuture<'static, Option<Box<dyn Send>>> {
        let hub = self.hub.clone();
        Box::pin(async move {
            let stamp = hub.visit(|it| {
                it.node
                    .definitions()
                    .claim_own(&TopicId::storage(), hub.uptime())
            })?;
            let founding: Box<dyn Send> = Box::new(Founding(hub.clone()));
            // A peer's own claim comes ahead of its confirmation of ours.
            hub.confirm().await.ok()?;
            let holder = hub.holder(&TopicId::storage());
            matches!(holder, Some(Holder::Claimed(claim)) if claim.stamp == stamp)
                .then_some(founding)
        })
    }

    fn topics_changed(&self, deleted: &[Arc<Topic>], created: &[Arc<Topic>]) {
        let id_of = |topic: &Topic| TopicId::plain(topic.id.as_bytes()).ok();
        let is_known = |engine: &Engine, id: &TopicId, topic: &Topic| {
            let known = engine.node.catalogue().durable(id.as_bytes());
            known.is_some_and(|it| it.incarnation.0 == topic.key.0)
        };
        let mut has_altered = false;
        self.hub.visit(|engine| {
            for (topic, id) in deleted.iter().filter_map(|it| Some((it, id_of(it)?))) {
                if is_known(engine, &id, topic) {
                    engine.set_durable(&id, None);
                }
            }
            for (topic, id) in created.iter().filter_map(|it| Some((it, id_of(it)?))) {
                let sources = topic.capture.sources.iter();
                let durable = Durable {
                    incarnation: Incarnation(topic.key.0),
                    settings: topic.settings,
                    former_partitions: topic.former_partitions.clone(),
                    capture: Capture {
                        sources: sources
                            .flat_map(|it| TopicId::or_pattern(it.as_bytes()))
                            .collect(),
                        maker: topic.capture.maker.as_deref().map(Into::into),
                    },
                };
                if is_known(engine, &id, topic) {
                    has_altered = true;
                    engine.alter_durable(&id, durable);
                } else {
                    engine.set_durable(&id, Some(durable));
                }
            }
        });
        if has_altered {
            self.hub.alterations.notify_waiters();
        }
    }

    fn definitions_changed(&self, changes: &[StoredDefinition]) {
        let statements = changes.iter().filter_map(|change| {
            Some(Statement {
                subject: Subject::from_wire(&Message::decode(change.name.clone()).ok()?)?,
                incarnation: change
                    .topic
                    .map_or(Incarnation::OPEN, |key| Incarnation(key.0)),
                value: change.value.clone(),
            })
        });
        let statements: Vec<_> = statements.collect();
        (self.hub).visit(|engine| statements.iter().for_each(|it| engine.define_durably(it)));
    }

    fn accounts_awaited(&self, are_awaited: bool) {
        if let Some(gate) = self.hub.access.gate() {
            gate.set_incomplete(are_awaited);
        }
    }

    fn accounts_changed(&self, accounts: Accounts) {
        let stored = StoredUsers::parse(&accounts.rows);
        let is_news =
            |gate: &Gate| !(stored.is_empty() && gate.accounts.sources().stored.is_empty());
        if self.hub.access.gate().is_some_and(is_news) {
            self.hub.change_users(|it| it.stored = stored.into());
        }
        self.accounts_awaited(false);
    }

    fn lease_changed(&self, lease: Lease) {
        let uptime =
            |end: Instant| end.saturating_duration_since(self.hub.instant_at(Duration::ZERO));
        let lease = match lease {
            Lease::Held(end) => engine::LeaseNews::Held(uptime(end)),
            Lease::Presumed(end) => engine::LeaseNews::Presumed(uptime(end)),
            Lease::Awaited => engine::LeaseNews::Awaited,
            Lease::Denied(why) => engine::LeaseNews::Denied(why),
        };
        (self.hub).visit(|engine| engine.set_lease(lease, self.hub.now()));
    }

    fn unix_ns(&self) -> i64 {
        self.hub.now().unix_ns
    }
}
