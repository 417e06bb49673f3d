//! Finding the topics that a command means, among those that its client may know of.

use super::Node;
use crate::catalogue::Holder;
use crate::model::{ClientId, Patterns, Principal, Refusal, Selection, Set, TopicId, TopicInfo};

impl Node {
    /// The existing topics that these select, each once. A pattern selects all that match now.
    pub(super) fn select_all(
        &self,
        client: ClientId,
        selections: &[Selection],
    ) -> Result<Set<TopicId>, Refusal> {
        let (mut ids, mut patterns) = (Set::default(), Patterns::default());
        for selection in selections {
            match selection {
                Selection::Id { id, .. } if id.is_pattern() => {
                    patterns.edit(id.as_str(), |list| list.push(()))
                }
                _ => ids.extend(
                    self.select(client, selection)?
                        .into_iter()
                        .map(|(id, _)| id),
                ),
            }
        }
        if !patterns.is_empty() {
            ids.extend(
                self.matching(client, &patterns)
                    .into_iter()
                    .map(|(id, _)| id),
            );
        }
        Ok(ids)
    }

    /// One pass over the catalogue, however many patterns there are. Sorted by id.
    fn matching(&self, client: ClientId, patterns: &Patterns<()>) -> Vec<(TopicId, Holder)> {
        let (topics, principal) = (self.catalogue.topics(), &self.clients[client].principal);
        let matching =
            topics.filter(|(id, _)| patterns.matches(id.as_str()) && principal.may_list(id));
        let mut found: Vec<_> = matching.map(|(id, holder)| (id.clone(), holder)).collect();
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        found
    }

    pub(super) fn select(
        &self,
        client: ClientId,
        selection: &Selection,
    ) -> Result<Vec<(TopicId, Holder)>, Refusal> {
        let principal = &self.clients[client].principal;
        match selection {
            Selection::Id { id, .. } if id.is_pattern() => {
                Ok(self.matching(client, &Patterns::of(id.as_str())))
            }
            Selection::Id { id, owner } => {
                principal.may_describe(id)?;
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
                    .filter(|id| principal.may_list(id))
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

    /// Of the topics of a name, those that the client may read. It is refused if that is none.
    pub(super) fn select_readable(
        &self,
        client: ClientId,
        selection: &Selection,
    ) -> Result<Vec<(TopicId, Holder)>, Refusal> {
        let (mut found, mut refusal) = (self.select(client, selection)?, None);
        let principal = &self.clients[client].principal;
        found.retain(|(id, _)| {
            (self.catalogue.check_reader(principal, id))
                .map_err(|why| refusal = Some(why))
                .is_ok()
        });
        refusal.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }

    /// The network's topics, in no order, without the broker's own.
    pub fn list_topics(&self, principal: &Principal) -> Vec<TopicInfo> {
        let topics = self
            .catalogue
            .topics()
            .filter(|(id, _)| principal.may_list(id))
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
