//! What becomes of a durable topic's files: torn ends, flipped bits, retention and deletion.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::{Network, Server, eventually, eventually_eq};

/// The files below `folder` whose names end so, sorted. The broker may be removing some.
fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.is_dir() {
            found.extend(files(&path, ending));
        } else if path.to_string_lossy().ends_with(ending) {
            found.push(path);
        }
    }
    found.sort();
    found
}

fn segments(broker: &Server) -> Vec<PathBuf> {
    files(&broker.data_dir(), ".seg")
}

fn files_of_messages(broker: &Server) -> Vec<PathBuf> {
    [segments(broker), files(&broker.data_dir(), ".bulk")].concat()
}

fn room_of_messages(broker: &Server) -> u64 {
    let sizes = files_of_messages(broker).into_iter().flat_map(fs::metadata);
    sizes.map(|file| file.blocks() * 512).sum()
}

fn position_of(text: &str, path: &Path) -> Option<usize> {
    let bytes = fs::read(path).ok()?;
    bytes
        .windows(text.len())
        .position(|window| window == text.as_bytes())
}

fn flip_bit(path: &Path, position: usize) {
    let byte = fs::read(path).unwrap()[position] ^ 1;
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[byte], position as u64).unwrap();
}

#[track_caller]
fn post(broker: &Server, topic: &str, text: &str) {
    let body = json!({ "message": text }).to_string();
    broker
        .http(&format!("POST /topics/{topic}"), &body)
        .expect(200);
}

/// Empty while the topic cannot be read.
fn texts(broker: &Server, topic: &str) -> Vec<String> {
    let page = broker
        .http(&format!("GET /topics/{topic}?limit=1000"), "")
        .json;
    let messages = page["messages"].as_array().into_iter().flatten();
    messages
        .map(|message| message["message"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_broker_starts_unaided_when_its_newest_segment_is_torn_or_empty() {
    let mut broker = Server::broker(&[]);
    broker
        .http("POST /topics/t", r#"{"partitions":1}"#)
        .expect(201);
    let mut posted = Vec::new();
    let mut post_one = |broker: &Server| {
        posted.push(format!("message number {}", posted.len()));
        post(broker, "t", posted.last().unwrap());
        posted.clone()
    };
    let tears: [fn(&Path); 3] = [
        |newest| fs::write(newest, "").unwrap(),
        |newest| {
            let bytes = fs::read(newest).unwrap();
            fs::write(newest, &bytes[..bytes.len() - 9]).unwrap();
        },
        |newest| fs::write(newest.with_file_name("000000000001.seg"), "").unwrap(),
    ];
    for tear in tears {
        // A crash can tear only what no checkpoint has synced, and one may come at any time.
        let checkpoints = |broker: &Server| -> Vec<_> {
            files(&broker.data_dir(), "checkpoint")
                .into_iter()
                .flat_map(fs::read)
                .collect()
        };
        let before = checkpoints(&broker);
        let all = post_one(&broker);
        let holds_it = |path: &PathBuf| position_of(all.last().unwrap(), path).is_some();
        eventually("it is in a segment", || {
            segments(&broker).iter().any(holds_it)
        });
        broker.kill();
        if checkpoints(&broker) == before {
            tear(segments(&broker).last().unwrap());
        }
        broker.restart();
        eventually_eq(|| texts(&broker, "t"), all);
    }
    let all = post_one(&broker);
    assert!(broker.terminate().success());
    broker.restart();
    eventually_eq(|| texts(&broker, "t"), all);
}

#[test]
fn damage_to_one_replica_is_never_served_and_is_repaired_from_a_peer() {
    let mut network = Network::start(3);
    network[0]
        .http("POST /topics/t", r#"{"partitions":1}"#)
        .expect(201);
    let all: Vec<_> = (0..20)
        .map(|number| format!("message {number} of twenty"))
        .collect();
    all.iter().for_each(|text| post(&network[0], "t", text));
    assert_eq!(texts(&network[2], "t"), all);
    let segment = || segments(&network[2]).pop();
    eventually("the last message is in the replica", || {
        segment().is_some_and(|path| position_of(&all[19], &path).is_some())
    });
    let segment = segment().unwrap();

    flip_bit(&segment, position_of(&all[7], &segment).unwrap());
    assert_eq!(texts(&network[2], "t"), all);
    network[2].stderr.wait_for("has been repaired");
    let holds = |broker: &Server, text: &str| {
        segments(broker)
            .iter()
            .any(|path| position_of(text, path).is_some())
    };
    assert!(holds(&network[2], &all[7]));

    assert!(network[2].terminate().success());
    let end = position_of(&all[19], &segment).unwrap() as u64 + 9;
    fs::File::options()
        .write(true)
        .open(&segment)
        .unwrap()
        .set_len(end)
        .unwrap();
    assert!(!holds(&network[2], &all[19]));
    network.restart(2);
    assert_eq!(texts(&network[2], "t"), all);
    eventually("the lost end is back", || holds(&network[2], &all[19]));

    let shard = segment.ancestors().nth(3).unwrap();
    for (copies, cure) in [
        (&["checkpoint"][..], "its copy is used"),
        (
            &["checkpoint", "checkpoint-copy"],
            "replaced from another broker",
        ),
    ] {
        assert!(network[2].terminate().success());
        copies
            .iter()
            .for_each(|name| flip_bit(&shard.join(name), 30));
        network.restart(2);
        network[2].stderr.wait_for(cure);
        assert_eq!(texts(&network[2], "t"), all);
    }
    let body = r#"{"message":"on every replica"}"#;
    network[2].http("POST /topics/t?acks=all", body).expect(200);
}

#[test]
fn retention_and_deletion_free_the_disk_even_of_a_broker_that_was_down() {
    let mut network = Network::start(3);
    let large = "x".repeat(100_000);
    network[0].http("POST /topics/doomed", "").expect(201);
    (0..9).for_each(|_| post(&network[0], "doomed", &large));
    for index in 0..3 {
        eventually("the messages are on disk", || {
            room_of_messages(&network[index]) >= 900_000
        });
    }
    network[2].kill();
    network[0].http("DELETE /topics/doomed", "").expect(200);
    network.restart(2);
    for index in 0..3 {
        eventually_eq(|| files_of_messages(&network[index]).len(), 0);
    }

    network[0]
        .http("POST /topics/brief", r#"{"partitions":1,"retention":"1s"}"#)
        .expect(201);
    (0..9).for_each(|_| post(&network[0], "brief", &large));
    for index in 0..3 {
        eventually_eq(|| texts(&network[index], "brief").len(), 0);
        eventually_eq(|| room_of_messages(&network[index]), 0);
    }
    let answer = network[1].http("POST /topics/brief", r#"{"message":"next"}"#);
    assert_eq!(answer.expect(200)["offset"], 9);
}
