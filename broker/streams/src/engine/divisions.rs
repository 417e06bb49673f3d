//! Passing stored messages to subscriptions, and dividing them in a live group.
//!
//! Every broker with members of a group reads every message, and works out from its position whose
//! it is. So they agree as long as they count the same members.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use trefoil_core::model::{Batch, BrokerId, Group, Loss, Map, Origin, StoredTopic, TopicId};
use trefoil_core::node::Node;
use trefoil_core::router::{Route, SubscriptionId, records};

use super::jobs::Spot;
use super::tails::Tails;

/// Brokers count the same members this soon after a change.
const AGREEMENT_TIME: Duration = Duration::from_secs(6);

/// Stored messages, and the subscriptions that get them.
pub struct Handout<'a> {
    pub topic: &'a StoredTopic,
    pub batches: &'a [trefoil_log::Batch],
    pub to: &'a [SubscriptionId],
}

impl Handout<'_> {
    pub fn deliver(&self, node: &mut Node, now: Duration) {
        self.deliver_some(node, &[], |_, _| true, now);
    }

    /// Delivers those that `is_wanted` takes, given their offsets and keys.
    fn deliver_some(
        &self,
        node: &mut Node,
        groups: &[u8],
        is_wanted: impl Fn(u64, &[u8]) -> bool,
        now: Duration,
    ) {
        if self.to.is_empty() || self.batches.is_empty() {
            return;
        }
        let route = Route::from_log(self.topic, self.to, node.subscriptions());
        for stored in self.batches {
            let mut batch = Batch::of_stored(&route.id, route.incarnation, &stored.records);
            let mut offsets = stored.offset..;
            (batch.messages).retain(|it| offsets.next().is_some_and(|at| is_wanted(at, it.key)));
            for run in &mut batch.runs {
                (run.groups, run.count) = (groups, batch.messages.len());
            }
            let (publisher, unix_ns) = (stored.publisher.clone(), stored.timestamp);
            if !batch.messages.is_empty() {
                node.feed(&route, &Origin { publisher, unix_ns }, &batch, now);
            }
        }
    }
}

/// By group: the durable topics whose messages it has lately divided here, and when.
#[derive(Debug, Default)]
pub struct Divisions(Map<Group, Map<TopicId, Duration>>);

impl Divisions {
    /// Gives the members here that have this key filter their share of what was read at `spot`.
    pub fn divide(
        &mut self,
        node: &mut Node,
        (spot, feed): (&Spot, Handout),
        (name, filter): (&Group, &Option<Bytes>),
        now: Duration,
    ) {
        let (topic, me, mut shares) = (feed.topic, node.id(), Vec::new());
        if !feed.batches.is_empty() {
            (self.0.entry(name.clone()).or_default()).insert(topic.id.clone(), now);
        }
        node.catalogue()
            .demands(&topic.id, topic.incarnation, |it| {
                if it.interest.group.as_ref() == Some(name) {
                    shares.push((it.broker, it.interest.filter.clone(), u64::from(it.count)));
                }
            });
        shares.sort_unstable();
        let is_ours = |offset: u64, key: &[u8]| {
            let mut takers =
                (shares.iter()).filter(|(_, wanted, _)| wanted.as_ref().is_none_or(|it| it == key));
            let total: u64 = takers.clone().map(|(.., weight)| weight).sum();
            let turn = (offset + u64::from(spot.cursor.partition)).checked_rem(total);
            let mut passed = 0;
            let taker = takers.find(|(.., weight)| {
                passed += weight;
                turn < Some(passed)
            });
            taker.is_some_and(|(broker, wanted, _)| *broker == me && wanted == filter)
        };
        let mut groups = BytesMut::new();
        records::put_counted(name.as_bytes(), &mut groups);
        feed.deliver_some(node, &groups, is_ours, now);
    }

    /// While brokers count a group's members differently, each may leave a message to the other.
    pub fn note_new_count(&self, node: &mut Node, broker: BrokerId, name: &Group) {
        for id in self.0.get(name).into_iter().flat_map(Map::keys) {
            let (me, mut brokers) = (node.id(), vec![broker]);
            if let Some(topic) = node.catalogue().durable(id.as_bytes()) {
                node.catalogue().demands(id, topic.incarnation, |it| {
                    brokers.extend((it.interest.group.as_ref() == Some(name)).then_some(it.broker));
                });
            }
            if brokers.contains(&me) && brokers.iter().any(|&other| other != me) {
                node.report_loss(Loss::Share(id.clone(), name.clone()));
            }
        }
    }

    pub fn tick(&mut self, tails: &Tails, now: Duration) {
        self.0.retain(|name, topics| {
            // A group that lags has yet to divide what the other brokers have.
            topics.retain(|id, at| now < *at + AGREEMENT_TIME || tails.is_lagging(id, name));
            !topics.is_empty()
        });
    }
}
