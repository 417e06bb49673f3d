//! Reads a backup out of the running cluster.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use trefoil_core::model::Refusal;
use trefoil_log::{Bounds, KeyQuery, Limits, Page, Start};
use trefoil_proto::admin::Chunk;
use trefoil_store::{Contents, Error, Partition, Store, Topic};

use super::format::{BackupEncoder, BackupEntry};
use super::selection::BackupSelection;
use super::{CHUNK_BYTES, HOLD};
use crate::operations::{Operations, refused};

const HOLD_TIME: Duration = Duration::from_secs(8);
const HOLD_INTERVAL: Duration = Duration::from_secs(1);
/// Disks fill while a backup holds them, so a reader that takes nothing for so long is given up.
const READER_PATIENCE: Duration = Duration::from_secs(300);
/// Spans a broker's death.
const LOG_PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PAGE: Limits = Limits {
    records: 64 * 1024,
    bytes: 4 << 20,
};
const LOGS_AT_ONCE: usize = 4;
const ENDS_AT_ONCE: usize = 512;
const ROWS_AT_ONCE: usize = 256;
/// A piece of this size is a chunk by itself, which saves copying it.
const LARGE_PIECE: usize = 64 << 10;

/// Picks, encodes and sends entries.
struct BackupSender {
    selection: BackupSelection,
    encoder: BackupEncoder,
    gathered: BytesMut,
    expected_bytes: u64,
    chunks: mpsc::Sender<Result<Chunk, Refusal>>,
}

impl Operations {
    /// The chunks of a backup of all that was acknowledged before. Dropping the receiver ends it.
    pub fn backup(
        self: &Arc<Self>,
        patterns: &[String],
    ) -> Result<mpsc::Receiver<Result<Chunk, Refusal>>, Refusal> {
        let (this, (chunks, receiver)) = (self.clone(), mpsc::channel(8));
        let mut out = BackupSender {
            selection: BackupSelection::new(patterns)?,
            encoder: BackupEncoder::default(),
            gathered: BytesMut::new(),
            expected_bytes: 0,
            chunks,
        };
        self.hub.spawn(async move {
            this.hold().await;
            let holding = async {
                loop {
                    tokio::join!(this.hold(), sleep(HOLD_INTERVAL));
                }
            };
            let outcome = tokio::select! {
                outcome = this.write_backup(&mut out) => outcome,
                never = holding => never,
            };
            if let Err(why) = outcome {
                drop(timeout(READER_PATIENCE, out.chunks.send(Err(why))).await);
            }
        });
        Ok(receiver)
    }

    async fn hold(&self) {
        let brokers = [self.hub.id]
            .into_iter()
            .chain(self.hub.members().peers().collect::<Vec<_>>());
        // One that is out of reach leads nothing.
        drop(
            timeout(
                HOLD_INTERVAL * 2,
                join_all(brokers.map(|it| self.hub.ask(it, &HOLD, HOLD_TIME))),
            )
            .await,
        );
    }

    async fn contents(&self) -> Result<Contents, Refusal> {
        let store = self.store()?;
        if !store.is_member() {
            return self
                .storage()
                .trouble
                .map_or(Ok(Contents::default()), |why| {
                    Err(Refusal::Unavailable(why))
                });
        }
        let contents = store.contents().await.map_err(refused)?;
        match contents.seal {
            Some(_) => store.check_current().map(|()| contents).map_err(refused),
            None => Ok(contents),
        }
    }

    async fn write_backup(&self, out: &mut BackupSender) -> Result<(), Refusal> {
        let store = self.store()?;
        out.put(BackupEntry::Head(
            uuid::Uuid::new_v4().as_u128(),
            self.hub.now().unix_ns,
        ))
        .await?;
        let mut topics = self.contents().await?.topics;
        for some in topics.chunks(ROWS_AT_ONCE) {
            out.put(BackupEntry::Topics(
                some.iter().map(|it| Topic::clone(it)).collect(),
            ))
            .await?;
        }
        topics.retain(|it| out.selection.has(it.key));
        let mut logs = ends(
            store,
            topics.iter().map(|it| Partition::table(it.key)).collect(),
        )
        .await?;
        // After the tables, so that each session in them has its bindings.
        let Contents {
            mut definitions,
            accounts,
            ..
        } = self.contents().await?;
        let partitions = topics.iter().flat_map(|it| {
            (0..it.settings.partitions).map(|number| Partition {
                topic: it.key,
                number,
            })
        });
        logs.extend(ends(store, partitions.collect()).await?);
        out.expected_bytes = logs.iter().map(|(_, it)| it.bytes).sum();
        definitions.retain(|it| it.topic.is_none_or(|key| out.selection.has(key)));
        definitions.sort_by_key(|it| it.topic.is_none());
        for some in definitions.chunks(ROWS_AT_ONCE) {
            out.put(BackupEntry::Definitions(some.into())).await?;
        }
        for some in accounts.rows.chunks(ROWS_AT_ONCE) {
            out.put(BackupEntry::Accounts(some.into())).await?;
        }
        let pages = stream::iter(logs)
            .map(|(partition, bounds)| pages(store.clone(), partition, bounds.latest));
        let mut pages = pages.flatten_unordered(LOGS_AT_ONCE);
        while let Some(entry) = pages.next().await {
            out.put(entry.map_err(refused)?).await?;
        }
        out.put(BackupEntry::End).await?;
        let summary = trefoil_proto::admin::Summary {
            bytes: out.encoder.bytes,
            ..out.selection.summary
        };
        let data = out.gathered.split().freeze();
        out.send(Chunk {
            data,
            is_last: true,
            summary: Some(summary),
            ..Chunk::default()
        })
        .await
    }
}

/// Each counts all that was acknowledged before. A log that has been deleted is read all the same, to say so.
async fn ends(store: &Store, logs: Vec<Partition>) -> Result<Vec<(Partition, Bounds)>, Refusal> {
    let end = |partition| {
        let store = store.clone();
        async move {
            let finding = async {
                let latest = store.find(partition, KeyQuery::default()).await?.latest;
                let page = store
                    .read(partition, Start::Latest, Limits::NOTHING, Duration::ZERO)
                    .await?;
                Ok(Bounds {
                    latest,
                    ..page.bounds
                })
            };
            match finding.await {
                Err(Error::NoSuchTopic) => Ok((
                    partition,
                    Bounds {
                        latest: 1,
                        ..Bounds::default()
                    },
                )),
                bounds => bounds.map(|it| (partition, it)),
            }
        }
    };
    stream::iter(logs)
        .map(end)
        .buffered(ENDS_AT_ONCE)
        .try_collect()
        .await
        .map_err(refused)
}

fn pages(
    store: Store,
    partition: Partition,
    end: u64,
) -> BoxStream<'static, Result<BackupEntry, Error>> {
    let pages = stream::try_unfold((store, 0), move |(store, next)| async move {
        if next >= end {
            return Ok(None);
        }
        Ok(Some(match read(&store, partition, next..end).await {
            Ok(page) => {
                let next = page.next;
                (BackupEntry::Page(partition, page), (store, next))
            }
            Err(Error::NoSuchTopic) => (BackupEntry::Deleted(partition.topic), (store, end)),
            Err(error) => return Err(error),
        }))
    });
    pages.boxed()
}

/// The next page of these offsets, in the form that a restore takes.
async fn read(
    store: &Store,
    partition: Partition,
    offsets: std::ops::Range<u64>,
) -> Result<Page, Error> {
    let deadline = Instant::now() + LOG_PATIENCE;
    let mut page = loop {
        let failure = match store
            .read(
                partition,
                Start::Offset(offsets.start),
                PAGE,
                Duration::ZERO,
            )
            .await
        {
            Ok(page) if page.next > offsets.start => break page,
            Ok(_) => Error::Unavailable("no replica that is up to date can be reached".into()),
            Err(error @ Error::Unavailable(_)) => error,
            Err(error) => return Err(error),
        };
        if Instant::now() >= deadline {
            return Err(failure);
        }
        sleep(RETRY_PAUSE).await;
    };
    if page.next > offsets.end {
        page.batches = page
            .batches
            .iter()
            .filter_map(|it| it.part(offsets.clone()))
            .collect();
        page.next = offsets.end.max(page.from);
    }
    page.bounds = Bounds {
        earliest: if page.from > offsets.start {
            page.from
        } else {
            0
        },
        ..Bounds::default()
    };
    Ok(page)
}

impl BackupSender {
    async fn put(&mut self, entry: BackupEntry) -> Result<(), Refusal> {
        let pieces = self
            .selection
            .pick(entry)
            .map(|it| self.encoder.encode(&it));
        for mut piece in pieces.unwrap_or_default() {
            if !self.gathered.is_empty()
                && (piece.len() >= LARGE_PIECE || self.gathered.len() + piece.len() > CHUNK_BYTES)
            {
                let data = self.gathered.split().freeze();
                self.send_data(data).await?;
            }
            while piece.len() >= LARGE_PIECE {
                self.send_data(piece.split_to(piece.len().min(CHUNK_BYTES)))
                    .await?;
            }
            self.gathered.extend_from_slice(&piece);
        }
        Ok(())
    }

    async fn send_data(&self, data: Bytes) -> Result<(), Refusal> {
        self.send(Chunk {
            data,
            expected_bytes: self.expected_bytes,
            ..Chunk::default()
        })
        .await
    }

    async fn send(&self, chunk: Chunk) -> Result<(), Refusal> {
        let sent = timeout(READER_PATIENCE, self.chunks.send(Ok(chunk))).await;
        sent.ok()
            .and_then(Result::ok)
            .ok_or_else(|| Refusal::Unavailable("the backup was not being read".into()))
    }
}
