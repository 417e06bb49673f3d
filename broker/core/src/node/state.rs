//! What all parts of the node share, and what a change of the catalogue means for its clients.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::clients::Clients;
use super::output::{Stage, StorageEvent};
use super::publications::Publications;
use crate::NodeLimits;
use crate::catalogue::{Catalogue, Change, Claim, Ended, Holder, Mention, Table};
use crate::mesh::Mesh;
use crate::mesh::frames::MessageCounts;
use crate::model::{
    Batch, BrokerId, ClientId, Ending, Incarnation, Interest, Map, NoticeKind, Now, Origin,
    TopicId, TopicInfo,
};
use crate::router::{Phase, RouteContext, Router, Source, Subscription, SubscriptionId};

pub struct NodeState {
    pub me: BrokerId,
    pub limits: NodeLimits,
    pub stage: Stage,
    /// The clocks at the last tick.
    pub clock: Now,
    pub catalogue: Catalogue,
    pub router: Router,
    pub mesh: Mesh,
    pub clients: Clients,
    pub publications: Publications,
    pub events: VecDeque<StorageEvent>,
    pub has_peer_news: bool,
    pub has_definition_news: bool,
}

impl NodeState {
    pub fn new(me: BrokerId, limits: NodeLimits, now: Now) -> Self {
        Self {
            me,
            stage: Stage::Serving,
            clock: now,
            catalogue: Catalogue::default(),
            router: Router::new(me, &limits),
            mesh: Mesh::new(me, limits.network.clone(), now),
            limits,
            clients: Clients::default(),
            publications: Publications::default(),
            events: VecDeque::new(),
            has_peer_news: false,
            has_definition_news: false,
        }
    }

    pub fn own_table(&self) -> Option<&Table> {
        self.catalogue.table(self.me)
    }

    /// Our claim to a memory topic with this id.
    pub fn own_log(&self, id: &TopicId) -> Option<Arc<Claim>> {
        self.own_table()?.log(id.as_bytes()).cloned()
    }

    pub fn messages(&self) -> MessageCounts {
        let counters = self.router.counters();
        MessageCounts {
            received: counters.received,
            sent: counters.sent,
        }
    }

    /// The router, and what it needs to route messages that come from `peer`, or else from here.
    pub fn routing<'a>(
        &'a mut self,
        peer: Option<BrokerId>,
        origin: &'a Origin,
        now: Duration,
    ) -> (&'a mut Router, RouteContext<'a>, &'a mut Mesh) {
        let applied = peer.map_or(self.mesh.version(), |peer| self.mesh.applied_by(peer));
        let context = RouteContext {
            catalogue: &self.catalogue,
            origin,
            source: Source { peer, applied },
            now,
        };
        (&mut self.router, context, &mut self.mesh)
    }

    /// Routes messages of the broker's own.
    pub fn deliver(&mut self, origin: &Origin, batch: &Batch, now: Duration) {
        let (router, context, mesh) = self.routing(None, origin, now);
        router.deliver(context, batch, mesh, |_, _| {});
    }

    /// Changes our own table.
    pub fn change(&mut self, change: &Change) {
        self.mesh.gossip(change);
        self.apply(self.me, change);
    }

    pub fn apply(&mut self, broker: BrokerId, change: &Change) {
        self.router.outdate(change);
        match change {
            Change::Interest(interest, _) => self.publications.stir(&interest.selector),
            Change::Definition(_) => self.has_definition_news = true,
            Change::Topic(id, mention) => {
                self.has_definition_news |= mention.claim().is_some_and(|it| it.memory.is_some());
                self.outdate_bindings_to(id);
            }
            Change::TopicEnded(id, _) => self.outdate_bindings_to(id),
        }
        if let Some(ended) = self.catalogue.apply(broker, change) {
            self.end_topic(&ended);
        }
    }

    /// Empties a lost peer's table. Every survivor takes over its pins, so none has to be chosen.
    pub fn drop_table(&mut self, peer: BrokerId) {
        for pin in self.catalogue.pins_in_force_at(peer) {
            self.change(&Change::Definition(pin));
        }
        let changes = self.catalogue.table(peer).map(Table::undoing);
        (changes.iter().flatten()).for_each(|change| self.apply(peer, change));
        self.catalogue.forget(peer);
    }

    /// Another topic may hold this id now, which decides which of the bindings to it count.
    pub fn outdate_bindings_to(&mut self, id: &TopicId) {
        for subject in self.catalogue.subjects_of(id) {
            self.router.forget_routes_of(subject);
        }
    }

    /// Removes the attributes and bindings of a memory topic whose home was here.
    pub fn end_definitions_of(&mut self, id: &TopicId) {
        let subjects = self
            .catalogue
            .subjects_of(id)
            .filter(|it| !it.stands_alone());
        let ours = subjects.filter_map(|it| self.own_table()?.definitions.get(it));
        for removal in ours.map(|it| it.removal()).collect::<Vec<_>>() {
            self.change(&Change::Definition(removal));
        }
    }

    pub fn end_topic(&mut self, Ended { id, holder, ending }: &Ended) {
        let (incarnation, topic) = (holder.incarnation(), self.catalogue.describe_as(id, holder));
        let kind = NoticeKind::Ended(*ending);
        self.has_definition_news |= holder.stored().is_some();
        self.events
            .extend(holder.as_stored(id).map(StorageEvent::Ended));
        let mut log = self.own_log(id);
        let mut has_changed = (log.take_if(|it| it.stamp.incarnation() == incarnation)).is_some();
        if has_changed {
            self.end_definitions_of(id);
        }
        // Whoever is still declaring the id has lost nothing if a stored topic wins it.
        let heir = self.catalogue.holder(id);
        let heir = heir.filter(|heir| heir.as_stored(id).is_some() && !holder.is_owned());
        // A durable topic needs no table, and one that mentioned it would outlast it as an open one.
        has_changed |= heir.as_ref().is_some_and(Holder::is_durable);
        for client in self.publications.publishers(id).to_vec() {
            let found = self.publications.get_mut(client, id);
            match (found.filter(|it| it.incarnation == incarnation), &heir) {
                (None, _) => {}
                (Some(it), Some(heir)) if !it.confirmed => it.incarnation = heir.incarnation(),
                (Some(it), _) => {
                    if it.confirmed {
                        self.router.sinks.notice(client, kind, topic.clone(), false);
                    }
                    has_changed |= self.forget_publication(client, id);
                }
            }
        }
        if has_changed && self.is_mentioned(id) {
            self.restate(id, log, *ending);
        }
        for subscription in self.tell_subscribers(&topic, incarnation, kind) {
            self.remove_subscription(subscription);
        }
    }

    /// Sends one notice to each client that reads a topic, and returns the direct subscriptions.
    fn tell_subscribers(
        &mut self,
        topic: &TopicInfo,
        incarnation: Incarnation,
        kind: NoticeKind,
    ) -> Vec<SubscriptionId> {
        let (mut readers, mut direct) = (BTreeMap::new(), Vec::new());
        for (id, subscription) in self.router.subscriptions().covering(&topic.id, incarnation) {
            direct.extend(subscription.is_direct().then_some(id));
            // The command of one that is still starting finds out for itself.
            if subscription.has_started() || self.router.sinks.is_early(subscription.sink, id) {
                *readers.entry(subscription.sink).or_insert(false) |= subscription.is_direct();
            }
        }
        for (client, ends) in readers {
            self.router.sinks.notice(client, kind, topic.clone(), ends);
        }
        direct
    }

    /// Ends a client's ownership or declaration of a topic.
    pub fn withdraw(&mut self, client: ClientId, id: &TopicId, ending: Ending) {
        if self.forget_publication(client, id) {
            self.restate(id, self.own_log(id), ending);
        }
    }

    fn forget_publication(&mut self, client: ClientId, id: &TopicId) -> bool {
        let was_there = self.publications.remove(client, id).is_some();
        if let Some(client) = self.clients.all.get_mut(client) {
            client.publications -= usize::from(was_there);
        }
        was_there
    }

    fn is_mentioned(&self, id: &TopicId) -> bool {
        (self.own_table()).is_some_and(|table| table.topics.contains_key(id))
    }

    /// Updates what our table says of a topic that none of our clients owns. `log` is our claim
    /// to be its home.
    pub fn restate(&mut self, id: &TopicId, log: Option<Arc<Claim>>, ending: Ending) {
        let mut count = self.publications.publishers(id).len() as u32;
        if self.catalogue.durable(id.as_bytes()).is_some() {
            if !self.is_mentioned(id) {
                // Its route remembers who may write.
                return self.router.forget_route(id);
            }
            count = 0;
        }
        let is_stored = (self.catalogue.holder(id)).is_some_and(|it| it.stored().is_some());
        self.change(&match log {
            Some(claim) => Change::Topic(id.clone(), Mention::Claim(claim, count)),
            None if count > 0 && is_stored => Change::Topic(id.clone(), Mention::Producers(count)),
            None if count > 0 => Change::Topic(id.clone(), Mention::Publishers(count)),
            None => Change::TopicEnded(id.clone(), ending),
        });
    }

    pub fn remove_subscription(&mut self, id: SubscriptionId) {
        let Some(subscription) = self.router.unsubscribe(id) else {
            return;
        };
        self.events.push_back(StorageEvent::Unsubscribed(id));
        if let Some(client) = self.clients.all.get_mut(subscription.sink) {
            client.subscriptions -= 1;
        }
        if !matches!(subscription.phase, Phase::Leaving(_)) {
            self.count_interest(subscription.interest, -1);
        }
    }

    pub fn count_interest(&mut self, interest: Interest, difference: i32) {
        let count = self.own_table().and_then(|it| it.interests.get(&interest));
        let count = count.unwrap_or(&0).saturating_add_signed(difference);
        self.change(&Change::Interest(interest, count));
    }

    /// Tells the publishers that watch their counts of subscribers of those that have changed.
    pub fn report_counts(&mut self) {
        while let Some(id) = self.publications.stirred.pop() {
            let (topic, kind) = (
                self.catalogue.describe_or_bare(&id),
                NoticeKind::Subscribers,
            );
            for client in self.publications.publishers(&id).to_vec() {
                let publication = self.publications.get_mut(client, &id);
                if let Some(told) = publication.and_then(|it| it.told.as_mut())
                    && std::mem::replace(told, topic.subscribers) != topic.subscribers
                {
                    self.router.sinks.notice(client, kind, topic.clone(), false);
                }
            }
        }
    }

    pub fn tell(&mut self, client: ClientId, id: &TopicId, kind: NoticeKind) {
        let topic = self.catalogue.describe_or_bare(id);
        self.router.sinks.notice(client, kind, topic, false);
    }

    /// Sends the notices that `judge` finds due, one for each client and selector.
    pub fn tell_each(
        &mut self,
        judge: impl Fn(&Self, SubscriptionId, &Subscription) -> Option<NoticeKind>,
    ) {
        let mut due = Map::default();
        for (id, it) in self.router.subscriptions().iter() {
            if it.has_started()
                && let Some(kind) = judge(self, id, it)
            {
                let key = (it.sink, it.interest.selector.text.clone());
                let known = due.entry(key).or_insert(kind);
                if kind != NoticeKind::AtRisk {
                    *known = kind;
                }
            }
        }
        for ((client, id), kind) in due {
            self.tell(client, &id, kind);
        }
    }
}
