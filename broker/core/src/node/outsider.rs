//! A broker that takes no part in storage, as after its removal or while it waits to join, learns
//! the durable ids from its peers. It refuses them, since messages that it took for live ones would never be stored.

use std::collections::{BTreeMap, BTreeSet};

use super::Node;
use crate::catalogue::Catalogue;
use crate::mesh::frames::{DurableIds, Frame};
use crate::model::{BrokerId, NoticeKind, Patterns, Refusal, Set, TopicId};

/// So many ids go in one frame.
const FRAME_IDS: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Outsider {
    /// Why this broker is one.
    why: Option<String>,
    /// By each peer's word. That of a lost peer stands until another has spoken.
    ids: BTreeMap<BrokerId, Set<TopicId>>,
    /// The peers that are.
    others: BTreeSet<BrokerId>,
}

impl Outsider {
    pub fn check(&self, id: &TopicId, catalogue: &Catalogue) -> Result<(), Refusal> {
        match &self.why {
            Some(why)
                if self.ids.values().any(|ids| ids.contains(id))
                    && catalogue.durable(id.as_bytes()).is_none() =>
            {
                Err(Refusal::Unavailable(format!(
                    "topic {id:?} is durable, but {why}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether a pattern covers a durable topic, whose messages never come to this broker.
    pub fn lacks(&self, pattern: &TopicId, catalogue: &Catalogue) -> bool {
        let mut all = self.ids.values().flatten().peekable();
        all.peek().is_some() && {
            let pattern = Patterns::of(pattern.as_str());
            all.any(|id| pattern.matches(id.as_str()) && catalogue.durable(id.as_bytes()).is_none())
        }
    }
}

impl Node {
    pub(super) fn set_outsider(&mut self, why: Option<&str>) {
        let is_new = self.outsider.why.is_none();
        self.outsider.why = why.map(str::to_owned);
        if why.is_none() {
            self.outsider.ids.clear();
        } else if is_new {
            let peers: Vec<_> = self.mesh.queued().map(|(peer, _)| peer).collect();
            (peers.into_iter()).for_each(|peer| self.ask_for_durable_ids(peer));
        }
    }

    /// The answer comes ahead of the peer's confirmation of any later command.
    pub(super) fn ask_for_durable_ids(&mut self, peer: BrokerId) {
        if self.outsider.why.is_some() {
            self.outsider.ids.remove(&peer);
            self.mesh.send(peer, Frame::Outsider);
        }
    }

    pub(super) fn add_outsider(&mut self, peer: BrokerId) {
        self.outsider.others.insert(peer);
        let all = self.catalogue.durable_topics().map(|it| it.id.clone());
        for some in all.collect::<Vec<_>>().chunks(FRAME_IDS) {
            let (ids, exist) = (some.to_vec(), true);
            (self.mesh).send(peer, Frame::DurableIds(DurableIds { ids, exist }));
        }
    }

    pub(super) fn drop_outsider(&mut self, peer: BrokerId) {
        self.outsider.others.remove(&peer);
    }

    pub(super) fn tell_outsiders(&mut self, id: &TopicId, exist: bool) {
        for &peer in &self.outsider.others {
            let ids = vec![id.clone()];
            (self.mesh).send(peer, Frame::DurableIds(DurableIds { ids, exist }));
        }
    }

    pub(super) fn learn_durable_ids(&mut self, peer: BrokerId, news: DurableIds) {
        if self.outsider.why.is_none() {
            return;
        }
        let linked: BTreeSet<_> = self.mesh.queued().map(|(peer, _)| peer).collect();
        let (all, mut fresh) = (&mut self.outsider.ids, Patterns::default());
        for id in &news.ids {
            if news.exist && !all.values().any(|ids| ids.contains(id)) {
                // One that is still listed here tells its own subscribers when it goes.
                if self.catalogue.durable(id.as_bytes()).is_none() {
                    fresh.edit(id.as_str(), |list| list.push(()));
                }
                self.router.forget_route(id);
            }
            match news.exist {
                true => all.entry(peer).or_default().insert(id.clone()),
                false => all.entry(peer).or_default().swap_remove(id),
            };
        }
        all.retain(|peer, _| linked.contains(peer));
        self.tell_each(|_, _, it| {
            let mut kind = None;
            fresh.overlapping(it.interest.selector.text.as_str(), |()| {
                kind = Some(NoticeKind::Missed(0));
            });
            kind
        });
    }
}
