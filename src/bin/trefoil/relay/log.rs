//! Carries one durable topic from its log.
//!
//! Each partition is a stream, whose place the destination keeps together with what it takes. So the
//! relay itself has nothing to lose. A group at the source names the streams, and shows the lag.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use bytes::{Buf, Bytes};
use futures_util::future::try_join_all;
use itertools::Itertools;
use tracing::warn;
use trefoil::{Error, ErrorCode, Fetch, GroupSettings, Page, Position, Record, Start};
use trefoil_console::escaped;
use trefoil_proto::bus::logs::Log;
use trefoil_proto::bus::{self, Forward, Forwarded};
use trefoil_proto::data::attributes::CREATED;

use super::destination::{RIGHTS, missed_report, missed_text};
use super::logs::{CarrierConnections, LogRelay};
use super::marks::{self, KnownMarks, RelayMark, VIA};
use super::side::persist;
use crate::output::counted;

/// A group's name goes on with the id of the destination's storage, and a token for its streams.
const GROUP_PREFIX: &str = "relay-";
const PAGE_RECORDS: usize = 8192;
const PAGE_BYTES: usize = 1 << 20;
const FETCH_WAIT: Duration = Duration::from_secs(5);
const SAME_NETWORK_PAUSE: Duration = Duration::from_secs(5);

pub struct LogCarrier<'a> {
    logs: &'a LogRelay<'a>,
    ends: &'a CarrierConnections<'a>,
    id: String,
    from_now: bool,
}

/// What holds from one attempt's start to its failure.
struct AttemptTerms {
    log: Log,
    group: String,
    /// The id of its storage.
    destination: u64,
    via: String,
    marks: std::cell::RefCell<KnownMarks>,
}

struct SourcePartition {
    name: String,
    partition: u32,
    /// Where the source is read on.
    next: u64,
    /// As the destination has them.
    done: Bytes,
    unfinished: Bytes,
}

/// The offset behind a record, and its time. The time tells it from a later one at that offset, after a restore.
fn place(record: &Record) -> Bytes {
    [
        (record.offset() + 1).to_be_bytes(),
        record.timestamp().to_be_bytes(),
    ]
    .concat()
    .into()
}

fn parse_place(mut place: &[u8]) -> Option<(u64, i64)> {
    Some((place.try_get_u64().ok()?, place.try_get_i64().ok()?))
}

/// Which side has failed.
enum FailedSide {
    Source(Error),
    Destination(Error),
}

use FailedSide::{Destination, Source};

impl<'a> LogCarrier<'a> {
    pub fn new(
        logs: &'a LogRelay<'a>,
        ends: &'a CarrierConnections<'a>,
        id: String,
        from_now: bool,
    ) -> Self {
        Self {
            logs,
            ends,
            id,
            from_now,
        }
    }

    /// Ends, with its id, once the topic has. An error ends the relay.
    pub async fn run(self) -> Result<String> {
        let (logs, mut is_at_source) = (self.logs, false);
        let label = format!("{} of {:?}", logs.label, self.id);
        while self.log().is_some() {
            let attempt = async || {
                self.attempt().await.map_err(|failure| {
                    is_at_source = matches!(failure, Source(_));
                    let (Source(error) | Destination(error)) = failure;
                    error
                })
            };
            match persist(&label, attempt).await {
                Err(error) if is_at_source => return Err(logs.from.refused(&error)),
                Err(error) => return Err(logs.to.lacks(&error, RIGHTS)),
                Ok(()) => {}
            }
        }
        Ok(self.id)
    }

    fn log(&self) -> Option<Log> {
        self.logs.known.borrow().by_id.get(&self.id).cloned()
    }

    async fn fetch(&self, fetch: Fetch) -> Result<Page, FailedSide> {
        (self.ends.source.fetch(&self.id, fetch).await).map_err(Source)
    }

    /// Runs until the topic has been changed or deleted.
    async fn attempt(&self) -> Result<(), FailedSide> {
        let Some(log) = self.log() else { return Ok(()) };
        let (destination, storage) = (
            self.look("-").await?.cluster,
            self.logs.known.borrow().storage,
        );
        if destination == storage {
            tokio::time::sleep(SAME_NETWORK_PAUSE).await;
            return Ok(());
        }
        let (group, commits) = self.find_group(destination, log.partitions).await?;
        let mut streams = try_join_all(
            (0..)
                .zip(commits)
                .map(|(partition, commit)| self.resume(&group, partition, commit)),
        )
        .await?;
        let route = AttemptTerms {
            log,
            group,
            destination,
            via: self.ends.marks.via_with(storage),
            marks: Default::default(),
        };
        while self.log().as_ref() == Some(&route.log) {
            let positions = streams.iter().map(|it| Position {
                partition: it.partition,
                offset: it.next,
            });
            let fetch = Fetch::positions(positions)
                .max_records(PAGE_RECORDS)
                .max_bytes(PAGE_BYTES)
                .wait(FETCH_WAIT);
            let page = self.fetch(fetch).await?;
            for gap in &page.gaps {
                self.report_missed(
                    &route.log,
                    gap.earliest - gap.asked,
                    "the source no longer had them",
                )
                .await?;
            }
            let mut records = page
                .records
                .into_iter()
                .into_group_map_by(Record::partition);
            let carried = streams.iter_mut().map(|stream| {
                let next = page
                    .next
                    .iter()
                    .find(|it| it.partition == stream.partition)
                    .map_or(stream.next, |it| it.offset);
                let own = records.remove(&stream.partition).unwrap_or_default();
                self.carry(&route, stream, own, next)
            });
            try_join_all(carried).await?;
        }
        Ok(())
    }

    async fn look(&self, stream: &str) -> Result<Forwarded, FailedSide> {
        let forward = Forward {
            stream: stream.into(),
            ..Forward::default()
        };
        self.ends
            .destination
            .forward(&self.id, forward)
            .await
            .map_err(Destination)
    }

    /// The group of this destination, and its commits. A destination that has been restored has another id, and the same streams.
    async fn find_group(
        &self,
        destination: u64,
        partitions: u32,
    ) -> Result<(String, Vec<u64>), FailedSide> {
        let (source, prefix) = (
            &self.ends.source,
            format!("{GROUP_PREFIX}{destination:016x}-"),
        );
        let mut groups = source.groups(&self.id).await.map_err(Source)?;
        groups.retain(|it| it.name.starts_with(GROUP_PREFIX));
        let mut found = groups.iter().position(|it| it.name.starts_with(&prefix));
        for (index, group) in groups.iter().enumerate() {
            for partition in 0..partitions {
                if found.is_none()
                    && !self
                        .look(&stream_name(&group.name, partition))
                        .await?
                        .done
                        .is_empty()
                {
                    found = Some(index);
                }
            }
        }
        let group = match found {
            Some(index) => groups.swap_remove(index),
            None => {
                // The token ends with the topic, so a later one of this id is another stream.
                let name = format!("{prefix}{:016x}", marks::random());
                let settings = GroupSettings::default().start(if self.from_now {
                    Start::Latest
                } else {
                    Start::Oldest
                });
                source
                    .create_group(&self.id, &name, settings)
                    .await
                    .map_err(Source)?;
                let all = source.groups(&self.id).await.map_err(Source)?;
                all.into_iter()
                    .find(|it| it.name.starts_with(&prefix))
                    .ok_or(Source(Error::Unavailable))?
            }
        };
        Ok((
            group.name,
            group
                .partitions
                .iter()
                .take(partitions as usize)
                .map(|it| it.committed)
                .collect(),
        ))
    }

    async fn resume(
        &self,
        group: &str,
        partition: u32,
        commit: u64,
    ) -> Result<SourcePartition, FailedSide> {
        let name = stream_name(group, partition);
        let Forwarded {
            done, unfinished, ..
        } = self.look(&name).await?;
        let next = match parse_place(&done) {
            Some((offset, time)) => self.check_place(partition, offset, time).await?,
            None => commit,
        };
        Ok(SourcePartition {
            name,
            partition,
            next,
            done,
            unfinished,
        })
    }

    /// Where to go on behind the record before `offset`, which had this time.
    async fn check_place(&self, partition: u32, offset: u64, time: i64) -> Result<u64, FailedSide> {
        let first = async |start| {
            let page = self
                .fetch(Fetch::start(start).partition(partition).max_records(1))
                .await?;
            let end = page.next.first().map_or(0, |it| it.offset);
            Ok(page
                .records
                .first()
                .map_or((end, None), |it| (it.offset(), Some(it.timestamp()))))
        };
        match first(Start::Offset(offset.saturating_sub(1))).await? {
            (found, _) if found >= offset => Ok(offset),
            (_, found) if found == Some(time) => Ok(offset),
            _ => {
                warn!(
                    "{}: partition {partition} of {:?} has lost messages that were carried; going on by time",
                    self.logs.label, self.id
                );
                Ok(first(Start::Time(
                    UNIX_EPOCH + Duration::from_nanos(time.cast_unsigned() + 1),
                ))
                .await?
                .0)
            }
        }
    }

    /// Has the destination take one partition's records of a page, behind which `next` lies.
    async fn carry(
        &self,
        route: &AttemptTerms,
        stream: &mut SourcePartition,
        mut records: Vec<Record>,
        mut next: u64,
    ) -> Result<(), FailedSide> {
        // Records that may have been published in part have to be offered as they were.
        let unfinished = parse_place(&stream.unfinished).map(|(end, _)| end);
        while let Some(end) = unfinished.filter(|end| next < *end) {
            let fetch = Fetch::positions([Position {
                partition: stream.partition,
                offset: next,
            }])
            .max_records((end - next) as usize);
            let page = self.fetch(fetch).await?;
            if page.records.is_empty() {
                break;
            }
            next = page.next.first().map_or(end, |it| it.offset);
            records.extend(page.records);
        }
        let (mut rest, mut most) = (&records[..], usize::MAX);
        while !rest.is_empty() {
            let unfinished = parse_place(&stream.unfinished)
                .map(|(end, _)| rest.partition_point(|it| it.offset() < end));
            let some = &rest[..unfinished.unwrap_or(most.min(rest.len()))];
            match self.forward(route, stream, some, some).await {
                Err(Destination(Error::TooLarge { .. }))
                    if some.len() > 1 && unfinished.is_none() =>
                {
                    most = some.len() / 2
                }
                Err(Destination(why @ Error::TooLarge { .. })) => {
                    self.report_missed(
                        &route.log,
                        some.len() as u64,
                        &format!("the destination refuses: {why}"),
                    )
                    .await?;
                    self.forward(route, stream, some, &[]).await?;
                    (rest, most) = (&rest[some.len()..], usize::MAX);
                }
                outcome => rest = outcome.map(|()| &rest[some.len()..])?,
            }
        }
        if std::mem::replace(&mut stream.next, next) != next {
            let commit = self.ends.source.reset_group(
                &self.id,
                &route.group,
                Start::Offset(next),
                Some(stream.partition),
            );
            commit.await.map_err(Source)?;
        }
        Ok(())
    }

    /// Moves a stream past `passed`, and publishes those of `offered` that may cross.
    async fn forward(
        &self,
        route: &AttemptTerms,
        stream: &mut SourcePartition,
        passed: &[Record],
        offered: &[Record],
    ) -> Result<(), FailedSide> {
        let mut records = Vec::with_capacity(offered.len());
        for record in offered {
            if self.may_cross(route, record).await? {
                let mut wire = record.to_wire();
                // The destination gives it the time of arrival, which may be days later.
                let has_time = record.headers().any(|(name, _)| name == CREATED);
                let stored_at = (!has_time).then(|| record.timestamp().to_string());
                let more = marks::retain_header(record.headers())
                    .into_iter()
                    .chain([(VIA, route.via.as_bytes())])
                    .chain(stored_at.as_ref().map(|it| (CREATED, it.as_bytes())));
                let more = more.map(|(name, value)| bus::Header {
                    name: name.into(),
                    value: Bytes::copy_from_slice(value),
                });
                let mut headers = wire.headers.take().unwrap_or_default();
                headers.all.extend(more);
                records.push(bus::NewRecord {
                    data: wire.data,
                    key: wire.key,
                    headers: Some(headers),
                });
            }
        }
        let to = Some(stream.unfinished.clone())
            .filter(|it| !it.is_empty())
            .or(passed.last().map(place))
            .unwrap_or_default();
        let count = records.len() as u64;
        let forward = Forward {
            stream: stream.name.clone(),
            from: stream.done.clone(),
            to: to.clone(),
            records,
            is_capture: !route.log.capture.is_empty(),
        };
        let answer = self
            .ends
            .destination
            .forward(&self.id, forward)
            .await
            .map_err(Destination)?;
        if answer.done != to {
            return Err(Destination(Error::with_code(
                ErrorCode::Unavailable,
                "the destination is at another place in this log",
            )));
        }
        (stream.done, stream.unfinished) = (to, Bytes::new());
        let mut tally = self.ends.tally.borrow_mut();
        (tally.sent, tally.left) = (
            tally.sent + count,
            tally.left + offered.len() as u64 - count,
        );
        tally.refuse_many(answer.refused, answer.refusal);
        Ok(())
    }

    async fn may_cross(&self, route: &AttemptTerms, record: &Record) -> Result<bool, FailedSide> {
        // A durable topic that is captured too comes by its own log.
        let has_own_log = |source: &str| {
            let known = self.logs.known.borrow();
            !route.log.capture.is_empty()
                && source != self.id
                && known.by_id.contains_key(source)
                && !known.kept_whole.contains(&self.id)
        };
        if RelayMark::hops_of(record.headers()) >= self.logs.options.max_hops.into()
            || record.topic().is_some_and(has_own_log)
        {
            return Ok(false);
        }
        for mark in RelayMark::all_of(record.headers()) {
            let known = route.marks.borrow().is_held(mark);
            let has_been_there = match (mark, known) {
                (RelayMark::Storage(id), _) => id == route.destination,
                (RelayMark::Relay(_), _) => false,
                (_, Some(is_held)) => is_held,
                (_, None) => {
                    let is_held = marks::is_held_at(&self.ends.destination, mark)
                        .await
                        .map_err(Destination)?;
                    route.marks.borrow_mut().learn(mark, is_held);
                    is_held
                }
            };
            if has_been_there {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn report_missed(&self, log: &Log, count: u64, why: &str) -> Result<(), FailedSide> {
        warn!(
            "{}: missed {} of {:?}: {}",
            self.logs.label,
            counted(count, "message"),
            self.id,
            escaped(&why)
        );
        self.ends.tally.borrow_mut().missed += count;
        for topic in [&log.id].into_iter().chain(&log.capture) {
            let (destination, text) = (&self.ends.destination, missed_text(topic, count, why));
            destination
                .send(&missed_report(topic, &text, self.ends.marks))
                .await
                .map_err(Destination)?;
        }
        self.ends.destination.flush().await.map_err(Destination)
    }
}

fn stream_name(group: &str, partition: u32) -> String {
    format!(
        "{}/{partition}",
        group.rsplit('-').next().unwrap_or_default()
    )
}
