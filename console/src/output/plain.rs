//! Records as lines for people.

use std::fmt::Write;

use trefoil_client::Message;

use super::record::{self, LastColumn, OutputRecord};
use crate::text::{push_escaped, quoted};

/// Appends a record, without its stamp and its last line feed.
pub(super) fn push(out: &mut String, record: OutputRecord<'_>) {
    match record {
        OutputRecord::Success { id: None } => out.push_str("success"),
        OutputRecord::Success { id: Some(id) } => push_all(out, ["success ", &quoted(id)]),
        OutputRecord::NoTopics => out.push_str("success no topics"),
        OutputRecord::Error(cause) => push_all(out, ["error ", cause]),
        OutputRecord::Help(commands) => {
            let width = commands.iter().map(|(usage, _)| usage.len()).max();
            let width = width.unwrap_or(0);
            let lines = commands
                .iter()
                .map(|(usage, about)| format!("{usage:width$}  {about}"));
            out.push_str(&lines.collect::<Vec<_>>().join("\n"));
        }
        OutputRecord::Row(topic, last) => {
            let last = match last {
                LastColumn::Owner if topic.publisher.is_empty() => "-",
                LastColumn::Owner => &topic.publisher,
                LastColumn::Subscribers => &topic.subscribers.to_string(),
            };
            push_all(out, [&quoted(&topic.id), " ", &topic.name, " ", last]);
        }
        OutputRecord::Message(message) => push_message(out, message),
        OutputRecord::Notice(topic, news) => push_all(
            out,
            [&quoted(&topic.id), ":", &topic.name, ": ", &news.text()],
        ),
    }
}

fn push_message(out: &mut String, message: &Message) {
    push_all(
        out,
        [&quoted(message.topic_id()), ":", message.topic_name(), ": "],
    );
    if let Some(metrics) = record::metrics(message) {
        for (name, value) in metrics.iter() {
            push_escaped(out, name.as_bytes());
            let _ = write!(out, "={value} ");
        }
    } else {
        push_escaped(out, message.data());
        out.push(' ');
    }
    let publisher = Some(message.publisher()).filter(|name| !name.is_empty());
    push_all(out, ["(from ", publisher.unwrap_or("-"), ")"]);
}

fn push_all<const N: usize>(out: &mut String, parts: [&str; N]) {
    for part in parts {
        push_escaped(out, part.as_bytes());
    }
}
