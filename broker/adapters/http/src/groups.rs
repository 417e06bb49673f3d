//! Joining and leaving groups, committing and acknowledging, and seeing how far groups are.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use trefoil_adapter::groups::{
    Committer, GroupSettings, GroupStatus, Presence, Role, Settlement, WorkQueue, check_is_clients,
    consumer_of, group_name,
};
use trefoil_adapter::model::TopicId;
use trefoil_adapter::reading::{ACK_TIMEOUT, ranges};
use trefoil_adapter::stored::{Right, check_partition};
use utoipa::{IntoParams, ToSchema};

use super::body::Body;
use super::cursor::{self, Offset};
use super::extract::{NoParameters, Parameters, PathParts, Target};
use super::failure::{DONE, Done, Failure, HttpResult, in_time};
use super::read;
use super::time::Limit;

const DEFAULT_GROUP: &str = "default";
/// A member that makes no request for this long has left.
const PRESENCE: (Presence, Role) = (Presence::Requests(Duration::from_secs(30)), Role::Shared);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Joining {
    #[param(default = "default")]
    group: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AsMember {
    /// As it was given on joining.
    consumer: String,
    /// Not needed, since a consumer knows its group.
    #[serde(rename = "group")]
    _group: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Committing {
    /// An earlier `next`, or with `partition` a number: the next offset to read.
    offset: String,
    partition: Option<u32>,
    /// The member that commits.
    consumer: Option<String>,
    /// Without a consumer: the group, which is created if it is missing.
    #[param(default = "default")]
    group: Option<String>,
}

/// What a new group is created with. An existing one must have what is given.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// `earliest`, `latest`, a time in RFC 3339, or a duration before now.
    #[schema(default = "earliest")]
    start: Option<String>,
    queue: Option<Queue>,
}

/// Makes the group a work queue, whose members share messages rather than partitions.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "an object, which may be empty")]
struct Queue {
    /// After this, a message that is not acknowledged goes out again. It may be `forever`.
    #[schema(value_type = Option<String>, default = "30s")]
    ack_timeout: Option<Limit>,
    /// After so many deliveries a message is dead. By default there is no limit.
    max_tries: Option<u32>,
    /// Where dead messages go. Without it they are only counted.
    dead_letter_topic: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Joined {
    ok: bool,
    /// The new member, which every broker knows.
    consumer: String,
}

/// What a member of a work queue says of messages that it holds.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledgement {
    #[serde(default)]
    done: Vec<Position>,
    /// Deliver these again, unless their tries are used up.
    #[serde(default)]
    retry: Vec<Position>,
    /// These are dead at once.
    #[serde(default)]
    reject: Vec<Position>,
}

/// Other fields are ignored, so a message that was read will do.
#[derive(Deserialize, ToSchema)]
struct Position {
    partition: u32,
    offset: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Group {
    name: String,
    /// Messages that are kept, and neither committed nor acknowledged.
    lag: u64,
    members: Vec<Member>,
    partitions: Vec<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Queue>,
    /// How many messages of a work queue have died.
    dead: u64,
    /// Present if the group is part of an AMQP or Hop queue, and so cannot be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    internal: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Member {
    consumer: String,
    name: String,
    partitions: Vec<u32>,
    /// In a work queue: the messages that it holds.
    unsettled: u64,
    /// Its protocol, name and address, if it is connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<String>,
    /// The message that it has held longest, or the first that it has not committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    oldest: Option<Oldest>,
}

#[derive(Serialize, ToSchema)]
struct Oldest {
    partition: u32,
    offset: u64,
    /// In Unix milliseconds.
    timestamp: Option<i64>,
}

#[derive(Serialize, ToSchema)]
struct Progress {
    partition: u32,
    committed: u64,
    latest: u64,
    lag: u64,
}

/// Join a group
///
/// A missing group is created. The member stays while it makes a request at least every 30 s.
#[utoipa::path(post, path = "/subscriptions/{name}", tag = "groups",
    params(("name" = String, Path, description = "The topic"), Joining),
    request_body(content = Option<NewGroup>),
    responses(
        (status = 200, description = "Joined", body = Joined),
        (status = 409, description = "The group exists with other settings", body = Failure),
    ),
)]
pub async fn join(
    target: Target,
    Parameters(Joining { group }): Parameters<Joining>,
    body: Body,
) -> HttpResult<Json<Joined>> {
    let (api, topic) = (&target.api, target.find(Right::Read)?);
    let group = group_name(group.as_deref().unwrap_or(DEFAULT_GROUP))?;
    let NewGroup { start, queue } = body.object()?;
    let start = start.map(|text| read::start(api, &text)).transpose()?;
    let queue = queue.map(work_queue).transpose()?;
    let settings = (start.is_some() || queue.is_some()).then(|| GroupSettings {
        start: start.unwrap_or_default(),
        queue,
        ..GroupSettings::default()
    });
    let joined = (api.groups).join(&target.principal, &topic, group, settings, PRESENCE);
    Ok(Json(Joined {
        ok: true,
        consumer: in_time(joined).await?.consumer.to_string(),
    }))
}

fn work_queue(queue: Queue) -> HttpResult<WorkQueue> {
    let dead = (queue.dead_letter_topic).map(|id| TopicId::plain(id.as_bytes()));
    Ok(WorkQueue {
        ack_timeout: queue.ack_timeout.map_or(Some(ACK_TIMEOUT), |limit| limit.0),
        max_tries: queue.max_tries.filter(|&tries| tries > 0),
        dead_letter_topic: dead.transpose()?,
        ..WorkQueue::default()
    })
}

/// Leave a group
#[utoipa::path(delete, path = "/subscriptions/{name}", tag = "groups",
    params(("name" = String, Path, description = "The topic"), AsMember),
    responses((status = 200, description = "Left", body = Done)),
)]
pub async fn leave(
    target: Target,
    Parameters(member): Parameters<AsMember>,
) -> HttpResult<Json<Done>> {
    let topic = target.find(Right::Read)?;
    let consumer = consumer_of(&target.principal, &member.consumer)?;
    let left = target.api.groups.leave(&topic, &consumer);
    in_time(left).await.map_err(Failure::of_member)?;
    Ok(DONE)
}

/// Store where a group reads on
#[utoipa::path(put, path = "/topics/{name}/commit", tag = "groups",
    params(("name" = String, Path, description = "The topic"), Committing),
    responses(
        (status = 200, description = "As safe as the topic's messages", body = Done),
        (status = 409, description = "The consumer has left, or a partition is another's", body = Failure),
    ),
)]
pub async fn commit(
    target: Target,
    Parameters(asked): Parameters<Committing>,
    body: Body,
) -> HttpResult<Json<Done>> {
    let topic = target.find(Right::Read)?;
    let NoParameters {} = body.object()?;
    let partition = asked.partition.or((topic.partitions == 1).then_some(0));
    let offset = cursor::offset(&topic, &asked.offset, asked.partition)?;
    let next = match (offset, partition) {
        (Offset::Cursor(next, _), _) => next,
        (Offset::Number(offset), Some(at)) => vec![(check_partition(&topic, at)?, offset)],
        (Offset::Number(_), None) => {
            let why = "an offset that is a number needs a partition; a next does not";
            return Err(Failure::bad(why));
        }
    };
    let committer = match asked.consumer {
        Some(consumer) => Committer::Member(consumer_of(&target.principal, &consumer)?),
        None => Committer::Outsider(group_name(asked.group.as_deref().unwrap_or(DEFAULT_GROUP))?),
    };
    let committed = (target.api.groups).commit(&target.principal, &topic, committer, next);
    let refused = in_time(committed).await?;
    if refused.is_empty() {
        return Ok(DONE);
    }
    let why = format!(
        "another member of the group has partitions {refused:?}; any others were committed"
    );
    let mut failure = Failure::new(StatusCode::CONFLICT, why);
    failure.refused = refused;
    Err(failure)
}

/// Acknowledge messages of a work queue
#[utoipa::path(put, path = "/topics/{name}/ack", tag = "groups",
    params(("name" = String, Path, description = "The topic"), AsMember),
    request_body = Acknowledgement,
    responses(
        (status = 200, description = "The group has stored it", body = Done),
        (status = 409, description = "The consumer has left", body = Failure),
    ),
)]
pub async fn ack(
    target: Target,
    Parameters(member): Parameters<AsMember>,
    body: Body,
) -> HttpResult<Json<Done>> {
    let topic = target.find(Right::Read)?;
    let given: Acknowledgement = body.object()?;
    let runs = |all: &[Position]| {
        let all = all.iter().map(|at| (at.partition, at.offset));
        ranges(&topic, all.collect())
    };
    let settlement = Settlement {
        done: runs(&given.done)?,
        retry: runs(&given.retry)?,
        reject: runs(&given.reject)?,
    };
    let consumer = consumer_of(&target.principal, &member.consumer)?;
    in_time((target.api.groups).settle(&topic, &consumer, settlement)).await?;
    Ok(DONE)
}

/// List a topic's groups, with their members and lag
#[utoipa::path(get, path = "/topics/{name}/groups", tag = "groups", operation_id = "listGroups",
    params(("name" = String, Path, description = "The topic")),
    responses((status = 200, description = "Sorted by name", body = Vec<Group>)),
)]
pub async fn list(target: Target, _: Parameters) -> HttpResult<Json<Vec<Group>>> {
    let all = (target.api.groups).describe_fully(&target.find(Right::Read)?, None);
    let all = in_time(all).await?;
    Ok(Json(Group::all(&target.id, all)))
}

#[derive(Deserialize)]
pub struct NamedGroup {
    group: String,
}

/// Delete a group that has no members
#[utoipa::path(delete, path = "/topics/{name}/groups/{group}", tag = "groups", operation_id = "deleteGroup",
    params(
        ("name" = String, Path, description = "The topic"),
        ("group" = String, Path, description = "The group"),
    ),
    responses(
        (status = 200, description = "Deleted", body = Done),
        (status = 403, description = "It is part of a queue, or its topic is the broker's own", body = Failure),
        (status = 409, description = "It has members", body = Failure),
    ),
)]
pub async fn delete(
    target: Target,
    PathParts(NamedGroup { group }): PathParts<NamedGroup>,
    _: Parameters,
) -> HttpResult<Json<Done>> {
    let topic = target.find(Right::Read)?;
    in_time(target.api.groups.delete(&topic, group_name(&group)?)).await?;
    Ok(DONE)
}

impl Group {
    pub fn all(topic: &TopicId, all: Vec<GroupStatus>) -> Vec<Self> {
        all.into_iter().map(|it| Self::new(topic, it)).collect()
    }

    fn new(topic: &TopicId, status: GroupStatus) -> Self {
        let members = status.members.into_iter().map(|member| Member {
            consumer: member.consumer.to_string(),
            name: member.name.to_string(),
            partitions: member.partitions,
            unsettled: member.unsettled,
            client: member.client,
            oldest: member.oldest.map(|(partition, offset)| Oldest {
                partition,
                offset,
                timestamp: member.oldest_timestamp.map(|it| it / 1_000_000),
            }),
        });
        let partitions = status.progress.iter().zip(0..);
        let partitions = partitions.map(|(progress, partition)| Progress {
            partition,
            committed: progress.committed,
            latest: progress.latest,
            lag: progress.lag,
        });
        Self {
            name: status.name.to_string(),
            lag: status.progress.iter().map(|progress| progress.lag).sum(),
            members: members.collect(),
            partitions: partitions.collect(),
            queue: status.settings.queue.map(|queue| Queue {
                ack_timeout: Some(Limit(queue.ack_timeout)),
                max_tries: queue.max_tries,
                dead_letter_topic: queue.dead_letter_topic.map(|id| id.as_str().to_owned()),
            }),
            dead: status.dead,
            internal: (check_is_clients(topic, &status.name).is_err()).then_some(true),
        }
    }
}
