//! One broker's table, of which that broker is the only writer, and the changes that peers gossip.

use std::sync::Arc;

use crate::model::{Ending, Interest, Map, MemoryLimits, Stamp, Statement, Subject, TopicId};

/// A broker's hold on an id, for a topic that one of its clients owns or that it stores.
#[derive(Debug, PartialEq, Eq)]
pub struct Claim {
    pub stamp: Stamp,
    pub name: Arc<str>,
    pub publisher: Arc<str>,
    /// A hash of the owner's instance.
    pub owner: u64,
    /// Set for a memory topic, which has no owner.
    pub memory: Option<MemoryLimits>,
}

impl Claim {
    /// Of a memory topic's home.
    pub fn of_log(id: &TopicId, stamp: Stamp, limits: MemoryLimits) -> Arc<Self> {
        Arc::new(Self {
            stamp,
            name: id.to_name(),
            publisher: Arc::default(),
            owner: 0,
            memory: Some(limits),
        })
    }

    /// Whether the owner of `other` has since moved, and left that behind on a dead connection.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        let are_owned = self.memory.is_none() && other.memory.is_none();
        are_owned && self.owner == other.owner && self.stamp > other.stamp
    }
}

/// What one table says of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mention {
    /// With how many of the broker's clients publish on it.
    Claim(Arc<Claim>, u32),
    /// So many of the broker's clients publish on the open topic.
    Publishers(u32),
    /// So many publish on a memory topic held elsewhere, which is not open once its claim has gone.
    Producers(u32),
}

impl Mention {
    pub fn publishers(&self) -> u32 {
        let (Self::Claim(_, count) | Self::Publishers(count) | Self::Producers(count)) = self;
        *count
    }

    pub fn claim(&self) -> Option<&Arc<Claim>> {
        match self {
            Self::Claim(claim, _) => Some(claim),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Topic(TopicId, Mention),
    TopicEnded(TopicId, Ending),
    /// So many subscriptions have this interest; 0 removes it.
    Interest(Interest, u32),
    Definition(Statement),
}

impl Change {
    /// About how large this is on the wire.
    pub fn size(&self) -> usize {
        32 + match self {
            Self::Topic(id, Mention::Claim(claim, _)) => {
                id.as_str().len() + claim.name.len() + claim.publisher.len()
            }
            Self::Topic(id, _) | Self::TopicEnded(id, _) => id.as_str().len(),
            Self::Definition(statement) => statement.size(),
            Self::Interest(it, _) => {
                it.selector.text.as_str().len()
                    + it.filter.as_ref().map_or(0, |key| key.len())
                    + it.group.as_ref().map_or(0, |name| name.len())
                    + it.user.as_ref().map_or(0, |name| name.len())
            }
        }
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub topics: Map<TopicId, Mention>,
    pub interests: Map<Interest, u32>,
    pub definitions: Map<Subject, Statement>,
}

impl Table {
    /// The broker's claim to be the home of a memory topic with this id.
    pub fn log(&self, id: &[u8]) -> Option<&Arc<Claim>> {
        (self.topics.get(id)?.claim()).filter(|claim| claim.memory.is_some())
    }

    /// The changes that make this table from an empty one.
    pub fn as_changes(&self) -> impl Iterator<Item = Change> {
        let topics = (self.topics.iter()).map(|(id, it)| Change::Topic(id.clone(), it.clone()));
        let interests = (self.interests.iter()).map(|(it, &n)| Change::Interest(it.clone(), n));
        // First, so that no topic is seen without its attributes.
        let definitions = self.definitions.values().cloned().map(Change::Definition);
        definitions.chain(topics).chain(interests)
    }

    /// The changes that empty this table when its broker is lost, cheapest to apply first.
    pub fn undoing(&self) -> Vec<Change> {
        let (topics, interests) = (self.topics.keys().rev(), self.interests.keys().rev());
        let topics = topics.map(|id| Change::TopicEnded(id.clone(), Ending::BrokerLost));
        let interests = interests.map(|interest| Change::Interest(interest.clone(), 0));
        let definitions = self.definitions.values().rev();
        let definitions = definitions.map(|it| Change::Definition(it.removal()));
        definitions.chain(topics).chain(interests).collect()
    }

    pub(super) fn apply(&mut self, change: &Change) {
        match change {
            Change::Topic(id, mention) => _ = self.topics.insert(id.clone(), mention.clone()),
            Change::TopicEnded(id, _) => _ = self.topics.swap_remove(id),
            Change::Definition(it) if it.value.is_none() => {
                _ = self.definitions.swap_remove(&it.subject)
            }
            Change::Definition(it) => _ = self.definitions.insert(it.subject.clone(), it.clone()),
            Change::Interest(interest, 0) => _ = self.interests.swap_remove(interest),
            Change::Interest(interest, count) => {
                _ = self.interests.insert(interest.clone(), *count)
            }
        }
    }
}
