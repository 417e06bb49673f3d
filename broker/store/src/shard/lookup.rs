//! Looks up keys in a partition. Unlike a read, it never settles for a replica that may be behind.

use tokio::time::{Instant, sleep};
use trefoil_log::{Error as LogError, KeyQuery, Limits, Lookup, Records, Start, StoredBatch};

use super::logs::PartitionLog;
use super::peers::{FETCH_TIME, ShardCall};
use super::state::Freshness;
use super::{LEADER_TIME, RETRY_TIME, Shard, no_majority};
use crate::{Error, Partition};

impl Shard {
    pub async fn find(&self, partition: Partition, query: KeyQuery) -> Result<Lookup, Error> {
        let began = Instant::now();
        loop {
            let mut outcome = self.find_here(partition, query.clone()).await;
            let leader = *self.leader.borrow();
            let mut others = self.peers.others(leader).into_iter();
            while let Err(Error::Unavailable(_) | Error::Disk(_)) = outcome
                && began.elapsed() < LEADER_TIME
                && let Some(store) = others.next()
            {
                let call = ShardCall::Find(partition, query.clone());
                outcome = self.peers.ask(store, call, FETCH_TIME).await;
            }
            match outcome {
                Err(Error::Unavailable(_)) if began.elapsed() < LEADER_TIME => {
                    sleep(RETRY_TIME).await
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn find_here(&self, partition: Partition, query: KeyQuery) -> Result<Lookup, Error> {
        let replica = self.local()?.replica;
        if self.barrier().await != Freshness::Current {
            return Err(no_majority());
        }
        let log = replica.logs.get(partition)?;
        let find = move |log: &PartitionLog| look_up(log, &query);
        replica.mending(partition, Some(&log.lookups), find).await
    }
}

/// Blocks.
fn look_up(log: &PartitionLog, query: &KeyQuery) -> Result<Lookup, LogError> {
    // In this order, since batches move from there to the segments and never back.
    let (latest, held) = (log.bounds().latest, log.held.lock().batches().to_vec());
    let found = match query.keys.is_empty() {
        true => Vec::new(),
        false => log.beside(|it| it.keys.find(&query.keys, &held))?,
    };
    let mut records = Vec::new();
    for value in found
        .iter()
        .flatten()
        .filter(|it| query.reads && !it.is_null)
    {
        records.extend(record_at(log, &held, value.offset)?);
    }
    Ok(Lookup {
        found,
        records,
        latest,
    })
}

fn record_at(
    log: &PartitionLog,
    held: &[StoredBatch],
    offset: u64,
) -> Result<Option<StoredBatch>, LogError> {
    if let Some(record) = held.iter().find_map(|it| it.part(offset..offset + 1)) {
        return Ok(Some(record));
    }
    let mut page = log.segments.read(Start::Offset(offset), Limits::ONE)?;
    let record = page.batches.pop().filter(|it| it.offset == offset);
    // A copy, so that the next read can use the memory of its whole frame.
    Ok(record.map(|it| StoredBatch {
        records: Records::of(&Vec::from_iter(it.records.iter())),
        ..it
    }))
}
