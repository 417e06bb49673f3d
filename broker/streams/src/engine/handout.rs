//! Passing stored messages to subscriptions.

use std::time::Duration;

use trefoil_core::model::{Batch, Origin, StoredTopic};
use trefoil_core::node::Node;
use trefoil_core::router::{Route, SubscriptionId};

/// Stored messages, and the subscriptions that get them.
pub struct Handout<'a> {
    pub topic: &'a StoredTopic,
    pub batches: &'a [trefoil_log::StoredBatch],
    pub to: &'a [SubscriptionId],
}

impl Handout<'_> {
    pub fn deliver(&self, node: &mut Node, now: Duration) {
        self.deliver_some(node, &[], || true, now);
    }

    /// Delivers those that `is_wanted` takes, which is asked of each in turn.
    pub fn deliver_some(
        &self,
        node: &mut Node,
        groups: &[u8],
        mut is_wanted: impl FnMut() -> bool,
        now: Duration,
    ) {
        if self.to.is_empty() || self.batches.is_empty() {
            return;
        }
        let route = Route::from_log(self.topic, self.to, node.subscriptions());
        for stored in self.batches {
            let mut batch = Batch::of_stored(&route.id, route.incarnation, &stored.records);
            batch.messages.retain(|_| is_wanted());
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
