//! From an exchange and a routing key to a topic, and back.

use std::sync::Arc;

use trefoil_core::model::{Filter, Principal, TopicId};

use super::exchange::{ALL_TOPICS_NAME, OTHER_KEYS, Reach};
use super::queue::Queue;
use super::{Error, Exchange, Queues, topic_of};

/// How a message was published, in the words of exchanges.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub exchange: Arc<str>,
    pub routing_key: Vec<u8>,
}

fn replace(text: &[u8], old: u8, new: u8) -> Vec<u8> {
    let replace = |&byte: &u8| if byte == old { new } else { byte };
    text.iter().map(replace).collect()
}

/// The topic that `amq.topic` writes for a key. A slash in a key would come back as a dot, and
/// patterns pass over the ids that start with `_` or `$`.
fn topic_for(key: &[u8]) -> TopicId {
    let is_plain = !key.contains(&b'/') && !matches!(key.first(), Some(b'_' | b'$'));
    let id = is_plain.then(|| TopicId::plain(&replace(key, b'.', b'/')).ok());
    id.flatten().unwrap_or_else(|| OTHER_KEYS.clone())
}

/// The topic that an exchange of this name would write, whatever exists. Without a key it may be unknown.
pub(super) fn topic_written(exchange: &str, key: Option<&[u8]>) -> Option<TopicId> {
    match exchange {
        "" => topic_of(str::from_utf8(key?).ok()?).ok(),
        ALL_TOPICS_NAME => key.map(topic_for),
        _ => TopicId::plain(exchange.as_bytes()).ok(),
    }
}

/// The narrowest pattern that has every topic which `amq.topic` writes for keys that fit `words`.
pub(super) fn pattern_for(words: &[u8]) -> Option<TopicId> {
    let words = str::from_utf8(words).ok();
    let words = words.filter(|it| !it.contains('/') && !it.starts_with(['_', '$']))?;
    let mut levels = Vec::new();
    for word in words.split('.') {
        levels.push(if word == "*" { "+" } else { word });
        if word == "#" {
            break;
        }
    }
    TopicId::or_pattern(levels.join("/").as_bytes()).ok()
}

impl Queues {
    /// The exchange for a client's messages. One that it may not write is refused even if missing.
    pub fn exchange_to_write(&self, principal: &Principal, name: &str) -> Result<Exchange, Error> {
        if principal.is_confined()
            && let Some(id) = topic_written(name, None)
        {
            principal.may_write(&id)?;
        }
        self.exchange(name)
    }

    /// The topic that a client's message goes to. With none, it is unroutable.
    pub fn route(
        &self,
        principal: &Principal,
        exchange: &Exchange,
        routing_key: &[u8],
    ) -> Result<Option<TopicId>, Error> {
        match &exchange.reach {
            Reach::Topic(id) if exchange.settings.internal => Err(Error::Denied(format!(
                "cannot publish to internal exchange {id:?}"
            ))),
            _ => {
                let topic = self.destination(exchange, routing_key);
                // The core would refuse a queue that exists, so a missing one must look the same.
                if topic.is_none()
                    && let Some(id) = topic_written("", Some(routing_key))
                {
                    principal.may_write(&id)?;
                }
                Ok(topic)
            }
        }
    }

    pub(super) fn destination(&self, exchange: &Exchange, routing_key: &[u8]) -> Option<TopicId> {
        match &exchange.reach {
            Reach::Topic(id) => Some(id.clone()),
            Reach::AllTopics => Some(topic_for(routing_key)),
            Reach::Queues => {
                let id = topic_of(str::from_utf8(routing_key).ok()?).ok()?;
                self.stored_topic(&id).map(|topic| topic.id)
            }
        }
    }

    /// The address of a message in `queue`, which a binding has copied there if it has a `source`.
    pub(super) fn address(&self, queue: &Queue, source: Option<&[u8]>, key: &[u8]) -> Address {
        let at = |exchange: &str, routing_key: &[u8]| Address {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
        };
        let Some(source) = source.and_then(|source| TopicId::plain(source).ok()) else {
            let key = Some(key).filter(|key| !key.is_empty());
            return at("", key.unwrap_or(queue.name.as_bytes()));
        };
        let is_exchange = self
            .exchange(source.as_str())
            .is_ok_and(|exchange| matches!(exchange.reach, Reach::Topic(_)));
        if is_exchange {
            at(source.as_str(), key)
        } else if topic_for(key) == source {
            at(ALL_TOPICS_NAME, key)
        } else if source.as_str().contains('/') || self.is_bound_to_all_topics(queue) {
            at(ALL_TOPICS_NAME, &replace(source.as_bytes(), b'/', b'.'))
        } else {
            // Its exchange has been deleted since.
            at(source.as_str(), key)
        }
    }

    fn is_bound_to_all_topics(&self, queue: &Queue) -> bool {
        let all = self.stored.bindings_to(&queue.topic.id);
        let mut bindings = all.iter().filter_map(|definition| definition.binding());
        bindings.any(|binding| matches!(binding.filter, Filter::TopicWords(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_no_id_can_stand_for_goes_to_the_topic_for_other_keys() {
        for (key, id) in [("a.b", "a/b"), ("a", "a"), ("a..c++", "a//c++")] {
            assert_eq!(topic_for(key.as_bytes()).as_str(), id);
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
            assert_eq!(topic_for(key).as_str(), "$amq.topic", "{key:?}");
        }
    }
}
