//! From an exchange and a routing key to a topic, and back.

use std::sync::Arc;

use trefoil_core::model::{Filter, MORE_KEYS_HEADER, Principal, TopicId, Via, headers};

use super::exchange::{ALL_TOPICS_NAME, Reach};
use super::host::{OTHER_KEYS, VirtualHost, delay_topic, exchange_name};
use super::queue::Queue;
use super::{Error, Exchange, Queues};

/// How a message was published, in the words of exchanges.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ExchangeAddress {
    pub exchange: Arc<str>,
    pub routing_key: Vec<u8>,
}

fn replace(text: &[u8], old: u8, new: u8) -> Vec<u8> {
    let replace = |&byte: &u8| if byte == old { new } else { byte };
    text.iter().map(replace).collect()
}

/// The topic that `amq.topic` writes for a key. A slash in a key would come back as a dot, and
/// patterns pass over the ids that start with `_` or `$`.
fn topic_for(host: &VirtualHost, key: &[u8]) -> TopicId {
    let is_plain = !key.contains(&b'/') && !matches!(key.first(), None | Some(b'_' | b'$'));
    let id =
        || TopicId::plain(&[host.prefix().as_bytes(), &replace(key, b'.', b'/')].concat()).ok();
    is_plain
        .then(id)
        .flatten()
        .unwrap_or_else(|| host.other_keys())
}

/// The topic that an exchange of this name would write, whatever exists. Without a key it may be unknown.
pub(super) fn topic_written(
    host: &VirtualHost,
    exchange: &str,
    key: Option<&[u8]>,
) -> Option<TopicId> {
    match exchange {
        "" => host.queue_topic(str::from_utf8(key?).ok()?).ok(),
        ALL_TOPICS_NAME => key.map(|key| topic_for(host, key)),
        _ => host.exchange_topic(exchange).ok(),
    }
}

/// The narrowest pattern that has every topic which `amq.topic` writes for keys that fit `words`.
pub(super) fn pattern_for(host: &VirtualHost, words: &[u8]) -> Option<TopicId> {
    let words = str::from_utf8(words).ok();
    let words =
        words.filter(|it| !it.is_empty() && !it.contains('/') && !it.starts_with(['_', '$']))?;
    let mut levels = Vec::new();
    for word in words.split('.') {
        levels.push(if word == "*" { "+" } else { word });
        if word == "#" {
            break;
        }
    }
    TopicId::or_pattern([host.prefix(), &levels.join("/")].concat().as_bytes()).ok()
}

impl Exchange {
    /// Which of the queues of `topic`, which it writes, its messages reach.
    pub fn via(&self, topic: &TopicId) -> Via {
        match self.reach {
            Reach::Queues => Via::Any,
            Reach::AllTopics if topic.split_host().1 != OTHER_KEYS => Via::AllTopics,
            _ => Via::Exchange,
        }
    }
}

impl Queues {
    /// The exchange for a client's messages. One that it may not write is refused even if missing.
    pub fn exchange_to_write(
        &self,
        host: &VirtualHost,
        principal: &Principal,
        name: &str,
    ) -> Result<Exchange, Error> {
        if principal.is_confined()
            && let Some(id) = topic_written(host, name, None)
        {
            principal.may_write(&id)?;
        }
        self.exchange(host, name)
    }

    /// The topic that a client's message goes to. With none, it is unroutable.
    pub fn route(
        &self,
        principal: &Principal,
        exchange: &Exchange,
        routing_key: &[u8],
        headers: &[u8],
    ) -> Result<Option<TopicId>, Error> {
        match &exchange.reach {
            Reach::Topic(id) if exchange.settings.internal => Err(Error::Denied(format!(
                "cannot publish to internal exchange {:?}",
                exchange_name(id)
            ))),
            _ => {
                let topic = self.destination(exchange, routing_key, headers)?;
                // The core would refuse a queue that exists, so a missing one must look the same.
                if topic.is_none()
                    && let Some(id) = topic_written(&exchange.host, "", Some(routing_key))
                {
                    principal.may_write(&id)?;
                }
                Ok(topic)
            }
        }
    }

    pub(super) fn destination(
        &self,
        exchange: &Exchange,
        routing_key: &[u8],
        all: &[u8],
    ) -> Result<Option<TopicId>, Error> {
        let host = &exchange.host;
        Ok(match &exchange.reach {
            Reach::Topic(id) if exchange.delay_of(all).is_some() => {
                let lost = || {
                    Error::NotFound(format!(
                        "exchange {:?} has lost its delayed messages; declare it again",
                        exchange_name(id)
                    ))
                };
                Some(self.stored_topic(&delay_topic(id)?).ok_or_else(lost)?.id)
            }
            Reach::Topic(id) => Some(id.clone()),
            // One message has one topic, and only there do the bindings look at keys.
            Reach::AllTopics if headers::find(all, MORE_KEYS_HEADER).is_some() => {
                Some(host.other_keys())
            }
            Reach::AllTopics => Some(topic_for(host, routing_key)),
            Reach::Queues => topic_written(host, "", Some(routing_key))
                .and_then(|id| self.stored_topic(&id))
                .map(|topic| topic.id),
        })
    }

    /// The address of a message in `queue`, which a binding has copied there if it has a `source`.
    pub(super) fn address(
        &self,
        queue: &Queue,
        source: Option<&[u8]>,
        key: &[u8],
    ) -> ExchangeAddress {
        let at = |exchange: &str, routing_key: &[u8]| ExchangeAddress {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
        };
        let Some(source) = source.and_then(|source| TopicId::plain(source).ok()) else {
            let key = Some(key).filter(|key| !key.is_empty());
            return at("", key.unwrap_or(queue.name.as_bytes()));
        };
        let (host, own) = (VirtualHost::of(&source), source.split_host().1);
        let fits_key = own == OTHER_KEYS || topic_for(&host, key) == source;
        let is_exchange = (self.exchange(&host, &exchange_name(&source)))
            .is_ok_and(|exchange| matches!(exchange.reach, Reach::Topic(_)));
        if fits_key && (!is_exchange || self.is_bound_only_by_topic(queue, &source)) {
            at(ALL_TOPICS_NAME, key)
        } else if !is_exchange
            && !own.starts_with('$')
            && (own.contains('/') || self.is_bound_only_by_topic(queue, &source))
        {
            at(ALL_TOPICS_NAME, &replace(own.as_bytes(), b'/', b'.'))
        } else {
            // Its exchange may have been deleted since.
            at(&exchange_name(&source), key)
        }
    }

    /// Whether a queue is bound to `amq.topic`, and not to this exchange.
    fn is_bound_only_by_topic(&self, queue: &Queue, exchange: &TopicId) -> bool {
        let all = self.stored.bindings_to(&queue.topic.id);
        let bindings = all.iter().filter_map(|definition| definition.binding());
        let (by_topic, others): (Vec<_>, Vec<_>) =
            bindings.partition(|it| matches!(it.filter, Filter::TopicWords(_)));
        !by_topic.is_empty() && others.iter().all(|it| it.source != *exchange)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_no_id_can_stand_for_goes_to_the_topic_for_other_keys() {
        for (key, id) in [("a.b", "a/b"), ("a", "a"), ("a..c++", "a//c++")] {
            assert_eq!(topic_for(&VirtualHost::ROOT, key.as_bytes()).as_str(), id);
        }
        for key in [
            &b""[..],
            b"a/b",
            b"a.#",
            b"+",
            b"_a",
            b"$queue.a",
            b"\n",
            b"\xff",
        ] {
            assert_eq!(
                topic_for(&VirtualHost::ROOT, key).as_str(),
                "$amq.topic",
                "{key:?}"
            );
        }
    }
}
