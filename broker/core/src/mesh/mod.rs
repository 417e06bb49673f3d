//! The mesh's rules: which links to have, what a session with a peer guarantees, and when a peer
//! is lost. `transport::grpc` carries them out on real connections.

mod book;
mod clock;
mod detours;
pub mod frames;
mod linking;
mod liveness;
mod parting;
mod peer;
mod session;
pub mod status;
mod traffic;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use book::Book;
pub use book::DialFailure;
use clock::Clock;
use detours::Detours;
use frames::{Brokers, Neighbour};
pub use parting::Parting;
pub use peer::LinkId;
use peer::{LinkState, Peer};
use session::PeerSession;
use slotmap::SlotMap;
pub use traffic::Closed;
use trefoil_proto::address::Address;

use crate::model::{BrokerId, Now, Stamp};

/// The two connections of a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Ordered,
    Control,
}

/// What a dial is for.
#[derive(Debug, Clone)]
pub enum DialTarget {
    /// Whoever listens there.
    Address(Address),
    /// `peer`, through a broker that is linked to both.
    Detour { peer: BrokerId, via: BrokerId },
}

/// What the mesh asks of the edge.
#[derive(Debug)]
pub enum MeshOutput {
    /// Dial, and say hello with this serial.
    Dial(DialTarget, u64),
    /// The link carries the session with this peer from now on.
    Attach(LinkId, BrokerId),
    /// The link has frames to write.
    Write(LinkId, Lane),
    Close(LinkId),
    /// The session with this peer has ended, and with it their calls.
    EndCalls(BrokerId),
}

/// What the mesh tells the rest of the core, which must act on it before the next frame.
#[derive(Debug)]
pub enum MeshEvent {
    /// A session has begun, and waits for our table.
    Began(BrokerId),
    /// A new link carries the session.
    Linked(BrokerId),
    /// The session has ended.
    Lost(BrokerId, Parting),
    /// Publishers that wait for this peer may try again.
    Room(BrokerId),
    /// A heartbeat shows that we lack changes of the peer's table.
    OutOfStep(BrokerId),
}

pub struct Mesh {
    me: BrokerId,
    network: String,
    clock: Clock,
    book: Book,
    peers: BTreeMap<BrokerId, Peer>,
    links: SlotMap<LinkId, LinkState>,
    detours: Detours,
    /// What the peers were last told of our links.
    announced: Vec<Neighbour>,
    last_serial: u64,
    /// The version of our own table.
    version: u64,
    /// How long the broker has been running, less the times that it was frozen.
    /// Peers are not blamed for a silence that was our own.
    awake: Duration,
    ticked_at: Duration,
    beat_at: Duration,
    /// We are stopping, and our table says so.
    leaving: bool,
    pub(crate) outputs: Vec<MeshOutput>,
    pub(crate) news: VecDeque<MeshEvent>,
}

impl Mesh {
    pub fn new(me: BrokerId, network: String, now: Now) -> Self {
        Self {
            me,
            network,
            clock: Clock::new(now),
            book: Book::default(),
            peers: BTreeMap::new(),
            links: SlotMap::with_key(),
            detours: Detours::default(),
            announced: Vec::new(),
            last_serial: 0,
            version: 1,
            awake: Duration::ZERO,
            ticked_at: now.uptime,
            beat_at: Duration::ZERO,
            leaving: false,
            outputs: Vec::new(),
            news: VecDeque::new(),
        }
    }

    /// Keeps dialling these addresses whenever no linked broker is known to be there.
    pub fn name(&mut self, addresses: impl IntoIterator<Item = Address>) {
        addresses
            .into_iter()
            .for_each(|address| self.book.name(address));
        self.dial();
    }

    /// Takes a peer's or a directory's word for where brokers are.
    pub fn learn(&mut self, brokers: &Brokers) {
        for (id, address) in brokers {
            let is_known_better = self
                .book
                .broker_at(address)
                .is_some_and(|known| known == self.me || self.peers.contains_key(&known));
            if *id != self.me && !is_known_better {
                self.book.learn(address, *id, self.awake);
            }
        }
        self.dial();
    }

    /// Whether every known address has been tried, and every broker that answered, or that a
    /// detour leads to, is in sync.
    pub fn has_tried_all(&self) -> bool {
        let is_synced = |id| id == self.me || self.session(id).is_some_and(PeerSession::is_synced);
        self.book
            .entries()
            .all(|(_, entry)| entry.failure.is_some() || entry.broker.is_some_and(is_synced))
            && self.peers.keys().all(|&id| is_synced(id))
            && self.ways_round().all(|(_, far)| is_synced(far.id))
    }

    /// The peers that would take a client, with their counts of clients.
    pub fn serving_peers(&self) -> impl Iterator<Item = (BrokerId, &Address, u32)> {
        let serving = self.peers.iter().filter(|(_, peer)| {
            peer.link.is_some()
                && peer
                    .session
                    .as_ref()
                    .is_some_and(|session| session.is_synced() && !session.leaving)
        });
        serving.map(|(&id, peer)| (id, &peer.address, peer.clients))
    }

    /// The open link to a peer.
    pub fn link_to(&self, peer: BrokerId) -> Option<LinkId> {
        let id = self.peers.get(&peer)?.link?;
        self.links.get(id)?.is_open.then_some(id)
    }

    /// The peers with which there is a session, even if they are stopping.
    pub fn linked_peers(&self) -> impl Iterator<Item = (BrokerId, &Address)> {
        let linked = self.peers.iter().filter(|(_, peer)| peer.session.is_some());
        linked.map(|(&id, peer)| (id, &peer.address))
    }

    /// The same, for one who goes on to send them something.
    pub fn sessions(&self) -> impl Iterator<Item = BrokerId> + use<> {
        Vec::from_iter(self.linked_peers().map(|(id, _)| id)).into_iter()
    }

    /// Whether a lost peer is known to have ended, and so is not just cut off or frozen.
    pub fn has_ended(&self, peer: BrokerId) -> bool {
        self.book.is_gone(peer)
    }

    /// How many brokers this one knows of, itself included. An address that never answered is one.
    pub fn known_count(&self) -> usize {
        let entries = self.book.entries().map(|(_, entry)| entry);
        let ours = entries.filter(|entry| !matches!(entry.failure, Some(DialFailure::Foreign(_))));
        let (mut known, mut silent) = (BTreeSet::from([self.me]), 0);
        known.extend(self.peers.keys());
        for entry in ours {
            match entry.broker {
                Some(id) => _ = known.insert(id),
                None => silent += 1,
            }
        }
        known.len() + silent
    }

    /// The known addresses that have no peer, with why the last dial of each failed.
    pub fn unreachable(&self) -> Vec<(Address, DialFailure)> {
        let is_here = |id| id == self.me || self.peers.contains_key(&id);
        let absent = (self.book.entries()).filter(|(_, entry)| !entry.broker.is_some_and(is_here));
        (absent.filter_map(|(at, entry)| Some((at.clone(), entry.failure.clone()?)))).collect()
    }

    /// A stamp that is later than every claim that this broker has heard of.
    pub fn stamp(&mut self, now: Duration) -> Stamp {
        Stamp {
            time: self.clock.next(now),
            broker: self.me,
        }
    }

    pub fn observe(&mut self, stamp: Stamp, now: Duration) {
        self.clock.observe(stamp.time, now);
    }

    /// Whether we carry a detour between these two. It is never carried by another, so none can loop.
    pub fn relays_between(&self, ends: [BrokerId; 2]) -> bool {
        ends.iter().all(|end| {
            let peer = self.peers.get(end);
            peer.is_some_and(|peer| peer.session.is_some() && peer.last_via.is_none())
        })
    }

    /// The link to a peer, if it is open and in no doubt.
    fn sound_link(&self, peer: &Peer) -> Option<&LinkState> {
        let link = self.links.get(peer.link?)?;
        (link.is_open && !link.is_stale(peer.session.as_ref(), self.awake)).then_some(link)
    }

    /// The sound links to peers that are staying.
    fn lasting_links(&self) -> impl Iterator<Item = &LinkState> {
        let peers = self.peers.values().filter(|peer| {
            !peer.is_displaced && peer.session.as_ref().is_some_and(|it| !it.leaving)
        });
        peers.filter_map(|peer| self.sound_link(peer))
    }

    fn neighbours(&self) -> Vec<Neighbour> {
        let neighbour = |link: &LinkState| Neighbour {
            id: link.peer,
            address: link.address.clone(),
            via: link.via,
        };
        self.lasting_links().map(neighbour).collect()
    }

    /// Where a peer reaches this broker.
    pub fn own_address(&self) -> Option<&Address> {
        let mut all = self
            .lasting_links()
            .flat_map(|link| link.neighbours.iter().flatten());
        all.find(|it| it.id == self.me && !it.address.is_loopback())
            .map(|it| &it.address)
    }

    /// Every detour that could be taken: the peer that it passes through, and its far end.
    fn ways_round(&self) -> impl Iterator<Item = (BrokerId, &Neighbour)> {
        let direct = self.lasting_links().filter(|link| link.via.is_none());
        direct.flat_map(move |link| {
            (link.neighbours.iter().flatten())
                .filter(move |far| far.via.is_none() && far.id != self.me)
                .map(|far| (link.peer, far))
        })
    }

    fn brokers(&self) -> Brokers {
        self.serving_peers()
            .map(|(id, address, _)| (id, address.clone()))
            .collect()
    }

    fn session(&self, peer: BrokerId) -> Option<&PeerSession> {
        self.peers.get(&peer)?.session.as_ref()
    }

    fn session_mut(&mut self, peer: BrokerId) -> Option<&mut PeerSession> {
        self.peers.get_mut(&peer)?.session.as_mut()
    }
}
