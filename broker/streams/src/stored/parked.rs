//! The appends that wait for room in a memory topic that is held here.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::sleep;
use trefoil_core::locking::lock;
use trefoil_core::model::{Map, Refusal, StoredTopic};
use trefoil_log::Append;

use crate::hub::{Hub, Pending, ready};

/// How often appends try a full log again. The collector makes room only once a tick.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const MAX_PATIENCE: Duration = Duration::from_secs(60);
const MAX_PARKED_BYTES: usize = 256 << 20;
const APPEND_BYTES: usize = 1024;

/// In order for each topic.
#[derive(Default)]
pub struct Parked(Mutex<ParkedAppends>);

#[derive(Default)]
struct ParkedAppends {
    by_topic: Map<StoredTopic, VecDeque<ParkedAppend>>,
    bytes: usize,
}

struct ParkedAppend {
    append: Append,
    deadline: Duration,
    answer: oneshot::Sender<Result<u64, Refusal>>,
}

impl Parked {
    fn lock(&self) -> MutexGuard<'_, ParkedAppends> {
        lock(&self.0)
    }

    pub fn append(
        self: &Arc<Self>,
        hub: Arc<Hub>,
        topic: StoredTopic,
        append: Append,
    ) -> Pending<u64> {
        let mut queues = self.lock();
        let is_first = !queues.by_topic.contains_key(&topic);
        if is_first && let Some(outcome) = try_append(&hub, &topic, &append) {
            return ready(outcome);
        }
        if queues.bytes >= MAX_PARKED_BYTES {
            return ready(Err(full(&topic)));
        }
        if is_first {
            hub.spawn(self.clone().keep_trying(hub.clone(), topic.clone()));
        }
        let (answer, answered) = oneshot::channel();
        queues.bytes += cost(&append);
        (queues.by_topic.entry(topic).or_default()).push_back(ParkedAppend {
            deadline: hub.uptime() + append.patience.min(MAX_PATIENCE),
            append,
            answer,
        });
        (answered.map(|outcome| outcome.unwrap_or(Err(Refusal::ShuttingDown)))).boxed()
    }

    async fn keep_trying(self: Arc<Self>, hub: Arc<Hub>, topic: StoredTopic) {
        loop {
            sleep(RETRY_INTERVAL).await;
            let ParkedAppends { by_topic, bytes } = &mut *self.lock();
            let queue = by_topic.entry(topic.clone()).or_default();
            while let Some(waiting) = queue.pop_front() {
                let outcome = match try_append(&hub, &topic, &waiting.append) {
                    Some(outcome) => outcome,
                    None if hub.uptime() >= waiting.deadline => Err(full(&topic)),
                    None => {
                        queue.push_front(waiting);
                        break;
                    }
                };
                *bytes -= cost(&waiting.append);
                // The writer need not have waited.
                let _ = waiting.answer.send(outcome);
            }
            if queue.is_empty() {
                by_topic.swap_remove(&topic);
                return;
            }
        }
    }
}

fn try_append(hub: &Hub, topic: &StoredTopic, append: &Append) -> Option<Result<u64, Refusal>> {
    let outcome = hub.visit(|it| (it.logs.get(topic)?).append(&mut it.node, append, hub.now()));
    outcome.transpose()
}

fn cost(append: &Append) -> usize {
    APPEND_BYTES + append.records.bytes().len()
}

fn full(topic: &StoredTopic) -> Refusal {
    Refusal::Unavailable(format!(
        "memory topic {:?} is full: its messages are still unread or within their retention",
        topic.id
    ))
}
