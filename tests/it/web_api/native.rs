//! The native protocol at `/ws`.

use std::net::TcpStream;

use bytes::{Buf, BytesMut};
use prost::Message as _;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::HandshakeError;
use tokio_tungstenite::tungstenite::{self, Error, Message, WebSocket};
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{CommandType, Response};

use crate::harness::{DEADLINE, Network, Server, wire};

struct Page {
    socket: WebSocket<TcpStream>,
    subprotocol: Option<String>,
    unread: BytesMut,
}

impl Page {
    /// Fails with the status of the refusal.
    fn open(broker: &Server, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let url = format!("ws://{}/ws", broker.address());
        let mut request = url.into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let stream = TcpStream::connect(broker.address()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        match tungstenite::client(request, stream) {
            Ok((socket, answer)) => Ok(Self {
                socket,
                subprotocol: (answer.headers().get("sec-websocket-protocol"))
                    .map(|name| name.to_str().unwrap().to_owned()),
                unread: BytesMut::new(),
            }),
            Err(HandshakeError::Failure(Error::Http(answer))) => Err(answer.status().as_u16()),
            Err(other) => panic!("{other}"),
        }
    }

    /// Sends its two frames in pieces that fit neither.
    fn subscribed(broker: &Server, id: &str) -> Self {
        let mut page = Self::open(broker, &[]).unwrap();
        let subscribe = wire::command(CommandType::SubTopics, [wire::topic(id)]);
        let frames = [
            wire::request(1, Ask::Handshake(wire::handshake("page"))),
            wire::request(2, Ask::Command(subscribe)),
        ];
        for piece in frames.concat().chunks(7) {
            page.socket.send(Message::binary(piece.to_vec())).unwrap();
        }
        assert!(matches!(page.next(), Answer::Shakehand(it) if it.error.is_none()));
        assert!(matches!(page.next(), Answer::Topics(_)));
        page
    }

    fn take(&mut self, length: usize) -> BytesMut {
        while self.unread.len() < length {
            match self.socket.read().unwrap() {
                Message::Binary(data) => self.unread.extend_from_slice(&data),
                other => panic!("{other:?}"),
            }
        }
        self.unread.split_to(length)
    }

    fn next(&mut self) -> Answer {
        let length = self.take(4).get_u32() as usize;
        match Response::decode(self.take(length)).unwrap().payload {
            Some(Answer::Heartbeat(_)) => self.next(),
            payload => payload.unwrap(),
        }
    }
}

#[test]
fn a_page_talks_with_a_client_of_another_broker() {
    let network = Network::start(2);
    let mut other = network[1].client("other");
    other.on(CommandType::PubTopics, &["down"]).unwrap();
    other.sub("up/#").unwrap();
    let mut page = Page::subscribed(&network[0], "down");

    let large: Vec<_> = (0..300_000).map(|n: u32| n as u8).collect();
    other.publish("down", &large).unwrap();
    assert!(matches!(page.next(), Answer::Data(it) if it.data == large));

    let create = wire::command(CommandType::CreateTopics, [wire::named("up/1", "Up")]);
    let frames = [
        wire::request(3, Ask::Command(create)),
        wire::request(0, Ask::Data(wire::message("up/1", "hi"))),
    ];
    page.socket.send(Message::binary(frames.concat())).unwrap();
    assert_eq!(other.text(), "hi");
}

#[test]
fn the_subprotocol_is_optional_and_the_origin_is_checked() {
    let broker = Server::broker(&["--allow-origin", "https://app.test"]);
    let chosen = |headers: &[_]| Page::open(&broker, headers).map(|page| page.subprotocol);
    let offer = |names| chosen(&[("sec-websocket-protocol", names)]);
    assert_eq!(chosen(&[]), Ok(None));
    assert_eq!(offer("chat, trefoil"), Ok(Some("trefoil".into())));
    assert_eq!(offer("chat"), Err(400));
    assert_eq!(offer("mqtt"), Ok(Some("mqtt".into())));
    assert_eq!(chosen(&[("origin", "https://app.test")]), Ok(None));
    assert_eq!(chosen(&[("origin", "https://other.test")]), Err(403));
    assert_eq!(broker.http("GET /ws", "").status, 426);
}

#[test]
fn a_page_that_does_not_read_is_told_how_many_it_missed() {
    const COUNT: u64 = 600;
    let broker = Server::broker(&["--max-outbound", "256KiB"]);
    let mut publisher = broker.client("publisher");
    publisher.create("t", "t").unwrap();
    let mut page = Page::subscribed(&broker, "t");
    for _ in 0..COUNT {
        publisher.publish("t", [0; 50_000]).unwrap();
    }
    let (mut got, mut missed) = (0, 0);
    while got + missed < COUNT {
        match page.next() {
            Answer::Data(_) => got += 1,
            Answer::Notice(notice) => missed += notice.missed,
            other => panic!("{other:?}"),
        }
    }
    assert!(missed > 0 && got + missed == COUNT, "{got} + {missed}");
}
