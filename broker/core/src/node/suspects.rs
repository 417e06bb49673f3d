//! The topics that may have had messages while a peer was out of reach.

use std::time::Duration;

use crate::catalogue::Catalogue;
use crate::model::{Filter, Patterns, TopicId};
use crate::router::LastWrites;

/// Each comes with the latest time that a message can have.
#[derive(Debug, Default)]
pub struct Suspects {
    live: Patterns<(TopicId, Duration)>,
    /// Subscribers read these from their logs, so only bindings can have missed anything.
    durable: Patterns<(TopicId, Duration)>,
    any: Option<Duration>,
}

impl Suspects {
    /// Every topic, up to this time.
    pub(super) fn all(until: Duration) -> Self {
        Self {
            any: Some(until),
            ..Self::default()
        }
    }

    pub(super) fn of(
        all: impl Iterator<Item = (TopicId, Duration)>,
        catalogue: &Catalogue,
    ) -> Self {
        let mut suspects = Self::default();
        for (id, at) in all {
            let topics = match catalogue.durable(id.as_bytes()) {
                Some(_) => &mut suspects.durable,
                None => &mut suspects.live,
            };
            match id.as_str() {
                LastWrites::ANY => suspects.any = Some(at),
                text => topics.edit(text, |list| list.push((id.clone(), at))),
            }
        }
        suspects
    }

    pub(super) fn has_live(&self, selector: &TopicId, since: Duration) -> bool {
        let mut found = self.any >= Some(since);
        (self.live).overlapping(selector.as_str(), |(_, at)| found |= *at >= since);
        found
    }

    /// Whether a binding that exists since then can have missed anything.
    pub fn has(&self, source: &TopicId, filter: &Filter, since: Duration) -> bool {
        let mut found = self.any >= Some(since);
        for topics in [&self.live, &self.durable] {
            topics.overlapping(source.as_str(), |(id, at)| {
                found |= *at >= since && (id.is_pattern() || filter.admits_topic(id));
            });
        }
        found
    }
}
