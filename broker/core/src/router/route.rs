//! Where one topic's messages go, worked out once and kept until something that it rests on changes.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::fast::RandomState;

use super::bound::Bound;
use super::groups::MemberSet;
use super::sinks::{Hold, Sinks};
use super::subscriptions::{Phase, SubscriptionId, Subscriptions};
use super::tallies::Tally;
use crate::catalogue::Catalogue;
use crate::model::{
    Acked, BrokerId, ClientId, Group, Incarnation, Interest, Message, Origin, Scope, Set,
    StoredTopic, TopicId, insert_sorted,
};

/// The router's view of the mesh.
pub trait Links {
    /// Whether [`Self::holds`] can be true at all.
    fn any_holds(&self) -> bool;
    /// Whether publishers must wait before they send more of this topic to `peer`.
    fn holds(&self, peer: BrokerId, id: &TopicId) -> bool;
    /// Queues runs, encoded by [`super::records`], for `peer`.
    fn forward(&mut self, peer: BrokerId, origin: &Origin, pieces: Vec<Bytes>);
}

/// A subscription, as delivering needs it.
#[derive(Debug, Clone, Copy)]
pub struct LocalTarget {
    pub sink: ClientId,
    pub subscription: SubscriptionId,
    pub lossy: bool,
    /// It is fed under credit, so it neither skips nor holds anyone back.
    pub paced: bool,
    /// It gets messages from brokers that have applied less than this version of our table.
    pub until: u64,
    /// While it is starting, they must have applied this version. Else 0.
    pub since: u64,
}

#[derive(Debug, Clone, Copy)]
pub enum NextHop {
    Here(LocalTarget),
    Peer(BrokerId),
    /// One of the route's bound targets, by its index.
    Bound(usize),
}

/// Those who want the same keys of a topic.
#[derive(Debug, Default)]
pub struct Audience {
    /// Lossy ones last, so that a sink with both kinds of subscription loses nothing.
    pub targets: Vec<LocalTarget>,
    pub peers: Vec<BrokerId>,
    /// Sorted by name.
    pub groups: Vec<MemberSet>,
}

impl Audience {
    fn places(&self) -> impl Iterator<Item = NextHop> {
        let here = self.targets.iter().copied().map(NextHop::Here);
        let peers = self.peers.iter().copied().map(NextHop::Peer);
        (here.chain(peers)).chain(self.groups.iter().flat_map(MemberSet::places))
    }

    pub fn group(&self, name: &[u8]) -> Option<&MemberSet> {
        let found = (self.groups).binary_search_by(|it| it.group.as_bytes().cmp(name));
        self.groups.get(found.ok()?)
    }
}

#[derive(Debug)]
pub struct Route {
    pub id: TopicId,
    pub incarnation: Incarnation,
    /// The name, where it is not the id.
    pub name: Option<Arc<str>>,
    /// The last client that was found to be allowed to write, and whether as an undeclared one.
    pub(super) writer: Option<(ClientId, bool)>,
    /// Set if the topic is durable, or a memory topic whose home is here.
    pub(super) log: Option<Box<StoredTopic>>,
    /// Those without a key filter.
    pub(super) everyone: Audience,
    pub(super) by_key: HashMap<Bytes, Audience, RandomState>,
    pub(super) bound: Option<Box<Bound>>,
    /// Whether the topic is a queue that refuses its overflow.
    pub(super) is_guarded: bool,
    pub(super) tally: Option<Tally>,
    /// The peers that have sent messages along it, which its subscriptions have been marked with.
    fed_by: Vec<(BrokerId, Acked)>,
    /// For each [`super::LastWrites`], the round in which that last heard of this topic.
    pub(super) noted: [Cell<Option<u64>>; 2],
}

impl Route {
    pub(super) fn build(
        id: TopicId,
        incarnation: Incarnation,
        me: BrokerId,
        catalogue: &Catalogue,
        subscriptions: &Subscriptions,
    ) -> Self {
        let claim = catalogue.claim(&id, incarnation);
        let mut route = Self::empty(id.clone(), incarnation);
        route.bound = Bound::build(&id, me, catalogue);
        route.is_guarded = catalogue.refuses_overflow(&id);
        // Its readers get it from the log, once it is stored.
        if let Some(topic) =
            (catalogue.durable(id.as_bytes())).filter(|it| it.incarnation == incarnation)
        {
            route.log = Some(topic.into());
            return route;
        }
        route.name = claim
            .map(|claim| claim.name.clone())
            .filter(|name| **name != *id.as_str());
        let home = claim
            .filter(|claim| claim.memory.is_some())
            .map(|claim| claim.stamp.broker);
        route.log = (home == Some(me)).then(|| StoredTopic::in_memory(&id, incarnation).into());
        route.everyone.peers.extend(home.filter(|&home| home != me));

        let covering = subscriptions.covering(&id, incarnation);
        // Those that subscribe directly to a memory topic, in no group, get it only from its log.
        let consumers = covering.iter().filter(|(_, found)| {
            home.is_some() && found.is_direct() && found.interest.group.is_none()
        });
        let consumers: Set<_> = consumers.map(|(_, found)| found.sink).collect();
        for (subscription, found) in covering
            .into_iter()
            .filter(|(_, found)| found.interest.group.is_some() || !consumers.contains(&found.sink))
        {
            let (since, until) = match found.phase {
                Phase::Starting(version) => (version, u64::MAX),
                Phase::Active => (0, u64::MAX),
                Phase::Leaving(version) => (0, version),
            };
            let target = LocalTarget {
                sink: found.sink,
                subscription,
                lossy: found.lossy,
                paced: false,
                until,
                since,
            };
            route.add(&found.interest, NextHop::Here(target), 1);
        }
        // The broker's own topics stay at the broker, but for `_meta`.
        if !id.is_local() {
            catalogue.demands(&id, incarnation, |demand| {
                if demand.broker != me
                    && (home.is_none()
                        || demand.interest.selector.scope == Scope::Pattern
                        || demand.interest.group.is_some())
                {
                    let peer = NextHop::Peer(demand.broker);
                    route.add(&demand.interest, peer, demand.count);
                }
            });
        }
        if home.is_none() && !id.is_reserved() {
            route.add_bound_members();
        }
        route.sorted()
    }

    fn sorted(mut self) -> Self {
        for audience in self.by_key.values_mut().chain([&mut self.everyone]) {
            (audience.targets).sort_by_key(|target| (target.lossy, target.since));
            MemberSet::merge(&mut audience.groups);
        }
        self
    }

    /// A group's stored members take turns with its live ones, as one more.
    fn add_bound_members(&mut self) {
        let audiences = || self.by_key.values().chain([&self.everyone]);
        let has_members = |group: &Group| {
            audiences()
                .flat_map(|it| &it.groups)
                .any(|it| it.group == *group)
        };
        let shares = self.bound.as_mut().map(|it| it.take_shares(has_members));
        for (target, group) in shares.unwrap_or_default() {
            let stored = MemberSet::one(group.clone(), NextHop::Bound(target), 1, group);
            self.everyone.groups.push(stored);
        }
    }

    /// The route from a log to these subscriptions.
    pub fn from_log(topic: &StoredTopic, ids: &[SubscriptionId], all: &Subscriptions) -> Self {
        let mut route = Self::empty(topic.id.clone(), topic.incarnation);
        for (id, subscription) in ids.iter().filter_map(|&id| Some((id, all.get(id)?))) {
            let target = LocalTarget {
                sink: subscription.sink,
                subscription: id,
                lossy: false,
                paced: true,
                until: u64::MAX,
                since: 0,
            };
            route.add(&subscription.interest, NextHop::Here(target), 1);
        }
        route.sorted()
    }

    /// All that an encoding looks at.
    pub(super) fn without_receivers(&self) -> Self {
        Self {
            name: self.name.clone(),
            ..Self::empty(self.id.clone(), self.incarnation)
        }
    }

    fn empty(id: TopicId, incarnation: Incarnation) -> Self {
        Self {
            id,
            incarnation,
            name: None,
            writer: None,
            log: None,
            everyone: Audience::default(),
            by_key: HashMap::default(),
            bound: None,
            is_guarded: false,
            tally: None,
            fed_by: Vec::new(),
            noted: Default::default(),
        }
    }

    fn add(&mut self, interest: &Interest, place: NextHop, weight: u32) {
        let audience = match &interest.filter {
            Some(key) => self.by_key.entry(key.clone()).or_default(),
            None => &mut self.everyone,
        };
        match (interest.group.clone(), place) {
            (None, NextHop::Here(target)) => audience.targets.push(target),
            (None, NextHop::Peer(peer)) => insert_sorted(&mut audience.peers, peer),
            (Some(group), NextHop::Here(target)) => {
                (audience.groups).push(MemberSet::one(group, place, weight, target.subscription))
            }
            (Some(group), NextHop::Peer(peer)) => {
                (audience.groups).push(MemberSet::one(group, place, weight, (peer, interest)))
            }
            (_, NextHop::Bound(_)) => {}
        }
    }

    /// Whether its messages can reach a queue that refuses its overflow.
    #[inline]
    pub(super) fn meets_guards(&self) -> bool {
        self.is_guarded || self.bound.as_ref().is_some_and(|it| !it.guarded.is_empty())
    }

    /// Whether messages of one run can go to different places.
    #[inline]
    pub fn is_selective(&self) -> bool {
        !self.by_key.is_empty() || !self.everyone.groups.is_empty()
    }

    /// Whether a message can go anywhere but to a log here.
    pub fn has_audience(&self) -> bool {
        self.is_selective() || !self.everyone.targets.is_empty() || !self.everyone.peers.is_empty()
    }

    /// The sink or the peer that a publisher of these messages has to wait for, if any.
    pub(super) fn hold<'m>(
        &self,
        messages: impl Iterator<Item = Message<'m>>,
        sinks: &Sinks,
        links: &impl Links,
    ) -> Option<Hold> {
        let messages = messages.take_while(|_| !self.by_key.is_empty());
        let keyed = messages.filter_map(|message| self.by_key.get(message.key));
        let audiences = [&self.everyone].into_iter().chain(keyed);
        (audiences.flat_map(Audience::places)).find_map(|place| match place {
            NextHop::Here(target) => (!target.lossy && sinks.all.get(target.sink)?.is_full())
                .then_some(Hold::Sink(target.sink)),
            NextHop::Peer(peer) => links.holds(peer, &self.id).then_some(Hold::Peer(peer)),
            NextHop::Bound(_) => None,
        })
    }

    /// Notes that a peer feeds it, and answers whether that is new.
    #[inline]
    pub(super) fn is_newly_fed_by(&mut self, peer: BrokerId, acked: Acked) -> bool {
        let is_new = !self.fed_by.contains(&(peer, acked));
        if is_new {
            insert_sorted(&mut self.fed_by, (peer, acked));
        }
        is_new
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = SubscriptionId> {
        let audiences = self.by_key.values().chain([&self.everyone]);
        (audiences.flat_map(Audience::places)).filter_map(|place| match place {
            NextHop::Here(target) => Some(target.subscription),
            NextHop::Peer(_) | NextHop::Bound(_) => None,
        })
    }
}
