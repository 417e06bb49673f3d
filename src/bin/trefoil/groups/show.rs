//! Groups as text and as JSON.

use itertools::Itertools;
use serde_json::{Value, json};
use trefoil::{Group, GroupMember, GroupPartition, WorkQueue};
use trefoil_console::escaped;

use crate::output::moment;
use crate::output::{counted, table};
use crate::times::{millis, spell_limit};

const NO_GROUPS: &str = "No groups\n";

pub fn list(groups: &[(&str, Group)]) -> String {
    if groups.is_empty() {
        return NO_GROUPS.to_owned();
    }
    let row = |(topic, group): &(&str, Group)| {
        let kind = (group.settings.queue.as_ref()).map_or("partition", |_| "queue");
        let (members, lag) = (group.members.len().to_string(), group.lag().to_string());
        let (topic, name) = (escaped(topic), escaped(&group.name));
        [topic, name, kind.to_owned(), members, lag]
    };
    let headings = ["TOPIC", "GROUP", "KIND", "MEMBERS", "LAG"];
    table(headings, 3..5, groups.iter().map(row))
}

pub fn lag(groups: &[Group]) -> String {
    if groups.is_empty() {
        return NO_GROUPS.to_owned();
    }
    let rows = groups.iter().flat_map(|group| {
        let row = |[a, b, c, d]: [String; 4]| [escaped(&group.name), a, b, c, d];
        group.partitions.iter().map(progress).map(row)
    });
    let headings = ["GROUP", "PARTITION", "COMMITTED", "LATEST", "LAG"];
    table(headings, 1..5, rows)
}

pub fn details(topic: &str, group: &Group) -> String {
    let members = counted(group.members.len() as u64, "member");
    let (name, topic, lag) = (escaped(&group.name), escaped(topic), group.lag());
    let mut text = format!("Group \"{name}\" of \"{topic}\": {members}, lag {lag}\n");
    if let Some(queue) = &group.settings.queue {
        let (timeout, dead) = (spell_limit(queue.ack_timeout), group.dead);
        let tries = queue.max_tries.map_or("none".into(), |it| it.to_string());
        let letters = queue.dead_letter_topic.as_ref().map(escaped);
        let letters = letters.map_or("dropped".into(), |id| format!("to \"{id}\""));
        text += &format!(
            "Work queue: ack timeout {timeout}, max tries {tries}, dead letters {letters}, {dead} dead\n"
        );
    }
    let headings = ["PARTITION", "COMMITTED", "LATEST", "LAG"];
    text = text + "\n" + &table(headings, 0..4, group.partitions.iter().map(progress));
    if !group.members.is_empty() {
        let row = |member: &GroupMember| {
            let [id, name] = [&member.consumer, &member.name].map(escaped);
            let partitions = member.partitions.iter().join(" ");
            let oldest = member
                .oldest
                .map_or("-".into(), |it| format!("{}:{}", it.partition, it.offset));
            let since = member
                .oldest_timestamp
                .map(|it| format!(" of {}", moment(it)))
                .unwrap_or_default();
            let client = member.client.as_ref().map_or("-".into(), escaped);
            [
                id,
                name,
                member.unsettled.to_string(),
                partitions,
                oldest + &since,
                client,
            ]
        };
        let headings = [
            "CONSUMER",
            "NAME",
            "UNSETTLED",
            "PARTITIONS",
            "OLDEST",
            "CLIENT",
        ];
        text = text + "\n" + &table(headings, 2..3, group.members.iter().map(row));
    }
    text
}

fn progress(of: &GroupPartition) -> [String; 4] {
    [of.partition.into(), of.committed, of.latest, of.lag].map(|figure| figure.to_string())
}

pub fn json(topic: &str, group: &Group) -> Value {
    let queue = |queue: &WorkQueue| {
        json!({
            "ack_timeout_ms": millis(queue.ack_timeout),
            "max_tries": queue.max_tries,
            "dead_letter_topic": queue.dead_letter_topic,
            "dead": group.dead,
        })
    };
    let partition = |of: &GroupPartition| {
        json!({
            "partition": of.partition,
            "committed": of.committed,
            "latest": of.latest,
            "lag": of.lag,
        })
    };
    let member = |member: &GroupMember| {
        json!({
            "consumer": member.consumer,
            "name": member.name,
            "partitions": member.partitions,
            "unsettled": member.unsettled,
            "client": member.client,
            "oldest": member.oldest.map(|it| json!({
                "partition": it.partition,
                "offset": it.offset,
                "time": member.oldest_timestamp.map(moment),
            })),
        })
    };
    json!({
        "topic": topic,
        "group": group.name,
        "lag": group.lag(),
        "queue": group.settings.queue.as_ref().map(queue),
        "partitions": group.partitions.iter().map(partition).collect::<Value>(),
        "members": group.members.iter().map(member).collect::<Value>(),
    })
}
