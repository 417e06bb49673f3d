//! The network as a bus between programs: open topics, selection, groups, requests and metrics.

mod errors;
mod flow;
mod groups;
mod metrics;
mod open_topics;
mod requests;
mod selection;
mod watching;

use std::fmt::Debug;

use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{Command, CommandType, Error, ErrorCode, PubData, Topic};

use crate::harness::{RawClient, Server, wire};

fn command(kind: CommandType, id: &str) -> Command {
    wire::command(kind, [wire::topic(id)])
}

fn by_name(kind: CommandType, name: &str) -> Command {
    wire::command(kind, [wire::named("", name)])
}

/// A SUB_TOPICS that needs no topic to exist.
fn awaiting(id: &str) -> Command {
    Command {
        wait: true,
        ..command(CommandType::SubTopics, id)
    }
}

/// A client whose command has succeeded.
#[track_caller]
fn client(broker: &Server, command: Command) -> RawClient {
    let mut client = broker.client("tester");
    client.command(command).unwrap();
    client
}

/// A publisher of the open topic `id`.
#[track_caller]
fn publisher(broker: &Server, id: &str) -> RawClient {
    client(broker, by_name(CommandType::PubTopics, id))
}

#[track_caller]
fn send(client: &mut RawClient, message: PubData) -> Result<(), Error> {
    match client.call(Ask::Data(message)) {
        Answer::Ack(_) => Ok(()),
        Answer::Err(error) => Err(error),
        other => panic!("expected an Ack or an Error, got {other:?}"),
    }
}

fn undeclared(id: &str, data: &str) -> PubData {
    PubData {
        undeclared: true,
        ..wire::message(id, data)
    }
}

#[track_caller]
fn texts(client: &mut RawClient, count: usize) -> Vec<String> {
    (0..count).map(|_| client.text()).collect()
}

#[track_caller]
fn ids(outcome: Result<Vec<Topic>, Error>) -> Vec<String> {
    wire::ids(&outcome.unwrap())
}

#[track_caller]
fn code(outcome: Result<impl Debug, Error>) -> ErrorCode {
    outcome.unwrap_err().code()
}

/// The values of these metrics at the client's broker.
#[track_caller]
fn measure<const N: usize>(client: &mut RawClient, names: [&str; N]) -> [f64; N] {
    let all = get_metrics(client);
    let value = |name| all.iter().find(|(other, _)| other == name).unwrap().1;
    names.map(value)
}

#[track_caller]
fn get_metrics(client: &mut RawClient) -> Vec<(String, f64)> {
    let ask = Ask::Command(wire::command(CommandType::GetMetrics, []));
    let Answer::Metrics(metrics) = client.call(ask) else {
        panic!("expected Metrics");
    };
    let all = metrics.all.into_iter();
    all.map(|metric| (metric.name, metric.value)).collect()
}
