//! Publishing one will, and storing afterwards what could not be stored at the time.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::warn;
use trefoil_adapter::model::{Batch, Principal, Refusal, Reply, TopicId, Wishes};
use trefoil_adapter::retained::RetainedMessage;
use trefoil_adapter::stored::Pending;
use trefoil_adapter::{Event, next_load};

use super::super::marks::{Marks, start_expiry};
use super::Sessions;
use super::wire::{Action, Claim, Publication, Will};

/// A will is published even if it cannot be retained, or copied to sessions, in this time.
const STORING_PATIENCE: Duration = Duration::from_secs(2);
/// A stopping broker waits so long for a will to be removed.
const FORGETTING_PATIENCE: Duration = Duration::from_secs(1);
/// Live subscribers may get each try too, so the pauses double up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What may be left to do for a will that has been published.
#[derive(Default)]
pub struct Unfinished {
    unretained: Option<RetainedMessage>,
    /// If sessions or queues want it: whose it is, and whether they have got it.
    copying: Option<(Principal, Publication, Pending<()>)>,
}

impl Sessions {
    pub(super) async fn publish_will(self: &Arc<Self>, will: Will) -> Unfinished {
        let (mut publication, mut left, hub) =
            (will.publication, Unfinished::default(), &self.backend.hub);
        // Its user may have lost the right.
        let allowed = TopicId::plain(publication.topic.as_bytes()).and_then(|topic| {
            let principal = hub.access.principal_of(&will.publisher.into())?;
            self.backend.retained.check(&principal, &topic)?;
            Ok((principal, topic))
        });
        let warn = |why: &Refusal| warn_of(&publication, "published", why);
        let Ok((principal, topic)) = allowed.inspect_err(warn) else {
            return left;
        };
        publication.headers = start_expiry(&publication.headers);
        let is_copied =
            Marks::in_headers(&publication.headers).qos > 0 && self.backend.hub.is_kept(&topic);
        if will.retain {
            let message = RetainedMessage::new(topic.clone(), &publication.message());
            let retaining = self.backend.retained.set(vec![message.clone()]);
            let retaining = retaining
                .inspect_err(move |why| warn!("a will on {topic:?} was not retained: {why}"));
            if !matches!(
                timeout(STORING_PATIENCE, hub.detach(retaining)).await,
                Ok(Ok(()))
            ) {
                left.unretained = Some(message);
            }
        }
        if is_copied && left.unretained.is_none() {
            let _ = timeout(STORING_PATIENCE, hub.await_storage()).await;
        }
        let (handed, is_handed) = oneshot::channel();
        let stored = hub.detach(self.clone().send_will(
            principal.clone(),
            publication.clone(),
            is_copied,
            handed,
        ));
        let _ = is_handed.await;
        left.copying = is_copied.then_some((principal, publication, stored));
        left
    }

    /// Drops `handed` once the core has the will. If that `is_copied`, it fails unless the copies are stored.
    async fn send_will(
        self: Arc<Self>,
        principal: Principal,
        will: Publication,
        is_copied: bool,
        handed: oneshot::Sender<()>,
    ) -> Result<(), Refusal> {
        let warn = |why: &Refusal| warn_of(&will, "published", why);
        let mut client = self
            .backend
            .client(principal, false)
            .await
            .inspect_err(warn)?;
        let publish = |promises_storage| {
            let wishes = Wishes {
                undeclared: true,
                promises_storage,
                ..Wishes::default()
            };
            let mut batch = Batch::new(&will.payload);
            batch.push(will.topic.as_bytes(), wishes, will.message());
            batch.asking.extend(promises_storage.then_some((0, 1)));
            client.publish(&batch, false)
        };
        let promised = is_copied
            .then(|| publish(true))
            .filter(|it| it.count > 0 && it.refused.is_empty());
        let Some(published) = promised else {
            // Those who listen now must not wait for storage.
            publish(false)
                .refused
                .pop()
                .map_or(Ok(()), |(_, why)| Err(why))
                .inspect_err(warn)?;
            return if is_copied {
                Err(Refusal::Deposed)
            } else {
                Ok(())
            };
        };
        drop(handed);
        while !published.deferred.is_empty() {
            next_load(&mut client).await?;
            while let Some(event) = client.next_event() {
                match event {
                    Event::Reply(_, reply) => {
                        return if let Reply::Refused(why) = *reply {
                            Err(why)
                        } else {
                            Ok(())
                        };
                    }
                    _ => continue,
                }
            }
        }
        Ok(())
    }

    async fn is_there(&self, asking: Action) -> Result<bool, Refusal> {
        Ok(!self.insist(asking.into_bytes()).await?.is_empty())
    }

    /// Tries until the copies of a will are stored, its client has returned, or no try can succeed.
    async fn keep_copying(
        self: &Arc<Self>,
        claim: &Claim,
        (principal, will, stored): (Principal, Publication, Pending<()>),
    ) -> Result<(), Refusal> {
        let (mut outcome, mut pause) = (stored.await, STORING_PATIENCE);
        while let Err(Refusal::Unavailable(_) | Refusal::Disk(_) | Refusal::Deposed) = outcome {
            sleep(pause).await;
            if !self.is_there(Action::FindWill(claim.clone())).await? {
                return Ok(());
            }
            if self.backend.hub.doubt().is_none() {
                outcome = self
                    .clone()
                    .send_will(principal.clone(), will.clone(), true, oneshot::channel().0)
                    .await;
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
        if let Err(why) = &outcome {
            warn_of(&will, "copied to sessions and queues", why);
            self.backend.hub.count_drops(1);
        }
        Ok(())
    }

    /// Removes a will from storage, once all that is to keep it does. While it is there its client
    /// has not returned, and so it is not stale.
    pub(super) fn forget_will(self: &Arc<Self>, claim: Claim, left: Unfinished) {
        let this = self.clone();
        let forgetting = self.backend.hub.detach(async move {
            if let Some(copying) = left.copying {
                this.keep_copying(&claim, copying).await?;
            }
            let was_there = this.is_there(Action::ForgetWill(claim)).await?;
            this.backend
                .retained
                .set(left.unretained.filter(|_| was_there).into_iter().collect())
                .await
        });
        // Or else a client that has just said goodbye would have its will published after a restart.
        let waiting = timeout(FORGETTING_PATIENCE, forgetting).map(drop);
        self.backend
            .hub
            .spawn(self.backend.finishing.track_future(waiting));
    }
}

fn warn_of(will: &Publication, undone: &str, why: &Refusal) {
    warn!("a will on {:?} was not {undone}: {why}", will.topic);
}
