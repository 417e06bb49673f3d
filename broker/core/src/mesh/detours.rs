//! Linking through a third broker, where two cannot reach each other.
//!
//! Brokers tell their peers whom they have sound links to. One that lacks a link that a peer has
//! dials through that peer, and goes on dialling directly until that works again.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::{info, warn};

use super::frames::{Control, Hello, Neighbour};
use super::{Errand, Link, LinkId, Mesh, Peer, Target};
use crate::model::BrokerId;

/// Direct dials have this long to themselves, so that a mere reset leads to no detour.
const HEAD_START: Duration = Duration::from_millis(500);
const DIAL_INTERVAL: Duration = Duration::from_millis(300);

/// The dials through others toward one broker.
#[derive(Debug)]
pub struct Search {
    due_at: Duration,
    /// The peers that reach it take turns.
    dials: usize,
}

impl Mesh {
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

    /// Whether we carry a detour between these two. It is never carried by another, so none can loop.
    pub fn relays_between(&self, ends: [BrokerId; 2]) -> bool {
        ends.iter().all(|end| {
            let peer = self.peers.get(end);
            peer.is_some_and(|peer| peer.session.is_some() && peer.last_via.is_none())
        })
    }

    /// Corrects the address in a hello, which its sender cannot know without a connection to us.
    fn located(&self, via: BrokerId, hello: Hello) -> Option<Hello> {
        let (_, far) = (self.detours()).find(|(relay, far)| (*relay, far.id) == (via, hello.id))?;
        let known = self.peers.get(&hello.id).map(|peer| &peer.address);
        let address = known.unwrap_or(&far.address).clone();
        Some(Hello { address, ..hello })
    }

    /// The link to a peer, if it is open and in no doubt.
    pub(super) fn sound_link(&self, peer: &Peer) -> Option<&Link> {
        let link = self.links.get(peer.link?)?;
        (link.is_open && !link.is_stale(peer.session.as_ref(), self.awake)).then_some(link)
    }

    /// The sound links to peers that are staying.
    fn lasting_links(&self) -> impl Iterator<Item = &Link> {
        let peers = self.peers.values().filter(|peer| {
            !peer.is_displaced && peer.session.as_ref().is_some_and(|it| !it.leaving)
        });
        peers.filter_map(|peer| self.sound_link(peer))
    }

    pub(super) fn neighbours(&self) -> Vec<Neighbour> {
        let neighbour = |link: &Link| Neighbour {
            id: link.peer,
            address: link.address.clone(),
            via: link.via,
        };
        self.lasting_links().map(neighbour).collect()
    }

    /// Every detour that could be taken: the peer that it passes through, and its far end.
    pub(super) fn detours(&self) -> impl Iterator<Item = (BrokerId, &Neighbour)> {
        let direct = self.lasting_links().filter(|link| link.via.is_none());
        direct.flat_map(move |link| {
            (link.neighbours.iter().flatten())
                .filter(move |far| far.via.is_none() && far.id != self.me)
                .map(|far| (link.peer, far))
        })
    }

    /// Tells the peers at once if our links have changed, since they keep a dead broker on our word.
    pub(super) fn announce(&mut self) {
        let neighbours = self.neighbours();
        if neighbours != self.announced {
            for peer in self.peers.keys().copied().collect::<Vec<_>>() {
                self.send_control(peer, Control::Neighbours(neighbours.clone()));
            }
            self.announced = neighbours;
        }
    }

    pub(super) fn dial_detours(&mut self) {
        let mut relays = BTreeMap::<_, Vec<_>>::new();
        for (via, far) in self.detours() {
            let peer = self.peers.get(&far.id);
            if peer.and_then(|peer| self.sound_link(peer)).is_none() {
                relays.entry(far.id).or_default().push(via);
            }
        }
        self.searches.retain(|peer, _| relays.contains_key(peer));
        for (peer, relays) in relays {
            let search = self.searches.entry(peer).or_insert(Search {
                due_at: self.awake + HEAD_START,
                dials: 0,
            });
            if self.awake >= search.due_at {
                let via = relays[search.dials % relays.len()];
                (search.due_at, search.dials) = (self.awake + DIAL_INTERVAL, search.dials + 1);
                self.last_serial += 1;
                let target = Target::Detour { peer, via };
                self.errands.push(Errand::Dial(target, self.last_serial));
            }
        }
    }

    /// Gives up the peers that refuse our dials, once no other reaches them either.
    pub(super) fn lose_refusing(&mut self) {
        let refusing = self.peers.iter().filter(|(_, peer)| peer.is_refusing);
        for broker in refusing.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.lose_if_gone(broker);
        }
    }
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
