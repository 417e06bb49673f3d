//! What outlives an MQTT connection or spans brokers.

mod fleets;
mod repeats;
mod retained;
mod sessions;
mod shares;
mod takeover;

use super::client::{Mqtt, Publish, Version, hello, message, v5};
use crate::harness::Server;

const TAKEN_OVER: u8 = 0x8e;

/// A CONNECT that resumes its session, which outlasts the test.
fn returning(client_id: &str) -> v5::Connect {
    v5::Connect {
        clean_start: false,
        session_expiry_interval_secs: 3600,
        ..hello(client_id)
    }
}

/// A client of version 5, which must or must not find a session.
#[track_caller]
fn join(server: &Server, hello: v5::Connect, is_present: bool) -> Mqtt {
    let (client, answer) = Mqtt::connect(server, Version::V5, hello);
    assert_eq!(answer.session_present, is_present);
    client
}

fn anonymous(server: &Server) -> Mqtt {
    Mqtt::new(server, Version::V5)
}

#[track_caller]
fn reader(server: &Server, filter: &str) -> Mqtt {
    let mut client = anonymous(server);
    client.subscribe(filter, 0);
    client
}

fn kept(topic: &str, payload: impl AsRef<[u8]>) -> Publish {
    Publish {
        retain: true,
        ..message(topic, payload, 1)
    }
}

/// Publishes a message that has to be accepted.
#[track_caller]
fn put(client: &mut Mqtt, message: Publish) {
    let code = client.publish_with(message);
    assert!(code < 0x80, "refused with {code:#x}");
}
