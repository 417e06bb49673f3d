//! Which of this broker's clients own or have declared which topics.

use std::collections::BTreeMap;

use crate::model::{
    ClientId, Incarnation, Map, Selector, Set, TopicId, insert_sorted, remove_sorted,
};

#[derive(Debug)]
pub struct DeclaredTopic {
    pub incarnation: Incarnation,
    /// Whether the client has been told that it has the topic.
    pub confirmed: bool,
    /// The count of subscribers that it was last told, if it watches that.
    pub told: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Publications {
    by_client: BTreeMap<(ClientId, TopicId), DeclaredTopic>,
    by_topic: Map<TopicId, Vec<ClientId>>,
    watched: Set<TopicId>,
    /// Watched topics whose counts may have changed.
    pub stirred: Set<TopicId>,
}

impl Publications {
    pub fn get(&self, client: ClientId, id: &TopicId) -> Option<&DeclaredTopic> {
        self.by_client.get(&(client, id.clone()))
    }

    pub fn get_mut(&mut self, client: ClientId, id: &TopicId) -> Option<&mut DeclaredTopic> {
        self.by_client.get_mut(&(client, id.clone()))
    }

    pub fn of_client(&self, client: ClientId) -> impl Iterator<Item = &TopicId> {
        let from = self.by_client.range((client, TopicId::default())..);
        from.take_while(move |((other, _), _)| *other == client)
            .map(|((_, id), _)| id)
    }

    pub fn publishers(&self, id: &TopicId) -> &[ClientId] {
        self.by_topic.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn insert(&mut self, client: ClientId, id: &TopicId, incarnation: Incarnation) {
        let publication = DeclaredTopic {
            incarnation,
            confirmed: false,
            told: None,
        };
        self.by_client.insert((client, id.clone()), publication);
        insert_sorted(self.by_topic.entry(id.clone()).or_default(), client);
    }

    pub fn remove(&mut self, client: ClientId, id: &TopicId) -> Option<DeclaredTopic> {
        let publication = self.by_client.remove(&(client, id.clone()))?;
        let publishers = self.by_topic.get_mut(id)?;
        remove_sorted(publishers, &client);
        if publishers.is_empty() {
            self.by_topic.swap_remove(id);
            self.watched.swap_remove(id);
        }
        Some(publication)
    }

    /// The client has been told that it has the topic, and of this many subscribers.
    pub fn confirm(&mut self, client: ClientId, id: &TopicId, subscribers: u32, watch: bool) {
        let Some(publication) = self.get_mut(client, id) else {
            return;
        };
        publication.confirmed = true;
        if watch || publication.told.is_some() {
            publication.told = Some(subscribers);
            self.watched.insert(id.clone());
        }
    }

    /// The subscriptions with this selector have changed in number.
    pub fn stir(&mut self, selector: &Selector) {
        if self.watched.contains(&selector.text) {
            self.stirred.insert(selector.text.clone());
        } else if !self.watched.is_empty() && selector.text.is_pattern() {
            let matching = self.watched.iter().filter(|id| selector.text.matches(id));
            self.stirred.extend(matching.cloned());
        }
    }
}
