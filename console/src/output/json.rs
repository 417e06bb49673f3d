//! Records as JSON objects, one a line, that keep every byte.

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use trefoil_client::{Message, NoticeKind};

use super::record::{self, News, OutputRecord};
use crate::text::steers_display;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Object<'a> {
    Success {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<&'a str>,
    },
    #[serde(rename = "success")]
    NoTopics {
        text: &'a str,
    },
    #[serde(rename = "success")]
    Help {
        commands: Vec<CommandHelp<'a>>,
    },
    Error {
        text: &'a str,
    },
    Topic {
        id: &'a str,
        name: &'a str,
        publisher: Option<&'a str>,
        subscribers: u32,
    },
    Message {
        id: &'a str,
        name: &'a str,
        publisher: &'a str,
        /// A retained message has none.
        time: Option<String>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        retained: bool,
        data: Data<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        key: Option<Data<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        metrics: Option<BTreeMap<&'a str, f64>>,
    },
    Notice {
        id: &'a str,
        name: &'a str,
        time: String,
        kind: &'a str,
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        missed: Option<u64>,
        ends_subscription: bool,
    },
}

#[derive(Serialize)]
struct CommandHelp<'a> {
    usage: &'a str,
    about: &'a str,
}

/// A string if the bytes are UTF-8, and otherwise an array of them.
struct Data<'a>(&'a [u8]);

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(self.0),
        }
    }
}

/// Appends a record, without its line feed.
pub(super) fn push(out: &mut String, record: OutputRecord<'_>) {
    let object = match record {
        OutputRecord::Success { id } => Object::Success { id },
        OutputRecord::NoTopics => Object::NoTopics { text: "no topics" },
        OutputRecord::Error(text) => Object::Error { text },
        OutputRecord::Help(commands) => Object::Help {
            commands: commands
                .iter()
                .map(|&(usage, about)| CommandHelp { usage, about })
                .collect(),
        },
        OutputRecord::Row(topic, _) => Object::Topic {
            id: &topic.id,
            name: &topic.name,
            publisher: Some(topic.publisher.as_str()).filter(|name| !name.is_empty()),
            subscribers: topic.subscribers,
        },
        OutputRecord::Message(message) => return push_message(out, message),
        OutputRecord::Notice(topic, news) => {
            let (kind, missed, ends_subscription) = match news {
                News::Notice(notice) => (
                    kind_name(notice.kind),
                    notice.missed,
                    notice.ends_subscription,
                ),
                News::Resubscribed => ("resubscribed", 0, false),
                News::TopicLost(_) => ("topic_lost", 0, false),
                News::SubscriptionLost(_) => ("subscription_lost", 0, true),
            };
            Object::Notice {
                id: &topic.id,
                name: &topic.name,
                time: rfc_3339(Timestamp::now()),
                kind,
                text: news.text(),
                missed: (missed > 0).then_some(missed),
                ends_subscription,
            }
        }
    };
    push_object(out, &object);
}

fn push_message(out: &mut String, message: &Message) {
    let metrics = record::metrics(message);
    let object = Object::Message {
        id: message.topic_id(),
        name: message.topic_name(),
        publisher: message.publisher(),
        time: (!message.is_retained()).then(|| {
            rfc_3339(Timestamp::from_nanosecond(message.timestamp().into()).unwrap_or_default())
        }),
        retained: message.is_retained(),
        data: Data(message.data()),
        key: (!message.key().is_empty()).then(|| Data(message.key())),
        metrics: metrics.as_ref().map(|metrics| metrics.iter().collect()),
    };
    push_object(out, &object);
}

fn push_object(out: &mut String, object: &Object<'_>) {
    let json = serde_json::to_string(object).expect("every key is a string");
    if json.bytes().all(|byte| byte < 0x7f) {
        return out.push_str(&json);
    }
    // JSON lets these stand as they are, but a terminal would obey them.
    for c in json.chars() {
        if steers_display(c) {
            let _ = write!(out, "\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
}

fn rfc_3339(time: Timestamp) -> String {
    format!("{time:.6}")
}

fn kind_name(kind: NoticeKind) -> &'static str {
    match kind {
        NoticeKind::Unsubscribed => "unsubscribed",
        NoticeKind::TopicDeleted => "topic_deleted",
        NoticeKind::PublisherGone => "publisher_gone",
        NoticeKind::BrokerLost => "broker_lost",
        NoticeKind::IdConflict => "id_conflict",
        NoticeKind::Missed => "missed",
        _ => "unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_json_leaves_bare_is_still_escaped_for_a_terminal() {
        let mut out = String::new();
        push(&mut out, OutputRecord::Error("\x1b\x7f\u{9b}é"));
        assert_eq!(out, r#"{"type":"error","text":"\u001b\u007f\u009bé"}"#);
    }
}
