//! Keeping wills, and when they are due: those of this broker's clients, and those that a lost broker has left.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use prost::Message;
use tokio::time::{sleep, timeout};
use trefoil_adapter::PATIENCE;
use trefoil_adapter::model::Refusal;

use super::super::marks::now_ms;
use super::Sessions;
use super::presence::ClientSlot;
use super::wire::{Action, Claim};

/// A CONNACK waits so long for its will to be stored.
const KEEPING_PATIENCE: Duration = Duration::from_secs(3);

/// For the wills that wait out their delays. One that finds no room is published at once.
pub const ALL_WAITING_BYTES: usize = 64 << 20;
/// What a waiting will costs besides its own bytes.
const WAITING_BYTES: usize = 2048;

impl Sessions {
    /// Stores a connection's will, once storage is founded. One that is to be retained founds it.
    /// The connection waits for that only if it can be done now.
    pub(super) async fn keep_will(self: &Arc<Self>, slot: &Arc<ClientSlot>) -> Result<(), Refusal> {
        let (stored, hub) = (&self.backend.stored, &self.backend.hub);
        let Some(is_retained) = slot
            .claim()
            .will
            .as_ref()
            .map(|it| it.retain)
            .filter(|_| stored.has_folder())
        else {
            return Ok(());
        };
        let (this, slot, is_due) = (
            self.clone(),
            slot.clone(),
            is_retained || stored.is_founded(),
        );
        let settled = slot.will_settled.clone();
        let keeping = settled.run_until_cancelled_owned(async move {
            if !is_due {
                let _ = this.founded.subscribe().wait_for(|it| *it).await;
            }
            slot.has_stored_will.store(true, Relaxed);
            let request = Action::KeepWill(slot.claim().clone()).into_bytes();
            Box::pin(this.insist(request)).await.map(drop)
        });
        let keeping = hub.detach(keeping.map(|it| it.unwrap_or(Ok(()))));
        match is_due && hub.doubt().is_none() {
            true => timeout(KEEPING_PATIENCE, keeping).await.unwrap_or(Ok(())),
            false => Ok(()),
        }
    }

    /// Asks the home until it answers.
    pub(super) async fn insist(&self, request: Bytes) -> Result<Bytes, Refusal> {
        loop {
            match self.rows.ask(request.clone(), PATIENCE).await {
                Err(Refusal::Unavailable(_) | Refusal::Disk(_)) => sleep(PATIENCE).await,
                answer => return answer,
            }
        }
    }

    /// Takes over the stored wills that no broker may remember, as after a stop of all.
    pub(super) fn adopt_wills(&self, claims: Vec<Claim>) {
        let presence = &mut *self.presence();
        for claim in claims
            .into_iter()
            .filter(|it| !presence.slots.contains_key(&it.client_id))
        {
            presence.peer_wills.adopt(claim);
        }
    }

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
        slot.will_settled.cancel();
        let left = if is_due {
            self.publish_will(*will).await
        } else {
            Default::default()
        };
        if slot.has_stored_will.load(Relaxed) {
            self.forget_will(claim.clone(), left);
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
            self.tell(&peers, Action::Settle(claim.clone()));
            if let Some(will) = will {
                self.backend.hub.spawn(async move {
                    let left = this.publish_will(*will).await;
                    if this.rows.topic().is_some() {
                        this.forget_will(claim, left);
                    }
                });
            }
        }
    }
}
