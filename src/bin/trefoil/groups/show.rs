//! Groups as text and as JSON.

use serde_json::{Value, json};
use trefoil::{Group, GroupMember, GroupPartition, WorkQueue};
use trefoil_console::escaped;

use crate::output::{counted, table};
use crate::times::{millis, spell_limit};

const NO_GROUPS: &str = "No groups\n";

pub fn list(groups: &[(&str, Group)]) -> String {
    if groups.is_empty() {
        return NO_GROUPS.to_owned();
    }
    let row = |(topic, group): &(&str, Group)| {
        let kind = if group.settings.queue.is_some() {
            "queue"
        } else {
            "partition"
        };
        [
            escaped(topic),
            escaped(&group.name),
            kind.to_owned(),
            group.members.len().to_string(),
            group.lag().to_string(),
        ]
    };
    table(
        ["TOPIC", "GROUP", "KIND", "MEMBERS", "LAG"],
        3..5,
        groups.iter().map(row),
    )
}

pub fn lag(groups: &[Group]) -> String {
    if groups.is_empty() {
        return NO_GROUPS.to_owned();
    }
    let rows = groups.iter().flat_map(|group| {
        group
            .partitions
            .iter()
            .map(progress)
            .map(|[partition, committed, latest, lag]| {
                [escaped(&group.name), partition, committed, latest, lag]
            })
    });
    table(
        ["GROUP", "PARTITION", "COMMITTED", "LATEST", "LAG"],
        1..5,
        rows,
    )
}

pub fn details(topic: &str, group: &Group) -> String {
    let members = counted(group.members.len() as u64, "member");
    let (name, topic) = (escaped(&group.name), escaped(topic));
    let mut text = format!(
        "Group \"{name}\" of \"{topic}\": {members}, lag {}\n",
        group.lag()
    );
    if let Some(queue) = &group.settings.queue {
        text += &format!(
            "Work queue: ack timeout {}, max tries {}, dead letters {}, {} dead\n",
            spell_limit(queue.ack_timeout),
            queue
                .max_tries
                .map_or("none".to_owned(), |tries| tries.to_string()),
            queue
                .dead_letter_topic
                .as_ref()
                .map_or("dropped".to_owned(), |id| format!("to \"{}\"", escaped(id))),
            group.dead,
        );
    }
    text += "\n";
    text += &table(
        ["PARTITION", "COMMITTED", "LATEST", "LAG"],
        0..4,
        group.partitions.iter().map(progress),
    );
    if !group.members.is_empty() {
        let row = |member: &GroupMember| {
            let partitions: Vec<_> = member.partitions.iter().map(u32::to_string).collect();
            [
                escaped(&member.consumer),
                escaped(&member.name),
                member.unsettled.to_string(),
                partitions.join(" "),
            ]
        };
        text += "\n";
        text += &table(
            ["CONSUMER", "NAME", "UNSETTLED", "PARTITIONS"],
            2..3,
            group.members.iter().map(row),
        );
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
