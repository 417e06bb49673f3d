//! This store's copy of a shard, and the state machine by which Raft changes it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, Shared};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use trefoil_log::{Bulk, Error as LogError, Mark};

use super::ShardContext;
use super::checkpoint::Checkpoint;
use super::ledger::{Changes, Ledger};
use super::logs::{Logs, Urgency};
use super::offers::Offers;
use super::peers::ShardPeers;
use crate::consensus::{Entry, StateMachine};
use crate::{Error, Partition, StoreId};
use trefoil_log::codec::{WireReader, WireWriter};

/// A checkpoint of more takes long, and the log would grow for as long as it gave way.
const FEW_PARTITIONS: usize = 32;

pub(super) struct Replica {
    pub context: Arc<ShardContext>,
    pub peers: Arc<ShardPeers>,
    pub folder: PathBuf,
    pub ledger: Mutex<Ledger>,
    pub logs: Logs,
    pub offers: Mutex<Offers>,
    /// Counts repairs. They take turns, so that many readers of one damaged range fetch it once.
    pub repairing: tokio::sync::Mutex<u64>,
    /// Cancelled when a sync fails: what was written since the checkpoint must be written again.
    pub trust: CancellationToken,
}

impl Replica {
    /// As of `checkpoint`, or empty. Blocks.
    pub fn open(
        context: Arc<ShardContext>,
        peers: Arc<ShardPeers>,
        folder: PathBuf,
        bulk: Bulk,
        checkpoint: Option<(u32, Checkpoint)>,
    ) -> io::Result<Arc<Self>> {
        let ledger = match &checkpoint {
            Some((format, checkpoint)) => decode_ledger(*format, checkpoint.ledger.clone())?,
            None => Ledger::default(),
        };
        let (format, Checkpoint { logs, deleted, .. }) = checkpoint.unwrap_or_default();
        Ok(Arc::new(Self {
            logs: Logs::open(
                context.clone(),
                folder.join("logs"),
                bulk,
                (format, logs),
                deleted,
            )?,
            context,
            peers,
            folder,
            ledger: Mutex::new(ledger),
            offers: Mutex::default(),
            repairing: tokio::sync::Mutex::default(),
            trust: CancellationToken::new(),
        }))
    }

    /// Starts `work` off the runtime's thread.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> BoxFuture<'static, T> {
        let replica = self.clone();
        self.context.runner.run(move || work(&replica))
    }

    fn encode_ledger(&self) -> Bytes {
        WireWriter::default().put(&*self.ledger.lock()).join()
    }

    fn checkpoint(
        self: &Arc<Self>,
        mark: Bytes,
        ledger: Bytes,
    ) -> BoxFuture<'static, io::Result<()>> {
        let replica = self.clone();
        let save = move || replica.save(mark, ledger);
        match self.logs.count() <= FEW_PARTITIONS {
            true => self.context.runner.run_in_background(save),
            false => self.context.runner.run(save),
        }
    }

    /// Makes the logs durable together with this ledger, which they may have passed by then. Blocks.
    pub fn save(&self, mark: Bytes, ledger: Bytes) -> io::Result<()> {
        self.logs.write_held()?;
        let mut all = self.logs.all();
        let mut deleted = self.logs.deleted();
        all.retain(|(partition, _)| !deleted.holds(partition.topic));
        let (mut logs, mut marked) = (BTreeMap::new(), Vec::new());
        for (partition, log) in all {
            let mark = log.beside(|it| it.segments.seal());
            if self
                .logs
                .get(partition)
                .is_err_and(|it| it == Error::NoSuchTopic)
            {
                deleted = self.logs.deleted();
                continue;
            }
            if let Some(mark) = Some(mark?).filter(|it| *it != Mark::default()) {
                logs.insert(partition, mark.encode());
                marked.push((log.segments.clone(), mark));
            }
        }
        let checkpoint = Checkpoint {
            mark,
            ledger,
            logs,
            deleted,
        };
        self.logs.segments.sync(&marked).inspect_err(|error| {
            if matches!(error, LogError::SyncFailed { .. }) {
                self.trust.cancel();
            }
        })?;
        self.logs
            .while_open(|| Ok(checkpoint.store(&*self.context.disk, &self.folder)?))?;
        let release = |(partition, (_, mark)): (&Partition, &(_, Mark))| {
            self.logs.change(*partition, |log| log.release(mark))
        };
        let released = Vec::from_iter(checkpoint.logs.keys().zip(&marked).map(release));
        for error in released
            .into_iter()
            .chain([self.logs.collect_bulk()])
            .filter_map(Result::err)
        {
            tracing::warn!("cannot free the room of removed messages: {error}");
        }
        Ok(())
    }
}

pub(super) fn decode_ledger(format: u32, bytes: Bytes) -> io::Result<Ledger> {
    WireReader::of_format(format, bytes)
        .last()
        .ok_or_else(|| unreadable("state"))
}

fn unreadable(what: &str) -> io::Error {
    let text = format!("a shard's {what} is in a format that this version does not know");
    io::Error::new(io::ErrorKind::InvalidData, text)
}

/// Decides entries in the ledger, and then writes what they changed.
pub(super) struct ShardMachine {
    replica: Arc<Replica>,
    /// By index, the answers that wait for `unwritten`. Both outlast a call only if the disk fails.
    decided: BTreeMap<u64, Bytes>,
    unwritten: Changes,
    /// A write that nothing waits for. If it fails, batches pile up until one has to.
    writing: Option<BoxFuture<'static, ()>>,
    /// The ledger is being encoded for a checkpoint, away from live traffic, and must not change.
    encoding: Option<Shared<BoxFuture<'static, Bytes>>>,
}

impl ShardMachine {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self {
            replica,
            decided: BTreeMap::new(),
            unwritten: Changes::new(),
            writing: None,
            encoding: None,
        }
    }

    fn decide(&mut self, entries: &[Entry]) -> io::Result<()> {
        let mut ledger = self.replica.ledger.lock();
        for entry in entries {
            if !self.decided.contains_key(&entry.index) {
                let answer = ledger.apply(entry, &mut self.unwritten);
                self.decided
                    .insert(entry.index, answer.ok_or_else(|| unreadable("entry"))?);
            }
        }
        Ok(())
    }

    async fn write(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let changes = std::mem::take(&mut self.unwritten);
        let due = self.replica.logs.hold(&changes);
        self.replica.logs.wake(changes.keys().copied());
        self.writing.take_if(|write| write.now_or_never().is_some());
        if due == Urgency::Soon && self.writing.is_none() {
            let replica = self.replica.clone();
            let write = move || drop(replica.logs.write(&changes));
            self.writing = Some(self.replica.context.runner.run_in_background(write));
            return Ok(());
        }
        if due < Urgency::Now {
            return Ok(());
        }
        let write = move |replica: &Replica| (replica.logs.write(&changes), changes);
        let (written, changes) = self.replica.run(write).await;
        written.inspect_err(|_| self.unwritten = changes)
    }
}

impl StateMachine for ShardMachine {
    fn apply<'a>(
        &'a mut self,
        entries: &'a [Entry],
        answers: &'a mut Vec<Bytes>,
    ) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            OptionFuture::from(self.encoding.clone()).await;
            self.encoding = None;
            self.decide(entries)?;
            self.write().await?;
            let decided = |entry: &Entry| self.decided.remove(&entry.index);
            answers.extend(entries.iter().filter_map(decided));
            Ok(())
        })
    }

    fn checkpoint(&mut self, mark: Bytes) -> BoxFuture<'static, io::Result<()>> {
        if !self.decided.is_empty() {
            return Box::pin(async { Err(io::Error::other("entries are waiting for the disk")) });
        }
        let (replica, ledger) = (
            self.replica.clone(),
            self.replica.run(Replica::encode_ledger).shared(),
        );
        self.encoding = Some(ledger.clone());
        Box::pin(async move { replica.checkpoint(mark, ledger.await).await })
    }

    fn manifest(&mut self) -> Bytes {
        // While entries wait for the disk the ledger is ahead of what Raft takes it for.
        if !self.decided.is_empty() {
            return Bytes::new();
        }
        let manifest = self.replica.offers.lock().add(self.replica.encode_ledger());
        WireWriter::default().put(&manifest).join()
    }

    fn install(
        &mut self,
        from: StoreId,
        manifest: Bytes,
        mark: Bytes,
    ) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let manifest = WireReader::new(manifest).last();
            let manifest =
                manifest.ok_or_else(|| io::Error::other("the leader has no snapshot to give"))?;
            self.replica.install(from, manifest, mark).await?;
            self.decided.clear();
            self.unwritten.clear();
            Ok(())
        })
    }
}
