//! A consumer group as a broker runs it: at the topic's home, with its position in the table.

use std::time::Duration;

use bytes::{Buf, Bytes};
use fastrand::Rng;
use trefoil_log::{Limits, Start};

use super::clients::excuse;
use super::model::{Verdict, demand};
use super::world::World;
use crate::{Epoch, Error, TableVersion};

const ROW: Bytes = Bytes::from_static(b"group");

/// Later commits are greater.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Commit {
    epoch: u64,
    serial: u64,
    position: u64,
}

impl Commit {
    fn encode(self) -> Bytes {
        let fields = [self.epoch, self.serial, self.position];
        fields.map(u64::to_be_bytes).concat().into()
    }

    fn decode(mut row: Bytes) -> Self {
        Self {
            epoch: row.get_u64(),
            serial: row.get_u64(),
            position: row.get_u64(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Group {
    asked: Vec<Commit>,
    acknowledged: Vec<Commit>,
    /// What each home found when it began.
    loaded: Vec<(Epoch, Commit)>,
}

impl Group {
    /// A home has seen every commit of earlier ones, even one that is acknowledged afterwards.
    fn check(&self) -> Verdict {
        for (epoch, found) in &self.loaded {
            let is_real = *found == Commit::default() || self.asked.contains(found);
            demand!(is_real, "nobody made {found:?}");
            let earlier = self.acknowledged.iter().filter(|it| it.epoch < epoch.0);
            let last = earlier.max();
            demand!(
                last <= Some(found),
                "{epoch:?} began at {found:?}, not at {last:?}"
            );
        }
        Ok(())
    }
}

impl World {
    /// Finds a broker that takes itself for the home, and works there until it is told otherwise.
    pub async fn coordinate(&self, mut rng: Rng) -> Verdict {
        let topic = self.partition(0).topic;
        while self.is_busy() {
            self.rest(&mut rng, 2000).await;
            let homes = self.rig.brokers().filter(|&broker| {
                let store = self.rig.try_store(broker);
                store.is_some_and(|store| store.epoch(topic).is_some())
            });
            let Some(home) = rng.choice(homes.collect::<Vec<_>>()) else {
                continue;
            };
            match self.at(home, topic, |it| it.load_table(topic)).await? {
                Some(Ok((TableVersion { epoch, .. }, rows))) => {
                    let row = rows.into_iter().find(|(key, _)| *key == ROW);
                    let found = row.map(|(_, row)| Commit::decode(row)).unwrap_or_default();
                    self.model().group.loaded.push((epoch, found));
                    self.model().group.check()?;
                    let mut position = Some(found.position);
                    while let Some(from) = position.filter(|_| self.is_busy()) {
                        self.rest(&mut rng, 4000).await;
                        position = self.advance(home, epoch, from).await?;
                    }
                }
                Some(Err(Error::Deposed)) | None => {}
                Some(Err(error)) => excuse(&error)?,
            }
        }
        Ok(())
    }

    /// Reads on and commits. Gives the new position, unless the home has to load the table again.
    async fn advance(&self, home: usize, epoch: Epoch, from: u64) -> Result<Option<u64>, String> {
        let (partition, records, bytes) = (self.partition(0), 20, 50_000);
        let (topic, limits) = (partition.topic, Limits { records, bytes });
        let read = self.at(home, topic, |store| {
            store.read(partition, Start::Offset(from), limits, Duration::ZERO)
        });
        let page = match read.await? {
            Some(Ok(page)) => page,
            Some(Err(error)) => return excuse(&error).map(|()| None),
            None => return Ok(None),
        };
        self.model().logs[0].read(from, &page)?;
        let commit = Commit {
            epoch: epoch.0,
            serial: self.model().group.asked.len() as u64,
            position: page.next,
        };
        self.model().group.asked.push(commit);
        let edits = vec![(ROW, Some(commit.encode()))];
        let edited = self.at(home, topic, |it| it.edit_table(topic, epoch.into(), edits));
        match edited.await? {
            Some(Ok(_)) => {
                self.model().group.acknowledged.push(commit);
                self.model().group.check().map(|()| Some(page.next))
            }
            Some(Err(Error::Deposed)) | None => Ok(None),
            Some(Err(error)) => excuse(&error).map(|()| None),
        }
    }
}
