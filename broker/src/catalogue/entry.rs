//! What all the tables together say of one id.

use std::sync::Arc;

use super::{Claim, Mention};
use crate::model::{BrokerId, Incarnation, Interest, Scope};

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

/// Who has an id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holder {
    Open,
    Claimed(Arc<Claim>),
}

impl Holder {
    /// The claim of a memory topic.
    pub fn stored(&self) -> Option<&Arc<Claim>> {
        match self {
            Self::Claimed(claim) if claim.memory.is_some() => Some(claim),
            _ => None,
        }
    }

    pub fn is_owned(&self) -> bool {
        matches!(self, Self::Claimed(claim) if claim.memory.is_none())
    }

    pub fn incarnation(&self) -> Incarnation {
        match self {
            Self::Open => Incarnation::OPEN,
            Self::Claimed(claim) => claim.stamp.incarnation(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    mentions: Vec<(BrokerId, Mention)>,
    /// Direct subscriptions, to any incarnation.
    pub demands: Vec<Demand>,
}

impl Entry {
    pub fn is_empty(&self) -> bool {
        self.mentions.is_empty() && self.demands.is_empty()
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

    /// The oldest claim that its owner has not replaced wins, and an open topic yields to any.
    pub fn holder(&self) -> Option<Holder> {
        let is_current = |claim: &&Arc<Claim>| !self.claims().any(|other| other.replaces(claim));
        if let Some(claim) = self
            .claims()
            .filter(is_current)
            .min_by_key(|claim| claim.stamp)
        {
            return Some(Holder::Claimed(claim.clone()));
        }
        let is_open =
            !self.mentions.is_empty() || self.demands_on(Incarnation::OPEN).next().is_some();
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
