//! Groups on stored topics, over the native protocol.

mod partitions;
mod queues;

use std::collections::VecDeque;

use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::stored_response::Answer;
use trefoil_proto::bus::{self, CommandType, ErrorCode, Position, Record};

use crate::harness::{Network, RawClient, Server, eventually, wire};

/// A connection that asks about one topic.
struct User {
    client: RawClient,
    topic: &'static str,
}

fn positions(all: &[(u32, u64)]) -> Vec<Position> {
    let position = |&(partition, offset)| Position { partition, offset };
    all.iter().map(position).collect()
}

impl User {
    fn at(broker: &Server, topic: &'static str) -> Self {
        let client = broker.client("al");
        Self { client, topic }
    }

    /// Asks again while the answer is that it is safe to.
    #[track_caller]
    fn ask(&mut self, action: Action) -> Result<Option<Answer>, ErrorCode> {
        let request = bus::StoredRequest {
            topic: self.topic.into(),
            action: Some(action),
        };
        let mut outcome = Ok(None);
        eventually("the topic is available", || {
            outcome = match self.client.call(Ask::Stored(request.clone())) {
                Payload::Stored(response) => Ok(response.answer),
                Payload::Err(error) => Err(error.code()),
                _ => Ok(None),
            };
            outcome != Err(ErrorCode::Unavailable)
        });
        outcome
    }

    #[track_caller]
    fn create(&mut self, partitions: u32, retention_ms: Option<u64>) {
        let settings = bus::DurableSettings {
            partitions,
            retention_ms,
            ..Default::default()
        };
        self.ask(Action::Create(settings)).unwrap();
    }

    /// A memory topic that keeps only what is still needed.
    fn create_in_memory(&mut self) {
        let mut command = wire::command(CommandType::PubTopics, [wire::named("", self.topic)]);
        command.memory = Some(bus::MemoryLimits::default());
        self.client.command(command).unwrap();
    }

    /// Writes once, even if it has to ask again.
    #[track_caller]
    fn produce(&mut self, partition: u32, texts: &[&'static str]) {
        let record = |text: &&'static str| bus::NewRecord {
            data: (*text).into(),
            ..Default::default()
        };
        let produce = bus::Produce {
            partition: Some(partition),
            records: texts.iter().map(record).collect(),
            producer: fastrand::u128(..).to_be_bytes().to_vec().into(),
            ..Default::default()
        };
        self.ask(Action::Produce(produce)).unwrap();
    }

    #[track_caller]
    fn partitions(&mut self) -> Vec<bus::PartitionDetails> {
        match self.ask(Action::Describe(bus::Describe {})) {
            Ok(Some(Answer::Details(details))) => details.partitions,
            other => panic!("expected details, got {other:?}"),
        }
    }

    /// The index of the topic's home.
    fn home(&mut self, network: &Network) -> usize {
        let mut found = None;
        eventually("partition 0 has a leader", || {
            let leader = self.partitions().remove(0).leader;
            let is_leader = |broker: &Server| leader.ends_with(&format!(":{}", broker.port()));
            found = network.brokers.iter().position(is_leader);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    fn group(&mut self) -> bus::Group {
        match self.ask(Action::GetGroups(bus::GetGroups { group: "g".into() })) {
            Ok(Some(Answer::Groups(mut groups))) => groups.all.remove(0),
            other => panic!("expected a group, got {other:?}"),
        }
    }

    fn holdings(&mut self) -> Vec<Vec<u32>> {
        let members = self.group().members;
        members.into_iter().map(|it| it.partitions).collect()
    }

    fn committed(&mut self) -> Vec<u64> {
        let partitions = self.group().partitions;
        partitions.iter().map(|it| it.committed).collect()
    }

    /// Without a consumer, from outside the group.
    #[track_caller]
    fn commit(&mut self, consumer: &str, next: &[(u32, u64)]) -> Result<Vec<u32>, ErrorCode> {
        let commit = bus::Commit {
            consumer: consumer.into(),
            group: if consumer.is_empty() { "g" } else { "" }.into(),
            next: positions(next),
        };
        match self.ask(Action::Commit(commit))? {
            Some(Answer::Committed(committed)) => Ok(committed.refused),
            other => panic!("expected Committed, got {other:?}"),
        }
    }

    #[track_caller]
    fn join(mut self) -> Member {
        let join = bus::Join {
            group: "g".into(),
            ..Default::default()
        };
        match self.ask(Action::Join(join)) {
            Ok(Some(Answer::Joined(joined))) => Member {
                user: self,
                id: joined.consumer,
                unread: VecDeque::new(),
                gaps: Vec::new(),
            },
            other => panic!("expected Joined, got {other:?}"),
        }
    }
}

/// A member of the group `g`, on a connection of its own.
struct Member {
    user: User,
    id: String,
    unread: VecDeque<Record>,
    gaps: Vec<bus::Gap>,
}

impl Member {
    #[track_caller]
    fn page(&mut self) -> bus::Page {
        match self.user.client.pushed() {
            Payload::Stored(bus::StoredResponse {
                answer: Some(Answer::Page(page)),
            }) => page,
            other => panic!("expected a page, got {other:?}"),
        }
    }

    #[track_caller]
    fn allow(&mut self, records: u32) {
        let credit = bus::Credit {
            consumer: self.id.clone(),
            records,
            bytes: 1 << 20,
        };
        self.user.ask(Action::Credit(credit)).unwrap();
    }

    #[track_caller]
    fn record(&mut self) -> Record {
        loop {
            if let Some(record) = self.unread.pop_front() {
                return record;
            }
            let page = self.page();
            assert_eq!(page.ended, None);
            self.gaps.extend(page.gaps);
            self.unread.extend(page.records);
        }
    }

    /// Gives credit for so many messages, and answers with the partition, offset and tries of each.
    #[track_caller]
    fn take(&mut self, count: u32) -> Vec<(u32, u64, u32)> {
        self.allow(count);
        let records = (0..count).map(|_| self.record());
        let mut taken: Vec<_> = records
            .map(|it| (it.partition, it.offset, it.tries))
            .collect();
        taken.sort_by_key(|record| record.0);
        taken
    }

    #[track_caller]
    fn commit(&mut self, next: &[(u32, u64)]) -> Result<Vec<u32>, ErrorCode> {
        self.user.commit(&self.id, next)
    }

    /// Settles offsets of partition 0.
    #[track_caller]
    fn settle(&mut self, done: &[u64], retry: &[u64], reject: &[u64]) {
        let first = |all: &[u64]| positions(&all.iter().map(|&it| (0, it)).collect::<Vec<_>>());
        let settle = bus::Settle {
            consumer: self.id.clone(),
            done: first(done),
            retry: first(retry),
            reject: first(reject),
        };
        self.user.ask(Action::Settle(settle)).unwrap();
    }

    #[track_caller]
    fn leave(&mut self) {
        let consumer = self.id.clone();
        (self.user.ask(Action::Leave(bus::Leave { consumer }))).unwrap();
    }

    /// Why the broker ends it.
    #[track_caller]
    fn ending(&mut self) -> ErrorCode {
        loop {
            if let Some(error) = self.page().ended {
                return error.code();
            }
        }
    }
}

/// Kills every broker, and then starts them again.
fn restart_all(network: &mut Network) {
    network.brokers.iter_mut().for_each(|broker| broker.kill());
    network.brokers.iter_mut().for_each(Server::restart);
    network.wait_for_mesh();
}
