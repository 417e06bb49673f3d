//! A broker that takes no part in storage, as after its removal or while it waits to join, learns
//! the durable ids from its peers. It refuses them, since messages that it took for live ones would
//! never be stored.

use std::collections::{BTreeMap, BTreeSet};

use trefoil_core::model::{BrokerId, Set, TopicId};
use trefoil_core::node::Node;

use super::frames::StoredFrame;

/// So many ids go in one frame.
const FRAME_IDS: usize = 512;

#[derive(Debug, Default)]
pub struct Outsider {
    /// Why this broker is one.
    why: Option<String>,
    /// As each peer has named them. Those of a lost peer stand until another has spoken.
    ids: BTreeMap<BrokerId, Set<TopicId>>,
    /// The peers that are outsiders.
    peers: BTreeSet<BrokerId>,
}

impl Outsider {
    pub fn set(&mut self, node: &mut Node, why: Option<&str>) {
        if self.why.as_deref() == why {
            return;
        }
        if std::mem::replace(&mut self.why, why.map(str::to_owned)).is_none() {
            (node.mesh().sessions()).for_each(|peer| self.ask(node, peer));
        }
        self.ids.retain(|_, _| why.is_some());
        self.refuse_ids(node);
    }

    /// The answer comes ahead of the peer's confirmation of any later command.
    pub fn ask(&mut self, node: &mut Node, peer: BrokerId) {
        if self.why.is_some() {
            self.ids.remove(&peer);
            StoredFrame::Outsider.send(node, peer);
        }
    }

    pub fn learn(&mut self, node: &mut Node, peer: BrokerId, ids: Vec<TopicId>, exist: bool) {
        if self.why.is_some() {
            let known = self.ids.entry(peer).or_default();
            match exist {
                true => known.extend(ids),
                false => ids.iter().for_each(|id| _ = known.swap_remove(id)),
            }
            (self.ids).retain(|peer, _| node.mesh().sessions().any(|it| it == *peer));
            self.refuse_ids(node);
        }
    }

    fn refuse_ids(&self, node: &mut Node) {
        let all = self.ids.values().flatten().cloned().collect();
        node.set_unavailable(all, self.why.as_deref().unwrap_or_default());
    }

    pub fn add_peer(&mut self, node: &mut Node, peer: BrokerId) {
        self.peers.insert(peer);
        let all = node.catalogue().durable_topics().map(|it| it.id.clone());
        for some in all.collect::<Vec<_>>().chunks(FRAME_IDS) {
            StoredFrame::DurableIds(some.to_vec(), true).send(node, peer);
        }
    }

    pub fn forget_peer(&mut self, peer: BrokerId) {
        self.peers.remove(&peer);
    }

    /// Tells the peers that are outsiders of a durable topic that has come or gone.
    pub fn tell(&self, node: &mut Node, id: &TopicId, exists: bool) {
        for &peer in &self.peers {
            StoredFrame::DurableIds(vec![id.clone()], exists).send(node, peer);
        }
    }
}
