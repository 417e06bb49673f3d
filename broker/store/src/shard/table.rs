//! A topic's table: rows that its home keeps, as the keyed records of a compacted log.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::timeout;
use trefoil_log::{Limits, Page, Start};

use super::command::Operation;
use super::replica::Replica;
use super::{PATIENCE, Shard, no_majority};
use crate::{Epoch, Error, Partition, TopicKey};

const PAGE: Limits = Limits {
    records: 4096,
    bytes: 1 << 20,
};

fn with_page(mut rows: BTreeMap<Bytes, Bytes>, page: &Page) -> BTreeMap<Bytes, Bytes> {
    for (_, message) in page.messages() {
        // Copies, so that a row does not keep the buffer that it came in alive.
        let copy = Bytes::copy_from_slice;
        match message.is_null() {
            true => rows.remove(message.key),
            false => rows.insert(copy(message.key), copy(message.data)),
        };
    }
    rows
}

impl Shard {
    pub async fn load_table(
        self: Arc<Self>,
        topic: TopicKey,
    ) -> Result<(Epoch, Vec<(Bytes, Bytes)>), Error> {
        let epoch = self.epoch().ok_or(Error::Deposed)?;
        let local = self.local()?;
        self.move_tables(&local.replica).await?;
        let barrier = timeout(PATIENCE, local.group.read_barrier()).await;
        if self.epoch() != Some(epoch) {
            return Err(Error::Deposed);
        }
        barrier.map_err(|_| no_majority())??;
        local.replica.ledger.lock().topics.check(topic)?;
        Ok((
            epoch,
            local.replica.read_table(Partition::table(topic)).await?,
        ))
    }

    /// As the leader, which has applied all that format 1 left in the log.
    pub async fn move_tables(self: &Arc<Self>, replica: &Replica) -> Result<(), Error> {
        if replica.ledger.lock().topics.old_tables.is_empty() {
            return Ok(());
        }
        self.commit(Operation::MoveTables, PATIENCE).await
    }
}

impl Replica {
    async fn read_table(self: &Arc<Self>, table: Partition) -> Result<Vec<(Bytes, Bytes)>, Error> {
        let log = self.logs.get(table)?;
        loop {
            let (cleaned, _) = log.segments.cleaned();
            let (mut rows, mut next, end) = (BTreeMap::new(), 0, log.bounds().latest);
            while next < end {
                let page = self.read(table, Start::Offset(next), PAGE).await?;
                next = page.next;
                rows = self.run(move |_| with_page(rows, &page)).await;
            }
            // Else a row may have been read, and its removal cleaned away before that was.
            if self
                .ledger
                .lock()
                .topics
                .cleaning(table)
                .ordered
                .nulls_before
                <= cleaned.before
            {
                return Ok(self.run(|_| rows.into_iter().collect()).await);
            }
            tokio::time::sleep(super::RETRY_TIME).await;
        }
    }
}
