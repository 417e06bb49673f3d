//! A topic's table: rows that its home keeps, as the keyed records of a compacted log.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use tokio::time::timeout;
use trefoil_log::{Limits, Page, Start};

use super::command::{AppendCommand, Guard, Operation};
use super::replica::Replica;
use super::{PATIENCE, Shard, no_majority, rows};
use crate::{Error, LoadedTable, Partition, Pending, RowEdit, TableVersion, TopicKey};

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
    pub async fn load_table(self: Arc<Self>, topic: TopicKey) -> Result<LoadedTable, Error> {
        let epoch = self.epoch().ok_or(Error::Deposed)?;
        let local = self.local()?;
        self.move_tables(&local.replica).await?;
        let barrier = timeout(PATIENCE, local.group.read_barrier()).await;
        if self.epoch() != Some(epoch) {
            return Err(Error::Deposed);
        }
        barrier.map_err(|_| no_majority())??;
        local.replica.ledger.lock().topics.check(topic)?;
        let (end, rows) = local.replica.read_table(Partition::table(topic)).await?;
        let end = Some(end);
        Ok((TableVersion { epoch, end }, rows))
    }

    pub fn edit_table(
        self: &Arc<Self>,
        topic: TopicKey,
        seen: TableVersion,
        edits: &[RowEdit],
    ) -> Pending<TableVersion> {
        let TableVersion { epoch, end } = seen;
        if self.epoch() != Some(epoch) {
            return Box::pin(ready(Err(Error::Deposed)));
        }
        let records = rows::records(edits.iter().map(|(key, value)| (key, value.as_ref())));
        let edited = TableVersion {
            epoch,
            end: end.map(|end| end + records.count() as u64),
        };
        let operation = Operation::Append(AppendCommand {
            partition: Partition::table(topic),
            publisher: Arc::default(),
            records,
            producer: None,
            guard: end.map_or(Guard::Epoch(epoch), |end| Guard::EndsAt(epoch, end)),
        });
        Box::pin(self.commit(operation, PATIENCE).map_ok(move |()| edited))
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
    /// The offset that it has read up to, and the rows.
    async fn read_table(
        self: &Arc<Self>,
        table: Partition,
    ) -> Result<(u64, Vec<(Bytes, Bytes)>), Error> {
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
                return Ok((next, self.run(|_| rows.into_iter().collect()).await));
            }
            tokio::time::sleep(super::RETRY_TIME).await;
        }
    }
}
