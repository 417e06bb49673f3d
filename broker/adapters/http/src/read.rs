//! `GET /topics/{name}`: reading from an offset or a time, or as a member of a group.

use std::time::Duration;

use axum::http::{Method, StatusCode, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use trefoil_adapter::groups::{ConsumerId, Position, Reading, consumer_of, group_name};
use trefoil_adapter::model::{Map, Principal, Refusal};
use trefoil_adapter::reading::{LoneReader, MAX_WAIT, going_on};
use trefoil_adapter::stored::{RecordSelection, Right, StoredTopic};
use trefoil_log::{Limits, Start};
use trefoil_proto::durations;
use utoipa::{IntoParams, ToSchema};

use super::cursor::{self, Offset};
use super::extract::{Parameters, Target};
use super::failure::{Failure, HttpResult, in_time};
use super::message::StoredMessage;
use super::{Api, merge, outbound, time};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// How much is fetched for one answer, from all partitions together.
const MAX_FETCH: Limits = Limits {
    records: 100_000,
    bytes: 8 << 20,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReadQuery {
    /// A number, which applies to each partition read; an earlier `next`; `earliest`, which is the
    /// default; or `latest`.
    offset: Option<String>,
    /// Instead of an offset: a time in RFC 3339 or Unix nanoseconds, or a duration before now.
    since: Option<String>,
    /// Only the messages that were stored before this time, which is written as `since` is.
    until: Option<String>,
    /// Only the messages with this key.
    key: Option<String>,
    /// The most messages to give, up to 10,000. With 0, only `next` is found.
    #[param(default = 100)]
    limit: Option<usize>,
    /// Read only this partition.
    partition: Option<u32>,
    /// How long to wait while there is no message, such as `5s`; at most 60 s.
    wait: Option<String>,
    /// Read this member's partitions, going on from its last read.
    consumer: Option<String>,
    /// Without a consumer, an offset or a time: start at this group's commits.
    group: Option<String>,
}

/// What one read gave.
#[derive(Serialize, ToSchema)]
struct Page<'a> {
    /// By time, and in order within each partition.
    messages: Vec<StoredMessage<'a>>,
    /// The `offset` to read on from, or to commit.
    next: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gaps: Vec<Gap>,
}

/// Retention has removed messages that were asked for. Reading has gone on at `earliest`.
#[derive(Serialize, ToSchema)]
struct Gap {
    partition: u32,
    asked: u64,
    earliest: u64,
    /// The offset that the next message gets.
    latest: u64,
}

/// What was fetched for a page.
struct Fetched {
    reading: Reading,
    /// How many of its messages may be given.
    limit: usize,
    /// The partitions that have more.
    unfinished: Vec<u32>,
}

struct PageFetcher<'a> {
    api: &'a Api,
    principal: &'a Principal,
    topic: &'a StoredTopic,
    limit: usize,
    wait: Duration,
}

/// Read a durable or memory topic
#[utoipa::path(get, path = "/topics/{name}", tag = "topics", operation_id = "read",
    params(("name" = String, Path, description = "The topic"), ReadQuery),
    responses(
        (status = 200, description = "Messages, which may be none", body = Page),
        (status = 404, description = "There is no such topic or consumer", body = Failure),
        (status = 409, description = "The topic is live, and keeps no messages", body = Failure),
    ),
)]
pub async fn read(
    target: Target,
    method: Method,
    Parameters(asked): Parameters<ReadQuery>,
) -> HttpResult<Response> {
    let (api, topic) = (&*target.api, &target.find(Right::Read)?);
    let wait = asked.wait.as_deref().map(wait).transpose()?;
    // A HEAD shows no messages, so it must take none from a group.
    let limit = match method {
        Method::HEAD => 0,
        _ => asked.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT),
    };
    outbound::check_room(api)?;
    let reader = PageFetcher {
        api,
        principal: &target.principal,
        topic,
        limit,
        wait: wait.filter(|_| limit > 0).unwrap_or_default(),
    };
    let fetched = tokio::select! {
        biased;
        fetched = reader.read(&asked) => fetched?,
        () = api.stopping() => return Err(Refusal::ShuttingDown.into()),
    };
    let (messages, next) = merge::by_time(&fetched.reading, fetched.limit, &fetched.unfinished);
    api.stored.count_sent(messages.len());
    let gaps = fetched.reading.gaps.iter().map(|gap| Gap {
        partition: gap.partition,
        asked: gap.asked,
        earliest: gap.earliest,
        latest: gap.latest,
    });
    let page = Page {
        messages,
        next: cursor::encode(topic, &next),
        gaps: gaps.collect(),
    };
    let json = serde_json::to_vec(&page)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let json = outbound::counted(api, json);
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

fn wait(text: &str) -> HttpResult<Duration> {
    let wait = durations::parse_or_seconds(text);
    let wrong = || Failure::bad(format!("wait is a duration such as 5s, not {text:?}"));
    Ok(wait.ok_or_else(wrong)?.min(MAX_WAIT))
}

/// A start that is a word or a time.
pub fn start(api: &Api, text: &str) -> HttpResult<Start> {
    match text {
        "earliest" => Ok(Start::Earliest),
        "latest" => Ok(Start::Latest),
        _ => moment(api, text).map(Start::Time),
    }
}

fn moment(api: &Api, text: &str) -> HttpResult<i64> {
    time::moment(text, api.hub.now().unix_ns).ok_or_else(|| {
        Failure::bad(format!(
            "{text:?} is not a time: write 2026-01-31T12:00:00Z, Unix nanoseconds, \
             or a duration before now such as 10m"
        ))
    })
}

/// Where the parameters `offset` and `since` have a read begin, if either is given.
pub fn origin(
    api: &Api,
    topic: &StoredTopic,
    partition: Option<u32>,
    [offset, since]: [&Option<String>; 2],
) -> HttpResult<Option<LoneReader>> {
    let start = match (offset.as_deref(), since.as_deref()) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(Failure::bad("give offset or since, not both")),
        (Some(text @ ("earliest" | "latest")), _) | (_, Some(text)) => start(api, text)?,
        (Some(text), _) => match cursor::offset(topic, text, partition)? {
            Offset::Number(offset) => Start::Offset(offset),
            Offset::Cursor(next, is_narrowed) => {
                return Ok(Some(LoneReader::new(topic, going_on(&next), is_narrowed)));
            }
        },
    };
    Ok(Some(LoneReader::starting(topic, partition, start)?))
}

impl PageFetcher<'_> {
    async fn read(&self, asked: &ReadQuery) -> HttpResult<Fetched> {
        let (topic, partition) = (self.topic, asked.partition);
        let mut reader = LoneReader::starting(topic, partition, Start::Earliest)?;
        if let Some(consumer) = &asked.consumer {
            if partition.is_some()
                || [&asked.since, &asked.until, &asked.key]
                    .iter()
                    .any(|it| it.is_some())
            {
                let why = "a consumer reads what its group gives it, so it takes no partition, since, until or key";
                return Err(Failure::bad(why));
            }
            let offset = asked.offset.as_ref();
            let offset = offset.map(|text| cursor::offset(topic, text, None));
            let read = self.as_member(consumer_of(self.principal, consumer)?, offset.transpose()?);
            return read.await.map_err(Failure::of_member);
        }
        if let Some(given) = origin(self.api, topic, partition, [&asked.offset, &asked.since])? {
            reader = given;
        } else if let Some(group) = &asked.group {
            let commits = self.commits(group).await?;
            for cursor in &mut reader.from {
                let commit = commits.get(cursor.partition as usize);
                cursor.start = commit.copied().unwrap_or_default();
            }
        }
        let until = asked
            .until
            .as_deref()
            .map(|text| moment(self.api, text))
            .transpose()?;
        let key = asked.key.clone().map(Into::into);
        Ok(self
            .fetch(&reader.select(RecordSelection { key, until }), self.wait)
            .await?)
    }

    /// By partition. A group that does not exist yet has none.
    async fn commits(&self, group: &str) -> HttpResult<Vec<Start>> {
        let found = (self.api.groups).describe(self.topic, Some(group_name(group)?));
        let found = match in_time(found).await {
            Err(Refusal::NoSuchGroup(..)) => Vec::new(),
            found => found?,
        };
        let progress = found.iter().flat_map(|group| &group.progress);
        Ok(progress.map(|it| Start::Offset(it.committed)).collect())
    }

    async fn fetch(&self, reader: &LoneReader, wait: Duration) -> Result<Fetched, Refusal> {
        // The oldest messages may all be in one partition.
        let limits = Limits {
            records: (self.limit * reader.from.len()).min(MAX_FETCH.records),
            ..MAX_FETCH
        };
        let (from, pages) = reader.pages(&self.api.stored, limits, wait).await?;
        let unfinished =
            (from.iter().zip(&pages)).filter(|(_, page)| page.next < page.bounds.latest);
        Ok(Fetched {
            unfinished: unfinished.map(|(cursor, _)| cursor.partition).collect(),
            reading: Reading::of(from, pages),
            limit: self.limit,
        })
    }

    async fn as_member(&self, id: ConsumerId, offset: Option<Offset>) -> Result<Fetched, Refusal> {
        let (groups, mut gaps) = (&self.api.groups, Vec::new());
        if let Some(offset) = offset {
            let stand = groups
                .poll(self.topic, &id, Limits::NOTHING, Duration::ZERO)
                .await?;
            gaps = stand.gaps;
            if let Some(mut again) = self.read_again(&stand.next, offset).await? {
                again.reading.gaps.append(&mut gaps);
                return Ok(again);
            }
        }
        let limits = Limits {
            records: self.limit,
            ..MAX_FETCH
        };
        let mut reading = groups.poll(self.topic, &id, limits, self.wait).await?;
        reading.gaps.append(&mut gaps);
        // The group counts all of these as given.
        Ok(Fetched {
            reading,
            limit: usize::MAX,
            unfinished: Vec::new(),
        })
    }

    /// What a member was given from `offset` on, if anything: it may have lost the answer.
    async fn read_again(
        &self,
        stand: &[Position],
        offset: Offset,
    ) -> Result<Option<Fetched>, Refusal> {
        let given: Map<_, _> = match offset {
            Offset::Number(offset) => stand.iter().map(|&(at, _)| (at, offset)).collect(),
            Offset::Cursor(next, _) => next.into_iter().collect(),
        };
        let earlier = |&(at, end): &Position| Some((at, *given.get(&at).filter(|it| **it < end)?));
        let behind = Vec::from_iter(stand.iter().filter_map(earlier));
        if behind.is_empty() {
            return Ok(None);
        }
        let reader = LoneReader::new(self.topic, going_on(&behind), true);
        let mut again = self.fetch(&reader, Duration::ZERO).await?;
        // What lies beyond comes from the group, at a later read.
        let mut next: Map<_, _> = stand.iter().copied().collect();
        for delivery in &mut again.reading.deliveries {
            let (end, batch) = (next.get(&delivery.partition), &mut delivery.batch);
            let count = end.map_or(0, |end| end.saturating_sub(batch.offset));
            batch.records = batch.records.slice(0..count as usize);
        }
        for &(at, read) in &again.reading.next {
            next.entry(at).and_modify(|end| *end = read.min(*end));
        }
        again.reading.next = next.into_iter().collect();
        Ok(Some(again))
    }
}
