//! Finding the topics that a command means.

use super::Node;
use crate::catalogue::Holder;
use crate::model::{Patterns, Refusal, Selection, Set, TopicId, TopicInfo};

impl Node {
    /// The existing topics that these select, each once. A pattern selects all that match now.
    pub(super) fn select_all(&self, selections: &[Selection]) -> Result<Set<TopicId>, Refusal> {
        let (mut ids, mut patterns) = (Set::default(), Patterns::default());
        for selection in selections {
            match selection {
                Selection::Id { id, .. } if id.is_pattern() => {
                    patterns.edit(id.as_str(), |list| list.push(()))
                }
                _ => ids.extend(self.select(selection)?.into_iter().map(|(id, _)| id)),
            }
        }
        if !patterns.is_empty() {
            ids.extend(self.matching(&patterns).into_iter().map(|(id, _)| id));
        }
        Ok(ids)
    }

    /// One pass over the catalogue, however many patterns there are. Sorted by id.
    fn matching(&self, patterns: &Patterns<()>) -> Vec<(TopicId, Holder)> {
        let topics = self.catalogue.topics();
        let matching = topics.filter(|(id, _)| patterns.matches(id.as_str()));
        let mut found: Vec<_> = matching.map(|(id, holder)| (id.clone(), holder)).collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found
    }

    pub(super) fn select(&self, selection: &Selection) -> Result<Vec<(TopicId, Holder)>, Refusal> {
        match selection {
            Selection::Id { id, .. } if id.is_pattern() => {
                Ok(self.matching(&Patterns::of(id.as_str())))
            }
            Selection::Id { id, owner } => {
                let holder = self.catalogue.holder(id).filter(|holder| match holder {
                    Holder::Claimed(claim) => owner.is_none_or(|owner| owner == claim.owner),
                    Holder::Open | Holder::Durable(_) => owner.is_none(),
                });
                Ok(vec![(
                    id.clone(),
                    holder.ok_or_else(|| Refusal::NoSuchTopic(id.clone()))?,
                )])
            }
            Selection::Name(name) => {
                let named = self.catalogue.named(name).into_iter();
                let found: Vec<_> = named
                    .filter_map(|id| self.catalogue.holder(&id).map(|holder| (id, holder)))
                    .collect();
                if found.is_empty() {
                    Err(Refusal::NoSuchName(Refusal::excerpt(name.as_bytes())))
                } else {
                    Ok(found)
                }
            }
        }
    }

    /// The network's topics, in no order, without the broker's own.
    pub fn list_topics(&self) -> Vec<TopicInfo> {
        let topics = self
            .catalogue
            .topics()
            .map(|(id, holder)| self.catalogue.describe_as(id, &holder));
        topics.collect()
    }

    pub(super) fn describe_all<'a>(
        &self,
        ids: impl IntoIterator<Item = &'a TopicId>,
    ) -> Vec<TopicInfo> {
        ids.into_iter()
            .map(|id| self.catalogue.describe_or_bare(id))
            .collect()
    }
}
