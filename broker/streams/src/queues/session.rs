//! What one connection asks about exchanges and queues, and the exclusive queues that it has.

use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;
use trefoil_core::locking::lock;
use trefoil_core::model::{Principal, PrivateArea, Refusal, Set, TopicId};

use super::exchange::{RESERVED_PREFIX, may_know};
use super::queue::{GROUP, Queue, TOPIC_PREFIX, topic_of};
use super::{
    ConsumeOptions, Consumer, Error, ExchangeSettings, Got, Outcome, QueueSettings, QueueStatus,
    Queues, random,
};
use crate::groups::Role;

/// The names of exclusive queues that have gone are forgotten whenever there are this many more.
const PRUNING_STEP: usize = 1024;

/// The right that a request needs on its queue's topic.
type RequiredRight = fn(&Principal, &TopicId) -> Result<(), Refusal>;

/// Its exclusive queues go with its last clone.
#[derive(Clone)]
pub struct Session(Arc<SessionState>);

struct SessionState {
    queues: Arc<Queues>,
    principal: Principal,
    /// What its exclusive queues give as their owner.
    id: u64,
    /// The names that it has tried to declare as exclusive.
    exclusive: Mutex<Set<String>>,
}

impl Queues {
    pub fn session(self: &Arc<Self>, principal: Principal) -> Session {
        Session(Arc::new(SessionState {
            queues: self.clone(),
            principal,
            id: random(),
            exclusive: Mutex::default(),
        }))
    }
}

impl SessionState {
    /// The queue, if this connection may use it.
    fn find(&self, name: &str, need: RequiredRight) -> Result<Queue, Error> {
        if let Ok(id) = topic_of(name) {
            need(&self.principal, &id)?;
        }
        let queue = self.queues.find(name)?;
        match queue.attributes.owner {
            Some(owner) if owner != self.id => Err(queue.locked()),
            _ => Ok(queue),
        }
    }

    fn make_up_name(&self) -> String {
        let random = uuid::Uuid::new_v4().simple();
        let Some(user) = self.principal.user_name() else {
            return format!("{RESERVED_PREFIX}gen-{random}");
        };
        let prefix = PrivateArea::Queues.prefix(user);
        format!("{}{random}", prefix.trim_start_matches(TOPIC_PREFIX))
    }

    fn owned(&self, name: &str) -> Option<Queue> {
        let queue = self.queues.find(name).ok();
        queue.filter(|queue| queue.attributes.owner == Some(self.id))
    }

    fn exclusive(&self) -> MutexGuard<'_, Set<String>> {
        lock(&self.exclusive)
    }

    fn note_exclusive(&self, name: &str) {
        let mut names = self.exclusive();
        if names.len() % PRUNING_STEP == PRUNING_STEP - 1 {
            names.retain(|name| self.owned(name).is_some());
        }
        names.insert(name.into());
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

impl Drop for SessionState {
    fn drop(&mut self) {
        drop(self.delete_exclusive());
    }
}

impl Session {
    pub fn declare_exchange(&self, name: &str, settings: ExchangeSettings) -> Outcome<()> {
        let ((queues, who), name) = (self.parts(), name.to_owned());
        Box::pin(async move { queues.declare_exchange(&who, &name, settings).await })
    }

    pub fn inspect_exchange(&self, name: &str) -> Result<(), Error> {
        may_know(&self.0.principal, name)?;
        self.0.queues.exchange(name).map(drop)
    }

    /// Succeeds if there is none.
    pub fn delete_exchange(&self, name: &str, if_unused: bool) -> Outcome<()> {
        let ((queues, who), name) = (self.parts(), name.to_owned());
        Box::pin(async move { queues.delete_exchange(&who, &name, if_unused).await })
    }

    /// With an empty name, the broker makes one up.
    pub fn declare_queue(&self, name: &str, settings: QueueSettings) -> Outcome<QueueStatus> {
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
            let asked = settings.attributes(&this.principal, this.id)?;
            if asked.owner.is_some() {
                this.note_exclusive(&name);
            }
            (this.queues)
                .declare_queue(&this.principal, &name, &asked)
                .await
        })
    }

    pub fn inspect_queue(&self, name: &str) -> Outcome<QueueStatus> {
        let ((queues, who), queue) = (self.parts(), self.0.find(name, Principal::may_describe));
        Box::pin(async move { queues.status(&who, &queue?).await })
    }

    pub fn bind(&self, queue: &str, exchange: &str, key: &[u8]) -> Outcome<()> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        let (exchange, key) = (exchange.to_owned(), key.to_vec());
        Box::pin(async move { queues.bind(&who, &queue?, &exchange, &key).await })
    }

    /// Succeeds if there is no such binding, queue or exchange.
    pub fn unbind(&self, queue: &str, exchange: &str, key: &[u8]) -> Outcome<()> {
        let ((queues, who), queue) = (self.parts(), self.0.find(queue, Principal::may_read));
        let (exchange, key) = (exchange.to_owned(), key.to_vec());
        Box::pin(async move {
            match queue {
                Err(Error::NotFound(_)) => Ok(()),
                queue => queues.unbind(&who, &queue?, &exchange, &key).await,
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
        Box::pin(async move { queues.join(&who, queue?, role, options.acknowledges).await })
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
            let consumer = queues.join(&who, queue, Role::Standby, true);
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
