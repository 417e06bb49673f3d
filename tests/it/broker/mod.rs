//! The broker binary, as a plain client of `bus.proto` sees it.

mod backpressure;
mod command_line;
mod crashes;
mod frames;
mod limits;
mod mesh;
mod promises;
mod registration;
#[cfg(target_os = "linux")]
mod stalled_senders;
mod topics;

use std::fmt::Debug;

use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::{Error, ErrorCode, Notice};

use crate::harness::{RawClient, Server, wire};

/// A client that owns the topic `id`.
#[track_caller]
fn owner(broker: &Server, id: &str) -> RawClient {
    let mut client = broker.client("alice");
    client.create(id, "News").unwrap();
    client
}

/// A client that subscribes to the topic `id`.
#[track_caller]
fn subscriber(broker: &Server, id: &str) -> RawClient {
    let mut client = broker.client("bob");
    client.sub(id).unwrap();
    client
}

/// The id of every topic that `broker` knows.
#[track_caller]
fn listed(broker: &Server) -> Vec<String> {
    wire::ids(&broker.client("lister").list())
}

/// The code of a refusal, which must come with a description.
#[track_caller]
fn refusal(outcome: Result<impl Debug, Error>) -> ErrorCode {
    let error = outcome.unwrap_err();
    assert_ne!(error.description, "");
    error.code()
}

/// Checks that the next pushed frame ends the subscription to `id`, for this reason.
#[track_caller]
fn assert_ended(client: &mut RawClient, id: &str, kind: Kind) -> Notice {
    let notice = client.notice();
    assert_eq!(notice.kind(), kind);
    assert_eq!(notice.topic.as_ref().unwrap().id, id);
    assert!(notice.ends_subscription);
    notice
}

/// Checks that a new topic at one broker reaches a subscriber at another.
#[track_caller]
fn assert_flows(from: &Server, to: &Server, id: &str) {
    let mut alice = owner(from, id);
    let mut bob = subscriber(to, id);
    alice.publish(id, "hello").unwrap();
    assert_eq!(bob.text(), "hello");
    alice.delete(id).unwrap();
    assert_ended(&mut bob, id, Kind::TopicDeleted);
}
