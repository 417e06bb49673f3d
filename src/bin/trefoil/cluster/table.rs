//! The status as a table.

use itertools::Itertools;
use trefoil_console::escaped;
use trefoil_proto::mesh::broker_status::State;
use trefoil_proto::mesh::storage_status::Shard;
use trefoil_proto::mesh::{BrokerStatus, NetworkStatus, StorageStatus};

use super::{id, is_asked, state};
use crate::output::{counted, size, table};

const HEADINGS: [&str; 11] = [
    "ID",
    "ADDRESS",
    "STATE",
    "CLIENTS",
    "TOPICS",
    "SUBS",
    "MSGS IN",
    "MSGS OUT",
    "BACKLOG",
    "HEARD",
    "LINKED TO",
];
const NUMBER_COLUMNS: std::ops::Range<usize> = 3..10;
/// The start of an id tells brokers apart, and finds them in a log.
const ID_DIGITS: usize = 8;

type StatusRow = [String; HEADINGS.len()];

pub fn render(status: &NetworkStatus) -> String {
    let count = counted(status.brokers.len() as u64, "broker");
    let mut text = format!("Network \"{}\": {count}\n\n", escaped(&status.network));
    let rows = status.brokers.iter().map(|it| row(it, &status.brokers));
    text += &table(HEADINGS, NUMBER_COLUMNS, rows);
    if !status.unreachable.is_empty() {
        text += "\nNot answering:\n";
    }
    for place in &status.unreachable {
        text += &format!("  {}  {}\n", escaped(&place.address), escaped(&place.cause));
    }
    if let Some(status) = &status.storage {
        text = text + "\n" + &storage(status);
    }
    text
}

fn storage(storage: &StorageStatus) -> String {
    let shards = |is_listed: &dyn Fn(&Shard) -> bool| {
        let numbers = storage.shards.iter().positions(is_listed).join(" ");
        (!numbers.is_empty()).then_some(numbers)
    };
    let rows = storage.members.iter().map(|member| {
        let state = if member.is_up { "up" } else { "down" };
        let cell = |shards: Option<String>| shards.unwrap_or_else(|| "-".to_owned());
        [
            short(member.store),
            escaped(&member.address),
            state.to_owned() + if member.is_leaving { ", leaving" } else { "" },
            cell(shards(&|shard| shard.replicas.contains(&member.store))),
            cell(shards(&|shard| shard.leader == Some(member.store))),
        ]
    });
    let mut text = format!(
        "Storage cluster {}: {}, {}\n\n{}",
        id(storage.cluster),
        counted(storage.members.len() as u64, "broker"),
        counted(storage.shards.len() as u64, "shard"),
        table(["STORE", "ADDRESS", "STATE", "SHARDS", "LEADS"], 0..0, rows)
    );
    let (leaderless, moving) = (
        shards(&|it| it.leader.is_none()),
        shards(&|it| it.is_moving),
    );
    text.extend(leaderless.map(|shards| format!("\nShards with no leader: {shards}\n")));
    text.extend(moving.map(|shards| format!("\nShards being moved: {shards}\n")));
    text
}

fn row(broker: &BrokerStatus, all: &[BrokerStatus]) -> StatusRow {
    let [backlog, heard] = match broker.link {
        Some(link) => [
            size(link.backlog_bytes),
            format!("{:.1} s", link.silent_ms as f64 / 1000.0),
        ],
        None => ["-", "-"].map(str::to_owned),
    };
    let state = match broker.state() {
        State::Serving if is_asked(broker) => "this one".to_owned(),
        _ if is_asked(broker) => format!("this one, {}", state(broker)),
        _ => state(broker).to_owned(),
    };
    [
        short(broker.id),
        escaped(&broker.address),
        state,
        broker.clients.to_string(),
        broker.topics.to_string(),
        broker.subscriptions.to_string(),
        broker.messages_in.to_string(),
        broker.messages_out.to_string(),
        backlog,
        heard,
        links(broker, all),
    ]
}

/// In a whole mesh this is `all` on every row, so that a missing link stands out.
fn links(broker: &BrokerStatus, all: &[BrokerStatus]) -> String {
    if broker.linked_to.is_empty() {
        return "none".to_owned();
    }
    let listed = || all.iter().map(|other| other.id);
    let missing = listed().filter(|id| *id != broker.id && !broker.linked_to.contains(id));
    let further = broker.linked_to.iter().filter(|id| !listed().contains(*id));
    let mut text = "all".to_owned();
    let missing = missing.map(short).join(" ");
    let further = further.copied().map(short).join(" ");
    for (words, ids) in [(" but ", missing), (", and ", further)] {
        if !ids.is_empty() {
            text = text + words + &ids;
        }
    }
    for detour in &broker.detours {
        text += &format!(", {} through {}", short(detour.to), short(detour.via));
    }
    text
}

fn short(broker: u64) -> String {
    id(broker).chars().take(ID_DIGITS).collect()
}

#[cfg(test)]
mod tests {
    use trefoil_proto::mesh::Unreachable;
    use trefoil_proto::mesh::storage_status::Member;

    use super::*;

    #[test]
    fn a_cut_pair_shows_from_either_end_and_from_the_third_broker() {
        let broker = |id: u64, linked_to: &[u64]| BrokerStatus {
            id: id << 32,
            linked_to: linked_to.iter().map(|id| id << 32).collect(),
            ..Default::default()
        };
        let all = [broker(1, &[2]), broker(2, &[1, 3]), broker(3, &[2])];
        assert_eq!(links(&all[0], &all), "all but 00000003");
        assert_eq!(links(&all[1], &all), "all");
        assert_eq!(links(&all[1], &all[..2]), "all, and 00000003");
    }

    #[test]
    fn a_brokers_text_cannot_steer_the_terminal() {
        let text = || "\x1b[2J\u{9b}\u{202e}\x7f".to_owned();
        let status = NetworkStatus {
            network: text(),
            brokers: vec![BrokerStatus {
                address: text(),
                ..Default::default()
            }],
            unreachable: vec![Unreachable {
                address: text(),
                cause: text(),
            }],
            storage: Some(StorageStatus {
                members: vec![Member {
                    address: text(),
                    ..Default::default()
                }],
                ..Default::default()
            }),
        };
        let json = super::super::json::render(&status);
        for output in [&render(&status), &json] {
            assert!(
                output.chars().all(|c| matches!(c, ' '..='~' | '\n')),
                "{output:?}"
            );
        }
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&json).unwrap()["network"],
            text()
        );
    }
}
