//! The task that runs one topic's groups: it feeds the rules, and does the reading and writing that
//! they ask for. One edit of the table is under way at a time, and all that happens meanwhile
//! gathers for the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};
use trefoil_core::model::{BrokerId, Map, Refusal};
use trefoil_log::{Page, Start};
use trefoil_proto::groups::Request;

use super::dead_letters;
use super::homes::Homes;
use super::rules::{Answer, Burial, Ticket, TopicGroups, Work, Worker};
use crate::stored::{Epoch, Pending, Stored, StoredTopic};

/// How many requests are taken in before their effects are carried out.
const TURN_EVENTS: usize = 256;
/// A durable topic is trimmed at most this often, since each trim is a write.
const TRIM_INTERVAL: Duration = Duration::from_millis(250);

type Reply = oneshot::Sender<Result<Answer, Refusal>>;
type Inbox = mpsc::UnboundedReceiver<Event>;

pub enum Event {
    Request(Box<Request>, Reply),
    /// The epoch may have ended. These brokers are alive, if that is known.
    Check(Option<Arc<[BrokerId]>>),
}

enum Report {
    Fetched(Result<Vec<Page>, Refusal>),
    Buried(Burial, u64),
}

struct Home {
    homes: Arc<Homes>,
    stored: Arc<Stored>,
    topic: StoredTopic,
    epoch: Epoch,
    rules: TopicGroups,
    last_ticket: Ticket,
    replies: Map<Ticket, Reply>,
    work: FuturesUnordered<Abortable<BoxFuture<'static, (Worker, Report)>>>,
    workers: Map<Worker, AbortHandle>,
    /// The edit that is under way, the answers that wait for it, and those that wait for the next.
    edit: Option<Pending<()>>,
    behind_edit: Vec<(Ticket, Result<Answer, Refusal>)>,
    behind_next_edit: Vec<(Ticket, Result<Answer, Refusal>)>,
    /// By partition, if the topic is trimmed: how far the table allows, and how far it has been.
    trimmable: Vec<u64>,
    trimmed: Vec<u64>,
    trim: Option<BoxFuture<'static, Vec<u64>>>,
    kept_from: Option<u64>,
    /// The keeper has been asked to delete the topic.
    is_ending: bool,
}

/// Runs until the topic has no groups, or this broker can no longer be sure that it is its home.
pub async fn run(homes: Arc<Homes>, topic: StoredTopic, mut inbox: Inbox) {
    let (why, mut replies) = match Home::load(homes.clone(), topic.clone()).await {
        Err(why) => (why, Vec::new()),
        Ok(mut home) => match home.serve(&mut inbox).await {
            Ok(()) => return,
            Err(why) => (why, home.replies.into_values().collect()),
        },
    };
    homes.retire(&topic, || true);
    while let Ok(event) = inbox.try_recv() {
        if let Event::Request(_, reply) = event {
            replies.push(reply);
        }
    }
    for reply in replies {
        let _ = reply.send(Err(why.clone()));
    }
}

impl Home {
    async fn load(homes: Arc<Homes>, topic: StoredTopic) -> Result<Self, Refusal> {
        let stored = homes.stored.clone();
        let (epoch, table) = stored.load_table(&topic).await?;
        Ok(Self {
            rules: TopicGroups::load(topic.clone(), table, stored.hub.uptime())?,
            homes,
            stored,
            topic,
            epoch,
            last_ticket: 0,
            replies: Map::default(),
            work: FuturesUnordered::new(),
            workers: Map::default(),
            edit: None,
            behind_edit: Vec::new(),
            behind_next_edit: Vec::new(),
            trimmable: Vec::new(),
            trimmed: Vec::new(),
            trim: None,
            kept_from: None,
            is_ending: false,
        })
    }

    async fn serve(&mut self, inbox: &mut Inbox) -> Result<(), Refusal> {
        let hub = self.stored.hub.clone();
        let mut events = Vec::new();
        loop {
            let due = self.rules.next_due().and_then(|due| {
                let wait = due.saturating_sub(hub.uptime());
                (wait < Duration::from_secs(u32::MAX.into())).then(|| tokio::time::sleep(wait))
            });
            tokio::select! {
                _ = inbox.recv_many(&mut events, TURN_EVENTS) => {
                    if self.stored.epoch(&self.topic) != Some(self.epoch) {
                        return Err(Refusal::Deposed);
                    }
                    let now = hub.uptime();
                    events.drain(..).for_each(|event| self.take_event(event, now));
                }
                Some(done) = self.work.next() => {
                    if let Ok((worker, report)) = done {
                        self.take_report(worker, report, hub.uptime());
                    }
                }
                Some(edited) = OptionFuture::from(self.edit.as_mut()) => {
                    edited?;
                    self.edit = None;
                    self.release();
                    self.start_trim();
                }
                Some(trimmed) = OptionFuture::from(self.trim.as_mut()) => {
                    self.trim = None;
                    self.trimmed = trimmed;
                }
                Some(()) = OptionFuture::from(due) => self.rules.tick(hub.uptime()),
            }
            self.carry_out(hub.uptime());
            let is_idle = self.rules.is_empty() && self.edit.is_none();
            if is_idle && self.homes.retire(&self.topic, || inbox.is_empty()) {
                return Ok(());
            }
        }
    }

    fn take_event(&mut self, event: Event, now: Duration) {
        match event {
            Event::Request(request, reply) => {
                self.last_ticket += 1;
                self.replies.insert(self.last_ticket, reply);
                self.rules.request(self.last_ticket, *request, now);
            }
            Event::Check(Some(alive)) => self.rules.keep_brokers(&alive, now),
            Event::Check(None) => {}
        }
    }

    fn take_report(&mut self, worker: Worker, report: Report, now: Duration) {
        self.workers.swap_remove(&worker);
        match (report, &worker) {
            (Report::Fetched(pages), _) => {
                let unix_ns = self.stored.hub.now().unix_ns;
                self.rules.unix_time = Duration::from_nanos(unix_ns.try_into().unwrap_or(0));
                self.rules.fetched(&worker, pages, now);
            }
            (Report::Buried(burial, end), Worker::DeadLetters(group)) => {
                self.rules.buried(group, burial, end);
            }
            (Report::Buried(..), _) => {}
        }
    }

    fn carry_out(&mut self, now: Duration) {
        let effects = self.rules.take_effects(now);
        self.reply(effects.prompt_answers);
        self.behind_next_edit.extend(effects.answers);
        for (worker, work) in effects.work {
            if let Some(earlier) = self.workers.swap_remove(&worker) {
                earlier.abort();
            }
            if let Some(work) = work {
                self.start(worker, work);
            }
        }
        if self.edit.is_some() {
            return;
        }
        self.behind_edit.append(&mut self.behind_next_edit);
        let edits = self.rules.take_edits();
        if edits.is_empty() {
            self.release();
            self.end_if_deserted();
        } else {
            self.edit = Some(self.stored.edit_table(&self.topic, self.epoch, edits));
        }
        self.free_the_finished();
    }

    /// Only once the table has taken it in is this known to be the home's word.
    fn end_if_deserted(&mut self) {
        if !self.is_ending
            && self.rules.is_deserted()
            && let Some(keeper) = self.homes.keeper()
        {
            self.is_ending = true;
            keeper.end_topic(self.topic.clone());
        }
    }

    fn start(&mut self, worker: Worker, work: Work) {
        let report: BoxFuture<'static, Report> = match (work, &worker) {
            (Work::Fetch { from, wait, .. }, _) if from.is_empty() => Box::pin(async move {
                if !wait.is_zero() {
                    tokio::time::sleep(wait).await;
                }
                Report::Fetched(Ok(Vec::new()))
            }),
            (Work::Fetch { from, limits, wait }, _) => {
                let from = from.into_iter().map(|(it, at)| (it, Start::Offset(at)));
                let pages = self.stored.fetch(&self.topic, from.collect(), limits, wait);
                Box::pin(pages.map(Report::Fetched))
            }
            (Work::Bury(burial), Worker::DeadLetters(group)) => {
                let (homes, topic, group) = (self.homes.clone(), self.topic.clone(), group.clone());
                Box::pin(async move {
                    let end = dead_letters::bury(&homes, &topic, &group, &burial).await;
                    Report::Buried(burial, end)
                })
            }
            (Work::Bury(_), _) => return,
        };
        let (handle, registration) = AbortHandle::new_pair();
        self.workers.insert(worker.clone(), handle);
        let named = Box::pin(report.map(|report| (worker, report)));
        self.work.push(Abortable::new(named, registration));
    }

    fn reply(&mut self, answers: Vec<(Ticket, Result<Answer, Refusal>)>) {
        for (ticket, answer) in answers {
            if let Some(reply) = self.replies.swap_remove(&ticket) {
                let _ = reply.send(answer);
            }
        }
    }

    fn release(&mut self) {
        let answers = std::mem::take(&mut self.behind_edit);
        self.reply(answers);
    }

    /// Notes how far the groups have come, as of the edit that has just been made.
    fn free_the_finished(&mut self) {
        if !self.topic.is_durable && self.kept_from != self.rules.floor(0) {
            self.kept_from = self.rules.floor(0);
            self.stored.keep_from(&self.topic, self.kept_from);
        }
        self.trimmable.clear();
        if self.rules.trims() {
            let floors = (0..self.topic.partitions).map(|it| self.rules.floor(it).unwrap_or(0));
            self.trimmable.extend(floors);
        }
        if self.edit.is_none() {
            self.start_trim();
        }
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
