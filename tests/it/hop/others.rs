//! Other protocols at the other end.

use trefoil_proto::bus::CommandType::PubTopics;

use super::client::encode;
use super::*;
use crate::amqp::client::Amqp;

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
