//! Virtual hosts, and the topics that stand for the names in one.

use std::borrow::Cow;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use trefoil_core::model::{DELAYED_PREFIX, HOST_PREFIX, QUEUE_PREFIX, Refusal, TopicId};
use trefoil_proto::reply::put_escaped;

use super::Error;

/// What a consumer asks for to get replies. Behind it and a dot is the queue that takes them.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// What the names of the queues start with that the broker names.
pub const GENERATED_PREFIX: &str = "amq.gen";
/// Where `amq.topic` writes what no topic's id can stand for.
pub const OTHER_KEYS: &str = "$amq.topic";
/// In front of a queue's name that no id can hold as it is.
const ESCAPED_QUEUE: &str = "amq.escaped/";
/// Likewise of an exchange's.
const ESCAPED_EXCHANGE: &str = "$exchange/";
/// AMQP can name nothing longer.
const MAX_NAME_BYTES: usize = 255;

/// A virtual host, as the prefix of its topics' ids.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VirtualHost(Option<Arc<str>>);

fn escaped(prefix: &str, name: &str) -> String {
    let mut text = prefix.to_owned();
    put_escaped(name, &mut text);
    text
}

fn unescaped<'a>(prefix: &str, text: &'a str) -> Cow<'a, str> {
    (text.strip_prefix(prefix)).map_or(text.into(), |it| percent_decode_str(it).decode_utf8_lossy())
}

/// The name of the queue whose topic this is.
pub fn queue_name(id: &TopicId) -> Option<Cow<'_, str>> {
    Some(unescaped(
        ESCAPED_QUEUE,
        id.split_host().1.strip_prefix(QUEUE_PREFIX)?,
    ))
}

/// The name of the exchange that would have this topic.
pub fn exchange_name(id: &TopicId) -> Cow<'_, str> {
    unescaped(ESCAPED_EXCHANGE, id.split_host().1)
}

/// The queue behind an address for direct replies.
pub fn reply_queue(name: &str) -> Option<&str> {
    let queue = name.strip_prefix(REPLY_TO)?.strip_prefix('.');
    queue.filter(|it| it.starts_with(GENERATED_PREFIX))
}

/// The topic in which an exchange's delayed messages wait.
pub fn delay_topic(exchange: &TopicId) -> Result<TopicId, Refusal> {
    let (host, own) = exchange.split_host();
    TopicId::plain([host, DELAYED_PREFIX, own].concat().as_bytes())
}

impl VirtualHost {
    /// The host `/`, whose ids have no prefix.
    pub const ROOT: Self = Self(None);

    pub fn named(name: &str) -> Self {
        Self((!matches!(name, "" | "/")).then(|| (escaped(HOST_PREFIX, name) + "/").into()))
    }

    pub fn of(id: &TopicId) -> Self {
        Self(
            Some(id.split_host().0)
                .filter(|it| !it.is_empty())
                .map(Arc::from),
        )
    }

    pub fn name(&self) -> Cow<'_, str> {
        (self.prefix().strip_suffix('/')).map_or("/".into(), |it| unescaped(HOST_PREFIX, it))
    }

    pub fn prefix(&self) -> &str {
        self.0.as_deref().unwrap_or_default()
    }

    pub(super) fn topic(&self, parts: &[&str]) -> Result<TopicId, Refusal> {
        TopicId::plain((self.prefix().to_owned() + &parts.concat()).as_bytes())
    }

    pub(super) fn other_keys(&self) -> TopicId {
        self.topic(&[OTHER_KEYS]).unwrap_or_default()
    }

    pub fn queue_topic(&self, name: &str) -> Result<TopicId, Error> {
        check_length("a queue's name", name)?;
        let name = reply_queue(name).unwrap_or(name);
        match self.topic(&[QUEUE_PREFIX, name]) {
            Ok(id) if !name.starts_with(ESCAPED_QUEUE) => Ok(id),
            _ => Ok(self.topic(&[QUEUE_PREFIX, &escaped(ESCAPED_QUEUE, name)])?),
        }
    }

    pub fn exchange_topic(&self, name: &str) -> Result<TopicId, Error> {
        check_length("an exchange's name", name)?;
        let is_plain = !name.is_empty() && !name.starts_with(['_', '$']);
        match self.topic(&[name]) {
            Ok(id) if is_plain => Ok(id),
            _ => Ok(self.topic(&[&escaped(ESCAPED_EXCHANGE, name)])?),
        }
    }
}

fn check_length(what: &str, name: &str) -> Result<(), Error> {
    match name.len() {
        ..=MAX_NAME_BYTES => Ok(()),
        _ => Err(Error::Precondition(format!(
            "{what} has at most {MAX_NAME_BYTES} bytes"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_has_a_topic_of_its_own_in_each_host_and_is_read_back_from_it() {
        let slashes = "/".repeat(255);
        let names = [
            "a",
            "a/+",
            "#",
            "_a",
            "$vhost/shop/a",
            "a\n",
            "%23",
            "amq.escaped/%23",
            "$exchange/_a",
            &slashes,
        ];
        let mut seen = std::collections::BTreeSet::new();
        for host in ["/", "shop", "/shop", "+"].map(VirtualHost::named) {
            assert_eq!(VirtualHost::named(&host.name()), host);
            for name in names {
                let (queue, exchange) = (
                    host.queue_topic(name).unwrap(),
                    host.exchange_topic(name).unwrap(),
                );
                assert_eq!(queue_name(&queue).unwrap(), name);
                assert_eq!(exchange_name(&exchange), name);

                assert_eq!(
                    [VirtualHost::of(&queue), VirtualHost::of(&exchange)],
                    [host.clone(), host.clone()]
                );
                assert!(seen.insert(queue) && seen.insert(exchange), "{name:?}");
            }
        }
    }
}
