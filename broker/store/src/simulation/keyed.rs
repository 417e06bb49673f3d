//! A compacted topic: counters that clients race to raise, keys that come and go, and settings that
//! change meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use trefoil_log::{Append, Found, KeyQuery, Limits, Lookup, Page, Start};
use trefoil_proto::settings::SettingsChange;

use super::clients::excuse;
use super::model::{Verdict, demand};
use super::world::World;
use crate::shard::keyed_records;
use crate::{Error, Partition, Pending, Store, TopicKey};

const COUNTERS: u8 = 3;
const PAGE: Limits = Limits {
    records: 100,
    bytes: 100_000,
};
/// More than all that is current, with what may be superseded beside it, takes.
const CLEANED_BYTES: u64 = 60_000;

#[derive(Debug, Default)]
pub struct KeyedModel {
    pub topic: Option<TopicKey>,
    /// The offset of each count that was acknowledged or read.
    counts: BTreeMap<(Bytes, u64), u64>,
    /// The last offset at which each key is known to have been written.
    written: BTreeMap<Bytes, u64>,
    /// Those whose deletion was sent, and those whose deletion was acknowledged.
    doomed: BTreeSet<Bytes>,
    deleted: BTreeSet<Bytes>,
}

impl KeyedModel {
    fn note_count(&mut self, key: &Bytes, count: u64, offset: u64) -> Verdict {
        let first = *self.counts.entry((key.clone(), count)).or_insert(offset);
        demand!(
            first == offset,
            "{key:?} became {count} at {first} and at {offset}"
        );
        let last = self.written.entry(key.clone()).or_default();
        *last = offset.max(*last);
        Ok(())
    }
}

fn put(key: &Bytes, value: Option<Vec<u8>>, if_unchanged_since: Option<u64>) -> Append {
    let records = keyed_records([(key, value.map(Bytes::from).as_ref())].into_iter());
    Append {
        if_unchanged_since,
        ..Append::new("keyed".into(), records, Duration::from_secs(4))
    }
}

impl World {
    fn keyed(&self) -> Partition {
        let topic = self
            .model()
            .keyed
            .topic
            .expect("the topic has been created");
        Partition { topic, number: 0 }
    }

    /// None if faults or a condition have kept it from being answered.
    async fn try_keyed<T>(
        &self,
        rng: &mut Rng,
        ask: impl FnOnce(&Store) -> Pending<T>,
    ) -> Result<Option<T>, String> {
        match self.at_any(rng, self.keyed().topic, ask).await? {
            Some(Ok(answer)) => Ok(Some(answer)),
            Some(Err(Error::Conflict)) | None => Ok(None),
            Some(Err(error)) => excuse(&error).map(|()| None),
        }
    }

    pub async fn count_up(&self, mut rng: Rng) -> Verdict {
        while self.is_busy() {
            self.rest(&mut rng, 1500).await;
            let key = Bytes::from(format!("counter-{}", rng.u8(..COUNTERS)));
            // A first try may only have the key watched.
            for _ in 0..2 {
                self.raise(&mut rng, &key).await?;
            }
        }
        Ok(())
    }

    async fn raise(&self, rng: &mut Rng, key: &Bytes) -> Verdict {
        let (partition, known) = (self.keyed(), self.model().keyed.written.get(key).copied());
        let query = KeyQuery {
            keys: vec![key.clone()],
            reads: true,
        };
        let find = |store: &Store| store.find(partition, query.clone());
        let Some(Lookup {
            found,
            records,
            latest,
        }) = self.try_keyed(rng, find).await?
        else {
            return Ok(());
        };
        demand!(
            found[0].map(|it| it.offset) >= known,
            "{key:?} is found at {found:?}, and was at {known:?}"
        );
        let mut count = 0;
        if let Some(Found { offset, .. }) = found[0] {
            let read =
                |store: &Store| store.read(partition, Start::Offset(offset), PAGE, Duration::ZERO);
            let page = self.try_keyed(rng, read).await?.unwrap_or_default();
            let Some((_, record)) = page.messages().find(|it| it.0 == offset) else {
                return Ok(());
            };
            demand!(record.key == key, "{offset} does not hold {key:?}");
            let mut looked_up = records.iter().flat_map(|it| it.messages());
            demand!(
                looked_up.all(|it| it == (offset, record)),
                "a lookup has another record for {key:?}"
            );
            count = u64::from_le_bytes(*record.data.first_chunk().ok_or("no count")?);
            self.model().keyed.note_count(key, count, offset)?;
        }
        let value = (count + 1)
            .to_le_bytes()
            .repeat([1, 50, 700][rng.usize(..3)]);
        let write =
            |store: &Store| store.append(partition, put(key, Some(value), Some(latest)), None);
        match self.try_keyed(rng, write).await?.flatten() {
            Some(offset) => self.model().keyed.note_count(key, count + 1, offset),
            None => Ok(()),
        }
    }

    /// Writes keys once, and deletes most of them later.
    pub async fn come_and_go(&self, mut rng: Rng) -> Verdict {
        let (partition, mut present) = (self.keyed(), Vec::new());
        for number in (0..).take_while(|_| self.is_busy()) {
            self.rest(&mut rng, 1500).await;
            let key = Bytes::from(format!("passing-{number}"));
            let write =
                |store: &Store| store.append(partition, put(&key, Some(vec![7; 100]), None), None);
            if let Some(offset) = self.try_keyed(&mut rng, write).await?.flatten() {
                self.model().keyed.written.insert(key.clone(), offset);
                present.push(key);
            }
            if present.len() > 3 {
                let key = present.swap_remove(rng.usize(..present.len()));
                self.model().keyed.doomed.insert(key.clone());
                let delete = |store: &Store| store.append(partition, put(&key, None, None), None);
                if self.try_keyed(&mut rng, delete).await?.is_some() {
                    self.model().keyed.deleted.insert(key);
                }
            }
        }
        Ok(())
    }

    /// Turns compaction off and on, and perhaps adds partitions, which must then take writes.
    pub async fn alter(&self, mut rng: Rng) -> Verdict {
        let (topic, grows, mut number) = (self.keyed().topic, rng.bool(), 0);
        loop {
            self.rest(&mut rng, 10_000).await;
            let (is_last, mut change) = (!self.is_busy(), SettingsChange::default());
            change.compact = Some(is_last || rng.u8(..4) > 0);
            number += u32::from(grows);
            change.partitions = Some(number + 1);
            // A removed broker always refuses, and the last change has to get through in time.
            let broker = rng.choice(self.staying()).expect("one always stays");
            match self
                .at(broker, topic, |store| store.alter(topic, change, None))
                .await?
            {
                Some(Ok(())) => {}
                Some(Err(error)) => {
                    excuse(&error)?;
                    continue;
                }
                None => continue,
            }
            let (added, first) = (
                Partition { topic, number },
                put(&"first".into(), Some(vec![1]), None),
            );
            if grows {
                match self
                    .at(broker, topic, |store| store.append(added, first, None))
                    .await?
                {
                    Some(Ok(offset)) => {
                        demand!(offset == Some(0), "{added:?} begins at {offset:?}")
                    }
                    // A broker that has started again may be behind what it had heard.
                    Some(Err(Error::Invalid(_))) | None => {}
                    Some(Err(error)) => excuse(&error)?,
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Those that keep the first partition, as one broker sees it.
    pub fn keyed_replicas(&self, seen_by: usize) -> Vec<usize> {
        let holders = self.rig.store(seen_by).placement(self.keyed()).replicas;
        Vec::from_iter(
            self.rig
                .brokers()
                .filter(|it| holders.contains(&super::Rig::address(*it))),
        )
    }

    /// Checks what a broker reads of the first partition, or says why it is not there yet.
    pub async fn read_keys_back(&self, broker: usize) -> Result<Option<String>, String> {
        let (mut values, mut page) = (BTreeMap::new(), Page::default());
        let end = self
            .model()
            .keyed
            .written
            .values()
            .max()
            .map_or(0, |last| last + 1);
        while page.next < end.max(page.bounds.latest) {
            let (store, next) = (self.rig.store(broker), page.next);
            page = match store
                .read(self.keyed(), Start::Offset(next), PAGE, Duration::ZERO)
                .await
            {
                Ok(page) if page.next > next && page.bounds.bytes < CLEANED_BYTES => page,
                other => {
                    return Ok(Some(format!(
                        "broker {broker} reads keys at {next}: {:?}",
                        other.map(|it| it.bounds)
                    )));
                }
            };
            demand!(page.from == next, "the keys before {} are lost", page.from);
            for (offset, message) in page.messages() {
                values.insert(
                    Bytes::copy_from_slice(message.key),
                    (!message.is_null()).then_some(offset),
                );
            }
        }
        let model = &self.model().keyed;
        for (key, &written) in &model.written {
            let value = values.get(key).copied().flatten();
            demand!(
                value >= Some(written) || model.doomed.contains(key),
                "broker {broker} has {key:?} at {value:?}, and it was at {written}"
            );
            if value.is_some() && model.deleted.contains(key) {
                return Ok(Some(format!("broker {broker} still has {key:?}")));
            }
        }
        Ok(None)
    }
}
