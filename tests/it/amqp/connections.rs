//! How connections open, stay alive and end.

use std::io::Read;

use amq_protocol::frame::AMQPFrame;

use super::client::{Amqp, Closed, method};
use crate::harness::{Server, Signal, eventually};

fn code<T: std::fmt::Debug>(outcome: Result<T, Closed>) -> u16 {
    outcome.unwrap_err().code
}

#[test]
fn the_handshake_takes_any_login_and_names_what_it_refuses() {
    let broker = Server::broker(&[]);
    let dial = || Amqp::dial(&broker.address());
    let (mut newer, mut answer) = (dial(), Vec::new());
    newer.write(b"AMQP\0\x01\0\0");
    newer.socket().read_to_end(&mut answer).unwrap();
    assert_eq!(answer, b"AMQP\0\0\x09\x01");

    let mut ada = dial();
    ada.log_in("AMQPLAIN", b"\x05LOGINS\0\0\0\x03ada\x08PASSWORDS\0\0\0\0")
        .unwrap();
    ada.tune("/", 4096, 0).unwrap();
    ada.close();
    assert_eq!(code(dial().log_in("EXTERNAL", b"")), 403);
    for (host, frame_max) in [("/", 4095), ("other", 131_073)] {
        let mut client = dial();
        client.log_in("PLAIN", b"\0ada\0").unwrap();
        assert_eq!(code(client.tune(host, frame_max, 0)), 530);
    }
}

#[test]
fn a_full_broker_and_a_stopping_one_say_so() {
    let mut broker = Server::broker(&["--max-connections", "2"]);
    let mut admitted = Vec::new();
    eventually("two are admitted and a third is not", || {
        let mut client = Amqp::dial(&broker.address());
        client.log_in("PLAIN", b"\0ada\0").unwrap();
        match client.tune("/", 4096, 0) {
            Ok(_) => admitted.push(client),
            Err(closed) => {
                assert!(closed.text.contains("--max-connections"), "{closed:?}");
                return admitted.len() == 2;
            }
        }
        false
    });
    broker.signal(Signal::TERM);
    for mut client in admitted {
        let closed = client.reply().unwrap_err();
        assert_eq!((closed.channel, closed.code), (0, 320));
    }
    assert!(broker.wait().success());
}

#[test]
fn missed_heartbeats_end_a_blocked_consumer_unless_they_are_off() {
    let broker = Server::broker(&[]);
    let (mut heir, mut unwatched) = (Amqp::connect(&broker), Amqp::connect(&broker));
    heir.queue("jobs");
    heir.publish("", "jobs", "unwatched");
    heir.publish("", "jobs", "watched");
    assert_eq!(heir.counts("jobs"), (2, 0));
    assert_eq!(unwatched.get("jobs").unwrap().text(), "unwatched");
    let mut watched = Amqp::tuned(&broker, 4096, 2);
    assert_eq!(watched.get("jobs").unwrap().text(), "watched");

    heir.consume("jobs", false);
    let letter = heir.letter();
    assert_eq!((letter.text(), letter.redelivered), ("watched", true));
    assert!(watched.reply().unwrap_err().text.contains("heartbeats"));
    assert!(watched.heartbeats > 0);

    unwatched.ack(1, false);
    unwatched.close();
    heir.publish("", "jobs", "end");
    assert_eq!((heir.letter().text(), heir.heartbeats), ("end", 0));
}

#[test]
fn a_client_that_answers_heartbeats_stays() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::tuned(&broker, 4096, 1);
    for _ in 0..5 {
        assert_eq!(client.any_frame(), Some(AMQPFrame::Heartbeat));
        client.write(&[8, 0, 0, 0, 0, 0, 0, 0xce]);
    }
    client.call(method!(Channel.channel.Close {})).unwrap();
    client.close();
}
