//! QoS 2 when the publisher's broker dies before it has stored the packet id.

use super::super::client::{Mqtt, Publish, at, message};
use super::{anonymous, join, put, reader, returning};
use crate::harness::Network;

fn numbered(packet_id: u16, text: &str, dup: bool) -> Publish {
    Publish {
        packet_id: packet_id.try_into().ok(),
        dup,
        ..message("to", text, 2)
    }
}

/// The next message has this text, and no other waits behind it.
#[track_caller]
fn expect(client: &mut Mqtt, text: &str) {
    assert_eq!(client.text(), text);
    client.ping();
}

#[test]
fn a_resend_is_dropped_by_those_who_had_it_and_a_reused_id_is_not() {
    let mut network = Network::start(3);
    let mut device = join(&network[0], returning("device"), false);
    let mut moving = join(&network[0], returning("moving"), false);
    let mut away = join(&network[1], returning("away"), false);
    let mut live = anonymous(&network[1]);
    for client in [&mut moving, &mut away, &mut live] {
        client.subscribe("to", 2);
    }
    away.disconnect();
    moving.subscribe("more", 0);
    let mut witness = reader(&network[2], "to");
    // It joins last, so it leads no stored topic.
    let slow = network.join();
    network.wait_for_mesh();
    let _unconfirming = reader(&network[slow], "to");
    put(&mut device, numbered(1, "same", false));
    expect(&mut moving, "same");
    expect(&mut live, "same");

    // The id is stored only once every subscriber's broker has confirmed, and this one cannot.
    network[slow].freeze();
    device.fire(numbered(2, "once", false));
    expect(&mut moving, "once");
    expect(&mut live, "once");
    assert_eq!([witness.text(), witness.text()], ["same", "once"]);
    // A new identifier is stored together with the acknowledgements, and waits for no peer.
    moving.subscribe_with(&[("more", at(0))], 7);
    network[0].kill();
    network[slow].thaw();

    let mut late = anonymous(&network[2]);
    late.subscribe("to", 2);
    let mut moving = join(&network[2], returning("moving"), true);
    let mut device = join(&network[1], returning("device"), true);
    put(&mut device, numbered(2, "once", true));
    assert_eq!(witness.text(), "once", "the kill has missed the window");
    expect(&mut late, "once");
    // Other messages, although their ids and payloads have been seen.
    let later = [(1, "same", true), (2, "once", true), (3, "end", false)];
    for (packet_id, text, dup) in later {
        put(&mut device, numbered(packet_id, text, dup));
        for client in [&mut moving, &mut live, &mut late] {
            expect(client, text);
        }
    }
    let mut away = join(&network[2], returning("away"), true);
    let texts = [(); 5].map(|()| away.delivery().payload);
    assert_eq!(texts, ["same", "once", "same", "once", "end"]);
}
