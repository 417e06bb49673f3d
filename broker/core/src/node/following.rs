//! Which of this broker's subscriptions follow which durable topics, and where they begin.

use super::Node;
use super::pending::Subscribed;
use super::tails::{Cursor, Follower, Reader};
use crate::model::{Map, NoticeKind, Patterns, Scope, Set, StoredTopic, TopicId};
use crate::router::SubscriptionId;

/// How far the clock of a new topic's leader may be behind ours without a pattern missing a message.
const SKEW_NS: i64 = 250_000_000;

impl Node {
    /// Each of these subscriptions, with each durable topic that it covers.
    fn covered(&self, ids: &[SubscriptionId]) -> Vec<(SubscriptionId, StoredTopic)> {
        let (mut found, mut patterns) = (Vec::new(), Patterns::default());
        if self.catalogue.durable_topics().next().is_none() {
            return found;
        }
        for &id in ids {
            let Some(subscription) = self.router.subscriptions().get(id) else {
                continue;
            };
            let selector = &subscription.interest.selector;
            if selector.text.is_pattern() {
                patterns.edit(selector.text.as_str(), |list| list.push(id));
            } else if let Some(topic) = self.catalogue.durable(selector.text.as_bytes())
                && [Scope::Pattern, Scope::Topic(topic.incarnation)].contains(&selector.scope)
            {
                found.push((id, topic));
            }
        }
        if !patterns.is_empty() {
            for topic in self.catalogue.durable_topics() {
                patterns.matching(topic.id.as_str(), |&id| found.push((id, topic.clone())));
            }
        }
        found
    }

    fn reader_of(&self, id: SubscriptionId, topic: &TopicId) -> Option<Reader> {
        let subscription = self.router.subscriptions().get(id)?;
        let interest = &subscription.interest;
        Some(match &interest.group {
            Some(name) => Reader::Group(topic.clone(), name.clone(), interest.filter.clone()),
            None => Reader::Client(subscription.sink),
        })
    }

    /// The durable topics whose ends must be known before a command's subscriptions can begin.
    pub(super) fn unlocated(&self, subscribed: &Subscribed) -> Vec<StoredTopic> {
        if subscribed.from_oldest {
            return Vec::new();
        }
        let covered = self.covered(&subscribed.fresh).into_iter();
        let topics: Set<_> = covered.map(|(_, topic)| topic).collect();
        topics.into_iter().collect()
    }

    /// A command's subscriptions have been granted.
    pub(super) fn start_following(&mut self, subscribed: &Subscribed) {
        for (id, topic) in self.covered(&subscribed.fresh) {
            let everywhere = |cursor| vec![cursor; topic.partitions as usize];
            let cursors = match subscribed.starts.get(&topic) {
                Some(cursors) => cursors.clone(),
                None if subscribed.from_oldest => everywhere(Cursor::Earliest),
                None => everywhere(Cursor::Time(subscribed.since_ns - SKEW_NS)),
            };
            self.follow(id, &topic, cursors, subscribed.from_oldest);
        }
    }

    /// The topic may be old, and new only to a broker that is catching up, so patterns take it up
    /// at the time at which they began.
    pub(super) fn follow_new_topic(&mut self, topic: &StoredTopic) {
        let covering = (self.router.subscriptions()).covering(&topic.id, topic.incarnation);
        let started = covering.into_iter().filter(|(_, it)| it.has_started());
        let mut started: Vec<_> = started.map(|(id, it)| (it.since_ns, id)).collect();
        started.sort_unstable();
        let latest_ns = self.clock.unix_ns - SKEW_NS;
        for (since_ns, id) in started {
            let cursors = vec![Cursor::Time(since_ns.min(latest_ns)); topic.partitions as usize];
            self.follow(id, topic, cursors, false);
        }
    }

    /// A reader that follows the topic already goes on from where it is, unless it `rewinds`.
    fn follow(
        &mut self,
        id: SubscriptionId,
        topic: &StoredTopic,
        cursors: Vec<Cursor>,
        rewinds: bool,
    ) {
        let Some(reader) = self.reader_of(id, &topic.id) else {
            return;
        };
        let followed = self.tails.followed.entry(id).or_default();
        if !followed.insert(topic.clone()) {
            return;
        }
        let key = (topic.clone(), reader);
        let mut subscriptions = Vec::new();
        match self.tails.followers.get_mut(&key) {
            Some(follower) if !rewinds => {
                follower.subscriptions.push(id);
                // A group's new member has room.
                return self.resume_reader(&key.1);
            }
            Some(follower) => subscriptions.append(&mut follower.subscriptions),
            None => {}
        }
        subscriptions.push(id);
        self.remove_follower(&key);
        let follower = Follower {
            subscriptions,
            cursors,
        };
        self.add_follower(key, follower);
    }

    /// A subscription is about to be removed.
    pub(super) fn stop_following(&mut self, id: SubscriptionId) {
        for topic in self.tails.followed.swap_remove(&id).unwrap_or_default() {
            self.unfollow(id, topic);
        }
    }

    /// A durable topic has ended.
    pub(super) fn end_following(&mut self, topic: &StoredTopic) {
        let covering = (self.router.subscriptions()).covering(&topic.id, topic.incarnation);
        let covering: Vec<_> = covering.into_iter().map(|(id, _)| id).collect();
        let (is_cut_off, mut due) = (self.doubt(self.clock).is_some(), Map::default());
        for id in covering {
            let followed = self.tails.followed.get_mut(&id);
            if !followed.is_some_and(|topics| topics.swap_remove(topic)) {
                continue;
            }
            // A pattern outlasts the topic, and some protocols have no word for a topic's end.
            let reader = self.reader_of(id, &topic.id);
            if (is_cut_off || reader.is_some_and(|it| self.tails.is_behind(&it, topic)))
                && let Some(it) = self.router.subscriptions().get(id)
                && it.interest.selector.scope == Scope::Pattern
            {
                due.insert(
                    (it.sink, it.interest.selector.text.clone()),
                    NoticeKind::Missed(0),
                );
            }
            self.unfollow(id, topic.clone());
        }
        self.tell(due);
    }

    fn unfollow(&mut self, id: SubscriptionId, topic: StoredTopic) {
        let Some(key) = self.reader_of(id, &topic.id).map(|reader| (topic, reader)) else {
            return;
        };
        if let Some(follower) = self.tails.followers.get_mut(&key) {
            follower.subscriptions.retain(|other| *other != id);
            if follower.subscriptions.is_empty() {
                self.remove_follower(&key);
            }
        }
    }
}
