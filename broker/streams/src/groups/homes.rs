//! The topics whose groups run at this broker: a task for each, and one watch over them all.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use trefoil_core::locking::lock;
use trefoil_core::model::{BrokerId, Map, Refusal};
use trefoil_proto::groups::Request;
use trefoil_proto::groups::request::Action;

use super::home::{self, Event};
use super::rules::Answer;
use super::{Keeper, wire};
use crate::hub::Service;
use crate::stored::{Epoch, Pending, Stored, StoredTopic};

pub(super) const SERVICE: Service = Service {
    name: "groups",
    server: "the broker that runs the topic's groups",
};
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// A broker that has just started may not be linked yet to all that are alive.
const LINKING_TIME: Duration = Duration::from_secs(2);

struct Handle {
    events: mpsc::UnboundedSender<Event>,
    epoch: Epoch,
    /// It may have members whose broker it has not been told about.
    needs_check: bool,
}

#[derive(Default)]
struct Running {
    tasks: Map<StoredTopic, Handle>,
    is_watched: bool,
}

pub struct Homes {
    pub stored: Arc<Stored>,
    pub keeper: OnceLock<Weak<dyn Keeper>>,
    running: Mutex<Running>,
}

impl Homes {
    pub fn new(stored: Arc<Stored>) -> Arc<Self> {
        let (keeper, running) = Default::default();
        let homes = Arc::new(Self {
            stored,
            keeper,
            running,
        });
        homes.stored.hub.serve(SERVICE, &homes, Self::answer);
        homes
    }

    fn answer(self: Arc<Self>, _: BrokerId, mut body: Bytes) -> Pending<Vec<Bytes>> {
        let topic = self.stored.take_topic(&mut body);
        let answer = match (topic, Request::decode(body)) {
            (Ok(topic), Ok(request)) => self.submit(&topic, request),
            (Err(refusal), _) => super::refuse(refusal),
            (_, Err(_)) => super::refuse(wire::unreadable()),
        };
        Box::pin(answer.map(|answer| answer.map(wire::encode_answer)))
    }

    pub fn keeper(&self) -> Option<Arc<dyn Keeper>> {
        self.keeper.get()?.upgrade()
    }

    fn lock(&self) -> MutexGuard<'_, Running> {
        lock(&self.running)
    }

    /// Queues a request for the topic's task, which it starts if there is none.
    pub fn submit(self: &Arc<Self>, topic: &StoredTopic, request: Request) -> Pending<Answer> {
        let Some(epoch) = self.stored.epoch(topic) else {
            return super::refuse(Refusal::Deposed);
        };
        let mut running = self.lock();
        let mut inbox = None;
        if !running.tasks.contains_key(topic) {
            let (events, receiver) = mpsc::unbounded_channel();
            inbox = Some(receiver);
            let handle = Handle {
                events,
                epoch,
                needs_check: true,
            };
            running.tasks.insert(topic.clone(), handle);
        }
        let (reply, answer) = oneshot::channel();
        if let Some(handle) = running.tasks.get_mut(topic) {
            handle.needs_check |= matches!(request.action, Some(Action::Join(_)));
            let _ = handle.events.send(Event::Request(Box::new(request), reply));
        }
        let was_watched = std::mem::replace(&mut running.is_watched, true);
        drop(running);
        if let Some(inbox) = inbox {
            (self.stored.hub).spawn(home::run(self.clone(), topic.clone(), inbox));
        }
        if !was_watched {
            self.stored.hub.spawn(self.clone().watch());
        }
        Box::pin(answer.map(|answer| answer.unwrap_or(Err(Refusal::Deposed))))
    }

    /// Lets a task go if it `may_end`, and says so. No request can arrive in between.
    pub fn retire(&self, topic: &StoredTopic, may_end: impl FnOnce() -> bool) -> bool {
        let mut running = self.lock();
        may_end() && running.tasks.swap_remove(topic).is_some()
    }

    /// Wakes a task only when a broker has come or gone, or its epoch has ended.
    async fn watch(self: Arc<Self>) {
        let mut known = None;
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let mut running = self.lock();
            if running.tasks.is_empty() {
                running.is_watched = false;
                return;
            }
            // Under the lock, so that every join in a task's queue is older than this list.
            let alive = self.alive();
            let has_changed = alive != known;
            for (topic, handle) in &mut running.tasks {
                let epoch = self.stored.epoch(topic);
                let is_over = epoch != Some(handle.epoch);
                handle.epoch = epoch.unwrap_or(handle.epoch);
                if std::mem::take(&mut handle.needs_check) || has_changed || is_over {
                    let _ = handle.events.send(Event::Check(alive.clone()));
                }
            }
            known = alive;
        }
    }

    fn alive(&self) -> Option<Arc<[BrokerId]>> {
        let hub = &self.stored.hub;
        (hub.uptime() >= LINKING_TIME).then(|| hub.members().peers().chain([hub.id]).collect())
    }
}
