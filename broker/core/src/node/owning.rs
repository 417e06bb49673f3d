//! How a client gets topics and gives them up: create, declare, delete and undeclare.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use super::commands::check_room;
use super::pending::{Awaited, Taken};
use crate::catalogue::{Change, Claim, Holder, Mention};
use crate::mesh::frames::Frame;
use crate::model::{
    BrokerId, ClientId, Ending, Incarnation, MemoryLimits, NewTopic, Refusal, Reply, Selection,
    Set, StoredTopic, TopicId,
};

const MAX_NAME_BYTES: usize = 1024;

impl Node {
    pub(super) fn create(
        &mut self,
        client: ClientId,
        topics: &[NewTopic],
        watch: bool,
        now: Duration,
    ) -> Result<Awaited, Refusal> {
        let mut seen = Set::default();
        for NewTopic { id, name } in topics {
            self.clients[client].principal.may_write(id)?;
            Refusal::check_length("a topic's name", name.len(), MAX_NAME_BYTES)?;
            if self.catalogue.holder(id).is_some() || !seen.insert(id) {
                return Err(Refusal::Exists(id.clone()));
            }
        }
        self.check_topic_room(client, topics.len(), topics.len())?;

        // One stamp for all, so that of two commands that cross, one wins whole.
        let stamp = self.mesh.stamp(now);
        let incarnation = stamp.incarnation();
        let publisher = self.clients[client].principal.name.clone();
        let owner = self.clients[client].owner_hash().unwrap_or(incarnation.0);
        for NewTopic { id, name } in topics {
            let name = if name == id.as_str() {
                id.to_name()
            } else {
                name.as_str().into()
            };
            let claim = Claim {
                stamp,
                name,
                publisher: publisher.clone(),
                owner,
                memory: None,
            };
            self.add_publication(client, id, incarnation);
            self.change(&Change::Topic(
                id.clone(),
                Mention::Claim(Arc::new(claim), 1),
            ));
        }
        let ids: Vec<_> = seen.into_iter().cloned().collect();
        Ok(Awaited::Take(Taken {
            fresh: ids.clone(),
            ids,
            incarnation: Some(incarnation),
            watch,
        }))
    }

    pub(super) fn declare(
        &mut self,
        client: ClientId,
        ids: &[TopicId],
        watch: bool,
        memory: Option<MemoryLimits>,
        now: Duration,
    ) -> Result<Awaited, Refusal> {
        let ids: Vec<_> = ids
            .iter()
            .cloned()
            .collect::<Set<_>>()
            .into_iter()
            .collect();
        let mut missing = 0;
        for id in &ids {
            self.clients[client].principal.may_write(id)?;
            match self.catalogue.holder(id) {
                Some(holder) if holder.is_owned() => return Err(Refusal::Exists(id.clone())),
                Some(Holder::Open) if memory.is_some() => {
                    return Err(Refusal::ExistsLive(id.clone()));
                }
                Some(_) => {}
                None => missing += 1,
            }
        }
        let fresh: Vec<_> = ids
            .iter()
            .filter(|id| self.publications.get(client, id).is_none())
            .cloned()
            .collect();
        self.check_topic_room(client, fresh.len(), missing)?;
        let limit = self.config.total_memory_topic_bytes;
        if memory.is_some_and(|limits| self.homes.reserved_with(missing, limits) > limit) {
            return Err(Refusal::TooMany {
                what: "bytes for memory topics",
                limit,
                flag: "--max-memory-topics",
            });
        }
        if memory.is_none() {
            self.pin_network_marks(&ids)?;
        }

        for id in &fresh {
            let holder = self.catalogue.holder(id).or_else(|| {
                let claim = Arc::new(Claim {
                    stamp: self.mesh.stamp(now),
                    name: id.to_name(),
                    publisher: Arc::default(),
                    owner: 0,
                    memory,
                });
                self.homes
                    .add(id.clone(), claim.clone(), memory?, false, now);
                Some(Holder::Claimed(claim))
            });
            self.add_publication(
                client,
                id,
                holder.map_or(Incarnation::OPEN, |holder| holder.incarnation()),
            );
            self.restate(id, Ending::Deleted);
        }
        Ok(Awaited::Take(Taken {
            ids,
            fresh,
            incarnation: None,
            watch,
        }))
    }

    /// Answers a create or a declaration, or undoes it if another has won one of its ids.
    pub(super) fn finish_taking(
        &mut self,
        client: ClientId,
        taken: Taken,
        confirmed: bool,
    ) -> Result<Reply, Refusal> {
        let is_kept = |node: &Self, id: &TopicId| {
            node.publications.get(client, id).is_some_and(|found| {
                taken
                    .incarnation
                    .is_none_or(|owned| owned == found.incarnation)
            })
        };
        let lost = taken.ids.iter().find(|id| !is_kept(self, id)).cloned();
        let is_durable = taken
            .ids
            .iter()
            .find_map(|id| self.outsider.check(id, &self.catalogue).err());
        let refusal = is_durable.or(lost.map(Refusal::Exists));
        if refusal.is_some() || !confirmed {
            for id in &taken.fresh {
                if is_kept(self, id) {
                    self.withdraw(client, id, Ending::Deleted);
                }
            }
            return Err(refusal.unwrap_or(Refusal::Unconfirmed));
        }
        let topics = self.describe_all(&taken.ids);
        for topic in &topics {
            self.publications
                .confirm(client, &topic.id, topic.subscribers, taken.watch);
        }
        Ok(Reply::Topics(topics))
    }

    pub(super) fn delete(
        &mut self,
        client: ClientId,
        selections: &[Selection],
        now: Duration,
    ) -> Result<Awaited, Refusal> {
        let ids = self.select_all(client, selections)?;
        let (mut owned, mut durable, mut memory) = (Vec::new(), Vec::new(), Vec::new());
        for id in &ids {
            let holder = self.catalogue.holder(id).unwrap_or(Holder::Open);
            let principal = &self.clients[client].principal;
            principal.may_write(id)?;
            principal.may_delete(id, holder.is_durable())?;
            match holder.as_stored(id) {
                Some(topic) if topic.is_durable => durable.push(topic),
                Some(topic) => memory.push(topic),
                None if !holder.is_owned() => return Err(Refusal::OpenTopic(id.clone())),
                None if self.publications.get(client, id).is_none() => {
                    return Err(Refusal::NotOwner(id.clone()));
                }
                None => owned.push(id),
            }
        }
        let reply = Reply::Topics(self.describe_all(&ids));
        owned
            .into_iter()
            .for_each(|id| self.withdraw(client, id, Ending::Deleted));
        self.last_ticket += 1;
        let (ticket, mut homes) = (self.last_ticket, Vec::new());
        if durable.is_empty() {
            homes = self.delete_memory_topics(ticket, std::mem::take(&mut memory), now);
        }
        Ok(Awaited::Delete {
            reply,
            ticket,
            homes,
            durable,
            memory,
        })
    }

    /// Answers with the other brokers that have been asked to, under this ticket.
    pub(super) fn delete_memory_topics(
        &mut self,
        ticket: u64,
        topics: Vec<StoredTopic>,
        now: Duration,
    ) -> Vec<BrokerId> {
        let mut by_home = BTreeMap::<_, Vec<_>>::new();
        for StoredTopic {
            id, incarnation, ..
        } in topics
        {
            if let Some(claim) = self.catalogue.claim(&id, incarnation) {
                let topics = by_home.entry(claim.stamp.broker).or_default();
                topics.push((id, incarnation));
            }
        }
        for (id, incarnation) in by_home.remove(&self.me).unwrap_or_default() {
            self.end_log(&id, incarnation, now);
        }
        let homes = by_home.keys().copied().collect();
        for (home, topics) in by_home {
            self.mesh.send(home, Frame::Delete { ticket, topics });
        }
        homes
    }

    pub(super) fn undeclare(
        &mut self,
        client: ClientId,
        selections: &[Selection],
    ) -> Result<Awaited, Refusal> {
        let ids = self.select_all(client, selections)?;
        let is_declared = |id| {
            self.publications.get(client, id).is_some()
                && !self
                    .catalogue
                    .holder(id)
                    .is_some_and(|holder| holder.is_owned())
        };
        if let Some(id) = ids.iter().find(|id| !is_declared(id)) {
            return Err(Refusal::NotDeclared(id.clone()));
        }
        let topics = self.describe_all(&ids);
        ids.iter()
            .for_each(|id| self.withdraw(client, id, Ending::Deleted));
        Ok(Awaited::Answer(Reply::Topics(topics)))
    }

    fn add_publication(&mut self, client: ClientId, id: &TopicId, incarnation: Incarnation) {
        self.clients[client].publications += 1;
        self.publications.insert(client, id, incarnation);
    }

    fn check_topic_room(
        &self,
        client: ClientId,
        publications: usize,
        topics: usize,
    ) -> Result<(), Refusal> {
        let (held, limit) = (
            self.clients[client].publications,
            self.config.max_topics_per_client,
        );
        check_room(
            held,
            publications,
            limit,
            "topics for one connection",
            "--max-topics-per-client",
        )?;
        check_room(
            self.catalogue.id_count(),
            topics,
            self.config.max_topics,
            "topics",
            "--max-topics",
        )
    }
}
