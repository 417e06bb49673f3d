//! The ids of brokers, clients and topics.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Refusal;

const MAX_ID_BYTES: usize = 255;

/// Random, and new at each start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerId(pub u64);

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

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
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicId(Arc<str>);

impl TopicId {
    pub(super) const METRICS: &str = "_metrics";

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

    /// An id of the broker's own, below `_`.
    pub fn reserved(name: &str) -> Self {
        Self(format!("_{name}").into())
    }

    /// Checks the id of one topic.
    pub fn plain(text: &[u8]) -> Result<Self, Refusal> {
        let id = Self::or_pattern(text)?;
        if id.is_pattern() {
            return Err(bad_id(text, "the levels + and # are for patterns"));
        }
        Ok(id)
    }

    /// Checks an id that may be a pattern.
    pub fn or_pattern(bytes: &[u8]) -> Result<Self, Refusal> {
        let text = str::from_utf8(bytes).map_err(|_| bad_id(bytes, "it is not UTF-8"))?;
        if !(1..=MAX_ID_BYTES).contains(&text.len()) {
            Err(bad_id(bytes, "an id has 1 to 255 bytes"))
        } else if text.chars().any(char::is_control) {
            Err(bad_id(bytes, "it has a control character"))
        } else if text.rsplit('/').skip(1).any(|level| level == "#") {
            Err(bad_id(bytes, "# must be the last level"))
        } else {
            Ok(Self(text.into()))
        }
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

    pub fn is_pattern(&self) -> bool {
        self.0.split('/').any(|level| level == "+" || level == "#")
    }

    /// Whether the id is one of the broker's own.
    pub fn is_reserved(&self) -> bool {
        self.0.starts_with('_')
    }
}

fn bad_id(text: &[u8], why: &'static str) -> Refusal {
    Refusal::BadId {
        id: Refusal::excerpt(text),
        why,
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

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
            &[b'a'; 256],
        ] {
            assert!(TopicId::or_pattern(id).is_err(), "{id:?}");
        }
    }
}
