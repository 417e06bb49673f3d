//! This broker's subscriptions, by sink and by what they select.

use std::collections::BTreeMap;

use slotmap::SlotMap;

use crate::model::{
    ClientId, Incarnation, Interest, Map, Now, Patterns, Scope, Selector, TopicId, insert_sorted,
    remove_sorted,
};

slotmap::new_key_type! {
    pub struct SubscriptionId;
}

#[derive(Debug)]
pub struct Subscription {
    pub interest: Interest,
    pub sink: ClientId,
    pub lossy: bool,
    pub skips_durable: bool,
    pub phase: Phase,
    pub asked_at: Now,
}

impl Subscription {
    pub fn has_started(&self) -> bool {
        !matches!(self.phase, Phase::Starting(_))
    }

    pub fn is_direct(&self) -> bool {
        self.interest.selector.scope != Scope::Pattern
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It entered our table at this version, which not every peer has applied. What the others send
    /// waits behind the reply, since their publishers count this subscription already.
    Starting(u64),
    Active,
    /// It left our table at this version, and gets what a peer sent before applying that.
    Leaving(u64),
}

#[derive(Debug, Default)]
pub struct Subscriptions {
    all: SlotMap<SubscriptionId, Subscription>,
    by_sink: BTreeMap<(ClientId, Interest), SubscriptionId>,
    by_topic: Map<TopicId, Vec<SubscriptionId>>,
    by_pattern: Patterns<SubscriptionId>,
}

impl Subscriptions {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: SubscriptionId) -> Option<&Subscription> {
        self.all.get(id)
    }

    pub fn find(&self, sink: ClientId, interest: &Interest) -> Option<SubscriptionId> {
        self.by_sink.get(&(sink, interest.clone())).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (SubscriptionId, &Subscription)> {
        self.all.iter()
    }

    /// A sink's subscriptions, in the order of their selectors' texts.
    pub fn of_sink(&self, sink: ClientId) -> impl Iterator<Item = (&Interest, SubscriptionId)> {
        self.from(sink, TopicId::default())
    }

    /// Those of them whose selector has this text.
    pub fn with_text(
        &self,
        sink: ClientId,
        text: &TopicId,
    ) -> impl Iterator<Item = (&Interest, SubscriptionId)> {
        (self.from(sink, text.clone())).take_while(|(it, _)| it.selector.text == *text)
    }

    fn from(
        &self,
        sink: ClientId,
        text: TopicId,
    ) -> impl Iterator<Item = (&Interest, SubscriptionId)> {
        let from = self.by_sink.range((sink, Interest::first_with(text))..);
        from.take_while(move |((owner, _), _)| *owner == sink)
            .map(|((_, interest), &id)| (interest, id))
    }

    /// Those that cover a topic, in any phase.
    pub fn covering(
        &self,
        id: &TopicId,
        incarnation: Incarnation,
    ) -> Vec<(SubscriptionId, &Subscription)> {
        let mut ids = self.by_topic.get(id).cloned().unwrap_or_default();
        self.by_pattern
            .matching(id.as_str(), |&found| ids.push(found));
        let found = ids
            .into_iter()
            .filter_map(|id| Some((id, self.all.get(id)?)));
        let scopes = [Scope::Pattern, Scope::Topic(incarnation)];
        found
            .filter(|(_, subscription)| scopes.contains(&subscription.interest.selector.scope))
            .collect()
    }

    pub(super) fn get_mut(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        self.all.get_mut(id)
    }

    pub(super) fn insert(&mut self, subscription: Subscription) -> SubscriptionId {
        let (sink, interest) = (subscription.sink, subscription.interest.clone());
        let id = self.all.insert(subscription);
        self.edit_index(&interest.selector, |list| insert_sorted(list, id));
        self.by_sink.insert((sink, interest), id);
        id
    }

    pub(super) fn remove(&mut self, id: SubscriptionId) -> Option<Subscription> {
        let subscription = self.all.remove(id)?;
        self.edit_index(&subscription.interest.selector, |list| {
            remove_sorted(list, &id)
        });
        self.by_sink
            .remove(&(subscription.sink, subscription.interest.clone()));
        Some(subscription)
    }

    fn edit_index(&mut self, selector: &Selector, change: impl FnOnce(&mut Vec<SubscriptionId>)) {
        if selector.scope == Scope::Pattern {
            return self.by_pattern.edit(selector.text.as_str(), change);
        }
        let list = self.by_topic.entry(selector.text.clone()).or_default();
        change(list);
        if list.is_empty() {
            self.by_topic.swap_remove(&selector.text);
        }
    }
}
