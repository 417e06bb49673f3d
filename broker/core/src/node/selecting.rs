//! Finding the topics that a command means, among those that its client may know of.

use super::state::NodeState;
use crate::catalogue::{Catalogue, Holder};
use crate::model::{ClientId, Patterns, Principal, Refusal, Selection, Set, TopicId};

type SelectedTopics = Vec<(TopicId, Holder)>;

pub struct Selecting<'a> {
    catalogue: &'a Catalogue,
    pub principal: &'a Principal,
}

impl<'a> Selecting<'a> {
    pub fn new(state: &'a NodeState, client: ClientId) -> Self {
        Self {
            catalogue: &state.catalogue,
            principal: &state.clients.all[client].principal,
        }
    }

    /// The existing topics that these select, each once. A pattern selects all that match now.
    pub fn all(&self, selections: &[Selection]) -> Result<Set<TopicId>, Refusal> {
        let (mut found, mut patterns) = (Vec::new(), Patterns::default());
        for selection in selections {
            match selection {
                Selection::Id { id, .. } if id.is_pattern() => {
                    patterns.edit(id.as_str(), |list| list.push(()))
                }
                _ => found.extend(self.one(selection)?),
            }
        }
        // One pass over the catalogue, however many patterns there are.
        if !patterns.is_empty() {
            found.extend(self.matching(|id| patterns.matches(id.as_str())));
        }
        Ok(found.into_iter().map(|(id, _)| id).collect())
    }

    /// Sorted by id.
    fn matching(&self, matches: impl Fn(&TopicId) -> bool) -> SelectedTopics {
        let topics = self.catalogue.topics();
        let matching = topics.filter(|(id, _)| matches(id) && self.principal.may_list(id));
        let mut found: SelectedTopics = matching.map(|(id, holder)| (id.clone(), holder)).collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found
    }

    pub fn one(&self, selection: &Selection) -> Result<SelectedTopics, Refusal> {
        match selection {
            Selection::Id { id, .. } if id.is_pattern() => Ok(self.matching(|it| id.matches(it))),
            Selection::Id { id, owner } => {
                self.principal.may_describe(id)?;
                let holder = self.catalogue.holder(id).filter(|holder| match holder {
                    Holder::Claimed(claim) => owner.is_none_or(|owner| owner == claim.owner),
                    Holder::Open | Holder::Durable(_) => owner.is_none(),
                });
                let holder = holder.ok_or_else(|| Refusal::NoSuchTopic(id.clone()))?;
                Ok(vec![(id.clone(), holder)])
            }
            Selection::Name(name) => {
                let found: SelectedTopics = (self.catalogue.named(name).into_iter())
                    .filter(|id| self.principal.may_list(id))
                    .filter_map(|id| self.catalogue.holder(&id).map(|holder| (id, holder)))
                    .collect();
                match found.is_empty() {
                    true => Err(Refusal::NoSuchName(Refusal::excerpt(name.as_bytes()))),
                    false => Ok(found),
                }
            }
        }
    }

    /// Of the topics of a name, those that the client may read. It is refused if that is none.
    pub fn readable(&self, selection: &Selection) -> Result<SelectedTopics, Refusal> {
        let (mut found, mut refusal) = (self.one(selection)?, None);
        found.retain(|(id, _)| {
            let checked = self.catalogue.check_reader(self.principal, id);
            checked.map_err(|why| refusal = Some(why)).is_ok()
        });
        refusal.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }
}
