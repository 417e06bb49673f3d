//! Stands in for the home's task, the topic and the members' brokers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use trefoil_core::model::{Incarnation, Refusal, TopicId};
use trefoil_log::codec::{WireReader, WireWriter};
use trefoil_log::{Bounds, Limits, Message, Page, Records, StoredBatch};
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};

use crate::groups::rules::{Cause, GroupAnswer, RequestId, TopicGroups, Work, Worker};
use crate::groups::{
    GroupSettings, GroupStatus, Position, Reading, Settlement, WorkQueue, about_group,
    about_member, wire,
};
use crate::stored::StoredTopic;

pub const SECOND: Duration = Duration::from_secs(1);
pub const BROKER: u64 = 7;
const BATCH_MESSAGES: u64 = 5;

pub struct Rig {
    pub topic: StoredTopic,
    pub settings: GroupSettings,
    pub rules: TopicGroups,
    pub now: Duration,
    /// What each partition holds. A message's data is its offset, in 8 bytes.
    pub kept: Vec<Range<u64>>,
    pub table: BTreeMap<Bytes, Bytes>,
    /// While this is off, edits gather and the answers behind them wait.
    pub stores: bool,
    pub dead_letters_work: bool,
    pub dead_letters: Vec<(Position, u32, Cause)>,
    pub work: BTreeMap<Worker, (Work, Duration)>,
    pub answers: BTreeMap<RequestId, Result<GroupAnswer, Refusal>>,
    unstored: Vec<(RequestId, Result<GroupAnswer, Refusal>)>,
    /// By member: the last poll that its broker has seen answered, and its `next`.
    received: BTreeMap<String, (u64, Vec<Position>)>,
    last_ticket: RequestId,
}

pub fn queue(ack_timeout: Option<Duration>, max_tries: Option<u32>) -> Option<WorkQueue> {
    Some(WorkQueue {
        ack_timeout,
        max_tries,
        dead_letter_topic: TopicId::plain(b"dead").ok(),
        ..WorkQueue::default()
    })
}

/// The positions of a reading's messages, each with its tries.
pub fn messages(reading: &Reading) -> Vec<(Position, u32)> {
    let mut all = Vec::new();
    for delivery in &reading.deliveries {
        for (offset, message) in (delivery.batch.offset..).zip(delivery.batch.records.iter()) {
            assert_eq!(message.data, offset.to_be_bytes());
            all.push(((delivery.partition, offset), delivery.tries));
        }
    }
    all
}

pub fn offsets(reading: &Reading) -> Vec<u64> {
    messages(reading).iter().map(|(at, _)| at.1).collect()
}

impl Rig {
    pub fn new(ends: &[u64], queue: Option<WorkQueue>) -> Self {
        let settings =
            trefoil_core::model::DurableSettings::default().partitions(ends.len() as u32);
        let topic = StoredTopic::durable(&TopicId::plain(b"t").unwrap(), Incarnation(1), settings);
        Self {
            rules: TopicGroups::load(topic.clone(), Vec::new(), Duration::ZERO).unwrap(),
            topic,
            settings: GroupSettings {
                queue,
                ..GroupSettings::default()
            },
            now: Duration::ZERO,
            kept: ends.iter().map(|&end| 0..end).collect(),
            table: BTreeMap::new(),
            stores: true,
            dead_letters_work: true,
            dead_letters: Vec::new(),
            work: BTreeMap::new(),
            answers: BTreeMap::new(),
            unstored: Vec::new(),
            received: BTreeMap::new(),
            last_ticket: 0,
        }
    }

    /// Another broker takes over, with nothing but the table.
    pub fn change_home(&mut self) {
        let table = self.table.clone().into_iter().collect();
        self.rules = TopicGroups::load(self.topic.clone(), table, self.now).unwrap();
        self.work.clear();
        self.unstored.clear();
        self.run();
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        if self.rules.next_due().is_some_and(|due| due <= self.now) {
            self.rules.tick(self.now);
        }
        self.run();
    }

    pub fn append(&mut self, partition: usize, count: u64) {
        self.kept[partition].end += count;
        self.run();
    }

    /// Carries out effects until nothing more can happen.
    pub fn run(&mut self) {
        for _ in 0..100_000 {
            let effects = self.rules.take_effects(self.now);
            self.answers.extend(effects.prompt_answers);
            self.unstored.extend(effects.answers);
            for (worker, work) in effects.work {
                self.work.remove(&worker);
                self.work
                    .extend(work.map(|work| (worker, (work, self.now))));
            }
            if self.stores {
                for (key, value) in self.rules.take_edits() {
                    self.table.remove(&key);
                    self.table.extend(value.map(|value| (key, value)));
                }
                self.answers.extend(self.unstored.drain(..));
            }
            if !(self.work.clone().into_iter()).any(|(worker, work)| self.finish(worker, work)) {
                return;
            }
        }
        panic!("the work never ends");
    }

    fn finish(&mut self, worker: Worker, (work, since): (Work, Duration)) -> bool {
        match (work, &worker) {
            (
                Work::Fetch {
                    from,
                    mut limits,
                    wait,
                },
                _,
            ) => {
                let has_news = |&(it, at): &Position| at < self.kept[it as usize].end;
                if !from.iter().any(has_news) && self.now < since + wait {
                    return false;
                }
                let pages = from.iter().map(|&at| self.read(at, &mut limits)).collect();
                self.rules.fetched(&worker, Ok(pages), self.now);
            }
            (Work::DeadLetter(batch), Worker::DeadLetters(group)) if self.dead_letters_work => {
                for (range, tries, cause) in batch.dead.clone() {
                    let letters = range.map(|offset| ((batch.partition, offset), tries, cause));
                    self.dead_letters.extend(letters);
                }
                self.rules.dead_lettered(group, batch, u64::MAX);
            }
            _ => return false,
        }
        self.work.remove(&worker);
        true
    }

    fn read(&self, (partition, asked): Position, limits: &mut Limits) -> Page {
        let kept = &self.kept[partition as usize];
        let mut page = Page {
            batches: Vec::new(),
            from: asked.max(kept.start),
            next: asked.max(kept.start),
            bounds: Bounds {
                earliest: kept.start,
                latest: kept.end,
                bytes: 0,
            },
        };
        while page.next < kept.end && limits.records > 0 {
            let end = (page.next + 1).next_multiple_of(BATCH_MESSAGES);
            let end = end.min(kept.end).min(page.next + limits.records as u64);
            let data: Vec<_> = (page.next..end).map(u64::to_be_bytes).collect();
            let message = |data| Message {
                data,
                ..Message::default()
            };
            let all: Vec<_> = data.iter().map(|data| message(data.as_slice())).collect();
            page.batches.push(StoredBatch {
                offset: page.next,
                timestamp: 0,
                publisher: "p".into(),
                records: Records::of(&all),
            });
            limits.records -= all.len();
            page.next = end;
        }
        page
    }

    pub fn send(&mut self, request: Request) -> RequestId {
        self.last_ticket += 1;
        self.rules.request(self.last_ticket, request, self.now);
        self.run();
        self.last_ticket
    }

    /// A ticket's answer, as another broker would get it.
    pub fn answer(&mut self, ticket: RequestId) -> Option<Result<GroupAnswer, Refusal>> {
        let sent = WireWriter::default()
            .put(&self.answers.remove(&ticket)?)
            .join();
        Some(WireReader::new(sent).last().unwrap())
    }

    #[track_caller]
    pub fn ask(&mut self, request: Request) -> Result<GroupAnswer, Refusal> {
        let ticket = self.send(request);
        self.answer(ticket).expect("an answer")
    }

    pub fn about(&self, group: &str, action: Action) -> Request {
        Request {
            bounds: (0..).zip(self.kept.clone()).map(wire::span).collect(),
            founding: Some(pb::GroupRow {
                settings: Some(wire::settings(&self.settings)),
                offsets: vec![0; self.kept.len()],
                ..pb::GroupRow::default()
            }),
            ..about_group(group, action).unwrap()
        }
    }

    /// Without a timeout, the member is connected to [`BROKER`].
    pub fn joining(&mut self, id: &str, timeout: Option<Duration>) -> Request {
        if timeout.is_none() {
            self.received.entry(id.into()).or_default();
        }
        let presence = pb::Presence {
            name: id.into(),
            broker: timeout.is_none().then_some(BROKER),
            timeout_ms: timeout.map_or(0, wire::millis),
            ..pb::Presence::default()
        };
        Request {
            consumer: id.into(),
            ..self.about("g", Action::Join(presence))
        }
    }

    pub fn join(&mut self, id: &str, timeout: Option<Duration>) {
        let request = self.joining(id, timeout);
        self.ask(request).unwrap();
    }

    pub fn leave(&mut self, id: &str) -> RequestId {
        self.send(about_member(id, Action::Leave(pb::Nothing {})))
    }

    /// The poll's id is its ticket.
    pub fn start_poll(&mut self, id: &str, records: u64, wait: Duration) -> RequestId {
        let request = self.polling(id, records, wait);
        self.send(about_member(id, Action::Poll(request)))
    }

    pub fn polling(&self, id: &str, records: u64, wait: Duration) -> pb::Poll {
        let known = self.received.get(id);
        pb::Poll {
            id: self.last_ticket + 1,
            records,
            bytes: u64::MAX,
            wait_ms: wire::millis(wait),
            received: known.map(|known| known.0),
            resume: known.map_or(Vec::new(), |known| wire::positions(&known.1)),
        }
    }

    /// Takes a poll's reading, if it has come, as the member's broker does.
    pub fn take(&mut self, id: &str, poll: RequestId) -> Option<Reading> {
        let GroupAnswer::Reading(reading) = self.answer(poll)?.unwrap() else {
            panic!("a poll gives a reading");
        };
        match self.received.get_mut(id) {
            Some(known) => *known = (poll, reading.next.clone()),
            None => self.receipt(id, poll, true),
        }
        Some(reading)
    }

    pub fn receipt(&mut self, id: &str, poll: u64, is_taken: bool) {
        let receipt = pb::Receipt { poll, is_taken };
        self.send(about_member(id, Action::Receipt(receipt)));
    }

    #[track_caller]
    pub fn poll(&mut self, id: &str, records: u64) -> Reading {
        let poll = self.start_poll(id, records, Duration::ZERO);
        self.take(id, poll).expect("a reading")
    }

    pub fn commit(&mut self, id: &str, next: &[Position]) -> Result<Vec<u32>, Refusal> {
        let all = wire::positions(next);
        let commit = Action::Commit(pb::Positions { all });
        let request = match id {
            "" => self.about("g", commit),
            member => about_member(member, commit),
        };
        match self.ask(request)? {
            GroupAnswer::Refused(partitions) => Ok(partitions),
            other => panic!("a commit was answered with {other:?}"),
        }
    }

    pub fn settling(&self, id: &str, settlement: Settlement) -> Request {
        let spans = |all: Vec<_>| all.into_iter().map(wire::span).collect();
        let settle = pb::Settle {
            id: self.last_ticket + 1,
            done: spans(settlement.done),
            retry: spans(settlement.retry),
            reject: spans(settlement.reject),
        };
        about_member(id, Action::Settle(settle))
    }

    /// Settles three ranges of partition 0.
    pub fn settle(&mut self, id: &str, [done, retry, reject]: [Range<u64>; 3]) {
        let settlement = Settlement {
            done: vec![(0, done)],
            retry: vec![(0, retry)],
            reject: vec![(0, reject)],
        };
        self.ask(self.settling(id, settlement)).unwrap();
    }

    pub fn status(&mut self) -> GroupStatus {
        match self.ask(self.about("g", Action::Describe(pb::Nothing {}))) {
            Ok(GroupAnswer::Statuses(mut all)) => all.remove(0),
            other => panic!("a description was answered with {other:?}"),
        }
    }

    pub fn holdings(&mut self) -> Vec<Vec<u32>> {
        let members = self.status().members;
        members.into_iter().map(|it| it.partitions).collect()
    }

    pub fn committed(&mut self) -> Vec<u64> {
        let progress = self.status().progress;
        progress.iter().map(|it| it.committed).collect()
    }
}
