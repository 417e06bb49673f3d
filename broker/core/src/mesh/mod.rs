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
mod roll;
mod session;
pub mod status;
mod traffic;
pub mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use book::Book;
pub use book::Failure;
use clock::Clock;
use detours::Search;
use frames::{Brokers, Messages, Neighbour};
pub use parting::Parting;
pub use peer::LinkId;
use peer::{Link, Peer};
use session::Session;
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
pub enum Target {
    /// Whoever listens there.
    Address(Address),
    /// `peer`, through a broker that is linked to both.
    Detour { peer: BrokerId, via: BrokerId },
}

/// What the mesh asks of the edge.
#[derive(Debug)]
pub enum Errand {
    /// Dial, and say hello with this serial.
    Dial(Target, u64),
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
pub enum News {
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
    links: SlotMap<LinkId, Link>,
    /// For each broker that a peer has a sound link to, while we have none.
    searches: BTreeMap<BrokerId, Search>,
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
    /// Ours, for the next heartbeat.
    pub messages: Messages,
    pub errands: Vec<Errand>,
    pub news: Vec<News>,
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
            searches: BTreeMap::new(),
            announced: Vec::new(),
            last_serial: 0,
            version: 1,
            awake: Duration::ZERO,
            ticked_at: now.uptime,
            beat_at: Duration::ZERO,
            leaving: false,
            messages: Messages::default(),
            errands: Vec::new(),
            news: Vec::new(),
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
        let is_synced = |id| id == self.me || self.session(id).is_some_and(Session::is_synced);
        self.book
            .entries()
            .all(|(_, entry)| entry.failure.is_some() || entry.broker.is_some_and(is_synced))
            && self.peers.keys().all(|&id| is_synced(id))
            && self.detours().all(|(_, far)| is_synced(far.id))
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

    fn brokers(&self) -> Brokers {
        self.serving_peers()
            .map(|(id, address, _)| (id, address.clone()))
            .collect()
    }

    fn session(&self, peer: BrokerId) -> Option<&Session> {
        self.peers.get(&peer)?.session.as_ref()
    }

    fn session_mut(&mut self, peer: BrokerId) -> Option<&mut Session> {
        self.peers.get_mut(&peer)?.session.as_mut()
    }
}
