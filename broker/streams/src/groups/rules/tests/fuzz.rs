//! Damaged requests and answers from other brokers.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use trefoil_fuzz::Shape;
use trefoil_log::codec::{WireReader, WireWriter};
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};

use super::rig::{Rig, SECOND, queue};
use crate::groups::rules::GroupAnswer;
use crate::groups::{Settlement, about_member, wire};

fn busy_queue() -> Rig {
    let mut rig = Rig::new(&[9, 9], queue(Some(SECOND), Some(2)));
    rig.join("a", None);
    rig.poll("a", 3);
    rig
}

#[test]
fn fuzz_group_requests() {
    let mut rig = busy_queue();
    let settlement = Settlement {
        done: vec![(1, 0..1)],
        retry: vec![(1, 1..2)],
        reject: vec![(1, 2..3)],
    };
    let all = wire::positions(&[(0, 4)]);
    let samples = [
        rig.joining("b", Some(SECOND)),
        about_member("a", Action::Poll(rig.polling("a", 4, SECOND))),
        rig.settling("a", settlement),
        rig.about("h", Action::Reset(pb::Positions { all })),
        rig.about("h", Action::Delete(pb::Nothing {})),
    ];
    let samples = samples.map(|request| request.encode_to_vec());
    trefoil_fuzz::run(Shape::Message, &samples, |input| {
        let Ok(request) = Request::decode(input) else {
            return false;
        };
        let mut rig = busy_queue();
        rig.send(request);
        rig.pass(SECOND);
        let members = rig.holdings();
        rig.change_home();
        assert_eq!(rig.holdings(), members);
        true
    });
}

#[test]
fn fuzz_group_answers() {
    let mut rig = busy_queue();
    let poll = rig.start_poll("a", 7, Duration::ZERO);
    let reading = rig.answer(poll).unwrap();
    let samples = [reading.unwrap(), GroupAnswer::Statuses(vec![rig.status()])];
    let encode = |answer: GroupAnswer| WireWriter::default().put(&answer).join();
    trefoil_fuzz::run(Shape::Raw, &samples.map(encode), |input| {
        let decode = |bytes: &[u8]| WireReader::new(Bytes::copy_from_slice(bytes)).last();
        let encoded = decode(input).map(encode);
        assert_eq!(encoded.as_deref().and_then(decode).map(encode), encoded);
        encoded.is_some()
    });
}
