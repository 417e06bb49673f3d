//! Publishing wills: those of this broker's clients, and those that a lost broker has left.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tokio::time::{sleep, timeout};
use tracing::warn;
use trefoil_adapter::model::{Batch, Principal, Refusal, TopicId, Wishes};

use super::super::marks::{now_ms, start_expiry};
use super::Sessions;
use super::presence::ClientSlot;
use super::wire::{Action, Will};

/// A will is published even if it cannot be retained in this time.
const RETAIN_PATIENCE: Duration = Duration::from_secs(2);
/// For the wills that wait out their delays. One that finds no room is published at once.
pub const ALL_WAITING_BYTES: usize = 64 << 20;
/// What a waiting will costs besides its own bytes.
const WAITING_BYTES: usize = 2048;

impl Sessions {
    /// A connection has ended: publishes its will when that is due, unless the client returns first.
    pub(super) async fn execute_will(self: &Arc<Self>, slot: &ClientSlot, is_wanted: bool) {
        let mut claim = slot.claim().clone();
        let Some(will) = claim.will.take() else {
            return;
        };
        let cost = u32::try_from(WAITING_BYTES + will.encoded_len()).unwrap_or(u32::MAX);
        if is_wanted
            && will.delay_s > 0
            && !slot.ousted.is_cancelled()
            && let Ok(_room) = self.room_for_wills.try_acquire_many(cost)
        {
            let delay = Duration::from_secs(will.delay_s.into());
            self.announce_due(slot, now_ms() + delay.as_millis() as u64);
            slot.ousted.run_until_cancelled(sleep(delay)).await;
        }
        let is_cancelled = (slot.successor.get())
            .is_some_and(|next| next.has_settled_will || (will.delay_s > 0 && !next.clean_start));
        let is_due = is_wanted && !is_cancelled;
        // A stopping broker leaves it to the others, so that a client that moves in time has none.
        let stage = self.backend.hub.stage();
        if is_due && stage.is_stopping() {
            return;
        }
        if is_due {
            self.publish_will(*will).await;
        }
        let _order = self.presence();
        slot.claim().will = None;
        claim.settled = None;
        self.tell(&self.peers(), Action::Settle(claim));
    }

    fn announce_due(&self, slot: &ClientSlot, due_ms: u64) {
        let _order = self.presence();
        let mut claim = slot.claim();
        (claim.will.iter_mut()).for_each(|will| will.due_ms = Some(due_ms));
        self.tell(&self.peers(), claim.clone().into());
    }

    /// Publishes the wills that lost brokers have left.
    pub(super) fn inherit_wills(self: &Arc<Self>) {
        let (alive, me) = (self.backend.hub.members().alive(), self.backend.hub.id);
        // Even the first waits, for a broker that was only frozen links again at once.
        let turn = 1 + alive.iter().filter(|&&other| other < me).count() as u64;
        let due = self.presence().peer_wills.take_due(&alive, turn, now_ms());
        let peers = self.peers();
        for mut claim in due {
            let (this, will) = (self.clone(), claim.will.take());
            self.tell(&peers, Action::Settle(claim));
            if let Some(will) = will {
                (self.backend.hub).spawn(async move { this.publish_will(*will).await });
            }
        }
    }

    /// Whose will it is, if that user may still publish there.
    fn will_author(&self, name: Arc<str>, topic: &str) -> Result<Principal, Refusal> {
        let principal = self.backend.hub.access.principal_of(&name)?;
        principal.may_write(&TopicId::plain(topic.as_bytes())?)?;
        Ok(principal)
    }

    async fn publish_will(self: &Arc<Self>, will: Will) {
        let mut publication = will.publication;
        let principal = match self.will_author(will.publisher.into(), &publication.topic) {
            Ok(principal) => principal,
            Err(why) => return warn!("a will on {:?} was not published: {why}", publication.topic),
        };
        publication.headers = start_expiry(&publication.headers);
        if will.retain {
            let retaining = self.retain_all(vec![publication.clone()]);
            let topic = publication.topic.clone();
            let retaining = self.backend.hub.detach(Box::pin(async move {
                (retaining.await)
                    .inspect_err(|why| warn!("a will on {topic:?} was not retained: {why}"))
            }));
            let _ = timeout(RETAIN_PATIENCE, retaining).await;
        }
        let publishing = async {
            let client = self.backend.client(principal, false).await?;
            let wishes = Wishes {
                undeclared: true,
                ..Wishes::default()
            };
            let mut batch = Batch::new(&publication.payload);
            batch.push(publication.topic.as_bytes(), wishes, publication.message());
            match client.publish(&batch, false).refused.pop() {
                Some((_, refusal)) => Err(refusal),
                None => Ok::<_, Refusal>(()),
            }
        };
        if let Err(why) = publishing.await {
            warn!("a will on {:?} was not published: {why}", publication.topic);
        }
    }
}
