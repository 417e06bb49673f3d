//! A compacted topic as a store of keys and values.

use bytes::Bytes;
use prost::Message;
use trefoil_proto::bus::{self, stored_request::Action, stored_response::Answer};

use super::{Consumer, ConsumerOptions, NewRecord, Page, Record, Written};
use crate::{Client, Error, Result};

/// The keys of one compacted topic.
///
/// ```no_run
/// # use trefoil_client::{Client, Condition};
/// # async fn run(client: Client) -> trefoil_client::Result<()> {
/// let config = client.keys("config");
/// let first = config.put_if("mode", "eco", Condition::Absent).await?;
/// if let Some(record) = config.get("mode").await? {
///     config.put_if("mode", "full", Condition::Offset(record.offset())).await?;
/// }
/// # Ok(()) }
/// ```
///
/// A write that a broken connection interrupts is not repeated: it gives [`Error::Interrupted`].
#[derive(Debug, Clone)]
pub struct Keys {
    client: Client,
    topic: String,
}

/// What a write requires of its key. Otherwise it fails with
/// [`ErrorCode::ConditionFailed`](crate::ErrorCode::ConditionFailed).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// It has no value.
    Absent,
    /// Its value is the one at this offset.
    Offset(u64),
}

impl Client {
    /// The keys of a compacted topic, which is first looked for when they are used.
    pub fn keys(&self, topic: impl Into<String>) -> Keys {
        Keys {
            client: self.clone(),
            topic: topic.into(),
        }
    }
}

impl Keys {
    /// The key's record, if it has a value. It sees every write that was acknowledged before.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Record>> {
        let key = Bytes::copy_from_slice(key.as_ref());
        match self
            .client
            .stored(&self.topic, Action::GetKey(bus::GetKey { key }))
            .await?
        {
            Some(Answer::Page(page)) => Ok(Page::from_wire(page).records.pop()),
            _ => Err(Error::unexpected_answer()),
        }
    }

    /// Sets the key's value, and returns once that is synced on a majority.
    pub async fn put<'a>(
        &self,
        key: impl AsRef<[u8]>,
        value: impl Into<NewRecord<'a>>,
    ) -> Result<Written> {
        self.write(key.as_ref(), value.into(), None).await
    }

    /// Likewise, if the condition holds.
    pub async fn put_if<'a>(
        &self,
        key: impl AsRef<[u8]>,
        value: impl Into<NewRecord<'a>>,
        condition: Condition,
    ) -> Result<Written> {
        self.write(key.as_ref(), value.into(), Some(condition))
            .await
    }

    /// Deletes the key, which need not have a value.
    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Result<Written> {
        self.put(key, NewRecord::null()).await
    }

    /// Likewise, if the condition holds.
    pub async fn delete_if(&self, key: impl AsRef<[u8]>, condition: Condition) -> Result<Written> {
        self.put_if(key, NewRecord::null(), condition).await
    }

    /// Gives each key's present value, and then the changes. [`Record::is_null`] marks a deletion.
    pub async fn watch(&self) -> Result<Consumer> {
        let mut options = ConsumerOptions::new(&self.topic);
        options.is_watch = true;
        self.client.consumer(options).await
    }

    async fn write(
        &self,
        key: &[u8],
        value: NewRecord<'_>,
        condition: Option<Condition>,
    ) -> Result<Written> {
        let headers = bus::Headers::decode(&value.headers[..]).map_err(Error::protocol)?;
        let put = bus::PutKey {
            record: Some(bus::NewRecord {
                data: Bytes::copy_from_slice(value.data),
                key: Bytes::copy_from_slice(key),
                headers: Some(headers),
            }),
            if_offset: match condition {
                Some(Condition::Offset(offset)) => Some(offset),
                _ => None,
            },
            if_absent: condition == Some(Condition::Absent),
        };
        match self.client.stored(&self.topic, Action::PutKey(put)).await? {
            Some(Answer::Produced(bus::Produced {
                partition, offset, ..
            })) => Ok(Written { partition, offset }),
            _ => Err(Error::unexpected_answer()),
        }
    }
}
