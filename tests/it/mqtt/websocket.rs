//! MQTT inside WebSocket messages.

use std::net::TcpStream;

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use super::client::{Mqtt, Version};
use crate::harness::{DEADLINE, Network};

#[track_caller]
fn expect(socket: &mut WebSocket<TcpStream>, expected: &[u8]) {
    let mut got = Vec::new();
    while got.len() < expected.len() {
        got.extend(socket.read().unwrap().into_data());
    }
    assert_eq!(got, expected);
}

#[test]
fn websocket_messages_are_read_as_one_byte_stream() {
    let network = Network::start(2);
    let url = format!("ws://{}/mqtt", network[0].address());
    let mut request = url.into_client_request().unwrap();
    (request.headers_mut()).insert("Sec-WebSocket-Protocol", "mqtt".parse().unwrap());
    let stream = TcpStream::connect(network[0].address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let (mut socket, _) = tungstenite::client(request, stream).unwrap();
    let mut other = Mqtt::new(&network[1], Version::V5);
    other.subscribe("up", 0);

    for piece in b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01a".chunks(1) {
        socket.send(Message::binary(piece)).unwrap();
    }
    expect(&mut socket, b"\x20\x02\0\0");
    let two = b"\x82\x09\0\x01\0\x04down\0\x30\x06\0\x02uphi";
    socket.send(Message::binary(&two[..])).unwrap();
    expect(&mut socket, b"\x90\x03\0\x01\0");
    assert_eq!(other.text(), "hi");
    other.publish("down", "ho", 0);
    expect(&mut socket, b"\x30\x08\0\x04downho");
}
