//! The memory topics whose home is this broker: their logs, their caps, and the collector.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::warn;
use trefoil_core::model::{
    BrokerId, ClientId, Command, Filter, Loss, Map, MemoryLimits, Now, Origin, Refusal, Selector,
    Set, StoredTopic, TopicId,
};
use trefoil_core::node::{Node, Suspects};
use trefoil_core::router::Hold;
use trefoil_log::{Append, Limits, Misfit, Page, Producers, Records, Start};

use super::memory_log::MemoryLog;

/// A topic that holds nothing and that nobody uses ends after this long.
const UNUSED_LIMIT: Duration = Duration::from_secs(60);
/// What a topic counts for at least, which bounds their number.
const MIN_RESERVED_BYTES: usize = 64 * 1024;
/// A producer is remembered until at least so many others have written.
const PRODUCERS: usize = 4096;
/// What subscribers have not read when a topic ends goes to them in pages of this size.
const LAST_PAGES: Limits = Limits {
    records: 2048,
    bytes: 256 * 1024,
};

#[derive(Debug)]
pub struct HeldLog {
    topic: StoredTopic,
    limits: MemoryLimits,
    /// It stays while it is unused, and shares a budget with its like instead of reserving one.
    is_kept: bool,
    /// Whether that budget was used up at the last tick.
    is_squeezed: bool,
    log: MemoryLog,
    producers: Producers<(), PRODUCERS>,
    /// Its groups have not read from here on.
    pub keep_from: Option<u64>,
    /// What lies before this goes whatever its age.
    trim_to: u64,
    /// By broker: its subscribers have not read from here on.
    holds: BTreeMap<BrokerId, u64>,
    /// Set while a read waits for it to grow or end.
    watch: Option<(CancellationToken, DropGuard)>,
    /// Whether it has been full since its producers were last let go.
    was_full: bool,
    /// The peers that have been asked to hold their producers.
    paused: Set<BrokerId>,
    made_at: Duration,
    used_at: Duration,
}

impl HeldLog {
    pub fn end(&self) -> u64 {
        self.log.end()
    }

    pub fn read(&mut self, start: Start, limits: Limits, now: Duration) -> Page {
        self.used_at = now;
        self.log.read(start, limits)
    }

    /// What is cancelled once it has grown or ended.
    pub fn watch(&mut self) -> CancellationToken {
        let (token, _) = self.watch.get_or_insert_with(|| {
            let token = CancellationToken::new();
            (token.clone(), token.drop_guard())
        });
        token.clone()
    }

    /// A broker's subscribers have not read from this offset on, or it has none.
    pub fn hold(&mut self, node: &mut Node, broker: BrokerId, from: Option<u64>, now: Duration) {
        match from {
            Some(offset) => self.holds.insert(broker, offset),
            None => self.holds.remove(&broker),
        };
        self.collect(node, self.is_squeezed, now);
    }

    /// What a present subscriber has not read yet stays until it has.
    pub fn trim(&mut self, node: &mut Node, offset: u64, now: Duration) {
        self.trim_to = self.trim_to.max(offset.min(self.log.end()));
        self.collect(node, self.is_squeezed, now);
    }

    /// Appends by offset. Answers with the first, or with none while the log or a pattern's
    /// reader is full.
    pub fn append(
        &mut self,
        node: &mut Node,
        append: &Append,
        now: Now,
    ) -> Result<Option<u64>, Refusal> {
        if node.stage().is_stopping() {
            let why = "the broker that holds the topic is shutting down";
            return Err(Refusal::Unavailable(why.into()));
        }
        if let Some(producer) = append.producer {
            let known = self.producers.find((), producer);
            if let Some(offset) = known.map_err(refusal_of)? {
                return Ok(Some(offset));
            }
        }
        if self.is_full() || node.would_wait(&self.topic, &append.records) {
            return Ok(None);
        }
        let (publisher, unix_ns, offset) = (append.publisher.clone(), now.unix_ns, self.end());
        let origin = &Origin { publisher, unix_ns };
        node.relay(&self.topic, origin, &append.records, now.uptime);
        // A slice of what was read would keep more alive than the log counts.
        let own = Records::parse(Bytes::copy_from_slice(append.records.bytes()));
        self.push(origin, own.unwrap_or_default(), now.uptime);
        if let Some(producer) = append.producer {
            self.producers
                .record((), producer, offset..self.log.end(), unix_ns);
        }
        if !self.topic.id.is_reserved() {
            node.router().count_stored(self.end() - offset, 0);
        }
        Ok(Some(offset))
    }

    fn push(&mut self, origin: &Origin, records: Records, now: Duration) {
        self.log.append(origin, records, now);
        self.watch = None;
    }

    fn is_full(&self) -> bool {
        // An empty log always takes a batch, so that others cannot stop it altogether.
        let cap = if self.is_squeezed {
            1
        } else {
            self.limits.max_bytes
        };
        self.log.bytes() >= cap
    }

    fn reserved_bytes(&self) -> usize {
        usize::from(!self.is_kept) * self.limits.max_bytes.max(MIN_RESERVED_BYTES)
    }

    /// Removes what is past its retention and has been read by every present subscriber and
    /// group. If that makes room, its producers go on.
    fn collect(&mut self, node: &mut Node, is_squeezed: bool, now: Duration) {
        let was_full = self.is_full() || self.was_full;
        let read_by_all = self.holds.values().copied().min().unwrap_or(u64::MAX);
        self.log.trim(read_by_all.min(self.trim_to), now);
        if let Some(stored_by) = now.checked_sub(self.limits.retention) {
            let unneeded = read_by_all.min(self.keep_from.unwrap_or(u64::MAX));
            self.log.trim(unneeded, stored_by);
        }
        self.is_squeezed = is_squeezed;
        self.was_full = self.is_full();
        if was_full && !self.was_full {
            self.resume(node);
        }
    }

    fn resume(&mut self, node: &mut Node) {
        for peer in std::mem::take(&mut self.paused) {
            node.sinks_mut().drop_pause(peer, self.selector());
        }
        node.sinks_mut().release(Hold::Storage);
    }

    fn selector(&self) -> Selector {
        Selector::topic(self.topic.id.clone(), self.topic.incarnation)
    }
}

fn refusal_of(misfit: Misfit) -> Refusal {
    match misfit {
        Misfit::Expected(expected) => Refusal::OutOfSequence { expected },
        Misfit::OldEpoch => Refusal::OldEpoch,
    }
}

#[derive(Debug)]
pub struct HeldLogs {
    all: Map<TopicId, HeldLog>,
    /// What the caps add up to, and may.
    pub reserved_bytes: usize,
    budget_bytes: usize,
}

impl HeldLogs {
    pub(super) fn new(budget_bytes: usize) -> Self {
        Self {
            all: Map::default(),
            reserved_bytes: 0,
            budget_bytes,
        }
    }

    pub fn get(&mut self, topic: &StoredTopic) -> Result<&mut HeldLog, Refusal> {
        let found = self.all.get_mut(&topic.id).filter(|it| it.topic == *topic);
        found.ok_or_else(|| Refusal::NoSuchTopic(topic.id.clone()))
    }

    pub fn add(&mut self, topic: StoredTopic, limits: MemoryLimits, is_kept: bool, now: Duration) {
        let log = HeldLog {
            topic,
            limits,
            is_kept,
            is_squeezed: false,
            log: MemoryLog::default(),
            producers: Producers::default(),
            keep_from: None,
            trim_to: 0,
            holds: BTreeMap::new(),
            watch: None,
            was_full: false,
            paused: Set::default(),
            made_at: now,
            used_at: now,
        };
        self.reserved_bytes += log.reserved_bytes();
        self.all.insert(log.topic.id.clone(), log);
    }

    pub(super) fn remove(&mut self, node: &mut Node, topic: &StoredTopic) {
        if self.get(topic).is_ok()
            && let Some(mut log) = self.all.swap_remove(&topic.id)
        {
            self.reserved_bytes -= log.reserved_bytes();
            log.resume(node);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn topics(&self) -> Vec<StoredTopic> {
        self.all.values().map(|it| it.topic.clone()).collect()
    }

    pub(super) fn is_full(&self, topic: &StoredTopic) -> bool {
        self.all.get(&topic.id).is_some_and(HeldLog::is_full)
    }

    /// Refuses a declaration whose new topics would not fit the budget.
    pub(super) fn check_room(
        &self,
        node: &Node,
        client: ClientId,
        command: &Command,
    ) -> Result<(), Refusal> {
        let Command::Declare {
            ids,
            memory: Some(limits),
            ..
        } = command
        else {
            return Ok(());
        };
        if let Some(principal) = node.clients().principal(client) {
            ids.iter().try_for_each(|id| principal.may_write(id))?;
        }
        let new = Set::from_iter(
            ids.iter()
                .filter(|id| node.catalogue().holder(id).is_none()),
        );
        let more = (new.len()).saturating_mul(limits.max_bytes.max(MIN_RESERVED_BYTES));
        let (what, flag) = ("bytes for memory topics", "--max-memory-topics");
        Refusal::check_room(self.reserved_bytes, more, self.budget_bytes, what, flag)
    }

    /// Appends what has been routed already, if the topic is held here.
    pub(super) fn append(
        &mut self,
        topic: &StoredTopic,
        origin: &Origin,
        all: Records,
        now: Duration,
    ) {
        if let Some(log) = self.all.get_mut(&topic.id).filter(|it| it.topic == *topic) {
            log.push(origin, all, now);
        }
    }

    /// A peer's messages cannot wait, so a log may pass its cap by what was on its way.
    pub(super) fn append_forwarded(
        &mut self,
        node: &mut Node,
        peer: BrokerId,
        topic: &StoredTopic,
        origin: &Origin,
        records: Records,
        now: Duration,
    ) {
        if let Ok(log) = self.get(topic) {
            log.push(origin, records, now);
            if log.is_full() && log.paused.insert(peer) {
                node.sinks_mut().add_pause(peer, log.selector());
            }
        }
    }

    /// For each broker, all that its subscribers may not have read. It then counts as read.
    pub(super) fn take_unread(&mut self, topic: &StoredTopic) -> Vec<(BrokerId, Page)> {
        let mut pages = Vec::new();
        if let Ok(HeldLog { log, holds, .. }) = self.get(topic) {
            for (&broker, offset) in holds {
                while *offset < log.end() {
                    let page = log.read(Start::Offset(*offset), LAST_PAGES);
                    *offset = page.next;
                    pages.push((broker, page));
                }
            }
        }
        pages
    }

    /// Frees what the logs no longer need, and answers with those that nobody uses.
    pub(super) fn collect(&mut self, node: &mut Node, now: Duration) -> Vec<StoredTopic> {
        let kept = self.all.values().filter(|it| it.is_kept);
        let is_tight = kept.map(|it| it.log.bytes()).sum::<usize>() >= self.budget_bytes;
        let mut unused = Vec::new();
        for (id, it) in &mut self.all {
            it.collect(node, it.is_kept && is_tight, now);
            let is_used = it.is_kept || it.log.bytes() > 0 || !it.holds.is_empty();
            if is_used || node.catalogue().publishers(id) > 0 {
                it.used_at = now;
            } else if now >= it.used_at + UNUSED_LIMIT {
                unused.push(it.topic.clone());
            }
        }
        unused
    }

    pub(super) fn forget_peer(&mut self, peer: BrokerId) {
        (self.all.values_mut()).for_each(|log| _ = log.holds.remove(&peer));
    }

    /// Reports the topics that a peer may have had messages for, going by the ids and patterns
    /// that feed each and by when it was made.
    pub(super) fn report_suspects(&self, node: &mut Node, suspects: &Suspects) {
        for (id, log) in &self.all {
            let bindings = node
                .catalogue()
                .subjects_of(id)
                .filter_map(|it| it.binding());
            if (bindings
                .map(|it| (&it.source, &it.filter))
                .chain([(id, &Filter::All)]))
            .any(|(source, filter)| suspects.has(source, filter, log.made_at))
            {
                warn!("memory topic {id:?} may lack messages that a lost broker took");
                node.report_loss(Loss::Log(id.clone()));
            }
        }
    }
}
