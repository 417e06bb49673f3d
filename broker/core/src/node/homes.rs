//! The memory topics that are held at this broker: their logs, their consumers' cursors, and the
//! collector.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use trefoil_log::Records;

use super::Node;
use super::consumers::cost;
use crate::catalogue::{Change, Claim};
use crate::log::{MemoryLog, Producers};
use crate::mesh::frames::{Cursor, Frame};
use crate::model::{
    Batch, BrokerId, Ending, Incarnation, Map, MemoryLimits, Origin, Scope, Selector, Set, TopicId,
};
use crate::router::{Hold, Published, Sinks, records};

/// A topic that holds nothing and that nobody uses ends after this long.
const UNUSED_LIMIT: Duration = Duration::from_secs(60);
/// What a topic counts for at least, which bounds their number.
const MIN_RESERVED_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(super) struct Home {
    pub claim: Arc<Claim>,
    limits: MemoryLimits,
    /// It stays while it is unused, and shares a budget with its like instead of reserving one.
    is_kept: bool,
    /// Whether that budget was used up at the last tick.
    is_squeezed: bool,
    pub log: MemoryLog,
    pub producers: Producers,
    /// Its groups have not read from here on.
    pub keep_from: Option<u64>,
    /// What lies before this goes whatever its age.
    pub trim_to: u64,
    /// Whether a read waits for it to grow.
    pub is_watched: bool,
    /// Whether it has been full since its producers were last let go.
    was_full: bool,
    /// By the consumer's broker and its number for the cursor.
    cursors: BTreeMap<(BrokerId, u64), Position>,
    /// The peers that have been asked to hold their producers.
    paused: Set<BrokerId>,
    made_at: Duration,
    pub used_at: Duration,
}

#[derive(Debug)]
struct Position {
    offset: u64,
    /// How many more bytes the consumer's broker has room for.
    credit: i64,
}

impl Home {
    pub fn is_full(&self) -> bool {
        // An empty log always takes a batch, so that others cannot stop it altogether.
        self.log.bytes()
            >= if self.is_squeezed {
                1
            } else {
                self.limits.max_bytes
            }
    }

    fn reserved_bytes(&self) -> usize {
        if self.is_kept {
            0
        } else {
            self.limits.max_bytes.max(MIN_RESERVED_BYTES)
        }
    }

    /// Removes what is past its retention and has been read by every present consumer and group.
    pub fn collect(&mut self, now: Duration) {
        self.was_full |= self.is_full();
        let cursors = self.cursors.values().map(|position| position.offset);
        let read_by_all = cursors.min().unwrap_or(u64::MAX);
        self.log.trim(read_by_all.min(self.trim_to), now);
        if let Some(stored_by) = now.checked_sub(self.limits.retention) {
            let unneeded = read_by_all.min(self.keep_from.unwrap_or(u64::MAX));
            self.log.trim(unneeded, stored_by);
        }
    }

    /// Resumes the peers' producers, and answers so, if the log has room again.
    pub fn let_producers_go(&mut self, id: &TopicId, sinks: &mut Sinks) -> bool {
        let has_room_again = std::mem::take(&mut self.was_full) && !self.is_full();
        if has_room_again {
            self.resume(id, sinks);
        }
        has_room_again
    }

    fn resume(&mut self, id: &TopicId, sinks: &mut Sinks) {
        for peer in std::mem::take(&mut self.paused) {
            sinks.drop_pause(peer, self.selector(id));
        }
    }

    fn selector(&self, id: &TopicId) -> Selector {
        Selector {
            text: id.clone(),
            scope: Scope::Topic(self.claim.stamp.incarnation()),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Homes {
    all: Map<TopicId, Home>,
    /// Those in which a cursor may be able to move.
    stirred: Set<TopicId>,
    /// Watched ones that have grown or ended.
    pub changed: Vec<TopicId>,
    reserved_bytes: usize,
}

impl Homes {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, id: &TopicId) -> Option<&Home> {
        self.all.get(id)
    }

    /// Each with the time at which it was made.
    pub fn births(&self) -> impl Iterator<Item = (&TopicId, Duration)> {
        self.all.iter().map(|(id, home)| (id, home.made_at))
    }

    /// What the topics here may grow to, with `more` topics of these limits.
    pub fn reserved_with(&self, more: usize, limits: MemoryLimits) -> usize {
        self.reserved_bytes
            .saturating_add(more.saturating_mul(limits.max_bytes.max(MIN_RESERVED_BYTES)))
    }

    pub fn add(
        &mut self,
        id: TopicId,
        claim: Arc<Claim>,
        limits: MemoryLimits,
        is_kept: bool,
        now: Duration,
    ) {
        self.reserved_bytes = self.reserved_with(usize::from(!is_kept), limits);
        let (log, producers, cursors, paused) = Default::default();
        self.all.insert(
            id,
            Home {
                claim,
                limits,
                is_kept,
                is_squeezed: false,
                log,
                producers,
                keep_from: None,
                trim_to: 0,
                is_watched: false,
                was_full: false,
                cursors,
                paused,
                made_at: now,
                used_at: now,
            },
        );
    }

    /// A log has grown, or is about to end.
    pub fn stir(&mut self, id: &TopicId) {
        self.stirred.insert(id.clone());
        let home = self.all.get_mut(id);
        if home.is_some_and(|home| std::mem::take(&mut home.is_watched)) {
            self.changed.push(id.clone());
        }
    }

    pub fn find(&mut self, id: &[u8], incarnation: Incarnation) -> Option<(&TopicId, &mut Home)> {
        let (_, id, home) = self.all.get_full_mut(id)?;
        (home.claim.stamp.incarnation() == incarnation).then_some((id, home))
    }
}

impl Node {
    /// Appends the runs of a client's batch that the router took for a log here.
    pub(super) fn store_published(
        &mut self,
        origin: &Origin,
        batch: &Batch,
        published: &Published,
        now: Duration,
    ) {
        for (_, run, messages) in batch.runs_at(&published.stored) {
            if let Some((_, id, home)) = self.homes.all.get_full_mut(run.topic) {
                let id = id.clone();
                home.log.append(origin, Records::of(messages), now);
                self.homes.stir(&id);
            }
        }
    }

    /// Appends the runs of a peer's batch that are for a log here. They cannot wait, so a log may
    /// pass its cap by what was on its way.
    pub(super) fn store_forwarded(
        &mut self,
        peer: BrokerId,
        origin: &Origin,
        batch: &Batch,
        now: Duration,
    ) {
        if self.homes.all.is_empty() {
            return;
        }
        for (run, messages) in batch.runs() {
            if let Some((id, home)) = self.homes.find(run.topic, run.incarnation) {
                let id = id.clone();
                home.log.append(origin, Records::of(messages), now);
                if home.is_full() && home.paused.insert(peer) {
                    self.router.sinks.add_pause(peer, home.selector(&id));
                }
                self.homes.stir(&id);
            }
        }
    }

    /// Acts on a request from the broker of a consumer, which may be this one.
    pub(super) fn move_cursor(
        &mut self,
        broker: BrokerId,
        id: &TopicId,
        number: u64,
        request: Cursor,
    ) {
        let Some(home) = self.homes.all.get_mut(id) else {
            return;
        };
        match request {
            Cursor::Start {
                incarnation,
                from_oldest,
            } if incarnation == home.claim.stamp.incarnation() => {
                let offset = if from_oldest {
                    home.log.start()
                } else {
                    home.log.end()
                };
                home.cursors
                    .insert((broker, number), Position { offset, credit: 0 });
            }
            Cursor::Start { .. } => {}
            Cursor::Credit(bytes) => {
                if let Some(position) = home.cursors.get_mut(&(broker, number)) {
                    position.credit = position.credit.saturating_add(bytes.into());
                    self.homes.stirred.insert(id.clone());
                }
            }
            Cursor::End => _ = home.cursors.remove(&(broker, number)),
        }
    }

    /// Sends each consumer what it has room for, and answers whether any log needed that.
    pub(super) fn feed_consumers(&mut self, now: Duration) -> bool {
        let Some(id) = self.homes.stirred.pop() else {
            return false;
        };
        let Some(home) = self.homes.all.get_mut(&id) else {
            return true;
        };
        let mut feeds = Vec::new();
        for (&(broker, cursor), position) in &mut home.cursors {
            let mut batches = home.log.batches(position.offset);
            while position.credit > 0
                && let Some(batch) = batches.next()
            {
                let run = (broker != self.me).then(|| {
                    records::encode_stored(&id, home.claim.stamp.incarnation(), &batch.records)
                });
                position.offset = batch.end();
                position.credit -= i64::from(cost(run.as_ref().unwrap_or(batch.records.bytes())));
                feeds.push((broker, cursor, batch, run));
            }
        }
        let incarnation = home.claim.stamp.incarnation();
        for (broker, cursor, stored, run) in feeds {
            let origin = Origin {
                publisher: stored.publisher,
                unix_ns: stored.timestamp,
            };
            match run {
                Some(run) => self.mesh.send(
                    broker,
                    Frame::Feed {
                        cursor,
                        origin,
                        run,
                    },
                ),
                None => {
                    let batch = Batch::of_stored(&id, incarnation, &stored.records);
                    self.receive_feed(cursor, &origin, &batch, now);
                }
            }
        }
        true
    }

    /// Sends the consumers of a topic, or of all topics, what they have not read, with or without room.
    pub(super) fn flush_logs(&mut self, only: Option<&TopicId>, now: Duration) {
        let all = &mut self.homes.all;
        let places = match only {
            Some(id) => all.get_index_of(id).map_or(0..0, |place| place..place + 1),
            None => 0..all.len(),
        };
        for (id, home) in &mut all[places] {
            home.cursors
                .values_mut()
                .for_each(|position| position.credit = i64::MAX);
            self.homes.stirred.insert(id.clone());
        }
        while self.feed_consumers(now) {}
    }

    /// Ends a memory topic that is held here, behind its last messages.
    pub(super) fn end_log(&mut self, id: &TopicId, incarnation: Incarnation, now: Duration) {
        if self.homes.find(id.as_bytes(), incarnation).is_some() {
            self.flush_logs(Some(id), now);
            self.drop_log(id, incarnation);
            self.change(&Change::TopicEnded(id.clone(), Ending::Deleted));
        }
    }

    /// Frees a log and its producers, and answers whether there was one.
    pub(super) fn drop_log(&mut self, id: &TopicId, incarnation: Incarnation) -> bool {
        let Some((_, home)) = self.homes.find(id.as_bytes(), incarnation) else {
            return false;
        };
        home.resume(id, &mut self.router.sinks);
        self.homes.reserved_bytes -= home.reserved_bytes();
        self.homes.stir(id);
        self.homes.all.swap_remove(id);
        self.end_definitions_of(id);
        self.router.sinks.release(Hold::Peer(self.me));
        true
    }

    /// Frees what the logs no longer need, and ends those that nobody uses.
    pub(super) fn collect(&mut self, now: Duration) {
        let mut unused = Vec::new();
        let kept = self.homes.all.values().filter(|home| home.is_kept);
        let kept_bytes: usize = kept.map(|home| home.log.bytes()).sum();
        for (id, home) in &mut self.homes.all {
            home.collect(now);
            home.is_squeezed = home.is_kept && kept_bytes >= self.config.total_memory_topic_bytes;
            if home.let_producers_go(id, &mut self.router.sinks) {
                self.router.sinks.release(Hold::Peer(self.me));
            }
            if home.is_kept
                || home.log.bytes() > 0
                || !home.cursors.is_empty()
                || self.catalogue.publishers(id) > 0
            {
                home.used_at = now;
            } else if now >= home.used_at + UNUSED_LIMIT {
                unused.push((id.clone(), home.claim.stamp.incarnation()));
            }
        }
        unused
            .iter()
            .for_each(|(id, incarnation)| self.end_log(id, *incarnation, now));
    }

    pub(super) fn drop_cursors_of(&mut self, peer: BrokerId) {
        for home in self.homes.all.values_mut() {
            home.cursors.retain(|(broker, _), _| *broker != peer);
        }
    }
}
