//! Topic names and topic filters, and what they are in the core.

use trefoil_adapter::model::{Group, Principal, Refusal, TopicId};
use trefoil_adapter::stored::Stored;

const SHARED: &str = "$share/";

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
        let id = TopicId::or_pattern(pattern.as_bytes())?;
        // In MQTT two filters under one name are two groups, even where they overlap.
        let group = share.map(|name| match id.is_pattern() {
            true => format!("{name}/{pattern}").into(),
            false => name.into(),
        });
        Ok(Self { pattern: id, group })
    }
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
