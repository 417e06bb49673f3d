//! The one router: it matches messages to subscriptions and queues them for sinks and peers.

mod arena;
mod bound;
mod dispatch;
mod draft;
mod encoding;
mod gathering;
mod groups;
mod numbers;
mod open_batches;
mod outbox;
mod overflow;
mod publishing;
mod recent;
pub mod records;
mod route;
mod routes;
mod sink;
mod sinks;
mod spread;
mod subscriptions;
mod tables;
mod tallies;
mod workspace;
mod written;

use std::collections::BTreeMap;
use std::time::Duration;

pub use arena::{Arena, SHARE_BYTES};
pub use bound::{RunPart, Spans, bound_targets};
use dispatch::Dispatch;
pub use dispatch::{RouteContext, Source};
pub use draft::Draft;
pub use encoding::Encoding;
pub use outbox::SinkOutput;
pub use publishing::{BatchPublisher, Promise, Published, StorageTerms};
pub use recent::RecentTopics;
pub use route::{Links, Route};
use routes::Routes;
pub use sink::{EncodingId, Pace};
pub use sinks::{FlowRequest, Hold, Sinks};
pub use spread::Spread;
pub use subscriptions::{Phase, Subscription, SubscriptionId, Subscriptions};
use trefoil_log::Records;
pub use workspace::Counters;
use workspace::{Format, Workspace};
pub use written::LastWrites;

use crate::NodeLimits;
use crate::catalogue::{Catalogue, Change};
use crate::model::{
    Acked, Batch, BrokerId, Loss, Message, Selector, Set, StoredTopic, Subject, TopicId, Via,
    insert_sorted,
};

pub struct Router {
    me: BrokerId,
    pub(crate) sinks: Sinks,
    subscriptions: Subscriptions,
    routes: Routes,
    workspace: Workspace,
    recent: RecentTopics,
    /// The peers that have brought each subscription messages of publishers that no table shows.
    feeders: BTreeMap<SubscriptionId, Vec<(BrokerId, Acked)>>,
}

impl Router {
    pub fn new(me: BrokerId, config: &NodeLimits) -> Self {
        Self {
            me,
            sinks: Sinks::new(config),
            subscriptions: Subscriptions::default(),
            routes: Routes::default(),
            workspace: Workspace::default(),
            recent: RecentTopics::default(),
            feeders: BTreeMap::new(),
        }
    }

    pub fn add_encoding(&mut self, encoding: Box<dyn Encoding>) -> EncodingId {
        self.workspace.formats.push(Format {
            encoding,
            arena: Arena::default(),
            last: (0, 0..0),
        });
        EncodingId(self.workspace.formats.len() - 1)
    }

    /// Where a publisher puts its draft for the time of one publish.
    pub fn draft(&mut self) -> &mut Option<Box<Draft>> {
        &mut self.workspace.draft
    }

    pub fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    pub fn counters(&self) -> Counters {
        self.workspace.counters
    }

    /// Counts messages that come and go by offset, and so do not pass through here.
    pub fn count_stored(&mut self, received: u64, sent: u64) {
        self.workspace.counters.received += received;
        self.workspace.counters.sent += sent;
    }

    /// Counts messages that were lost elsewhere.
    pub fn count_drops(&mut self, count: u64) {
        self.workspace.counters.drops += count;
    }

    /// The messages that clients have published here on an id, since this was first called for it.
    pub fn tally(&mut self, id: &TopicId) -> u64 {
        self.routes.tally(id)
    }

    /// The times that messages took since this was last called.
    pub fn take_times(&mut self) -> Spread {
        std::mem::take(&mut self.sinks.batches.times)
    }

    pub fn subscribe(&mut self, subscription: Subscription) -> SubscriptionId {
        self.routes.drop_selected(&subscription.interest.selector);
        self.subscriptions.insert(subscription)
    }

    pub fn set_phase(&mut self, id: SubscriptionId, phase: Phase) {
        if let Some(subscription) = self.subscriptions.get_mut(id) {
            subscription.phase = phase;
            self.routes.drop_selected(&subscription.interest.selector);
        }
    }

    pub fn unsubscribe(&mut self, id: SubscriptionId) -> Option<Subscription> {
        let subscription = self.subscriptions.remove(id)?;
        self.feeders.remove(&id);
        self.routes.drop_selected(&subscription.interest.selector);
        // Those that still feed the sink will find it full again.
        self.sinks.let_go(subscription.sink);
        Some(subscription)
    }

    /// The topics of the messages published here that are never acknowledged, or else of the others.
    pub fn written(&mut self, acked: Acked) -> &mut LastWrites {
        &mut self.workspace.written[usize::from(acked > Acked::Never)]
    }

    pub fn recent(&self) -> &RecentTopics {
        &self.recent
    }

    pub fn tick(&mut self, now: Duration) {
        self.sinks.tick(now);
        let written = self.workspace.written.iter();
        self.recent.note(written.flat_map(LastWrites::fresh), now);
        (self.workspace.written.iter_mut()).for_each(|written| written.stamp(now));
    }

    /// The shares that peers have sent for groups with no member left here.
    pub fn unserved(&mut self) -> &mut Set<Loss> {
        &mut self.workspace.unserved
    }

    /// The subscriptions to which a peer has brought undeclared messages since this was last
    /// called, each with the most that was at stake in one.
    pub fn take_fed_by(&mut self, peer: BrokerId) -> BTreeMap<SubscriptionId, Acked> {
        let mut fed = BTreeMap::new();
        self.feeders.retain(|&id, peers| {
            let own = peers.extract_if(.., |(other, _)| *other == peer);
            fed.extend(own.map(|(_, acked)| acked).max().map(|acked| (id, acked)));
            !peers.is_empty()
        });
        if !fed.is_empty() {
            self.routes.drop_all();
        }
        fed
    }

    /// Drops the routes that a change of the catalogue outdates.
    pub fn outdate(&mut self, change: &Change) {
        match change {
            Change::Topic(id, _) | Change::TopicEnded(id, _) => self.routes.drop_topic(id),
            Change::Interest(interest, _) => self.routes.drop_selected(&interest.selector),
            Change::Definition(statement) => self.forget_routes_of(&statement.subject),
        }
    }

    /// Drops the routes that a definition could be part of.
    pub fn forget_routes_of(&mut self, subject: &Subject) {
        match subject {
            Subject::Binding(binding) | Subject::Link(binding) => {
                self.routes
                    .drop_selected(&Selector::pattern(binding.source.clone()));
                self.routes.drop_linked();
            }
            Subject::Attributes(id) => self.routes.drop_topic(id),
            Subject::Pin(_) => {}
        }
    }

    pub fn forget_routes(&mut self) {
        self.routes.drop_all();
    }

    pub fn forget_route(&mut self, id: &TopicId) {
        self.routes.drop_topic(id);
    }

    /// Whether a publisher of these messages would have to wait for a sink or a peer.
    pub fn would_wait(
        &mut self,
        topic: &StoredTopic,
        records: &Records,
        catalogue: &Catalogue,
        links: &impl Links,
    ) -> bool {
        (self.sinks.any_full() || links.any_holds()) && {
            let route = (self.routes).of_stored(topic, self.me, catalogue, &self.subscriptions);
            (route.hold(records.iter(), &self.sinks, links)).is_some()
        }
    }

    /// Routes a batch that cannot wait or be refused: a peer's, or the broker's own. The runs for
    /// memory topics whose home is here also go to `store`.
    pub fn deliver(
        &mut self,
        context: RouteContext,
        batch: &Batch,
        links: &mut impl Links,
        mut store: impl FnMut(&StoredTopic, &[Message]),
    ) {
        let (catalogue, all) = (context.catalogue, &self.subscriptions);
        let mut dispatch = Dispatch::new(&mut self.workspace, &mut self.sinks, all, context, batch);
        for (run, messages) in batch.runs() {
            let known = self.routes.get_mut(run.topic);
            let route = match known.filter(|route| route.incarnation == run.incarnation) {
                Some(route) => route,
                None => match TopicId::plain(run.topic) {
                    Ok(id) => (self.routes).ensure(id, run.incarnation, self.me, catalogue, all),
                    Err(_) => continue,
                },
            };
            if let Some(peer) = context.source.peer
                && route.is_newly_fed_by(peer, run.acked)
                && (catalogue.table(peer)).is_none_or(|table| !table.topics.contains_key(&route.id))
            {
                for id in route.subscriptions() {
                    insert_sorted(self.feeders.entry(id).or_default(), (peer, run.acked));
                }
            }
            dispatch.run(route, run.groups, messages);
            if let Some(topic) = route.log.as_ref().filter(|topic| !topic.is_durable) {
                store(topic, messages);
            }
        }
        dispatch.finish(links);
    }

    /// Passes stored messages to the subscriptions of `route`.
    pub fn feed(
        &mut self,
        context: RouteContext,
        route: &Route,
        batch: &Batch,
        links: &mut impl Links,
    ) {
        let all = &self.subscriptions;
        let mut dispatch = Dispatch::new(&mut self.workspace, &mut self.sinks, all, context, batch);
        for (run, messages) in batch.runs() {
            dispatch.run(route, run.groups, messages);
        }
        dispatch.finish(links);
    }

    /// Passes messages for a memory topic to its home, if that is a peer, and to its live readers.
    pub fn relay(
        &mut self,
        context: RouteContext,
        topic: &StoredTopic,
        records: &Records,
        links: &mut impl Links,
    ) {
        let route = (self.routes).of_stored(topic, self.me, context.catalogue, &self.subscriptions);
        if route.has_audience() {
            let batch = Batch::of_stored(&topic.id, topic.incarnation, records);
            let received = self.workspace.counters.received;
            self.deliver(context, &batch, links, |_, _| {});
            self.workspace.counters.received = received;
        }
    }

    /// What bindings make of a batch that is not routed.
    pub fn copies_of(&mut self, batch: &Batch, catalogue: &Catalogue) -> Spans {
        let (mut picks, mut copies, mut start) = (Vec::new(), Spans::default(), 0);
        for (index, (run, messages)) in batch.runs().enumerate() {
            let route = TopicId::plain(run.topic).map(|id| {
                self.routes
                    .ensure(id, run.incarnation, self.me, catalogue, &self.subscriptions)
            });
            if let Some(bound) = route.ok().and_then(|it| it.bound.as_ref()) {
                picks.clear();
                bound.pick(Via::Any, start, messages, &mut picks);
                copies.add_picks(bound, index, &picks);
            }
            start += messages.len();
        }
        copies
    }
}
