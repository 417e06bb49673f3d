//! Deleting queues, and the exchanges that go with their last binding.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use trefoil_core::model::{Definition, Map, Refusal, Set, TopicId};

use super::{Exchange, Queues, the_broker};
use crate::stored::StoredTopic;

/// For this long, the broker that removed an exchange's last binding may be deleting it too.
const GRACE: Duration = Duration::from_secs(1);
/// The sweep rests so many times as long as it looked: it costs little, yet sees brief bindings.
const REST_PER_LOOK: u32 = 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Queues {
    /// Deletes a queue, unless it has gone already.
    pub(super) async fn remove(&self, topic: &StoredTopic) -> Result<(), Refusal> {
        if self.stored_topic(&topic.id).as_ref() != Some(topic) {
            return Ok(());
        }
        let bindings = self.stored.bindings_to(&topic.id);
        match self.stored.delete(&the_broker(), &topic.id).await {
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
        while self.remove(topic).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// An exchange has lost a binding. If it cannot be deleted now, the sweep tries again.
    pub(super) async fn end_if_unbound(&self, exchange: &TopicId) {
        if self
            .exchange_at(exchange)
            .is_some_and(|it| it.settings.auto_delete)
        {
            let _ = self.remove_exchange(exchange, true).await;
        }
    }

    /// Ends the auto-delete exchanges whose last queue was lost, or deleted as a topic.
    pub(super) async fn sweep(self: Arc<Self>) {
        let mut changes = self.stored.watch_definitions();
        // The value of each pin that was seen with a binding, and since when it has had none.
        let mut watched = Map::<Bytes, Option<Instant>>::default();
        loop {
            let is_due = watched.values().any(Option::is_some);
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = sleep(GRACE), if is_due => {}
                else => return,
            }
            let (before, now) = (std::mem::take(&mut watched), Instant::now());
            let mut overdue = Vec::new();
            for pin in self.stored.pins() {
                if !Exchange::of_pin(&pin).is_some_and(|it| it.settings.auto_delete) {
                    continue;
                }
                let id = pin.subject.topic();
                if self.is_bound(id) {
                    watched.insert(pin.value, None);
                } else if let Some(since) = before.get(&pin.value) {
                    let since = since.unwrap_or(now);
                    overdue.extend((now >= since + GRACE).then(|| id.clone()));
                    watched.insert(pin.value, Some(since));
                }
            }
            let pause = GRACE.min(now.elapsed() * REST_PER_LOOK);
            for id in overdue {
                Box::pin(self.end_if_unbound(&id)).await;
            }
            sleep(pause).await;
        }
    }
}
