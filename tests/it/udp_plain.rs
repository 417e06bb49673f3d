//! The broker's UDP port, as a client that sends bare frames sees it.

use std::collections::VecDeque;
use std::net::UdpSocket;

use bytes::BytesMut;
use prost::Message;
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{self, CommandType, ErrorCode, Handshake, Response, notice::Kind};
use trefoil_proto::frame;

use crate::harness::{DEADLINE, Server, eventually_eq, free_port, local, run, wire};

struct Plain {
    socket: UdpSocket,
    frames: VecDeque<Response>,
    /// Of the latest datagram.
    length: usize,
    seq: u64,
}

impl Plain {
    fn dial(address: &str) -> Self {
        let socket = UdpSocket::bind(local(0)).unwrap();
        socket.connect(address).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let (frames, length, seq) = (VecDeque::new(), 0, 0);
        Self {
            socket,
            frames,
            length,
            seq,
        }
    }

    fn connect(address: &str, timeout_ms: u32) -> Self {
        let mut client = Self::dial(address);
        let cookie = client.shake(padded()).cookie;
        let shakehand = client.shake(Handshake {
            cookie,
            timeout_ms,
            ..padded()
        });
        assert!(shakehand.client_id.is_some());
        client
    }

    fn shake(&mut self, handshake: Handshake) -> bus::Shakehand {
        match self.call(1, Ask::Handshake(handshake)) {
            Answer::Shakehand(shakehand) => shakehand,
            other => panic!("{other:?}"),
        }
    }

    fn send(&self, id: u64, ask: Ask) -> usize {
        self.socket.send(&wire::request(id, ask)).unwrap()
    }

    fn call(&mut self, id: u64, ask: Ask) -> Answer {
        self.send(id, ask);
        let response = self.next();
        assert_eq!(response.id, id, "{response:?}");
        response.payload.unwrap()
    }

    /// Checks the size of every datagram, and that a session's frames are counted without a gap.
    fn next(&mut self) -> Response {
        if self.frames.is_empty() {
            let mut datagram = BytesMut::zeroed(1 << 16);
            self.length = self.socket.recv(&mut datagram).unwrap();
            assert!(self.length < 1200);
            datagram.truncate(self.length);
            while !datagram.is_empty() {
                let body = frame::take(&mut datagram, 1200).unwrap().unwrap();
                self.frames.push_back(Response::decode(body).unwrap());
            }
        }
        let response = self.frames.pop_front().unwrap();
        self.seq = if response.seq == 0 { 0 } else { self.seq + 1 };
        assert_eq!(response.seq, self.seq);
        response
    }
}

fn padded() -> Handshake {
    let padding = vec![0; 64].into();
    Handshake {
        padding,
        ..wire::handshake("plain")
    }
}

fn on(kind: CommandType, id: &str) -> Ask {
    Ask::Command(wire::command(kind, [wire::topic(id)]))
}

fn code(answer: Answer) -> ErrorCode {
    match answer {
        Answer::Err(error) => error.code(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_unproved_address_gets_no_more_than_it_sent_and_no_session() {
    let broker = Server::broker(&[]);
    let mut client = Plain::dial(&broker.address());
    client.send(7, Ask::Handshake(wire::handshake("short")));
    client.send(0, Ask::Heartbeat(bus::Heartbeat {}));
    client.socket.send(&[0xff; 100]).unwrap();
    for ask in [
        Ask::Ping(bus::Ping {}),
        on(CommandType::SubTopics, &"x".repeat(99)),
    ] {
        let sent = client.send(8, ask);
        assert_eq!(
            code(client.next().payload.unwrap()),
            ErrorCode::UnknownClient
        );
        assert!(client.length <= sent);
    }
    let cookie = client.shake(padded()).cookie;
    assert!(client.length <= 64);

    let mut other = Plain::dial(&broker.address());
    let answer = other.shake(Handshake { cookie, ..padded() });
    assert!(answer.client_id.is_none() && !answer.cookie.is_empty());
    assert_eq!(
        code(other.call(2, on(CommandType::SubTopics, "abc"))),
        ErrorCode::UnknownClient
    );
}

#[test]
fn a_repeated_request_acts_once_and_gets_the_same_reply() {
    let broker = Server::broker(&[]);
    let mut client = Plain::dial(&broker.address());
    let handshake = Handshake {
        cookie: client.shake(padded()).cookie,
        ..padded()
    };
    let accepted = client.shake(handshake.clone());
    let created = client.call(2, on(CommandType::CreateTopics, "t1"));
    assert!(matches!(created, Answer::Topics(_)));
    assert_eq!(client.shake(handshake), accepted);
    assert_eq!(client.call(2, on(CommandType::CreateTopics, "t1")), created);
    assert_eq!(
        code(client.call(3, on(CommandType::CreateTopics, "t1"))),
        ErrorCode::TopicExists
    );

    let mut reader = broker.client("reader");
    reader.sub("t1").unwrap();
    for (id, text) in [(4, "one"), (4, "one"), (5, "two"), (4, "one")] {
        let answer = client.call(id, Ask::Data(wire::message("t1", text)));
        assert!(matches!(answer, Answer::Ack(_)));
    }
    client.send(0, Ask::Goodbye(bus::Goodbye {}));
    assert_eq!([reader.text(), reader.text()], ["one", "two"]);
    assert_eq!(reader.notice().kind(), Kind::PublisherGone);
}

#[test]
fn a_listing_comes_in_pages_and_an_overlong_name_is_cut() {
    let broker = Server::broker(&[]);
    let mut expected: Vec<_> = (0..500)
        .map(|number| format!("topic-{number:03}"))
        .collect();
    let mut owner = broker.client("owner");
    let all: Vec<_> = expected.iter().map(String::as_str).collect();
    owner.on(CommandType::CreateTopics, &all).unwrap();
    expected.push("z".repeat(255));
    owner.create(&expected[500], &"é".repeat(512)).unwrap();
    let mut client = Plain::connect(&broker.address(), 0);
    client.send(2, on(CommandType::GetAllTopics, ""));
    let mut listed = Vec::new();
    while let Some(Answer::Topics(page)) = client.next().payload {
        listed.extend(wire::ids(&page.topics));
        if !page.more {
            break;
        }
    }
    assert_eq!(listed, expected);
}

#[test]
fn what_cannot_fit_is_refused_or_missed() {
    let broker = Server::broker(&[]);
    let mut owner = broker.client("owner");
    owner.create("t1", "news").unwrap();
    let mut client = Plain::connect(&broker.address(), 0);
    for id in [0, 2] {
        let answer = client.call(id, Ask::Data(wire::message("t1", [0; 2000])));
        assert_eq!(code(answer), ErrorCode::LimitExceeded);
    }
    client.call(3, on(CommandType::SubTopics, "t1"));
    owner.publish("t1", [0; 2000]).unwrap();
    owner.publish("t1", "small").unwrap();
    let missed = |notice: &bus::Notice| (notice.kind(), notice.missed) == (Kind::Missed, 1);
    assert!(matches!(client.next().payload, Some(Answer::Notice(notice)) if missed(&notice)));
    assert!(matches!(client.next().payload, Some(Answer::Data(data)) if data.data == "small"));
}

#[test]
fn a_silent_client_gets_numbered_heartbeats_and_is_then_dropped() {
    let broker = Server::broker(&[]);
    let mut client = Plain::connect(&broker.address(), 1500);
    client.send(2, on(CommandType::CreateTopics, "t1"));
    let mut heartbeats = 0;
    let last = loop {
        match client.next().payload.unwrap() {
            Answer::Heartbeat(_) => heartbeats += 1,
            Answer::Topics(_) => {}
            last => break last,
        }
    };
    assert_eq!(code(last), ErrorCode::Unavailable);
    assert!(heartbeats > 0 && client.seq == 3 + heartbeats);
    let mut watcher = broker.client("watcher");
    eventually_eq(|| watcher.list().len(), 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_broker_on_every_interface_answers_from_the_address_that_was_asked() {
    let broker = Server::broker(&["--bind", "0.0.0.0"]);
    let mut client = Plain::connect(&format!("127.0.0.2:{}", broker.port()), 0);
    assert!(matches!(
        client.call(2, Ask::Ping(bus::Ping {})),
        Answer::Ack(_)
    ));
}

#[test]
fn a_taken_udp_port_is_named_in_one_line() {
    let port = free_port();
    let _holder = UdpSocket::bind(local(port)).unwrap();
    let finished = run("broker", &[&port.to_string()]);
    assert_eq!(finished.code, Some(1));
    assert_eq!(finished.stderr.len(), 1);
    assert!(finished.stderr[0].contains(&format!("{} (UDP)", local(port))));
}
