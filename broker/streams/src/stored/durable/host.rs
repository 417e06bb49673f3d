//! The broker as its store sees it: peers to call, a catalogue to tell, and a clock.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use trefoil_core::catalogue::Durable;
use trefoil_core::model::{
    BrokerId, DurableSettings, Incarnation, Statement, StoredTopic, Subject, TopicId,
};
use trefoil_core::node;
use trefoil_store::{
    Definition, Host, Lane, Lease, Peer, PeerId, Peers, Pieces, Topic, Unreachable,
};

use crate::calls;
use crate::hub::Hub;

/// Addresses are learned and forgotten without news.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct BrokerHost {
    hub: Arc<Hub>,
    peers: watch::Sender<Peers>,
}

impl BrokerHost {
    pub fn start(hub: Arc<Hub>) -> Arc<Self> {
        let peers = watch::Sender::new(Peers {
            me: Peer {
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

    pub fn listen_at(&self, address: Arc<str>) {
        self.refresh();
        self.peers.send_modify(|peers| peers.me.address = address);
    }

    /// Tells the store who is there now.
    pub fn refresh(&self) {
        let state = self.hub.lock();
        let linked = state.node.mesh().linked_peers().map(|(id, address)| Peer {
            id: PeerId(id.0),
            address: address.to_string().into(),
        });
        let (linked, known) = (linked.collect::<Vec<_>>(), state.node.mesh().known_count());
        // The store may call a peer, and so take the hub's lock, while it looks at the list.
        drop(state);
        self.peers.send_if_modified(|peers| {
            let is_news = peers.linked != linked || peers.known != known;
            (peers.linked, peers.known) = (linked, known);
            is_news
        });
    }
}

/// This broker's claim to found storage, which is withdrawn when this is dropped.
struct Founding(Arc<Hub>);

impl Drop for Founding {
    fn drop(&mut self) {
        self.0.visit(|node| node.release_founding());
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
        request: Pieces,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>> {
        let lane = match lane {
            Lane::Control => calls::Lane::Urgent,
            Lane::Data => calls::Lane::Data,
        };
        let call = (self.hub).ask_on(lane, BrokerId(peer.0), super::SERVICE, request);
        call.map_err(|_| Unreachable).boxed()
    }

    fn panicked(&self, panic: &(dyn std::any::Any + Send)) {
        self.hub.stop_after(panic);
    }

    fn claim_founding(&self) -> BoxFuture<'static, Option<Box<dyn Send>>> {
        let hub = self.hub.clone();
        Box::pin(async move {
            let stamp = hub.visit(|node| node.claim_founding(hub.uptime()))?;
            let founding: Box<dyn Send> = Box::new(Founding(hub.clone()));
            // A peer's own claim comes ahead of its confirmation of ours.
            hub.confirm().await.ok()?;
            let is_ours = hub.lock().node.holds_founding(stamp);
            is_ours.then_some(founding)
        })
    }

    fn topics_changed(&self, deleted: &[Arc<Topic>], created: &[Arc<Topic>]) {
        let id_of = |topic: &Topic| TopicId::plain(topic.id.as_bytes()).ok();
        self.hub.visit(|node| {
            for (topic, id) in deleted.iter().filter_map(|it| Some((it, id_of(it)?))) {
                node.remove_durable(&StoredTopic {
                    id,
                    incarnation: Incarnation(topic.key.0),
                    partitions: topic.settings.partitions,
                    is_durable: true,
                });
            }
            for (topic, id) in created.iter().filter_map(|it| Some((it, id_of(it)?))) {
                let durable = Durable {
                    incarnation: Incarnation(topic.key.0),
                    settings: DurableSettings {
                        partitions: topic.settings.partitions,
                        retention: topic.settings.retention,
                        retention_bytes: topic.settings.retention_bytes,
                    },
                };
                node.add_durable(&id, durable);
            }
        });
    }

    fn definitions_changed(&self, changes: &[Definition]) {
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
        (self.hub).visit(|node| statements.iter().for_each(|it| node.define_durably(it)));
    }

    fn lease_changed(&self, lease: Lease) {
        let uptime =
            |end: Instant| end.saturating_duration_since(self.hub.instant_at(Duration::ZERO));
        let lease = match lease {
            Lease::Held(end) => node::Lease::Held(uptime(end)),
            Lease::Presumed(end) => node::Lease::Presumed(uptime(end)),
            Lease::Awaited => node::Lease::Awaited,
            Lease::Denied(why) => node::Lease::Denied(why),
        };
        (self.hub).visit(|node| node.set_lease(lease, self.hub.now()));
    }

    fn unix_ns(&self) -> i64 {
        self.hub.now().unix_ns
    }
}
