//! A compacted topic as a store of keys and values.
//!
//! Once a topic has grown, a key may have records in the partition that each count has given it.
//! The one that was stored last counts, and a put follows it, so that the key's offsets keep rising.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::time::Instant;
use trefoil_core::model::Refusal;
use trefoil_log::{Append, Found, KeyQuery, Limits, Page, Start, StoredBatch};

use super::{Pending, Stored, StoredTopic, after, ready};
use crate::cursor::Cursor;
use crate::hub::PATIENCE;

/// What a write requires of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Absent,
    Present,
    /// Its value is the one at this offset.
    At(u64),
}

/// What tells a watcher's present values from the changes that follow them.
#[derive(Debug, Clone)]
pub struct Watch {
    /// Where each partition ended when it began.
    ends: Arc<[u64]>,
    /// The watcher may hold values already, so it has to hear of every deletion.
    is_resumed: bool,
}

/// What a lookup does besides finding each key in its own partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Besides {
    Nothing,
    ReadValues,
    LookIn(u32),
}

/// Where some keys were last written.
struct KeyOffsets {
    /// For each key, a partition and the record in it.
    last: Vec<Option<(u32, Found)>>,
    /// How far each partition has been looked through.
    ends: BTreeMap<u32, u64>,
    /// If they were asked for, each with its partition.
    records: Vec<(u32, StoredBatch)>,
}

impl Stored {
    /// A key's record and its partition, if it has a value. It sees every acknowledged write.
    pub fn get_key(
        self: &Arc<Self>,
        topic: &StoredTopic,
        key: Bytes,
    ) -> Pending<Option<(u32, StoredBatch)>> {
        let (this, topic) = (self.clone(), topic.clone());
        Box::pin(async move {
            check_key(&topic, &key)?;
            let deadline = Instant::now() + PATIENCE;
            while Instant::now() < deadline {
                let KeyOffsets { last, records, .. } = this
                    .look_up(&topic, std::slice::from_ref(&key), Besides::ReadValues)
                    .await?;
                let Some((partition, _)) = last[0].filter(|(_, it)| !it.is_null) else {
                    return Ok(None);
                };
                if let Some(record) = records.into_iter().find(|it| it.0 == partition) {
                    return Ok(Some(record));
                }
            }
            Err(too_busy())
        })
    }

    /// Writes one message under its key, and answers with its partition and offset.
    pub fn put_key(
        self: &Arc<Self>,
        topic: &StoredTopic,
        mut append: Append,
        condition: Option<Condition>,
    ) -> Pending<(u32, Option<u64>)> {
        let key = append.records.iter().next().map(|it| it.key);
        let key = Bytes::copy_from_slice(key.unwrap_or_default());
        let (this, mut topic) = (self.clone(), topic.clone());
        let checked = check_key(&topic, &key).and_then(|()| match condition {
            Some(_) if !append.acks.promises_storage() => Err(Refusal::Invalid(
                "a conditional write is answered at the level quorum or all".into(),
            )),
            _ => Ok(()),
        });
        if checked.is_ok() && condition.is_none() && topic.former_partitions.is_empty() {
            let partition = topic.partition_of(&key);
            let appended = self.append(None, &topic, partition, append);
            return Box::pin(async move { Ok((partition, appended.await?)) });
        }
        let writing = async move {
            let deadline = Instant::now() + PATIENCE;
            while Instant::now() < deadline {
                if !topic.former_partitions.is_empty() {
                    // Or a broker that has not heard of the growth could make the key elsewhere.
                    this.enforce().await;
                }
                let found = this
                    .look_up(&topic, std::slice::from_ref(&key), Besides::Nothing)
                    .await?;
                if this.refresh(&mut topic) {
                    continue;
                }
                let partition = found.last[0].map_or(topic.partition_of(&key), |it| it.0);
                let Some(condition) = condition else {
                    return Ok((
                        partition,
                        this.append(None, &topic, partition, append).await?,
                    ));
                };
                condition.check(found.last[0].map(|it| it.1))?;
                append.if_unchanged_since = found.ends.get(&partition).copied();
                let offset = match this
                    .append_alone(None, &topic, partition, append.clone())
                    .await
                {
                    Err(Refusal::ConditionFailed(_)) => continue,
                    outcome => outcome?,
                };
                append.if_unchanged_since = None;
                let copied = this.with_copies((&topic, partition), append, |_| ready(Ok(offset)));
                return Ok((partition, copied.await?));
            }
            Err(too_busy())
        };
        after(checked, |()| self.hub.detach(writing))
    }

    /// Begins a watch, which reads from the oldest unless it `is_resumed`.
    pub fn watch(&self, topic: &StoredTopic, is_resumed: bool) -> Pending<Watch> {
        after(check_compacted(topic), |()| {
            let start = Start::Latest;
            let ends = (0..topic.partitions)
                .map(|partition| self.locate(topic, Cursor { partition, start }));
            let ends = try_join_all(ends);
            Box::pin(async move {
                let ends = ends.await?.iter().map(|page| page.next).collect();
                Ok(Watch { ends, is_resumed })
            })
        })
    }

    /// Leaves in a page what a watcher is to get.
    pub async fn keep_watched(
        &self,
        topic: &StoredTopic,
        watch: &Watch,
        (partition, page): (u32, &mut Page),
    ) -> Result<(), Refusal> {
        let end = watch.ends.get(partition as usize).copied().unwrap_or(0);
        let old = page.messages().take_while(|(offset, _)| *offset < end);
        let keys = Vec::from_iter(old.map(|(_, it)| Bytes::copy_from_slice(it.key)));
        let mut last = self
            .look_up(topic, &keys, Besides::LookIn(partition))
            .await?
            .last
            .into_iter();
        let mut kept = Vec::new();
        for batch in &page.batches {
            let wanted = batch.messages().filter(|(offset, message)| {
                let is_news = last.next().is_none_or(|last| {
                    last.is_some_and(|(at, it)| {
                        (at, it.offset) == (partition, *offset) && (watch.is_resumed || !it.is_null)
                    })
                });
                is_news && message.has_key()
            });
            kept.extend(batch.parts(wanted.map(|(offset, _)| offset)));
        }
        page.batches = kept;
        Ok(())
    }

    async fn look_up(
        &self,
        topic: &StoredTopic,
        keys: &[Bytes],
        besides: Besides,
    ) -> Result<KeyOffsets, Refusal> {
        let (also, reads) = match besides {
            Besides::LookIn(partition) => (Some(partition), false),
            _ => (None, besides == Besides::ReadValues),
        };
        let mut asked = BTreeMap::<u32, Vec<usize>>::new();
        for (index, key) in keys.iter().enumerate() {
            for partition in topic.partitions_of(key).chain(also) {
                let indexes = asked.entry(partition).or_default();
                indexes.extend((indexes.last() != Some(&index)).then_some(index));
            }
        }
        let lookups = asked.iter().map(|(&partition, indexes)| {
            let keys = indexes.iter().map(|&index| keys[index].clone()).collect();
            self.in_storage(|storage| storage.find(topic, partition, KeyQuery { keys, reads }))
        });
        let lookups = try_join_all(lookups).await?;
        let (mut all, mut ends) = (vec![Vec::new(); keys.len()], BTreeMap::new());
        let mut records = Vec::new();
        for ((partition, indexes), lookup) in asked.into_iter().zip(lookups) {
            ends.insert(partition, lookup.latest);
            records.extend(lookup.records.into_iter().map(|it| (partition, it)));
            for (index, found) in indexes.into_iter().zip(lookup.found) {
                all[index].extend(found.map(|it| (partition, it)));
            }
        }
        let last = try_join_all(
            all.into_iter()
                .map(|places| self.stored_last(topic, places)),
        )
        .await?;
        Ok(KeyOffsets {
            last,
            ends,
            records,
        })
    }

    async fn stored_last(
        &self,
        topic: &StoredTopic,
        mut places: Vec<(u32, Found)>,
    ) -> Result<Option<(u32, Found)>, Refusal> {
        if places.len() < 2 {
            return Ok(places.pop());
        }
        let reads = places
            .iter()
            .map(|(partition, it)| self.record_at(topic, *partition, it.offset));
        // One that has just been cleaned away was superseded since the lookup.
        let times = try_join_all(reads).await?.into_iter();
        let times = times.map(|record| record.map_or(i64::MAX, |it| it.timestamp));
        Ok(times
            .zip(places)
            .max_by_key(|(time, _)| *time)
            .map(|(_, place)| place))
    }

    /// None if it has been removed.
    async fn record_at(
        &self,
        topic: &StoredTopic,
        partition: u32,
        offset: u64,
    ) -> Result<Option<StoredBatch>, Refusal> {
        let read = self.read(
            topic,
            Cursor::at((partition, offset)),
            Limits::ONE,
            Duration::ZERO,
        );
        Ok(read.await?.batches.pop().filter(|it| it.offset == offset))
    }
}

impl Condition {
    fn check(self, last: Option<Found>) -> Result<(), Refusal> {
        let why = match (self, last.filter(|it| !it.is_null).map(|it| it.offset)) {
            (Self::Absent, None) | (Self::Present, Some(_)) => return Ok(()),
            (Self::At(wanted), Some(offset)) if wanted == offset => return Ok(()),
            (_, None) => "the key has no value".to_owned(),
            (_, Some(offset)) => format!("the key has the value at offset {offset}"),
        };
        Err(Refusal::ConditionFailed(why))
    }
}

fn check_compacted(topic: &StoredTopic) -> Result<(), Refusal> {
    match topic.is_compacted {
        true => Ok(()),
        false => Err(Refusal::NotCompacted(topic.id.clone())),
    }
}

fn check_key(topic: &StoredTopic, key: &[u8]) -> Result<(), Refusal> {
    check_compacted(topic)?;
    match key.is_empty() {
        true => Err(Refusal::Invalid("the key is empty".into())),
        false => Ok(()),
    }
}

fn too_busy() -> Refusal {
    Refusal::Unavailable("the key kept changing under this request; try again".into())
}
