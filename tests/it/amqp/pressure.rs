//! Full queues, and consumers that do not read.

use std::io::Write;
use std::thread;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::connection::AMQPMethod::{Blocked, Unblocked};

use super::client::{AMQPClass, Amqp, Properties};
use super::verbs::publish;
use crate::harness::{Server, eventually};

/// A queue holds a quarter of this.
const SMALL_QUEUES: [&str; 2] = ["--max-memory-topics", "4MiB"];
const BODY: [u8; 10_000] = [7; 10_000];

#[test]
fn acknowledgements_overtake_publishes_that_wait_for_a_full_queue() {
    let broker = Server::broker(&SMALL_QUEUES);
    let mut client = Amqp::connect(&broker);
    client.queue("q");
    client.prefetch(10, false);
    client.consume("q", true);
    let message = client.publication(publish("", "q"), &Properties::default(), &BODY);
    client.write(&message.repeat(600));
    for tag in 1..=600 {
        assert_eq!(client.letter().tag, tag);
        client.ack(tag, false);
    }
    assert_eq!(client.counts("q"), (0, 1));
}

#[test]
fn a_consumer_that_does_not_read_holds_up_its_publisher_whose_heartbeats_go_on() {
    const COUNT: u64 = 5000;
    let broker = Server::broker(&SMALL_QUEUES);
    let (mut sink, mut watcher) = (Amqp::connect(&broker), Amqp::connect(&broker));
    sink.queue("q");
    sink.consume("q", false);
    let mut source = Amqp::tuned(&broker, 131_072, 1);
    let message = source.publication(publish("", "q"), &Properties::default(), &BODY);
    let mut socket = source.socket().try_clone().unwrap();
    let writing =
        thread::spawn(move || (0..COUNT).for_each(|_| socket.write_all(&message).unwrap()));
    eventually("the queue is full", || watcher.counts("q").0 >= 90);
    // For longer than the publisher may be silent.
    for _ in 0..12 {
        assert_eq!(source.any_frame(), Some(AMQPFrame::Heartbeat));
    }
    assert!(!writing.is_finished());
    for tag in 1..=COUNT {
        assert_eq!(sink.letter().tag, tag);
    }
    writing.join().unwrap();
}

#[test]
fn a_publisher_that_waits_for_a_full_queue_is_told_so_and_when_it_may_go_on() {
    let broker = Server::broker(&SMALL_QUEUES);
    let (mut sink, mut source) = (Amqp::connect(&broker), Amqp::dial(&broker.address()));
    sink.queue("q");
    source.log_in_with("PLAIN", b"\0ada\0", true).unwrap();
    source.tune("/", 131_072, 0).unwrap();
    source.open(1);
    let message = source.publication(publish("", "q"), &Properties::default(), &BODY);
    let mut socket = source.socket().try_clone().unwrap();
    let writing = thread::spawn(move || socket.write_all(&message.repeat(600)).unwrap());
    assert!(matches!(
        source.reply(),
        Ok(AMQPClass::Connection(Blocked(_)))
    ));
    sink.consume("q", false);
    assert!(matches!(
        source.reply(),
        Ok(AMQPClass::Connection(Unblocked(_)))
    ));
    (1..=600).for_each(|tag| assert_eq!(sink.letter().tag, tag));
    writing.join().unwrap();
}
