//! Starts, at each queue's home, what has to go on though no client asks for the queue: its group,
//! which ends messages and the queue itself in time, and the release of delayed messages.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use trefoil_core::model::Map;

use super::Queues;
use super::queue::Queue;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

impl Queues {
    pub(super) async fn keep_awake(self: Arc<Self>) {
        let mut changes = self.stored.watch_definitions();
        let (mut queues, mut woken) = (Vec::new(), Map::default());
        changes.mark_changed();
        loop {
            if queues.is_empty() && woken.is_empty() || changes.has_changed().unwrap_or(true) {
                let Ok(()) = changes.changed().await else {
                    return;
                };
                queues = self.self_acting();
            }
            let mut before = std::mem::take(&mut woken);
            for queue in &queues {
                let Some(epoch) = self.stored.epoch(&queue.topic) else {
                    continue;
                };
                let key = (queue.topic.clone(), epoch);
                if let Some(running) = before.swap_remove(&key) {
                    woken.insert(key, running);
                } else if let Some(exchange) = queue.topic.id.delayed_for() {
                    let stop = CancellationToken::new();
                    let releasing = self.clone().release(queue.clone(), exchange, stop.clone());
                    self.stored.hub.spawn(releasing);
                    woken.insert(key, Some(stop.drop_guard()));
                } else if self.wake(queue).await {
                    woken.insert(key, None);
                }
            }
            drop(before);
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// It only asks: the group is made by whoever declares the queue.
    async fn wake(&self, queue: &Queue) -> bool {
        self.groups.describe(&queue.topic, None).await.is_ok()
    }

    fn self_acting(&self) -> Vec<Queue> {
        let acts = |queue: &Queue| {
            let it = &queue.attributes;
            let has_limit = it.expires_ms.or(it.max_messages).or(it.max_bytes).is_some();
            queue.topic.is_durable && (has_limit || it.dead_letter_exchange.is_some())
                || queue.topic.id.delayed_for().is_some()
        };
        let all = self.stored.all_attributes();
        (all.iter()
            .filter_map(|it| self.queue_at(it.subject.topic())))
        .filter(acts)
        .collect()
    }
}
