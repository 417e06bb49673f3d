//! Starts a durable queue's group at its next home, so that messages go on expiring into the
//! dead-letter exchange though no client asks for the queue.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use trefoil_core::model::Map;

use super::Queues;
use super::queue::{Queue, name_of};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

impl Queues {
    pub(super) async fn keep_awake(self: Arc<Self>) {
        let mut changes = self.stored.watch_definitions();
        let (mut queues, mut woken) = (Vec::new(), Map::default());
        changes.mark_changed();
        loop {
            if queues.is_empty() || changes.has_changed().unwrap_or(true) {
                let Ok(()) = changes.changed().await else {
                    return;
                };
                queues = self.with_dead_letters();
            }
            let before = std::mem::take(&mut woken);
            for queue in &queues {
                if let Some(epoch) = self.stored.epoch(&queue.topic)
                    && (before.get(&queue.topic) == Some(&epoch) || self.wake(queue).await)
                {
                    woken.insert(queue.topic.clone(), epoch);
                }
            }
            sleep(LOOK_INTERVAL).await;
        }
    }

    /// It only asks: the group is made by whoever declares the queue.
    async fn wake(&self, queue: &Queue) -> bool {
        self.groups.describe(&queue.topic, None).await.is_ok()
    }

    fn with_dead_letters(&self) -> Vec<Queue> {
        let all = self.stored.all_attributes();
        let names = all.iter().filter_map(|it| name_of(it.subject.topic()));
        (names.filter_map(|name| self.find(name).ok()))
            .filter(|it| it.topic.is_durable && it.attributes.dead_letter_exchange.is_some())
            .collect()
    }
}
