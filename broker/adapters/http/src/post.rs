//! `POST /topics/{name}`, whose body says whether it creates the topic or publishes on it.

use std::hash::Hasher;
use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio::sync::oneshot;
use trefoil_adapter::PATIENCE;
use trefoil_adapter::model::{Map, Refusal, check_sizes};
use trefoil_adapter::stored::{Right, StoredTopic};
use trefoil_log::{Acks, Append, Producer, Records, RecordsBuilder};
use utoipa::{IntoParams, ToSchema};

use super::body::{self, Body, BodyCharge};
use super::extract::{Parameters, Target};
use super::failure::{Done, Failure, HttpResult, in_time};
use super::live;
use super::message::NewMessage;
use super::posted::{Placed, Posted};
use super::topics::{self, Settings};

const MAX_BATCH_MESSAGES: usize = 10_000;
/// What an unanswered append costs besides its messages.
const APPEND_BYTES: usize = 512;

/// Settings create the topic; a message or an array of them is published.
#[derive(ToSchema, Deserialize)]
#[serde(untagged)]
pub enum Post {
    Settings(Settings),
    Message(NewMessage),
    Batch(Vec<NewMessage>),
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Publishing {
    /// When to answer. By default, quorum.
    acks: Option<Level>,
}

impl Publishing {
    pub fn acks(&self) -> Acks {
        match self.acks.unwrap_or(Level::Quorum) {
            Level::Arrival => Acks::Arrival,
            Level::Leader => Acks::Leader,
            Level::Quorum => Acks::Quorum,
            Level::All => Acks::All,
        }
    }
}

/// When this broker has the message, the leader has it, a majority has synced it, or all have.
#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Arrival,
    Leader,
    Quorum,
    All,
}

/// A result for one message, or `results` for a batch, in its order.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Published {
    Batch { ok: bool, results: Vec<Posted> },
    One(Posted),
}

/// Create a durable topic, or publish
///
/// No body, or one with settings, creates the topic. A message, or an array of up to 10,000, is
/// published on a durable, memory or open live topic. A batch is checked whole before any of it is
/// written.
#[utoipa::path(post, path = "/topics/{name}", tag = "topics", operation_id = "createOrPublish",
    params(
        ("name" = String, Path, description = "The topic"),
        Publishing,
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a repeat harmless"),
    ),
    request_body(content = Option<Post>),
    responses(
        (status = 200, description = "Published, or the topic exists with these settings", body = Published),
        (status = 201, description = "Created", body = Done),
        (status = 202, description = "Taken, at the level arrival or leader", body = Published),
        (status = 404, description = "There is no such topic to publish on", body = Failure),
        (status = 409, description = "The topic exists otherwise", body = Failure),
        (status = 503, description = "There is no leader or no majority", body = Failure),
    ),
)]
pub async fn post(
    target: Target,
    Parameters(publishing): Parameters<Publishing>,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<Response> {
    let (messages, is_batch) = match parse(body.text())? {
        Post::Settings(_) if publishing.acks.is_some() => {
            let why = "acks is for publishing, and the body has no \"message\"";
            return Err(Failure::bad(why));
        }
        Post::Settings(settings) => return topics::create(&target, settings).await,
        Post::Message(message) => (vec![message], false),
        Post::Batch(messages) => (messages, true),
    };
    let max_data = target.api.hub.config.max_message_bytes;
    for (index, message) in messages.iter().enumerate() {
        if let Err(refusal) = check_sizes(&message.parts(), max_data) {
            let mut failure = Failure::from(refusal);
            if is_batch {
                failure.error.insert_str(0, &format!("[{index}]: "));
            }
            return Err(failure);
        }
    }
    let acks = publishing.acks();
    let (key, charge) = (idempotency_key(&target, &headers)?, body.into_charge());
    let placed = match target.find(Right::Write) {
        Ok(topic) => store(&target, &topic, messages, acks, key, charge).await?,
        Err(Refusal::NotStored(_)) => live::publish(&target, &messages, key).await?,
        Err(Refusal::NoSuchTopic(id)) if target.api.stored.is_captured(&id) => {
            live::publish(&target, &messages, key).await?
        }
        Err(refusal) => return Err(refusal.into()),
    };
    answer(placed, is_batch, acks)
}

fn parse(text: &[u8]) -> HttpResult<Post> {
    /// The fields that show that an object was meant as settings.
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Hints {
        message: Option<IgnoredAny>,
        partitions: Option<IgnoredAny>,
        retention: Option<IgnoredAny>,
        retention_bytes: Option<IgnoredAny>,
        compact: Option<IgnoredAny>,
        partitioner: Option<IgnoredAny>,
        capture: Option<IgnoredAny>,
    }
    match text {
        [] => Ok(Post::Settings(Settings::default())),
        [b'[', ..] => {
            let messages: Vec<_> = body::json(text)?;
            if messages.len() > MAX_BATCH_MESSAGES {
                let why = format!("a batch has at most {MAX_BATCH_MESSAGES} messages");
                return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, why));
            }
            Ok(Post::Batch(messages))
        }
        _ => body::json(text).map(Post::Message).or_else(|failure| {
            let settings = body::json(text).map(Post::Settings);
            let is_meant = |it: Hints| {
                let setting = it.partitions.or(it.retention).or(it.retention_bytes);
                setting
                    .or(it.compact)
                    .or(it.partitioner)
                    .or(it.capture)
                    .is_some()
                    && it.message.is_none()
            };
            if settings.is_ok() || serde_json::from_slice(text).is_ok_and(is_meant) {
                settings
            } else {
                Err(failure)
            }
        }),
    }
}

/// Logs keep this, so every release must compute it alike.
pub fn idempotency_key(target: &Target, headers: &HeaderMap) -> HttpResult<Option<u128>> {
    let Some(key) = headers.get("idempotency-key") else {
        return Ok(None);
    };
    if key.is_empty() {
        return Err(Failure::bad("the Idempotency-Key is empty"));
    }
    let mut hasher = SipHasher13::new();
    let principal = target.principal.name.as_bytes();
    for part in [principal, target.id.as_bytes(), key.as_bytes()] {
        hasher.write(&(part.len() as u64).to_le_bytes());
        hasher.write(part);
    }
    Ok(Some(hasher.finish128().as_u128()))
}

/// An append that an idempotency `key` makes safe to repeat.
pub fn append(
    target: &Target,
    records: Records,
    (acks, patience): (Acks, Duration),
    key: Option<u128>,
) -> Append {
    Append {
        acks,
        producer: key.map(|id| Producer {
            id,
            ..Producer::default()
        }),
        ..Append::new(target.principal.name.clone(), records, patience)
    }
}

/// Makes one append for each partition that gets a message.
async fn store(
    target @ Target { api, .. }: &Target,
    topic: &StoredTopic,
    messages: Vec<NewMessage>,
    acks: Acks,
    key: Option<u128>,
    mut charge: BodyCharge,
) -> HttpResult<Vec<Placed>> {
    let patience = messages
        .iter()
        .map(NewMessage::patience)
        .max()
        .unwrap_or(PATIENCE);
    // A repeat has to pick the same partitions at any broker, so its key says whose turn it is.
    let mut turn = key.map(|key| key >> 1);
    let (mut appends, mut places) = (Map::<u32, RecordsBuilder>::default(), Vec::new());
    for message in messages {
        let message = message.parts();
        let partition = match &mut turn {
            Some(turn) if message.key.is_empty() => {
                *turn += 1;
                (*turn % u128::from(topic.partitions.max(1))) as u32
            }
            _ => api.stored.partition_for(topic, message.key),
        };
        let entry = appends.entry(partition);
        let (index, records) = (entry.index(), entry.or_default());
        places.push((index, partition, records.count() as u64));
        records.push(&message);
    }
    charge.add(appends.len() * APPEND_BYTES)?;
    let (answers, answered): (Vec<_>, Vec<_>) = appends.iter().map(|_| oneshot::channel()).unzip();
    let appends = appends.into_iter().zip(answers);
    let appends = join_all(appends.map(|((partition, records), answer)| {
        let append = append(target, records.finish(), (acks, patience), key);
        let appended = api.stored.append(None, topic, partition, append);
        async { drop(answer.send(appended.await)) }
    }));
    // The appends outlast a client that hangs up, and count against the budget until they end.
    api.hub.spawn(async move {
        appends.await;
        drop(charge);
    });
    let first = answered
        .into_iter()
        .map(|answered| in_time(async { answered.await.unwrap_or(Err(Refusal::ShuttingDown)) }));
    let first = join_all(first).await;
    let placed = places.into_iter().map(|(index, partition, position)| {
        let offset = first[index].clone()?.map(|first| first + position);
        Ok((Some(partition), offset))
    });
    Ok(placed.collect())
}

pub fn answer(placed: Vec<Placed>, is_batch: bool, acks: Acks) -> HttpResult<Response> {
    let refusal = placed.iter().find_map(|placed| placed.clone().err());
    let mut results = Vec::from_iter(placed.into_iter().map(Posted::from));
    if let Some(refusal) = refusal {
        let mut failure = Failure::from(refusal);
        if is_batch {
            failure.results = results;
        }
        return Err(failure);
    }
    let status = match acks.promises_storage() {
        true => StatusCode::OK,
        false => StatusCode::ACCEPTED,
    };
    let published = match results.pop_if(|_| !is_batch) {
        Some(only) => Published::One(only),
        None => Published::Batch { ok: true, results },
    };
    Ok((status, Json(published)).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_posts() {
        let samples = [
            r#"{"partitions":3,"retention":"1d 2.5h","retentionBytes":100}"#,
            r#"{"message":"hi","key":[1,255],"retryCount":2,"headers":{"a":"b"}}"#,
            r#"[{"message":[]},{"message":"","headers":[["a",[0]],["a","b"]]}]"#,
        ];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            let parsed = parse(input);
            if let Err(failure) = &parsed {
                assert!(failure.status.is_client_error() && !failure.error.is_empty());
            }
            parsed.is_ok()
        });
    }
}
