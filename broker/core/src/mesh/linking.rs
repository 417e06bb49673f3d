//! Dialling, choosing one link for each pair, and agreeing on the session that it carries.
//!
//! A wrong choice costs only another dial, because the session goes on over whichever link is left.

use std::collections::VecDeque;
use std::time::Duration;

use tracing::{debug, info, warn};
use trefoil_proto::address::Address;

use super::book::DialNeed;
use super::frames::{Brokers, Control, Hello, Open};
use super::{
    DialFailure, DialTarget, Lane, LinkId, LinkState, Mesh, MeshEvent, MeshOutput, Peer,
    PeerSession,
};
use crate::model::{BrokerId, Patterns};

impl Mesh {
    pub(super) fn dial(&mut self) {
        self.announce();
        if self.leaving {
            return;
        }
        let (me, peers, links, awake) = (&self.me, &self.peers, &self.links, &self.awake);
        let need = |id| match peers.get(&id) {
            _ if id == *me => DialNeed::None,
            None => DialNeed::Normal,
            Some(peer) => match peer.link.and_then(|link| links.get(link)) {
                Some(link) if link.is_stale(peer.session.as_ref(), *awake) => DialNeed::Urgent,
                Some(link) if link.via.is_some() => DialNeed::Normal,
                Some(_) => DialNeed::None,
                None => DialNeed::Urgent,
            },
        };
        let direct = self
            .book
            .due(*awake, need)
            .into_iter()
            .map(DialTarget::Address);
        let is_unlinked = |id| (peers.get(&id).and_then(|it| self.sound_link(it))).is_none();
        let ways = self.ways_round().map(|(via, far)| (via, far.id));
        let ways = ways.filter(|&(_, far)| is_unlinked(far)).collect();
        let detours = self.detours.due(ways, *awake).into_iter();
        for target in direct.chain(detours.map(|(via, peer)| DialTarget::Detour { peer, via })) {
            self.last_serial += 1;
            self.outputs
                .push(MeshOutput::Dial(target, self.last_serial));
        }
    }

    /// Tells the peers at once if our links have changed, since they keep a dead broker on our word.
    fn announce(&mut self) {
        let neighbours = self.neighbours();
        if neighbours != self.announced {
            for peer in self.peers.keys().copied().collect::<Vec<_>>() {
                self.send_control(peer, Control::Neighbours(neighbours.clone()));
            }
            self.announced = neighbours;
        }
    }

    pub fn dial_failed(&mut self, address: &Address, failure: DialFailure) {
        let is_news = self.book.fail(address, failure.clone());
        match failure {
            DialFailure::Foreign(network) if is_news => {
                warn!(
                    "not linking to {address}: its network is {network:?} and ours is {:?}",
                    self.network
                );
            }
            DialFailure::Untrusted(cause) if is_news => {
                warn!("cannot link to {address} ({cause:?}); still trying");
            }
            DialFailure::Refused if is_news => {
                info!("no broker at {address} for now; still trying")
            }
            DialFailure::Other(cause) if is_news => {
                info!("cannot reach a broker at {address} ({cause:?}); still trying")
            }
            _ => {}
        }
        if let Some(broker) = self.book.broker_at(address) {
            self.lose_if_gone(broker);
        }
    }

    /// Our dial of `address` with `serial` has been answered. `None` means that the link is not wanted.
    pub fn answered(
        &mut self,
        address: &Address,
        serial: u64,
        hello: Hello,
        now: Duration,
    ) -> Option<LinkId> {
        if hello.network != self.network {
            self.dial_failed(address, DialFailure::Foreign(hello.network));
            return None;
        }
        self.place(address, hello.id);
        self.take_answer(None, serial, hello, now)
    }

    /// Our dial through `via` with `serial` has been answered. `None` means that the link is not wanted.
    pub fn answered_via(
        &mut self,
        via: BrokerId,
        serial: u64,
        hello: Hello,
        now: Duration,
    ) -> Option<LinkId> {
        let hello = self.located(via, hello)?;
        self.take_answer(Some(via), serial, hello, now)
    }

    /// A broker has dialled us through `via`. `None` means that the link is not wanted.
    pub fn greeted_via(&mut self, via: BrokerId, hello: Hello) -> Option<LinkId> {
        let hello = self.located(via, hello)?;
        self.take_greeting(Some(via), hello)
    }

    /// Corrects the address in a hello, which its sender cannot know without a connection to us.
    fn located(&self, via: BrokerId, hello: Hello) -> Option<Hello> {
        let (_, far) =
            (self.ways_round()).find(|(relay, far)| (*relay, far.id) == (via, hello.id))?;
        let known = self.peers.get(&hello.id).map(|peer| &peer.address);
        let address = known.unwrap_or(&far.address).clone();
        Some(Hello { address, ..hello })
    }

    fn take_answer(
        &mut self,
        via: Option<BrokerId>,
        serial: u64,
        hello: Hello,
        now: Duration,
    ) -> Option<LinkId> {
        let has_good_link = self.peers.get(&hello.id).is_some_and(|peer| {
            let link = peer.link.and_then(|link| self.links.get(link));
            link.is_some_and(|link| {
                let is_way_back = link.via.is_some() && via.is_none();
                !is_way_back && !link.is_stale(peer.session.as_ref(), self.awake)
            })
        });
        if hello.id == self.me || has_good_link || self.leaving {
            return None;
        }
        let link = self.add_link(hello, via, self.me, serial);
        self.adopt(link, now);
        Some(link)
    }

    /// A broker has dialled us. `None` means that the link is not wanted.
    pub fn greeted(&mut self, hello: Hello) -> Option<LinkId> {
        self.take_greeting(None, hello)
    }

    fn take_greeting(&mut self, via: Option<BrokerId>, hello: Hello) -> Option<LinkId> {
        if hello.network != self.network || hello.id == self.me || self.leaving {
            return None;
        }
        let (dialler, serial) = (hello.id, hello.serial);
        Some(self.add_link(hello, via, dialler, serial))
    }

    /// The link that a control connection belongs to.
    pub fn find_link(&self, dialler: BrokerId, serial: u64) -> Option<LinkId> {
        self.links
            .iter()
            .find(|(_, link)| link.dialler == dialler && link.serial == serial)
            .map(|(id, _)| id)
    }

    fn add_link(
        &mut self,
        hello: Hello,
        via: Option<BrokerId>,
        dialler: BrokerId,
        serial: u64,
    ) -> LinkId {
        self.links.insert(LinkState {
            peer: hello.id,
            address: hello.address,
            via,
            dialler,
            serial,
            greeted_at: self.awake,
            heard_at: self.awake,
            is_open: false,
            open_to_send: None,
            control: VecDeque::new(),
            paused: Patterns::default(),
            neighbours: None,
        })
    }

    /// Records who is at an address, which may show that its last broker has gone.
    fn place(&mut self, address: &Address, broker: BrokerId) {
        let before = self.book.broker_at(address);
        self.book.learn(address, broker, self.awake);
        if let Some(before) = before.filter(|&before| before != broker) {
            if let Some(peer) = self.peers.get_mut(&before) {
                peer.is_displaced = self.book.is_gone(before);
            }
            self.lose_if_gone(before);
        }
    }

    /// Makes this the peer's one link, and says on it which session we hold.
    fn adopt(&mut self, id: LinkId, now: Duration) {
        let link = &self.links[id];
        let (broker, address, token) = (link.peer, link.address.clone(), link.token());
        if self.book.broker_at(&address) != Some(self.me) {
            self.place(&address, broker);
        }
        let (brokers, neighbours) = (self.brokers(), self.neighbours());
        let peer = self.peers.entry(broker).or_insert_with(|| Peer {
            address: address.clone(),
            link: None,
            last_token: None,
            session: None,
            heard_at: self.awake,
            clients: 0,
            is_displaced: false,
            is_refusing: false,
            last_via: None,
            messages: Default::default(),
            linked_to: Vec::new(),
        });
        (peer.address, peer.is_displaced, peer.is_refusing) = (address, false, false);
        self.links[id].open_to_send = Some(Open {
            session: peer.session.as_ref().map(|session| session.id),
            received: peer.session.as_ref().map_or(0, |session| session.received),
            replaces: peer.last_token.replace(token),
            time: self.clock.read(now),
            brokers,
            neighbours,
        });
        if let Some(old) = peer.link.replace(id) {
            self.remove_link(old);
        }
        self.outputs.push(MeshOutput::Write(id, Lane::Ordered));
    }

    /// Whether a link that the peer has dialled and opened takes the place of the one we have.
    fn prefers(&self, new: &LinkState, open: &Open) -> bool {
        let Some((peer, old)) = self
            .peers
            .get(&new.peer)
            .and_then(|peer| Some((peer, self.links.get(peer.link?)?)))
        else {
            return true;
        };
        if open.replaces == Some(old.token()) {
            return true;
        }
        if old.dialler == new.dialler {
            return new.serial > old.serial;
        }
        // An Open that a cut has held up knows nothing of a session that a detour has begun since.
        let is_current = !old.is_open || open.session == peer.session.as_ref().map(|it| it.id);
        (is_current && new.rank() < old.rank()) || old.is_stale(peer.session.as_ref(), self.awake)
    }

    pub(super) fn opened(&mut self, id: LinkId, open: Open, now: Duration) {
        let link = &self.links[id];
        let (broker, via, token) = (link.peer, link.via, link.token());
        if link.is_open || self.leaving || (link.dialler != self.me && !self.prefers(link, &open)) {
            return self.closed(id);
        }
        if link.dialler != self.me {
            self.adopt(id, now);
        }
        self.clock.observe(open.time, now);
        if via.is_none() {
            self.book.linked(broker);
        }
        let awake = self.awake;
        match self.session_mut(broker) {
            Some(session) if Some(session.id) == open.session => {
                session.rewind(open.received, awake);
                debug!("a new link carries the session with broker {broker}");
            }
            _ => {
                self.end_session(broker, "it had given this broker up");
                self.news.push_back(MeshEvent::Began(broker));
            }
        }
        if let Some(peer) = self.peers.get_mut(&broker) {
            peer.session
                .get_or_insert_with(|| PeerSession::new(token, awake));
            peer.heard_at = awake;
            peer.note_way(broker, via);
        }
        let link = &mut self.links[id];
        (link.is_open, link.heard_at) = (true, awake);
        link.neighbours.get_or_insert(open.neighbours);
        self.outputs.push(MeshOutput::Attach(id, broker));
        self.outputs.push(MeshOutput::Write(id, Lane::Ordered));
        self.send_control(broker, Control::Neighbours(self.neighbours()));
        self.news
            .extend([MeshEvent::Linked(broker), MeshEvent::Room(broker)]);
        self.learn_from(id, &open.brokers);
    }

    /// A peer's addresses may be relative to its machine, which only a direct link shows.
    pub(super) fn learn_from(&mut self, id: LinkId, brokers: &Brokers) {
        match self.links.get(id).and_then(|link| link.via) {
            None => self.learn(brokers),
            Some(_) => self.dial(),
        }
    }

    /// A connection of the link has ended, or is to be ended.
    pub fn closed(&mut self, id: LinkId) {
        let Some(broker) = self.remove_link(id) else {
            return;
        };
        if let Some(peer) = self
            .peers
            .get_mut(&broker)
            .filter(|peer| peer.link == Some(id))
        {
            peer.link = None;
            if peer.session.as_ref().is_none_or(|session| session.leaving) {
                self.lose(broker, "it has stopped");
            } else if peer.is_displaced {
                self.lose_if_gone(broker);
            }
            self.dial();
        }
    }

    pub(super) fn remove_link(&mut self, id: LinkId) -> Option<BrokerId> {
        let link = self.links.remove(id)?;
        self.outputs.push(MeshOutput::Close(id));
        self.news.push_back(MeshEvent::Room(link.peer));
        Some(link.peer)
    }
}
