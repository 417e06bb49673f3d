//! `--pipe`, `--follow` and `--json`, and consoles inside shell pipelines.

use std::io::{BufRead, BufReader, PipeReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{STAMP_BYTES, alice_and_bob, assert_error, followed, follower, script, start};
use crate::harness::{Console, Network, Server, Signal, binary, eventually, eventually_eq};

/// A console with no input, whose output nobody reads but the test. It is killed when dropped.
struct Unread(Child);

impl Unread {
    fn start(console: &str, args: &[&str]) -> (Self, BufReader<PipeReader>) {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = Command::new(binary(console))
            .args(args)
            .stdin(Stdio::null())
            .stdout(writer)
            .spawn();
        (Self(child.unwrap()), BufReader::new(reader))
    }

    fn code(&mut self) -> Option<i32> {
        eventually("the console exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn object(line: &str) -> Value {
    serde_json::from_str(line).unwrap()
}

#[test]
fn a_pipe_delivers_every_line_in_order_before_it_exits() {
    const LINES: usize = 50_000;
    let network = Network::start(3);
    let bob = follower(&network[2], &[], &["other", "logs/#"]);
    let input: String = (0..LINES).map(|number| format!("{number}\n")).collect();
    assert_eq!(
        script("publisher", &network[0], &["--pipe", "logs/app"], input),
        [""; 0]
    );
    for number in 0..LINES {
        assert_eq!(
            followed(&bob)[STAMP_BYTES..],
            format!("logs/app:logs/app: {number} (from script)")
        );
    }
}

#[test]
fn a_pipe_and_json_keep_the_exact_bytes() {
    let network = Network::start(3);
    let bob = follower(&network[2], &["--json"], &["raw"]);
    script(
        "publisher",
        &network[0],
        &["--pipe", "raw"],
        b"\xef\xbb\xbf # quit \r\n\n\x1b[2J\0\n\x1b\0\xff",
    );
    for data in [
        json!(" # quit "),
        json!(""),
        json!("\x1b[2J\0"),
        json!([27, 0, 255]),
    ] {
        let mut message = object(&followed(&bob));
        message["time"]
            .take()
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap();
        assert_eq!(
            message,
            json!({"type": "message", "id": "raw", "name": "raw", "publisher": "script", "time": null, "data": data})
        );
    }
}

#[test]
fn a_pipe_takes_the_longest_message_and_names_a_longer_line() {
    let broker = Server::broker(&["--max-message", "1MiB"]);
    let bob = follower(&broker, &["--json"], &["big"]);
    let longest = "x".repeat(1 << 20);
    let errors = script(
        "publisher",
        &broker,
        &["--pipe", "big"],
        format!("{longest}\r\n{longest}x\nafter\n"),
    );
    assert_eq!(errors.len(), 1);
    assert_error(&errors[0], "line 2");
    assert!(object(&followed(&bob))["data"] == longest);
    assert_eq!(object(&followed(&bob))["data"], "after");
}

#[test]
fn a_pipe_to_an_owned_topic_fails_at_once() {
    let (network, _alice, _bob) = alice_and_bob();
    let mut pipe = start("publisher", &network[1], &["--pipe", "t1"]);
    assert_eq!(pipe.wait().code(), Some(1));
    pipe.stderr.wait_for("t1");
}

#[test]
fn with_json_every_line_is_an_object_of_a_known_type() {
    let (network, _alice, _bob) = alice_and_bob();
    let lines = script(
        "subscriber",
        &network[1],
        &["--json"],
        "current\nlist\nsub t1\nunsub t1\nsub\nhelp\n",
    );
    let objects: Vec<_> = lines.iter().map(|line| object(line)).collect();
    let types: Vec<_> = objects.iter().map(|object| &object["type"]).collect();
    assert_eq!(
        types,
        [
            "success", "topic", "success", "success", "notice", "error", "success"
        ]
    );
    assert_eq!(
        objects[1],
        json!({"type": "topic", "id": "t1", "name": "World News", "publisher": "alice", "subscribers": 1})
    );
    assert_eq!(
        (&objects[4]["kind"], &objects[4]["ends_subscription"]),
        (&json!("unsubscribed"), &json!(true))
    );
}

#[test]
fn input_from_dev_null_is_a_clean_exit() {
    let broker = Server::broker(&[]);
    for console in ["publisher", "subscriber"] {
        let (mut console, output) = Unread::start(console, &["x", &broker.address()]);
        assert_eq!(console.code(), Some(0));
        assert_eq!(output.lines().count(), 1);
    }
}

#[test]
fn a_closed_output_ends_a_follower_that_has_nothing_to_print() {
    let (network, mut alice, _bob) = alice_and_bob();
    let (mut follower, output) = Unread::start(
        "subscriber",
        &["x", &network[1].address(), "--follow", "t1"],
    );
    eventually_eq(|| alice.ask("show t1"), "t1 World News 2");
    drop(output);
    assert_eq!(follower.code(), Some(0));
}

#[test]
fn a_console_whose_output_is_stuck_outlasts_a_frozen_one_and_still_obeys_a_signal() {
    let broker = Server::broker(&[]);
    let mut alice = broker.client("alice");
    alice.create("t1", "Busy").unwrap();
    alice.create("t2", "Quiet").unwrap();
    let (mut stuck, _output) =
        Unread::start("subscriber", &["x", &broker.address(), "--follow", "t1"]);
    eventually_eq(|| alice.subscribers("t1"), 1);
    for _ in 0..40 {
        alice.publish("t1", [b'x'; 100_000]).unwrap();
    }
    // The frozen console falls silent later than the stuck one would, so it serves as the clock.
    let mut frozen = Console::subscriber("frozen", &broker);
    assert_eq!(frozen.ask("sub t2"), "success");
    frozen.freeze();
    eventually_eq(|| alice.subscribers("t2"), 0);
    assert_eq!(alice.subscribers("t1"), 1);
    rustix::process::kill_process(rustix::process::Pid::from_child(&stuck.0), Signal::TERM)
        .unwrap();
    assert_eq!(stuck.code(), Some(0));
}
