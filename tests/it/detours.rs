//! Two brokers that cannot reach each other link through a third, and their clients notice nothing.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::{CommandType, ErrorCode, MemoryLimits};

use crate::harness::{
    Proxy, RawClient, Server, eventually, eventually_eq, free_port, http, local, network_name, run,
    wire,
};

const PACE: Duration = Duration::from_millis(50);

/// Two brokers whose own link can be cut, and others that both reach.
///
/// The two advertise the ports of proxies, and dial the others while those ports are closed. So
/// the proxies carry only the link between the two, which begins cut.
struct Pair {
    ends: [Server; 2],
    middles: Vec<Server>,
    fronts: [u16; 2],
    proxies: Vec<Proxy>,
}

impl Pair {
    fn start(middles: usize, flags: &[&str]) -> Self {
        let name = network_name();
        let ports = Vec::from_iter((0..middles).map(|_| free_port()));
        let named = Vec::from_iter(ports.iter().copied().map(local)).join(",");
        let flags = [&["--network", &name, "-b", &named], flags].concat();
        let fronts = [free_port(), free_port()];
        let end = |front| Server::broker(&[&flags[..], &["--advertise", &local(front)]].concat());
        let middle = |&port| Server::broker_at(port, &flags);
        let pair = Self {
            middles: ports.iter().map(middle).collect(),
            ends: fronts.map(end),
            fronts,
            proxies: Vec::new(),
        };
        for broker in pair.ends.iter().chain(&pair.middles) {
            eventually_eq(|| broker.brokers().len(), middles + 2);
        }
        pair
    }

    /// Ends the cut, and waits for the direct link.
    fn heal(&mut self) {
        if self.proxies.is_empty() {
            let places = self.fronts.iter().zip(&self.ends);
            self.proxies = (places.map(|(&front, end)| Proxy::at(front, end.port()))).collect();
        }
        self.proxies.iter().for_each(Proxy::heal);
        for end in &self.ends {
            eventually("the link is direct", || {
                let rows = rows(end);
                let is_linked = |row: &Value| row["state"] == "linked";
                rows[0]["detours"] == json!([]) && rows[1..].iter().all(is_linked)
            });
        }
    }

    /// Waits for a detour, and says which of the middle brokers it passes through.
    fn relay(&self) -> usize {
        let far = id(&self.ends[1]);
        let detours = |middle| json!([{"to": far, "via": id(middle)}]);
        let (possible, mut found) = (Vec::from_iter(self.middles.iter().map(detours)), None);
        eventually("there is a detour", || {
            let shown = rows(&self.ends[0])[0]["detours"].take();
            found = possible.iter().position(|detours| *detours == shown);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    fn assert_none_lost(&self) {
        for broker in self.ends.iter().chain(&self.middles) {
            assert_eq!(broker.stderr.count("lost broker"), 0);
        }
    }
}

/// The brokers as `asked` sees them, itself first.
fn rows(asked: &Server) -> Vec<Value> {
    let finished = run("trefoil", &["cluster", &asked.address(), "--json"]);
    let mut status: Value = serde_json::from_str(&finished.stdout.concat()).unwrap();
    let mut rows: Vec<Value> = serde_json::from_value(status["brokers"].take()).unwrap();
    rows.sort_by_key(|row| row["asked"] != true);
    rows
}

fn id(broker: &Server) -> String {
    rows(broker)[0]["id"].as_str().unwrap().to_owned()
}

/// Numbered live messages from one broker to another.
struct Stream {
    topic: &'static str,
    publisher: RawClient,
    subscriber: RawClient,
    sent: usize,
}

impl Stream {
    fn open(topic: &'static str, from: &Server, to: &Server) -> Self {
        let (mut publisher, mut subscriber) = (from.client("alice"), to.client("bob"));
        publisher.create(topic, "News").unwrap();
        subscriber.sub(topic).unwrap();
        Self {
            topic,
            publisher,
            subscriber,
            sent: 0,
        }
    }

    /// Sends some, of which a few are larger than a detour's pieces. Nothing else may arrive.
    fn flow(&mut self) {
        let data = |number: usize| number.to_be_bytes().repeat([1, 100, 40_000][number % 3]);
        let numbers = self.sent..self.sent + 6;
        self.sent = numbers.end;
        (numbers.clone()).for_each(|number| self.publisher.fire(self.topic, data(number)));
        for number in numbers {
            assert!(self.subscriber.message().data == data(number), "{number}");
        }
    }
}

/// Runs each task over and over while `change` takes its course, and once more afterwards.
fn throughout(tasks: &mut [&mut (dyn FnMut() + Send)], change: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let changing = Arc::new(scope.spawn(change));
        for task in tasks {
            let changing = changing.clone();
            scope.spawn(move || {
                while !changing.is_finished() {
                    task();
                    thread::sleep(PACE);
                }
                task();
            });
        }
    });
}

/// Posts to a stored topic, each time with another key. Every post must succeed.
fn poster(address: String, topic: &str) -> impl FnMut() -> Value + Send {
    let mut keys = 0..;
    move || {
        let body = json!({"message": "hello", "key": keys.next().unwrap().to_string()});
        let line = format!("POST /topics/{topic}");
        let answer = http::request(&address, &line, &[], &body.to_string());
        answer.unwrap().expect(200)
    }
}

#[test]
fn messages_writes_and_calls_go_on_through_every_kind_of_cut_and_its_end() {
    let keys = tempfile::tempdir().unwrap();
    let path = |name| keys.path().join(name).to_str().unwrap().to_owned();
    assert_eq!(run("trefoil", &["cert", "--out", &path("")]).code, Some(0));
    let flags = [
        format!("--tls-cert={}", path("localhost.pem")),
        format!("--tls-key={}", path("localhost.key")),
        format!("--cluster-secret-file={}", path("cluster.secret")),
    ];
    let mut pair = Pair::start(1, &flags.each_ref().map(String::as_str));
    let [left, right] = &pair.ends;
    let (mut there, mut back) = (
        Stream::open("a", left, right),
        Stream::open("b", right, left),
    );
    (left.http("POST /topics/durable", r#"{"partitions":6}"#)).expect(201);
    let mut durable = [left, right].map(|end| poster(end.address(), "durable"));

    // Each post to a memory topic of the other broker is a call that nobody repeats.
    let mut declare = wire::command(CommandType::PubTopics, [wire::topic("memory")]);
    declare.memory = Some(MemoryLimits {
        retention_ms: 600_000,
        max_bytes: 1 << 20,
    });
    let mut keeper = left.client("keeper");
    keeper.command(declare).unwrap();
    let (mut memory, mut offsets) = (poster(right.address(), "memory"), 0..);

    let tasks: &mut [&mut (dyn FnMut() + Send)] = &mut [
        &mut || there.flow(),
        &mut || back.flow(),
        &mut || durable.iter_mut().for_each(|post| drop(post())),
        &mut || assert_eq!(memory()["offset"], offsets.next().unwrap()),
    ];
    throughout(tasks, || pair.heal());
    let cuts: [fn(&mut Vec<Proxy>); 3] = [
        |proxies| proxies.iter().for_each(Proxy::blackhole),
        // Only one end learns that the connections have ended.
        |proxies| proxies.iter().for_each(Proxy::strand),
        // Dials are refused, as they are when a broker has died.
        Vec::clear,
    ];
    for cut in cuts {
        throughout(tasks, || {
            cut(&mut pair.proxies);
            pair.relay();
        });
        throughout(tasks, || pair.heal());
    }
    pair.assert_none_lost();
}

#[test]
fn a_cut_pair_is_one_network_and_says_which_way_it_takes() {
    let mut pair = Pair::start(1, &[]);
    let ([left, right], middle) = (&pair.ends, &pair.middles[0]);
    let mut streams = [
        Stream::open("a", left, right),
        Stream::open("b", right, middle),
    ];
    streams.iter_mut().for_each(Stream::flow);
    let mut carol = right.client("carol");
    let refusal = carol.create("a", "Mine").unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::TopicExists);
    assert_eq!(wire::ids(&left.client("lister").list()), ["a", "b"]);

    let [near, far, via] = [left, right, middle].map(id);
    for asked in [left, right, middle] {
        for (from, to) in [(&near, &far), (&far, &near)] {
            let shown = format!("all, {} through {}", &to[..8], &via[..8]);
            eventually(&shown, || {
                let table = run("trefoil", &["cluster", &asked.address()]).stdout;
                (table.iter()).any(|line| line.starts_with(&from[..8]) && line.ends_with(&shown))
            });
        }
    }
    let line = left.stderr.wait_for("passing through");
    assert!(
        line.contains(&far[..8]) && line.contains(&via[..8]),
        "{line}"
    );

    pair.heal();
    pair.ends[0].stderr.wait_for("is direct again");
    streams.iter_mut().for_each(Stream::flow);
    pair.assert_none_lost();
}

#[test]
fn a_detour_outlives_its_relay_and_ends_with_a_killed_broker_whose_successor_gets_another() {
    let mut pair = Pair::start(2, &[]);
    let mut stream = Stream::open("a", &pair.ends[0], &pair.ends[1]);
    throughout(&mut [&mut || stream.flow()], || {
        let relay = pair.relay();
        drop(pair.middles.remove(relay));
        pair.relay();
    });

    let victim = id(&pair.ends[0]);
    pair.ends[0].kill();
    assert_eq!(stream.subscriber.notice().kind(), Kind::BrokerLost);
    let line = (pair.ends[1].stderr).wait_for(&format!("lost broker {}", &victim[..8]));
    assert!(line.ends_with("it no longer listens"), "{line}");

    // Its first client already finds the whole network.
    let mut owner = pair.ends[1].client("owner");
    owner.create("b", "Sport").unwrap();
    pair.ends[0].restart();
    let mut bob = pair.ends[0].client("bob");
    bob.sub("b").unwrap();
    owner.publish("b", "hello").unwrap();
    assert_eq!(bob.text(), "hello");
}
