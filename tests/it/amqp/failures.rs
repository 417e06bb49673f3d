//! Queues, exchanges and bindings when brokers are killed.

use std::ops::Range;

use super::client::{AMQPClass, Amqp, Properties, basic, method};
use super::verbs::publish;
use crate::harness::{Network, Server, eventually, eventually_eq};

/// The index of the broker that leads a durable queue.
pub fn home(network: &Network, queue: &str) -> usize {
    let mut found = None;
    eventually("the queue has a leader", || {
        let details = network[0].http(&format!("GET /topics/$queue%2F{queue}/details"), "");
        let leader = details.expect(200)["partitions"][0]["leader"].clone();
        found = (0..3).find(|&at| leader == network[at].address());
        found.is_some()
    });
    found.unwrap()
}

fn store_orders(broker: &Server, numbers: Range<u64>) {
    let (mut client, persistent) = (
        Amqp::connect(broker),
        Properties::default().with_delivery_mode(2),
    );
    client.select_confirms();
    for number in numbers.clone() {
        client.publish_with(publish("orders", "new.eu"), &persistent, number.to_string());
    }
    client.await_confirms(numbers.end - numbers.start);
}

#[track_caller]
fn expect_orders(client: &mut Amqp, numbers: Range<u64>, redelivered: bool) -> u64 {
    let tags = numbers.map(|number| {
        let letter = client.letter();
        assert_eq!(
            (
                letter.text(),
                &*letter.exchange,
                &*letter.key,
                letter.redelivered
            ),
            (&*number.to_string(), "orders", "new.eu", redelivered)
        );
        letter.tag
    });
    tags.max().unwrap()
}

#[test]
fn confirmed_messages_exchanges_and_bindings_outlive_the_queues_home_and_then_every_broker() {
    let mut network = Network::start(3);
    let mut admin = Amqp::connect(&network[0]);
    let orders = method!(Exchange.exchange.Declare {
        exchange: "orders".into(),
        kind: "topic".into(),
        durable: true,
    });
    admin.call(orders).unwrap();
    admin.exchange("passing", "fanout");
    admin.durable_queue("work");
    admin.bind("work", "orders", "new.*");
    admin.bind("work", "passing", "");
    admin.queue("scratch");
    store_orders(&network[1], 0..200);

    // One consumer is killed with the home, and another rides out the election.
    let home = home(&network, "work");
    let (second, third) = ((home + 1) % 3, (home + 2) % 3);
    let (mut doomed, mut worker) = (
        Amqp::connect(&network[home]),
        Amqp::connect(&network[second]),
    );
    doomed.prefetch(10, false);
    doomed.consume("work", true);
    expect_orders(&mut doomed, 0..10, false);
    worker.consume("work", true);
    let last = expect_orders(&mut worker, 10..200, false);
    network[home].kill();
    expect_orders(&mut worker, 0..10, true);
    worker.ack(last, true);
    store_orders(&network[third], 200..300);
    expect_orders(&mut worker, 200..300, false);
    // The answer shows that the acknowledgement is stored.
    assert_eq!(worker.counts("work"), (0, 1));

    network.brokers.iter_mut().for_each(|broker| broker.kill());
    network.brokers.iter_mut().for_each(Server::restart);
    network.wait_for_mesh();
    let mut worker = Amqp::connect(&network[home]);
    eventually_eq(|| worker.counts("work"), (110, 0));
    assert!(!network[home].has_queue("scratch") && !network[home].has_exchange("passing"));
    worker.exchange("passing", "fanout");
    worker.publish("passing", "", "its binding went with the exchange");
    store_orders(&network[second], 300..310);
    worker.consume("work", true);
    expect_orders(&mut worker, 0..10, true);
    expect_orders(&mut worker, 200..300, true);
    expect_orders(&mut worker, 300..310, false);
    assert_eq!((worker.counts("work"), worker.letters.len()), ((0, 1), 0));
}

#[test]
fn what_a_killed_broker_had_goes_and_what_its_consumers_held_comes_back() {
    let mut network = Network::start(3);
    let (mut doomed, mut other) = (Amqp::connect(&network[0]), Amqp::connect(&network[1]));
    let private =
        || method!(Queue.queue.Declare { queue: "private".into(), exclusive: true, durable: true });
    doomed.declare(private()).unwrap();
    assert_eq!(
        Amqp::connect(&network[2])
            .declare(private())
            .unwrap_err()
            .code,
        405
    );
    other
        .call(method!(Exchange.exchange.Declare {
            exchange: "brief".into(),
            kind: "fanout".into(),
            auto_delete: true,
        }))
        .unwrap();
    doomed.bind("private", "brief", "");
    doomed.exchange("lasting", "fanout");

    doomed.queue("lost");
    let mut bereft = Amqp::connect(&network[2]);
    let tag = bereft.consume("lost", true);

    other
        .declare(method!(Queue.queue.Declare { queue: "deserted".into(), auto_delete: true }))
        .unwrap();
    doomed.consume("deserted", false);
    other.queue("jobs");
    other.bind("jobs", "lasting", "");
    other.publish("lasting", "", "held");
    doomed.consume("jobs", true);
    assert_eq!(doomed.letter().text(), "held");
    other.consume("jobs", true);

    network[0].kill();
    match bereft.reply() {
        Ok(AMQPClass::Basic(basic::AMQPMethod::Cancel(it))) => {
            assert_eq!(it.consumer_tag.as_str(), tag)
        }
        other => panic!("expected basic.cancel, got {other:?}"),
    }
    let letter = other.letter();
    assert_eq!((letter.text(), letter.redelivered), ("held", true));
    for queue in ["private", "lost", "deserted"] {
        eventually(queue, || !network[2].has_queue(queue));
    }
    eventually("the exchange goes with its only queue", || {
        !network[2].has_exchange("brief")
    });

    bereft.declare(private()).unwrap();
    bereft.publish("lasting", "", "after");
    assert_eq!(other.letter().text(), "after");
    let has_folder = |broker: &Server| broker.data_dir().exists();
    assert!(!network.brokers.iter().any(has_folder));
}

#[test]
fn a_broker_that_returns_during_an_election_does_not_deny_a_queue_that_it_has_missed() {
    let mut network = Network::start(3);
    Amqp::connect(&network[1]).durable_queue("first");
    home(&network, "first");
    network[0].kill();
    Amqp::connect(&network[1]).durable_queue("missed");
    network[1].kill();
    network[2].kill();
    network.brokers.iter_mut().for_each(Server::restart);
    assert_eq!(Amqp::connect(&network[0]).counts("missed"), (0, 0));
}
