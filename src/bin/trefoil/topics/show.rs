//! Topics and their partitions, as text and as JSON.

use serde_json::{Value, json};
use trefoil::{DurableSettings, PartitionDetails, Partitioner, Topic, TopicDetails};
use trefoil_console::escaped;

use crate::output::{counted, size, table};
use crate::times::{millis, spell_limit};

fn storage(topic: &Topic) -> (&'static str, Option<DurableSettings>) {
    match (topic.durable, topic.memory) {
        (Some(durable), _) => ("durable", Some(durable)),
        (None, Some(memory)) => {
            let settings = DurableSettings::of_memory(memory.retention, memory.max_bytes);
            ("memory", Some(settings))
        }
        (None, None) => ("live", None),
    }
}

pub fn list(topics: &[Topic]) -> String {
    if topics.is_empty() {
        return "No topics\n".to_owned();
    }
    let row = |topic: &Topic| {
        let (kind, keeping) = storage(topic);
        let partitions = keeping.map_or("-".into(), |it| it.partitions.to_string());
        let retention = keeping.map_or("-".into(), |it| spell_limit(it.retention));
        let (id, subscribers) = (escaped(&topic.id), topic.subscribers.to_string());
        [id, kind.to_owned(), partitions, retention, subscribers]
    };
    let headings = ["TOPIC", "STORAGE", "PARTITIONS", "RETENTION", "SUBS"];
    table(headings, 2..5, topics.iter().map(row))
}

pub fn summary(topic: &Topic) -> String {
    let (kind, keeping) = storage(topic);
    let mut text = format!("{kind} topic \"{}\"", escaped(&topic.id));
    if let Some(keeping) = keeping {
        text += &format!(": {}, ", counted(keeping.partitions.into(), "partition"));
        text += &match keeping.retention {
            None => "no age limit".to_owned(),
            time => format!("kept {}", spell_limit(time)),
        };
        if let Some(bytes) = keeping.retention_bytes {
            text += &format!(", up to {} a partition", size(bytes));
        }
        if keeping.compact {
            text += ", compacted";
        }
        if keeping.partitioner != Partitioner::default() {
            text += &format!(", keys by {}", keeping.partitioner.name());
        }
    }
    for (index, source) in topic.capture.iter().enumerate() {
        text += &format!(
            "{} \"{}\"",
            if index == 0 { ", capturing" } else { " and" },
            escaped(source)
        );
    }
    text
}

pub fn details(details: &TopicDetails) -> String {
    let row = |partition: &PartitionDetails| {
        let known = |figure: String| partition.leader.as_ref().map_or("-".to_owned(), |_| figure);
        [
            partition.partition.to_string(),
            known(partition.earliest.to_string()),
            known(partition.latest.to_string()),
            known(size(partition.bytes)),
            escaped(partition.leader.as_deref().unwrap_or("none")),
            escaped(&partition.replicas.join(" ")),
        ]
    };
    let headings = [
        "PARTITION",
        "EARLIEST",
        "LATEST",
        "SIZE",
        "LEADER",
        "REPLICAS",
    ];
    let partitions = table(headings, 0..4, details.partitions.iter().map(row));
    format!("A {}\n\n{partitions}", summary(&details.topic))
}

pub fn topic_json(topic: &Topic) -> Value {
    let (kind, keeping) = storage(topic);
    json!({
        "id": topic.id,
        "storage": kind,
        "subscribers": topic.subscribers,
        "partitions": keeping.map(|keeping| keeping.partitions),
        "retention_ms": keeping.and_then(|keeping| millis(keeping.retention)),
        "retention_bytes": keeping.and_then(|keeping| keeping.retention_bytes),
        "compact": keeping.map(|keeping| keeping.compact),
        "partitioner": keeping.map(|keeping| keeping.partitioner.name()),
        "capture": topic.capture,
    })
}

pub fn details_json(details: &TopicDetails) -> Value {
    let log = |partition: &PartitionDetails| {
        let known = |figure: u64| partition.leader.as_ref().map(|_| figure);
        json!({
            "partition": partition.partition,
            "earliest": known(partition.earliest),
            "latest": known(partition.latest),
            "bytes": known(partition.bytes),
            "leader": partition.leader,
            "replicas": partition.replicas,
        })
    };
    let mut json = topic_json(&details.topic);
    json["logs"] = details.partitions.iter().map(log).collect();
    json
}
