//! WebSocket as a transport, shown with MQTT.

use std::io::Write;
use std::net::TcpStream;

use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::HandshakeError;
use tokio_tungstenite::tungstenite::{self, Error, Message, WebSocket};

use crate::harness::{DEADLINE, Server, eventually};
use crate::ports::{MQTT_ACCEPTED, MQTT_CONNECT};

pub type Socket = WebSocket<TcpStream>;

/// Fails with the status of the refusal.
pub fn upgrade(broker: &Server, headers: &[(&'static str, &str)]) -> Result<Socket, u16> {
    let url = format!("ws://{}/mqtt", broker.address());
    let mut request = url.into_client_request().unwrap();
    for (name, value) in [("sec-websocket-protocol", "chat, mqtt")]
        .iter()
        .chain(headers)
    {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    let stream = TcpStream::connect(broker.address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    match tungstenite::client(request, stream) {
        Ok((socket, answer)) => {
            assert_eq!(answer.headers()["sec-websocket-protocol"], "mqtt");
            Ok(socket)
        }
        Err(HandshakeError::Failure(Error::Http(answer))) => Err(answer.status().as_u16()),
        Err(other) => panic!("{other}"),
    }
}

fn connect(broker: &Server) -> Socket {
    let mut socket = upgrade(broker, &[]).unwrap();
    socket.send(Message::binary(MQTT_CONNECT)).unwrap();
    assert_eq!(read(&mut socket, 4), MQTT_ACCEPTED);
    socket
}

pub fn read(socket: &mut Socket, length: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < length {
        match socket.read().unwrap() {
            Message::Binary(data) => bytes.extend(data),
            other => assert!(other.is_pong(), "{other:?}"),
        }
    }
    bytes
}

pub fn close_code(socket: &mut Socket) -> u16 {
    match socket.read().unwrap() {
        Message::Close(Some(close)) => close.code.into(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_boundaries_of_messages_mean_nothing() {
    let mut broker = Server::broker(&[]);
    let mut socket = upgrade(&broker, &[]).unwrap();
    for byte in MQTT_CONNECT {
        socket.send(Message::binary(vec![*byte])).unwrap();
        socket.send(Message::binary(Vec::new())).unwrap();
        socket.send(Message::Ping("there?".into())).unwrap();
    }
    assert_eq!(read(&mut socket, 4), MQTT_ACCEPTED);
    socket
        .send(Message::binary(&b"\x82\x06\0\x01\0\x01t\0"[..]))
        .unwrap();
    assert_eq!(read(&mut socket, 5), [0x90, 3, 0, 1, 0]);

    // The large one has a remaining length of 2^19.
    let large = (0..(1 << 19) - 3).map(|n: u32| n as u8);
    let mut packets = b"\x30\x04\0\x01tx".repeat(1000);
    packets.extend(b"\x30\x80\x80\x20\0\x01t".iter().copied().chain(large));
    for size in [1001, packets.len()] {
        for piece in packets.chunks(size) {
            socket.send(Message::binary(piece.to_vec())).unwrap();
        }
        assert!(read(&mut socket, packets.len()) == packets);
    }

    assert!(broker.terminate().success());
    assert_eq!(close_code(&mut socket), 1000);
}

#[test]
fn the_handshake_has_the_rules_of_rest_and_needs_the_subprotocol() {
    let broker = Server::broker(&["--allow-origin", "https://app.test"]);
    let own = format!("http://{}", broker.address());
    for (header, status) in [
        (("origin", "https://app.test"), None),
        (("origin", &own), None),
        (("origin", "https://other.test"), Some(403)),
        (("host", "other.test"), Some(403)),
        (("sec-websocket-protocol", "chat"), Some(400)),
        (("sec-websocket-key", "short"), Some(400)),
        (("sec-websocket-version", "8"), Some(426)),
    ] {
        assert_eq!(upgrade(&broker, &[header]).err(), status, "{header:?}");
    }
    assert_eq!(broker.http("GET /mqtt", "").status, 426);
}

#[test]
fn what_cannot_be_taken_is_answered_with_a_close_code() {
    let broker = Server::broker(&["--max-inbound-total", "256KiB"]);
    let huge = b"\x82\xff\0\0\0\x01\0\0\0\0mask".to_vec();
    let mut unfinished = b"\x82\xff\0\0\0\0\0\x10\0\0mask".to_vec();
    unfinished.resize(512 << 10, 0);
    let (text, unmasked) = (b"\x81\x81\0\0\0\0x".to_vec(), b"\x82\x01x".to_vec());
    let goodbye = b"\x88\x82\0\0\0\0\x03\xe9".to_vec();
    for (frame, code) in [
        (text, 1003),
        (unmasked, 1002),
        (huge, 1009),
        (unfinished, 1013),
        (goodbye, 1001),
    ] {
        let mut socket = connect(&broker);
        socket.get_mut().write_all(&frame).unwrap();
        assert_eq!(close_code(&mut socket), code);
    }
}

#[test]
fn an_upgraded_connection_keeps_its_seat_until_it_ends() {
    let broker = Server::broker(&["--max-connections", "1"]);
    let seated = connect(&broker);
    assert_eq!(upgrade(&broker, &[]).err(), Some(503));
    drop(seated);
    eventually("the seat is free", || upgrade(&broker, &[]).is_ok());
}
