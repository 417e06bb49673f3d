//! Messages on their way from a publisher to a consumer at another broker.

use serde_json::json;
use trefoil_proto::bus::CommandType;

use super::client::{AMQPValue, Amqp, Letter, Properties, method, table, text};
use super::verbs::publish;
use crate::harness::{Network, Server, eventually_eq};

fn seen(letter: &Letter) -> (u64, &str, bool) {
    (letter.tag, letter.text(), letter.redelivered)
}

fn every_property() -> Properties {
    let nested = table([("list", AMQPValue::FieldArray(vec![AMQPValue::Void].into()))]);
    Properties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_headers(table([
            ("unit", text("°C")),
            ("low", AMQPValue::ShortInt(-5)),
            ("sure", AMQPValue::Boolean(true)),
            (":topic", text("forged")),
            ("nested", AMQPValue::FieldTable(nested)),
        ]))
        .with_delivery_mode(2)
        .with_priority(3)
        .with_correlation_id("c1".into())
        .with_reply_to("answers".into())
        .with_expiration("60000".into())
        .with_message_id("m1".into())
        .with_timestamp(1_900_000_000)
        .with_type("reading".into())
        .with_user_id("guest".into())
        .with_app_id("sensor".into())
        .with_cluster_id("north".into())
}

#[test]
fn messages_cross_brokers_whole_confirmed_and_in_order() {
    let network = Network::start(3);
    let mut source = Amqp::connect(&network.brokers[0]);
    let mut sink = Amqp::tuned(&network.brokers[1], 4096, 0);
    source.exchange("logs", "topic");
    for (channel, name) in [(2, "memory"), (3, "disk")] {
        sink.open(channel);
        source.open(channel);
        match name {
            "disk" => sink.durable_queue(name),
            _ => drop(sink.queue(name)),
        }
        let key = format!("{name}.info");
        sink.bind(name, "logs", &format!("{name}.*"));
        sink.consume(name, false);
        source.select_confirms();
        for (tag, size) in (1..).zip([0, 1, 4088, 4089, 131_064, 131_065, 1 << 20]) {
            let body: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
            source.publish_with(publish("logs", &key), &every_property(), &body);
            assert_eq!(source.confirm(), (tag, true));
            let letter = sink.letter();
            assert_eq!(
                (letter.tag, &*letter.exchange, &letter.key),
                (tag, "logs", &key)
            );
            assert_eq!(letter.properties, every_property());
            assert!(letter.body == body, "the body of {size} bytes differs");
        }

        // Every tenth has nowhere to go, by one way or the other.
        let route = |number: u64| match number % 20 {
            0 => ("", "nowhere"),
            10 => ("logs", "nowhere"),
            1..5 => ("", name),
            _ => ("logs", &*key),
        };
        let numbered = |number: u64| Properties::default().with_timestamp(number / 3);
        let burst = (0..2000).flat_map(|number| {
            let (exchange, key) = route(number);
            let publish = method!(Basic.basic.Publish { exchange: exchange.into(), routing_key: key.into(), mandatory: true });
            source.publication(publish, &numbered(number), number.to_string().as_bytes())
        });
        source.write(&burst.collect::<Vec<_>>());
        source.await_confirms(2007);
        assert_eq!(source.letters.len(), 200, "returns come before confirms");
        for number in 0..2000 {
            let letter = match number % 10 {
                0 => source.letter(),
                _ => sink.letter(),
            };
            assert_eq!(letter.text(), number.to_string());
            assert_eq!((&*letter.exchange, &*letter.key), route(number));
            assert_eq!(letter.properties, numbered(number));
        }
    }
}

#[test]
fn what_is_not_acknowledged_comes_again() {
    let network = Network::start(2);
    let mut owner = Amqp::connect(&network.brokers[0]);
    let mut worker = Amqp::connect(&network.brokers[1]);
    owner.queue("jobs");
    for body in ["a", "b", "c", "d", "e", "f"] {
        worker.publish("", "jobs", body);
    }
    assert_eq!(worker.counts("jobs"), (6, 0));
    worker.prefetch(4, false);
    let tag = worker.consume("jobs", true);
    for (tag, body) in (1..).zip(["a", "b", "c", "d"]) {
        assert_eq!(seen(&worker.letter()), (tag, body, false));
    }
    assert_eq!(owner.counts("jobs"), (2, 1));
    worker.ack(2, false);
    let letter = worker.letter();
    assert_eq!((seen(&letter), &letter.consumer), ((5, "e", false), &tag));
    worker.reject(3, true);
    assert_eq!(seen(&worker.letter()), (6, "c", true));
    worker
        .call(method!(Basic.basic.Cancel { consumer_tag: tag.into() }))
        .unwrap();
    worker.send(method!(Basic.basic.Nack { delivery_tag: 4, multiple: true }));
    worker
        .call(method!(Basic.basic.Recover { requeue: true }))
        .unwrap();
    assert_eq!(seen(&worker.get("jobs").unwrap()), (7, "c", true));
    assert_eq!(seen(&worker.get("jobs").unwrap()), (8, "e", true));
    worker.ack(8, false);
    worker.call(method!(Channel.channel.Close {})).unwrap();
    assert_eq!(seen(&owner.get("jobs").unwrap()), (1, "c", true));
    assert_eq!(seen(&owner.get("jobs").unwrap()), (2, "f", false));
    assert!(owner.get("jobs").is_none());

    worker.open(1);
    let tag = worker.consume("jobs", true);
    owner
        .call(method!(Queue.queue.Delete { queue: "jobs".into() }))
        .unwrap();
    let cancel = method!(Basic.basic.Cancel { consumer_tag: tag.into(), nowait: true });
    assert_eq!(worker.reply(), Ok(cancel));
}

#[test]
fn a_channels_prefetch_is_shared_and_its_flow_can_be_paused() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    client.prefetch(1, true);
    for name in ["idle", "left", "right"] {
        client.queue(name);
        client.consume("", true);
    }
    for name in ["left", "left", "right", "right"] {
        client.publish("", name, name);
    }
    let mut bodies = Vec::new();
    for tag in 1..=4 {
        bodies.push(client.letter().text().to_owned());
        eventually_eq(
            || client.counts("left").0 + client.counts("right").0,
            4 - tag,
        );
        assert!(client.letters.is_empty());
        client.ack(tag.into(), false);
    }
    bodies.sort();
    assert_eq!(bodies, ["left", "left", "right", "right"]);

    client
        .call(method!(Channel.channel.Flow { active: false }))
        .unwrap();
    client.publish("", "idle", "later");
    eventually_eq(|| client.counts("idle"), (1, 1));
    assert!(client.letters.is_empty());
    client
        .call(method!(Channel.channel.Flow { active: true }))
        .unwrap();
    assert_eq!(seen(&client.letter()), (5, "later", false));
}

#[test]
fn a_dead_letter_tells_its_history() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    let arguments = table([("x-dead-letter-exchange", text("amq.fanout"))]);
    client.send(
        method!(Queue.queue.Declare { queue: "jobs".into(), arguments: arguments, nowait: true }),
    );
    client.bind("", "amq.fanout", "");
    client.publish_with(publish("", "jobs"), &every_property(), "poison");
    client.consume("jobs", true);
    for tag in 1..=2 {
        assert_eq!(client.letter().tag, tag);
        client.reject(tag, false);
    }
    let letter = client.letter();
    assert_eq!((&*letter.exchange, &*letter.key), ("amq.fanout", "jobs"));
    let headers = letter.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["unit"], text("°C"));
    assert_eq!(headers["x-first-death-queue"], text("jobs"));
    let [AMQPValue::FieldTable(death)] = headers["x-death"].as_array().unwrap().as_slice() else {
        panic!("{headers:?}");
    };
    assert_eq!(death.inner()["count"], AMQPValue::LongLongInt(2));
    assert_eq!(death.inner()["reason"], text("rejected"));
}

#[test]
fn properties_are_plain_headers_to_other_protocols() {
    let broker = Server::broker(&[]);
    let (mut client, mut native) = (Amqp::connect(&broker), broker.client("reader"));
    native.sub("room/#").unwrap();
    client.publish_with(publish("amq.topic", "room.1"), &every_property(), "21");
    let message = loop {
        if let trefoil_proto::bus::response::Payload::Data(message) = native.pushed() {
            break message;
        }
    };
    let all = message.headers.unwrap().all;
    let plain = all
        .iter()
        .filter(|it| it.name != ":amqp" && it.name != ":ttl");
    let plain: Vec<_> =
        (plain.map(|it| format!("{}={}", it.name, str::from_utf8(&it.value).unwrap()))).collect();
    assert_eq!(
        plain,
        [
            ":priority=3",
            "content-type=text/plain",
            "correlation-id=c1",
            "reply-to=answers",
            "low=-5",
            "sure=true",
            "unit=°C"
        ]
    );

    native.on(CommandType::PubTopics, &["room/2"]).unwrap();
    client.queue("rooms");
    client.bind("rooms", "amq.topic", "#.2");
    client.consume("rooms", false);
    let headers = json!({"reply-to": "me", "unit": "K", ":amqp": "forged"});
    let body = json!({"message": "294", "headers": headers}).to_string();
    broker.http("POST /topics/room%2F2", &body).expect(200);
    let letter = client.letter();
    assert_eq!((&*letter.exchange, &*letter.key), ("amq.topic", "room.2"));
    let expected = Properties::default().with_reply_to("me".into());
    assert_eq!(
        letter.properties,
        expected.with_headers(table([("unit", text("K"))]))
    );
}
