//! What a subscription asks for.

use std::sync::Arc;

use bytes::Bytes;

use super::{Incarnation, TopicId};

/// The name of a group, whose members share the messages.
pub type Group = Arc<str>;

/// A topic or a pattern.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector {
    pub text: TopicId,
    pub scope: Scope,
}

impl Selector {
    pub fn pattern(text: TopicId) -> Self {
        let scope = Scope::Pattern;
        Self { text, scope }
    }

    pub fn topic(text: TopicId, incarnation: Incarnation) -> Self {
        let scope = Scope::Topic(incarnation);
        Self { text, scope }
    }
}

/// How a selector's text is meant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// Every topic that matches, now or later. The text need not have a wildcard.
    #[default]
    Pattern,
    /// One holder of an id.
    Topic(Incarnation),
}

/// All that peers know of a subscription.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Interest {
    pub selector: Selector,
    /// The only key that is wanted.
    pub filter: Option<Bytes>,
    pub group: Option<Group>,
    /// Who subscribes. It is told only of an id for replies, which that user then holds.
    pub user: Option<Arc<str>>,
}

impl Interest {
    /// The lowest of the interests whose selector has this text.
    pub fn first_with(text: TopicId) -> Self {
        Self {
            selector: Selector::pattern(text),
            ..Self::default()
        }
    }
}
