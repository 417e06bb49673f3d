//! What one connection asks about exchanges and queues, and the exclusive queues that it has.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use trefoil_core::locking::lock;
use trefoil_core::model::{Principal, PrivateArea, QUEUE_PREFIX, Refusal, Set, TopicId};

use super::exchange::RESERVED_PREFIX;
use super::exchanges::may_know;
use super::host::{GENERATED_PREFIX, REPLY_TO, reply_queue};
use super::queue::{GROUP, Queue};
use super::{
    BindingTerms, ConsumeOptions, Consumer, Error, ExchangeSettings, Got, Outcome, QueueSettings,
    QueueStatus, Queues, VirtualHost, random,
};
use crate::groups::Role;

/// The names of exclusive queues that have gone are forgotten whenever there are this many more.
const PRUNING_STEP: usize = 1024;
/// A silent broker is given up within this time, and what it had in memory with it.
const TAKEOVER_TIME: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The right that a request needs on its queue's topic.
type RequiredRight = fn(&Principal, &TopicId) -> Result<(), Refusal>;

/// Its exclusive queues go with its last clone.
#[derive(Clone)]
pub struct QueueSession(Arc<SessionState>);

struct SessionState {
    queues: Arc<Queues>,
    host: VirtualHost,
    principal: Principal,
    /// What its exclusive queues give as their owner.
    id: u64,
    /// The queues that it has tried to declare as exclusive.
    exclusive: Mutex<Set<TopicId>>,
}

impl Queues {
    pub fn session(self: &Arc<Self>, host: VirtualHost, principal: Principal) -> QueueSession {
        QueueSession(Arc::new(SessionState {
            queues: self.clone(),
            host,
            principal,
            id: random(),
            exclusive: Mutex::default(),
        }))
    }
}

impl SessionState {
    /// The queue, if this connection may use it.
    fn find(&self, name: &str, need: RequiredRight) -> Result<Queue, Error> {
        let missing = || Error::missing("queue", name);
        let id = self.host.queue_topic(name).map_err(|_| missing())?;
        need(&self.principal, &id)?;
        let queue = self.queues.queue_at(&id).ok_or_else(missing)?;
        match queue.attributes.owner {
            Some(owner) if owner != self.id => Err(queue.locked()),
            _ => Ok(queue),
        }
    }

    fn make_up_name(&self) -> String {
        let random = uuid::Uuid::new_v4().simple();
        let Some(user) = self.principal.user_name() else {
            return format!("{GENERATED_PREFIX}-{random}");
        };
        let prefix = PrivateArea::Queues.prefix(user);
        format!("{}{random}", prefix.trim_start_matches(QUEUE_PREFIX))
    }

    fn owned(&self, id: &TopicId) -> Option<Queue> {
        let queue = self.queues.queue_at(id);
        queue.filter(|queue| queue.attributes.owner == Some(self.id))
    }

    fn exclusive(&self) -> MutexGuard<'_, Set<TopicId>> {
        lock(&self.exclusive)
    }

    fn note_exclusive(&self, id: &TopicId) {
        let mut names = self.exclusive();
        if names.len() % PRUNING_STEP == PRUNING_STEP - 1 {
            names.retain(|name| self.owned(name).is_some());
        }
        names.insert(id.clone());
    }

    /// The answer comes, or is dropped, once the queues have gone.
    fn delete_exclusive(&self) -> oneshot::Receiver<()> {
        let names = std::mem::take(&mut *self.exclusive());
        let owned: Vec<_> = names.iter().filter_map(|name| self.owned(name)).collect();
        let (done, answer) = oneshot::channel();
        let (queues, hub) = (self.queues.clone(), &self.queues.stored.hub);
        if !owned.is_empty() && !hub.stopped.is_cancelled() {
            hub.spawn(async move {
                join_all(owned.iter().map(|it| queues.remove_at_last(&it.topic))).await;
                let _ = done.send(());
            });
        }
        answer
    }
}

/// Repeats a change of something transient while the broker that kept it may be found dead.
async fn outlast_keeper<T, F>(is_durable: bool, change: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let deadline = Instant::now() + TAKEOVER_TIME;
    loop {
        match change().await {
            Err(Error::Core(Refusal::Unavailable(_) | Refusal::Unconfirmed | Refusal::Deposed))
                if !is_durable && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        sleep(RETRY_PAUSE).await;
    }
}

impl Drop for SessionState {
    fn drop(&mut self) {
        drop(self.delete_exclusive());
    }
}

impl QueueSession {
    pub fn declare_exchange(&self, name: &str, settings: ExchangeSettings) -> Outcome<()> {
        let (this, name) = (self.0.clone(), name.to_owned());
        Box::pin(async move {
            let declare = || {
                this.queues
                    .declare_exchange(&this.host, &this.principal, &name, &settings)
            };
            outlast_keeper(settings.durable, declare).await
        })
    }

    pub fn inspect_exchange(&self, name: &str) -> Result<(), Error> {
        may_know(&self.0.host, &self.0.principal, name)?;
        self.0.queues.exchange(&self.0.host, name).map(drop)
    }

    /// Succeeds if there is none.
    pub fn delete_exchange(&self, name: &str, if_unused: bool) -> Outcome<()> {
        let (this, name) = (self.0.clone(), name.to_owned());
        Box::pin(async move {
            this.queues
                .delete_exchange(&this.host, &this.principal, &name, if_unused)
                .await
        })
    }

    /// Has what these terms select go on through the exchange `destination`.
    pub fn link(&self, destination: &str, terms: BindingTerms) -> Outcome<()> {
        let (this, name) = (self.0.clone(), destination.to_owned());
        Box::pin(async move {
            this.queues
                .link(&this.host, &this.principal, &name, &terms)
                .await
        })
    }

    /// Succeeds if there is no such binding or exchange.
    pub fn unlink(&self, destination: &str, terms: BindingTerms) -> Outcome<()> {
        let (this, name) = (self.0.clone(), destination.to_owned());
        Box::pin(async move {
            this.queues
                .unlink(&this.host, &this.principal, &name, &terms)
                .await
        })
    }

    /// With an empty name, the broker makes one up.
    pub fn declare_queue(&self, name: &str, settings: QueueSettings) -> Outcome<QueueStatus> {
        if name == REPLY_TO || reply_queue(name).is_some() {
            return self.inspect_queue(name);
        }
        let (this, mut name) = (self.0.clone(), name.to_owned());
        Box::pin(async move {
            if name.starts_with(RESERVED_PREFIX) {
                return Err(Error::Denied(format!(
                    "queue name {name:?} has the reserved prefix {RESERVED_PREFIX:?}"
                )));
            }
            if name.is_empty() {
                name = this.make_up_name();
            }
            let (id, asked) = (
                this.host.queue_topic(&name)?,
                settings.attributes(&this.principal, this.id)?,
            );
            if asked.owner.is_some() {
                this.note_exclusive(&id);
            }
            let declare = || this.queues.declare_queue(&this.principal, &id, &asked);
            outlast_keeper(asked.durable && asked.owner.is_none(), declare).await
        })
    }

    /// An address for direct replies counts as an empty queue while its consumer is there.
    pub fn inspect_queue(&self, name: &str) -> Outcome<QueueStatus> {
        if name == REPLY_TO || reply_queue(name).is_some() {
            let status = QueueStatus {
                name: name.into(),
                messages: 0,
                consumers: 1,
            };
            let is_there = name == REPLY_TO || self.0.queues.has_queue(&self.0.host, name);
            let found = is_there
                .then_some(status)
                .ok_or_else(|| Error::missing("queue", name));
            return Box::pin(std::future::ready(found));
        }
        let ((queues, who), queue) = (self.parts(), self.0.find(name, Principal::may_describe));
        Box::pin(async move { queues.status(&who, &queue?).await })
    }

    pub fn bind(&self, queue: &str, terms: BindingTerms) -> Outcome<()> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        Box::pin(async move {
            let queue = queue?;
            outlast_keeper(queue.topic.is_durable, || queues.bind(&who, &queue, &terms)).await
        })
    }

    /// Succeeds if there is no such binding, queue or exchange. With `any_arguments`, it also
    /// removes the bindings that differ only in those.
    pub fn unbind(&self, queue: &str, terms: BindingTerms, any_arguments: bool) -> Outcome<()> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        Box::pin(async move {
            match queue {
                Err(Error::NotFound(_)) => Ok(()),
                queue => queues.unbind(&who, &queue?, &terms, any_arguments).await,
            }
        })
    }

    /// Drops the messages that no consumer holds, and says how many they were.
    pub fn purge(&self, queue: &str) -> Outcome<u64> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        Box::pin(async move {
            let queue = queue?;
            queues.status(&who, &queue).await?;
            let before = queues.groups.purge(&queue.topic, GROUP.into()).await;
            Ok(before.map_err(|why| queue.explain(why))?.ready)
        })
    }

    /// Says how many messages were waiting. It succeeds if there is no such queue.
    pub fn delete_queue(&self, queue: &str, if_unused: bool, if_empty: bool) -> Outcome<u64> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_describe));
        let deleted = async move {
            let queue = queue?;
            who.may_remove("delete", &queue.topic.id, queue.topic.is_durable)?;
            let status = queues.status(&who, &queue).await?;
            let refuse = |why| Err(Error::Precondition(format!("queue {:?} {why}", queue.name)));
            if if_unused && status.consumers > 0 {
                return refuse("in use");
            }
            if if_empty && status.messages > 0 {
                return refuse("not empty");
            }
            queues.remove(&queue.topic).await?;
            Ok(status.messages)
        };
        Box::pin(deleted.map(|deleted| match deleted {
            Err(Error::NotFound(_)) => Ok(0),
            other => other,
        }))
    }

    pub fn consume(&self, queue: &str, options: ConsumeOptions) -> Outcome<Consumer> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        let role = if options.exclusive {
            Role::Sole
        } else {
            Role::Shared
        };
        Box::pin(async move { queues.join(&who, queue?, role, options).await })
    }

    /// A consumer of direct replies, on a queue that goes with it. Its queue's name is their address.
    pub fn consume_replies(&self) -> Outcome<Consumer> {
        let settings = QueueSettings {
            exclusive: true,
            auto_delete: true,
            ..QueueSettings::default()
        };
        let (this, declared) = (self.0.clone(), self.declare_queue("", settings));
        Box::pin(async move {
            let mut queue = this.find(&declared.await?.name, Principal::may_read)?;
            queue.name = format!("{REPLY_TO}.{}", queue.name).into();
            (this.queues)
                .join(
                    &this.principal,
                    queue,
                    Role::Sole,
                    ConsumeOptions::default(),
                )
                .await
        })
    }

    /// Takes one message, if there is one. The consumer of an `earlier` get is used again if it fits.
    pub fn get(
        &self,
        queue: &str,
        acknowledges: bool,
        earlier: Option<Consumer>,
    ) -> Outcome<Option<Got>> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        Box::pin(async move {
            let queue = queue?;
            if let Some(earlier) = earlier.filter(|it| it.takes_from(&queue)) {
                match earlier.get(&who, acknowledges).await {
                    // The queue may only have given that consumer up.
                    Err(Error::NotFound(_)) => {}
                    got => return got,
                }
            }
            let consumer = queues.join(&who, queue, Role::Standby, ConsumeOptions::default());
            consumer.await?.get(&who, acknowledges).await
        })
    }

    /// Deletes the exclusive queues, whether or not this is awaited.
    pub fn close(&self) -> Outcome<()> {
        Box::pin(self.0.delete_exclusive().map(|_| Ok(())))
    }

    fn parts(&self) -> (Arc<Queues>, Principal) {
        (self.0.queues.clone(), self.0.principal.clone())
    }
}
