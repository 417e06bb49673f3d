//! Passing stored messages to subscriptions, and sharing them out in a live group.

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::Node;
use super::tails::Spot;
use crate::model::{Batch, Group, Origin};
use crate::router::{Route, SubscriptionId, records};

impl Node {
    /// Delivers those of the messages that `is_wanted` takes, given their offsets and keys.
    pub(super) fn feed_stored(
        &mut self,
        route: &Route,
        stored: &trefoil_log::Batch,
        group: Option<&Group>,
        mut is_wanted: impl FnMut(u64, &[u8]) -> bool,
        now: Duration,
    ) {
        let mut groups = BytesMut::new();
        if let Some(name) = group {
            records::put_counted(name.as_bytes(), &mut groups);
        }
        let mut batch = Batch::of_stored(&route.id, route.incarnation, &stored.records);
        let mut offset = stored.offset;
        batch.messages.retain(|message| {
            offset += 1;
            is_wanted(offset - 1, message.key)
        });
        if batch.messages.is_empty() {
            return;
        }
        for run in &mut batch.runs {
            (run.groups, run.count) = (&groups, batch.messages.len());
        }
        let origin = &Origin {
            publisher: stored.publisher.clone(),
            unix_ns: stored.timestamp,
        };
        let (catalogue, mesh) = (&self.catalogue, &mut self.mesh);
        (self.router).feed(route, origin, &batch, catalogue, mesh, now);
    }

    /// Gives `members` their share. Every broker with members reads every message, and each works
    /// out from its position whose it is, so they agree as long as they count the same members.
    pub(super) fn feed_group(
        &mut self,
        spot: &Spot,
        (name, filter): (&Group, &Option<Bytes>),
        members: &[SubscriptionId],
        batches: &[trefoil_log::Batch],
        now: Duration,
    ) {
        let (topic, me) = (&spot.topic, self.me);
        if !batches.is_empty() {
            self.note_division(&topic.id, name, now);
        }
        let mut shares = Vec::new();
        (self.catalogue).demands(&topic.id, topic.incarnation, |demand| {
            if demand.interest.group.as_ref() == Some(name) {
                let weight = u64::from(demand.count);
                shares.push((demand.broker, demand.interest.filter.clone(), weight));
            }
        });
        shares.sort_unstable();
        let is_ours = |offset: u64, key: &[u8]| {
            let takers = shares
                .iter()
                .filter(|(_, wanted, _)| wanted.as_ref().is_none_or(|wanted| wanted == key));
            let total: u64 = takers.clone().map(|(.., weight)| weight).sum();
            let turn = (offset + u64::from(spot.partition)).checked_rem(total);
            let mut passed = 0;
            let taker = takers.into_iter().find(|(.., weight)| {
                passed += weight;
                turn < Some(passed)
            });
            taker.is_some_and(|(broker, wanted, _)| *broker == me && wanted == filter)
        };
        let route = self.router.route_from_log(topic, members);
        for stored in batches {
            self.feed_stored(&route, stored, Some(name), is_ours, now);
        }
    }
}
