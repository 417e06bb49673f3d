//! Creating, listing, describing, altering, trimming and deleting topics.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use trefoil_adapter::model::{DurableSettings, Partitioner, Refusal, SettingsChange, TopicInfo};
use trefoil_adapter::stored::{self, Right};
use trefoil_log::Start;
use utoipa::{IntoParams, ToSchema};

use super::body::Body;
use super::extract::{Parameters, Target};
use super::failure::{DONE, Done, Failure, HttpResult, in_time};
use super::read;
use super::time::Limit;
use crate::extract::Actor;

/// What a durable topic is created with.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[schema(default = 3, minimum = 1)]
    partitions: Option<u32>,
    /// How long messages are kept: a duration, or `forever`, which is a compacted topic's default.
    #[schema(value_type = Option<String>, default = "30d")]
    retention: Option<Limit>,
    /// Beyond this, a partition's oldest messages are removed. By default there is no limit.
    retention_bytes: Option<u64>,
    /// Keep only each key's last message for sure.
    #[schema(default = false)]
    compact: Option<bool>,
    /// How a key picks its partition: `crc32`, or `murmur2` as in Kafka. It cannot be altered.
    #[schema(default = "crc32")]
    partitioner: Option<String>,
    /// Ids or patterns whose messages it keeps.
    capture: Option<Vec<String>>,
}

/// Where a topic is to begin. Give an offset or a time.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Trimming {
    /// The first to keep.
    offset: Option<u64>,
    /// A time in RFC 3339 or Unix nanoseconds, a duration before now, or `latest`.
    before: Option<String>,
    /// By default, all.
    partition: Option<u32>,
}

/// A topic of any kind.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Topic {
    id: String,
    name: String,
    /// `live`, `memory` or `durable`.
    storage: &'static str,
    /// Its owner; null if anyone may publish on it.
    publisher: Option<String>,
    /// Subscriptions that have its messages pushed, in the whole network.
    subscribers: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitions: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    retention: Option<Limit>,
    /// For each partition of a durable topic. A memory topic makes its publishers wait at this.
    #[serde(skip_serializing_if = "Option::is_none")]
    retention_bytes: Option<u64>,
    /// Present if it is compacted.
    #[serde(skip_serializing_if = "Option::is_none")]
    compact: Option<bool>,
    /// Present unless it is `crc32`.
    #[serde(skip_serializing_if = "Option::is_none")]
    partitioner: Option<&'static str>,
    /// The ids and patterns whose messages it keeps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    capture: Vec<String>,
}

/// Ids, or with `detail=true` objects.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Listed {
    Id(String),
    Topic(Topic),
}

#[derive(Serialize, ToSchema)]
pub struct Details {
    topic: Topic,
    pub partitions: Vec<Partition>,
}

#[derive(Serialize, ToSchema)]
pub struct Partition {
    partition: u32,
    /// HOST:PORT. Null while there is none, and then the figures are 0.
    leader: Option<String>,
    replicas: Vec<String>,
    /// The oldest offset kept.
    earliest: u64,
    /// The offset that the next message gets.
    latest: u64,
    bytes: u64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TopicListQuery {
    /// Give objects rather than ids.
    #[param(value_type = Option<bool>)]
    detail: Option<String>,
}

impl From<TopicInfo> for Topic {
    fn from(topic: TopicInfo) -> Self {
        let in_memory =
            (topic.memory).map(|it| DurableSettings::of_memory(it.retention, it.max_bytes as u64));
        let (storage, settings) = match (topic.durable, in_memory) {
            (None, None) => ("live", None),
            (None, settings) => ("memory", settings),
            (settings, _) => ("durable", settings),
        };
        Self {
            id: topic.id.as_str().to_owned(),
            name: topic.name.to_string(),
            storage,
            publisher: topic.publisher.as_deref().map(str::to_owned),
            subscribers: topic.subscribers,
            partitions: settings.map(|it| it.partitions),
            retention: settings.map(|it| Limit(it.retention)),
            retention_bytes: settings.and_then(|it| it.retention_bytes),
            capture: topic
                .capture
                .iter()
                .map(|it| it.as_str().to_owned())
                .collect(),
            compact: settings.and_then(|it| it.compact.then_some(true)),
            partitioner: settings
                .map(|it| it.partitioner)
                .filter(|it| *it != Partitioner::default())
                .map(Partitioner::name),
        }
    }
}

impl From<stored::Details> for Details {
    fn from(details: stored::Details) -> Self {
        let partitions = details.partitions.iter().zip(0..);
        let partitions = partitions.map(|(details, partition)| Partition {
            partition,
            leader: details.leader.as_deref().map(str::to_owned),
            replicas: details.replicas.iter().map(|at| at.to_string()).collect(),
            earliest: details.bounds.earliest,
            latest: details.bounds.latest,
            bytes: details.bounds.bytes,
        });
        Self {
            partitions: partitions.collect(),
            topic: details.topic.into(),
        }
    }
}

impl Settings {
    fn change(&self) -> HttpResult<SettingsChange> {
        if self.partitions == Some(0) {
            return Err(Failure::bad("partitions: a topic has at least 1"));
        }
        let mut change = SettingsChange::default();
        (change.partitions, change.compact) = (self.partitions, self.compact);
        change.retention = self.retention.map(|limit| limit.0);
        change.retention_bytes = self.retention_bytes.map(Some);
        Ok(change)
    }

    fn partitioner(&self) -> HttpResult<Option<Partitioner>> {
        self.partitioner
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(|why: String| Failure::bad(why))
    }
}

pub async fn create(
    Target { api, principal, id }: &Target,
    given: Settings,
) -> HttpResult<Response> {
    let default = DurableSettings::default().partitioner(given.partitioner()?.unwrap_or_default());
    let settings = given.change()?.apply(default);
    let capture = given.capture.unwrap_or_default();
    match in_time(
        api.stored
            .create_capturing(principal, id, settings, &capture),
    )
    .await
    {
        Ok(true) => Ok((StatusCode::CREATED, DONE).into_response()),
        Ok(false) => Ok(DONE.into_response()),
        Err(refusal @ Refusal::Exists(_)) => Err(Failure::new(
            StatusCode::CONFLICT,
            format!("{refusal} with other settings; to publish on it, send a \"message\""),
        )),
        Err(refusal) => Err(refusal.into()),
    }
}

/// List the network's topics, of every kind
#[utoipa::path(get, path = "/topics", tag = "topics", operation_id = "listTopics", params(TopicListQuery),
    responses((status = 200, description = "Sorted by id", body = Vec<Listed>)),
)]
pub async fn list(
    Actor(api, principal): Actor,
    Parameters(TopicListQuery { detail }): Parameters<TopicListQuery>,
) -> HttpResult<Json<Vec<Listed>>> {
    // Python writes True.
    let has_detail = match detail.map(|text| text.to_ascii_lowercase()).as_deref() {
        Some("true" | "1" | "") => true,
        Some("false" | "0") | None => false,
        Some(_) => return Err(Failure::bad("detail is true or false")),
    };
    let mut topics = api.hub.list_topics(&principal);
    topics.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let listed = topics.into_iter().map(|topic| match has_detail {
        true => Listed::Topic(topic.into()),
        false => Listed::Id(topic.id.as_str().to_owned()),
    });
    Ok(Json(listed.collect()))
}

/// Describe a stored topic and its partitions
#[utoipa::path(get, path = "/topics/{name}/details", tag = "topics", operation_id = "describeTopic",
    params(("name" = String, Path, description = "The topic")),
    responses((status = 200, description = "The topic", body = Details)),
)]
pub async fn details(target: Target, _: Parameters) -> HttpResult<Json<Details>> {
    let details = in_time(target.api.stored.details(&target.find(Right::Describe)?)).await?;
    Ok(Json(details.into()))
}

/// Change a durable topic's settings
///
/// What is not given stays as it is. Partitions can be added, and not taken away.
#[utoipa::path(patch, path = "/topics/{name}", tag = "topics", operation_id = "alterTopic",
    params(("name" = String, Path, description = "The topic")),
    request_body(content = Settings),
    responses(
        (status = 200, description = "The topic as it is now", body = Details),
        (status = 404, description = "There is no such topic", body = Failure),
    ),
)]
pub async fn alter(target: Target, _: Parameters, body: Body) -> HttpResult<Json<Details>> {
    let given: Settings = body.object()?;
    if let Some(wanted) = given.partitioner()?
        && wanted != target.find(Right::Write)?.partitioner
    {
        return Err(Failure::bad(
            "partitioner: a topic keeps the one that it was created with",
        ));
    }
    let altered = target.api.stored.alter(
        &target.principal,
        &target.id,
        given.change()?,
        given.capture.as_deref(),
    );
    Ok(Json(in_time(altered).await?.into()))
}

/// Remove a stored topic's messages before an offset or a time
#[utoipa::path(post, path = "/topics/{name}/trim", tag = "topics", operation_id = "trimTopic",
    params(("name" = String, Path, description = "The topic")),
    request_body(content = Trimming),
    responses(
        (status = 200, description = "The topic as it is now", body = Details),
        (status = 404, description = "There is no such topic", body = Failure),
    ),
)]
pub async fn trim(
    Target { api, principal, id }: Target,
    _: Parameters,
    body: Body,
) -> HttpResult<Json<Details>> {
    let asked: Trimming = body.object()?;
    let start = match (asked.offset, asked.before) {
        (Some(offset), None) => Start::Offset(offset),
        (None, Some(time)) => read::start(&api, &time)?,
        _ => return Err(Failure::bad("give either \"offset\" or \"before\"")),
    };
    let trimmed = api
        .stored
        .trim_before(&principal, &id, asked.partition, start);
    Ok(Json(in_time(trimmed).await?.into()))
}

/// Delete a stored topic, with its messages and groups
#[utoipa::path(delete, path = "/topics/{name}", tag = "topics", operation_id = "deleteTopic",
    params(("name" = String, Path, description = "The topic")),
    responses(
        (status = 200, description = "Deleted", body = Done),
        (status = 404, description = "There is no such topic", body = Failure),
    ),
)]
pub async fn delete(target: Target, _: Parameters) -> HttpResult<Json<Done>> {
    in_time(target.api.stored.delete(&target.principal, &target.id)).await?;
    Ok(DONE)
}
