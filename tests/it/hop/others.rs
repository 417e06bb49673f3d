//! Other protocols at the other end.

use trefoil_proto::bus::CommandType::PubTopics;

use super::client::encode;
use super::*;
use crate::amqp::client::Amqp;
use crate::mqtt::client::{Mqtt, Version};

#[test]
fn amqp_sees_the_same_queues_and_exchanges() {
    let network = network();
    let mut hop = Hop::named(&network[0], "c");
    let mut amqp = Amqp::connect(&network[1]);
    hop.create("direct", "orders");
    amqp.queue("packing");
    amqp.bind("packing", "orders", "new");
    amqp.consume("packing", false);
    hop.publish("orders", "new", "[text/plain] socks");
    let letter = amqp.letter();
    let seen = (&*letter.exchange, &*letter.key, letter.text());
    assert_eq!(seen, ("orders", "new", "socks"));

    hop.create("queue", "done");
    let token = hop.subscribe("done", NONE);
    amqp.publish("", "done", "packed");
    hop.delivery("packed", &token);
}

#[test]
fn mqtt_at_another_broker_is_read_written_and_queued() {
    let network = network();
    let mut hop = Hop::named(&network[0], "c");
    let token = hop.subscribe("plant/+", NONE);
    hop.create("queue", "readings");
    hop.connect("store/+", NONE, "readings", "in");
    for version in [Version::V3, Version::V5] {
        let mut device = Mqtt::new(&network[1], version);
        for qos in 0..3 {
            device.publish("plant/heat", qos.to_string(), qos);
            hop.delivery(&qos.to_string(), &token);
        }
        device.publish("store/heat", "kept", 1);

        device.subscribe("valve/#", 1);
        for body in ["open", "[text/plain] shut", "(a list)"] {
            hop.publish("valve/1", NONE, body);
        }
        let texts = [device.text(), device.text(), device.text()];
        assert_eq!(texts, ["open", "shut", "(1:a4:list)"]);
    }
    let token = hop.subscribe("readings", NONE);
    (0..2).for_each(|_| hop.delivery("kept", &token));
}

#[test]
fn native_clients_share_topics_with_hop_and_read_meta() {
    let network = network();
    let mut hop = Hop::named(&network[0], "c");
    let mut native = network[1].client("native");
    native.sub("_meta").unwrap();
    let token = hop.subscribe("plant/+", NONE);
    assert_eq!(native.text(), encode(r#"(subscribed plant/+ "" c in)"#));

    native.on(PubTopics, &["plant/heat"]).unwrap();
    native.publish("plant/heat", "(1:x)").unwrap();
    assert_eq!(hop.form(), format!("(4:post2:in5:(1:x)34:{token})"));

    hop.create("fanout", "news");
    native.sub("news").unwrap();
    hop.publish("news", NONE, "bytes");
    hop.publish("news", NONE, "(a list)");
    assert_eq!([native.text(), native.text()], ["bytes", "(1:a4:list)"]);

    hop.publish("_meta", NONE, "forged");
    hop.error("reserved");
}
