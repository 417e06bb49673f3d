//! One group's part of the write-ahead log, as openraft wants to see it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};

use futures_util::{Stream, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use tokio_util::sync::CancellationToken;

use super::GroupId;
use super::types::{BARE_WEIGHT, LogEntry, LogId, RUN_BYTES, Types, Vote, stand_in};
use super::wal::Wal;

#[derive(Clone)]
pub(super) struct LogStore {
    pub wal: Wal,
    pub group: GroupId,
    pub stop: CancellationToken,
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(index) => *index,
        Bound::Excluded(index) => index.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(index) => index.saturating_add(1),
        Bound::Excluded(index) => *index,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<LogEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.wal
            .read(self.group, half_open(range), usize::MAX)
            .await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<LogEntry>> {
        let mut entries = self.wal.read(self.group, start..end, RUN_BYTES).await?;
        // A replication task that is being replaced can be overtaken by a purge.
        if entries
            .first()
            .is_some_and(|first| first.log_id.index != start)
        {
            entries.clear();
        }
        Ok(entries)
    }

    /// Raft collects all of this before any is applied, and it may be all of the log. So commands
    /// beyond the first run are left out, and the applier reads them when their turn comes.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl Stream<Item = io::Result<LogEntry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let range = half_open(range);
        let outline = async move {
            let mut entries = self.wal.read(self.group, range.clone(), RUN_BYTES).await?;
            let next = entries
                .last()
                .map_or(range.end, |last| last.log_id.index + 1);
            for (id, weight) in self.wal.weights(self.group, next..range.end) {
                match weight > BARE_WEIGHT {
                    true => entries.push(stand_in(id)),
                    false => {
                        entries.extend(self.wal.read(self.group, id.index..id.index + 1, 0).await?)
                    }
                }
            }
            io::Result::Ok(stream::iter(entries.into_iter().map(Ok)))
        };
        stream::once(outline).try_flatten()
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.wal.head(self.group).vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.wal.head(self.group).purged;
        Ok(LogState {
            last_purged_log_id: purged,
            last_log_id: self.wal.last_id(self.group).or(purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let saved = self
            .stop
            .run_until_cancelled(self.wal.save_vote(self.group, *vote))
            .await;
        saved.unwrap_or_else(|| Err(io::Error::other("the group has stopped")))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = LogEntry> + Send,
        I::IntoIter: Send,
    {
        self.wal.append(self.group, entries, flushed);
        Ok(())
    }

    // Neither of these waits: the log is written in order, so they are synced before anything
    // that depends on them.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.wal
            .truncate(self.group, last.map_or(0, |id| id.index + 1));
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.wal.purge(self.group, last);
        Ok(())
    }
}
