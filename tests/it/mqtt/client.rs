//! A blocking MQTT client that does only what it is told. It speaks either version, and shows both
//! as packets of version 5.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::num::NonZeroU16;

use bytes::{Bytes, BytesMut};
pub use rmqtt_codec::types::Publish;
use rmqtt_codec::v3;
pub use rmqtt_codec::v5::{self, Packet, QoS};
use tokio_util::codec::{Decoder, Encoder};

use crate::harness::{DEADLINE, Server};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V3,
    V5,
}

pub struct Mqtt {
    pub socket: TcpStream,
    version: Version,
    input: BytesMut,
    codecs: (v3::Codec, v5::Codec),
    last_id: u16,
}

/// A CONNECT with Clean Start and no keep-alive.
pub fn hello(client_id: &str) -> v5::Connect {
    v5::Connect {
        clean_start: true,
        client_id: client_id.into(),
        ..Default::default()
    }
}

pub fn will(topic: &str, text: &str) -> v5::LastWill {
    v5::LastWill {
        qos: QoS::AtMostOnce,
        retain: false,
        topic: topic.into(),
        message: Bytes::copy_from_slice(text.as_bytes()),
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    }
}

/// A PUBLISH that has yet to get its packet id.
pub fn message(topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> Publish {
    Publish {
        dup: false,
        retain: false,
        qos: qos.try_into().unwrap(),
        topic: topic.into(),
        packet_id: None,
        payload: Bytes::copy_from_slice(payload.as_ref()),
        properties: Some(Default::default()),
    }
}

pub fn at(qos: u8) -> v5::SubscriptionOptions {
    let qos = qos.try_into().unwrap();
    v5::SubscriptionOptions {
        qos,
        ..Default::default()
    }
}

impl Mqtt {
    pub fn dial(server: &Server, version: Version) -> Self {
        let socket = TcpStream::connect(server.address()).expect("the broker listens");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
        Self {
            socket,
            version,
            input: BytesMut::new(),
            codecs: Default::default(),
            last_id: 0,
        }
    }

    /// An accepted client with a clean session and an id that the broker picks.
    #[track_caller]
    pub fn new(server: &Server, version: Version) -> Self {
        Self::connect(server, version, hello("")).0
    }

    /// An accepted client, and its CONNACK.
    #[track_caller]
    pub fn connect(
        server: &Server,
        version: Version,
        hello: v5::Connect,
    ) -> (Self, v5::ConnectAck) {
        let mut client = Self::dial(server, version);
        let answer = client.shake(hello);
        assert_eq!(u8::from(answer.reason_code), 0, "{answer:?}");
        (client, answer)
    }

    #[track_caller]
    pub fn shake(&mut self, hello: v5::Connect) -> v5::ConnectAck {
        self.send(hello.into());
        match self.next() {
            Some(Packet::ConnectAck(answer)) => *answer,
            other => panic!("expected CONNACK, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).expect("the broker reads");
    }

    pub fn encode(&mut self, packet: Packet) -> BytesMut {
        let mut out = BytesMut::new();
        match self.version {
            Version::V3 => self.codecs.0.encode(to_v3(packet), &mut out).unwrap(),
            Version::V5 => self.codecs.1.encode(packet, &mut out).unwrap(),
        }
        out
    }

    #[track_caller]
    pub fn send(&mut self, packet: Packet) {
        let bytes = self.encode(packet);
        self.write(&bytes);
    }

    /// The next packet, or `None` once the broker has closed the connection.
    #[track_caller]
    pub fn next(&mut self) -> Option<Packet> {
        loop {
            let input = &mut self.input;
            let decoded = match self.version {
                Version::V3 => (self.codecs.0.decode(input).unwrap()).map(|it| to_v5(it.0)),
                Version::V5 => (self.codecs.1.decode(input).unwrap()).map(|it| it.0),
            };
            if decoded.is_some() {
                return decoded;
            }
            let mut piece = [0; 16 * 1024];
            match self.socket.read(&mut piece) {
                Ok(0) => return None,
                Ok(count) => input.extend_from_slice(&piece[..count]),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                Err(error) => panic!("no packet came: {error}"),
            }
        }
    }

    pub fn next_id(&mut self) -> NonZeroU16 {
        self.last_id = self.last_id % u16::MAX + 1;
        self.last_id.try_into().unwrap()
    }

    /// A PUBLISH with a packet id if it needs one.
    pub fn numbered(&mut self, mut message: Publish) -> BytesMut {
        if message.qos != QoS::AtMostOnce && message.packet_id.is_none() {
            message.packet_id = Some(self.next_id());
        }
        self.encode(message.into())
    }

    /// Sends a PUBLISH, and waits for nothing.
    #[track_caller]
    pub fn fire(&mut self, message: Publish) {
        let bytes = self.numbered(message);
        self.write(&bytes);
    }

    /// Takes a message through all the steps of its QoS, and answers with its reason code.
    #[track_caller]
    pub fn publish_with(&mut self, message: Publish) -> u8 {
        let qos = message.qos.value();
        self.fire(message);
        if qos == 0 {
            return 0;
        }
        let ack = match (qos, self.next()) {
            (1, Some(Packet::PublishAck(ack))) | (2, Some(Packet::PublishReceived(ack))) => ack,
            (_, other) => panic!("expected an acknowledgement, got {other:?}"),
        };
        if qos == 2 && u8::from(ack.reason_code) < 0x80 {
            self.send(Packet::PublishRelease(second(ack.packet_id)));
            let complete = Packet::PublishComplete(second(ack.packet_id));
            assert_eq!(self.next(), Some(complete));
        }
        ack.reason_code.into()
    }

    #[track_caller]
    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>, qos: u8) -> u8 {
        self.publish_with(message(topic, payload, qos))
    }

    /// Answers with SUBACK's codes. An `id` of 0 is none.
    #[track_caller]
    pub fn subscribe_with(&mut self, all: &[(&str, v5::SubscriptionOptions)], id: u32) -> Vec<u8> {
        let packet_id = self.next_id();
        self.send(Packet::Subscribe(v5::Subscribe {
            packet_id,
            id: id.try_into().ok(),
            user_properties: Vec::new(),
            topic_filters: all.iter().map(|&(text, how)| (text.into(), how)).collect(),
        }));
        match self.next() {
            Some(Packet::SubscribeAck(ack)) if ack.packet_id == packet_id => {
                ack.status.into_iter().map(u8::from).collect()
            }
            other => panic!("expected SUBACK, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, qos: u8) {
        assert_eq!(self.subscribe_with(&[(filter, at(qos))], 0), [qos]);
    }

    /// Answers with UNSUBACK's codes, of which version 3 has none.
    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> Vec<u8> {
        let packet_id = self.next_id();
        self.send(Packet::Unsubscribe(v5::Unsubscribe {
            packet_id,
            user_properties: Vec::new(),
            topic_filters: vec![filter.into()],
        }));
        match self.next() {
            Some(Packet::UnsubscribeAck(ack)) => ack.status.into_iter().map(u8::from).collect(),
            other => panic!("expected UNSUBACK, got {other:?}"),
        }
    }

    /// The next packet, which must be a PUBLISH. It is not acknowledged.
    #[track_caller]
    pub fn delivery(&mut self) -> Publish {
        match self.next() {
            Some(Packet::Publish(message)) => *message,
            other => panic!("expected PUBLISH, got {other:?}"),
        }
    }

    /// At QoS 2, PUBREL must be the next packet.
    #[track_caller]
    pub fn acknowledge(&mut self, message: &Publish) {
        match (message.qos, message.packet_id) {
            (QoS::AtLeastOnce, Some(id)) => self.send(Packet::PublishAck(first(id))),
            (_, Some(id)) => {
                self.send(Packet::PublishReceived(first(id)));
                assert_eq!(self.next(), Some(Packet::PublishRelease(second(id))));
                self.send(Packet::PublishComplete(second(id)));
            }
            (_, None) => {}
        }
    }

    /// The payload of the next message, which is acknowledged.
    #[track_caller]
    pub fn text(&mut self) -> String {
        let message = self.delivery();
        self.acknowledge(&message);
        String::from_utf8(message.payload.into()).expect("UTF-8")
    }

    /// Makes a round trip, in which nothing else may come.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(Packet::PingRequest);
        assert_eq!(self.next(), Some(Packet::PingResponse));
    }

    /// Says DISCONNECT, and waits until the broker has closed.
    #[track_caller]
    pub fn disconnect(mut self) {
        self.send(Packet::Disconnect(Default::default()));
        while self.next().is_some() {}
    }

    /// The broker must close now; in version 5, with this reason code.
    #[track_caller]
    pub fn expect_end(&mut self, code: u8) {
        if self.version == Version::V5 {
            match self.next() {
                Some(Packet::Disconnect(it)) => {
                    assert_eq!(u8::from(it.reason_code), code, "{it:?}")
                }
                other => panic!("expected DISCONNECT {code:#x}, got {other:?}"),
            }
        }
        assert_eq!(self.next(), None);
    }
}

/// The content of a PUBACK or PUBREC that accepts.
pub fn first(packet_id: NonZeroU16) -> v5::PublishAck {
    v5::PublishAck {
        packet_id,
        ..Default::default()
    }
}

/// Likewise for PUBREL and PUBCOMP.
pub fn second(packet_id: NonZeroU16) -> v5::PublishAck2 {
    v5::PublishAck2 {
        packet_id,
        ..Default::default()
    }
}

fn to_v3(packet: Packet) -> v3::Packet {
    use v3::Packet as Old;
    match packet {
        Packet::Connect(it) => Old::from(v3::Connect {
            clean_session: it.clean_start,
            keep_alive: it.keep_alive,
            last_will: it.last_will.map(|will| v3::LastWill {
                qos: will.qos,
                retain: will.retain,
                topic: will.topic,
                message: will.message,
            }),
            client_id: it.client_id,
            username: it.username,
            password: it.password,
            ..Default::default()
        }),
        Packet::Publish(it) => Old::Publish(it),
        Packet::PublishAck(v5::PublishAck { packet_id, .. }) => Old::PublishAck { packet_id },
        Packet::PublishReceived(v5::PublishAck { packet_id, .. }) => {
            Old::PublishReceived { packet_id }
        }
        Packet::PublishRelease(v5::PublishAck2 { packet_id, .. }) => {
            Old::PublishRelease { packet_id }
        }
        Packet::PublishComplete(v5::PublishAck2 { packet_id, .. }) => {
            Old::PublishComplete { packet_id }
        }
        Packet::Subscribe(it) => Old::Subscribe {
            packet_id: it.packet_id,
            topic_filters: (it
                .topic_filters
                .into_iter()
                .map(|(text, how)| (text, how.qos)))
            .collect(),
        },
        Packet::Unsubscribe(it) => Old::Unsubscribe {
            packet_id: it.packet_id,
            topic_filters: it.topic_filters,
        },
        Packet::PingRequest => Old::PingRequest,
        Packet::Disconnect(_) => Old::Disconnect,
        other => panic!("a client of version 3 cannot send {other:?}"),
    }
}

fn to_v5(packet: v3::Packet) -> Packet {
    use v3::Packet as Old;
    let code = |code| match code {
        v3::SubscribeReturnCode::Success(qos) => qos.value().try_into().unwrap(),
        v3::SubscribeReturnCode::Failure => v5::SubscribeAckReason::UnspecifiedError,
    };
    match packet {
        Old::ConnectAck(it) => Packet::from(v5::ConnectAck {
            session_present: it.session_present,
            reason_code: [0, 0x84, 0x85, 0x88, 0x86, 0x87][usize::from(u8::from(it.return_code))]
                .try_into()
                .unwrap(),
            ..Default::default()
        }),
        Old::Publish(it) => Packet::Publish(it),
        Old::PublishAck { packet_id } => Packet::PublishAck(first(packet_id)),
        Old::PublishReceived { packet_id } => Packet::PublishReceived(first(packet_id)),
        Old::PublishRelease { packet_id } => Packet::PublishRelease(second(packet_id)),
        Old::PublishComplete { packet_id } => Packet::PublishComplete(second(packet_id)),
        Old::SubscribeAck { packet_id, status } => Packet::SubscribeAck(v5::SubscribeAck {
            packet_id,
            properties: Vec::new(),
            reason_string: None,
            status: status.into_iter().map(code).collect(),
        }),
        Old::UnsubscribeAck { packet_id } => Packet::UnsubscribeAck(v5::UnsubscribeAck {
            packet_id,
            properties: Vec::new(),
            reason_string: None,
            status: Vec::new(),
        }),
        Old::PingResponse => Packet::PingResponse,
        other => panic!("a broker must not send {other:?}"),
    }
}
