//! Binding queues to exchanges.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_core::model::{Binding, Definition, Edit, Filter, Principal, Subject, TopicId};

use super::addresses::topic_written;
use super::exchange::{ALL_TOPICS_NAME, Reach};
use super::host::{OTHER_KEYS, VirtualHost, exchange_name, queue_name};
use super::queue::Queue;
use super::terms::{BindingTerms, key_in, permitted};
use super::{Error, Queues};

/// One binding of a queue to an exchange, as it was asked for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueBinding {
    pub exchange: Arc<str>,
    pub queue: Arc<str>,
    pub key: Bytes,
}

impl QueueBinding {
    /// Of the two definitions that stand for a binding to `amq.topic`, the first gives it.
    pub fn of(definition: &Definition) -> Option<Self> {
        let binding = definition
            .binding()
            .filter(|it| it.source.split_host().1 != OTHER_KEYS)?;
        let named = || exchange_name(&binding.source).into();
        let (exchange, key) = match &binding.filter {
            Filter::TopicWords(key) => (ALL_TOPICS_NAME.into(), key.clone()),
            Filter::Key(key) | Filter::KeyWords(key) => (named(), key.clone()),
            Filter::All | Filter::Headers(_) => (named(), key_in(&binding.label)),
            Filter::Share(_) | Filter::Otherwise => return None,
        };
        Some(Self {
            exchange,
            queue: queue_name(&binding.target)?.into(),
            key,
        })
    }
}

fn subject(binding: &Binding, maker: Option<Arc<str>>) -> Subject {
    Subject::Binding(binding.made_by(maker).into())
}

impl Queues {
    pub(super) async fn bind(
        &self,
        principal: &Principal,
        queue: &Queue,
        terms: &BindingTerms,
    ) -> Result<(), Error> {
        let host = &VirtualHost::of(&queue.topic.id);
        if let Some(source) = topic_written(host, &terms.exchange, None) {
            principal.may_read(&source)?;
        }
        let all = terms.bindings(&self.exchange(host, &terms.exchange)?, &queue.topic.id)?;
        // A binding from before there were users, or before makers were noted, becomes this user's.
        let is_adopted =
            |old: &Subject| principal.is_user() && self.stored.definition(old).is_some();
        let unowned = all.iter().map(|it| subject(it, None));
        let removals: Vec<_> = unowned.filter(is_adopted).map(Edit::Remove).collect();
        let set = |binding| {
            Edit::Set(Definition {
                subject: subject(&binding, principal.maker()),
                value: Bytes::new(),
                is_durable: queue.topic.is_durable,
            })
        };
        let edits = permitted(principal, all)?
            .into_iter()
            .map(set)
            .chain(removals)
            .collect();
        let bound = self
            .stored
            .define(&principal.entrusted_with(&queue.topic.id), edits);
        bound.await.map_err(|why| queue.explain(why))
    }

    /// With `any_arguments`, it also removes the bindings that differ only in those.
    pub(super) async fn unbind(
        &self,
        principal: &Principal,
        queue: &Queue,
        terms: &BindingTerms,
        any_arguments: bool,
    ) -> Result<(), Error> {
        let id = &queue.topic.id;
        let Ok(exchange) = self.exchange(&VirtualHost::of(id), &terms.exchange) else {
            return Ok(());
        };
        let all = terms.bindings(&exchange, id)?;
        let mut subjects = self.made_alike(&all);
        if any_arguments {
            let is_alike = |made: &Binding, asked: &Binding| {
                let by_headers = matches!(
                    (&made.filter, &asked.filter),
                    (Filter::Headers(_), Filter::Headers(_))
                );
                made.source == asked.source
                    && key_in(&made.label) == asked.label
                    && (by_headers || made.filter == asked.filter)
            };
            let is_meant = |made: &Subject| {
                made.binding()
                    .is_some_and(|made| all.iter().any(|it| is_alike(made, it)))
            };
            subjects.extend(
                self.stored
                    .bindings_to(id)
                    .into_iter()
                    .map(|it| it.subject)
                    .filter(is_meant),
            );
        }
        let was_bound = !subjects.is_empty();
        // Its own too, in case this broker has not heard of them.
        subjects.extend(
            all.iter()
                .flat_map(|it| [subject(it, None), subject(it, principal.maker())]),
        );
        let edits = subjects.into_iter().map(Edit::Remove).collect();
        self.stored
            .define(&principal.entrusted_with(id), edits)
            .await?;
        if let (true, Reach::Topic(id)) = (was_bound, &exchange.reach) {
            self.end_if_unbound(id).await;
        }
        Ok(())
    }

    /// The bindings in force that are one of these, whoever has made them.
    fn made_alike(&self, all: &[Binding]) -> Vec<Subject> {
        (self.stored.hub).catalogue(|catalogue| {
            all.iter()
                .flat_map(|it| catalogue.bindings_like(it))
                .collect()
        })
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
                it.target.is_queue() && !matches!(it.filter, Filter::TopicWords(_))
            })
        })
    }
}
