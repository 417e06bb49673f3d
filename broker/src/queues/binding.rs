//! Binding queues to exchanges.

use std::sync::Arc;

use bytes::Bytes;

use super::addresses::{pattern_for, topic_written};
use super::exchange::{ALL_TOPICS_NAME, NOT_THE_DEFAULT, OTHER_KEYS, Reach};
use super::queue::{Queue, name_of};
use super::{Error, Exchange, ExchangeKind, Queues};
use crate::model::{Binding, Definition, Edit, Filter, Principal, Subject, TopicId};

/// One binding of a queue to an exchange, as it was asked for.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueBinding {
    pub exchange: Arc<str>,
    pub queue: Arc<str>,
    pub key: Bytes,
}

impl QueueBinding {
    /// The reverse of [`subjects`]. Of the two that stand for one of `amq.topic`, the first gives it.
    pub fn of(definition: &Definition) -> Option<Self> {
        let binding = definition.binding().filter(|it| it.source != *OTHER_KEYS)?;
        let (exchange, key) = match &binding.filter {
            Filter::TopicWords(key) => (ALL_TOPICS_NAME.into(), key),
            Filter::Key(key) | Filter::KeyWords(key) => (binding.source.to_name(), key),
            Filter::All => (binding.source.to_name(), &binding.label),
        };
        Some(Self {
            exchange,
            queue: name_of(&binding.target)?.into(),
            key: key.clone(),
        })
    }
}

/// What may stand for one binding of a queue to an exchange.
fn subjects(queue: &Queue, exchange: &Exchange, key: &[u8]) -> Result<Vec<Subject>, Error> {
    let key = Bytes::copy_from_slice(key);
    let from = |source: &TopicId, filter, label| {
        Subject::Binding(Arc::new(Binding {
            target: queue.topic.id.clone(),
            source: source.clone(),
            filter,
            label,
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
                kept.push(Subject::Binding(binding.clone()));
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
        let subjects = permitted(principal, subjects(queue, &self.exchange(exchange)?, key)?)?;
        let principal = &principal.entrusted_with(&queue.topic.id);
        let set = |subject| {
            Edit::Set(Definition {
                subject,
                value: Bytes::new(),
                is_durable: queue.topic.is_durable,
            })
        };
        let bound = (self.stored).define(principal, subjects.into_iter().map(set).collect());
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
        let was_bound = subjects
            .iter()
            .any(|it| self.stored.definition(it).is_some());
        let edits = subjects.drain(..).map(Edit::Remove).collect();
        let principal = &principal.entrusted_with(&queue.topic.id);
        self.stored.define(principal, edits).await?;
        if let (true, Reach::Topic(id)) = (was_bound, &exchange.reach) {
            self.end_if_unbound(id).await;
        }
        Ok(())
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
