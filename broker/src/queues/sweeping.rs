//! Deleting queues, and the exchanges that go with their last binding.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{Exchange, Queues, the_broker};
use crate::model::{Definition, Map, Principal, Refusal, Set, TopicId};
use crate::stored::StoredTopic;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Queues {
    /// Deletes a queue, unless it has gone already.
    pub(super) async fn remove(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
    ) -> Result<(), Refusal> {
        if self.stored_topic(&topic.id).as_ref() != Some(topic) {
            return Ok(());
        }
        let bindings = self.stored.bindings_to(&topic.id);
        match self.stored.delete(principal, &topic.id).await {
            Ok(()) | Err(Refusal::NoSuchTopic(_)) => {}
            Err(why) => return Err(why),
        }
        let bindings = bindings.iter().filter_map(Definition::binding);
        for source in bindings.map(|it| &it.source).collect::<Set<_>>() {
            self.end_if_unbound(source).await;
        }
        Ok(())
    }

    /// For a queue that nobody will ask again to delete.
    pub(super) async fn remove_at_last(&self, topic: &StoredTopic) {
        while self.remove(&the_broker(), topic).await.is_err() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// An exchange has lost a binding. If it cannot be deleted now, the sweep tries again.
    pub(super) async fn end_if_unbound(&self, exchange: &TopicId) {
        let name = exchange.as_str();
        if self.exchange(name).is_ok_and(|it| it.settings.auto_delete) {
            let _ = self.delete_exchange(&the_broker(), name, true).await;
        }
    }

    /// Ends the auto-delete exchanges whose last queue was lost, or deleted as a topic.
    pub(super) async fn sweep(self: Arc<Self>) {
        let mut changes = self.stored.watch_definitions();
        // Each pin's value that was seen with a binding, and at how many looks since it had none.
        let mut watched = Map::<Bytes, u32>::default();
        while watched.values().any(|&looks| looks > 0) || changes.changed().await.is_ok() {
            let before = std::mem::take(&mut watched);
            for pin in self.stored.pins() {
                if !Exchange::of_pin(&pin).is_some_and(|it| it.settings.auto_delete) {
                    continue;
                }
                let id = pin.subject.topic();
                if !self.unbind_all(id).is_empty() {
                    watched.insert(pin.value, 0);
                } else if let Some(&looks) = before.get(&pin.value) {
                    // At the first look, the broker that removed the binding may still be at it.
                    if looks > 0 {
                        Box::pin(self.end_if_unbound(id)).await;
                    }
                    watched.insert(pin.value, looks.saturating_add(1));
                }
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }
}
