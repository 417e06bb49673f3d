//! Short ways to write the messages of `bus.proto`.

use bytes::Bytes;
use prost::Message;
use trefoil_proto::bus::request::Payload;
use trefoil_proto::bus::{Command, CommandType, Handshake, PubData, Request, Topic, Topics};

/// A valid Handshake that promises no heartbeat.
pub fn handshake(name: &str) -> Handshake {
    Handshake {
        proto_version: 1,
        client_version: "1.0.0".into(),
        peer_name: name.into(),
        ..Handshake::default()
    }
}

/// A Topic with only an id.
pub fn topic(id: &str) -> Topic {
    named(id, "")
}

/// A Topic with an id and a name.
pub fn named(id: &str, name: &str) -> Topic {
    Topic {
        id: id.into(),
        name: name.into(),
        ..Topic::default()
    }
}

/// A Command with no options.
pub fn command(kind: CommandType, topics: impl IntoIterator<Item = Topic>) -> Command {
    Command {
        cmd: kind.into(),
        topics: Some(Topics {
            topics: topics.into_iter().collect(),
            more: false,
        }),
        ..Command::default()
    }
}

/// A message with only data.
pub fn message(id: &str, data: impl AsRef<[u8]>) -> PubData {
    PubData {
        topic: Some(topic(id)),
        data: Bytes::copy_from_slice(data.as_ref()),
        ..PubData::default()
    }
}

/// The frame of one request.
pub fn request(id: u64, payload: Payload) -> Vec<u8> {
    let payload = Some(payload);
    frame(&Request { id, payload }.encode_to_vec())
}

/// Any bytes, with their length in front.
pub fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

/// The ids of these topics.
pub fn ids(topics: &[Topic]) -> Vec<String> {
    topics.iter().map(|topic| topic.id.clone()).collect()
}
