//! The topics and subscriptions that a client holds, and getting them back after a loss.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use trefoil_proto::bus::{self, CommandType};

use crate::outbox::CallKind;
use crate::{
    Error, ErrorCode, Event, NewTopic, Notice, NoticeKind, Result, Select, Subscription, Topic,
};

/// How long a subscriber waits for a topic to return.
const RETURN_WINDOW: Duration = Duration::from_secs(60);
/// How long, beyond the client's own timeout, the network may take to forget its old connection.
const RELEASE_WINDOW: Duration = Duration::from_secs(6);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Added to the pause for each claim of a round, so that many claims do not flood the broker.
const RETRY_PAUSE_PER_CLAIM: Duration = Duration::from_micros(100);

/// What tells one subscription of a connection from another.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SubscriptionKey {
    id: String,
    key_filter: Option<Bytes>,
    group: String,
}

/// Something that is being asked for again.
pub(super) enum Reclaimed {
    Publication(String),
    Subscription(SubscriptionKey),
}

struct Held<T> {
    topic: Topic,
    request: T,
    /// Set while the broker does not have it.
    wanted: Option<PendingReclaim>,
}

struct PendingReclaim {
    until: Instant,
    asked: bool,
    /// The program takes it to be in force, so its calls wait for the outcome.
    blocking: bool,
}

#[derive(Default)]
pub(super) struct Holdings {
    /// Boxed, since a map has room for eleven from its first, and most clients have one.
    publications: BTreeMap<String, Box<Held<NewTopic>>>,
    subscriptions: BTreeMap<SubscriptionKey, Held<Subscription>>,
    blocking: usize,
    retry_at: Option<Instant>,
    claims_last_round: u32,
}

impl Holdings {
    /// Notes the effect of a call that succeeded on `topics`.
    pub fn record(&mut self, action: &CallKind, topics: &[Topic]) {
        for topic in topics {
            match action {
                CallKind::Add(request) => self.add_publication(request, topic),
                CallKind::Remove => drop(self.publications.remove(&topic.id)),
                CallKind::Subscribe(request) => self.add_subscription(request, topic),
                CallKind::Unsubscribe(request) => {
                    for key in self.keys_of(&topic.id, |key, _| key.is_covered_by(request)) {
                        self.subscriptions.remove(&key);
                    }
                }
                CallKind::Ask | CallKind::Administer | CallKind::Publish | CallKind::Flush => {}
            }
        }
    }

    fn add_publication(&mut self, request: &NewTopic, topic: &Topic) {
        let mut request = request.clone();
        if request.owned {
            request.id.clone_from(&topic.id);
        }
        // So that any producer can make a memory topic again when its home is lost.
        request.memory = topic.memory;
        let earlier = self.publications.get(&topic.id);
        request.watch |= earlier.is_some_and(|held| held.request.watch);
        let held = Held::new(topic, request);
        self.publications.insert(topic.id.clone(), Box::new(held));
    }

    fn add_subscription(&mut self, request: &Subscription, topic: &Topic) {
        let key = SubscriptionKey {
            id: topic.id.clone(),
            key_filter: request.key_filter.clone(),
            group: request.group.clone(),
        };
        match self.subscriptions.get_mut(&key) {
            Some(held) if held.wanted.is_none() => held.request.wait |= request.wait,
            _ => {
                let mut request = request.clone();
                request.select = topic.into();
                // Starting there again would repeat messages.
                request.from_oldest = false;
                self.subscriptions.insert(key, Held::new(topic, request));
            }
        }
    }

    /// Gives up the awaited subscriptions that `request` covers, and returns their topics.
    pub fn stop_awaiting(&mut self, request: &Subscription) -> Vec<Topic> {
        let covered = |key: &SubscriptionKey, held: &Held<Subscription>| {
            held.wanted.is_some()
                && key.is_covered_by(request)
                && request.select.matches(&held.topic)
        };
        let keys = match &request.select {
            Select::Id(id) => self.keys_of(id, covered),
            Select::Name(_) => (self.subscriptions.iter())
                .filter(|(key, held)| covered(key, held))
                .map(|(key, _)| key.clone())
                .collect(),
        };
        let removed = keys.iter().filter_map(|key| self.subscriptions.remove(key));
        let mut topics: Vec<_> = removed.map(|held| held.topic).collect();
        topics.dedup_by(|a, b| a.id == b.id);
        topics
    }

    pub fn noticed(&mut self, notice: &Notice, now: Instant) {
        let id = &notice.topic.id;
        if let Some(held) = self
            .publications
            .get_mut(id)
            .filter(|held| held.wanted.is_none())
        {
            let is_stored = held.topic.memory.is_some() && notice.topic.memory.is_some();
            match notice.kind {
                NoticeKind::BrokerLost if is_stored => {
                    held.wanted = Some(PendingReclaim::new(now + RELEASE_WINDOW, true));
                    self.blocking += 1;
                    self.retry_at = Some(now);
                }
                NoticeKind::TopicDeleted if is_stored => drop(self.publications.remove(id)),
                NoticeKind::IdConflict => drop(self.publications.remove(id)),
                _ => {}
            }
        }
        // An unsubscribe is recorded from its answer, which says which subscriptions it meant.
        if !notice.ends_subscription || notice.kind == NoticeKind::Unsubscribed {
            return;
        }
        for key in self.keys_of(id, |_, held| {
            held.wanted.is_none() && !held.outlives_topic()
        }) {
            if !notice.may_return {
                self.subscriptions.remove(&key);
            } else if let Some(held) = self.subscriptions.get_mut(&key) {
                held.wanted = Some(PendingReclaim::new(now + RETURN_WINDOW, false));
                self.retry_at.get_or_insert(now + RETRY_PAUSE);
            }
        }
    }

    /// Marks everything as wanted from a new connection.
    pub fn reclaim_all(&mut self, now: Instant, timeout: Duration) {
        for held in self.publications.values_mut() {
            held.wanted = Some(PendingReclaim::new(now + timeout + RELEASE_WINDOW, true));
        }
        self.blocking = self.publications.len();
        for held in self.subscriptions.values_mut() {
            let wanted = match held.wanted.take() {
                Some(awaited) if !awaited.blocking => PendingReclaim::new(awaited.until, false),
                _ => PendingReclaim::new(now + RETURN_WINDOW, true),
            };
            self.blocking += usize::from(wanted.blocking);
            held.wanted = Some(wanted);
        }
        self.retry_at = Some(now);
    }

    /// Whether all that the program takes to be in force is so, or it has been told otherwise.
    pub fn are_settled(&self) -> bool {
        self.blocking == 0
    }

    /// The topics that the client owns or has declared, sorted by id.
    pub fn publications(&self) -> Vec<Topic> {
        self.publications
            .values()
            .map(|held| held.topic.clone())
            .collect()
    }

    pub fn retry_due(&self) -> Option<Instant> {
        self.retry_at
    }

    /// The commands to send now. Each names one topic, because a command fails as a whole.
    pub fn claims_due(&mut self, now: Instant) -> Vec<(Reclaimed, bus::Command)> {
        let mut claims = Vec::new();
        if self.retry_at.take_if(|due| *due <= now).is_none() {
            return claims;
        }
        for (id, held) in &mut self.publications {
            if held.ask() {
                claims.push((Reclaimed::Publication(id.clone()), held.request.command()));
            }
        }
        for (key, held) in &mut self.subscriptions {
            if held.ask() {
                let owner = if held.outlives_topic() {
                    0
                } else {
                    held.topic.owner
                };
                let command = held.request.command(CommandType::SubTopics, owner);
                claims.push((Reclaimed::Subscription(key.clone()), command));
            }
        }
        self.claims_last_round = claims.len() as u32;
        claims
    }

    /// Takes the answer to a claim, and gives what the program is to be told.
    pub fn reclaimed(
        &mut self,
        claim: Reclaimed,
        outcome: Result<Vec<Topic>>,
        now: Instant,
    ) -> Option<Event> {
        let outcome = outcome.map(|topics| topics.into_iter().next());
        match claim {
            Reclaimed::Publication(id) => self.publication_reclaimed(&id, outcome, now),
            Reclaimed::Subscription(key) => self.subscription_reclaimed(&key, outcome, now),
        }
    }

    fn publication_reclaimed(
        &mut self,
        id: &str,
        outcome: Result<Option<Topic>>,
        now: Instant,
    ) -> Option<Event> {
        let held = self.publications.get_mut(id)?;
        let wanted = held.wanted.take()?;
        let passing = [ErrorCode::TopicExists, ErrorCode::Unavailable];
        match outcome {
            Ok(topic) => {
                self.blocking -= 1;
                held.topic = topic?;
                let topic = held.topic.clone();
                held.request.watch.then_some(Event::Subscribers { topic })
            }
            Err(reason) if now < wanted.until && has_code(&reason, &passing) => {
                held.wanted = Some(PendingReclaim::new(wanted.until, true));
                self.retry_later(now);
                None
            }
            Err(reason) => {
                self.blocking -= 1;
                let topic = self.publications.remove(id)?.topic;
                Some(Event::TopicLost { topic, reason })
            }
        }
    }

    fn subscription_reclaimed(
        &mut self,
        key: &SubscriptionKey,
        outcome: Result<Option<Topic>>,
        now: Instant,
    ) -> Option<Event> {
        let held = self.subscriptions.get_mut(key)?;
        let wanted = held.wanted.take()?;
        let missing = |reason: &Error| has_code(reason, &[ErrorCode::TopicDoesNotExist]);
        let event = match outcome {
            Ok(topic) => {
                if let Some(topic) = topic {
                    held.topic = topic;
                }
                let topic = held.topic.clone();
                Some(Event::Resubscribed { topic })
            }
            // A subscriber keeps an open topic in being, so its absence is no reason to stop.
            Err(reason)
                if missing(&reason) && held.topic.is_open_and_live() && !held.request.wait =>
            {
                held.request.wait = true;
                held.wanted = Some(PendingReclaim::new(wanted.until, wanted.blocking));
                self.retry_at = Some(now);
                return None;
            }
            Err(reason) if missing(&reason) || has_code(&reason, &[ErrorCode::Unavailable]) => {
                let notice = Notice::new(NoticeKind::BrokerLost, held.topic.clone());
                if now < wanted.until {
                    held.wanted = Some(PendingReclaim::new(wanted.until, false));
                    self.retry_later(now);
                } else {
                    self.subscriptions.remove(key);
                }
                wanted.blocking.then_some(Event::Notice(notice))
            }
            Err(reason) => {
                let topic = held.topic.clone();
                self.subscriptions.remove(key);
                Some(Event::SubscriptionLost { topic, reason })
            }
        };
        self.blocking -= usize::from(wanted.blocking);
        event
    }

    fn retry_later(&mut self, now: Instant) {
        let pause = RETRY_PAUSE + RETRY_PAUSE_PER_CLAIM * self.claims_last_round;
        self.retry_at.get_or_insert(now + pause);
    }

    /// The subscriptions to `id` that pass `test`.
    fn keys_of(
        &self,
        id: &str,
        test: impl Fn(&SubscriptionKey, &Held<Subscription>) -> bool,
    ) -> Vec<SubscriptionKey> {
        let first = SubscriptionKey {
            id: id.to_owned(),
            ..SubscriptionKey::default()
        };
        (self.subscriptions.range(first..))
            .take_while(|(key, _)| key.id == id)
            .filter(|(key, held)| test(key, held))
            .map(|(key, _)| key.clone())
            .collect()
    }
}

fn has_code(error: &Error, codes: &[ErrorCode]) -> bool {
    error.code().is_some_and(|code| codes.contains(&code))
}

impl SubscriptionKey {
    fn is_covered_by(&self, unsubscribe: &Subscription) -> bool {
        (unsubscribe.key_filter.is_none() || unsubscribe.key_filter == self.key_filter)
            && (unsubscribe.group.is_empty() || unsubscribe.group == self.group)
    }
}

impl PendingReclaim {
    fn new(until: Instant, blocking: bool) -> Self {
        Self {
            until,
            asked: false,
            blocking,
        }
    }
}

impl<T> Held<T> {
    fn new(topic: &Topic, request: T) -> Self {
        Self {
            topic: topic.clone(),
            request,
            wanted: None,
        }
    }

    /// Whether to ask for it now; if so, it counts as asked for.
    fn ask(&mut self) -> bool {
        let wanted = self.wanted.as_mut();
        wanted.is_some_and(|wanted| !std::mem::replace(&mut wanted.asked, true))
    }
}

impl Held<Subscription> {
    fn outlives_topic(&self) -> bool {
        let mut levels = self.topic.id.split('/');
        self.request.wait || levels.any(|level| level == "+" || level == "#")
    }
}

#[cfg(test)]
mod tests;
