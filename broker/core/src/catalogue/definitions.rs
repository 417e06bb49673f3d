//! The definitions in all the tables and in the store, and those of them that are in force.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use trefoil_proto::queues::Queue;
use trefoil_proto::queues::queue::Overflow;

use super::{Catalogue, Ended};
use crate::model::{
    Binding, BrokerId, Definition, Ending, Incarnation, Map, Patterns, Refusal, Statement,
    StoredTopic, Subject, TopicId, insert_sorted, remove_sorted,
};

const MAX_DEFINITIONS: usize = 100_000;
const MAX_MAILBOX_BINDINGS: usize = 400_000;
const MAX_BYTES: usize = 64 << 20;

/// Where a definition is kept. Of several, the lowest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keeper {
    Store,
    Broker(BrokerId),
}

#[derive(Debug)]
struct Kept {
    keeper: Keeper,
    incarnation: Incarnation,
    value: Bytes,
}

#[derive(Debug, Default)]
pub(super) struct Definitions {
    /// Each list is sorted by keeper.
    by_topic: Map<TopicId, BTreeMap<Subject, Vec<Kept>>>,
    by_source: Patterns<Arc<Binding>>,
    links: Patterns<Arc<Binding>>,
    /// The bindings of mailboxes are counted apart, so that a fleet leaves room for queues.
    general: DefinitionUsage,
    of_mailboxes: DefinitionUsage,
}

#[derive(Debug, Clone, Copy, Default)]
struct DefinitionUsage {
    count: usize,
    bytes: usize,
}

impl Definitions {
    /// Answers whether anyone keeps the subject now.
    fn apply(&mut self, keeper: Keeper, statement: &Statement) -> bool {
        let subject = &statement.subject;
        let of_topic = self.by_topic.entry(subject.topic().clone()).or_default();
        let all = of_topic.entry(subject.clone()).or_default();
        let size = |all: &[Kept]| all.first().map_or(0, |kept| subject.size_with(&kept.value));
        let before = size(all);
        all.retain(|kept| kept.keeper != keeper);
        if let Some(value) = statement.value.clone() {
            all.reserve_exact(1);
            let kept = Kept {
                keeper,
                incarnation: statement.incarnation,
                value,
            };
            all.insert(all.partition_point(|other| other.keeper < keeper), kept);
        }
        let after = size(all);
        let usage = match subject.topic().is_mailboxes() {
            true => &mut self.of_mailboxes,
            false => &mut self.general,
        };
        usage.bytes = usage.bytes + after - before;
        usage.count = usage.count + usize::from(after > 0) - usize::from(before > 0);
        if after == 0 {
            of_topic.remove(subject);
        }
        if of_topic.is_empty() {
            self.by_topic.swap_remove(subject.topic());
        }
        let index = if subject.link().is_some() {
            &mut self.links
        } else {
            &mut self.by_source
        };
        if let Some(binding) = subject.binding().or(subject.link()) {
            index.edit(binding.source.as_str(), |list| match after {
                0 => remove_sorted(list, binding),
                _ => insert_sorted(list, binding.clone()),
            });
        }
        after > 0
    }

    fn kept(&self, subject: &Subject) -> &[Kept] {
        let all = (self.by_topic.get(subject.topic())).and_then(|all| all.get(subject));
        all.map_or(&[], Vec::as_slice)
    }
}

impl Catalogue {
    pub fn define(&mut self, keeper: Keeper, statement: &Statement) -> Option<Ended> {
        self.changes += 1;
        let is_kept = self.definitions.apply(keeper, statement);
        let Subject::Pin(id) = &statement.subject else {
            return None;
        };
        self.edit(id, Ending::Deleted, |entry| entry.is_pinned = is_kept)
    }

    /// Refuses statements that would make the definitions too many or too large.
    pub fn check_room_for<'a>(
        &self,
        statements: impl Iterator<Item = &'a Statement>,
    ) -> Result<(), Refusal> {
        let (mut general, mut of_mailboxes) =
            (self.definitions.general, self.definitions.of_mailboxes);
        for statement in statements.filter(|it| it.value.is_some()) {
            let (usage, most, what) = match statement.subject.topic().is_mailboxes() {
                true => (
                    &mut of_mailboxes,
                    MAX_MAILBOX_BINDINGS,
                    [
                        "different filters of persistent sessions",
                        "bytes for the filters of persistent sessions",
                    ],
                ),
                false => (
                    &mut general,
                    MAX_DEFINITIONS,
                    [
                        "exchanges, queues and bindings",
                        "bytes for exchanges, queues and bindings",
                    ],
                ),
            };
            let old = self.definitions.kept(&statement.subject).first();
            let old = old.map_or(0, |kept| statement.subject.size_with(&kept.value));
            let more_bytes = statement.size().saturating_sub(old);
            usage.count += usize::from(old == 0);
            usage.bytes += more_bytes;
            let (what, limit) = if old == 0 && usage.count > most {
                (what[0], most)
            } else if more_bytes > 0 && usage.bytes > MAX_BYTES {
                (what[1], MAX_BYTES)
            } else {
                continue;
            };
            return Err(Refusal::Full { what, limit });
        }
        Ok(())
    }

    /// The definition in force. That of a stored topic counts only while the topic holds its id.
    pub fn definition(&self, subject: &Subject) -> Option<Definition> {
        let mut all = self.definitions.kept(subject).iter();
        let kept = if subject.stands_alone() {
            all.next()?
        } else {
            let topic = self.stored(subject.topic())?;
            all.find(|kept| kept.incarnation == topic.incarnation)?
        };
        Some(Definition {
            subject: subject.clone(),
            value: kept.value.clone(),
            is_durable: kept.keeper == Keeper::Store,
        })
    }

    pub fn keepers(&self, subject: &Subject) -> impl Iterator<Item = Keeper> {
        (self.definitions.kept(subject).iter()).map(|kept| kept.keeper)
    }

    /// The pins and links for which a broker's table is the one that counts.
    pub fn pins_in_force_at(&self, broker: BrokerId) -> Vec<Statement> {
        let all = self.table(broker).into_iter();
        let counts = |it: &Subject| self.keepers(it).next() == Some(Keeper::Broker(broker));
        let all = all.flat_map(|table| table.definitions.values());
        (all.filter(|it| it.subject.stands_alone() && counts(&it.subject))
            .cloned())
        .collect()
    }

    /// The subjects about a topic, in force or not.
    pub fn subjects_of(&self, id: &TopicId) -> impl Iterator<Item = &Subject> {
        let all = self.definitions.by_topic.get(id);
        all.into_iter().flat_map(BTreeMap::keys)
    }

    pub fn defined_topic_count(&self) -> usize {
        self.definitions.by_topic.len()
    }

    /// Those in force about the listed topics at some of the positions below that count.
    pub fn definitions_in(&self, slice: Range<usize>) -> impl Iterator<Item = Definition> {
        let topics = self.definitions.by_topic.get_range(slice);
        let listed = topics
            .unwrap_or_default()
            .iter()
            .filter(|(id, _)| !id.is_reserved());
        let subjects = listed.flat_map(|(_, all)| all.keys());
        subjects.filter_map(|subject| self.definition(subject))
    }

    pub fn pins(&self) -> Vec<Definition> {
        self.one_for_each_topic(Subject::Pin)
    }

    pub fn all_attributes(&self) -> Vec<Definition> {
        self.one_for_each_topic(Subject::Attributes)
    }

    fn one_for_each_topic(&self, subject: fn(TopicId) -> Subject) -> Vec<Definition> {
        let ids = self.definitions.by_topic.keys().cloned();
        ids.filter_map(|id| self.definition(&subject(id))).collect()
    }

    pub fn bindings(&self) -> Vec<Definition> {
        let targets = self.definitions.by_topic.keys();
        targets.flat_map(|id| self.bindings_to(id)).collect()
    }

    pub fn bindings_to(&self, target: &TopicId) -> Vec<Definition> {
        let bindings = self.subjects_of(target).filter(|it| it.binding().is_some());
        bindings.filter_map(|it| self.definition(it)).collect()
    }

    /// Those whose source is exactly this id or pattern.
    pub fn bindings_from(&self, source: &TopicId) -> Vec<Definition> {
        let bindings = self.definitions.by_source.get(source.as_str()).iter();
        let in_force = |it: &Arc<Binding>| self.definition(&Subject::Binding(it.clone()));
        bindings.filter_map(in_force).collect()
    }

    /// Those in force that differ from this one only in their maker.
    pub fn bindings_like(&self, binding: &Binding) -> Vec<Subject> {
        let first = binding.made_by(None);
        let all = self.definitions.by_topic.get(&binding.target).into_iter();
        // The maker is the last field to be compared, so they lie together.
        let from = all.flat_map(|all| all.range(Subject::Binding(first.clone().into())..));
        (from.map(|(subject, _)| subject))
            .take_while(|it| it.binding().is_some_and(|it| it.made_by(None) == first))
            .filter(|it| self.definition(it).is_some())
            .cloned()
            .collect()
    }

    /// The topic that a binding copies to.
    pub fn target_of(&self, binding: &Binding) -> Option<StoredTopic> {
        let is_former = binding.target.is_former_mailbox();
        let mailboxes = is_former.then(|| self.stored(&TopicId::mailboxes()));
        mailboxes.flatten().or_else(|| self.stored(&binding.target))
    }

    /// The filters by which mailboxes take a topic's messages.
    pub fn mailbox_filters(&self, id: &TopicId) -> Vec<&TopicId> {
        let mut filters = Vec::new();
        self.definitions
            .by_source
            .matching_lists(id.as_str(), |bindings| {
                let first = bindings
                    .iter()
                    .find(|it| it.target.is_mailboxes() || it.target.is_former_mailbox());
                filters.extend(first.map(|it| &it.source));
            });
        filters
    }

    pub fn has_bindings(&self) -> bool {
        !self.definitions.by_source.is_empty() || !self.definitions.links.is_empty()
    }

    /// The links whose source is exactly this id or pattern.
    pub fn links_from(&self, source: &TopicId) -> &[Arc<Binding>] {
        self.definitions.links.get(source.as_str())
    }

    /// Visits the links whose source covers a topic.
    pub fn links_covering<'a>(&'a self, id: &TopicId, visit: impl FnMut(&'a Arc<Binding>)) {
        self.definitions.links.matching(id.as_str(), visit);
    }

    /// Whether the topic is a queue that refuses messages beyond its limits.
    pub fn refuses_overflow(&self, id: &TopicId) -> bool {
        let noted = id
            .is_queue()
            .then(|| self.definition(&Subject::Attributes(id.clone())));
        let queue = noted.flatten().and_then(|it| Queue::decode(it.value).ok());
        queue.is_some_and(|it| {
            it.overflow() != Overflow::DropHead && it.max_messages.or(it.max_bytes).is_some()
        })
    }

    /// Visits the bindings whose source covers a topic, in force or not.
    pub fn bindings_covering<'a>(&'a self, id: &TopicId, visit: impl FnMut(&'a Arc<Binding>)) {
        self.definitions.by_source.matching(id.as_str(), visit);
    }
}
