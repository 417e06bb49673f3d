//! Writers that keep a durable topic under load whatever happens to the brokers, and the audit of
//! what they were promised.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use prost::Message;
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{
    Ack, Fetch, Position, PubData, Record, Response, StoredRequest, stored_request::Action,
    stored_response,
};

use crate::harness::{DEADLINE, Network, Server, eventually, wire};

const PARTITIONS: u32 = 3;
const IN_FLIGHT: u64 = 24;
/// Keeps the audit short.
const PAUSE: Duration = Duration::from_millis(10);

/// One writer at each broker.
pub struct Load {
    topic: &'static str,
    stopped: Arc<AtomicBool>,
    writers: Vec<(Arc<AtomicUsize>, JoinHandle<Writer>)>,
}

struct Writer {
    number: usize,
    topic: &'static str,
    sent: u64,
    /// Rises with each connection, since order is promised only within one.
    connection: u64,
    acknowledged: Vec<(String, Position)>,
}

impl Load {
    pub fn start(network: &Network, topic: &'static str) -> Self {
        let stopped = Arc::<AtomicBool>::default();
        let start = |(number, broker): (usize, &Server)| {
            let (address, stopped) = (broker.address(), stopped.clone());
            let count = Arc::<AtomicUsize>::default();
            let counted = count.clone();
            let mut writer = Writer {
                number,
                topic,
                sent: 0,
                connection: 0,
                acknowledged: Vec::new(),
            };
            let writing = thread::spawn(move || {
                while !stopped.load(SeqCst) {
                    writer.connection += 1;
                    // Brokers die under it on purpose.
                    let _ = writer.write(&address, &stopped, &counted);
                    thread::sleep(PAUSE);
                }
                writer
            });
            (count, writing)
        };
        let writers = network.brokers.iter().enumerate().map(start).collect();
        Self {
            topic,
            stopped,
            writers,
        }
    }

    /// Waits until each of these brokers has acknowledged a few more rounds of messages.
    #[track_caller]
    pub fn goes_on_at(&self, brokers: impl IntoIterator<Item = usize>) {
        let count = |broker: usize| self.writers[broker].0.load(SeqCst);
        let before = Vec::from_iter(brokers.into_iter().map(|broker| (broker, count(broker))));
        for (broker, before) in before {
            eventually(&format!("broker {broker} acknowledges"), || {
                count(broker) > before + 3 * IN_FLIGHT as usize
            });
        }
    }

    /// Stops, and checks the topic as each broker gives it.
    #[track_caller]
    pub fn audit(mut self, network: &Network) {
        self.stopped.store(true, SeqCst);
        let writers = self
            .writers
            .drain(..)
            .map(|(_, writing)| writing.join().unwrap());
        let promised = Vec::from_iter(writers.flat_map(|writer| writer.acknowledged));
        for broker in &network.brokers {
            let logs = Vec::from_iter((0..PARTITIONS).map(|at| read(broker, self.topic, at)));
            for (text, position) in &promised {
                let found = logs[position.partition as usize].get(position.offset as usize);
                assert_eq!(found, Some(text), "at {position:?}");
            }
            let mut seen = HashSet::new();
            for log in &logs {
                let mut latest = HashMap::new();
                for text in log {
                    assert!(seen.insert(text), "{text} is stored twice");
                    let (connection, number) = text.rsplit_once(' ').unwrap();
                    let number: u64 = number.parse().unwrap();
                    let before = latest.insert(connection, number);
                    assert!(before < Some(number), "{text} follows {before:?}");
                }
            }
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopped.store(true, SeqCst);
    }
}

impl Writer {
    fn write(
        &mut self,
        address: &str,
        stopped: &AtomicBool,
        count: &AtomicUsize,
    ) -> io::Result<()> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        let mut input = BufReader::new(stream.try_clone()?);
        stream.write_all(&wire::request(1, Ask::Handshake(wire::handshake("load"))))?;
        answer(&mut input)?;
        while !stopped.load(SeqCst) {
            let ids = self.sent + 1..=self.sent + IN_FLIGHT;
            self.sent += IN_FLIGHT;
            let frames = ids.clone().flat_map(|id| {
                let message = PubData {
                    undeclared: true,
                    ..wire::message(self.topic, self.text(id))
                };
                wire::request(id, Ask::Data(message))
            });
            stream.write_all(&Vec::from_iter(frames))?;
            for _ in ids {
                if let (id, Answer::Ack(Ack { position })) = answer(&mut input)? {
                    let position = position.expect("a durable topic's Ack has a position");
                    self.acknowledged.push((self.text(id), position));
                    count.fetch_add(1, SeqCst);
                }
            }
            thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn text(&self, id: u64) -> String {
        format!("writer {} connection {} {id}", self.number, self.connection)
    }
}

/// The next frame that answers a request.
fn answer(input: &mut impl Read) -> io::Result<(u64, Answer)> {
    loop {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize];
        input.read_exact(&mut body)?;
        let response = Response::decode(&body[..]).unwrap();
        if let (id @ 1.., Some(payload)) = (response.id, response.payload) {
            return Ok((id, payload));
        }
    }
}

/// A whole partition, whose offsets must count up from 0.
fn read(broker: &Server, topic: &str, partition: u32) -> Vec<String> {
    let (mut client, mut texts) = (broker.client("auditor"), Vec::new());
    loop {
        let offset = texts.len() as u64;
        let fetch = Fetch {
            from: vec![Position { partition, offset }],
            ..Fetch::default()
        };
        let answer = client.call(Ask::Stored(StoredRequest {
            topic: topic.into(),
            action: Some(Action::Fetch(fetch)),
        }));
        let Answer::Stored(stored) = answer else {
            panic!("expected a page, got {answer:?}");
        };
        let Some(stored_response::Answer::Page(page)) = stored.answer else {
            panic!("expected a page, got {stored:?}");
        };
        if page.records.is_empty() {
            return texts;
        }
        for Record { offset, data, .. } in page.records {
            assert_eq!(offset, texts.len() as u64);
            texts.push(String::from_utf8(data.to_vec()).unwrap());
        }
    }
}
