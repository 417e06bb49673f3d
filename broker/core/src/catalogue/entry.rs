//! What all the tables together say of one id.

use std::sync::Arc;

use super::{Claim, Mention};
use crate::model::{
    BrokerId, Capture, DurableSettings, Incarnation, Interest, Scope, StoredTopic, TopicId,
};

/// One broker's count of subscriptions with one interest.
#[derive(Debug)]
pub struct Demand {
    pub broker: BrokerId,
    pub interest: Interest,
    pub count: u32,
}

impl Demand {
    /// Puts this in a sorted list in place of its earlier count; 0 removes it.
    pub(super) fn set_in(self, list: &mut Vec<Self>) {
        let found = list.binary_search_by(|other| {
            (other.broker, &other.interest).cmp(&(self.broker, &self.interest))
        });
        match (found, self.count) {
            (Ok(position), 0) => drop(list.remove(position)),
            (Ok(position), _) => list[position] = self,
            (Err(_), 0) => {}
            (Err(position), _) => {
                list.reserve_exact(usize::from(list.is_empty()));
                list.insert(position, self);
            }
        }
    }
}

/// A durable topic. No table has it: each broker learns of it from its own store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Durable {
    pub incarnation: Incarnation,
    pub settings: DurableSettings,
    /// How many partitions it had before each growth.
    pub former_partitions: Vec<u32>,
    pub capture: Capture,
}

/// Who has an id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    Open,
    Claimed(Arc<Claim>),
    Durable(Arc<Durable>),
}

impl Holder {
    /// The claim of a memory topic.
    pub fn stored(&self) -> Option<&Arc<Claim>> {
        match self {
            Self::Claimed(claim) if claim.memory.is_some() => Some(claim),
            _ => None,
        }
    }

    /// The topic that this is under `id`, if it stores its messages.
    pub fn as_stored(&self, id: &TopicId) -> Option<StoredTopic> {
        match self {
            Self::Durable(it) => Some(StoredTopic {
                former_partitions: it.former_partitions.clone(),
                is_capturing: !it.capture.sources.is_empty(),
                ..StoredTopic::durable(id, it.incarnation, it.settings)
            }),
            _ => self
                .stored()
                .map(|_| StoredTopic::in_memory(id, self.incarnation())),
        }
    }

    pub fn is_durable(&self) -> bool {
        matches!(self, Self::Durable(_))
    }

    pub fn is_owned(&self) -> bool {
        matches!(self, Self::Claimed(claim) if claim.memory.is_none())
    }

    pub fn incarnation(&self) -> Incarnation {
        match self {
            Self::Open => Incarnation::OPEN,
            Self::Claimed(claim) => claim.stamp.incarnation(),
            Self::Durable(durable) => durable.incarnation,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct CatalogueEntry {
    mentions: Vec<(BrokerId, Mention)>,
    pub durable: Option<Arc<Durable>>,
    pub is_pinned: bool,
    /// Direct subscriptions, to any incarnation.
    pub demands: Vec<Demand>,
}

impl CatalogueEntry {
    pub fn is_empty(&self) -> bool {
        self.mentions.is_empty()
            && self.demands.is_empty()
            && self.durable.is_none()
            && !self.is_pinned
    }

    pub fn set_mention(&mut self, broker: BrokerId, mention: Option<&Mention>) {
        self.mentions.retain(|(other, _)| *other != broker);
        if let Some(mention) = mention {
            self.mentions.reserve_exact(1);
            self.mentions.push((broker, mention.clone()));
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.mentions
            .iter()
            .filter_map(|(_, mention)| mention.claim())
    }

    /// A durable topic wins, then the oldest claim that its owner has not replaced, then an open one.
    pub fn holder(&self) -> Option<Holder> {
        if let Some(durable) = &self.durable {
            return Some(Holder::Durable(durable.clone()));
        }
        let is_current = |claim: &&Arc<Claim>| !self.claims().any(|other| other.replaces(claim));
        if let Some(claim) = self
            .claims()
            .filter(is_current)
            .min_by_key(|claim| claim.stamp)
        {
            return Some(Holder::Claimed(claim.clone()));
        }
        let is_open = self.is_pinned
            || (self.mentions.iter()).any(|(_, it)| !matches!(it, Mention::Producers(_)))
            || self.demands_on(Incarnation::OPEN).next().is_some();
        is_open.then_some(Holder::Open)
    }

    pub fn demands_on(&self, incarnation: Incarnation) -> impl Iterator<Item = &Demand> {
        self.demands
            .iter()
            .filter(move |demand| demand.interest.selector.scope == Scope::Topic(incarnation))
    }

    pub fn publishers(&self) -> u32 {
        self.mentions
            .iter()
            .map(|(_, mention)| mention.publishers())
            .fold(0, u32::saturating_add)
    }
}
