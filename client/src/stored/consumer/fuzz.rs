//! A consumer of each kind, and a broker that says anything.

use bytes::BytesMut;
use prost::Message;
use tokio::time::Instant;
use trefoil_fuzz::{Shape, samples};
use trefoil_proto::bus::{self, response::Payload, stored_response::Answer};
use trefoil_proto::frame;

use super::{ConsumerOptions, GroupClient, Guarantee, Repeats};
use crate::Error;
use crate::connection::ClientMachine;

/// Answers how many messages the program was given.
fn converse(options: ConsumerOptions, mut script: &[u8]) -> usize {
    let (mut member, now, mut given) = (GroupClient::new(options), Instant::now(), 0);
    while let Ok(Some(body)) = frame::peek(script, usize::MAX) {
        script = &script[frame::PREFIX_BYTES + body.len()..];
        member.fill(&mut BytesMut::new(), now);
        let bus::Response { id, payload, .. } = bus::Response::decode(body).unwrap_or_default();
        let reply = match payload {
            Some(Payload::Stored(response)) => Ok(response.answer),
            Some(Payload::Err(error)) => Err(Error::refused(error)),
            _ => Ok(None),
        };
        member.receive(id, reply, now);
        while let Some(Ok(_) | Err(Error::Gap(_))) = member.next(|| ()) {
            given += 1;
        }
    }
    member.close();
    member.disconnected(&Error::Closed);
    assert!(member.is_done());
    given
}

#[test]
fn fuzz_pages() {
    let consumer = || "c".to_owned();
    let record = |offset| bus::Record {
        offset,
        data: "x".into(),
        ..Default::default()
    };
    let page = bus::Page {
        records: vec![record(4), record(5)],
        gaps: vec![bus::Gap {
            partition: 0,
            asked: 1,
            earliest: 4,
            latest: 6,
        }],
        next: vec![bus::Position {
            partition: 0,
            offset: 6,
        }],
        consumer: consumer(),
        ended: None,
    };
    let answers = [
        (
            1,
            Answer::Joined(bus::Joined {
                consumer: consumer(),
                settings: None,
            }),
        ),
        (0, Answer::Page(page)),
        (3, Answer::Committed(bus::Committed::default())),
    ];
    let responses = answers.map(|(id, answer)| bus::Response {
        id,
        payload: Some(Payload::Stored(bus::StoredResponse {
            answer: Some(answer),
        })),
        seq: 0,
    });
    let sample = samples::framed(responses.iter().map(Message::encode_to_vec));
    let alone = ConsumerOptions::new("t").guarantee(Guarantee::EffectivelyOnce(Repeats::ById));
    let member = ConsumerOptions::new("t").group("g");
    let kinds = [
        alone,
        member.clone(),
        member.guarantee(Guarantee::AtMostOnce),
    ];
    assert_eq!(kinds.clone().map(|kind| converse(kind, &sample)), [3; 3]);
    trefoil_fuzz::run(Shape::Frames, &[sample], |script| {
        let given = kinds.clone().map(|kind| converse(kind, script));
        assert!(given.iter().all(|given| *given <= script.len()));
        given != [0; 3]
    });
}
