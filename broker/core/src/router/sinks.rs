//! All the sinks, and the budgets that decide who waits for whom and who loses messages.

use std::time::Duration;

use slotmap::SlotMap;

use super::gathering::Gathering;
use super::open_batches::{BatchId, OpenBatches};
use super::outbox::SinkOutput;
use super::sink::{EncodingId, Pace, Sink};
use super::subscriptions::SubscriptionId;
use crate::NodeLimits;
use crate::model::{
    BrokerId, ClientId, Map, Notice, NoticeKind, Refusal, Reply, Selector, Set, StoredTopic,
    TopicInfo,
};

/// A full sink that writes less than `STALL_BYTES` in `STALL_TIME` is stalled.
const STALL_TIME: Duration = Duration::from_secs(2);
const STALL_BYTES: usize = 1 << 20;
/// A stalled sink is trusted again once it has kept up for this long.
const PROBATION: Duration = Duration::from_secs(60);
/// A sink with less than this to write counts as drained.
const DRAINED_BYTES: usize = 32 * 1024;
/// A stored topic's reader gets no more while it has this much to write.
const STORED_BYTES: usize = 1 << 20;
/// Less for a memory topic, whose cap would mean little beside what its readers hold.
const MEMORY_BYTES: usize = 96 * 1024;
/// With this much unread in replies and notices, a client's requests wait.
const TALK_PAUSE_BYTES: usize = 1 << 20;
/// With this much, its connection is closed.
const TALK_LIMIT_BYTES: usize = 128 << 20;

/// What a publisher waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Hold {
    Sink(ClientId),
    /// The peer's window is full, or it has paused the topic.
    Peer(BrokerId),
    /// The layer that stores is full, or cannot promise anything for now.
    Storage,
}

/// A request to a peer about the publishers that feed a selector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FlowRequest {
    Pause(Selector),
    Resume(Selector),
}

#[derive(Default)]
pub struct Sinks {
    pub(super) all: SlotMap<ClientId, Sink>,
    pub(super) batches: OpenBatches,
    pub(super) budget: usize,
    total_budget: usize,
    /// The sinks that are full or stalled, which time can change.
    behind: Set<ClientId>,
    full_count: usize,
    /// How many sinks have a backlog.
    busy_count: usize,
    /// The replies and notices in all outboxes.
    talk_bytes: usize,
    waiting: Map<Hold, Vec<ClientId>>,
    held: Set<ClientId>,
    /// For how many sinks and logs each peer has been asked to pause each selector.
    pauses: Map<(BrokerId, Selector), u32>,
    pub(crate) flow: Vec<(BrokerId, FlowRequest)>,
    /// The clients whose adapters have something new to do.
    pub(crate) woken: Vec<ClientId>,
    pub(crate) gathering: Gathering,
    /// See [`Self::report_when_drained`].
    pub(crate) drained: Vec<ClientId>,
    /// How many requests and messages have been refused, by cause.
    pub refusals: Map<&'static str, u64>,
}

impl Sinks {
    pub(super) fn new(config: &NodeLimits) -> Self {
        Self {
            budget: config.outbound_bytes,
            total_budget: config.total_outbound_bytes,
            ..Self::default()
        }
    }

    pub fn add(&mut self, encoding: EncodingId, lossy: bool) -> ClientId {
        let pace = if lossy { Pace::Lossy } else { Pace::KeepingUp };
        self.all.insert(Sink {
            encoding,
            pace,
            ..Sink::default()
        })
    }

    pub fn remove(&mut self, id: ClientId) {
        self.discard(id);
        self.held.swap_remove(&id);
        self.all.remove(id);
    }

    pub fn ids(&self) -> Vec<ClientId> {
        self.all.keys().collect()
    }

    /// Whether the client may still act: it exists, and its connection is not being closed.
    pub fn is_open(&self, id: ClientId) -> bool {
        self.all.get(id).is_some_and(|sink| sink.closing.is_none())
    }

    /// The bytes that wait for it, and whether it keeps up.
    pub fn load(&self, id: ClientId) -> Option<(usize, Pace)> {
        (self.all.get(id)).map(|sink| (sink.outbox.backlog(), sink.pace))
    }

    /// Whether messages may have ended in its outbox, or in a socket that it no longer reads.
    pub fn may_have_unread(&self, id: ClientId, reads_on: bool) -> bool {
        let outbox = self.all.get(id).map(|sink| &sink.outbox);
        outbox.is_some_and(|it| it.backlog() > 0 || (it.put() > 0 && !reads_on))
    }

    pub fn reply(&mut self, id: ClientId, request: u64, reply: Reply) {
        if let Reply::Refused(why) = &reply {
            self.count_refusals(why.cause(), 1);
        }
        self.reply_uncounted(id, request, reply);
    }

    pub fn reply_uncounted(&mut self, id: ClientId, request: u64, reply: Reply) {
        self.talk(id, |sink| sink.outbox.reply(request, reply));
    }

    pub fn count_refusals(&mut self, cause: &'static str, count: usize) {
        *self.refusals.entry(cause).or_default() += count as u64;
    }

    /// Why the client's connection ends, once it does.
    pub fn why_closing(&self, id: ClientId) -> Option<Refusal> {
        self.all.get(id)?.closing.as_deref().cloned()
    }

    /// What waits for all sockets together. It looks at every client.
    pub fn total_backlog(&self) -> usize {
        self.all.values().map(|it| it.outbox.backlog()).sum()
    }

    pub fn refuse(&mut self, id: ClientId, request: u64, why: Refusal) {
        self.reply(id, request, Reply::Refused(why));
    }

    /// Has the client's adapter look again at what it waits for.
    pub fn rouse(&mut self, id: ClientId) {
        self.woken.push(id);
    }

    pub(super) fn mark(
        &mut self,
        id: ClientId,
        batch: BatchId,
        messages: u64,
        copied_bytes: usize,
    ) {
        let sink = &mut self.all[id];
        self.busy_count += usize::from(sink.marks.is_empty());
        (sink.marks).push_back(
            self.batches
                .mark(batch, sink.outbox.put(), messages, copied_bytes),
        );
    }

    pub fn notice(&mut self, id: ClientId, kind: NoticeKind, topic: TopicInfo, ends: bool) {
        let notice = Notice {
            kind,
            topic,
            ends_subscription: ends,
        };
        self.talk(id, |sink| {
            sink.report_missed();
            sink.outbox.notice(notice);
        });
    }

    pub(super) fn talk(&mut self, id: ClientId, put: impl FnOnce(&mut Sink)) {
        let Some(sink) = self.all.get_mut(id).filter(|sink| sink.closing.is_none()) else {
            return;
        };
        let before = sink.outbox.talk_bytes();
        if before > TALK_LIMIT_BYTES
            || (before > TALK_PAUSE_BYTES && self.talk_bytes > self.total_budget)
        {
            return self.evict(id, Refusal::Backlog);
        }
        put(sink);
        let added = sink.outbox.talk_bytes() - before;
        self.talk_bytes += added;
        self.wake(id);
        if added > TALK_PAUSE_BYTES {
            self.make_room_for(id);
        }
    }

    /// Closes the others that leave the most replies unread, while all together hold too much.
    fn make_room_for(&mut self, asker: ClientId) {
        while self.talk_bytes > self.total_budget
            && let Some((id, _)) = self
                .all
                .iter()
                .filter(|(id, sink)| *id != asker && sink.talk_bytes() > TALK_PAUSE_BYTES)
                .max_by_key(|(_, sink)| sink.talk_bytes())
        {
            self.evict(id, Refusal::Backlog);
        }
    }

    /// Whether the client must read its replies before it may ask for more.
    pub fn owes_reading(&self, id: ClientId) -> bool {
        self.all
            .get(id)
            .is_some_and(|sink| sink.outbox.talk_bytes() > TALK_PAUSE_BYTES)
    }

    /// Whether a starting subscription has had a message.
    pub fn is_early(&self, id: ClientId, subscription: SubscriptionId) -> bool {
        let sink = self.all.get(id);
        sink.is_some_and(|sink| sink.early.contains(&subscription))
    }

    /// Lets out the messages that these subscriptions got while they were starting.
    pub fn release_early(&mut self, id: ClientId, subscriptions: &[SubscriptionId]) {
        if let Some(sink) = self.all.get_mut(id).filter(|sink| !sink.early.is_empty()) {
            for subscription in subscriptions {
                if sink.early.remove(subscription) {
                    sink.outbox.open_gate();
                }
            }
            self.wake(id);
        }
    }

    /// Ends a connection after all that it is owed has been written.
    pub fn close(&mut self, id: ClientId, why: Refusal) {
        self.talk(id, |sink| {
            sink.report_missed();
            sink.closing = Some(Box::new(why));
        });
        self.set_pace(id, Pace::Lossy);
        self.woken.push(id);
    }

    /// Ends a connection at once.
    pub fn evict(&mut self, id: ClientId, why: Refusal) {
        self.discard(id);
        if let Some(sink) = self.all.get_mut(id) {
            sink.closing = Some(Box::new(why));
        }
        self.woken.push(id);
    }

    fn discard(&mut self, id: ClientId) {
        self.set_pace(id, Pace::Lossy);
        if let Some(sink) = self.all.get_mut(id) {
            self.busy_count -= usize::from(!sink.marks.is_empty());
            self.talk_bytes -= sink.talk_bytes();
            sink.loaded_talk_bytes = 0;
            sink.marks
                .drain(..)
                .for_each(|mark| self.batches.settle(mark, None));
            sink.outbox.discard();
            sink.arrears = None;
        }
    }

    /// Takes the next load, having written the last. An error says why the connection ends.
    pub fn take_load(
        &mut self,
        id: ClientId,
        now: Duration,
        load: &mut Vec<SinkOutput>,
    ) -> Result<(), Refusal> {
        let sink = self.all.get_mut(id).ok_or(Refusal::Replaced)?;
        sink.woken = false;
        sink.outbox.finish_load();
        let written = sink.outbox.written();
        while let Some(mark) = sink.marks.pop_front_if(|mark| mark.end <= written) {
            self.batches.settle(mark, Some(now));
            if sink.marks.is_empty() {
                self.busy_count -= 1;
                sink.marks.shrink_to(16);
            }
        }
        if sink.outbox.backlog() < DRAINED_BYTES && std::mem::take(&mut sink.is_watched) {
            self.drained.push(id);
        }
        let has_room = sink.outbox.backlog() <= self.budget / 2;
        self.talk_bytes -= sink.talk_bytes();
        if has_room {
            sink.report_missed();
        }
        let unwritten = sink.outbox.talk_bytes();
        sink.outbox.take_load(load);
        sink.loaded_talk_bytes = unwritten - sink.outbox.talk_bytes();
        self.talk_bytes += unwritten;
        if let Some(why) = sink
            .closing
            .as_deref()
            .filter(|_| load.is_empty() && sink.outbox.is_empty())
        {
            return Err(why.clone());
        }
        if has_room && sink.is_full() {
            self.set_pace(id, Pace::KeepingUp);
        }
        Ok(())
    }

    /// Puts the sink in `drained` as soon as its backlog is small.
    pub fn report_when_drained(&mut self, id: ClientId) {
        match self.all.get_mut(id) {
            Some(sink) if sink.outbox.backlog() >= DRAINED_BYTES => sink.is_watched = true,
            _ => self.drained.push(id),
        }
    }

    /// Whether a sink can take more of a stored topic, and leave room for its live ones.
    pub fn has_room_for_stored(&self, id: ClientId, topic: &StoredTopic) -> bool {
        let most = if topic.is_durable {
            STORED_BYTES
        } else {
            MEMORY_BYTES
        };
        let room = (self.budget / 4).min(self.fair_share());
        let room = room.clamp(DRAINED_BYTES, most);
        let sink = self.all.get(id);
        sink.is_some_and(|sink| sink.closing.is_none() && sink.outbox.backlog() < room)
    }

    /// How many messages wait for the adapter to take them.
    pub fn untaken_count(&self, id: ClientId) -> u64 {
        self.all.get(id).map_or(0, |sink| {
            let untaken = sink.marks.iter().filter(|it| it.end > sink.outbox.taken());
            untaken.map(|it| it.messages).sum()
        })
    }

    /// When the oldest message arrived that has yet to be written to some sink.
    pub fn waiting_since(&self) -> Option<Duration> {
        let oldest = |sink: &Sink| sink.marks.iter().find_map(|it| self.batches.arrival(it));
        let times = self
            .all
            .values()
            .flat_map(|it| [it.waiting_since, oldest(it)]);
        times.flatten().min()
    }

    /// Notes since when an adapter has had a message that it cannot send yet.
    pub fn note_waiting(&mut self, id: ClientId, since: Option<Duration>) {
        if let Some(sink) = self.all.get_mut(id) {
            sink.waiting_since = since;
        }
    }

    /// Judges the sinks that are behind.
    pub fn tick(&mut self, now: Duration) {
        for id in self.behind.clone() {
            let sink = &self.all[id];
            let progress = Pace::Full {
                since: now,
                written: sink.outbox.written(),
            };
            let pace = match sink.pace {
                // A gate is the broker's doing, not the client's.
                Pace::Full { .. } if sink.outbox.is_gated() => progress,
                Pace::Full { written, .. }
                    if sink.outbox.written() - written
                        >= STALL_BYTES.min(self.budget / 4) as u64 =>
                {
                    progress
                }
                Pace::Full { since, .. } if now >= since + STALL_TIME => {
                    Pace::Stalled { behind_at: now }
                }
                Pace::Stalled { .. } if sink.outbox.backlog() >= self.budget / 2 => {
                    Pace::Stalled { behind_at: now }
                }
                Pace::Stalled { behind_at } if now >= behind_at + PROBATION => Pace::KeepingUp,
                unchanged => unchanged,
            };
            self.set_pace(id, pace);
        }
    }

    pub(super) fn set_pace(&mut self, id: ClientId, pace: Pace) {
        let Some(sink) = self.all.get_mut(id) else {
            return;
        };
        let was_full = sink.is_full();
        sink.pace = pace;
        let is_full = sink.is_full();
        self.full_count = self.full_count + usize::from(is_full) - usize::from(was_full);
        match pace {
            Pace::Full { .. } | Pace::Stalled { .. } => self.behind.insert(id),
            Pace::KeepingUp | Pace::Lossy => self.behind.swap_remove(&id),
        };
        if was_full && !is_full {
            self.let_go(id);
        }
    }

    /// Frees the publishers that wait for a sink, on every broker.
    pub(super) fn let_go(&mut self, id: ClientId) {
        self.release(Hold::Sink(id));
        let arrears = self.all.get_mut(id).and_then(|sink| sink.arrears.as_mut());
        let paused = arrears.map(|arrears| std::mem::take(&mut arrears.paused));
        for (peer, selector) in paused.into_iter().flatten() {
            self.drop_pause(peer, selector);
        }
    }

    /// A peer keeps one pause for a selector, so the sinks and logs that want it are counted here.
    pub fn add_pause(&mut self, peer: BrokerId, selector: Selector) {
        let wishes = self.pauses.entry((peer, selector.clone())).or_default();
        *wishes += 1;
        if *wishes == 1 {
            self.flow.push((peer, FlowRequest::Pause(selector)));
        }
    }

    pub fn drop_pause(&mut self, peer: BrokerId, selector: Selector) {
        if let indexmap::map::Entry::Occupied(mut wishes) = self.pauses.entry((peer, selector)) {
            *wishes.get_mut() -= 1;
            if *wishes.get() == 0 {
                let ((peer, selector), _) = wishes.swap_remove_entry();
                self.flow.push((peer, FlowRequest::Resume(selector)));
            }
        }
    }

    /// Asks `peer` to hold the publishers that feed `selector`, until this sink has room.
    pub(super) fn pause(&mut self, id: ClientId, peer: BrokerId, selector: &Selector) {
        if self.all.get_mut(id).is_some_and(|sink| {
            sink.arrears
                .get_or_insert_default()
                .paused
                .insert((peer, selector.clone()))
        }) {
            self.add_pause(peer, selector.clone());
        }
    }

    /// Asks `peer` again for every pause in force, since a new link starts with none.
    pub fn repeat_pauses(&mut self, peer: BrokerId) {
        let asked = self.pauses.keys().filter(|(other, _)| *other == peer);
        self.flow
            .extend(asked.map(|(_, selector)| (peer, FlowRequest::Pause(selector.clone()))));
    }

    pub(super) fn any_full(&self) -> bool {
        self.full_count > 0
    }

    /// The backlog at which a sink loses messages because all of them together hold too much.
    pub(super) fn fair_share(&self) -> usize {
        let soft_limit = self.total_budget / 4 * 3;
        if self.batches.held_bytes() < soft_limit {
            usize::MAX
        } else {
            (soft_limit / 2 / self.busy_count.max(1)).max(1)
        }
    }

    /// Closes the connections with the largest backlogs while skipping has not been enough.
    pub(super) fn enforce_total(&mut self) {
        while self.batches.held_bytes() > self.total_budget
            && let Some((id, _)) = self
                .all
                .iter()
                .max_by_key(|(_, sink)| sink.outbox.backlog())
        {
            self.evict(id, Refusal::Backlog);
        }
    }

    pub fn hold(&mut self, publisher: ClientId, hold: Hold) {
        if self.held.insert(publisher) {
            self.waiting.entry(hold).or_default().push(publisher);
        }
    }

    pub fn is_held(&self, publisher: ClientId) -> bool {
        !self.held.is_empty() && self.held.contains(&publisher)
    }

    /// Lets the publishers that wait for `hold` try again, in the order in which they came.
    pub fn release(&mut self, hold: Hold) {
        for publisher in self.waiting.swap_remove(&hold).unwrap_or_default() {
            self.held.swap_remove(&publisher);
            self.woken.push(publisher);
        }
    }

    /// Wakes those whose deliveries have been gathering. Answers how long the next should wait.
    pub fn end_gathering(&mut self) -> Duration {
        let (gathered, pause) = self.gathering.end_round();
        gathered.into_iter().for_each(|id| self.wake(id));
        pause
    }

    pub(super) fn wake(&mut self, id: ClientId) {
        if let Some(sink) = self.all.get_mut(id)
            && !std::mem::replace(&mut sink.woken, true)
        {
            self.woken.push(id);
        }
    }
}
