//! A data folder in format 1 opens with all that it held. The fixture's README lists that.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::stored_response::Answer;
use trefoil_proto::bus::{NewRecord, Produce, StoredRequest};

use crate::harness::Server;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/data");

pub(super) fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

#[track_caller]
pub(super) fn get(broker: &Server, path: &str) -> Value {
    broker.http(&format!("GET /topics{path}"), "").expect(200)
}

/// These fields of each object in a list.
pub(super) fn columns(list: &Value, fields: &[&str]) -> Value {
    let row = |object: &Value| Value::from_iter(fields.iter().map(|field| object[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
pub(super) fn read(broker: &Server, path: &str, fields: &[&str]) -> Value {
    columns(&get(broker, path)["messages"], fields)
}

/// Sends a batch as the fixture's producer, and gives its offset.
#[track_caller]
fn produce(broker: &Server, sequence: u64) -> Option<u64> {
    let record = NewRecord {
        data: "new".into(),
        ..Default::default()
    };
    let produce = Produce {
        partition: Some(0),
        records: vec![record],
        producer: vec![7; 16].into(),
        sequence,
        ..Default::default()
    };
    let answer = broker.client("meter").call(Ask::Stored(StoredRequest {
        topic: "plant/heat".into(),
        action: Some(Action::Produce(produce)),
    }));
    match answer {
        Payload::Stored(stored) => match stored.answer {
            Some(Answer::Produced(produced)) => produced.offset,
            other => panic!("expected Produced, got {other:?}"),
        },
        other => panic!("expected a StoredResponse, got {other:?}"),
    }
}

fn check_topics(broker: &Server) {
    let fields = ["id", "partitions", "retention", "retentionBytes"];
    let topics = json!([
        ["failed", 1, "36500d", null],
        ["jobs", 1, "forever", null],
        ["late", 1, "forever", null],
        ["orders", 2, "forever", null],
        ["plant/heat", 1, "forever", 1_000_000],
    ]);
    assert_eq!(columns(&get(broker, "?detail=true"), &fields), topics);
}

fn check_repeats(broker: &Server) {
    for (name, key, offset) in [("early", "ada", 2), ("late", "k", 1)] {
        let body = json!({ "message": name, "key": key }).to_string();
        let answer = broker.http_with("POST /topics/orders", &[("Idempotency-Key", name)], &body);
        assert_eq!(answer.expect(200)["offset"], offset, "{name}");
    }
    for sequence in 0..3 {
        assert_eq!(produce(broker, sequence), Some(sequence));
    }
}

fn check_messages(broker: &Server) {
    let fields = ["partition", "offset", "key", "message", "headers"];
    let orders = json!([
        [0, 0, "ada", "2 pumps", { "unit": "µm" }],
        [0, 1, [254, 0], [0, 255, 128], [["via", "a"], ["via", "b"]]],
        [1, 0, "k", "1 valve", null],
        [0, 2, "ada", "early", null],
        [1, 1, "k", "late", null],
    ]);
    assert_eq!(read(broker, "/orders", &fields), orders);

    let fields = ["message", "publisher", "timestamp"];
    let heat = json!([
        ["20", "meter", 1_798_189_649_832_025_446_i64],
        ["21", "meter", 1_798_189_649_875_132_707_i64],
        ["22", "meter", 1_798_189_664_466_439_178_i64],
    ]);
    assert_eq!(read(broker, "/plant%2Fheat?limit=3", &fields), heat);
    let late = read(broker, "/late", &["message"]);
    assert_eq!(late, json!([["only in the log"]]));

    let dead = read(broker, "/failed", &["message", "headers"]);
    assert_eq!(dead.as_array().unwrap().len(), 1);
    assert_eq!(dead[0][0], "job 1");
    assert_eq!(dead[0][1]["trefoil-dead-reason"], "rejected");
}

fn check_groups(broker: &Server) {
    let groups = get(broker, "/orders/groups");
    assert_eq!(columns(&groups, &["name"]), json!([["billing"]]));
    let commits = columns(&groups[0]["partitions"], &["committed"]);
    assert_eq!(commits, json!([[1], [1]]));

    let queue = json!({ "ackTimeout": "45s", "maxTries": 5, "deadLetterTopic": "failed" });
    let groups = columns(&get(broker, "/jobs/groups"), &["name", "queue", "dead"]);
    assert_eq!(groups, json!([["workers", queue, 1]]));
}

fn check_all(broker: &Server) {
    check_topics(broker);
    check_repeats(broker);
    check_messages(broker);
    check_groups(broker);
}

/// Takes and settles what the queue has left, and gives each message's text and tries.
pub(super) fn finish_jobs(broker: &Server, topic: &str) -> Value {
    let joined = broker.http(&format!("POST /subscriptions/{topic}?group=workers"), "");
    let consumer = joined.expect(200)["consumer"].as_str().unwrap().to_owned();
    let mut jobs = Vec::new();
    while get(broker, &format!("/{topic}/groups"))[0]["lag"] != 0 {
        let page = get(broker, &format!("/{topic}?consumer={consumer}&wait=20s"));
        let messages = page["messages"].as_array().unwrap();
        assert!(!messages.is_empty(), "the queue stops after {jobs:?}");
        let ack = format!("PUT /topics/{topic}/ack?consumer={consumer}");
        let done = json!({ "done": messages }).to_string();
        broker.http(&ack, &done).expect(200);
        jobs.extend(messages.iter().cloned());
    }
    columns(&jobs.into(), &["message", "tries"])
}

/// A broker on a copy of this fixture, with the empty folders that git does not keep.
pub fn open(fixture: &str) -> (TempDir, Server) {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    copy(Path::new(fixture), &data);
    for empty in ["shard-4/logs", "shard-5/logs"] {
        fs::create_dir(data.join(empty)).unwrap();
    }
    let broker = Server::broker(&["--data-dir", data.to_str().unwrap()]);
    (folder, broker)
}

#[test]
fn a_folder_in_format_1_opens_with_all_that_it_held_and_takes_more() {
    let (_folder, mut broker) = open(FIXTURE);
    check_all(&broker);

    let left = json!([["job 3", 2], ["job 4", 1], ["job 5", 1]]);
    assert_eq!(finish_jobs(&broker, "jobs"), left);
    assert_eq!(produce(&broker, 3), Some(3));
    for deleted in ["gone", "doomed"] {
        let path = format!("/topics/{deleted}");
        broker.http(&format!("POST {path}"), "").expect(201);
        assert_eq!(read(&broker, &format!("/{deleted}"), &[]), json!([]));
        broker.http(&format!("DELETE {path}"), "").expect(200);
    }

    for is_orderly in [false, true] {
        if is_orderly {
            assert!(broker.terminate().success());
        }
        broker.restart();
        check_all(&broker);
        let added = read(&broker, "/plant%2Fheat?offset=3", &["message"]);
        assert_eq!(added, json!([["new"]]));
        assert_eq!(get(&broker, "/jobs/groups")[0]["lag"], 0);
    }
}
