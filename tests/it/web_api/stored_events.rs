//! Server-sent events of durable and memory topics, and resuming them.

use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use trefoil_client::NewTopic;

use super::stream::EventStream;
use crate::client_support::connect;
use crate::harness::{Network, Server, eventually, eventually_eq};

const EVENTS: &str = "/topics/t/events";

#[track_caller]
fn post(broker: &Server, numbers: impl Iterator<Item = u64>) {
    let batch: Value = numbers.map(|n| json!({"message": n.to_string()})).collect();
    (broker.http("POST /topics/t", &batch.to_string())).expect(200);
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn an_event_is_a_message_as_a_read_gives_it_and_its_id_is_the_next() {
    let broker = Server::broker(&[]);
    broker.http("POST /topics/t", "").expect(201);
    post(&broker, 0..2);
    let before = broker.http("GET /topics/t", "").expect(200);
    let mut stream = EventStream::open(&broker, EVENTS);
    let body = r#"{"message":[200],"key":"k","headers":[["a","1"],["a","2"]]}"#;
    broker.http("POST /topics/t", body).expect(200);

    let read = format!("GET /topics/t?offset={}", before["next"].as_str().unwrap());
    let mut page = broker.http(&read, "").expect(200);
    page["messages"][0]["topic"] = "t".into();
    assert_eq!(stream.message(), page["messages"][0]);
    assert_eq!(page["next"], stream.last_id.unwrap());
}

#[test]
fn fifty_reconnects_under_traffic_skip_and_repeat_nothing() {
    let network = Network::start(3);
    network[0].http("POST /topics/t", "").expect(201);
    let mut stream = EventStream::open(&network[0], EVENTS);
    // The first id comes before any message.
    while stream.last_id.is_none() {
        stream.block();
    }
    let (running, is_running) = mpsc::channel::<()>();
    let address = network[1].address();
    let publisher = thread::spawn(move || {
        let (batch, mut count) = (json!(vec![json!({"message": "m"}); 5]).to_string(), 0);
        while is_running.try_recv() == Err(TryRecvError::Empty) {
            let answer = crate::harness::http::request(&address, "POST /topics/t", &[], &batch);
            answer.unwrap().expect(200);
            count += 5;
        }
        count
    });
    let mut next = [0; 3];
    let mut take = |stream: &mut EventStream| {
        let message = stream.message();
        let next = &mut next[number(&message["partition"]) as usize];
        assert_eq!(message["offset"], *next);
        *next += 1;
    };
    let mut taken = 0;
    for round in 0..50 {
        stream = EventStream::resume(&network[round % 3], EVENTS, stream.last_id);
        (0..round % 8).for_each(|_| take(&mut stream));
        taken += round % 8;
    }
    drop(running);
    (taken..publisher.join().unwrap()).for_each(|_| take(&mut stream));
    post(&network[2], 7..8);
    assert_eq!(stream.message()["message"], "7");
}

#[test]
fn a_stream_goes_on_when_a_leader_dies() {
    let mut network = Network::start(3);
    (network[0].http("POST /topics/t", r#"{"partitions":1}"#)).expect(201);
    post(&network[0], 0..1);
    let details = || network[0].http("GET /topics/t/details", "").expect(200);
    let partition = || details()["partitions"][0].clone();
    eventually_eq(|| partition()["replicas"].as_array().unwrap().len(), 3);
    let leader = partition()["leader"].clone();
    let leader = (0..3).find(|&at| leader == network[at].address()).unwrap();
    let other = (leader + 1) % 3;
    let mut stream = EventStream::open(&network[other], "/topics/t/events?offset=earliest");
    assert_eq!(stream.message()["message"], "0");

    network[leader].kill();
    eventually("there is a new leader", || {
        let (key, body) = ([("Idempotency-Key", "1")], r#"{"message":"1"}"#);
        network[other]
            .http_with("POST /topics/t", &key, body)
            .status
            == 200
    });
    assert_eq!(stream.message()["message"], "1");
}

#[test]
fn a_start_can_be_chosen_and_the_last_id_wins_over_it() {
    let mut broker = Server::broker(&[]);
    (broker.http("POST /topics/t", r#"{"partitions":1}"#)).expect(201);
    post(&broker, 0..2500);
    for (query, first) in [
        ("offset=earliest", 0),
        ("since=1h", 0),
        ("partition=0&offset=9", 9),
    ] {
        let path = format!("{EVENTS}?{query}");
        let mut stream = EventStream::open(&broker, &path);
        assert_eq!(stream.message()["offset"], first);
        let mut stream = EventStream::resume(&broker, &path, stream.last_id);
        (first + 1..2500).for_each(|n| assert_eq!(stream.message()["message"], n.to_string()));
    }
    let mut stream = EventStream::open(&broker, EVENTS);
    assert!(broker.terminate().success());
    assert_eq!(stream.notice()["kind"], "closing");
    assert_eq!(stream.event(), None);

    broker.restart();
    post(&broker, 2500..2501);
    let mut stream = EventStream::resume(&broker, EVENTS, stream.last_id);
    assert_eq!(stream.message()["message"], "2500");
}

#[test]
fn what_retention_has_removed_is_told_once() {
    let broker = Server::broker(&[]);
    let settings = r#"{"partitions":1,"retention":"100ms"}"#;
    broker.http("POST /topics/t", settings).expect(201);
    post(&broker, 0..3);
    let details = || broker.http("GET /topics/t/details", "").expect(200);
    eventually_eq(|| details()["partitions"][0]["earliest"].clone(), 3);
    let mut stream = EventStream::open(&broker, "/topics/t/events?offset=1");
    let text = "2 messages were removed by retention";
    assert_eq!(
        stream.notice(),
        json!({"kind": "missed", "topic": "t", "missed": 2, "partition": 0, "text": text})
    );

    let mut stream = EventStream::resume(&broker, EVENTS, stream.last_id);
    broker.http("DELETE /topics/t", "").expect(200);
    assert_eq!(stream.notice()["kind"], "topicDeleted");
    assert_eq!(stream.event(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_memory_topic_resumes_at_another_broker() {
    let network = Network::start(2);
    let (client, _events) = connect(&network[0], "maker").await;
    let topic = NewTopic::memory("t", Duration::from_secs(600), 1 << 20);
    client.add_topic(topic).await.unwrap();
    let mut stream = EventStream::open(&network[0], EVENTS);
    post(&network[0], 0..2);
    assert_eq!(stream.message()["message"], "0");
    let mut stream = EventStream::resume(&network[1], EVENTS, stream.last_id);
    assert_eq!(stream.message()["message"], "1");
    network[0].http("DELETE /topics/t", "").expect(200);
    assert_eq!(stream.notice()["kind"], "topicDeleted");
}

#[test]
fn a_start_that_cannot_be_honoured_is_refused() {
    let broker = Server::broker(&[]);
    let mut owner = broker.client("owner");
    owner.create("live", "live").unwrap();
    broker.http("POST /topics/t", "").expect(201);
    let old = broker.http("GET /topics/t", "").expect(200)["next"].clone();
    broker.http("DELETE /topics/t", "").expect(200);
    broker.http("POST /topics/t", "").expect(201);
    let old = old.as_str().unwrap();
    for (path, last_id, status, cause) in [
        ("t/events", old, 400, "was deleted"),
        ("t/events", "nonsense", 400, "nonsense"),
        ("t/events?partition=3", "", 400, "no partition 3"),
        ("t/events?offset=1&since=1h", "", 400, "not both"),
        ("t/events?limit=1", "", 400, "limit"),
        ("%23/events?offset=earliest", "", 400, "a pattern"),
        ("%23%2Fa/events", "", 400, "last level"),
        ("gone/events", old, 404, "gone"),
        ("live/events?since=1h", "", 409, "live"),
    ] {
        let headers = [("Last-Event-ID", last_id)];
        let answer = broker.http_with(&format!("GET /topics/{path}"), &headers, "");
        let error = answer.expect(status)["error"].to_string();
        assert!(error.contains(cause), "{path}: {error}");
    }
    let foreign = [("Origin", "https://other.test")];
    (broker.http_with("GET /topics/t/events", &foreign, "")).expect(403);
}

#[test]
fn a_browser_that_resumes_at_a_full_broker_is_asked_to_come_back() {
    let broker = Server::broker(&["--max-outbound-total", "64KiB"]);
    (broker.http("POST /topics/t", r#"{"partitions":1}"#)).expect(201);
    let next = broker.http("GET /topics/t", "").expect(200)["next"].clone();
    let last_id = next.as_str().map(str::to_owned);
    let _stalled = EventStream::open(&broker, EVENTS);
    // JSON makes six bytes of each.
    let batch = json!(vec![json!({"message": "\0".repeat(40_000)}); 10]).to_string();
    for _ in 0..6 {
        broker.http("POST /topics/t", &batch).expect(200);
    }
    eventually_eq(|| broker.http("HEAD /topics/t/events", "").status, 503);
    eventually("a stream is turned away", || {
        let mut stream = EventStream::resume(&broker, EVENTS, last_id.clone());
        let (_, data) = stream.event().unwrap();
        data["kind"] == "closing" && stream.event().is_none() && stream.last_id == last_id
    });
}

#[test]
fn a_stalled_reader_holds_no_writer_up_and_loses_nothing() {
    const COUNT: u64 = 300;
    let broker = Server::broker(&[]);
    (broker.http("POST /topics/t", r#"{"partitions":1}"#)).expect(201);
    let mut stream = EventStream::open(&broker, EVENTS);
    let batch = json!(vec![json!({"message": "m".repeat(40_000)}); 50]).to_string();
    for _ in 0..COUNT / 50 {
        broker.http("POST /topics/t", &batch).expect(200);
    }
    (0..COUNT).for_each(|offset| assert_eq!(stream.message()["offset"], offset));
}
