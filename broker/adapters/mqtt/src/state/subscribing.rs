//! A persistent session's subscriptions: kept in its row, and bound to its queue.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use trefoil_adapter::model::Refusal;
use trefoil_adapter::model::wildcards::matches;
use trefoil_adapter::stored::{Pending, ready};

use super::bindings::bind;
use super::feed::is_queued;
use super::{Session, Subscription, wire};

/// The whole row is written at each change, so it has to stay small.
const MAX_SUBSCRIPTIONS: usize = 1024;
impl Session {
    /// Those of a persistent session.
    pub fn subscriptions(&self) -> Vec<Subscription> {
        let Some(kept) = &self.kept else {
            return Vec::new();
        };
        let row = kept.saver.row();
        row.subscriptions.iter().map(Into::into).collect()
    }

    /// Whether its messages come from the queue, so that it must not be subscribed live.
    pub fn is_queued(&self, subscription: &Subscription) -> bool {
        self.is_persistent() && is_queued(&subscription.into())
    }

    /// Whether this topic's messages come from the queue.
    pub fn queues(&self, topic: &[u8]) -> bool {
        self.kept.as_ref().is_some_and(|kept| {
            let (row, topic) = (kept.saver.row(), String::from_utf8_lossy(topic));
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
            return ready(Ok(()));
        };
        let (saver, queue) = (kept.saver.clone(), kept.queue.clone());
        let before = saver.row().subscriptions.clone();
        let mut after = before.clone();
        change(&mut after);
        if after.len() > MAX_SUBSCRIPTIONS {
            return ready(Err(Refusal::Full {
                what: "subscriptions of a persistent session",
                limit: MAX_SUBSCRIPTIONS,
            }));
        }
        if after == before {
            return ready(Ok(()));
        }
        // Before the bindings, so that their first messages find their subscription.
        saver.row().subscriptions = after;
        let (stored, maker) = (
            self.sessions.backend.stored.clone(),
            self.principal().maker(),
        );
        self.sessions.backend.hub.detach(async move {
            let changing = async {
                // This also proves that no later connection has the session and its bindings.
                saver.save().await?;
                if let Some(topic) = bind(&stored, &saver, maker).await? {
                    queue.get_or_init(|| topic);
                }
                Ok(())
            };
            changing.await.inspect_err(|_: &Refusal| {
                saver.row().subscriptions = before;
                saver.touch();
            })
        })
    }
}
