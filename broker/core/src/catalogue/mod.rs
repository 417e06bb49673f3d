//! Every broker's topics and interests, and the one view of the network that follows from them.
//!
//! The view depends only on the tables, not on the order in which their changes came, so brokers
//! that hold the same tables agree.

mod definitions;
mod entry;
mod readers;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use definitions::Definitions;
pub use definitions::Keeper;
use entry::CatalogueEntry;
pub use entry::{Demand, Durable, Holder};
use readers::Makers;
pub use table::{Change, Claim, Mention, Table};

use crate::model::wildcards::search;
use crate::model::{
    BrokerId, Ending, Incarnation, Map, Patterns, Principal, Refusal, Scope, Set, StoredTopic,
    TopicId, TopicInfo,
};

/// A topic that has lost its id, by ending or to another.
#[derive(Debug)]
pub struct Ended {
    pub id: TopicId,
    pub holder: Holder,
    pub ending: Ending,
}

#[derive(Debug, Default)]
pub struct Catalogue {
    tables: BTreeMap<BrokerId, Table>,
    entries: Map<TopicId, CatalogueEntry>,
    patterns: Patterns<Demand>,
    /// The holders whose name is not their id.
    names: BTreeSet<(Arc<str>, TopicId)>,
    durable: BTreeMap<TopicId, StoredTopic>,
    definitions: Definitions,
    /// A broker without users has none.
    makers: Option<Makers>,
    /// The ids that are durable at other brokers, and why they cannot be stored from here.
    unavailable: (Set<TopicId>, String),
    changes: u64,
}

impl Catalogue {
    /// Applies a change of `broker`'s table.
    pub fn apply(&mut self, broker: BrokerId, change: &Change) -> Option<Ended> {
        self.changes += 1;
        self.tables.entry(broker).or_default().apply(change);
        match change {
            Change::Topic(id, mention) => self.edit(id, Ending::IdConflict, |entry| {
                entry.set_mention(broker, Some(mention))
            }),
            Change::TopicEnded(id, ending) => {
                self.edit(id, *ending, |entry| entry.set_mention(broker, None))
            }
            Change::Definition(statement) => self.define(Keeper::Broker(broker), statement),
            Change::Interest(interest, count) => {
                let text = &interest.selector.text;
                let demand = Demand {
                    broker,
                    interest: interest.clone(),
                    count: *count,
                };
                if interest.selector.scope == Scope::Pattern {
                    self.patterns
                        .edit(text.as_str(), |list| demand.set_in(list));
                    return None;
                }
                self.edit(text, Ending::IdConflict, |entry| {
                    demand.set_in(&mut entry.demands)
                })
            }
        }
    }

    /// Adds, alters or removes a durable topic.
    pub fn set_durable(&mut self, id: &TopicId, durable: Option<Durable>) -> Option<Ended> {
        self.changes += 1;
        let is_free = self.durable.remove(id).is_none();
        let ending = if is_free {
            Ending::IdConflict
        } else {
            Ending::Deleted
        };
        let ended = self.edit(id, ending, |entry| entry.durable = durable.map(Arc::new));
        let topic = self.stored(id).filter(|topic| topic.is_durable);
        let is_altered = |it: &Ended| {
            it.holder
                .as_stored(id)
                .is_some_and(|old| Some(&old) == topic.as_ref())
        };
        let ended = ended.filter(|it| !is_altered(it));
        self.durable.extend(topic.map(|topic| (id.clone(), topic)));
        ended
    }

    pub fn durable(&self, id: &[u8]) -> Option<StoredTopic> {
        self.durable.get(id).cloned()
    }

    pub fn durable_topics(&self) -> impl Iterator<Item = &StoredTopic> {
        self.durable.values()
    }

    pub fn durable_matching<'a>(
        &'a self,
        pattern: &'a TopicId,
    ) -> impl Iterator<Item = &'a StoredTopic> {
        search(pattern.as_str(), &self.durable, None).filter_map(|(_, topic)| topic)
    }

    /// Answers with those that are newly unavailable.
    pub fn set_unavailable(&mut self, ids: Set<TopicId>, why: &str) -> Vec<TopicId> {
        let (old, _) = std::mem::replace(&mut self.unavailable, (ids, why.to_owned()));
        (self.unavailable().filter(|id| !old.contains(*id)).cloned()).collect()
    }

    /// One that is still listed here tells its own subscribers when it goes.
    fn unavailable(&self) -> impl Iterator<Item = &TopicId> {
        (self.unavailable.0.iter()).filter(|id| !self.durable.contains_key(*id))
    }

    pub fn check_available(&self, id: &TopicId) -> Result<(), Refusal> {
        let (ids, why) = &self.unavailable;
        match ids.contains(id) && !self.durable.contains_key(id) {
            true => Err(Refusal::Unavailable(format!(
                "topic {id:?} is durable, but {why}"
            ))),
            false => Ok(()),
        }
    }

    /// Whether a pattern covers a topic whose messages never come to this broker.
    pub fn covers_unavailable(&self, pattern: &TopicId) -> bool {
        self.unavailable().any(|id| pattern.matches(id))
    }

    /// Refuses so many `more` topics beyond `limit`.
    pub fn check_topic_room(&self, more: usize, limit: usize) -> Result<(), Refusal> {
        Refusal::check_room(self.id_count(), more, limit, "topics", "--max-topics")
    }

    /// The memory topic or durable topic that holds the id.
    pub fn stored(&self, id: &TopicId) -> Option<StoredTopic> {
        self.holder(id)?.as_stored(id)
    }

    fn edit(
        &mut self,
        id: &TopicId,
        ending: Ending,
        change: impl FnOnce(&mut CatalogueEntry),
    ) -> Option<Ended> {
        let entry = self.entries.entry(id.clone()).or_default();
        let before = entry.holder();
        change(entry);
        let after = entry.holder();
        if entry.is_empty() {
            self.entries.swap_remove(id);
        }
        if before == after {
            return None;
        }
        if let Some(Holder::Claimed(claim)) = &before {
            self.names.remove(&(claim.name.clone(), id.clone()));
        }
        if let Some(Holder::Claimed(claim)) = &after
            && *claim.name != *id.as_str()
        {
            self.names.insert((claim.name.clone(), id.clone()));
        }
        // An open topic that merely fades has nobody left to tell.
        let holder = before.filter(|holder| *holder != Holder::Open || after.is_some())?;
        let ending = match (&holder, &after) {
            (Holder::Claimed(old), Some(Holder::Claimed(new))) if new.replaces(old) => {
                // An owner that has moved may be heard of before its old broker is given up.
                match new.stamp.broker == old.stamp.broker {
                    true => Ending::PublisherReplaced,
                    false => Ending::BrokerLost,
                }
            }
            _ => ending,
        };
        Some(Ended {
            id: id.clone(),
            holder,
            ending,
        })
    }

    pub fn table(&self, broker: BrokerId) -> Option<&Table> {
        self.tables.get(&broker)
    }

    /// Frees a table that has been emptied.
    pub fn forget(&mut self, broker: BrokerId) {
        self.tables.remove(&broker);
    }

    /// Rises with every change.
    pub fn generation(&self) -> u64 {
        self.changes
    }

    /// How many ids the tables mention.
    pub fn id_count(&self) -> usize {
        self.entries.len()
    }

    pub fn holder(&self, id: &TopicId) -> Option<Holder> {
        let held = self.entries.get(id).and_then(CatalogueEntry::holder);
        let is_built_in = || [TopicId::metrics(), TopicId::meta()].contains(id);
        held.or_else(|| (id.is_reserved() && is_built_in()).then_some(Holder::Open))
    }

    /// The claim with this incarnation, whether or not it holds the id.
    pub fn claim(&self, id: &TopicId, incarnation: Incarnation) -> Option<&Arc<Claim>> {
        self.entries
            .get(id)?
            .claims()
            .find(|claim| claim.stamp.incarnation() == incarnation)
    }

    pub fn describe(&self, id: &TopicId) -> Option<TopicInfo> {
        Some(self.describe_as(id, &self.holder(id)?))
    }

    /// Describes the topic with this id, or else the id alone, which may be a pattern.
    pub fn describe_or_bare(&self, id: &TopicId) -> TopicInfo {
        self.describe(id)
            .unwrap_or_else(|| TopicInfo::bare(id.clone()))
    }

    pub fn describe_all<'a>(&self, ids: impl IntoIterator<Item = &'a TopicId>) -> Vec<TopicInfo> {
        (ids.into_iter().map(|id| self.describe_or_bare(id))).collect()
    }

    /// The topics that a principal may know of, in no order, without the broker's own.
    pub fn list(&self, principal: &Principal) -> Vec<TopicInfo> {
        let topics = self.topics().filter(|(id, _)| principal.may_list(id));
        (topics.map(|(id, holder)| self.describe_as(id, &holder))).collect()
    }

    pub fn describe_as(&self, id: &TopicId, holder: &Holder) -> TopicInfo {
        let mut topic = TopicInfo::bare(id.clone());
        topic.subscribers = self.subscribers(id, holder.incarnation());
        match holder {
            Holder::Open => {}
            Holder::Durable(durable) => {
                (topic.durable, topic.capture) =
                    (Some(durable.settings), durable.capture.sources.clone())
            }
            Holder::Claimed(claim) => {
                topic.publisher = holder.is_owned().then(|| claim.publisher.clone());
                (topic.name, topic.owner) = (claim.name.clone(), claim.owner);
                topic.memory = claim.memory;
            }
        }
        topic
    }

    /// Visits every broker's interests that cover a topic.
    pub fn demands<'a>(
        &'a self,
        id: &TopicId,
        incarnation: Incarnation,
        mut visit: impl FnMut(&'a Demand),
    ) {
        if let Some(entry) = self.entries.get(id) {
            entry.demands_on(incarnation).for_each(&mut visit);
        }
        self.patterns.matching(id.as_str(), visit);
    }

    fn subscribers(&self, id: &TopicId, incarnation: Incarnation) -> u32 {
        let mut count = 0u32;
        self.demands(id, incarnation, |demand| {
            count = count.saturating_add(demand.count)
        });
        count
    }

    /// The ids of the topics with this name.
    pub fn named(&self, name: &str) -> Vec<TopicId> {
        let others = self.names.range((Arc::from(name), TopicId::default())..);
        let others = others
            .take_while(|(other, _)| **other == *name)
            .map(|(_, id)| id.clone());
        let own = TopicId::plain(name.as_bytes())
            .ok()
            .and_then(|id| self.describe(&id));
        let own = own.filter(|topic| *topic.name == *name).map(|it| it.id);
        own.into_iter().chain(others).collect()
    }

    /// Every topic but the broker's own, in no particular order.
    pub fn topics(&self) -> impl Iterator<Item = (&TopicId, Holder)> {
        self.topics_in(0..self.id_count())
    }

    /// Those at some of the positions below [`Self::id_count`].
    pub fn topics_in(&self, slice: Range<usize>) -> impl Iterator<Item = (&TopicId, Holder)> {
        let entries = self.entries.get_range(slice).unwrap_or_default();
        let listed = entries.iter().filter(|(id, _)| !id.is_reserved());
        listed.filter_map(|(id, entry)| Some((id, entry.holder()?)))
    }

    /// The broker's own ids, in no particular order.
    pub fn reserved_ids(&self) -> impl Iterator<Item = &TopicId> {
        self.entries.keys().filter(|id| id.is_reserved())
    }

    /// Each listed topic's counts of subscribers and of publishers.
    pub fn fans(&self) -> impl Iterator<Item = (u32, u32)> {
        self.fans_in(0..self.id_count())
    }

    pub fn fans_in(&self, slice: Range<usize>) -> impl Iterator<Item = (u32, u32)> {
        self.topics_in(slice).map(|(id, holder)| {
            (
                self.subscribers(id, holder.incarnation()),
                self.publishers(id),
            )
        })
    }

    /// How many clients in the network own or have declared the id.
    pub fn publishers(&self, id: &TopicId) -> u32 {
        self.entries.get(id).map_or(0, CatalogueEntry::publishers)
    }
}
