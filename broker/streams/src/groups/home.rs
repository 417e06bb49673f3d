//! One topic's groups at its home: it feeds the rules, and does the reading and writing that they
//! ask for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable, BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use trefoil_core::model::{BrokerId, Map, Refusal};
use trefoil_log::Page;

use super::dead_letters::{self, DeadLetterRoute, Outlets};
use super::model::{DeadBatch, GroupAnswer};
use super::rules::{RequestId, TopicGroups, Work, Worker};
use super::wire::GroupCall;
use crate::cursor::Cursor;
use crate::homes::{Answered, Machine, Responder};
use crate::stored::{RowEdit, Stored, StoredTopic};

/// A durable topic is trimmed at most this often, since each trim is a write.
const TRIM_INTERVAL: Duration = Duration::from_millis(250);

enum WorkResult {
    Fetched(Result<Vec<Page>, Refusal>),
    DeadLettered(DeadBatch, u64),
}

pub struct Home {
    outlets: Outlets,
    stored: Arc<Stored>,
    topic: StoredTopic,
    growth: BoxFuture<'static, StoredTopic>,
    rules: TopicGroups,
    last_ticket: RequestId,
    replies: Map<RequestId, Responder<GroupAnswer>>,
    work: FuturesUnordered<Abortable<BoxFuture<'static, (Worker, WorkResult)>>>,
    workers: Map<Worker, AbortHandle>,
    /// By partition, if the topic is trimmed: how far the table allows, and how far it has been.
    trimmable: Vec<u64>,
    trimmed: Vec<u64>,
    trim: Option<BoxFuture<'static, Vec<u64>>>,
    kept_from: Option<u64>,
    /// The topic has been handed over to be deleted.
    is_ending: bool,
}

impl Machine for Home {
    type Shared = Outlets;
    type Request = GroupCall;
    type Answer = GroupAnswer;

    fn load(
        outlets: &Outlets,
        topic: &StoredTopic,
        rows: Vec<(Bytes, Bytes)>,
    ) -> Result<Self, Refusal> {
        // As this broker knows it, and not the one that has asked first.
        let topic = &outlets
            .stored
            .hub
            .stored_topic(&topic.id)
            .filter(|it| it == topic)
            .ok_or(Refusal::Deposed)?;
        Ok(Self {
            growth: outlets.stored.growth(topic).boxed(),
            rules: TopicGroups::load(topic.clone(), rows, outlets.stored.hub.uptime())?,
            outlets: outlets.clone(),
            stored: outlets.stored.clone(),
            topic: topic.clone(),
            last_ticket: 0,
            replies: Map::default(),
            work: FuturesUnordered::new(),
            workers: Map::default(),
            trimmable: Vec::new(),
            trimmed: Vec::new(),
            trim: None,
            kept_from: None,
            is_ending: false,
        })
    }

    fn request(&mut self, GroupCall(topic, request): GroupCall, reply: Responder<GroupAnswer>) {
        // It is sent again, and by then this broker will have heard of the growth.
        if topic.partitions > self.topic.partitions {
            return drop(reply.send(Err(Refusal::Deposed)));
        }
        self.last_ticket += 1;
        self.replies.insert(self.last_ticket, reply);
        (self.rules).request(self.last_ticket, request, self.stored.hub.uptime());
    }

    fn keep_brokers(&mut self, alive: &[BrokerId]) {
        self.rules.keep_brokers(alive, self.stored.hub.uptime());
    }

    async fn work(&mut self) {
        let hub = &self.stored.hub;
        let due = self
            .rules
            .next_due()
            .map(|due| due.saturating_sub(hub.uptime()));
        let due = due.filter(|wait| wait.as_secs() < u32::MAX.into());
        tokio::select! {
            Some(done) = self.work.next() => {
                if let Ok((worker, report)) = done {
                    self.take_report(worker, report);
                }
            }
            Some(trimmed) = OptionFuture::from(self.trim.as_mut()) => {
                (self.trim, self.trimmed) = (None, trimmed);
            }
            Some(()) = OptionFuture::from(due.map(tokio::time::sleep)) => self.rules.tick(hub.uptime()),
            grown = &mut self.growth => {
                self.growth = self.stored.growth(&grown).boxed();
                self.rules.grow(&grown, hub.uptime());
                self.topic = grown;
            }
        }
    }

    fn take_answers(&mut self) -> Answered<GroupAnswer> {
        let now = self.read_clocks();
        let effects = self.rules.take_effects(now);
        for (worker, work) in effects.work {
            (self.workers.swap_remove(&worker).iter()).for_each(AbortHandle::abort);
            work.into_iter()
                .for_each(|it| self.start(worker.clone(), it));
        }
        let mut addressed = |(ticket, answer)| Some((self.replies.swap_remove(&ticket)?, answer));
        for (reply, answer) in effects
            .prompt_answers
            .into_iter()
            .filter_map(&mut addressed)
        {
            let _ = reply.send(answer);
        }
        effects.answers.into_iter().filter_map(addressed).collect()
    }

    fn take_edits(&mut self) -> Vec<RowEdit> {
        let (edits, floor) = (self.rules.take_edits(), self.rules.floor(0));
        if !self.topic.is_durable
            && std::mem::replace(&mut self.kept_from, floor) != floor
            && let Ok(log) = self.stored.hub.lock().logs.get(&self.topic)
        {
            log.keep_from = floor;
        }
        self.trimmable.clear();
        if self.rules.trims() {
            let floors = (0..self.topic.partitions).map(|it| self.rules.floor(it).unwrap_or(0));
            self.trimmable.extend(floors);
        }
        // The table has everything, so no other broker can have become the home and given it a member.
        if edits.is_empty() {
            self.start_trim();
            if self.rules.is_deserted() && !std::mem::replace(&mut self.is_ending, true) {
                drop((self.outlets.routes).send(DeadLetterRoute::Deserted(self.topic.clone())));
            }
        }
        edits
    }

    fn note_stored(&mut self) {
        self.start_trim();
    }

    fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }
}

impl Home {
    /// Gives the rules the time of day, and answers with the uptime.
    fn read_clocks(&mut self) -> Duration {
        let now = self.stored.hub.now();
        self.rules.unix_time = Duration::from_nanos(now.unix_ns.try_into().unwrap_or(0));
        now.uptime
    }

    fn take_report(&mut self, worker: Worker, report: WorkResult) {
        self.workers.swap_remove(&worker);
        match (report, &worker) {
            (WorkResult::Fetched(pages), _) => {
                let now = self.read_clocks();
                self.rules.fetched(&worker, pages, now);
            }
            (WorkResult::DeadLettered(batch, end), Worker::DeadLetters(group)) => {
                self.rules.dead_lettered(group, batch, end);
            }
            (WorkResult::DeadLettered(..), _) => {}
        }
    }

    fn start(&mut self, worker: Worker, work: Work) {
        let report: BoxFuture<'static, WorkResult> = match (work, &worker) {
            (Work::Fetch { from, wait, .. }, _) if from.is_empty() => Box::pin(async move {
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                WorkResult::Fetched(Ok(Vec::new()))
            }),
            (Work::Fetch { from, limits, wait }, _) => {
                let from = Vec::from_iter(from.into_iter().map(Cursor::at));
                let pages = self.stored.fetch(&self.topic, &from, limits, wait);
                Box::pin(pages.map(WorkResult::Fetched))
            }
            (Work::Gather { spans, bytes }, _) => Box::pin(
                self.stored
                    .gather(&self.topic, spans, bytes)
                    .map(WorkResult::Fetched),
            ),
            (Work::DeadLetter(batch), Worker::DeadLetters(group)) => {
                let (outlets, topic, group) =
                    (self.outlets.clone(), self.topic.clone(), group.clone());
                Box::pin(async move {
                    let end = dead_letters::dead_letter(&outlets, &topic, &group, &batch).await;
                    WorkResult::DeadLettered(batch, end)
                })
            }
            (Work::DeadLetter(_), _) => return,
        };
        let (handle, registration) = AbortHandle::new_pair();
        self.workers.insert(worker.clone(), handle);
        let named = Box::pin(report.map(|report| (worker, report)));
        self.work.push(Abortable::new(named, registration));
    }

    fn start_trim(&mut self) {
        if self.trim.is_some() {
            return;
        }
        self.trimmed.resize(self.trimmable.len(), 0);
        // A group may have been made or reset since.
        for (partition, floor) in (0..).zip(&mut self.trimmable) {
            *floor = self.rules.floor(partition).unwrap_or(0).min(*floor);
        }
        if self.topic.is_durable && self.stored.is_backing_up() && self.trimmable != self.trimmed {
            let trimmed = self.trimmed.clone();
            self.trim = Some(tokio::time::sleep(TRIM_INTERVAL).map(|()| trimmed).boxed());
            return;
        }
        let behind = (0..).zip(&self.trimmable).zip(&self.trimmed);
        let trims: Vec<_> = behind
            .filter(|((_, floor), trimmed)| floor > trimmed)
            .map(|((it, &floor), _)| (it, floor, self.stored.trim(&self.topic, it, floor)))
            .collect();
        if trims.is_empty() {
            return;
        }
        let (mut trimmed, mut pauses) = (self.trimmed.clone(), self.topic.is_durable);
        self.trim = Some(Box::pin(async move {
            for (partition, floor, trim) in trims {
                match trim.await {
                    Ok(()) => trimmed[partition as usize] = floor,
                    Err(_) => pauses = true,
                }
            }
            if pauses {
                tokio::time::sleep(TRIM_INTERVAL).await;
            }
            trimmed
        }));
    }
}
