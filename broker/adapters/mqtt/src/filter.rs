//! Topic names and topic filters, and what they are in the core.

use std::borrow::Cow;

use trefoil_adapter::model::{Group, Principal, Refusal, TopicId, stable_hash};
use trefoil_adapter::stored::Stored;

use super::wire::as_text;

const SHARED: &str = "$share/";
/// The longest name of a live group.
const MAX_GROUP_BYTES: usize = 255;

/// A filter as the core takes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MqttFilter {
    pub pattern: TopicId,
    /// The live group of a shared subscription.
    pub group: Option<Group>,
}

impl MqttFilter {
    /// Also refuses what the principal may not read. A session's queue and retained messages do not
    /// pass through a subscription in the core, so this is their check.
    pub fn parse_for(stored: &Stored, principal: &Principal, text: &str) -> Result<Self, Refusal> {
        let filter = Self::parse(text)?;
        stored.may_read(principal, &filter.pattern)?;
        Ok(filter)
    }

    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let bad = |why| Refusal::BadId {
            id: Refusal::excerpt(text.as_bytes()),
            why,
        };
        let (share, pattern) = match text.strip_prefix(SHARED).map(|rest| rest.split_once('/')) {
            None => (None, text),
            Some(Some((name, pattern))) if !name.is_empty() && !has_wildcard(name) => {
                (Some(name), pattern)
            }
            Some(_) => return Err(bad("a shared subscription is $share/GROUP/FILTER")),
        };
        if (pattern.split('/')).any(|level| level.len() > 1 && has_wildcard(level)) {
            return Err(bad("+ and # must each be a whole level"));
        }
        let id = TopicId::or_pattern(&id_of(pattern.as_bytes()))?;
        // In MQTT two filters under one name are two groups, even where they overlap.
        let group = share.map(|name| match id.is_pattern() {
            true => shortened(format!("{name}/{pattern}")),
            false => shortened(name.into()),
        });
        Ok(Self { pattern: id, group })
    }
}

/// A name that is too long ends in its hash, behind a `+`, which no other name has there.
fn shortened(group: String) -> Group {
    if group.len() <= MAX_GROUP_BYTES {
        return group.into();
    }
    let start = &group[..group.floor_char_boundary(MAX_GROUP_BYTES - 17)];
    format!("{start}+{:016x}", stable_hash(group.as_bytes())).into()
}

/// Whether a name would fall among the broker's own ids, and is not one of the two for clients.
#[inline]
pub fn needs_escape(name: &[u8]) -> bool {
    name.first() == Some(&b'_') && !matches!(name, b"_metrics" | b"_meta")
}

/// The id or pattern for a topic name or filter. No MQTT name starts with `+_`.
pub fn id_of(name: &[u8]) -> Cow<'_, [u8]> {
    match needs_escape(name) {
        true => [b"+", name].concat().into(),
        false => name.into(),
    }
}

/// The reverse. An id may be `a+b`, which MQTT cannot name.
#[inline]
pub fn name_of(id: &[u8]) -> Option<&[u8]> {
    let name = id
        .strip_prefix(b"+")
        .filter(|it| needs_escape(it))
        .unwrap_or(id);
    as_text(name)
        .is_some_and(|it| !has_wildcard(it))
        .then_some(name)
}

pub fn is_shared(filter: &str) -> bool {
    filter.starts_with(SHARED)
}

pub fn has_wildcard(text: &str) -> bool {
    text.bytes().any(|byte| byte == b'+' || byte == b'#')
}

/// Refuses a topic that no filter could name.
pub fn check_writable(topic: &[u8]) -> Result<(), Refusal> {
    if topic.starts_with(SHARED.as_bytes()) {
        return Err(Refusal::BadId {
            id: Refusal::excerpt(topic),
            why: "$share/ is for filters",
        });
    }
    Ok(())
}
