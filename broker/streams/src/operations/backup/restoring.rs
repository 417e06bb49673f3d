//! Fills an empty cluster from a backup.
//!
//! The cluster is sealed meanwhile, so clients see all of it or none. The seal names the backup and
//! the patterns: the same restore goes on where it has stopped.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use trefoil_core::model::{Map, Refusal};
use trefoil_log::codec::WireWriter;
use trefoil_log::{KeyQuery, Page, RowEdit};
use trefoil_proto::admin::{Chunk, Summary};
use trefoil_store::{Error, Partition, Pending, Store, StoredDefinition, Topic, TopicKey};

use super::format::{BackupDecoder, BackupEntry};
use super::selection::BackupSelection;
use crate::operations::{Operations, refused};

const MAX_WRITING_BYTES: u64 = 32 << 20;
const MAX_WRITES: usize = 4096;

struct Restore<'a> {
    store: &'a Store,
    patterns: Vec<String>,
    selection: BackupSelection,
    decoder: BackupDecoder,
    /// Set once the cluster has it.
    seal: Option<Bytes>,
    /// The keys here, by those in the backup.
    keys: Map<TopicKey, TopicKey>,
    /// If an earlier try has begun: where it has left each log.
    ends: Option<Map<Partition, u64>>,
    /// Each with its place in the file.
    writes: VecDeque<(u64, Pending<()>)>,
    /// They are not hidden by the seal, and so wait for the end.
    accounts: Vec<RowEdit>,
}

impl Operations {
    /// The first chunk has the patterns. Chunks that stop before the last leave the restore to be run again.
    pub async fn restore(
        &self,
        mut chunks: impl Stream<Item = Chunk> + Unpin,
    ) -> Result<Summary, Refusal> {
        let interrupted =
            || Refusal::Unavailable("the restore was interrupted; run it again".into());
        let mut chunk = chunks.next().await.ok_or_else(interrupted)?;
        let mut restore = Restore {
            store: self.store()?,
            selection: BackupSelection::new(&chunk.patterns)?,
            patterns: std::mem::take(&mut chunk.patterns),
            decoder: BackupDecoder::default(),
            seal: None,
            keys: Map::default(),
            ends: None,
            writes: VecDeque::new(),
            accounts: Vec::new(),
        };
        loop {
            restore.take(&chunk).await?;
            if chunk.is_last {
                return restore.finish().await.map_err(refused);
            }
            chunk = chunks.next().await.ok_or_else(interrupted)?;
        }
    }
}

impl Restore<'_> {
    async fn take(&mut self, chunk: &Chunk) -> Result<(), Refusal> {
        self.decoder.feed(&chunk.data);
        let damage = loop {
            match self.decoder.next() {
                Ok(Some(entry))
                    if self.seal.is_none() != matches!(entry, BackupEntry::Head(..)) =>
                {
                    break self.decoder.damage("its head is out of place");
                }
                Ok(Some(entry)) => self.store_entry(entry).await.map_err(refused)?,
                Ok(None) => match self.decoder.finish() {
                    Err(damage) if chunk.is_last => break damage,
                    _ => return Ok(()),
                },
                Err(damage) => break damage,
            }
        };
        if let Some(seal) = self.seal.take() {
            self.store.unseal(seal, true).await.map_err(refused)?;
        }
        Err(Refusal::Invalid(format!("{damage}; nothing was restored")))
    }

    async fn store_entry(&mut self, entry: BackupEntry) -> Result<(), Error> {
        let seal = self.seal.clone().unwrap_or_default();
        match self.selection.pick(entry) {
            Some(BackupEntry::Head(id, _)) => self.begin(id).await?,
            Some(BackupEntry::Topics(all)) if !all.is_empty() => self.create(seal, all).await?,
            Some(BackupEntry::Definitions(all)) if !all.is_empty() => {
                let here = |it: StoredDefinition| match it.topic {
                    Some(key) => Some(StoredDefinition {
                        topic: Some(*self.keys.get(&key)?),
                        ..it
                    }),
                    None => Some(it),
                };
                self.store
                    .restore(seal, Vec::new(), all.into_iter().filter_map(here).collect())
                    .await?;
            }
            Some(BackupEntry::Accounts(rows)) => self
                .accounts
                .extend(rows.into_iter().map(|(name, value)| (name, Some(value)))),
            Some(BackupEntry::Page(partition, page)) => self.write(partition, page).await?,
            Some(BackupEntry::Deleted(key)) => {
                self.await_writes(u64::MAX).await?;
                if let Some(key) = self.keys.swap_remove(&key) {
                    self.store.delete(key).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn begin(&mut self, id: u128) -> Result<(), Error> {
        let seal = WireWriter::default().put(&id).put(&self.patterns).join();
        if self.store.is_member() && self.store.contents().await?.seal.as_ref() == Some(&seal) {
            self.ends = Some(Map::default());
        }
        self.store.seal(seal.clone()).await?;
        self.seal = Some(seal);
        Ok(())
    }

    async fn create(&mut self, seal: Bytes, all: Vec<Topic>) -> Result<(), Error> {
        let former = Map::from_iter(all.iter().map(|it| (it.id.clone(), it.key)));
        self.store.restore(seal, all, Vec::new()).await?;
        let now = self.store.contents().await?.topics;
        self.keys.extend(
            now.iter()
                .filter_map(|it| Some((*former.get(&it.id)?, it.key))),
        );
        Ok(())
    }

    async fn write(&mut self, partition: Partition, page: Page) -> Result<(), Error> {
        let topic = *self.keys.get(&partition.topic).ok_or(Error::NoSuchTopic)?;
        let partition = Partition { topic, ..partition };
        if let Some(ends) = &mut self.ends {
            if !ends.contains_key(&partition) {
                ends.insert(
                    partition,
                    self.store
                        .find(partition, KeyQuery::default())
                        .await?
                        .latest,
                );
            }
            if page.next <= ends[&partition] {
                return Ok(());
            }
        }
        self.await_writes(self.decoder.bytes.saturating_sub(MAX_WRITING_BYTES))
            .await?;
        self.writes
            .push_back((self.decoder.bytes, self.store.restore_page(partition, page)));
        Ok(())
    }

    /// Those from before this place in the file, and any that are too many.
    async fn await_writes(&mut self, place: u64) -> Result<(), Error> {
        while self.writes.len() >= MAX_WRITES
            || self.writes.front().is_some_and(|(at, _)| *at < place)
        {
            if let Some((_, write)) = self.writes.pop_front() {
                write.await?;
            }
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<Summary, Error> {
        self.await_writes(u64::MAX).await?;
        if !self.accounts.is_empty() {
            self.store.edit_accounts(self.accounts, None).await?;
        }
        self.store
            .unseal(self.seal.unwrap_or_default(), false)
            .await?;
        Ok(Summary {
            bytes: self.decoder.bytes,
            ..self.selection.summary
        })
    }
}
