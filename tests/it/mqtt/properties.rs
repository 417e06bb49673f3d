//! What version 5 adds to a message, and what other protocols see of it.

use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::{Header, Headers};

use super::client::Version::V5;
use super::client::{Mqtt, at, hello, message, v5};
use crate::harness::{Network, Server, wire};

#[test]
fn properties_reach_mqtt_unchanged_and_other_protocols_as_headers() {
    let network = Network::start(2);
    let (mut writer, mut reader) = (Mqtt::new(&network[0], V5), Mqtt::new(&network[1], V5));
    let mut native = network[1].client("native");
    reader.subscribe("t/#", 1);
    native.sub("+/out").unwrap();
    let pairs = [
        ("z", "1"),
        ("content-type", "mine"),
        (":mqtt", "0"),
        ("z", ""),
    ];
    let sent = v5::PublishProperties {
        correlation_data: Some(vec![0, 255].into()),
        content_type: Some("text/plain".into()),
        response_topic: Some("back".into()),
        is_utf8_payload: true,
        message_expiry_interval: 600.try_into().ok(),
        user_properties: pairs
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        ..Default::default()
    };
    let mut full = message("t/out", "x", 1);
    full.properties = Some(sent.clone());
    writer.publish_with(full);
    let mut got = reader.delivery().properties.unwrap();
    assert!((500..=600).contains(&got.message_expiry_interval.unwrap().get()));
    got.message_expiry_interval = sent.message_expiry_interval;
    assert_eq!(got, sent);
    let headers = native.message().headers.unwrap().all;
    let find = |name| {
        headers
            .iter()
            .find(|it| it.name == name)
            .map(|it| &it.value[..])
    };
    let found = ["content-type", "reply-to", "correlation-id", "z"].map(|it| find(it).unwrap());
    assert_eq!(found, [&b"text/plain"[..], b"back", b"\0\xff", b"1"]);

    let header = |(name, value): (&str, &'static [u8])| Header {
        name: name.into(),
        value: value.into(),
    };
    let all = [
        ("content-type", &b"a/b"[..]),
        ("reply-to", b"#"),
        ("raw", b"a\0\xff"),
        (":amqp", b"x"),
    ];
    for topic in ["t/a+b", "t/in"] {
        let mut data = wire::message(topic, "native");
        data.undeclared = true;
        data.headers = Some(Headers {
            all: all.map(header).into(),
        });
        native.call(Ask::Data(data));
    }
    let got = reader.delivery();
    assert_eq!((&*got.topic, got.qos.value()), ("t/in", 1));
    let expected = v5::PublishProperties {
        content_type: Some("a/b".into()),
        user_properties: vec![
            ("reply-to".into(), "#".into()),
            ("raw".into(), "a\u{fffd}\u{fffd}".into()),
        ],
        ..Default::default()
    };
    assert_eq!(got.properties, Some(expected));
}

#[test]
fn aliases_no_local_and_the_clients_size_limit_apply() {
    let broker = Server::broker(&[]);
    let mut small = hello("small");
    small.max_packet_size = 20.try_into().ok();
    let (mut reader, mut writer) = (Mqtt::connect(&broker, V5, small).0, Mqtt::new(&broker, V5));
    reader.subscribe("+", 0);
    let no_local = v5::SubscriptionOptions {
        no_local: true,
        ..at(0)
    };
    writer.subscribe_with(&[("+", no_local)], 0);

    let aliased = |topic| {
        let mut message = message(topic, "x", 0);
        message.properties.as_mut().unwrap().topic_alias = 1.try_into().ok();
        writer.numbered(message)
    };
    let burst: Vec<_> = ["a", "", "b", ""].into_iter().flat_map(aliased).collect();
    writer.write(&burst);
    for topic in ["a", "a", "b", "b"] {
        assert_eq!(reader.delivery().topic, topic);
    }

    // A packet has 6 bytes besides its payload.
    writer.publish("a", [b'x'; 15], 0);
    writer.publish("a", [b'x'; 14], 0);
    assert_eq!(reader.text().len(), 14);
    reader.publish("a", "other's", 0);
    assert_eq!(writer.text(), "other's");
}
