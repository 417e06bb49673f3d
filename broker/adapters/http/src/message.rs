//! Messages as JSON, coming in and going out.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use bytes::BytesMut;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use trefoil_adapter::groups::Delivery;
use trefoil_adapter::model::{Message, Set, TOPIC_HEADER};
use trefoil_adapter::queues::{ASKED_HEADER, Exchange};
use trefoil_adapter::retained::RetainedMessage;
use trefoil_adapter::{PATIENCE, headers};
use trefoil_proto::data::attributes::{self, CREATED, DELAY, EMPTY_KEY, NULL, NULL_HEADER, RETAIN};
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, OneOfBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::failure::{Failure, HttpResult};
use super::time::Delay;

/// How long each try waits for a leader.
const TRY_TIME: Duration = Duration::from_secs(2);

/// Bytes: text if they are UTF-8, and otherwise an array of numbers.
#[derive(Default)]
pub struct Data<'a>(Cow<'a, [u8]>);

/// An encoded `Headers` message: an object, or an array of pairs if a name repeats.
#[derive(Default)]
pub struct Headers<'a>(Cow<'a, [u8]>);

/// A message to publish.
#[derive(Default, Deserialize)]
#[serde(from = "MessageFields")]
pub struct NewMessage {
    data: Vec<u8>,
    key: Option<Vec<u8>>,
    headers: BytesMut,
    retry_count: Option<u32>,
}

/// A message to publish.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "an object with a \"message\"")]
struct MessageFields {
    /// In a compacted topic, null deletes the key.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(value_type = Option<Data>, required)]
    message: Option<Data<'static>>,
    /// The same key picks the same partition, until partitions are added.
    #[schema(value_type = Option<Data>)]
    key: Option<Data<'static>>,
    #[schema(value_type = Option<Headers>)]
    headers: Option<Headers<'static>>,
    /// The writer's own timestamp, in Unix nanoseconds.
    created: Option<i64>,
    /// Work queues hold it back for so long: a duration such as "30s", of up to ten years.
    #[schema(value_type = Option<String>)]
    delay: Option<Delay>,
    /// How often the broker tries again, 2 s apart, while the partition has no leader.
    #[schema(default = 3)]
    retry_count: Option<u32>,
}

impl From<MessageFields> for NewMessage {
    fn from(given: MessageFields) -> Self {
        let mut all = BytesMut::from(&*given.headers.unwrap_or_default().0);
        if given.message.is_none() {
            headers::put(NULL, b"", &mut all);
        }
        if given.key.as_ref().is_some_and(|key| key.0.is_empty()) {
            headers::put(EMPTY_KEY, b"", &mut all);
        }
        if let Some(Delay(ms)) = given.delay {
            headers::put(DELAY, ms.to_string().as_bytes(), &mut all);
        }
        if let Some(time) = given.created {
            headers::put(CREATED, time.to_string().as_bytes(), &mut all);
        }
        Self {
            data: given.message.unwrap_or_default().0.into_owned(),
            key: given.key.map(|key| key.0.into_owned()),
            headers: all,
            retry_count: given.retry_count,
        }
    }
}

impl ToSchema for NewMessage {
    fn schemas(all: &mut Vec<(String, RefOr<Schema>)>) {
        MessageFields::schemas(all);
    }
}

impl PartialSchema for NewMessage {
    fn schema() -> RefOr<Schema> {
        MessageFields::schema()
    }
}

impl NewMessage {
    pub fn null() -> Self {
        MessageFields::default().into()
    }

    pub fn retained(mut self) -> Self {
        headers::put(RETAIN, b"", &mut self.headers);
        self
    }

    /// A delayed exchange takes over its delay, and routes it only afterwards.
    pub fn through(mut self, exchange: &Exchange) -> Self {
        if exchange.settings.delayed {
            let given = self.headers.split();
            headers::put_all_but(DELAY, &given, &mut self.headers);
            if let Some(ms) = headers::find(&given, DELAY) {
                headers::put(ASKED_HEADER, ms, &mut self.headers);
            }
            exchange.put_delay(&mut self.headers, 0);
        }
        self
    }

    /// Gives it the key that the path names.
    pub fn keyed(mut self, key: String) -> HttpResult<Self> {
        match self.key.replace(key.into_bytes()) {
            Some(own) if self.key.as_ref() != Some(&own) => {
                Err(Failure::bad("the body's key is not the one in the path"))
            }
            _ => Ok(self),
        }
    }

    pub fn parts(&self) -> Message<'_> {
        Message {
            data: &self.data,
            key: self.key.as_deref().unwrap_or_default(),
            headers: &self.headers,
        }
    }

    /// How long it waits for a leader.
    pub fn patience(&self) -> Duration {
        let time = |count: u32| {
            TRY_TIME
                .saturating_mul(count.saturating_add(1))
                .min(PATIENCE)
        };
        self.retry_count.map_or(PATIENCE, time)
    }
}

/// What a message's writer gave.
#[derive(Serialize, ToSchema)]
pub struct Content<'a> {
    /// Null if it has none.
    #[schema(required)]
    key: Option<Data<'a>>,
    /// Null if it was written so.
    #[schema(required)]
    message: Option<Data<'a>>,
    /// Unix nanoseconds, as the broker saw it. Within a partition it never falls.
    pub timestamp: i64,
    publisher: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Headers<'a>>,
    /// The writer's own timestamp, in Unix nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    created: Option<i64>,
}

impl<'a> Content<'a> {
    pub fn new((publisher, timestamp): (&'a str, i64), message: Message<'a>) -> Self {
        let headers = message.headers;
        Self {
            key: message.has_key().then(|| message.key.into()),
            message: (!message.is_null()).then(|| message.data.into()),
            timestamp,
            publisher,
            headers: attributes::others(headers)
                .next()
                .map(|_| Headers(headers.into())),
            created: attributes::created(headers),
        }
    }

    fn without_source(mut self) -> Self {
        if let Some(Headers(all)) = self
            .headers
            .take_if(|it| headers::find(&it.0, TOPIC_HEADER).is_some())
        {
            let mut rest = BytesMut::new();
            headers::put_all_but(TOPIC_HEADER, &all, &mut rest);
            self.headers = attributes::others(&rest)
                .next()
                .map(|_| Headers(rest.to_vec().into()));
        }
        self
    }
}

/// What a topic retains.
#[derive(Serialize, ToSchema)]
pub struct RetainedValue<'a> {
    topic: &'a str,
    message: Data<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Data<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<Headers<'a>>,
    /// True in an event stream, where it tells it from a new message.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub retained: bool,
}

impl<'a> From<&'a RetainedMessage> for RetainedValue<'a> {
    fn from(it: &'a RetainedMessage) -> Self {
        let Content { key, headers, .. } = Content::new(("", 0), it.message());
        Self {
            topic: it.topic.as_str(),
            message: it.data[..].into(),
            key,
            headers,
            retained: false,
        }
    }
}

/// A message that was read.
#[derive(Serialize, ToSchema)]
pub struct StoredMessage<'a> {
    /// Of a message that was captured: the topic that it was published on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<&'a str>,
    pub partition: u32,
    pub offset: u64,
    #[serde(flatten)]
    pub content: Content<'a>,
    /// In a work queue: 1 on the first delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    tries: Option<u32>,
}

impl<'a> StoredMessage<'a> {
    pub fn all(delivery: &'a Delivery) -> impl Iterator<Item = Self> {
        let batch = &delivery.batch;
        batch.messages().map(|(offset, message)| Self {
            topic: headers::find(message.headers, TOPIC_HEADER)
                .and_then(|it| str::from_utf8(it).ok()),
            partition: delivery.partition,
            offset,
            content: Content::new((&batch.publisher, batch.timestamp), message).without_source(),
            tries: (delivery.tries > 0).then_some(delivery.tries),
        })
    }
}

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Data<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Data<'_> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, or an array of bytes from 0 to 255")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.as_bytes().to_vec().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, bytes: A) -> Result<Self, A::Error> {
        let bytes = Vec::<u8>::deserialize(de::value::SeqAccessDeserializer::new(bytes))?;
        Ok(Self(bytes.into()))
    }
}

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let all = Vec::from_iter(attributes::others(&self.0));
        let names: Set<_> = all.iter().map(|(name, _)| name).collect();
        let pairs = all
            .iter()
            .map(|(name, value)| (name, value.map(Data::from)));
        if names.len() == all.len() {
            serializer.collect_map(pairs)
        } else {
            serializer.collect_seq(pairs)
        }
    }
}

impl<'de> Deserialize<'de> for Headers<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl Headers<'_> {
    /// Encoded lists that follow one another are one list.
    fn push(&mut self, (name, value): (String, Option<Data>)) {
        let mut encoded = BytesMut::new();
        if value.is_none() {
            headers::put(NULL_HEADER, b"", &mut encoded);
        }
        headers::put(&name, &value.unwrap_or_default().0, &mut encoded);
        self.0.to_mut().extend_from_slice(&encoded);
    }
}

impl<'de> Visitor<'de> for Headers<'_> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of names and values, or an array of [name, value]")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut all: A) -> Result<Self, A::Error> {
        while let Some(header) = all.next_entry()? {
            self.push(header);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut all: A) -> Result<Self, A::Error> {
        while let Some(header) = all.next_element()? {
            self.push(header);
        }
        Ok(self)
    }
}

impl ToSchema for Data<'_> {}

impl PartialSchema for Data<'_> {
    fn schema() -> RefOr<Schema> {
        let byte = ObjectBuilder::new().schema_type(Type::Integer);
        OneOfBuilder::new()
            .item(String::schema())
            .item(ArrayBuilder::new().items(byte.minimum(Some(0)).maximum(Some(255))))
            .description(Some("Text or bytes. What is not UTF-8 is read as bytes."))
            .into()
    }
}

impl ToSchema for Headers<'_> {}

impl PartialSchema for Headers<'_> {
    fn schema() -> RefOr<Schema> {
        let value = || {
            OneOfBuilder::new()
                .item(Data::schema())
                .item(ObjectBuilder::new().schema_type(Type::Null))
        };
        let pair = ArrayBuilder::new().items(value());
        OneOfBuilder::new()
            .item(ObjectBuilder::new().additional_properties(Some(RefOr::T(value().into()))))
            .item(ArrayBuilder::new().items(pair.min_items(Some(2)).max_items(Some(2))))
            .description(Some(
                "Names and values, which may be null; [name, value] pairs if a name repeats.",
            ))
            .into()
    }
}
