//! `/topics/{name}/keys/{key}`: a compacted topic as a store of keys and values.

use axum::Json;
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use trefoil_adapter::groups::Delivery;
use trefoil_adapter::model::{Refusal, check_sizes};
use trefoil_adapter::stored::{Condition, Right};
use trefoil_log::Records;
use utoipa::IntoParams;

use super::body::Body;
use super::extract::{Parameters, PathParts, Target};
use super::failure::{Failure, HttpResult, in_time};
use super::message::{NewMessage, StoredMessage};
use super::post::{self, Publishing};
use super::posted::Posted;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct KeyPath {
    /// A compacted topic.
    name: String,
    /// The key, as text.
    key: String,
}

/// Get a key's value
///
/// It sees every write that was acknowledged before, at any broker.
#[utoipa::path(get, path = "/topics/{name}/keys/{key}", tag = "keys", operation_id = "getKey",
    params(KeyPath),
    responses(
        (status = 200, description = "The key's last record", body = StoredMessage,
            headers(("ETag" = String, description = "Its offset, in quotes"))),
        (status = 404, description = "The key has no value, or there is no such topic", body = Failure),
        (status = 409, description = "The topic is not compacted", body = Failure),
    ),
)]
pub async fn get(
    target: Target,
    PathParts(KeyPath { name, key }): PathParts<KeyPath>,
    _: Parameters,
) -> HttpResult<Response> {
    let (stored, topic) = (&target.api.stored, target.find(Right::Read)?);
    let found = in_time(stored.get_key(&topic, key.clone().into())).await?;
    let delivery = found.map(|(partition, batch)| Delivery {
        partition,
        batch,
        tries: 0,
    });
    let Some(record) = delivery.iter().flat_map(StoredMessage::all).next() else {
        let why = format!(
            "topic {name:?} has no value for the key {:?}",
            Refusal::excerpt(key.as_bytes())
        );
        return Err(Failure::new(StatusCode::NOT_FOUND, why));
    };
    stored.count_sent(1);
    Ok(tagged(Some(record.offset), Json(record).into_response()))
}

/// Set a key's value
#[utoipa::path(put, path = "/topics/{name}/keys/{key}", tag = "keys", operation_id = "putKey",
    params(
        KeyPath,
        Publishing,
        ("If-Match" = Option<String>, Header, description = "Only if the key's value has this ETag, or with * any"),
        ("If-None-Match" = Option<String>, Header, description = "With *: only if the key has no value"),
        ("Idempotency-Key" = Option<String>, Header, description = "Makes a repeat harmless"),
    ),
    request_body(content = NewMessage),
    responses(
        (status = 200, description = "Stored", body = Posted,
            headers(("ETag" = String, description = "Its offset, in quotes"))),
        (status = 202, description = "Taken, at the level arrival or leader", body = Posted),
        (status = 409, description = "The topic is not compacted", body = Failure),
        (status = 412, description = "The condition does not hold", body = Failure),
    ),
)]
pub async fn put(
    target: Target,
    PathParts(KeyPath { key, .. }): PathParts<KeyPath>,
    Parameters(publishing): Parameters<Publishing>,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<Response> {
    let message = body.object::<NewMessage>()?.keyed(key)?;
    let _charge = body.into_charge();
    write(&target, &message, &publishing, &headers).await
}

/// Delete a key, by writing a null value
#[utoipa::path(delete, path = "/topics/{name}/keys/{key}", tag = "keys", operation_id = "deleteKey",
    params(
        KeyPath,
        Publishing,
        ("If-Match" = Option<String>, Header, description = "Only if the key's value has this ETag, or with * any"),
    ),
    responses(
        (status = 200, description = "The key has no value now, whether or not it had one", body = Posted),
        (status = 409, description = "The topic is not compacted", body = Failure),
        (status = 412, description = "The condition does not hold", body = Failure),
    ),
)]
pub async fn delete(
    target: Target,
    PathParts(KeyPath { key, .. }): PathParts<KeyPath>,
    Parameters(publishing): Parameters<Publishing>,
    headers: HeaderMap,
) -> HttpResult<Response> {
    write(
        &target,
        &NewMessage::null().keyed(key)?,
        &publishing,
        &headers,
    )
    .await
}

async fn write(
    target: &Target,
    message: &NewMessage,
    publishing: &Publishing,
    headers: &HeaderMap,
) -> HttpResult<Response> {
    let (api, topic, acks) = (&target.api, target.find(Right::Write)?, publishing.acks());
    check_sizes(&message.parts(), api.hub.config.max_message_bytes)?;
    let (records, repeat) = (
        Records::of(&[message.parts()]),
        post::idempotency_key(target, headers)?,
    );
    let append = post::append(target, records, (acks, message.patience()), repeat);
    let (partition, offset) =
        in_time(api.stored.put_key(&topic, append, condition(headers)?)).await?;
    let answer = post::answer(vec![Ok((Some(partition), offset))], false, acks)?;
    Ok(tagged(
        offset.filter(|_| !message.parts().is_null()),
        answer,
    ))
}

fn tagged(offset: Option<u64>, mut response: Response) -> Response {
    let tag = offset.and_then(|offset| HeaderValue::try_from(format!("\"{offset}\"")).ok());
    response.headers_mut().extend(tag.map(|tag| (ETAG, tag)));
    response
}

/// A condition that is not understood is refused, since passing over it would write regardless.
fn condition(headers: &HeaderMap) -> HttpResult<Option<Condition>> {
    let given = |name| {
        Vec::from_iter(
            headers
                .get_all(name)
                .iter()
                .map(|it| it.as_bytes().trim_ascii()),
        )
    };
    match (&given(IF_MATCH)[..], &given(IF_NONE_MATCH)[..]) {
        ([], []) => Ok(None),
        ([], [b"*"]) => Ok(Some(Condition::Absent)),
        ([b"*"], []) => Ok(Some(Condition::Present)),
        ([tag], []) => {
            // A proxy that compresses makes a tag weak, and a shell may eat its quotes.
            let text = Refusal::excerpt(tag);
            let offset = text.trim_start_matches("W/").trim_matches('"').parse();
            let wrong = |_| {
                Failure::bad(format!(
                    "If-Match takes * or one ETag, such as \"7\", and not {text:?}"
                ))
            };
            Ok(Some(Condition::At(offset.map_err(wrong)?)))
        }
        _ => Err(Failure::bad(
            "give one condition: If-Match with an ETag or *, or If-None-Match with *",
        )),
    }
}
