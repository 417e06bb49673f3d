//! A persistent session's subscriptions: kept in its row, and bound to its queue.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt};
use trefoil_adapter::model::{
    Binding, Definition, Edit, Filter, Principal, Refusal, StoredTopic, Subject, TopicId,
};
use trefoil_adapter::stored::{Pending, Stored};

use super::super::filter::matches;
use super::feed::is_queued;
use super::ledger::Ledger;
use super::registry::queue_id;
use super::{Session, Subscription, done, table, wire};

/// The whole row is written at each change, so it has to stay small.
const MAX_SUBSCRIPTIONS: usize = 1024;
/// Beyond this a queue drops its oldest messages.
const QUEUE_BYTES: u64 = 64 << 20;

impl Session {
    /// Those of a persistent session.
    pub fn subscriptions(&self) -> Vec<Subscription> {
        let Some(kept) = &self.kept else {
            return Vec::new();
        };
        let row = kept.ledger.row();
        row.subscriptions.iter().map(Into::into).collect()
    }

    /// Whether its messages come from the queue, so that it must not be subscribed live.
    pub fn is_queued(&self, subscription: &Subscription) -> bool {
        self.is_persistent() && is_queued(&subscription.into())
    }

    /// Whether this topic's messages come from the queue.
    pub fn queues(&self, topic: &[u8]) -> bool {
        self.kept.as_ref().is_some_and(|kept| {
            let (row, topic) = (kept.ledger.row(), String::from_utf8_lossy(topic));
            (row.subscriptions.iter()).any(|it| is_queued(it) && matches(&it.filter, &topic))
        })
    }

    /// Once this is answered, every broker queues the messages.
    pub fn subscribe(&mut self, all: Vec<Subscription>) -> Pending<()> {
        let mut is_repeat = false;
        let changed = self.change_subscriptions(|kept| {
            for new in all.iter().map(wire::Subscription::from) {
                match kept.iter_mut().find(|old| old.filter == new.filter) {
                    Some(old) => {
                        is_repeat |= is_queued(&new);
                        *old = new;
                    }
                    None => kept.push(new),
                }
                if kept.len() > MAX_SUBSCRIPTIONS {
                    break;
                }
            }
        });
        if !is_repeat {
            return changed;
        }
        // Its binding exists, but the request that made it may never have been answered.
        let stored = self.sessions.backend.stored.clone();
        Box::pin(changed.and_then(async move |()| stored.enforce().map(Ok).await))
    }

    pub fn unsubscribe(&mut self, filters: Vec<Arc<str>>) -> Pending<()> {
        let filters: BTreeSet<_> = filters.iter().map(|filter| &**filter).collect();
        self.change_subscriptions(|kept| kept.retain(|it| !filters.contains(&*it.filter)))
    }

    fn change_subscriptions(
        &self,
        change: impl FnOnce(&mut Vec<wire::Subscription>),
    ) -> Pending<()> {
        let Some(kept) = &self.kept else {
            return done(Ok(()));
        };
        let (ledger, queue) = (kept.ledger.clone(), kept.queue.clone());
        let before = ledger.row().subscriptions.clone();
        let mut after = before.clone();
        change(&mut after);
        if after.len() > MAX_SUBSCRIPTIONS {
            return done(Err(Refusal::Full {
                what: "subscriptions of a persistent session",
                limit: MAX_SUBSCRIPTIONS,
            }));
        }
        if after == before {
            return done(Ok(()));
        }
        // Before the bindings, so that their first messages find their subscription.
        ledger.row().subscriptions = after;
        let (stored, maker) = (
            self.sessions.backend.stored.clone(),
            self.principal().maker(),
        );
        self.sessions.detach(Box::pin(async move {
            let changing = async {
                // This also proves that no later connection has the session and its bindings.
                ledger.save().await?;
                if let Some(topic) = bind(&stored, &ledger, maker).await? {
                    queue.get_or_init(|| topic);
                }
                Ok(())
            };
            changing.await.inspect_err(|_: &Refusal| {
                ledger.row().subscriptions = before;
                ledger.touch();
            })
        }))
    }
}

/// Makes the bindings agree with the row, and answers the queue if there is one.
pub async fn bind(
    stored: &Stored,
    ledger: &Ledger,
    maker: Option<Arc<str>>,
) -> Result<Option<StoredTopic>, Refusal> {
    let (target, mut wanted) = {
        let row = ledger.row();
        let queued = row.subscriptions.iter().filter(|it| is_queued(it));
        let sources = queued.map(|it| TopicId::or_pattern(it.filter.as_bytes()));
        let sources: BTreeSet<_> = sources.collect::<Result<_, _>>()?;
        (queue_id(row.lease.queue), sources)
    };
    let find = || stored.hub.stored_topic(&target);
    if find().is_none() {
        if wanted.is_empty() {
            return Ok(None);
        }
        table::create(stored, &target, Some(QUEUE_BYTES)).await?;
    }
    let mut removals = Vec::new();
    for bound in stored.bindings_to(&target) {
        if !(bound.binding()).is_some_and(|it| it.maker == maker && wanted.remove(&it.source)) {
            removals.push(Edit::Remove(bound.subject));
        }
    }
    let additions = Vec::from_iter(wanted.into_iter().map(|source| {
        let binding = Binding {
            target: target.clone(),
            source,
            filter: Filter::All,
            label: Bytes::new(),
            maker: maker.clone(),
        };
        Edit::Set(Definition {
            subject: Subject::Binding(Arc::new(binding)),
            value: Bytes::new(),
            is_durable: true,
        })
    }));
    // In this order, so that there is no gap where a binding only gets its maker.
    for edits in [additions, removals] {
        if !edits.is_empty() {
            stored.define(&Principal::own(), edits).await?;
        }
    }
    let unknown =
        || Refusal::Unavailable("this broker has not heard of the session's queue".into());
    find().map(Some).ok_or_else(unknown)
}
