//! What durable subscribers may have missed of the messages that nobody was promised are stored.
//! It is counted and logged, and the next copy from any broker says how many they were.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tracing::warn;
use trefoil_core::catalogue::Catalogue;
use trefoil_core::mesh::Mesh;
use trefoil_core::model::{
    Batch, Binding, BrokerId, Loss, MISSED_HEADER, Map, Message, Refusal, Set, TOPIC_HEADER,
    TopicId, headers,
};
use trefoil_core::router::Published;
use trefoil_log::{Records, RecordsBuilder};

/// Messages on any further topics count against every new subscriber.
const MAX_TOPICS: usize = 65_536;
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MissedBy<'a> {
    Topic(&'a TopicId),
    /// The mailboxes that have it.
    Filter(&'a TopicId),
}

impl<'a> MissedBy<'a> {
    fn of(binding: &'a Binding) -> Self {
        match binding.target.is_mailboxes() {
            true => Self::Filter(&binding.source),
            false => Self::Topic(&binding.target),
        }
    }
}

#[derive(Debug, Default)]
pub struct Missed {
    /// How many messages were routed without a lease, by topic.
    doubtful: Map<TopicId, u64>,
    doubtful_elsewhere: u64,
    /// What this broker has learned of since the first of them.
    new_bindings: Set<Arc<Binding>>,
    new_topics: Set<TopicId>,
    /// By durable topic: what its next copy is to say.
    untold: Map<TopicId, u64>,
    /// The same for mailboxes, by filter.
    untold_filters: Map<TopicId, u64>,
    /// The part of `untold` that was found here, which a peer that comes later has to hear too.
    found: Map<TopicId, u64>,
    /// By how much `untold` has changed here since the `informed` peers last heard.
    unshared: Map<TopicId, i64>,
    informed: Set<BrokerId>,
    unlogged: Map<TopicId, u64>,
    next_log: Duration,
}

impl Missed {
    pub fn note_doubtful(&mut self, id: &TopicId, count: u64) {
        if self.doubtful.len() < MAX_TOPICS || self.doubtful.contains_key(id) {
            *self.doubtful.entry(id.clone()).or_default() += count;
        } else {
            self.doubtful_elsewhere += count;
        }
    }

    /// Likewise for those of a batch that were routed, to subscribers or to nobody.
    #[cold]
    pub fn note_routed(&mut self, batch: &Batch, published: &Published) {
        let refused = published.refused.iter();
        let refused = refused.filter(|(_, why)| !matches!(why, Refusal::NoSubscribers(_)));
        let (mut refused, mut position) = (refused.map(|(at, _)| at.start).peekable(), 0);
        for run in &batch.runs {
            if refused.next_if_eq(&position).is_none()
                && position < published.count
                && let Ok(id) = TopicId::plain(run.topic)
            {
                self.note_doubtful(&id, run.count as u64);
            }
            position += run.count;
        }
    }

    pub fn learn_binding(&mut self, binding: &Arc<Binding>) {
        if !self.doubtful.is_empty() {
            self.new_bindings.insert(binding.clone());
        }
    }

    pub fn learn_topic(&mut self, id: &TopicId) {
        if !self.doubtful.is_empty() {
            self.new_topics.insert(id.clone());
        }
    }

    pub fn forget_topic(&mut self, id: &TopicId) {
        self.untold.swap_remove(id);
        self.found.swap_remove(id);
    }

    pub fn forget_peer(&mut self, peer: BrokerId) {
        self.informed.swap_remove(&peer);
    }

    /// The catalogue is complete again. Answers how many copies may not have been made.
    pub fn reckon(&mut self, catalogue: &Catalogue) -> u64 {
        let doubtful = std::mem::take(&mut self.doubtful);
        let elsewhere = std::mem::take(&mut self.doubtful_elsewhere);
        let bindings = std::mem::take(&mut self.new_bindings);
        let topics = std::mem::take(&mut self.new_topics);
        let everyone = bindings.iter().map(|it| MissedBy::of(it));
        let everyone = everyone.chain(topics.iter().map(MissedBy::Topic));
        let mut counts: Map<_, _> = everyone.map(|it| (it, elsewhere)).collect();
        for (id, count) in &doubtful {
            let mut subscribers = Set::default();
            subscribers.extend(topics.get(id).map(MissedBy::Topic));
            catalogue.bindings_covering(id, |binding| {
                if bindings.contains(binding) && binding.filter.admits_topic(id) {
                    subscribers.insert(MissedBy::of(binding));
                }
            });
            (subscribers.into_iter()).for_each(|it| *counts.entry(it).or_default() += count);
        }
        counts.retain(|it, _| match it {
            MissedBy::Topic(id) => !id.is_mailboxes() && catalogue.durable(id.as_bytes()).is_some(),
            MissedBy::Filter(_) => true,
        });
        counts.iter().for_each(|(it, count)| self.add(*it, *count));
        counts.values().sum()
    }

    /// These copies have not reached a durable topic, and their publisher is not told.
    pub fn add_copies<'a>(
        &mut self,
        catalogue: &Catalogue,
        target: &TopicId,
        copies: impl Iterator<Item = Message<'a>>,
    ) {
        if !target.is_mailboxes() {
            return self.add(MissedBy::Topic(target), copies.count() as u64);
        }
        let sources = copies.filter_map(|it| headers::find(it.headers, TOPIC_HEADER));
        for id in sources.flat_map(TopicId::plain) {
            for filter in catalogue.mailbox_filters(&id) {
                self.add(MissedBy::Filter(filter), 1);
            }
        }
    }

    fn add(&mut self, subscriber: MissedBy, count: u64) {
        let id = match subscriber {
            _ if count == 0 => return,
            MissedBy::Topic(id) => {
                self.put_back(id, count);
                id
            }
            MissedBy::Filter(filter) => {
                self.put_back_filter(filter, count);
                filter
            }
        };
        *self.unlogged.entry(id.clone()).or_default() += count;
    }

    #[inline]
    pub fn take_filters(&mut self) -> Option<Map<TopicId, u64>> {
        (!self.untold_filters.is_empty()).then(|| std::mem::take(&mut self.untold_filters))
    }

    pub fn put_back_filter(&mut self, filter: &TopicId, count: u64) {
        *self.untold_filters.entry(filter.clone()).or_default() += count;
    }

    /// The copies that had this count from [`Self::take`] were not stored either.
    pub fn put_back(&mut self, target: &TopicId, count: u64) {
        if count > 0 {
            *self.untold.entry(target.clone()).or_default() += count;
            *self.found.entry(target.clone()).or_default() += count;
            self.share(target, count.cast_signed());
        }
    }

    fn share(&mut self, target: &TopicId, change: i64) {
        *self.unshared.entry(target.clone()).or_default() += change;
    }

    /// Sends each peer what it has not heard.
    pub fn tell_peers(&mut self, mesh: &mut Mesh) {
        let changes = std::mem::take(&mut self.unshared);
        for peer in mesh.sessions() {
            let is_new = self.informed.insert(peer);
            let changes = (changes.iter().map(|(id, change)| (id, *change)))
                .filter(|(_, change)| *change < 0 || (*change > 0 && !is_new));
            let found = self.found.iter().take_while(|_| is_new);
            let all = changes.chain(found.map(|(id, count)| (id, count.cast_signed())));
            let losses = Vec::from_iter(all.map(|(id, change)| Loss::Copies(id.clone(), change)));
            mesh.send_losses(peer, &losses);
        }
    }

    /// A peer has found more, or has told of some.
    pub fn hear(&mut self, target: &TopicId, change: i64) {
        let count = self.untold.get(target).copied().unwrap_or(0);
        match count.saturating_add_signed(change) {
            0 => self.forget_topic(target),
            count => {
                self.untold.insert(target.clone(), count);
                if let Some(found) = self.found.get_mut(target) {
                    *found = count.min(*found);
                }
            }
        }
    }

    /// How many copies a target may have missed, which the next is about to say.
    #[inline]
    pub fn take(&mut self, target: &TopicId) -> u64 {
        let Some(count) = self.untold.swap_remove(target) else {
            return 0;
        };
        self.found.swap_remove(target);
        self.share(target, count.cast_signed().wrapping_neg());
        count
    }

    pub fn log(&mut self, now: Duration) {
        if now < self.next_log || self.unlogged.is_empty() {
            return;
        }
        let all = std::mem::take(&mut self.unlogged);
        self.next_log = now + LOG_INTERVAL;
        if let Some((id, most)) = all.iter().max_by_key(|(_, count)| **count) {
            warn!(
                "{} durable queues, sessions or topics may have missed messages that were \
                 published here without an acknowledgement of storage: {id:?} up to {most}",
                all.len()
            );
        }
    }
}

/// Has the first of these copies say that so many were missed.
pub fn mark(copies: &Records, count: u64) -> Records {
    let (mut marked, mut rest) = (RecordsBuilder::default(), copies.iter());
    if let Some(first) = rest.next() {
        let mut all = BytesMut::new();
        headers::put_all_but(MISSED_HEADER, first.headers, &mut all);
        headers::put(MISSED_HEADER, count.to_string().as_bytes(), &mut all);
        let headers = &all;
        marked.push(&Message { headers, ..first });
    }
    rest.for_each(|message| marked.push(&message));
    marked.finish()
}
