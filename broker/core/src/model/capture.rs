//! A durable topic's standing wish for the messages of other topics.

use std::sync::Arc;

use bytes::Bytes;

use super::{Binding, Filter, Incarnation, Statement, Subject, TopicId};

/// Tells a capture's bindings from those that clients make and remove.
const LABEL: &[u8] = b":capture";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Capture {
    /// Ids or patterns, sorted.
    pub sources: Vec<TopicId>,
    /// The user by whose rights it copies.
    pub maker: Option<Arc<str>>,
}

impl Capture {
    pub const MAX_SOURCES: usize = 256;

    /// The bindings by which it fills this topic.
    pub fn statements(&self, target: &TopicId, incarnation: Incarnation) -> Vec<Statement> {
        let statement = |source: &TopicId| Statement {
            subject: Subject::Binding(Arc::new(Binding {
                target: target.clone(),
                source: source.clone(),
                filter: Filter::All,
                label: LABEL.into(),
                maker: self.maker.clone(),
            })),
            incarnation,
            value: Some(Bytes::new()),
        };
        self.sources.iter().map(statement).collect()
    }
}

impl Binding {
    pub fn is_capture(&self) -> bool {
        self.label == LABEL
    }
}
