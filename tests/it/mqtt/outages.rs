//! Subscribers that have no way to be told of a loss, when the network splits.

use trefoil_proto::bus::notice::Kind;

use super::client::{Mqtt, Version};
use crate::amqp::client::Amqp;
use crate::harness::{Network, Proxy};

#[test]
fn a_split_disconnects_those_who_missed_acknowledged_messages_and_no_others() {
    let network = Network::proxied(2);
    let reader = |filter, version| {
        let mut client = Mqtt::new(&network[1], version);
        client.subscribe(filter, 1);
        client
    };
    let (mut fed, mut unfed) = (reader("fed", Version::V5), reader("new/#", Version::V3));
    let (mut idle, mut casual) = (reader("idle", Version::V5), reader("casual", Version::V5));
    let mut native = network[1].client("native");
    native.sub("new/#").unwrap();
    let [mut bereft, mut worker] = ["new.a", "idle"].map(|key| {
        let mut client = Amqp::connect(&network[1]);
        client.queue(key);
        client.bind(key, "amq.topic", key);
        client.consume(key, false);
        client
    });
    let mut unattended = Amqp::connect(&network[1]);
    unattended.queue("unattended");
    unattended.bind("unattended", "amq.topic", "new.a");
    let mut writer = Mqtt::new(&network[0], Version::V3);
    writer.publish("fed", "before", 1);
    assert_eq!(fed.text(), "before");
    let mut confirmed = Amqp::connect(&network[0]);
    confirmed.select_confirms();
    Amqp::connect(&network[1]).queue("far");

    network.proxies.iter().for_each(Proxy::blackhole);
    confirmed.publish("", "far", "unreachable");
    assert_eq!(confirmed.confirm(), (1, false));
    confirmed.publish("", "far", "still unreachable");
    assert_eq!(confirmed.confirm(), (2, false));
    fed.expect_end(0x80);
    assert_eq!(native.notice().kind(), Kind::Missed);
    let mut late = reader("new/a", Version::V5);
    writer.publish("casual", "lost", 0);
    // Messages that arrive together count as of the highest QoS among them.
    writer.ping();
    writer.publish("new/a", "lost", 1);

    network.proxies.iter().for_each(Proxy::heal);
    unfed.expect_end(0x80);
    late.expect_end(0x80);
    assert_eq!(bereft.reply().unwrap_err().code, 320);
    unattended.consume("unattended", false);
    assert_eq!(unattended.reply().unwrap_err().code, 320);
    network.wait_for_mesh();
    for (topic, client) in [("idle", &mut idle), ("casual", &mut casual)] {
        writer.publish(topic, "after", 1);
        assert_eq!(client.text(), "after");
    }
    assert_eq!(worker.letter().text(), "after");
}
