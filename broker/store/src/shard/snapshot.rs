//! Brings a replica up to date that Raft's log no longer can: it pulls the ledger that a manifest
//! names, and then the batches that it lacks.
//!
//! Nothing counts until the checkpoint at the end. A crash before it cuts the logs back.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_log::{FORMAT, Page};

use super::ledger::PartitionEnd;
use super::offers::Manifest;
use super::peers::{FETCH_TIME, ShardCall, unreachable};
use super::replica::{Replica, decode_ledger};
use super::tombstones::Tombstones;
use crate::{Error, Partition, StoreId};

impl Replica {
    pub async fn install(
        self: &Arc<Self>,
        from: StoreId,
        manifest: Manifest,
        mark: Bytes,
    ) -> io::Result<()> {
        let encoded = self
            .pull_ledger(from, manifest)
            .await
            .map_err(io::Error::other)?;
        let ledger = decode_ledger(FORMAT, encoded.clone())?;
        self.logs.add_tombstones(&ledger.topics.deleted);
        self.run(|replica| replica.logs.write_held()).await?;
        for (partition, end) in &ledger.topics.ends {
            self.pull_log(from, *partition, *end).await?;
        }
        self.run(move |replica| replica.save(mark, encoded)).await?;
        *self.ledger.lock() = ledger;
        Ok(())
    }

    async fn pull_ledger(&self, from: StoreId, manifest: Manifest) -> Result<Bytes, Error> {
        let mut ledger = Vec::new();
        while ledger.len() < manifest.length {
            let call = ShardCall::Ledger {
                offer: manifest.offer,
                position: ledger.len(),
            };
            let piece: Bytes = self.peers.ask(from, call, FETCH_TIME).await?;
            if piece.is_empty() {
                return Err(unreachable());
            }
            ledger.extend_from_slice(&piece);
        }
        Ok(ledger.into())
    }

    async fn pull_log(
        self: &Arc<Self>,
        from: StoreId,
        partition: Partition,
        end: PartitionEnd,
    ) -> io::Result<()> {
        while let Ok(log) = self.logs.get(partition) {
            let bounds = log.segments.bounds();
            if bounds.latest >= end.latest {
                if bounds.earliest < end.trimmed {
                    let trim = move |replica: &Self| {
                        replica.logs.change(partition, |log| log.trim(end.trimmed))
                    };
                    self.run(trim).await?;
                }
                break;
            }
            let page = match self.pull(Some(from), partition, bounds.latest).await {
                Err(Error::NoSuchTopic) => break,
                page => page.map_err(io::Error::other)?,
            };
            let write = move |replica: &Self| {
                replica.logs.change(partition, |log| {
                    if page.from > bounds.latest {
                        log.reset(page.from)?;
                    }
                    log.append_page(&page)
                })
            };
            self.run(write).await?;
            log.changed.notify_waiters();
        }
        Ok(())
    }

    /// From any peer that can give them, a page from `offset` on, or from where it is kept.
    pub async fn pull(
        &self,
        first: Option<StoreId>,
        partition: Partition,
        offset: u64,
    ) -> Result<Page, Error> {
        let mut failure = unreachable();
        let cleaned = self.logs.get(partition)?.segments.cleaned().0.before;
        for store in self.peers.others(first) {
            let call = ShardCall::Pull {
                partition,
                offset,
                cleaned,
            };
            match self.peers.ask::<Page>(store, call, FETCH_TIME).await {
                Ok(page) if page.next > offset => {
                    return Ok(page);
                }
                Ok(_) => {}
                Err(Error::NoSuchTopic) => {
                    self.logs.add_tombstones(&Tombstones::of(partition.topic));
                    return Err(Error::NoSuchTopic);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
