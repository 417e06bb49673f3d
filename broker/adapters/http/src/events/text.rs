//! Messages and notices as the text of an event stream.

use std::ops::Range;

use serde::Serialize;
use trefoil_adapter::groups::Gap;
use trefoil_adapter::model::{Ending, Message, Notice, NoticeKind, Refusal, TopicId};
use utoipa::ToSchema;

use crate::message::{Content, RetainedValue, StoredMessage};

/// About so much is handed to the connection at a time.
const CHUNK_BYTES: usize = 64 * 1024;

/// The data of an unnamed event: a message as a read gives it, and its topic.
#[derive(Serialize, ToSchema)]
pub struct EventMessage<'a> {
    topic: &'a str,
    /// Only of a stored topic that is watched by its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    /// Likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    #[serde(flatten)]
    content: Content<'a>,
}

impl<'a> EventMessage<'a> {
    pub fn live(topic: &'a str, origin: (&'a str, i64), message: Message<'a>) -> Self {
        Self {
            topic,
            partition: None,
            offset: None,
            content: Content::new(origin, message),
        }
    }

    pub fn stored(topic: &'a str, read: StoredMessage<'a>) -> Self {
        Self {
            topic: read.topic.unwrap_or(topic),
            partition: Some(read.partition),
            offset: Some(read.offset),
            content: read.content,
        }
    }
}

/// The data of an event named `notice`.
#[derive(Serialize, ToSchema)]
pub struct EventNotice<'a> {
    /// `missed`, `topicDeleted`, `publisherGone`, `brokerLost`, `idConflict` or `closing`. Ignore
    /// any other.
    kind: &'static str,
    topic: &'a str,
    /// Of `missed`: how many, or null if that cannot be known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    missed: Option<Option<u64>>,
    /// Of `missed`: the partition from which retention has removed them.
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    /// What has happened, for people.
    text: String,
}

impl<'a> EventNotice<'a> {
    fn new(kind: &'static str, topic: &'a TopicId, text: impl Into<String>) -> Self {
        Self {
            kind,
            topic: topic.as_str(),
            missed: None,
            partition: None,
            text: text.into(),
        }
    }

    /// None for the kinds that answer what a stream cannot ask.
    pub fn of(notice: &'a Notice) -> Option<Self> {
        let topic = &notice.topic.id;
        let missed = |count, text: String| Self {
            missed: Some(count),
            ..Self::new("missed", topic, text)
        };
        match notice.kind {
            NoticeKind::Missed(0) | NoticeKind::AtRisk => {
                Some(missed(None, "messages may have been missed".into()))
            }
            NoticeKind::Missed(count) => {
                let text = format!("{} skipped", messages_were(count));
                Some(missed(Some(count), text))
            }
            NoticeKind::Ended(ending) => Some(Self::ended(topic, ending)),
            NoticeKind::Unsubscribed | NoticeKind::Subscribers => None,
        }
    }

    pub fn interrupted(topic: &'a TopicId) -> Self {
        let text = "messages may have been missed while the stream was closed";
        Self {
            missed: Some(None),
            ..Self::new("missed", topic, text)
        }
    }

    pub fn unreadable(topic: &'a TopicId, why: &Refusal) -> Self {
        let text = format!("retained messages could not be read: {why}");
        Self {
            missed: Some(None),
            ..Self::new("missed", topic, text)
        }
    }

    pub fn ended(topic: &'a TopicId, ending: Ending) -> Self {
        let (kind, text) = match ending {
            Ending::Deleted => ("topicDeleted", "the topic was deleted"),
            Ending::PublisherGone | Ending::PublisherReplaced => {
                ("publisherGone", "the topic's publisher has gone")
            }
            Ending::BrokerLost => ("brokerLost", "the topic's broker was lost"),
            Ending::IdConflict => ("idConflict", "an older topic has taken this id"),
        };
        Self::new(kind, topic, text)
    }

    pub fn gap(topic: &'a TopicId, gap: &Gap) -> Self {
        let count = gap.earliest.saturating_sub(gap.asked);
        let text = format!("{} removed by retention", messages_were(count));
        Self {
            missed: Some(Some(count)),
            partition: Some(gap.partition),
            ..Self::new("missed", topic, text)
        }
    }

    pub fn closing(topic: &'a TopicId, why: impl ToString) -> Self {
        Self::new("closing", topic, why.to_string())
    }
}

fn messages_were(count: u64) -> String {
    match count {
        1 => "1 message was".to_owned(),
        _ => format!("{count} messages were"),
    }
}

/// Lines of a stream. Users' text is only ever inside JSON, which escapes the ends of lines.
#[derive(Default)]
pub struct Text(Vec<u8>);

impl Text {
    /// Some clients show no response until its body has begun.
    pub fn opening() -> Self {
        Self(b": open\nretry: 1000\n\n".into())
    }

    pub fn keep_alive() -> Self {
        Self(b":\n\n".into())
    }

    pub fn of(notice: &EventNotice) -> Self {
        let mut text = Self::default();
        text.notice(notice);
        text
    }

    pub fn message(&mut self, message: &EventMessage) {
        self.data(message);
    }

    pub fn retained(&mut self, mut value: RetainedValue) {
        value.retained = true;
        self.data(&value);
    }

    pub fn notice(&mut self, notice: &EventNotice) {
        self.0.extend_from_slice(b"event: notice\n");
        self.data(notice);
    }

    /// Adds one event under an id. Without an event, this only sets where a client resumes.
    pub fn identified(&mut self, id: &str, event: Option<&[u8]>) {
        for part in [b"id: ", id.as_bytes(), b"\n", event.unwrap_or(b"\n")] {
            self.0.extend_from_slice(part);
        }
    }

    /// Where that lies which `write` adds.
    pub fn span(&mut self, write: impl FnOnce(&mut Self)) -> Range<usize> {
        let start = self.0.len();
        write(self);
        start..self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= CHUNK_BYTES
    }

    fn data(&mut self, data: &impl Serialize) {
        self.0.extend_from_slice(b"data: ");
        // Every key is text, and a vector takes all that is written.
        drop(serde_json::to_writer(&mut self.0, data));
        self.0.extend_from_slice(b"\n\n");
    }
}

impl From<Text> for Vec<u8> {
    fn from(text: Text) -> Self {
        text.0
    }
}
