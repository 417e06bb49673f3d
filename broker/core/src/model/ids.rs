//! The ids of brokers, clients and topics.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::wildcards;

/// Random, and new at each start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[display("{_0:016x}")]
pub struct BrokerId(pub u64);

slotmap::new_key_type! {
    /// One connection to this broker. Peers never learn it.
    pub struct ClientId;
}

/// When and where a topic was claimed. Of two claims to one id, the lower stamp wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    /// Network time, in nanoseconds.
    pub time: u64,
    pub broker: BrokerId,
}

impl Stamp {
    pub fn incarnation(self) -> Incarnation {
        Incarnation((self.time ^ self.broker.0).max(1))
    }
}

/// Tells the successive holders of one id apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u64);

impl Incarnation {
    /// That of every open live topic.
    pub const OPEN: Self = Self(0);
}

/// A topic's id, or the text of a pattern. Maps can be searched by its bytes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Debug)]
#[debug("{_0:?}")]
pub struct TopicId(pub(super) Arc<str>);

impl TopicId {
    pub(super) const METRICS: &str = "_metrics";
    const MAILBOXES: &str = "_mailboxes";

    /// The topic on which each broker reports to its own subscribers.
    pub fn metrics() -> Self {
        Self(Self::METRICS.into())
    }

    /// The topic of the subscriptions that Hop's clients make and end, at any broker.
    pub fn meta() -> Self {
        Self("_meta".into())
    }

    /// Whether the id is one of the broker's own, whose messages no peer is sent.
    pub fn is_local(&self) -> bool {
        self.is_reserved() && *self != Self::meta()
    }

    /// Whether it is an id for replies, or a pattern that can match one.
    pub fn is_for_replies(&self) -> bool {
        self.as_str().starts_with(trefoil_proto::reply::PREFIX)
    }

    /// What a broker claims while it founds storage.
    pub fn storage() -> Self {
        Self("_storage".into())
    }

    /// The log that all mailboxes share.
    pub fn mailboxes() -> Self {
        Self(Self::MAILBOXES.into())
    }

    pub fn is_mailboxes(&self) -> bool {
        self.as_str() == Self::MAILBOXES
    }

    /// Whether it is the topic that format 1 had for one MQTT session, and that has yet to be migrated.
    pub fn is_former_mailbox(&self) -> bool {
        self.as_str().starts_with("_mqtt/queue/")
    }

    /// An id of the broker's own, below `_`.
    pub fn reserved(name: &str) -> Self {
        Self(format!("_{name}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The id as a name, without a copy.
    pub fn to_name(&self) -> Arc<str> {
        self.0.clone()
    }

    /// A name for this topic, without a copy if it is the id.
    pub fn share_name(&self, name: &str) -> Arc<str> {
        match name == self.as_str() {
            true => self.to_name(),
            false => name.into(),
        }
    }

    /// Whether a subscription to this gets the messages of `id`.
    pub fn matches(&self, id: &Self) -> bool {
        wildcards::matches(self.as_str(), id.as_str())
    }

    pub fn is_pattern(&self) -> bool {
        self.0.split('/').any(|level| level == "+" || level == "#")
    }

    /// Whether the id is one of the broker's own.
    pub fn is_reserved(&self) -> bool {
        self.0.starts_with('_')
    }
}

impl Hash for TopicId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Borrow<[u8]> for TopicId {
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_are_whole_levels() {
        for id in ["c++", "a/#b", "a+/b", "/", "é"] {
            assert!(TopicId::plain(id.as_bytes()).is_ok(), "{id}");
        }
        for pattern in ["#", "+", "a/+/b", "+/#"] {
            assert!(TopicId::plain(pattern.as_bytes()).is_err(), "{pattern}");
            assert!(TopicId::or_pattern(pattern.as_bytes()).is_ok(), "{pattern}");
        }
    }

    #[test]
    fn malformed_ids_are_refused() {
        for id in [
            &b""[..],
            b"a\n",
            b"\xff",
            b"#/a",
            "\u{9b}".as_bytes(),
            &[b'a'; 8193],
            &[b'/'; 256],
        ] {
            assert!(TopicId::or_pattern(id).is_err(), "{id:?}");
        }
    }
}
