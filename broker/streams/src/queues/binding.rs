//! Binding queues to exchanges.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_core::model::{Binding, Definition, Edit, Filter, Principal, Subject, TopicId};

use super::addresses::{pattern_for, topic_written};
use super::exchange::{ALL_TOPICS_NAME, NOT_THE_DEFAULT, OTHER_KEYS, Reach};
use super::queue::{Queue, name_of};
use super::{Error, Exchange, ExchangeKind, Queues};

/// One binding of a queue to an exchange, as it was asked for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueBinding {
    pub exchange: Arc<str>,
    pub queue: Arc<str>,
    pub key: Bytes,
}

impl QueueBinding {
    /// The reverse of `subjects`. Of the two that stand for one of `amq.topic`, the first gives it.
    pub fn of(definition: &Definition) -> Option<Self> {
        let binding = definition.binding().filter(|it| it.source != *OTHER_KEYS)?;
        let (exchange, key) = match &binding.filter {
            Filter::TopicWords(key) => (ALL_TOPICS_NAME.into(), key),
            Filter::Key(key) | Filter::KeyWords(key) => (binding.source.to_name(), key),
            Filter::All => (binding.source.to_name(), &binding.label),
            Filter::Share(_) => return None,
        };
        Some(Self {
            exchange,
            queue: name_of(&binding.target)?.into(),
            key: key.clone(),
        })
    }
}

/// What may stand for one binding of a queue to an exchange, as yet without a maker.
fn subjects(queue: &Queue, exchange: &Exchange, key: &[u8]) -> Result<Vec<Subject>, Error> {
    let key = Bytes::copy_from_slice(key);
    let from = |source: &TopicId, filter, label| {
        Subject::Binding(Arc::new(Binding {
            target: queue.topic.id.clone(),
            source: source.clone(),
            filter,
            label,
            maker: None,
        }))
    };
    let none = Bytes::new;
    Ok(match (&exchange.reach, exchange.settings.kind) {
        (Reach::Queues, _) => return Err(Error::Denied(NOT_THE_DEFAULT.into())),
        (Reach::AllTopics, _) => {
            let sources = [Some(TopicId::or_pattern(b"#")?), pattern_for(&key)];
            let by_topic = |source| from(source, Filter::TopicWords(key.clone()), none());
            let by_key = from(&OTHER_KEYS, Filter::KeyWords(key.clone()), none());
            (sources.iter().flatten().map(by_topic).chain([by_key])).collect()
        }
        (Reach::Topic(id), ExchangeKind::Direct) => vec![from(id, Filter::Key(key), none())],
        (Reach::Topic(id), ExchangeKind::Topic) => vec![from(id, Filter::KeyWords(key), none())],
        (Reach::Topic(id), ExchangeKind::Fanout) => vec![from(id, Filter::All, key)],
    })
}

/// Those of [`subjects`] that a principal gets. A key's words also fit ids that have dots of their
/// own, so whoever may not read all topics is bound to just the pattern that the key stands for.
fn permitted(principal: &Principal, subjects: Vec<Subject>) -> Result<Vec<Subject>, Error> {
    let (mut kept, mut refusals, mut has_topics) = (Vec::new(), Vec::new(), false);
    for binding in subjects.iter().filter_map(Subject::binding) {
        let is_by_topic = matches!(binding.filter, Filter::TopicWords(_));
        match principal.may_read(&binding.source) {
            Ok(()) if is_by_topic && has_topics => {}
            Ok(()) => {
                has_topics |= is_by_topic;
                kept.push(Subject::Binding(binding.made_by(principal.maker()).into()));
            }
            Err(why) => refusals.push(why),
        }
    }
    // The second names what the key asks for, if there are that many.
    match refusals.into_iter().take(2).next_back() {
        Some(why) if kept.is_empty() => Err(why.into()),
        _ => Ok(kept),
    }
}

impl Queues {
    pub(super) async fn bind(
        &self,
        principal: &Principal,
        queue: &Queue,
        exchange: &str,
        key: &[u8],
    ) -> Result<(), Error> {
        if let Some(source) = topic_written(exchange, None) {
            principal.may_read(&source)?;
        }
        let unowned = subjects(queue, &self.exchange(exchange)?, key)?;
        let subjects = permitted(principal, unowned.clone())?;
        // A binding from before there were users, or before makers were noted, becomes this user's.
        let is_adopted =
            |old: &Subject| principal.is_user() && self.stored.definition(old).is_some();
        let removals: Vec<_> = (unowned.into_iter().filter(is_adopted).map(Edit::Remove)).collect();
        let principal = &principal.entrusted_with(&queue.topic.id);
        let set = |subject| {
            Edit::Set(Definition {
                subject,
                value: Bytes::new(),
                is_durable: queue.topic.is_durable,
            })
        };
        let edits = subjects.into_iter().map(set).chain(removals);
        let bound = self.stored.define(principal, edits.collect());
        bound.await.map_err(|why| queue.explain(why))
    }

    pub(super) async fn unbind(
        &self,
        principal: &Principal,
        queue: &Queue,
        exchange: &str,
        key: &[u8],
    ) -> Result<(), Error> {
        let Ok(exchange) = self.exchange(exchange) else {
            return Ok(());
        };
        let mut subjects = subjects(queue, &exchange, key)?;
        let made = self.made_alike(&subjects);
        let was_bound = !made.is_empty();
        // Its own too, in case this broker has not heard of them.
        let own = subjects.iter().filter_map(Subject::binding);
        let own = own.map(|it| Subject::Binding(it.made_by(principal.maker()).into()));
        let own: Vec<_> = own.collect();
        subjects.extend(own.into_iter().chain(made));
        let edits = subjects.into_iter().map(Edit::Remove).collect();
        let principal = &principal.entrusted_with(&queue.topic.id);
        self.stored.define(principal, edits).await?;
        if let (true, Reach::Topic(id)) = (was_bound, &exchange.reach) {
            self.end_if_unbound(id).await;
        }
        Ok(())
    }

    /// The bindings in force that are one of these, whoever has made them.
    fn made_alike(&self, subjects: &[Subject]) -> Vec<Subject> {
        let state = self.stored.hub.lock();
        let bindings = subjects.iter().filter_map(Subject::binding);
        (bindings.flat_map(|it| state.node.catalogue().bindings_like(it))).collect()
    }

    /// The edits that unbind every queue from an exchange. Others' bindings from its topic stay.
    pub(super) fn unbind_all(&self, exchange: &TopicId) -> Vec<Edit> {
        let all = self.queue_bindings(exchange);
        all.map(|it| Edit::Remove(it.subject)).collect()
    }

    /// Likewise for an exchange that has ended. Hop's bindings, which alone have a value, stay:
    /// they are to the topic, and need no exchange.
    pub(super) fn unbind_leftovers(&self, exchange: &TopicId) -> Vec<Edit> {
        let own = self
            .queue_bindings(exchange)
            .filter(|it| it.value.is_empty());
        own.map(|it| Edit::Remove(it.subject)).collect()
    }

    fn queue_bindings(&self, exchange: &TopicId) -> impl Iterator<Item = Definition> {
        let all = self.stored.bindings_from(exchange).into_iter();
        all.filter(|definition| {
            definition.binding().is_some_and(|it| {
                name_of(&it.target).is_some() && !matches!(it.filter, Filter::TopicWords(_))
            })
        })
    }
}
