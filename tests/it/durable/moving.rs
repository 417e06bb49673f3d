//! Folders that were left in the middle of a move open whole. The fixture's README tells how they came about.

use std::path::Path;

use serde_json::{Value, json};

use super::format_1::{copy, read};
use super::members::{shares, three_even};
use crate::harness::{Server, eventually_eq, free_port, local, network_name};

#[test]
fn a_move_that_format_1_began_is_finished() {
    let folder = tempfile::tempdir().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    copy(&fixtures.join("format-1-moving"), folder.path());
    let (network, ports) = (network_name(), [(); 4].map(|()| free_port()));
    let addresses = ports.map(local);
    let start = |(name, port)| {
        let data = folder.path().join(name);
        let mut args = vec!["--network", &network, "--data-dir", data.to_str().unwrap()];
        args.push("-b");
        args.extend(addresses.iter().map(String::as_str));
        Server::spawn("broker", port, &args)
    };
    let spawned: Vec<_> = ["b", "c", "a", "d"]
        .into_iter()
        .zip(ports)
        .map(start)
        .collect();
    let brokers: Vec<_> = spawned.into_iter().map(Server::listening).collect();

    let texts = |age| (0..12).map(move |number| json!([format!("{age} {number}")]));
    let mut expected: Vec<_> = texts("early").chain(texts("late")).collect();
    expected.sort_by_key(Value::to_string);
    for broker in &brokers[1..] {
        eventually_eq(|| shares(broker), three_even());
        let mut stored = read(broker, "/t?limit=100", &["message"]);
        let stored = stored.as_array_mut().unwrap();
        stored.sort_by_key(Value::to_string);
        assert_eq!(*stored, expected);
    }
    let messages = (0..12).map(|key| json!({"message": "new", "key": key.to_string()}));
    let body = messages.collect::<Value>().to_string();
    brokers[1]
        .http("POST /topics/t?acks=all", &body)
        .expect(200);
}
