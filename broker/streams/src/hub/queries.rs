//! What adapters may ask of the node. Each call takes the lock once, and gives owned data.

use std::sync::Arc;
use std::time::Duration;

use trefoil_core::catalogue::{Catalogue, Holder};
use trefoil_core::locking::lock;
use trefoil_core::mesh::status::{PeerStage, PeerStatus};
use trefoil_core::model::Refusal;
use trefoil_core::model::{
    BrokerId, ClientId, Group, Incarnation, Loss, Principal, Stamp, StoredTopic, TopicId,
    TopicInfo, insert_sorted,
};
use trefoil_core::node::Stage;
use trefoil_core::node::status::Status;
use trefoil_core::router::{Counters, Encoding, EncodingId};
use trefoil_proto::address::Address;

use super::Hub;
use crate::engine::Doubt;

const GAUGE_LIFE: Duration = Duration::from_secs(12);

/// The network's brokers, as this one saw them at one moment.
pub struct Members {
    me: BrokerId,
    peers: Vec<PeerStatus>,
}

impl Members {
    /// The peers that are not lost.
    pub fn peers(&self) -> impl Iterator<Item = BrokerId> {
        self.peers.iter().map(|peer| peer.id)
    }

    /// Those of them whose link is sound, and that take clients.
    pub fn serving(&self) -> impl Iterator<Item = BrokerId> {
        let serving = self
            .peers
            .iter()
            .filter(|it| it.state == PeerStage::Serving);
        serving.map(|peer| peer.id)
    }

    /// This broker, its peers, and those that as yet only a peer can reach, sorted.
    pub fn alive(&self) -> Vec<BrokerId> {
        let mut all = vec![self.me];
        for peer in &self.peers {
            let theirs = Some(&peer.linked_to).filter(|_| peer.state == PeerStage::Serving);
            for &id in theirs.into_iter().flatten().chain([&peer.id]) {
                insert_sorted(&mut all, id);
            }
        }
        all
    }
}

impl Hub {
    /// It waits for the lock, so a broker that is stuck gives no answer.
    pub fn stage(&self) -> Stage {
        self.lock().node.stage()
    }

    pub fn status(&self) -> Status {
        self.lock().node.status()
    }

    /// Likewise, once all that departed clients have left behind is removed.
    pub fn status_at_rest(&self) -> Status {
        self.visit(|engine| {
            while engine.node.do_chores() {}
            engine.tick(self.now());
            engine.node.status()
        })
    }

    pub fn members(&self) -> Members {
        let peers = PeerStatus::all(self.lock().node.mesh()).collect();
        Members { me: self.id, peers }
    }

    /// How many clients this broker has, and each serving peer's address and clients.
    pub fn loads(&self) -> (u32, Vec<(Address, u32)>) {
        let node = &self.lock().node;
        let peers = node.mesh().serving_peers();
        let peers = peers.map(|(_, address, clients)| (address.clone(), clients));
        (node.clients().count(), peers.collect())
    }

    /// A time that is later than every one that this broker has given or observed.
    pub fn stamp(&self) -> Stamp {
        self.lock().node.mesh_mut().stamp(self.uptime())
    }

    pub fn observe(&self, stamp: Stamp) {
        self.lock().node.mesh_mut().observe(stamp, self.uptime());
    }

    /// HOST:PORT of this broker or a peer.
    pub(crate) fn address_of(&self, broker: BrokerId) -> Option<Arc<str>> {
        if broker == self.id {
            // One that listens on every interface calls itself loopback, as all its peers do.
            let known = self
                .lock()
                .node
                .mesh()
                .own_address()
                .map(|it| it.to_string().into());
            return known.or_else(|| Some(self.address.get().map_or("local".into(), Arc::clone)));
        }
        let state = self.lock();
        let peer = state.node.mesh().linked_peers().find(|it| it.0 == broker);
        peer.map(|(_, address)| address.to_string().into())
    }

    /// Gives `read` the catalogue, under the lock.
    pub(crate) fn catalogue<T>(&self, read: impl FnOnce(&Catalogue) -> T) -> T {
        read(self.lock().node.catalogue())
    }

    pub fn topic_count(&self) -> usize {
        self.lock().node.catalogue().id_count()
    }

    pub fn list_topics(&self, principal: &Principal) -> Vec<TopicInfo> {
        self.catalogue(|it| it.list(principal))
    }

    /// What `pick` makes of the ids of the broker's own topics.
    pub fn own_topics<T>(&self, pick: impl FnMut(&TopicId) -> Option<T>) -> Vec<T> {
        let node = &self.lock().node;
        node.catalogue().reserved_ids().filter_map(pick).collect()
    }

    pub fn holder(&self, id: &TopicId) -> Option<Holder> {
        self.lock().node.catalogue().holder(id)
    }

    pub fn stored_topic(&self, id: &TopicId) -> Option<StoredTopic> {
        self.lock().node.catalogue().stored(id)
    }

    /// Whether a topic has the id, or a subscription waits for it by name.
    pub fn is_in_use(&self, id: &TopicId) -> bool {
        let node = &self.lock().node;
        let mut is_used = node.catalogue().holder(id).is_some();
        (node.catalogue()).demands(id, Incarnation::OPEN, |demand| {
            is_used |= demand.interest.selector.text == *id;
        });
        is_used
    }

    /// Whether a client's earlier commands have been answered.
    pub fn may_publish(&self, client: ClientId) -> bool {
        let now = Default::default();
        self.lock().node.origin(client, false, now).is_some()
    }

    /// How it stands with this broker, unless it is in touch with storage or needs none.
    pub fn doubt(&self) -> Option<Doubt> {
        self.lock().doubt(self.now())
    }

    pub fn counters(&self) -> Counters {
        self.lock().node.router().counters()
    }

    /// Waits while storage is expected back, for a few seconds at most. Until then a broker that
    /// has just started may not know the latest durable topics.
    pub async fn await_storage(&self) {
        while matches!(self.doubt(), Some(Doubt::Passing)) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Tells a live group's members that messages which were not their turn may have reached nobody.
    pub fn report_lost_share(&self, selector: TopicId, group: Group) {
        self.visit(|engine| engine.node.report_loss(Loss::Share(selector, group)));
    }

    /// Logs, at a bounded rate, that the broker has done `what` to a client, such as "closed the
    /// connection". That it is stopping needs no line for each.
    pub fn log_closing(
        &self,
        what: &str,
        name: Option<&str>,
        from: Option<std::net::SocketAddr>,
        cause: &dyn std::fmt::Display,
    ) {
        if !self.stage().is_stopping() {
            self.closings.closing(what, name, from, &cause.to_string());
        }
    }

    pub fn count_refusals(&self, why: &Refusal, count: usize) {
        self.lock()
            .node
            .sinks_mut()
            .count_refusals(why.cause(), count);
    }

    /// Counts a request that an adapter has refused unread, as too large or else as invalid.
    pub fn count_bad_request(&self, is_too_large: bool) {
        let cause = if is_too_large { "too_large" } else { "invalid" };
        self.lock().node.sinks_mut().count_refusals(cause, 1);
    }

    /// Sets a figure of the whole network at its home. It lapses unless it is set every few seconds.
    pub fn set_gauge(&self, name: &'static str, value: u64) {
        lock(&self.gauges).insert(name, (value, self.uptime()));
    }

    /// 0 unless this broker is its home.
    pub fn gauge(&self, name: &str) -> u64 {
        let known = lock(&self.gauges).get(name).copied();
        known
            .filter(|(_, at)| self.uptime() < *at + GAUGE_LIFE)
            .map_or(0, |(value, _)| value)
    }

    /// Whether a message of this id is stored: in its own topic, or in a durable one that is bound to it.
    pub fn is_kept(&self, id: &TopicId) -> bool {
        self.catalogue(|it| {
            let mut is_kept = it.durable(id.as_bytes()).is_some();
            it.bindings_covering(id, |binding| {
                is_kept |= it.target_of(binding).is_some_and(|it| it.is_durable)
            });
            is_kept
        })
    }

    pub fn count_drops(&self, count: u64) {
        self.lock().node.router().count_drops(count);
    }

    /// Registers a form of deliveries. It runs under the lock, once for each message.
    pub fn add_encoding(&self, encoding: impl Encoding + 'static) -> EncodingId {
        self.lock().node.router().add_encoding(Box::new(encoding))
    }
}
