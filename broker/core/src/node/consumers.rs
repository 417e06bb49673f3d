//! This broker's subscriptions to memory topics. Each has a cursor at the topic's home, which feeds
//! it under credit, so a consumer that is slow leaves its backlog in the log and not in its outbox.

use std::time::Duration;

use bytes::Bytes;
use slotmap::{Key, KeyData};

use super::Node;
use crate::catalogue::Claim;
use crate::mesh::frames::{Cursor, Frame};
use crate::model::{Batch, BrokerId, ClientId, Map, Origin, StoredTopic, TopicId};
use crate::router::{Route, SubscriptionId};

/// How much a home may send to a consumer that has not taken it yet.
const WINDOW_BYTES: u32 = 128 * 1024;
/// The same where the home is this broker, and credit takes no time to arrive.
const LOCAL_WINDOW_BYTES: u32 = 32 * 1024;
const FEED_BYTES: u32 = 64;

/// What a run takes of a consumer's credit.
pub(super) fn cost(run: &Bytes) -> u32 {
    FEED_BYTES + run.len() as u32
}

#[derive(Debug)]
struct Consumer {
    client: ClientId,
    home: BrokerId,
    /// To this subscription alone.
    route: Route,
    window: u32,
    /// Credit that has been used and not yet given again.
    owed: u32,
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    all: Map<SubscriptionId, Consumer>,
    /// Those that get credit again when their client's outbox has drained.
    starved: Map<ClientId, Vec<SubscriptionId>>,
}

impl Node {
    /// Makes a cursor, which stands still until [`Self::grant_credit`].
    pub(super) fn start_consumer(&mut self, id: SubscriptionId, claim: &Claim, from_oldest: bool) {
        let incarnation = claim.stamp.incarnation();
        let window = if claim.stamp.broker == self.me {
            LOCAL_WINDOW_BYTES
        } else {
            WINDOW_BYTES
        };
        if let Some(subscription) = self.router.subscriptions().get(id) {
            let topic = StoredTopic {
                id: subscription.interest.selector.text.clone(),
                incarnation,
                partitions: 1,
                is_durable: false,
            };
            let route = self.router.route_from_log(&topic, &[id]);
            self.consumers.all.insert(
                id,
                Consumer {
                    client: subscription.sink,
                    home: claim.stamp.broker,
                    route,
                    window,
                    owed: window,
                },
            );
            self.tell_home(
                id,
                Cursor::Start {
                    incarnation,
                    from_oldest,
                },
            );
        }
    }

    pub(super) fn grant_credit(&mut self, id: SubscriptionId) {
        if let Some(owed) = self
            .consumers
            .all
            .get_mut(&id)
            .map(|consumer| std::mem::take(&mut consumer.owed))
        {
            self.tell_home(id, Cursor::Credit(owed));
        }
    }

    pub(super) fn end_consumer(&mut self, id: SubscriptionId) {
        self.tell_home(id, Cursor::End);
        if let Some(Consumer { client, .. }) = self.consumers.all.swap_remove(&id)
            && let Some(starved) = self.consumers.starved.get_mut(&client)
        {
            starved.retain(|other| *other != id);
            if starved.is_empty() {
                self.consumers.starved.swap_remove(&client);
            }
        }
    }

    fn tell_home(&mut self, id: SubscriptionId, request: Cursor) {
        let Some(Consumer { home, route, .. }) = self.consumers.all.get(&id) else {
            return;
        };
        let (home, topic, cursor): (_, TopicId, _) = (*home, route.id.clone(), id.data().as_ffi());
        if home == self.me {
            self.move_cursor(home, &topic, cursor, request);
        } else {
            self.mesh.send(
                home,
                Frame::Cursor {
                    topic,
                    cursor,
                    request,
                },
            );
        }
    }

    pub(super) fn receive_feed(
        &mut self,
        cursor: u64,
        origin: &Origin,
        batch: &Batch,
        now: Duration,
    ) {
        let id = KeyData::from_ffi(cursor).into();
        let Some(consumer) = self.consumers.all.get_mut(&id) else {
            return;
        };
        // One that has not been answered yet has had no credit, and is fed only as its topic ends.
        if self
            .router
            .subscriptions()
            .get(id)
            .is_some_and(|subscription| subscription.has_started())
        {
            self.router.feed(
                &consumer.route,
                origin,
                batch,
                &self.catalogue,
                &mut self.mesh,
                now,
            );
        }
        let was_short = consumer.owed >= consumer.window / 2;
        consumer.owed = consumer.owed.saturating_add(cost(batch.source));
        if !was_short && consumer.owed >= consumer.window / 2 {
            self.consumers
                .starved
                .entry(consumer.client)
                .or_default()
                .push(id);
            self.router.sinks.report_when_drained(consumer.client);
        }
    }

    /// Gives credit to the consumers whose outboxes have drained, and answers whether there were any.
    pub(super) fn replenish_consumers(&mut self) -> bool {
        let Some(client) = self.router.sinks.drained.pop() else {
            return false;
        };
        for id in self
            .consumers
            .starved
            .swap_remove(&client)
            .unwrap_or_default()
        {
            self.grant_credit(id);
        }
        self.resume_readers_of(client);
        true
    }
}
