//! Well-formed frames of the client protocol, as bodies, for mutations to start from.

use bytes::Bytes;
use prost::Message;
use trefoil_proto::PROTO_VERSION;
use trefoil_proto::bus::{self, CommandType, request, response};

/// The session of every sample segment.
pub const UDP_SESSION: u32 = 7;

/// Each body behind its length.
pub fn framed(bodies: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let frame = |body: Vec<u8>| [&(body.len() as u32).to_be_bytes()[..], &body].concat();
    bodies.into_iter().flat_map(frame).collect()
}

/// A client's first frame.
pub fn handshake() -> Vec<u8> {
    let handshake = bus::Handshake {
        proto_version: PROTO_VERSION,
        client_version: "1".into(),
        peer_name: "alice".into(),
        timeout_ms: 60_000,
        instance: "one".into(),
        ..Default::default()
    };
    ask(0, request::Payload::Handshake(handshake))
}

/// A broker's first frame.
pub fn shakehand() -> Vec<u8> {
    let shakehand = bus::Shakehand {
        proto_version: PROTO_VERSION,
        client_id: Some(1),
        brokers: vec!["127.0.0.1:1".into()],
        max_data_bytes: 1024,
        window_bytes: 4096,
        ..Default::default()
    };
    answer(0, response::Payload::Shakehand(shakehand))
}

/// A message on `id`, with every option.
pub fn publish(id: &str) -> Vec<u8> {
    let data = bus::PubData {
        topic: Some(bus::Topic {
            id: id.into(),
            ..Default::default()
        }),
        data: "hello".into(),
        key: "k".into(),
        headers: headers(),
        undeclared: id.contains('/'),
        require_subscriber: true,
    };
    ask(100, request::Payload::Data(data))
}

/// The whole lives of an owned, an open and a memory topic.
pub fn conversations() -> [Vec<Vec<u8>>; 3] {
    use CommandType::*;
    let plain = bus::Command::default;
    let command = |kind: CommandType, id: &str, options: bus::Command| {
        let topics = vec![bus::Topic {
            id: id.into(),
            ..Default::default()
        }];
        let topics = Some(bus::Topics {
            topics,
            more: false,
        });
        ask(
            kind as u64,
            request::Payload::Command(bus::Command {
                cmd: kind.into(),
                topics,
                ..options
            }),
        )
    };
    let memory = Some(bus::MemoryLimits {
        retention_ms: 1000,
        max_bytes: 4096,
    });
    [
        vec![
            command(
                CreateTopics,
                "t1",
                bus::Command {
                    watch_subscribers: true,
                    ..plain()
                },
            ),
            command(SubTopics, "t1", plain()),
            publish("t1"),
            command(GetTopics, "t1", plain()),
            command(GetMetrics, "t1", plain()),
            command(DeleteTopics, "t1", plain()),
            ask(101, request::Payload::Ping(bus::Ping {})),
        ],
        vec![
            command(PubTopics, "a/b", plain()),
            command(
                SubTopics,
                "a/+",
                bus::Command {
                    group: "g".into(),
                    key_filter: Some("k".into()),
                    ..plain()
                },
            ),
            command(
                SubTopics,
                "#",
                bus::Command {
                    wait: true,
                    lossy: true,
                    ..plain()
                },
            ),
            publish("a/b"),
            command(GetSubscriptions, "#", plain()),
            command(UnsubTopics, "a/+", plain()),
            command(UnpubTopics, "a/b", plain()),
            ask(0, request::Payload::Heartbeat(bus::Heartbeat {})),
        ],
        vec![
            command(PubTopics, "m", bus::Command { memory, ..plain() }),
            publish("m"),
            command(
                SubTopics,
                "m",
                bus::Command {
                    from_oldest: true,
                    ..plain()
                },
            ),
            command(GetAllTopics, "m", plain()),
            command(DeleteTopics, "m", plain()),
            ask(0, request::Payload::Goodbye(bus::Goodbye {})),
        ],
    ]
}

/// A delivered message.
pub fn delivery() -> Vec<u8> {
    let data = bus::SubData {
        topic: Some(bus::Topic {
            id: "t1".into(),
            name: "News".into(),
            ..Default::default()
        }),
        update_num: 1,
        timestamp: 1,
        data: "hello".into(),
        key: "k".into(),
        publisher: "alice".into(),
        headers: headers(),
    };
    answer(0, response::Payload::Data(data))
}

/// Every kind of frame that follows a broker's first. The answers are to the requests 1 to 4.
pub fn responses() -> Vec<Vec<u8>> {
    use response::Payload;
    let topic = bus::Topic {
        durable: None,
        id: "t1".into(),
        name: "News".into(),
        publisher: "alice".into(),
        subscribers: 1,
        owner: 1,
        memory: Some(bus::MemoryLimits {
            retention_ms: 1,
            max_bytes: 1,
        }),
    };
    let page = |more| {
        Payload::Topics(bus::Topics {
            topics: vec![topic.clone()],
            more,
        })
    };
    let notice = |kind: bus::notice::Kind, ends_subscription| {
        let topic = Some(topic.clone());
        Payload::Notice(bus::Notice {
            kind: kind.into(),
            topic,
            missed: 1,
            ends_subscription,
            may_return: true,
        })
    };
    let error = Payload::Err(bus::Error {
        code: bus::ErrorCode::TopicExists.into(),
        description: "no".into(),
    });
    let all = vec![bus::Metric {
        name: "drops".into(),
        value: 1.0,
    }];
    vec![
        answer(1, page(true)),
        answer(1, page(false)),
        delivery(),
        answer(2, Payload::Metrics(bus::Metrics { all })),
        answer(0, notice(bus::notice::Kind::Missed, false)),
        answer(3, error),
        answer(0, notice(bus::notice::Kind::BrokerLost, true)),
        answer(4, Payload::Ack(bus::Ack::default())),
        answer(0, Payload::Heartbeat(bus::Heartbeat {})),
    ]
}

/// A `stream` of frames in segments, each with a receipt.
pub fn segments(stream: &[u8]) -> Vec<Vec<u8>> {
    let segment = |(frames, number): (&[u8], u64)| {
        let segment = Some(bus::Segment {
            session: UDP_SESSION,
            number,
            frames: Bytes::copy_from_slice(frames),
            last: false,
            replaced: 1,
            stamp: 1,
            expected: number,
            held: 2,
            room: 64,
            echo: 1,
            missed: 1,
        });
        bus::SegmentFrame { segment }.encode_to_vec()
    };
    stream.chunks(50).zip(1..).map(segment).collect()
}

fn headers() -> Option<bus::Headers> {
    let all = vec![bus::Header {
        name: "unit".into(),
        value: "K".into(),
    }];
    Some(bus::Headers { all })
}

fn ask(id: u64, payload: request::Payload) -> Vec<u8> {
    bus::Request {
        id,
        payload: Some(payload),
    }
    .encode_to_vec()
}

fn answer(id: u64, payload: response::Payload) -> Vec<u8> {
    bus::Response {
        id,
        seq: 0,
        payload: Some(payload),
    }
    .encode_to_vec()
}
