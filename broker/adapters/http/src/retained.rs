//! `/retained/{topic}`: the message that a topic keeps for later subscribers.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use trefoil_adapter::model::{TopicId, check_sizes};
use trefoil_log::Acks;
use utoipa::{IntoParams, ToSchema};

use super::body::Body;
use super::extract::{Actor, Parameters, PathParts, Target};
use super::failure::{Failure, HttpResult, in_time};
use super::message::{NewMessage, RetainedValue};
use super::posted::Posted;
use super::{live, post};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RetainedPaging {
    /// The `next` of the page before.
    after: Option<String>,
    /// At most so many. A page never has more than 512, or about 256 KiB.
    #[param(value_type = Option<usize>, minimum = 1)]
    limit: Option<std::num::NonZeroUsize>,
}

#[derive(Serialize, ToSchema)]
struct RetainedValues<'a> {
    /// Sorted by topic.
    messages: Vec<RetainedValue<'a>>,
    /// If there may be more: what to give as `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<&'a str>,
}

/// List retained messages
#[utoipa::path(get, path = "/retained/{name}", tag = "retained", operation_id = "listRetained",
    params(("name" = String, Path, description = "A topic or a pattern"), RetainedPaging),
    responses((status = 200, description = "One page", body = RetainedValues)),
)]
pub async fn list(
    Actor(api, principal): Actor,
    PathParts(name): PathParts<String>,
    Parameters(paging): Parameters<RetainedPaging>,
) -> HttpResult<Response> {
    let filter = TopicId::or_pattern(name.as_bytes())?;
    principal.may_read(&filter)?;
    let mut after = paging
        .after
        .map(|it| TopicId::plain(it.as_bytes()))
        .transpose()?;
    // A page of the table can be all other topics' rows.
    let mut found = loop {
        let page = in_time(api.retained.page(&[&filter], after)).await?;
        after = page.after;
        if !page.messages.is_empty() || after.is_none() {
            break page.messages;
        }
    };
    if let Some(limit) = paging.limit.filter(|it| it.get() < found.len()) {
        found.truncate(limit.get());
        after = found.last().map(|(_, it)| it.topic.clone());
    }
    let messages = found.iter().map(|(_, it)| it.into()).collect();
    let next = after.as_ref().map(TopicId::as_str);
    Ok(Json(RetainedValues { messages, next }).into_response())
}

/// Publish a message, and retain it
#[utoipa::path(put, path = "/retained/{name}", tag = "retained", operation_id = "retain",
    params(("name" = String, Path, description = "A topic, which need not exist")),
    request_body(content = NewMessage),
    responses((status = 200, description = "Retained and published. An empty one clears", body = Posted)),
)]
pub async fn put(target: Target, _: Parameters, body: Body) -> HttpResult<Response> {
    let message = body.object()?;
    let _charge = body.into_charge();
    publish(&target, message).await
}

/// Clear a retained message
///
/// Present subscribers get an empty message.
#[utoipa::path(delete, path = "/retained/{name}", tag = "retained", operation_id = "clearRetained",
    params(("name" = String, Path, description = "A topic")),
    responses(
        (status = 200, description = "It has none now, whether or not it had one", body = Posted),
        (status = 400, description = "The name is a pattern", body = Failure),
    ),
)]
pub async fn delete(target: Target, _: Parameters) -> HttpResult<Response> {
    publish(&target, NewMessage::default()).await
}

async fn publish(target: &Target, message: NewMessage) -> HttpResult<Response> {
    let message = message.retained();
    check_sizes(&message.parts(), target.api.hub.config.max_message_bytes)?;
    post::answer(
        live::publish(target, &[message], None).await?,
        false,
        Acks::Quorum,
    )
}
