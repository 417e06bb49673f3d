//! The bindings of one topic, as its route keeps them, and which messages of a batch they take.

use std::ops::Range;
use std::sync::Arc;

use super::tables::{BindingTable, Next};
use crate::catalogue::Catalogue;
use crate::model::{
    Binding, BrokerId, Filter, Group, Map, Message, Set, StoredTopic, Subject, TopicId, Via,
};

/// The tables of the topic itself: for every publisher, for its exchange, and for `amq.topic`.
/// Those of the exchanges that links lead to follow.
const COMMON: usize = 0;
const EXCHANGE: usize = 1;
const ALL_TOPICS: usize = 2;

#[derive(Debug, Default)]
pub struct Bound {
    /// Each with the peer that is its home, if it is in memory there.
    pub targets: Map<StoredTopic, Option<BrokerId>>,
    /// The targets that take every message, each with a bit for every table that says so.
    everything: Map<usize, u8>,
    /// Empty if that is all.
    tables: Vec<BindingTable>,
    /// The targets that stand for a group's stored members, each with that group.
    shares: Map<usize, Group>,
    /// The queues that refuse their overflow.
    pub guarded: Set<usize>,
    /// Whether it rests on the bindings of other topics too.
    pub has_links: bool,
}

/// A target, by its index, and the positions of messages that go to it.
pub type Pick = (usize, Range<usize>);

fn tables_of(via: Via) -> &'static [usize] {
    match via {
        Via::Any => &[COMMON, EXCHANGE, ALL_TOPICS],
        Via::Exchange => &[COMMON, EXCHANGE],
        Via::AllTopics => &[COMMON, ALL_TOPICS],
        Via::Nothing => &[],
    }
}

/// The topics to which bindings would copy a message.
pub fn bound_targets(
    id: &TopicId,
    me: BrokerId,
    catalogue: &Catalogue,
    via: Via,
    message: Message,
) -> Vec<TopicId> {
    let (mut picks, Some(bound)) = (Vec::new(), Bound::build(id, me, catalogue)) else {
        return Vec::new();
    };
    bound.pick(via, 0, &[message], &mut picks);
    let targets = picks.iter().map(|(target, _)| bound.target(*target).0);
    targets.map(|topic| topic.id.clone()).collect()
}

impl Bound {
    pub fn build(id: &TopicId, me: BrokerId, catalogue: &Catalogue) -> Option<Box<Self>> {
        if !catalogue.has_bindings() {
            return None;
        }
        let (mut this, mut linked, mut done) = (Self::default(), Set::<&TopicId>::default(), 0);
        let (mut source, mut own) = (id, EXCHANGE);
        this.tables
            .resize_with(ALL_TOPICS + 1, BindingTable::default);
        loop {
            let is_first = own == EXCHANGE;
            catalogue.bindings_covering(source, |binding| {
                match table_of(binding, source, catalogue).filter(|_| binding.target != *id) {
                    Some(EXCHANGE) => this.add(own, binding, me, catalogue),
                    Some(table) if is_first => this.add(table, binding, me, catalogue),
                    _ => {}
                }
            });
            catalogue.links_covering(source, |link| {
                let table = match link.filter {
                    Filter::TopicWords(_) if is_first && link.filter.admits_topic(id) => ALL_TOPICS,
                    Filter::TopicWords(_) => return,
                    _ => own,
                };
                let (index, _) = linked.insert_full(&link.target);
                this.tables[table].add(&link.filter, Next::Table(ALL_TOPICS + 1 + index));
            });
            let Some(&next) = linked.get_index(done) else {
                break;
            };
            (source, own, done) = (next, this.tables.len(), done + 1);
            this.tables.push(BindingTable::default());
        }
        this.has_links = !linked.is_empty();
        if !this.has_links && !this.tables.iter().any(BindingTable::is_selective) {
            this.tables = Vec::new();
        }
        (this.has_links || !this.targets.is_empty()).then(|| Box::new(this))
    }

    fn add(&mut self, table: usize, binding: &Binding, me: BrokerId, catalogue: &Catalogue) {
        let Some(topic) = catalogue.target_of(binding) else {
            return;
        };
        let claim = catalogue.claim(&topic.id, topic.incarnation);
        let home = claim.map(|it| it.stamp.broker).filter(|&home| home != me);
        let is_guarded = catalogue.refuses_overflow(&topic.id);
        let (index, _) = self.targets.insert_full(topic, home);
        self.guarded.extend(is_guarded.then_some(index));
        if let Filter::Share(group) = &binding.filter {
            self.shares
                .insert(index, String::from_utf8_lossy(group).into());
        }
        if table <= ALL_TOPICS && BindingTable::takes_all(&binding.filter) {
            *self.everything.entry(index).or_default() |= 1 << table;
            // An exchange has to know that it has taken a message.
            if table != EXCHANGE {
                return;
            }
        }
        self.tables[table].add(&binding.filter, Next::Target(index));
    }

    /// A target, with its home.
    pub fn target(&self, index: usize) -> (&StoredTopic, Option<BrokerId>) {
        let (topic, home) = self
            .targets
            .get_index(index)
            .expect("a pick is one of the targets");
        (topic, *home)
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
    pub fn pick(&self, via: Via, first: usize, messages: &[Message], picks: &mut Vec<Pick>) {
        let (all, roots) = (first..first + messages.len(), tables_of(via));
        let mask = roots.iter().fold(0, |mask, table| mask | 1 << table);
        let takers = self
            .everything
            .iter()
            .filter(|(_, tables)| *tables & mask != 0);
        picks.extend(takers.map(|(&target, _)| (target, all.clone())));
        if self.tables.is_empty() {
            return;
        }
        let (mut start, mut found, mut visited) = (first, Vec::new(), Vec::new());
        for alike in messages.chunk_by(|a, b| a.key == b.key && a.headers == b.headers) {
            let (end, mut done) = (start + alike.len(), 0);
            roots.clone_into(&mut visited);
            while let Some(&table) = visited.get(done) {
                done += 1;
                self.tables[table].follow(&alike[0], |next| match next {
                    Next::Target(target) => found.push(target),
                    Next::Table(table) if !visited.contains(&table) => visited.push(table),
                    Next::Table(_) => {}
                });
            }
            found.retain(|target| self.everything.get(target).is_none_or(|it| it & mask == 0));
            found.sort_unstable();
            found.dedup();
            picks.extend(found.drain(..).map(|target| (target, start..end)));
            start = end;
        }
    }
}

/// Which of a topic's tables a binding belongs in, if it is in force. Only Hop's have a value.
fn table_of(binding: &Arc<Binding>, id: &TopicId, catalogue: &Catalogue) -> Option<usize> {
    if !binding.filter.admits_topic(id) {
        return None;
    }
    let definition = catalogue.definition(&Subject::Binding(binding.clone()))?;
    catalogue
        .may_copy(binding, id)
        .then(|| match binding.filter {
            _ if !binding.target.is_queue() || !definition.value.is_empty() => COMMON,
            Filter::TopicWords(_) => ALL_TOPICS,
            _ => EXCHANGE,
        })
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
            self.add(bound.target(*target).0, run, positions.clone());
        }
    }
}
