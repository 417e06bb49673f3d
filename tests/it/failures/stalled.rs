//! A console whose output nobody reads, beside a healthy subscriber.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;

use crate::harness::{Network, binary, eventually_eq};

/// 500 MB in all.
const MESSAGES: usize = 2000;
const MESSAGE_BYTES: usize = 250_000;

#[test]
fn a_healthy_reader_gets_all_of_500_mb_and_a_stalled_console_counts_what_it_missed() {
    let network = Network::start(2);
    let mut alice = network[0].client("alice");
    alice.create("t1", "News").unwrap();
    let mut healthy = network[1].client("healthy");
    healthy.sub("t1").unwrap();
    // It ends by itself once these two pipes are closed.
    let mut stalled = Command::new(binary("subscriber"))
        .args(["stalled", &network[1].address()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = stalled.stdin.take().unwrap();
    writeln!(input, "sub t1").unwrap();
    eventually_eq(|| alice.subscribers("t1"), 2);

    thread::scope(|scope| {
        scope.spawn(|| {
            let mut data = vec![b'x'; MESSAGE_BYTES];
            for number in 0..MESSAGES {
                data[..4].copy_from_slice(format!("{number:04}").as_bytes());
                alice.fire("t1", &data);
            }
            alice.delete("t1").unwrap();
        });
        for number in 0..MESSAGES {
            let data = healthy.message().data;
            assert_eq!(data.len(), MESSAGE_BYTES);
            assert!(data.starts_with(format!("{number:04}").as_bytes()));
        }
    });

    let (mut received, mut missed) = (0, 0);
    for line in BufReader::new(stalled.stdout.take().unwrap())
        .lines()
        .skip(2)
    {
        let line = line.unwrap();
        let (_, text) = line.split_once(" t1:News: ").unwrap();
        if let Some(count) = text.strip_prefix("missed ") {
            missed += count
                .strip_suffix(" messages")
                .unwrap()
                .parse::<usize>()
                .unwrap();
        } else if text.ends_with("(from alice)") {
            assert_eq!(text[..4].parse(), Ok(received + missed));
            received += 1;
        } else {
            assert_eq!(text, "topic deleted by its publisher; unsubscribed");
            break;
        }
    }
    assert!(missed > 0);
    assert_eq!(received + missed, MESSAGES);
    drop(input);
    assert!(stalled.wait().unwrap().success());
}
