//! Producers, readers and administrators, who ask any broker and carry on whatever it answers.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use trefoil_log::{Acks, Append, Limits, Producer, Start};

use super::model::{Table, Verdict, demand, records};
use super::world::{World, pause};
use crate::{Error, Partition, Settings, TableVersion};

/// How many batches a producer sends without waiting.
const WINDOW: u16 = 4;

pub fn append(writer: u8, batch: u16, acks: Acks, is_idempotent: bool) -> Append {
    let producer = Producer {
        id: writer.into(),
        sequence: batch.into(),
        ..Producer::default()
    };
    Append {
        acks,
        producer: is_idempotent.then_some(producer),
        ..Append::new(
            format!("writer-{writer}").into(),
            records(writer, batch),
            Duration::from_secs(4),
        )
    }
}

pub fn settings(partitions: u32) -> Settings {
    Settings::default().partitions(partitions).retention(None)
}

/// The failures that faults explain.
pub fn excuse(error: &Error) -> Verdict {
    let is_due = matches!(error, Error::Unavailable(_) | Error::Disk(_));
    demand!(is_due, "a client was told: {error}");
    Ok(())
}

impl World {
    /// An idempotent producer repeats each batch until it is acknowledged. Others never repeat.
    pub async fn produce(
        &self,
        mut rng: Rng,
        writer: u8,
        partition: Partition,
        is_idempotent: bool,
    ) -> Verdict {
        let (mut next, mut sent) = (0, 0);
        while self.is_busy() || is_idempotent && next < sent {
            self.rest(&mut rng, 4000).await;
            let acks = [Acks::All, Acks::Quorum][usize::from(rng.u8(..8) > 0)];
            let batches = next..next + rng.u16(1..=WINDOW);
            let asked = self.at_any(&mut rng, partition.topic, |store| {
                let send = |batch| {
                    self.model().logs[partition.number as usize].sending(writer, batch);
                    store.append(partition, append(writer, batch, acks, is_idempotent), None)
                };
                join_all(batches.clone().map(send))
            });
            let Some(answers) = asked.await? else {
                continue;
            };
            sent = sent.max(batches.end);
            let log = &mut self.model().logs[partition.number as usize];
            for (batch, answer) in batches.zip(answers) {
                tracing::debug!("writer {writer}, batch {batch}: {answer:?}");
                match &answer {
                    Ok(offset) => log.acknowledged(writer, batch, offset.ok_or("no offset")?)?,
                    Err(Error::OutOfSequence { expected }) => {
                        let is_due = (next..batch).contains(&(*expected as u16));
                        demand!(
                            is_due,
                            "batch {expected} is missed, with {next} acknowledged"
                        );
                    }
                    Err(error) => excuse(error)?,
                }
                if !is_idempotent && answer.is_err() {
                    log.abandoned.insert((writer, batch));
                }
                if !is_idempotent || answer.is_ok() {
                    next = batch + 1;
                }
            }
        }
        Ok(())
    }

    /// Follows a partition, sometimes goes back, and perhaps trims it.
    pub async fn consume(&self, mut rng: Rng, partition: Partition, trims: bool) -> Verdict {
        let (mut next, number) = (0, partition.number as usize);
        while self.is_busy() {
            pause(&mut rng, 3000).await;
            let limits = Limits {
                records: rng.usize(1..60),
                bytes: rng.usize(..100_000),
            };
            let start = [rng.u64(..=next), next][usize::from(rng.u8(..5) > 0)];
            let wait = Duration::from_millis(rng.u64(..2) * 500);
            let read = self.at_any(&mut rng, partition.topic, |store| {
                store.read(partition, Start::Offset(start), limits, wait)
            });
            match read.await? {
                Some(Ok(page)) => {
                    self.model().logs[number].read(start, &page)?;
                    next = next.max(page.next);
                }
                Some(Err(error)) => excuse(&error)?,
                None => {}
            }
            if trims && rng.u8(..5) == 0 {
                let offset = rng.u64(..=next).max(self.model().logs[number].trim_asked);
                self.model().logs[number].trim_asked = offset;
                match self
                    .at_any(&mut rng, partition.topic, |store| {
                        store.trim(partition, offset)
                    })
                    .await?
                {
                    Some(Ok(())) => self.model().logs[number].trim_done = offset,
                    Some(Err(error)) => excuse(&error)?,
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// Loads the table wherever a broker will, and edits it in epochs old and new.
    pub async fn edit_table(&self, mut rng: Rng) -> Verdict {
        let (topic, mut epochs) = (self.partition(0).topic, Vec::new());
        while self.is_busy() {
            self.rest(&mut rng, 2500).await;
            let broker = rng.usize(self.rig.brokers());
            if let Some(TableVersion { epoch, .. }) = self.load_table(broker).await?
                && !epochs.contains(&(broker, epoch))
            {
                epochs.push((broker, epoch));
            }
            let Some(&(broker, epoch)) = rng.choice(&epochs[epochs.len().saturating_sub(2)..])
            else {
                continue;
            };
            self.model().edits += 1;
            let edit = self.model().edits;
            let rows = Table::keys(edit).map(|key| (key.clone(), Some(key)));
            match self
                .at(broker, topic, |store| {
                    store.edit_table(topic, epoch.into(), rows.into())
                })
                .await?
            {
                Some(Ok(_)) => self.model().table.edited(edit, epoch)?,
                Some(Err(Error::Deposed)) | None => {}
                Some(Err(error)) => excuse(&error)?,
            }
        }
        Ok(())
    }

    /// Checks the table, if the broker takes itself for the topic's home.
    pub async fn load_table(&self, broker: usize) -> Result<Option<TableVersion>, String> {
        let topic = self.partition(0).topic;
        if self
            .rig
            .try_store(broker)
            .and_then(|store| store.epoch(topic))
            .is_none()
        {
            return Ok(None);
        }
        match self
            .at(broker, topic, |store| store.load_table(topic))
            .await?
        {
            Some(Ok((seen, rows))) => {
                let model = &mut *self.model();
                model
                    .table
                    .loaded(seen.epoch, &rows, model.edits)
                    .map(|()| Some(seen))
            }
            Some(Err(Error::Deposed)) | None => Ok(None),
            Some(Err(error)) => excuse(&error).map(|()| None),
        }
    }

    /// Creates topics, writes to each, and deletes most of them.
    pub async fn administer(&self, mut rng: Rng) -> Verdict {
        for number in (0..).take_while(|_| self.is_busy()) {
            self.rest(&mut rng, 15_000).await;
            let id = format!("topic-{number}");
            let broker = rng.usize(self.rig.brokers());
            // Enough brokers in empty folders would found a cluster of their own.
            if (self.rig.try_store(broker)).is_none_or(|store| store.cluster().is_none()) {
                continue;
            }
            let topic = match self
                .ask(broker, |store| store.create(&id, settings(2)))
                .await?
            {
                Some(Ok((topic, is_new))) => {
                    demand!(is_new, "{id} is said to exist");
                    topic.key
                }
                Some(Err(error)) => {
                    excuse(&error)?;
                    continue;
                }
                None => continue,
            };
            let model = || self.model();
            let is_reused = model().deleted.contains(&topic);
            demand!(
                !is_reused && model().present.insert(topic),
                "{topic:?} is used twice"
            );
            let (partition, first) = (
                Partition { topic, number: 1 },
                append(0, 3, Acks::Quorum, false),
            );
            match self
                .at_any(&mut rng, partition.topic, |store| {
                    store.append(partition, first, None)
                })
                .await?
            {
                Some(Ok(offset)) => demand!(offset == Some(0), "{id} begins at {offset:?}"),
                Some(Err(error)) => excuse(&error)?,
                None => {}
            }
            if rng.u8(..4) > 0 {
                model().present.remove(&topic);
                match self
                    .at_any(&mut rng, topic, |store| store.delete(topic))
                    .await?
                {
                    Some(Ok(())) => drop(model().deleted.insert(topic)),
                    Some(Err(error)) => excuse(&error)?,
                    None => {}
                }
            }
        }
        Ok(())
    }
}
