//! Gathers a store's writes to one shard into bundles, and sends each to the leader until it is
//! answered. No timer fills a bundle: it takes what came while the earlier ones were under way.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::command::{Bundle, BundleId, Operation, Outcomes};
use super::peers::ShardCall;
use super::queued::{Committed, QueuedWrite};
use super::sessions::MAX_FLIGHTS;
use super::{LEADER_TIME, Shard, no_majority, no_room};
use crate::{Error, Lane, Pending, StoreId};
use trefoil_log::codec::{WireReader, WireWriter};

/// A bundle is closed once it has this much.
const BUNDLE_BYTES: usize = 1 << 20;
/// With this many under way, only a full bundle is sent.
const EAGER_FLIGHTS: usize = 2;
/// While anything waits: how often deadlines are looked at, and a failed bundle is sent again.
const TICK: Duration = Duration::from_millis(50);

/// A bundle that has not been answered.
struct SentBundle {
    sequence: u64,
    writes: Vec<QueuedWrite>,
    /// Absent while it has to be sent.
    reply: Option<Pending<(u64, Bytes)>>,
    /// Asked for behind the bundle, on the same lane.
    receipt: Option<Pending<()>>,
}

pub(super) struct Proposer {
    shard: Arc<Shard>,
    session: u64,
    next_sequence: u64,
    waiting: VecDeque<QueuedWrite>,
    waiting_bytes: usize,
    flights: VecDeque<SentBundle>,
    leader: Option<StoreId>,
    /// A send has failed, and the next waits for a tick or another leader.
    is_resting: bool,
    /// A slow leader is not a lost one: deadlines count from its last answer.
    last_commit: Instant,
    /// Until then appends are refused here, so that their refusals do not fill the log.
    full_until: Option<Instant>,
}

impl Proposer {
    pub fn new(shard: Arc<Shard>) -> Self {
        Self {
            shard,
            session: fastrand::u64(..),
            next_sequence: 0,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            flights: VecDeque::new(),
            leader: None,
            is_resting: false,
            last_commit: Instant::now(),
            full_until: None,
        }
    }

    pub async fn run(mut self, mut writes: mpsc::UnboundedReceiver<QueuedWrite>) {
        let mut leaders = self.shard.leader.subscribe();
        leaders.mark_changed();
        let mut tick = pin!(sleep(TICK));
        let mut arrived = Vec::new();
        loop {
            let is_busy = !(self.waiting.is_empty() && self.flights.is_empty());
            tokio::select! {
                biased;
                Ok(()) = leaders.changed() => {
                    self.leader = *leaders.borrow_and_update();
                    self.recall();
                    self.is_resting = false;
                }
                () = &mut tick, if is_busy => {
                    tick.as_mut().reset(Instant::now() + TICK);
                    self.expire(self.leader.is_none());
                    self.is_resting = false;
                }
                reply = poll_fn(|task| self.poll_reply(task)) => self.settle(reply),
                1.. = writes.recv_many(&mut arrived, usize::MAX) => {
                    self.waiting_bytes += arrived.iter().map(|write| write.charge.bytes).sum::<usize>();
                    self.waiting.extend(arrived.drain(..));
                }
            }
            if let Some(leader) = self.leader.filter(|_| !self.is_resting) {
                self.gather();
                self.send(leader);
            }
        }
    }

    fn refuse_appends(&mut self) {
        for write in (self.waiting.iter_mut()).filter(|write| write.operation.is_append()) {
            self.waiting_bytes -= write.charge.bytes;
            write.answer(Err(no_room()));
        }
        self.waiting.retain(|write| !write.operation.is_append());
    }

    fn gather(&mut self) {
        self.full_until.take_if(|end| *end <= Instant::now());
        if self.full_until.is_some() {
            self.refuse_appends();
        }
        while !self.waiting.is_empty()
            && self.flights.len() < MAX_FLIGHTS
            && (self.flights.len() < EAGER_FLIGHTS || self.waiting_bytes >= BUNDLE_BYTES)
        {
            let mut bytes = 0;
            let has_room = |write: &&QueuedWrite| {
                let has_room = bytes < BUNDLE_BYTES;
                bytes += if has_room { write.charge.bytes } else { 0 };
                has_room
            };
            let count = self.waiting.iter().take_while(has_room).count();
            self.waiting_bytes -= bytes;
            self.flights.push_back(SentBundle {
                sequence: self.next_sequence,
                writes: self.waiting.drain(..count).collect(),
                reply: None,
                receipt: None,
            });
            self.next_sequence += 1;
        }
    }

    fn send(&mut self, leader: StoreId) {
        let floor = self.flights.front().map_or(0, |flight| flight.sequence);
        let (shard, peers) = (&self.shard, &self.shard.peers);
        for flight in self.flights.iter_mut().filter(|it| it.reply.is_none()) {
            let id = BundleId {
                session: self.session,
                sequence: flight.sequence,
                floor,
            };
            let operations = flight
                .writes
                .iter()
                .map(|it| it.operation.clone())
                .collect();
            let bundle = Bundle { id, operations };
            let is_hasty = (flight.writes.iter()).any(|it| it.is_hasty && it.answer.is_some());
            if leader == peers.me {
                flight.reply = Some(shard.propose(bundle));
                flight.receipt = is_hasty.then(|| std::future::ready(shard.receipt()).boxed());
            } else {
                flight.reply = Some(peers.send(
                    leader,
                    Lane::Data,
                    ShardCall::Propose,
                    WireWriter::default().put(&bundle).finish(),
                ));
                flight.receipt = is_hasty
                    .then(|| peers.send(leader, Lane::Data, ShardCall::Receipt, Vec::new()));
            }
        }
    }

    /// Waits for the oldest bundle's reply, and passes receipts on meanwhile.
    fn poll_reply(&mut self, task: &mut task::Context) -> Poll<Result<(u64, Bytes), Error>> {
        if let Some(SentBundle {
            reply: Some(reply), ..
        }) = self.flights.front_mut()
            && let Poll::Ready(reply) = reply.poll_unpin(task)
        {
            return Poll::Ready(reply);
        }
        for flight in &mut self.flights {
            if let Some(Poll::Ready(receipt)) =
                flight.receipt.as_mut().map(|it| it.poll_unpin(task))
            {
                flight.receipt = None;
                if receipt.is_ok() {
                    let hasty = flight.writes.iter_mut().filter(|write| write.is_hasty);
                    hasty.for_each(|write| write.answer(Ok(None)));
                }
            }
        }
        Poll::Pending
    }

    fn settle(&mut self, reply: Result<(u64, Bytes), Error>) {
        let outcomes = reply.and_then(|(index, answer)| {
            let outcomes = WireReader::new(answer).last::<Outcomes>();
            Ok((index, outcomes.ok_or_else(no_majority)?))
        });
        if let Err(Error::Unavailable(_)) = outcomes {
            self.recall();
            self.is_resting = true;
            self.shard.doubt.notify_one();
            return self.expire(true);
        }
        let writes = (self.flights.pop_front().into_iter()).flat_map(|it| it.writes);
        match outcomes {
            Ok((index, outcomes)) => {
                self.last_commit = Instant::now();
                self.shard.has_given_up.store(false, Relaxed);
                for (mut write, outcome) in writes.zip(outcomes) {
                    if write.operation.is_append() && matches!(outcome, Err(Error::Disk(_))) {
                        self.full_until = Some(self.last_commit + TICK);
                    }
                    let wants_offset = !write.is_hasty;
                    write.answer(
                        outcome.map(|offset| wants_offset.then_some(Committed { offset, index })),
                    );
                }
            }
            Err(error) => writes.for_each(|mut write| write.answer(Err(error.clone()))),
        }
    }

    /// All bundles will be sent again, in order. The ledger knows those that it has had.
    fn recall(&mut self) {
        for flight in &mut self.flights {
            (flight.reply, flight.receipt) = (None, None);
        }
    }

    /// Fails the writes whose patience has run out. They are never sent after that.
    fn expire(&mut self, is_leaderless: bool) {
        let now = Instant::now();
        let flying = self.flights.iter_mut().flat_map(|it| &mut it.writes);
        for write in flying.chain(&mut self.waiting) {
            let unanswered = now - write.queued.max(self.last_commit);
            if unanswered >= write.patience.max(LEADER_TIME)
                || (is_leaderless && now - write.queued >= write.patience)
            {
                write.operation = Operation::Skip;
                self.shard.has_given_up.store(true, Relaxed);
                write.answer(Err(no_majority()));
            }
        }
        self.waiting.retain(|write| !write.is_given_up());
        self.waiting_bytes = self.waiting.iter().map(|write| write.charge.bytes).sum();
        let is_over = |flight: &mut SentBundle| flight.writes.iter().all(QueuedWrite::is_given_up);
        while self.flights.pop_front_if(is_over).is_some() {}
    }
}
