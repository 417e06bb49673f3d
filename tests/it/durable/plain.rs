//! Short ways to use durable topics with nothing but `bus.proto`.

use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::stored_response::Answer as Stored;
use trefoil_proto::bus::{
    DurableSettings, Error, Fetch, PubData, Record, StoredRequest, TopicDetails,
};

use crate::harness::{RawClient, wire};

#[track_caller]
pub fn ask(client: &mut RawClient, id: &str, action: Action) -> Result<Stored, Error> {
    let (topic, action) = (id.to_owned(), Some(action));
    match client.call(Ask::Stored(StoredRequest { topic, action })) {
        Answer::Stored(response) => Ok(response.answer.expect("an answer")),
        Answer::Err(error) => Err(error),
        other => panic!("expected a StoredResponse or an Error, got {other:?}"),
    }
}

#[track_caller]
pub fn create(client: &mut RawClient, id: &str, partitions: u32) -> Result<(), Error> {
    let settings = DurableSettings {
        partitions,
        ..DurableSettings::default()
    };
    ask(client, id, Action::Create(settings)).map(drop)
}

#[track_caller]
pub fn describe(client: &mut RawClient, id: &str) -> TopicDetails {
    match ask(client, id, Action::Describe(Default::default())) {
        Ok(Stored::Details(details)) => details,
        other => panic!("expected TopicDetails, got {other:?}"),
    }
}

/// The first thousand messages.
#[track_caller]
pub fn fetch(client: &mut RawClient, id: &str) -> Vec<Record> {
    match ask(client, id, Action::Fetch(Fetch::default())) {
        Ok(Stored::Page(page)) => page.records,
        other => panic!("expected a Page, got {other:?}"),
    }
}

/// A publish that needs no declaration.
pub fn message(id: &str, key: &str, data: impl AsRef<[u8]>) -> Ask {
    Ask::Data(PubData {
        key: key.to_owned().into(),
        undeclared: true,
        ..wire::message(id, data)
    })
}

/// The partition and the offset with which a publish is answered.
#[track_caller]
pub fn position(client: &mut RawClient, request: u64) -> (u32, u64) {
    match client.reply(request) {
        Answer::Ack(ack) => ack
            .position
            .map(|at| (at.partition, at.offset))
            .expect("a position"),
        other => panic!("expected an Ack, got {other:?}"),
    }
}

/// Publishes, and waits until the message is stored.
#[track_caller]
pub fn store(client: &mut RawClient, id: &str, key: &str, data: impl AsRef<[u8]>) -> (u32, u64) {
    let request = client.send(message(id, key, data));
    position(client, request)
}
