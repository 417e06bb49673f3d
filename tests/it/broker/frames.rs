//! The handshake, and frames that are malformed, too large or out of turn.

use trefoil_proto::bus::request::Payload;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{Command, ErrorCode, Ping};

use super::{owner, refusal, subscriber};
use crate::harness::{Network, RawClient, Server, grpc, wire};

const MIB: usize = 1 << 20;

#[test]
fn an_accepted_client_learns_its_id_the_limits_and_the_brokers() {
    let network = Network::start(3);
    let shake = || RawClient::dial(&network[1].address()).shake(wire::handshake("bob"));
    let mut answer = shake();
    assert_eq!((answer.proto_version, answer.error), (1, None));
    assert_eq!(answer.server_version, env!("CARGO_PKG_VERSION"));
    assert_ne!(answer.client_id.unwrap(), shake().client_id.unwrap());
    assert_eq!(answer.max_data_bytes as usize, 16 * MIB);
    assert!(answer.window_bytes > 0);
    answer.brokers.sort();
    let mut addresses = [0, 1, 2].map(|at| network[at].address());
    addresses.sort();
    assert_eq!(answer.brokers, addresses);
}

#[test]
fn a_handshake_with_a_bad_version_is_refused_and_closed() {
    let broker = Server::broker(&[]);
    let (mut future, mut nameless) = (wire::handshake("bob"), wire::handshake("bob"));
    future.proto_version = 2;
    nameless.client_version.clear();
    for (handshake, code) in [
        (future, ErrorCode::BadProtoVersion),
        (nameless, ErrorCode::BadPeerVersion),
    ] {
        let mut client = RawClient::dial(&broker.address());
        let answer = client.shake(handshake);
        assert_eq!(
            (answer.client_id, answer.error.unwrap().code()),
            (None, code)
        );
        assert_eq!(client.frame(), None);
    }
}

#[test]
fn a_bad_first_frame_gets_an_error_and_is_closed() {
    let broker = Server::broker(&[]);
    let ping = wire::request(1, Payload::Ping(Ping {}));
    for (bytes, code, cause) in [
        (ping, ErrorCode::BadRequest, "Handshake"),
        (wire::frame(&[]), ErrorCode::BadRequest, "Handshake"),
        (wire::frame(&[0xff; 9]), ErrorCode::BadRequest, "frame"),
        // The byte after the length tells it from a Kafka request.
        (vec![0, 0, 0x10, 1, 8], ErrorCode::LimitExceeded, "4097"),
    ] {
        let mut client = RawClient::dial(&broker.address());
        client.write(&bytes);
        let error = client.last_error();
        assert_eq!(error.code(), code);
        assert!(error.description.contains(cause), "{error:?}");
    }
}

#[test]
fn an_unreadable_frame_ends_only_its_own_connection_after_the_good_ones_before_it() {
    let broker = Server::broker(&[]);
    let mut bystander = owner(&broker, "calm");
    let publish_cut_short = wire::frame(&[0x1a, 0x05, 0x12, 0x7f, 1, 2, 3]);
    for (id, bytes, code) in [
        ("garbage", wire::frame(&[0xff; 9]), ErrorCode::BadRequest),
        ("short", publish_cut_short, ErrorCode::BadRequest),
        ("huge", vec![0xff; 4], ErrorCode::LimitExceeded),
    ] {
        let mut alice = owner(&broker, id);
        let mut bob = subscriber(&broker, id);
        let good = wire::request(0, Payload::Data(wire::message(id, "good")));
        alice.write(&[good, bytes].concat());
        assert_eq!(alice.last_error().code(), code, "{id}");
        assert_eq!(bob.text(), "good");
        bystander.publish("calm", "still here").unwrap();
    }
}

#[test]
fn an_unknown_or_misplaced_request_is_refused_and_the_connection_stays() {
    let broker = Server::broker(&[]);
    let mut client = broker.client("bob");
    let command = |cmd| {
        Payload::Command(Command {
            cmd,
            ..Command::default()
        })
    };
    let only_field_14_and_id_7 = wire::frame(&[0x72, 0, 0x78, 7]);
    for bytes in [
        only_field_14_and_id_7,
        wire::request(7, command(0)),
        wire::request(7, command(999)),
        wire::request(7, Payload::Handshake(wire::handshake("again"))),
    ] {
        client.write(&bytes);
        let answer = client.reply(7);
        let refused = matches!(&answer, Answer::Err(at) if at.code() == ErrorCode::BadRequest);
        assert!(refused, "{answer:?}");
        client.assert_quiet();
    }
}

#[test]
fn frames_may_arrive_a_byte_at_a_time_or_behind_the_handshake() {
    let broker = Server::broker(&[]);
    let handshake = wire::request(1, Payload::Handshake(wire::handshake("bob")));
    let bytes = [handshake, wire::request(2, Payload::Ping(Ping {}))].concat();
    for piece in [1, bytes.len()] {
        let mut client = RawClient::dial(&broker.address());
        bytes.chunks(piece).for_each(|piece| client.write(piece));
        assert!(matches!(client.reply(1), Answer::Shakehand(at) if at.error.is_none()));
        assert!(matches!(client.reply(2), Answer::Ack(_)));
    }
}

fn a_message_may_be_as_large_as(limit: usize, args: &[&str]) {
    let network = Network::with_args(2, args);
    let mut alice = owner(&network[0], "t");
    let mut bob = subscriber(&network[1], "t");
    let too_large = alice.publish("t", vec![1; limit + 1]);
    let description = too_large.clone().unwrap_err().description;
    assert!(description.contains(&limit.to_string()), "{description}");
    assert_eq!(refusal(too_large), ErrorCode::LimitExceeded);
    alice.publish("t", vec![2; limit]).unwrap();
    assert!(bob.message().data == vec![2; limit]);
    // The length alone is enough for a refusal.
    alice.write(&(limit as u32 + 64 * 1024 + 1).to_be_bytes());
    assert_eq!(alice.last_error().code(), ErrorCode::LimitExceeded);
}

#[test]
fn a_message_has_at_most_sixteen_mebibytes() {
    a_message_may_be_as_large_as(16 * MIB, &[]);
}

#[test]
fn max_message_lowers_or_raises_the_limit() {
    for limit in [1000, 8 * MIB] {
        a_message_may_be_as_large_as(limit, &["--max-message", &limit.to_string()]);
    }
}

#[test]
fn a_client_that_sends_the_whole_of_an_oversized_frame_still_reads_the_error() {
    let broker = Server::broker(&["--max-message", "1000"]);
    let mut alice = owner(&broker, "t");
    alice.fire("t", vec![0; 200_000]);
    assert_eq!(alice.last_error().code(), ErrorCode::LimitExceeded);
}

#[test]
fn the_same_port_serves_grpc_health_and_reflection() {
    let broker = Server::broker(&[]);
    broker.client("bob").ping();
    assert!(grpc::is_serving(&broker));
    let services = grpc::services(&broker);
    let serves = |package| services.iter().any(|name| name.starts_with(package));
    assert!(serves("trefoil.mesh.v1."), "{services:?}");
    assert!(!serves("trefoil.directory.v1."), "{services:?}");
}
