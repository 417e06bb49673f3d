//! Large messages to a slow reader over TLS, whose last bytes must not stay in a buffer.

use std::thread;

use trefoil_proto::bus::CommandType::SubTopics;

use super::*;
use crate::amqp::client::Amqp;
use crate::harness::{eventually, eventually_eq, local};
use crate::hop::client::encode;
use crate::ports::MQTT_CONNECT;

/// Together, more than a connection's outbox holds.
const COUNT: usize = 24;
const FILLER_BYTES: usize = 900_000;
const END: &[u8] = b"<the end>";
const MQTT_SUBSCRIBE: &[u8] = b"\x82\x08\0\x01\0\x03big\0";

/// Sends the burst on another thread, and reads all of it through a small window.
fn carry(mut stream: Secured, mut publish: impl FnMut(&[u8]) + Send) {
    socket2::SockRef::from(&stream.sock)
        .set_recv_buffer_size(128 << 10)
        .unwrap();
    let body = [&vec![b'~'; FILLER_BYTES], END].concat();
    thread::scope(|scope| {
        scope.spawn(|| (0..COUNT).for_each(|_| publish(&body)));
        let (mut buffer, mut tail, mut total) = ([0; 16 << 10], Vec::<u8>::new(), 0);
        while total < COUNT * body.len() || !tail.windows(END.len()).any(|it| it == END) {
            let length = stream.read(&mut buffer).unwrap();
            assert_ne!(length, 0, "it ended after {total} bytes");
            total += length;
            tail.extend(&buffer[length.saturating_sub(256)..length]);
            tail.drain(..tail.len().saturating_sub(256));
        }
    });
}

/// Subscribes to `big` at one broker, and publishes at another, so that a link carries it too.
fn subscribed(subscribe: impl FnOnce(&Keys, &Server) -> Secured) {
    let (keys, network) = (Keys::new(), crate::harness::network_name());
    let flags = keys.tls(&keys.secret(&["--network", &network, "--hop", "0"]));
    let near = Server::broker(&flags);
    let far = Server::broker(&[&flags[..], &["-b", &near.address()]].concat());
    near.stderr.wait_for("linked to");
    let mut publisher = far.client("source");
    publisher.create("big", "Big").unwrap();
    let stream = subscribe(&keys, &near);
    eventually_eq(|| publisher.subscribers("big"), 1);
    carry(stream, |body| publisher.publish("big", body).unwrap());
}

fn sending(keys: &Keys, address: &str, words: &[&[u8]]) -> Secured {
    let mut stream = keys.dial(address, &[]).unwrap();
    exchange(&mut stream, &words.concat(), b"");
    stream
}

#[test]
fn native() {
    let command = Payload::Command(wire::command(SubTopics, [wire::topic("big")]));
    let words = [handshake(), wire::request(2, command)].concat();
    subscribed(|keys, broker| sending(keys, &broker.address(), &[&words]));
}

#[test]
fn mqtt() {
    subscribed(|keys, broker| sending(keys, &broker.address(), &[MQTT_CONNECT, MQTT_SUBSCRIBE]));
}

#[test]
fn websocket() {
    let upgrade = b"GET /mqtt HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\n\
        Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    subscribed(|keys, broker| {
        let mut stream = keys.dial(&broker.address(), &["http/1.1"]).unwrap();
        exchange(&mut stream, upgrade, b"\r\n\r\n");
        let packets = [MQTT_CONNECT, MQTT_SUBSCRIBE].concat();
        let head = [0x82, 0x80 | packets.len() as u8, 0, 0, 0, 0];
        exchange(&mut stream, &[&head[..], &packets].concat(), b"");
        stream
    });
}

#[test]
fn hop() {
    let words = encode(r#"(subscribe c "" "" c k) (post big (subscribe "" c in c k) "")"#);
    subscribed(|keys, broker| sending(keys, &local(hop_port(broker)), &[words.as_bytes()]));
}

#[test]
fn amqp() {
    let keys = Keys::new();
    let broker = Server::broker(&keys.tls(&[]));
    let mut publisher = Amqp::connect(&broker);
    publisher.queue("q");
    let method =
        |channel: u8, body: &[u8]| [&[1, 0, channel], &wire::frame(body)[..], &[0xce]].concat();
    let words: [&[u8]; 6] = [
        b"AMQP\0\0\x09\x01",
        &method(0, b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x04\0a\0b\0"),
        &method(0, b"\0\x0a\0\x1f\0\x01\0\x02\0\0\0\0"),
        &method(0, b"\0\x0a\0\x28\x01/\0\0"),
        &method(1, b"\0\x14\0\x0a\0"),
        // Basic.Consume, without acknowledgements.
        &method(1, b"\0\x3c\0\x14\0\0\x01q\0\x02\0\0\0\0"),
    ];
    let stream = sending(&keys, &broker.address(), &words);
    eventually("it consumes", || publisher.counts("q").1 == 1);
    carry(stream, |body| publisher.publish("", "q", body));
}
