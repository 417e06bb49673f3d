//! Who is connected under each client id. Of two connections the later stays, on whichever brokers.
//!
//! A broker tells every peer of each new connection, and a new peer of all that it has. That takes
//! no storage and no majority.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use prost::Message;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use trefoil_adapter::lock;
use trefoil_adapter::model::{BrokerId, Refusal};
use trefoil_adapter::stored::Pending;

use super::Sessions;
use super::peer_wills::PeerWills;
use super::wire::{Action, Claim, Claims, Owner};

/// How long a new connection waits for an earlier one to end, or for a silent peer.
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(3);
const CLAIMS_BYTES: usize = 256 * 1024;
const OUTRANKED: Bytes = Bytes::from_static(&[1]);

#[derive(Default)]
pub struct ClientSlots {
    /// A connection is here until its session is saved and its will is dealt with.
    pub slots: HashMap<String, Arc<ClientSlot>>,
    pub peer_wills: PeerWills,
    /// Until a client has connected here, peers need to be told nothing.
    has_had_clients: bool,
}

/// One connection's hold on its client id.
pub struct ClientSlot {
    pub claim: std::sync::Mutex<Claim>,
    pub owner: Owner,
    /// Set before `ousted` is cancelled.
    pub successor: std::sync::OnceLock<Successor>,
    pub ousted: CancellationToken,
    pub vacated: CancellationToken,
    /// Set once its will may be in storage, and cancelled once that is not to be stored any more.
    pub has_stored_will: AtomicBool,
    pub will_settled: CancellationToken,
}

/// What the connection that takes over means for the will.
#[derive(Clone, Copy)]
pub struct Successor {
    pub clean_start: bool,
    pub has_settled_will: bool,
}

impl ClientSlot {
    pub fn claim(&self) -> std::sync::MutexGuard<'_, Claim> {
        lock(&self.claim)
    }

    /// Answers what is cancelled once the connection has gone.
    fn oust(&self, by: &Claim) -> CancellationToken {
        self.successor.get_or_init(|| Successor {
            clean_start: by.clean_start,
            has_settled_will: by.settled == Some(self.owner),
        });
        self.ousted.cancel();
        self.vacated.clone()
    }
}

impl Sessions {
    /// Takes the client id here. The future ends the earlier connections, here and at the peers.
    pub(super) fn slot(&self, mut claim: Claim, is_new_id: bool) -> (Arc<ClientSlot>, Pending<()>) {
        let (hub, mut presence) = (&self.backend.hub, self.presence());
        claim.owner = hub.stamp().into();
        presence.has_had_clients = true;
        let peers = self.peers();
        claim.settled = presence.peer_wills.supersede(&claim);
        let slot = Arc::new(ClientSlot {
            claim: claim.clone().into(),
            owner: claim.owner,
            successor: Default::default(),
            ousted: CancellationToken::new(),
            vacated: CancellationToken::new(),
            has_stored_will: false.into(),
            will_settled: CancellationToken::new(),
        });
        let earlier = presence.slots.insert(claim.client_id.clone(), slot.clone());
        let earlier = earlier.map(|earlier| earlier.oust(&claim));
        let calls = match is_new_id && claim.will.is_none() {
            true => Vec::new(),
            false => self.tell(&peers, claim.into()),
        };
        drop(presence);
        let this = slot.clone();
        let taking = async move {
            let here = timeout(TAKEOVER_PATIENCE, vacated(earlier.into_iter().collect()));
            let there = calls.into_iter().map(|it| timeout(TAKEOVER_PATIENCE, it));
            let (_, answers) = tokio::join!(here, join_all(there));
            let is_outranked = (answers.into_iter().flatten().flatten()).any(|it| it == OUTRANKED);
            match is_outranked || this.ousted.is_cancelled() {
                true => Err(Refusal::Replaced),
                false => Ok(()),
            }
        };
        (slot, taking.boxed())
    }

    pub(super) fn vacate(&self, slot: &ClientSlot) {
        let client_id = slot.claim().client_id.clone();
        let slots = &mut self.presence().slots;
        if slots.get(&client_id).map(|it| it.owner) == Some(slot.owner) {
            slots.remove(&client_id);
        }
        slot.vacated.cancel();
    }

    /// Ends the connections that a peer's outrank, and answers once they have gone.
    pub(super) fn hear_claims(&self, claims: Claims) -> Pending<Bytes> {
        if let Some(peer) = claims.all_of.filter(|_| claims.wants_all) {
            self.introduce(BrokerId(peer), false);
        }
        let (hub, mut presence) = (&self.backend.hub, self.presence());
        let (mut leaving, mut answer) = (Vec::new(), Bytes::new());
        if let Some(peer) = claims.all_of {
            presence.peer_wills.forget(peer);
        }
        for claim in claims.all {
            hub.observe(claim.owner.into());
            match presence.slots.get(&claim.client_id) {
                Some(slot) if slot.owner > claim.owner => {
                    answer = OUTRANKED;
                    continue;
                }
                Some(slot) => leaving.push(slot.oust(&claim)),
                None => {}
            }
            presence.peer_wills.keep(claim);
        }
        Box::pin(async move {
            let _ = timeout(TAKEOVER_PATIENCE, vacated(leaving)).await;
            Ok(answer)
        })
    }

    /// Tells a peer of every connection here. The peer does the same, which settles what a split left.
    pub(super) fn introduce(&self, peer: BrokerId, wants_all: bool) {
        // Under the lock, so that no later news of a connection can overtake this.
        let presence = self.presence();
        if !presence.has_had_clients && presence.peer_wills.is_empty() {
            return;
        }
        self.reunions.send_replace(());
        let mut claims = Claims {
            all: Vec::new(),
            all_of: Some(self.backend.hub.id.0),
            wants_all,
        };
        let mut bytes = 0;
        for slot in presence.slots.values() {
            let claim = slot.claim().clone();
            bytes += claim.encoded_len();
            claims.all.push(claim);
            if bytes >= CLAIMS_BYTES {
                self.tell(&[peer], Action::Claim(std::mem::take(&mut claims)));
                bytes = 0;
            }
        }
        self.tell(&[peer], Action::Claim(claims));
    }

    /// Queues a call to each peer. If one fails, that peer is introduced anew.
    pub(super) fn tell(&self, peers: &[BrokerId], action: Action) -> Vec<Pending<Bytes>> {
        if peers.is_empty() {
            return Vec::new();
        }
        let request = action.into_bytes();
        let call = |&peer: &BrokerId| {
            let call = (self.backend.hub).ask(peer, &super::SERVICE, request.clone());
            let introduced = self.introduced.clone();
            let call = call.inspect_err(move |_| lock(&introduced).retain(|known| *known != peer));
            self.backend.hub.detach(call)
        };
        peers.iter().map(call).collect()
    }
}

async fn vacated(slots: Vec<CancellationToken>) {
    for slot in slots {
        slot.cancelled().await;
    }
}
