//! Messages as JSON, coming in and going out.

use std::borrow::Cow;
use std::fmt;

use prost::Message as _;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use trefoil_adapter::groups::Delivery;
use trefoil_adapter::model::{Message, Set};
use trefoil_proto::bus;
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, OneOfBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// Bytes: text if they are UTF-8, and otherwise an array of numbers.
#[derive(Default)]
pub struct Data<'a>(Cow<'a, [u8]>);

/// An encoded `Headers` message: an object, or an array of pairs if a name repeats.
#[derive(Default)]
pub struct Headers<'a>(Cow<'a, [u8]>);

/// A message to publish.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "an object with a \"message\"")]
pub struct NewMessage {
    #[schema(value_type = Data)]
    message: Data<'static>,
    /// The same key always picks the same partition.
    #[schema(value_type = Option<Data>)]
    key: Option<Data<'static>>,
    #[schema(value_type = Option<Headers>)]
    headers: Option<Headers<'static>>,
    /// How often the broker tries again, 2 s apart, while the partition has no leader.
    #[schema(default = 3)]
    pub retry_count: Option<u32>,
}

impl NewMessage {
    pub fn parts(&self) -> Message<'_> {
        Message {
            data: &self.message.0,
            key: self.key.as_ref().map_or(&[], |key| &key.0),
            headers: self.headers.as_ref().map_or(&[], |headers| &headers.0),
        }
    }
}

/// A message that was read.
#[derive(Serialize, ToSchema)]
pub struct StoredMessage<'a> {
    pub partition: u32,
    pub offset: u64,
    /// Null if it has none.
    #[schema(required)]
    pub key: Option<Data<'a>>,
    pub message: Data<'a>,
    /// Unix nanoseconds. Within a partition it never falls.
    pub timestamp: i64,
    pub publisher: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Headers<'a>>,
    /// In a work queue: 1 on the first delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    tries: Option<u32>,
}

impl<'a> StoredMessage<'a> {
    pub fn all(delivery: &'a Delivery) -> impl Iterator<Item = Self> {
        let batch = &delivery.batch;
        let messages = batch.records.iter().zip(batch.offset..);
        messages.map(|(Message { data, key, headers }, offset)| Self {
            partition: delivery.partition,
            offset,
            key: Data::unless_empty(key),
            message: data.into(),
            timestamp: batch.timestamp,
            publisher: &batch.publisher,
            headers: Headers::unless_empty(headers),
            tries: (delivery.tries > 0).then_some(delivery.tries),
        })
    }
}

impl<'a> Data<'a> {
    pub fn unless_empty(bytes: &'a [u8]) -> Option<Self> {
        (!bytes.is_empty()).then_some(bytes.into())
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
        // Brokers pass headers on unread, so a publisher can have stored some that are not any.
        let all = bus::Headers::decode(&*self.0).unwrap_or_default().all;
        let names: Set<_> = all.iter().map(|header| &header.name).collect();
        let pairs = all.iter().map(|it| (&it.name, Data(it.value[..].into())));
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

impl<'a> Headers<'a> {
    pub fn unless_empty(encoded: &'a [u8]) -> Option<Self> {
        (!encoded.is_empty()).then_some(Self(encoded.into()))
    }

    /// Encoded lists that follow one another are one list.
    fn push(&mut self, (name, value): (String, Data)) {
        let value = value.0.into_owned().into();
        let all = vec![bus::Header { name, value }];
        bus::Headers { all }.encode_raw(self.0.to_mut());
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
        let pair = ArrayBuilder::new().items(Data::schema());
        OneOfBuilder::new()
            .item(ObjectBuilder::new().additional_properties(Some(Data::schema())))
            .item(ArrayBuilder::new().items(pair.min_items(Some(2)).max_items(Some(2))))
            .description(Some(
                "Names and values; [name, value] pairs if a name repeats.",
            ))
            .into()
    }
}
