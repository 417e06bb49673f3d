//! Fetch. Its answer is written here, so that each message is copied only once.

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use tokio::time::{Instant, sleep_until, timeout_at};
use trefoil_adapter::Cursor;
use trefoil_adapter::model::{Refusal, Set};
use trefoil_adapter::reading::MAX_WAIT;
use trefoil_adapter::stored::{Pending, Right, StoredTopic};
use trefoil_log::{Limits, Page};

use super::errors::Fault;
use super::wire::{LENGTH_BYTES, Request, put_length};
use super::{ConnectionState, batches};

/// Of one answer, whatever the client allows, besides its last page.
const MAX_BYTES: usize = 8 << 20;
const MAX_RECORDS: usize = 1 << 16;
/// So many partitions are read at once, and may each bring a message of any size.
const READS: usize = 8;
/// While there is less than the client wants, its wait is spent in so many steps.
const STEPS: u32 = 8;

struct WantedPartition {
    place: Result<(StoredTopic, u32), ResponseError>,
    offset: u64,
    bytes: usize,
}

type FetchOutcome = Result<Page, ResponseError>;

fn size(page: &Page) -> usize {
    page.batches.iter().map(|it| it.records.bytes().len()).sum()
}

/// Clients that read know fewer codes, and look for the leader again after this one.
pub fn error_of(why: Refusal) -> ResponseError {
    match Fault::from(why).error {
        ResponseError::RequestTimedOut => ResponseError::NotLeaderOrFollower,
        other => other,
    }
}

impl ConnectionState {
    pub async fn fetch(&self, request: &Request) -> Result<Bytes, Refusal> {
        let asked: FetchRequest = request.decode()?;
        let partitions = Vec::from_iter(
            asked
                .topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it))),
        );
        let mut named = Set::default();
        if !partitions
            .iter()
            .all(|(topic, it)| named.insert((&topic.topic, it.partition)))
        {
            return Err(Refusal::Invalid(
                "a Fetch request names a partition twice".into(),
            ));
        }
        let wanted = Vec::from_iter(partitions.into_iter().map(|(topic, it)| {
            WantedPartition {
                place: self
                    .partition(&topic.topic, it.partition, Right::Read)
                    .map_err(error_of)
                    .and_then(|place| {
                        (it.fetch_offset >= 0)
                            .then_some(place)
                            .ok_or(ResponseError::OffsetOutOfRange)
                    }),
                offset: it.fetch_offset as u64,
                bytes: it.partition_max_bytes.max(0) as usize,
            }
        }));
        *trefoil_adapter::lock(&self.places) = wanted
            .iter()
            .filter_map(|it| Some((it.place.clone().ok()?, it.offset)))
            .collect();
        let wait = Duration::from_millis(asked.max_wait_ms.max(0) as u64).min(MAX_WAIT);
        let (deadline, most) = (
            Instant::now() + wait,
            (asked.max_bytes.max(0) as usize).min(MAX_BYTES),
        );
        let outcomes = loop {
            let outcomes = self.read_all(&wanted, most).await;
            let bytes = outcomes.iter().flatten().map(size).sum::<usize>();
            let has_news = |it: &FetchOutcome| {
                it.as_ref().map_or(true, |page| {
                    page.batches.is_empty() && page.next > page.from
                })
            };
            if bytes >= (asked.min_bytes.max(0) as usize).min(most)
                || outcomes.iter().any(has_news)
                || Instant::now() >= deadline
            {
                break outcomes;
            }
            let ends = wanted.iter().zip(outcomes.iter().flatten());
            let mut watches = FuturesUnordered::from_iter(
                ends.filter_map(|(it, page)| self.watch(it, page.next)),
            );
            if !matches!(timeout_at(deadline, watches.next()).await, Ok(Some(_))) {
                sleep_until(deadline).await;
                break outcomes;
            }
            if bytes > 0 {
                sleep_until(deadline.min(Instant::now() + wait / STEPS)).await;
            }
        };
        let (frame, count) = put_answer(request, &asked, &outcomes);
        self.backend().stored.count_sent(count);
        Ok(frame)
    }

    /// Completes when a partition has a message at or after `offset`.
    fn watch(&self, wanted: &WantedPartition, offset: u64) -> Option<Pending<Page>> {
        let ((topic, partition), one) = (wanted.place.as_ref().ok()?, Limits::ONE);
        Some(
            self.backend()
                .stored
                .read(topic, Cursor::at((*partition, offset)), one, 2 * MAX_WAIT),
        )
    }

    /// They are served from a random one on, so that none starves.
    async fn read_all(&self, wanted: &[WantedPartition], most: usize) -> Vec<FetchOutcome> {
        let unread = |it: &WantedPartition| it.place.clone().map(|_| Page::default());
        let (mut outcomes, mut taken) = (Vec::from_iter(wanted.iter().map(unread)), 0);
        let mut order = Vec::from_iter(0..wanted.len());
        order.rotate_left(
            self.backend().hub.uptime().subsec_micros() as usize % wanted.len().max(1),
        );
        for some in order.chunks(READS) {
            let room = most.saturating_sub(taken);
            let read = |&index: &usize| {
                let limits = Limits {
                    records: MAX_RECORDS,
                    bytes: wanted[index].bytes.min(room),
                };
                self.read(
                    &wanted[index],
                    if room > 0 || taken == 0 {
                        limits
                    } else {
                        Limits::NOTHING
                    },
                )
            };
            for (&index, mut outcome) in some.iter().zip(join_all(some.iter().map(read)).await) {
                if let Ok(page) = &mut outcome {
                    // As in Kafka, only the first message may pass the limits.
                    let bytes = size(page);
                    if taken > 0
                        && bytes
                            > wanted[index].bytes.min(most.saturating_sub(taken)) + framing(page)
                    {
                        *page = Page::empty(page.from, page.bounds);
                    }
                    taken += size(page);
                }
                outcomes[index] = outcome;
            }
        }
        outcomes
    }

    async fn read(&self, wanted: &WantedPartition, limits: Limits) -> FetchOutcome {
        let ((topic, partition), stored) = (
            wanted.place.as_ref().map_err(|it| *it)?,
            &self.backend().stored,
        );
        let page = stored
            .read(
                topic,
                Cursor::at((*partition, wanted.offset)),
                limits,
                Duration::ZERO,
            )
            .await
            .map_err(error_of)?;
        if page.from > wanted.offset
            || page.batches.is_empty() && page.bounds.earliest > wanted.offset
        {
            return Err(ResponseError::OffsetOutOfRange);
        }
        // A client that is told so skips or repeats, and so only a leader's word counts.
        if wanted.offset > page.bounds.latest
            && wanted.offset > self.bounds(topic, *partition).await?.latest
        {
            return Err(ResponseError::OffsetOutOfRange);
        }
        Ok(page)
    }
}

/// What a page's lengths take, which a read's limits do not count.
fn framing(page: &Page) -> usize {
    12 * page
        .batches
        .iter()
        .map(|it| it.records.count())
        .sum::<usize>()
}

/// Gives the frame, and how many messages it has.
fn put_answer(
    request: &Request,
    asked: &FetchRequest,
    outcomes: &[FetchOutcome],
) -> (Bytes, usize) {
    let room = outcomes
        .iter()
        .flatten()
        .map(|it| size(it) + 2 * framing(it) + 128)
        .sum::<usize>();
    let (mut out, mut outcomes, mut count) =
        (BytesMut::with_capacity(room + 512), outcomes.iter(), 0);
    out.put_bytes(0, LENGTH_BYTES);
    out.put_i32(request.correlation);
    // No throttling, and from version 7 no error and no session.
    out.put_bytes(0, if request.version >= 7 { 10 } else { 4 });
    out.put_u32(asked.topics.len() as u32);
    for topic in &asked.topics {
        out.put_u16(topic.topic.len() as u16);
        out.put_slice(topic.topic.as_bytes());
        out.put_u32(topic.partitions.len() as u32);
        for (partition, outcome) in topic.partitions.iter().zip(&mut outcomes) {
            let (earliest, latest) = outcome.as_ref().map_or((-1, -1), |it| {
                (
                    it.bounds.earliest as i64,
                    it.bounds.latest.max(it.next) as i64,
                )
            });
            out.put_i32(partition.partition);
            out.put_i16(outcome.as_ref().map_or_else(|it| it.code(), |_| 0));
            // The high watermark, and the last stable offset.
            out.put_i64(latest);
            out.put_i64(latest);
            if request.version >= 5 {
                out.put_i64(earliest);
            }
            // No aborted transactions, and from version 11 no replica to prefer.
            out.put_i32(0);
            if request.version >= 11 {
                out.put_i32(-1);
            }
            let start = out.len();
            out.put_bytes(0, LENGTH_BYTES);
            count += outcome
                .as_ref()
                .map_or(0, |page| batches::write(page, &mut out));
            put_length(start, &mut out);
        }
    }
    put_length(0, &mut out);
    (out.freeze(), count)
}
