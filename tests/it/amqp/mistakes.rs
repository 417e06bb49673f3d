//! Bad input, and what is not supported.

use amq_protocol::frame::AMQPFrame;

use super::client::{AMQPValue, Amqp, Properties, encode, method, raw_frame, table};
use super::verbs::publish;
use crate::harness::Server;

fn header(size: u64, list: &[u8]) -> Vec<u8> {
    raw_frame(
        2,
        1,
        &[&[0, 60, 0, 0][..], &size.to_be_bytes(), list].concat(),
    )
}

/// A table that holds arrays in arrays.
fn nested(depth: u32) -> Vec<u8> {
    let mut table = (2 + 5 * depth).to_be_bytes().to_vec();
    table.extend(b"\x01k");
    for left in (0..depth).rev() {
        table.push(b'A');
        table.extend((5 * left).to_be_bytes());
    }
    table
}

#[test]
fn each_mistake_gets_its_code_on_the_channel_or_the_connection() {
    let broker = Server::broker(&["--max-message", "1000"]);
    let mut owner = Amqp::connect(&broker);
    owner.queue("q");
    let mut native = broker.client("owner");
    native.create("mine", "mine").unwrap();

    let on = |channel, method| encode(&AMQPFrame::Method(channel, method));
    let message =
        |publish, size| owner.publication(publish, &Properties::default(), &vec![0; size]);
    let start = |rest: &[Vec<u8>]| [on(1, publish("", "q")), rest.concat()].concat();
    let consume = on(
        1,
        method!(Basic.basic.Consume { queue: "q".into(), consumer_tag: "c".into(), nowait: true }),
    );
    let declare = |name, value| {
        on(
            1,
            method!(Queue.queue.Declare { queue: "new".into(), arguments: table([(name, value)]) }),
        )
    };
    let of_kind = |kind: &str| {
        on(
            1,
            method!(Exchange.exchange.Declare { exchange: "x".into(), kind: kind.into() }),
        )
    };
    let one = |name| table([(name, AMQPValue::LongInt(1))]);
    let plain = Properties::default;
    let with = |properties| owner.publication(publish("", "q"), &properties, b"x");
    let deep_declare = [&[0, 50, 0, 10, 0, 0, 0, 0][..], &nested(5000)].concat();
    let deep_list = [&[0x20, 0][..], &nested(5000)].concat();
    let cases = [
        (
            403,
            "another publisher",
            message(publish("amq.topic", "mine"), 1),
        ),
        (404, "none", message(publish("none", ""), 1)),
        (404, "previously", on(1, method!(Basic.basic.Get {}))),
        (
            406,
            "tag 7",
            on(1, method!(Basic.basic.Ack { delivery_tag: 7 })),
        ),
        (406, "limit of 1000", message(publish("", "q"), 1001)),
        (
            406,
            "limit of 1000",
            start(&[header(u64::MAX, &[0, 0]), raw_frame(3, 1, b"x")]),
        ),
        (
            406,
            "x-message-ttl",
            declare("x-message-ttl", AMQPValue::LongInt(-5)),
        ),
        (
            406,
            "x-expires",
            declare("x-expires", AMQPValue::LongInt(0)),
        ),
        (
            406,
            "x-max-length",
            declare("x-max-length", AMQPValue::LongInt(-1)),
        ),
        (
            406,
            "x-max-priority",
            declare("x-max-priority", AMQPValue::LongInt(256)),
        ),
        (
            406,
            "reject-publish",
            declare("x-overflow", AMQPValue::LongString("spill".into())),
        ),
        (
            406,
            "a boolean",
            declare("x-single-active-consumer", AMQPValue::LongInt(1)),
        ),
        (406, "x-delayed-type", of_kind("x-delayed-message")),
        (
            406,
            "x-match",
            on(
                1,
                method!(Queue.queue.Bind { queue: "q".into(), exchange: "amq.match".into(), arguments: one("x-match") }),
            ),
        ),
        (
            406,
            "x-priority",
            on(
                1,
                method!(Basic.basic.Consume { queue: "q".into(), arguments: table([("x-priority", AMQPValue::Boolean(true))]) }),
            ),
        ),
        (
            406,
            "expiration",
            with(plain().with_expiration("soon".into())),
        ),
        (
            406,
            "expiration",
            with(plain().with_expiration("-1".into())),
        ),
        (406, "expiration", with(plain().with_expiration("".into()))),
        (406, "user_id", with(plain().with_user_id("ada".into()))),
        (406, "header CC", with(plain().with_headers(one("CC")))),
        (406, "header BCC", with(plain().with_headers(one("BCC")))),
        (
            406,
            "a string",
            declare("x-queue-type", AMQPValue::LongInt(5)),
        ),
        (406, "unknown exchange type", of_kind("other")),
        (501, "over the limit", vec![3, 0, 1, 255, 255, 255, 255]),
        (501, "no frame type", raw_frame(9, 1, b"")),
        (501, "0xCE", vec![8, 0, 0, 0, 0, 0, 0, 0]),
        (
            501,
            "longer",
            start(&[header(1, &[0, 0]), raw_frame(3, 1, b"xx")]),
        ),
        (501, "malformed", start(&[header(0, &[0x80, 0, 9])])),
        (501, "too deep", start(&[header(0, &deep_list)])),
        (502, "too deep", raw_frame(1, 1, &deep_declare)),
        (502, "zero byte", raw_frame(1, 1, &[0, 60, 0, 30, 1, 0, 0])),
        (502, "class 99", raw_frame(1, 1, &[0, 99, 0, 1])),
        (503, "cannot send", on(1, method!(Basic.basic.QosOk {}))),
        (504, "not open", on(2, method!(Basic.basic.Qos {}))),
        (504, "second", on(1, method!(Channel.channel.Open {}))),
        (505, "without", raw_frame(3, 1, b"x")),
        (
            505,
            "content header",
            start(&[on(1, method!(Basic.basic.Qos {}))]),
        ),
        (
            530,
            "channel_max",
            on(2048, method!(Channel.channel.Open {})),
        ),
        (530, "reuse", consume.repeat(2)),
        (406, "not transactional", on(1, method!(Tx.tx.Rollback {}))),
        (
            403,
            "default exchange",
            on(1, method!(Exchange.exchange.Bind {})),
        ),
        (540, "requeue", on(1, method!(Basic.basic.Recover {}))),
        (
            540,
            "prefetch_size",
            raw_frame(1, 1, &[0, 60, 0, 10, 0, 0, 0, 1, 0, 0, 0]),
        ),
        (
            540,
            "immediate",
            message(method!(Basic.basic.Publish { immediate: true }), 1),
        ),
    ];
    for (code, words, bytes) in cases {
        let mut client = Amqp::connect(&broker);
        // What follows a mistake is dropped.
        client.write(&[bytes, message(publish("", "q"), 1)].concat());
        let closed = client.reply().expect_err(words);
        assert_eq!(
            (closed.code, closed.channel),
            (code, u16::from(code < 500)),
            "{closed:?}"
        );
        assert!(closed.text.contains(words), "{closed:?}");
        match closed.channel {
            0 => assert_eq!(client.frame(), None),
            channel => client.open(channel),
        }
    }
    broker
        .stderr
        .wait_for("closed an AMQP channel of \"guest\" at 127.0.0.1:");
    assert_eq!(owner.counts("q"), (0, 0));
    owner
        .call(method!(Basic.basic.Consume { queue: "q".into(), no_local: true }))
        .unwrap();
}

#[test]
fn bodies_may_come_mixed_on_channels_but_only_within_the_inbound_budget() {
    let broker = Server::broker(&["--max-inbound-total", "256KiB"]);
    let mut client = Amqp::tuned(&broker, 4096, 0);
    client.queue("q");
    let mut halves = Vec::new();
    for channel in 2..=5 {
        client.open(channel);
        let body = [channel as u8; 2 * 4088];
        let mut frames = client.publication(publish("", "q"), &Properties::default(), &body);
        halves.push((body, frames.split_off(frames.len() - 4096)));
        client.write(&frames);
    }
    client.channel = 1;
    for (body, rest) in halves.iter().rev() {
        client.write(rest);
        assert_eq!(client.get("q").unwrap().body, body);
    }

    let frames = client.publication(publish("", "q"), &Properties::default(), &[0; 400_000]);
    client.write(&frames[..300_000]);
    let closed = client.reply().unwrap_err();
    assert_eq!((closed.channel, closed.code), (0, 506));
    assert!(closed.text.contains("--max-inbound-total"), "{closed:?}");
}
