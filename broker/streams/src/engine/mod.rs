//! The core together with the state machines of stored topics. Like the core it has no socket,
//! clock or disk: what takes time is a [`Job`].

mod answers;
mod appends;
mod copies;
mod following;
mod frames;
mod gaps;
mod handout;
mod held;
mod jobs;
mod lease;
mod live_groups;
mod memory_log;
mod missed;
mod outsider;
mod tails;
#[cfg(test)]
mod tests;
mod unread;

use std::time::Duration;

pub use answers::{AppendOrigin, no_room_to_store};
use appends::Appends;
pub use appends::Write;
use following::Following;
use frames::StoredFrame;
pub use gaps::Gaps;
pub use held::HeldLogs;
pub use jobs::{Job, JobResult, Spot};
use lease::LeaseState;
pub use lease::{Doubt, LEASE_PATIENCE, LeaseNews};
pub use live_groups::{LiveGroup, LiveGroupChange, LiveGroups, Taker};
use outsider::Outsider;
use trefoil_core::catalogue::{Durable, Holder};
use trefoil_core::model::{
    Acked, Batch, ClientId, Command, Ending, Loss, MemoryLimits, Now, Refusal, Statement,
    StoredTopic, TopicId,
};
use trefoil_core::node::{Node, PublishContext, Stage, StorageEvent};
use trefoil_core::router::{Hold, Promise, Published, StorageTerms};
use trefoil_log::Records;

pub struct Engine {
    pub node: Node,
    pub(crate) logs: HeldLogs,
    pub(crate) gaps: Gaps,
    appends: Appends,
    pub(crate) following: Following,
    lease: LeaseState,
    outsider: Outsider,
    jobs: Vec<Job>,
    /// Whether a joining broker's clients also wait for it to learn of the durable topics.
    pub awaits_store: bool,
}

impl Engine {
    /// The caps of the memory topics held here may add up to `memory_bytes`.
    pub fn new(node: Node, memory_bytes: usize) -> Self {
        Self {
            node,
            logs: HeldLogs::new(memory_bytes),
            gaps: Gaps::default(),
            appends: Appends::default(),
            following: Following::default(),
            lease: LeaseState::default(),
            outsider: Outsider::default(),
            jobs: Vec::new(),
            awaits_store: false,
        }
    }

    /// Starts a command, whose reply goes to the client's outbox. It waits for the client's
    /// durable messages to be stored. After `false`, offer it again when the client is woken.
    #[must_use]
    pub fn command(
        &mut self,
        id: ClientId,
        request: u64,
        command: &Command,
        now: Duration,
    ) -> bool {
        let node = &mut self.node;
        if !node.may_start(id, command) || self.appends.has_unstored(id) {
            return false;
        }
        if let Err(why) = self.logs.check_room(node, id, command) {
            node.sinks_mut().refuse(id, request, why);
        } else if let Some(ticket) = node.start(id, request, command, now) {
            let from_oldest = matches!(command, Command::Subscribe(_, it) if it.from_oldest);
            let (topics, groups) =
                (self.following).prepare(node, ticket.subscriptions(), from_oldest);
            if !ticket.deletions().is_empty() {
                self.jobs.push(Job::Delete(ticket));
            } else if !groups.is_empty() {
                self.following
                    .live_groups
                    .changes
                    .push(LiveGroupChange::Await(ticket, groups));
            } else if !topics.is_empty() {
                self.jobs.push(Job::Locate(ticket, topics));
            } else {
                node.await_peers(ticket, now);
            }
        }
        true
    }

    /// Routes as much of a batch as does not have to wait; the client is woken for the rest.
    /// Messages that wait for a disk or a peer are `deferred`: each that asks for an answer gets
    /// one, once all that it has caused is done. A client that has gone is not `patient`.
    pub fn publish(
        &mut self,
        client: ClientId,
        batch: &Batch,
        patient: bool,
        now: Now,
    ) -> Published {
        let mut published = Published::default();
        let Some(origin) = &self.node.origin(client, patient, now) else {
            return published;
        };
        let (doubt, now) = (self.doubt(now), now.uptime);
        let promise = match &doubt {
            None | Some(Doubt::Slight) => Promise::Give,
            Some(Doubt::Passing) => Promise::Wait,
            Some(Doubt::Lasting(why)) => Promise::Refuse(why),
        };
        let (node, logs) = (&mut self.node, &mut self.logs);
        let mut turn = self
            .appends
            .begin(node, client, origin, batch, doubt.as_ref());
        let mut goes_on = true;
        while goes_on {
            let is_store_full = !turn.has_room();
            let is_full = |topic: &StoredTopic| match topic.is_durable {
                true => is_store_full,
                false => logs.is_full(topic),
            };
            let is_full = (is_store_full || !logs.is_empty()).then_some(&is_full as _);
            let terms = PublishContext {
                client,
                origin,
                patient,
                storage: StorageTerms { promise, is_full },
            };
            goes_on = node.route(terms, batch, &mut published, now);
            turn.store(node, logs, &mut published, now);
        }
        turn.end(node, &mut published);
        published
    }

    /// What bindings add to an append by offset.
    pub fn copies_of(&mut self, topic: &StoredTopic, records: &Records) -> Vec<Write> {
        Appends::copies_of(&mut self.node, topic, records)
    }

    /// What bindings add to live messages.
    pub fn copies_of_batch(&mut self, batch: &Batch) -> Vec<Write> {
        Appends::copies_of_batch(&mut self.node, batch)
    }

    /// Messages that were acknowledged before they were stored have failed.
    pub fn lose_accepted(
        &mut self,
        writer: Option<ClientId>,
        id: &TopicId,
        records: &Records,
        why: &Refusal,
    ) {
        match id.is_mailboxes() {
            true => self.appends.lose_copies(&mut self.node, id, records, &[]),
            false => {
                self.gaps
                    .lose_accepted(&mut self.node, writer, (id, records.count() as u64), why)
            }
        }
    }

    /// The partition for a message that has no key.
    pub fn next_partition(&mut self, topic: &StoredTopic) -> u32 {
        match self.node.catalogue().durable(topic.id.as_bytes()) {
            Some(_) => self.appends.next_partition(topic),
            None => 0,
        }
    }

    /// Messages were appended to a stored topic without a lease, and answered all the same.
    pub fn note_doubtful(&mut self, id: &TopicId, count: usize) {
        self.appends.missed.note_doubtful(id, count as u64);
    }

    /// Drops a message for the stored topic `id`, which is not known here, unless that may be
    /// ignorance. After `false`, offer it again when woken.
    pub fn drop_unroutable(
        &mut self,
        client: ClientId,
        id: &TopicId,
        promises_storage: bool,
        now: Now,
    ) -> Result<bool, Refusal> {
        if self.node.catalogue().stored(id).is_some() {
            self.node.sinks_mut().rouse(client);
            return Ok(false);
        }
        if promises_storage && self.node.is_at_absent_peer(id, now.uptime) {
            let why = format!("the broker that holds {id:?} cannot be reached");
            return Err(Refusal::Unavailable(why));
        }
        // A broker that is out of reach may hold it.
        self.node.router().written(Acked::AtOnce).note(id);
        match self.doubt(now) {
            Some(Doubt::Passing) if promises_storage => {
                self.node.sinks_mut().hold(client, Hold::Storage);
                return Ok(false);
            }
            Some(Doubt::Lasting(why)) if promises_storage => return Err(why),
            Some(_) => self.note_doubtful(id, 1),
            None => {}
        }
        Ok(true)
    }

    /// Whether none of the client's commands and publishes is under way.
    pub fn is_idle(&self, id: ClientId) -> bool {
        self.node.clients().is_idle(id) && self.appends.is_idle(id)
    }

    /// None while the broker has its lease.
    #[inline]
    pub fn doubt(&mut self, now: Now) -> Option<Doubt> {
        self.lease.doubt(self.node.mesh(), now)
    }

    /// Why this broker will not get a lease, if that is so.
    pub fn why_without_storage(&self) -> Option<&str> {
        self.lease.denial()
    }

    pub fn set_lease(&mut self, lease: LeaseNews, now: Now) {
        let is_awaited = lease == LeaseNews::Awaited;
        self.lease.set(lease, now);
        if !is_awaited {
            self.outsider.set(&mut self.node, self.lease.denial());
        }
        if self.doubt(now).is_none() {
            let count = self.appends.missed.reckon(self.node.catalogue());
            self.node.router().count_drops(count);
            self.appends.tell_mailboxes(&self.node);
        }
        self.node.sinks_mut().release(Hold::Storage);
    }

    /// The store has given a durable topic other settings.
    pub fn alter_durable(&mut self, id: &TopicId, durable: Durable) {
        self.set_capture(id, Some(&durable));
        self.node.set_durable(id, Some(durable), None);
        if let Some(topic) = self.node.catalogue().durable(id.as_bytes()) {
            self.following.add_partitions(&topic);
        }
    }

    /// The store has made a durable topic known, or with none has removed it.
    pub fn set_durable(&mut self, id: &TopicId, durable: Option<Durable>) {
        let is_cut_off = self.doubt(self.node.clock()).is_some();
        self.set_capture(id, durable.as_ref());
        let (node, lost) = (
            &mut self.node,
            self.lease.denial().map(|_| Ending::BrokerLost),
        );
        if let Some(old) = node.catalogue().durable(id.as_bytes()) {
            self.following.warn_of_end(node, &old, is_cut_off);
            self.appends.forget(id);
        }
        self.outsider.tell(node, id, durable.is_some());
        node.set_durable(id, durable, lost);
        if let Some(topic) = node.catalogue().durable(id.as_bytes()) {
            self.appends.missed.learn_topic(id);
            self.following.add_topic(node, &topic);
        }
    }

    /// Makes the bindings of a topic's capture those of `new`, before that takes its place.
    fn set_capture(&mut self, id: &TopicId, new: Option<&Durable>) {
        let statements = |it: &Durable| it.capture.statements(id, it.incarnation);
        let old = match self.node.catalogue().holder(id) {
            Some(Holder::Durable(old)) => statements(&old),
            _ => Vec::new(),
        };
        let new = new.map(statements).unwrap_or_default();
        let ended = old
            .iter()
            .filter(|it| !new.contains(it))
            .map(Statement::removal);
        let begun = new.iter().filter(|it| !old.contains(it)).cloned();
        ended.chain(begun).for_each(|it| self.define_durably(&it));
    }

    /// The store has set or removed a definition.
    pub fn define_durably(&mut self, statement: &Statement) {
        if let Some(binding) = statement.subject.binding() {
            self.appends.missed.learn_binding(binding);
        }
        self.node.definitions().define_durably(statement);
    }

    /// Claims a memory topic that stays while it is unused, unless a stored topic has the id.
    pub fn claim_kept_log(
        &mut self,
        id: &TopicId,
        limits: MemoryLimits,
        attributes: &[u8],
        now: Duration,
    ) -> Result<Option<StoredTopic>, Refusal> {
        let topic = (self.node.definitions()).claim_log(id, limits, attributes, now)?;
        Ok(topic.inspect(|topic| self.logs.add(topic.clone(), limits, true, now)))
    }

    /// Ends a memory topic that is held here, behind its last messages.
    pub fn delete_log(&mut self, topic: &StoredTopic, now: Duration) -> Result<(), Refusal> {
        self.logs.get(topic)?;
        self.flush(topic, now);
        self.logs.remove(&mut self.node, topic);
        self.node.definitions().release(&topic.id);
        Ok(())
    }

    /// Gives a memory topic's subscribers what they have not read, with or without room.
    fn flush(&mut self, topic: &StoredTopic, now: Duration) {
        for (broker, page) in self.logs.take_unread(topic) {
            match broker == self.node.id() {
                true => self.following.feed_rest(&mut self.node, topic, &page, now),
                false => StoredFrame::Rest(topic.clone(), page).send(&mut self.node, broker),
            }
        }
    }

    fn flush_all(&mut self, now: Duration) {
        (self.logs.topics().iter()).for_each(|topic| self.flush(topic, now));
    }

    /// Stops in order: what was accepted here or sent by a peer is still delivered.
    pub fn leave(&mut self, now: Duration) {
        self.flush_all(now);
        self.node.leave(now);
    }

    pub fn tick(&mut self, now: Now) {
        self.node.tick(now);
        self.settle(now.uptime);
        self.following.tick();
        for topic in self.logs.collect(&mut self.node, now.uptime) {
            drop(self.delete_log(&topic, now.uptime));
        }
        if self.lease.is_overdue(now) {
            let why = "this broker has not caught up with the storage cluster";
            self.outsider.set(&mut self.node, Some(why));
        }
        match self.doubt(now) {
            None => self.appends.missed.tell_peers(self.node.mesh_mut()),
            Some(Doubt::Lasting(_)) => self.node.sinks_mut().release(Hold::Storage),
            Some(_) => {}
        }
        self.appends.missed.log(now.uptime);
    }

    /// Draws the consequences of whatever was fed in last.
    #[inline]
    pub fn settle(&mut self, now: Duration) {
        self.node.settle(now);
        while let Some(first) = self.node.next_event() {
            self.hear(first, now);
            while let Some(event) = self.node.next_event() {
                self.hear(event, now);
            }
            self.node.settle(now);
        }
        self.appends.answers.note_receptions(&mut self.node);
        match self.node.stage() {
            Stage::Joining { .. } if !self.awaits_store => self.node.advance_stage(),
            Stage::Leaving { .. } => {
                self.flush_all(now);
                if self.appends.is_empty() {
                    self.node.advance_stage();
                }
            }
            _ => {}
        }
    }

    fn hear(&mut self, event: StorageEvent, now: Duration) {
        let (node, following) = (&mut self.node, &mut self.following);
        match event {
            StorageEvent::Claimed(topic, limits) => self.logs.add(topic, limits, false, now),
            StorageEvent::Ended(topic) => {
                self.logs.remove(node, &topic);
                self.gaps.forget(&topic.id);
                following.end_topic(&topic);
            }
            StorageEvent::Forwarded(peer, origin, topic, records) => {
                (self.logs).append_forwarded(node, peer, &topic, &origin, records, now)
            }
            StorageEvent::Frame(peer, body) => match StoredFrame::decode(body) {
                Some(StoredFrame::Outsider) => self.outsider.add_peer(node, peer),
                Some(StoredFrame::DurableIds(ids, exist)) => {
                    self.outsider.learn(node, peer, ids, exist)
                }
                Some(StoredFrame::Rest(topic, page)) => {
                    following.feed_rest(node, &topic, &page, now)
                }
                None => (node.mesh_mut()).lose(peer, "it sent a frame that cannot be read"),
            },
            StorageEvent::Subscribed(ids) => following.start(node, &ids),
            StorageEvent::Unsubscribed(id) => following.stop(id),
            StorageEvent::Drained(client) => following.resume(client),

            StorageEvent::Loss(Loss::Copies(id, change)) => {
                // A broker without a lease may have yet to learn of the topic.
                let is_behind = self.lease.doubt(node.mesh(), node.clock()).is_some();
                if is_behind || node.catalogue().durable(id.as_bytes()).is_some() {
                    self.appends.missed.hear(&id, change);
                }
            }
            StorageEvent::Loss(loss) => self.gaps.note(node, loss.selector()),
            StorageEvent::Outage(suspects) => self.logs.report_suspects(node, &suspects),
            StorageEvent::PeerJoined(peer) => self.outsider.ask(node, peer),
            StorageEvent::PeerLost(peer, unstored) => {
                self.appends.answers.stop_awaiting(node, peer, &unstored);
                self.logs.forget_peer(peer);
                self.outsider.forget_peer(peer);
                self.appends.missed.forget_peer(peer);
            }
        }
    }

    #[inline]
    pub(crate) fn live_groups(&mut self) -> (&mut LiveGroups, &mut Node) {
        (&mut self.following.live_groups, &mut self.node)
    }

    #[inline]
    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty() || self.appends.has_jobs() || self.following.has_jobs()
    }

    /// They are to be started in this order.
    pub fn take_jobs(&mut self) -> Vec<Job> {
        let mut jobs = self.appends.take_jobs();
        self.following.take_jobs(&mut jobs);
        jobs.append(&mut self.jobs);
        jobs
    }

    pub fn finish_job(&mut self, done: JobResult, now: Duration) {
        let node = &mut self.node;
        match done {
            JobResult::Appended(receipt, outcome) => self.appends.finish(node, receipt, outcome),
            JobResult::Untold(all) => all
                .iter()
                .for_each(|(filter, count)| self.appends.missed.put_back_filter(filter, *count)),
            JobResult::Read(spot, page) => self.following.finish_read(node, &spot, page, now),
            JobResult::Deleted(ticket) => node.await_peers(ticket, now),
            JobResult::Located(ticket, ends) => {
                self.following.note_ends(ticket.subscriptions(), ends);
                node.await_peers(ticket, now);
            }
        }
    }
}
