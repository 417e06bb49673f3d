//! The bindings of one topic, as its route keeps them, and which messages of a batch they take.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use foldhash::fast::RandomState;

use crate::catalogue::Catalogue;
use crate::model::{
    BrokerId, Filter, Group, Map, Message, Set, StoredTopic, Subject, TopicId, wildcards,
};

#[derive(Debug)]
pub struct Bound {
    /// Each with the peer that is its home, if it is in memory there.
    pub targets: Vec<(StoredTopic, Option<BrokerId>)>,
    /// These and the next two hold indices of `targets`.
    everything: Set<usize>,
    by_key: HashMap<Bytes, Vec<usize>, RandomState>,
    by_words: Vec<(Bytes, usize)>,
    /// The targets that stand for a group's stored members, each with that group.
    shares: Map<usize, Group>,
}

/// A target, by its index, and the positions of messages that go to it.
pub type Pick = (usize, Range<usize>);

impl Bound {
    pub fn build(id: &TopicId, me: BrokerId, catalogue: &Catalogue) -> Option<Box<Self>> {
        if !catalogue.has_bindings() {
            return None;
        }
        let (mut targets, mut shares) = (Map::default(), Map::default());
        let (mut everything, mut by_words) = (Set::default(), Vec::new());
        let mut by_key = HashMap::<_, Vec<_>, _>::default();
        catalogue.bindings_covering(id, |binding| {
            if !binding.filter.admits_topic(id)
                || binding.target == *id
                || (catalogue.definition(&Subject::Binding(binding.clone()))).is_none()
                || !catalogue.may_copy(binding, id)
            {
                return;
            }
            let Some(topic) = catalogue.target_of(binding) else {
                return;
            };
            let claim = catalogue.claim(&topic.id, topic.incarnation);
            let home = claim.map(|it| it.stamp.broker).filter(|&home| home != me);
            let (index, _) = targets.insert_full(topic, home);
            match &binding.filter {
                Filter::All | Filter::TopicWords(_) => _ = everything.insert(index),
                Filter::Share(group) => {
                    everything.insert(index);
                    shares.insert(index, String::from_utf8_lossy(group).into());
                }
                Filter::KeyWords(words) if *words == "#" => _ = everything.insert(index),
                Filter::KeyWords(words) if words.iter().any(|byte| b"*#".contains(byte)) => {
                    by_words.push((words.clone(), index))
                }
                Filter::Key(key) | Filter::KeyWords(key) => {
                    by_key.entry(key.clone()).or_default().push(index)
                }
            }
        });
        (!targets.is_empty()).then(|| {
            Box::new(Self {
                targets: targets.into_iter().collect(),
                everything,
                by_key,
                by_words,
                shares,
            })
        })
    }

    /// Leaves to the turns of live groups the targets that stand for those which `has_members`.
    pub fn take_shares(&mut self, has_members: impl Fn(&Group) -> bool) -> Vec<(usize, Group)> {
        let taken = Vec::from_iter(self.shares.extract_if(.., |_, group| has_members(group)));
        taken
            .iter()
            .for_each(|(target, _)| _ = self.everything.swap_remove(target));
        taken
    }

    /// Where a run goes, whose first message is at `first`. No message goes to a target twice.
    pub fn pick(&self, first: usize, messages: &[Message], picks: &mut Vec<Pick>) {
        let all = first..first + messages.len();
        picks.extend(self.everything.iter().map(|&target| (target, all.clone())));
        if self.everything.len() == self.targets.len() {
            return;
        }
        let (mut start, mut found) = (first, Vec::new());
        for alike in messages.chunk_by(|a, b| a.key == b.key) {
            let (key, end) = (alike[0].key, start + alike.len());
            let by_words = self.by_words.iter();
            let by_words = by_words.filter(|(words, _)| wildcards::matches_words(words, key));
            found.extend(by_words.map(|(_, target)| *target));
            found.extend(self.by_key.get(key).into_iter().flatten());
            found.retain(|target| !self.everything.contains(target));
            found.sort_unstable();
            found.dedup();
            picks.extend(found.drain(..).map(|target| (target, start..end)));
            start = end;
        }
    }
}

/// Messages of one run: its index, and their positions in the batch.
pub type RunPart = (usize, Range<usize>);

/// What each stored topic gets of a batch, in the publisher's order.
#[derive(Debug, Default)]
pub struct Spans(Map<TopicId, (StoredTopic, Vec<RunPart>)>);

impl Spans {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&StoredTopic, &[RunPart])> {
        self.0.values().map(|(topic, spans)| (topic, &spans[..]))
    }

    #[inline]
    pub(super) fn has(&self, id: &TopicId) -> bool {
        !self.is_empty() && self.0.contains_key(id)
    }

    pub(super) fn add(&mut self, topic: &StoredTopic, run: usize, positions: Range<usize>) {
        let entry = self.0.entry(topic.id.clone());
        let (_, spans) = entry.or_insert_with(|| (topic.clone(), Vec::new()));
        match spans.last_mut() {
            Some((last, earlier)) if *last == run && earlier.end == positions.start => {
                earlier.end = positions.end
            }
            _ => spans.push((run, positions)),
        }
    }

    pub(super) fn add_picks(&mut self, bound: &Bound, run: usize, picks: &[Pick]) {
        for (target, positions) in picks {
            self.add(&bound.targets[*target].0, run, positions.clone());
        }
    }
}
