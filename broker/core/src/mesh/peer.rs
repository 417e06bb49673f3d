//! What a broker keeps for each link and each peer.

use std::collections::VecDeque;
use std::time::Duration;

use tracing::{info, warn};
use trefoil_proto::address::Address;

use super::frames::{Control, MessageCounts, Neighbour, Open};
use super::session::PeerSession;
use crate::model::{BrokerId, Patterns, Scope};

/// A link that is silent for this long is dialled again, and the new link replaces it.
const STALE_AFTER: Duration = Duration::from_millis(1500);
/// Likewise one whose ordered connection alone makes no progress; a large frame takes its time.
const STUCK_AFTER: Duration = Duration::from_secs(3);

slotmap::new_key_type! {
    pub struct LinkId;
}

#[derive(Debug)]
pub struct LinkState {
    pub peer: BrokerId,
    pub address: Address,
    /// The broker that it passes through, if it is a detour.
    pub via: Option<BrokerId>,
    pub dialler: BrokerId,
    pub serial: u64,
    pub greeted_at: Duration,
    pub heard_at: Duration,
    /// Whether both sides have agreed on the session that it carries.
    pub is_open: bool,
    pub open_to_send: Option<Open>,
    pub control: VecDeque<Control>,
    /// What the peer has asked us to hold back.
    pub paused: Patterns<Scope>,
    /// The peer's own links, once it has told of them.
    pub neighbours: Option<Vec<Neighbour>>,
}

impl LinkState {
    /// The link's name, which is the same at both ends.
    pub fn token(&self) -> u64 {
        self.dialler.0.wrapping_add(self.serial)
    }

    /// Of two links that were dialled at once, both ends keep the one that has the lower rank.
    pub fn rank(&self) -> (bool, BrokerId) {
        (self.via.is_some(), self.dialler)
    }

    /// Whether the link may be half-open.
    pub fn is_stale(&self, session: Option<&PeerSession>, now: Duration) -> bool {
        let progress_at = session.filter(|_| self.is_open).map(|it| it.progress_at);
        let progress_at = progress_at.unwrap_or_default().max(self.greeted_at);
        (self.is_open && now >= self.heard_at + STALE_AFTER) || now >= progress_at + STUCK_AFTER
    }
}

/// A broker with which there is a link, a session or both.
#[derive(Debug)]
pub struct Peer {
    pub address: Address,
    pub link: Option<LinkId>,
    /// The token of the latest link, even if that has closed.
    pub last_token: Option<u64>,
    pub session: Option<PeerSession>,
    pub heard_at: Duration,
    pub clients: u32,
    /// Another broker has been found at its address, so nobody will dial it again.
    pub is_displaced: bool,
    /// It has no link and refuses our dials, and is kept only because another peer reaches it.
    pub is_refusing: bool,
    /// The broker that its latest open link passed through.
    pub last_via: Option<BrokerId>,
    pub messages: MessageCounts,
    /// Whom its last heartbeat named.
    pub linked_to: Vec<BrokerId>,
}

impl Peer {
    /// Records, and logs if it is news, the way of the link to `broker` that has just opened.
    pub(super) fn note_way(&mut self, broker: BrokerId, via: Option<BrokerId>) {
        let address = &self.address;
        match via {
            _ if via == self.last_via => {}
            Some(via) => warn!(
                "no direct link to broker {broker} at {address}; passing through broker {via}"
            ),
            None => info!("the link to broker {broker} at {address} is direct again"),
        }
        self.last_via = via;
    }
}
