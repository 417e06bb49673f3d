//! Which linked broker is which store, and so whose calls are taken.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tracing::error;

use super::high_water::HighWater;
use super::is_majority;
use super::wire::{self};
use crate::consensus::{Synced, Transport};
use crate::schema::{Card, Charter, Dismissal, Greeting, Layout};
use crate::{Host, Lane, PeerId, Peers, Pieces, RunningStore, StoreId, Unreachable};

pub struct Roster {
    pub host: Arc<dyn Host>,
    pub peers: watch::Receiver<Peers>,
    pub view: watch::Sender<Arc<View>>,
}

/// A linked broker that has said who it is.
#[derive(Clone)]
pub struct KnownPeer {
    pub peer: RunningStore,
    pub card: Card,
    sees_me_at: Arc<str>,
    /// It runs on an older copy of its folder.
    is_outdated: bool,
}

#[derive(Clone)]
pub struct View {
    pub me: Card,
    /// In the order in which they were first heard.
    pub others: Vec<KnownPeer>,
    /// The stores of this cluster that can be called.
    pub members_up: BTreeMap<StoreId, RunningStore>,
    /// Set once the cluster has no more use for this store.
    pub dismissal: Option<Dismissal>,
    pub high_water: HighWater,
    /// This store's write-ahead log.
    synced: Synced,
    layout: Layout,
}

impl Roster {
    pub fn new(host: Arc<dyn Host>) -> Self {
        let view = View {
            me: Card {
                started_ns: host.unix_ns(),
                ..Card::default()
            },
            others: Vec::new(),
            members_up: BTreeMap::new(),
            dismissal: None,
            high_water: HighWater::default(),
            synced: Synced::default(),
            layout: Layout::default(),
        };
        Self {
            peers: host.peers(),
            view: watch::Sender::new(Arc::new(view)),
            host,
        }
    }

    /// A snapshot and not a borrow, since a change that came between two borrows would wait for
    /// the first, and the second for it.
    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// `edit` answers whether there is news for those who watch.
    fn change(&self, edit: impl FnOnce(&mut View) -> bool) {
        self.view.send_if_modified(|view| edit(Arc::make_mut(view)));
    }

    /// This broker, at the address that the others know it by.
    pub fn me(&self) -> RunningStore {
        let mut me = self.peers.borrow().me.clone();
        if let Some(other) = self.view().others.first() {
            me.address = other.sees_me_at.clone();
        }
        me
    }

    /// The broker that runs a store of this cluster, which may be this one.
    pub fn peer_of(&self, store: StoreId) -> Option<RunningStore> {
        if self.view().me.store == store.0 {
            return Some(self.me());
        }
        self.view().members_up.get(&store).cloned()
    }

    /// This broker, and then the members that it can reach.
    pub fn reachable(&self) -> Vec<(StoreId, RunningStore)> {
        let view = self.view();
        let me = StoreId(view.me.store);
        let others = view
            .members_up
            .clone()
            .into_iter()
            .filter(|(store, _)| *store != me);
        [(me, self.me())].into_iter().chain(others).collect()
    }

    pub fn linked(&self, id: PeerId) -> Option<RunningStore> {
        let peers = self.peers.borrow();
        peers.linked.iter().find(|peer| peer.id == id).cloned()
    }

    pub fn edit_card(&self, edit: impl FnOnce(&mut Card)) {
        self.change(|view| {
            let before = view.me.clone();
            edit(&mut view.me);
            view.dismissal.take_if(|_| view.me.store != before.store);
            let is_new = view.me != before;
            view.me.serial += u64::from(is_new);
            view.find_members_up();
            is_new
        });
    }

    pub fn set_layout(&self, layout: &Layout) {
        self.change(|view| {
            let is_news = (view.layout.retired != layout.retired)
                || (view.layout.members != layout.members && !layout.retired.is_empty());
            view.layout = layout.clone();
            if layout.retired.contains(&view.me.store) {
                let why = match layout.replaced.contains(&view.me.store) {
                    true => Dismissal::Replaced,
                    false => Dismissal::Removed,
                };
                view.dismissal = view.dismissal.max(Some(why));
            }
            // Everybody is greeted again, which is how a retired store finds out.
            view.me.serial += u64::from(is_news);
            view.find_members_up();
            is_news
        });
    }

    /// From now on calls are stamped with how far this log is synced.
    pub fn stamp_with(&self, synced: Synced) {
        self.change(|view| {
            view.synced = synced;
            true
        });
    }

    pub fn forget_unlinked(&self) {
        let peers = self.peers.borrow().clone();
        self.change(|view| {
            let is_linked = |id| peers.linked.iter().any(|peer| peer.id == id);
            view.others.retain(|other| is_linked(other.peer.id));
            view.find_members_up();
            true
        });
    }

    pub fn greeting_for(&self, peer: &RunningStore) -> Greeting {
        let view = self.view();
        let other = view.others.iter().find(|other| other.peer.id == peer.id);
        let dismissal = other.and_then(|it| Some((it.card.store, view.dismissal_of(it)?)));
        Greeting {
            card: view.me.clone(),
            your_address: peer.address.to_string(),
            dismissed: dismissal.map(|(store, _)| store),
            dismissal: dismissal.map_or(0, |(_, why)| why.into()),
            enrol: false,
        }
    }

    pub fn hear(&self, peer: &RunningStore, greeting: Greeting) {
        self.change(|view| {
            // Those whom a recovery has left behind have no say.
            let is_behind = greeting
                .card
                .charter
                .as_ref()
                .zip(view.me.charter.as_ref())
                .is_some_and(|(theirs, ours)| theirs.revision() < ours.revision());
            if greeting.dismissed == Some(view.me.store) && !is_behind {
                view.dismissal = view.dismissal.max(Some(greeting.dismissal()));
            }
            let Greeting { card, .. } = greeting;
            let known = view.card_of(peer.id);
            if known.is_some_and(|known| known.serial > card.serial) {
                return true;
            }
            if known.is_none_or(|known| known.cluster() != card.cluster()) {
                report_rival(&view.me, &card, peer);
            }
            let is_ours = card.cluster().is_some() && card.cluster() == view.me.cluster();
            let heard = KnownPeer {
                is_outdated: is_ours && view.high_water.is_outdated(&card),
                peer: peer.clone(),
                card,
                sees_me_at: greeting.your_address.into(),
            };
            match view.others.iter_mut().find(|it| it.peer.id == peer.id) {
                Some(known) => *known = heard,
                None => view.others.push(heard),
            }
            if !view.me.is_out
                && view
                    .later_charter()
                    .is_some_and(|it| !it.has_survivor(view.me.store))
            {
                view.dismissal = view.dismissal.max(Some(Dismissal::Replaced));
            }
            view.find_members_up();
            true
        });
    }
}

/// Stores that founded together are not rivals for long: see [`View::never_had_majority`].
fn report_rival(me: &Card, other: &Card, peer: &RunningStore) {
    let (Some(ours), Some(theirs)) = (&me.charter, &other.charter) else {
        return;
    };
    let founders = ours.founders();
    let have_met = (theirs.founders().iter()).any(|store| founders.contains(store));
    if ours.cluster != theirs.cluster && !have_met && !me.is_out && !other.is_out {
        error!(
            "the broker at {} belongs to storage cluster {:016x} and this one to {:016x}; \
             storage clusters do not merge, so each keeps its own durable topics: \
             stop the brokers of one, empty their data folders and start them again",
            peer.address.escape_debug(),
            theirs.cluster,
            ours.cluster
        );
    }
}

impl View {
    pub fn card_of(&self, peer: PeerId) -> Option<&Card> {
        let found = self.others.iter().find(|other| other.peer.id == peer);
        found.map(|other| &other.card)
    }

    /// Says whether a message is from a member, and if so notes its stamp.
    pub fn vouch(&self, from: PeerId, stamp: Option<u64>) -> bool {
        let is_member = self.members_up.values().any(|member| member.id == from);
        if let Some((card, synced)) = self.card_of(from).zip(stamp).filter(|_| is_member) {
            self.high_water.note(card, synced);
        }
        is_member
    }

    fn dismissal_of(&self, other: &KnownPeer) -> Option<Dismissal> {
        let (store, layout) = (other.card.store, &self.layout);
        if layout.retired.contains(&store) {
            // Whatever became of this store, the cluster counts on its broker.
            let mut staying = layout.members.iter().filter(|member| !member.is_leaving);
            let is_awaited = staying.any(|member| *member.address == *other.peer.address);
            return Some(match is_awaited || layout.replaced.contains(&store) {
                true => Dismissal::Replaced,
                false => Dismissal::Removed,
            });
        }
        // While the original runs, its copy finds out by itself.
        let has_original = self.members_up.contains_key(&StoreId(store));
        (other.is_outdated && !has_original).then_some(Dismissal::Outdated)
    }

    /// This store and the members that are up.
    pub fn up(&self) -> BTreeSet<StoreId> {
        let members_up = self.members_up.keys().copied();
        members_up.chain([StoreId(self.me.store)]).collect()
    }

    pub fn can_lead(&self, store: StoreId) -> bool {
        let card = (self.members_up.get(&store)).and_then(|peer| self.card_of(peer.id));
        card.is_some_and(|card| card.can_lead)
    }

    /// The charter of each linked broker that takes part in a cluster.
    fn charters(&self) -> impl Iterator<Item = &Charter> {
        let cards = self.others.iter().map(|other| &other.card);
        cards.filter(|it| !it.is_out).flat_map(|it| &it.charter)
    }

    /// This cluster's, if it has been recovered since this store last heard.
    pub fn later_charter(&self) -> Option<&Charter> {
        let ours = self.me.charter.as_ref()?;
        let later = self
            .charters()
            .filter(|it| it.cluster == ours.cluster && it.revision() > ours.revision());
        later.max_by_key(|it| it.revision())
    }

    fn size_of(&self, cluster: u64) -> usize {
        self.charters().filter(|it| it.cluster == cluster).count()
    }

    /// The cluster for a dormant store to join: one that counts on it, or else the largest.
    pub fn invitation(&self) -> Option<&Charter> {
        let rank = |charter: &&Charter| {
            let is_founder = charter.layout.member(self.me.store).is_some();
            (
                is_founder,
                self.size_of(charter.cluster),
                charter.cluster,
                charter.revision(),
            )
        };
        (self.charters().filter(|it| !self.never_had_majority(it))).max_by_key(rank)
    }

    /// Whether the linked brokers of another cluster are at least as many as those of this one.
    pub fn has_rival(&self) -> bool {
        let mut viable = self.charters().filter(|it| !self.never_had_majority(it));
        let ours = self.me.cluster().map(|ours| self.size_of(ours));
        ours.is_some_and(|ours| viable.any(|it| self.size_of(it.cluster) > ours))
    }

    /// Whether so many founders went to other clusters that this one never had a majority. A store
    /// leaves a cluster with its id on this proof alone, so nothing was ever committed in it.
    pub fn never_had_majority(&self, charter: &Charter) -> bool {
        let is_elsewhere = |store: u64| {
            let mut cards = self.others.iter().map(|other| &other.card);
            cards.any(|card| {
                card.store == store && card.cluster().is_some_and(|id| id != charter.cluster)
            })
        };
        let founders = charter.founders();
        let left = founders.iter().filter(|&&store| !is_elsewhere(store));
        !is_majority(left.count(), founders.len())
    }

    /// A broker that has this store's id, and has been running for longer.
    pub fn original(&self, me: PeerId) -> Option<&RunningStore> {
        let is_original = |KnownPeer { peer, card, .. }: &&KnownPeer| {
            let is_older = (card.started_ns, peer.id) < (self.me.started_ns, me);
            card.store == self.me.store && !card.is_out && is_older
        };
        let found = self.others.iter().find(is_original);
        found.map(|other| &other.peer)
    }

    /// Of two brokers with one id the first keeps it, unless the second has taken its address.
    fn find_members_up(&mut self) {
        self.members_up.clear();
        for (place, other) in self.others.iter().enumerate() {
            let KnownPeer { peer, card, .. } = other;
            let mut later = self.others.iter().skip(place + 1);
            let version = |card: &Card| card.charter.as_ref().map(|it| (it.cluster, it.revision()));
            let is_member = version(card).is_some_and(|it| Some(it) == version(&self.me))
                && !(card.is_out || self.me.is_out || other.is_outdated)
                && card.store != self.me.store
                && !self.layout.retired.contains(&card.store)
                && later.all(|other| other.peer.address != peer.address);
            if is_member {
                let member = self.members_up.entry(StoreId(card.store));
                member.or_insert_with(|| peer.clone());
            }
        }
    }
}

impl Transport for Roster {
    fn call(
        &self,
        to: StoreId,
        lane: Lane,
        request: Pieces,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>> {
        let view = self.view();
        let (peer, synced) = (view.members_up.get(&to).map(|it| it.id), view.synced.get());
        let request = wire::stamp(synced, request);
        let call = peer.map(|peer| (peer, self.host.call(peer, lane, request)));
        let view = self.view.clone();
        Box::pin(async move {
            let (peer, answer) = call.ok_or(Unreachable)?;
            let mut answer = wire::accepted(answer.await)?;
            // A late answer must not count, since the store's next run was not measured against it.
            let is_member = view.borrow().vouch(peer, wire::unstamp(&mut answer));
            is_member.then_some(answer).ok_or(Unreachable)
        })
    }
}
