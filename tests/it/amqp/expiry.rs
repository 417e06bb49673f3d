//! Messages with a time to live.

use super::client::{AMQPValue, Amqp, Letter, Properties, method, table, text};
use super::failures::home;
use super::verbs::publish;
use crate::harness::{Network, Server};

fn send(client: &mut Amqp, queue: &str, ttl: &str, body: &str) {
    let properties = Properties::default().with_expiration(ttl.into());
    client.publish_with(publish("", queue), &properties, body);
}

/// Declares a queue whose dead letters go to the queue `next`.
fn chain(client: &mut Amqp, name: &str, durable: bool, next: &str, ttl: AMQPValue) {
    let arguments = table([
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(next)),
        ("x-message-ttl", ttl),
        ("x-queue-mode", text("lazy")),
    ]);
    let declare =
        method!(Queue.queue.Declare { queue: name.into(), durable: durable, arguments: arguments });
    client.declare(declare).unwrap();
}

fn last_death(letter: &Letter, field: &str) -> Option<AMQPValue> {
    let headers = letter.properties.headers().as_ref().unwrap().inner();
    let deaths = headers["x-death"].as_array().unwrap().as_slice();
    deaths[0]
        .as_field_table()
        .unwrap()
        .inner()
        .get(field)
        .cloned()
}

#[test]
fn an_expired_message_is_neither_got_nor_consumed() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    client.queue("q");
    for (ttl, body) in [("0", "a"), ("600000", "b"), ("0", "c"), ("0", "d")] {
        send(&mut client, "q", ttl, body);
    }
    let letter = client.get("q").unwrap();
    assert_eq!(letter.text(), "b");
    assert_eq!(*letter.properties.expiration(), Some("600000".into()));
    assert!(client.get("q").is_none());

    client.publish("", "q", "e");
    send(&mut client, "q", "0", "f");
    client.publish("", "q", "g");
    client.counts("q");
    client.consume("q", false);
    assert_eq!([client.letter().text(), client.letter().text()], ["e", "g"]);
    assert_eq!(client.counts("q"), (0, 1));
}

#[test]
fn messages_expire_into_the_dead_letter_exchange_with_no_consumer() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    client.queue("morgue");
    client.consume("morgue", false);
    chain(&mut client, "q", false, "morgue", AMQPValue::Void);
    (0..300).for_each(|number| send(&mut client, "q", "100", &number.to_string()));
    client.publish("", "q", "stays");
    for number in 0..300 {
        let letter = client.letter();
        assert_eq!(letter.text(), number.to_string());
        assert_eq!(*letter.properties.expiration(), None);
        assert_eq!(last_death(&letter, "reason"), Some(text("expired")));
        assert_eq!(
            last_death(&letter, "original-expiration"),
            Some(text("100"))
        );
    }
    assert_eq!(client.get("q").unwrap().text(), "stays");
}

#[test]
fn a_dead_letter_with_nowhere_to_go_is_logged() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    chain(&mut client, "q", false, "missing", AMQPValue::LongInt(0));
    client.publish("", "q", "doomed");
    (broker.stderr).wait_for("1 dead letters of \"$queue/q\" had nowhere to go");
}

#[test]
fn a_queues_time_to_live_delays_retries() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    chain(&mut client, "work", false, "wait", AMQPValue::Void);
    chain(&mut client, "wait", false, "work", AMQPValue::LongInt(20));
    client.consume("work", true);
    client.publish("", "wait", "job");
    for count in 1..=3 {
        let letter = client.letter();
        assert_eq!(last_death(&letter, "queue"), Some(text("wait")));
        assert_eq!(
            last_death(&letter, "count"),
            Some(AMQPValue::LongLongInt(count))
        );
        assert_eq!(last_death(&letter, "original-expiration"), None);
        client.reject(letter.tag, false);
    }
}

#[test]
fn messages_expire_at_the_next_home_of_a_queue_that_nobody_asks_for() {
    let mut network = Network::start(3);
    chain(
        &mut Amqp::connect(&network[0]),
        "wait",
        true,
        "due",
        AMQPValue::Void,
    );
    let home = home(&network, "wait");
    let mut client = Amqp::connect(&network[(home + 1) % 3]);
    client.queue("due");
    client.consume("due", false);
    client.select_confirms();
    send(&mut client, "wait", "2000", "job");
    client.await_confirms(1);
    network[home].kill();
    assert_eq!(client.letter().text(), "job");
}
