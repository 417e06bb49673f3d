//! How a client gets topics and gives them up: create, declare, delete and undeclare.

use std::sync::Arc;
use std::time::Duration;

use super::definitions::LocalDefinitions;
use super::output::StorageEvent;
use super::selecting::Selecting;
use super::state::NodeState;
use crate::catalogue::{Change, Claim, Holder, Mention};
use crate::model::{
    ClientId, Ending, Incarnation, MemoryLimits, NewTopic, Refusal, Reply, Selection, Set,
    StoredTopic, TopicId, TopicInfo, stable_hash,
};

const MAX_NAME_BYTES: usize = 1024;

/// Topics that a client has created or declared, until the peers have confirmed that.
#[derive(Debug)]
pub struct Taking {
    ids: Set<TopicId>,
    /// Those that it did not have before.
    fresh: Set<TopicId>,
    /// That of owned topics.
    incarnation: Option<Incarnation>,
    watch: bool,
}

impl Taking {
    pub fn create(
        state: &mut NodeState,
        client: ClientId,
        topics: &[NewTopic],
        watch: bool,
        now: Duration,
    ) -> Result<Self, Refusal> {
        let (mut ids, creator) = (Set::default(), &state.clients.all[client]);
        for NewTopic { id, name } in topics {
            creator.principal.may_write(id)?;
            Refusal::check_length("a topic's name", name.len(), MAX_NAME_BYTES)?;
            if state.catalogue.holder(id).is_some() || !ids.insert(id.clone()) {
                return Err(Refusal::Exists(id.clone()));
            }
        }
        check_room(state, client, topics.len(), topics.len())?;

        // One stamp for all, so that of two commands that cross, one wins whole.
        let (stamp, publisher) = (state.mesh.stamp(now), creator.principal.name.clone());
        let owner = match &creator.instance[..] {
            [] => stamp.incarnation().0,
            instance => stable_hash(instance).max(1),
        };
        for NewTopic { id, name } in topics {
            let claim = Arc::new(Claim {
                stamp,
                name: id.share_name(name),
                publisher: publisher.clone(),
                owner,
                memory: None,
            });
            add_publication(state, client, id, stamp.incarnation());
            state.change(&Change::Topic(id.clone(), Mention::Claim(claim, 1)));
        }
        Ok(Self {
            fresh: ids.clone(),
            ids,
            incarnation: Some(stamp.incarnation()),
            watch,
        })
    }

    pub fn declare(
        state: &mut NodeState,
        client: ClientId,
        ids: &[TopicId],
        watch: bool,
        memory: Option<MemoryLimits>,
        now: Duration,
    ) -> Result<Self, Refusal> {
        let (ids, mut missing) = (Set::from_iter(ids.iter().cloned()), 0);
        for id in &ids {
            state.clients.all[client].principal.may_write(id)?;
            match state.catalogue.holder(id) {
                Some(holder) if holder.is_owned() => return Err(Refusal::Exists(id.clone())),
                Some(Holder::Open) if memory.is_some() => {
                    return Err(Refusal::ExistsLive(id.clone()));
                }
                Some(_) => {}
                None => missing += 1,
            }
        }
        let mut fresh = ids.clone();
        fresh.retain(|id| state.publications.get(client, id).is_none());
        check_room(state, client, fresh.len(), missing)?;
        if memory.is_none() {
            LocalDefinitions(state).pin_network_marks(&ids)?;
        }
        for id in &fresh {
            let (mut holder, mut log) = (state.catalogue.holder(id), state.own_log(id));
            if let (None, Some(limits)) = (&holder, memory) {
                log = Some(Claim::of_log(id, state.mesh.stamp(now), limits));
                holder = log.clone().map(Holder::Claimed);
                let topic = holder.as_ref().and_then(|it| it.as_stored(id));
                (state.events).extend(topic.map(|it| StorageEvent::Claimed(it, limits)));
            }
            let incarnation = holder.map_or(Incarnation::OPEN, |it| it.incarnation());
            add_publication(state, client, id, incarnation);
            state.restate(id, log, Ending::Deleted);
        }
        Ok(Self {
            ids,
            fresh,
            incarnation: None,
            watch,
        })
    }

    /// Answers the command, or undoes it if another has won one of its ids.
    pub fn finish(
        self,
        state: &mut NodeState,
        client: ClientId,
        confirmed: bool,
    ) -> Result<Reply, Refusal> {
        let is_kept = |state: &NodeState, id: &TopicId| {
            let found = state.publications.get(client, id);
            found.is_some_and(|it| self.incarnation.is_none_or(|owned| owned == it.incarnation))
        };
        let lost = self.ids.iter().find(|id| !is_kept(state, id)).cloned();
        let checked = (self.ids.iter()).try_for_each(|id| state.catalogue.check_available(id));
        let refusal = checked.err().or(lost.map(Refusal::Exists));
        if refusal.is_some() || !confirmed {
            for id in &self.fresh {
                if is_kept(state, id) {
                    state.withdraw(client, id, Ending::Deleted);
                }
            }
            return Err(refusal.unwrap_or(Refusal::Unconfirmed));
        }
        let topics = state.catalogue.describe_all(&self.ids);
        for topic in &topics {
            (state.publications).confirm(client, &topic.id, topic.subscribers, self.watch);
        }
        Ok(Reply::Topics(topics))
    }
}

/// Deletes the owned topics. Answers with all that are meant, and the stored ones among them.
pub fn delete(
    state: &mut NodeState,
    client: ClientId,
    selections: &[Selection],
) -> Result<(Vec<TopicInfo>, Vec<StoredTopic>), Refusal> {
    let selecting = Selecting::new(state, client);
    let (ids, mut owned, mut stored) = (selecting.all(selections)?, Vec::new(), Vec::new());
    for id in &ids {
        let holder = state.catalogue.holder(id).unwrap_or(Holder::Open);
        selecting.principal.may_write(id)?;
        selecting
            .principal
            .may_remove("delete", id, holder.is_durable())?;
        match holder.as_stored(id) {
            Some(topic) => stored.push(topic),
            None if !holder.is_owned() => return Err(Refusal::OpenTopic(id.clone())),
            None if state.publications.get(client, id).is_none() => {
                return Err(Refusal::NotOwner(id.clone()));
            }
            None => owned.push(id),
        }
    }
    let topics = state.catalogue.describe_all(&ids);
    (owned.into_iter()).for_each(|id| state.withdraw(client, id, Ending::Deleted));
    Ok((topics, stored))
}

pub fn undeclare(
    state: &mut NodeState,
    client: ClientId,
    selections: &[Selection],
) -> Result<Vec<TopicInfo>, Refusal> {
    let ids = Selecting::new(state, client).all(selections)?;
    let is_owned = |id| (state.catalogue.holder(id)).is_some_and(|holder| holder.is_owned());
    let is_undeclared = |id: &&TopicId| state.publications.get(client, id).is_none();
    if let Some(id) = ids.iter().find(|id| is_undeclared(id) || is_owned(id)) {
        return Err(Refusal::NotDeclared(id.clone()));
    }
    let topics = state.catalogue.describe_all(&ids);
    (ids.iter()).for_each(|id| state.withdraw(client, id, Ending::Deleted));
    Ok(topics)
}

fn add_publication(state: &mut NodeState, client: ClientId, id: &TopicId, holder: Incarnation) {
    state.clients.all[client].publications += 1;
    state.publications.insert(client, id, holder);
}

/// For so many `more` publications of one client, of which so many are `new` topics.
fn check_room(state: &NodeState, client: ClientId, more: usize, new: usize) -> Result<(), Refusal> {
    let (what, flag) = ("topics for one connection", "--max-topics-per-client");
    let held = state.clients.all[client].publications;
    Refusal::check_room(held, more, state.limits.max_topics_per_client, what, flag)?;
    state
        .catalogue
        .check_topic_room(new, state.limits.max_topics)
}
