//! `GET /topics/{name}/events`: a topic or a pattern as server-sent events.

mod live;
mod stored;
mod text;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Deserialize;
use text::Text;
pub use text::{EventMessage, EventNotice};
use tokio::time::timeout;
use trefoil_adapter::model::{Principal, Refusal, TopicId};
use trefoil_adapter::stored::Right;
use utoipa::IntoParams;

use super::extract::{Parameters, PathParts};
use super::failure::{Failure, HttpResult};
use super::login::Authenticated;
use super::{Api, outbound};
use crate::extract::Actor;

/// Proxies close a connection that stays silent, most of them after a minute.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const HEADERS: [(&str, &str); 2] = [
    ("content-type", "text/event-stream; charset=utf-8"),
    // Or nginx would hold events back.
    ("x-accel-buffering", "no"),
];

/// Whole events, which are made only as fast as the connection takes them.
type EventStream = BoxStream<'static, Text>;

#[derive(Default, PartialEq, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// Of a stored topic: an event's id or a read's `next`; a number, which applies to each
    /// partition; `earliest`; or `latest`, which is the default. Of a compacted topic also
    /// `present`: each key's present value, and then the changes.
    offset: Option<String>,
    /// Instead of an offset: a time in RFC 3339 or Unix nanoseconds, or a duration before now.
    since: Option<String>,
    /// Of a stored topic: only this partition.
    partition: Option<u32>,
    /// Of a stored topic: only the messages with this key.
    key: Option<String>,
    /// First the retained messages that match. A stream that resumes a stored topic has had them.
    #[serde(default)]
    retained: bool,
    /// Whether the offset was `present`.
    #[serde(skip)]
    is_watch: bool,
}

/// Watch a topic or a pattern
#[utoipa::path(get, path = "/topics/{name}/events", tag = "web", operation_id = "watch",
    params(
        ("name" = String, Path, description = "A topic, which need not exist yet, or a pattern"),
        ("Last-Event-ID" = Option<String>, Header, nullable = false,
            description = "Go on after this event of a stored topic, whatever offset or since say. \
                After a live stream it makes the first event a `missed` notice."),
        EventsQuery,
    ),
    responses(
        (status = 200, content_type = "text/event-stream", body = String,
            description = "Server-sent events. The data of an unnamed one is an EventMessage or a RetainedValue, \
                and that of one named `notice` an EventNotice."),
        (status = 404, description = "A start was given, and there is no such topic", body = Failure),
        (status = 409, description = "A start was given, and the topic is live", body = Failure),
    ),
)]
pub async fn watch(
    Actor(api, principal): Actor,
    identity: Option<Extension<Authenticated>>,
    PathParts(name): PathParts<String>,
    Parameters(mut asked): Parameters<EventsQuery>,
    headers: HeaderMap,
) -> HttpResult<Response> {
    let id = TopicId::or_pattern(name.as_bytes())?;
    asked.is_watch = asked.offset.take_if(|it| it == "present").is_some();
    let wants_retained = std::mem::take(&mut asked.retained);
    let last_id = headers.get("last-event-id").filter(|id| !id.is_empty());
    let was_live = last_id.is_some_and(|id| id == live::EVENT_ID);
    if let Some(last_id) = last_id.filter(|_| !was_live) {
        // A browser that reconnects repeats the query with which it began.
        asked.offset = Some(String::from_utf8_lossy(last_id.as_bytes()).into_owned());
        asked.since = None;
    }
    let events = match open(&api, principal, &id, &asked, was_live).await {
        // An EventSource gives up for good at an error, but comes back after an end.
        Err(failure) if last_id.is_some() && failure.status == StatusCode::SERVICE_UNAVAILABLE => {
            stream::iter([Text::of(&EventNotice::closing(&id, failure.error))]).boxed()
        }
        Ok(events) if wants_retained && (was_live || last_id.is_none()) => {
            retained(&api, &id).chain(events).boxed()
        }
        events => events?,
    };
    let events = match identity {
        Some(identity) => until_lapsed(events, identity.lapsed(&api.hub.access), id),
        None => events,
    };
    let kept_alive = stream::unfold(events, async |mut events| {
        let next = timeout(KEEP_ALIVE, events.next()).await;
        Some((next.unwrap_or_else(|_| Some(Text::keep_alive()))?, events))
    });
    let body = stream::iter([Text::opening()]).chain(kept_alive);
    let body = body.map(move |text| Ok::<_, Infallible>(outbound::counted(&api, text.into())));
    Ok((HEADERS, Body::from_stream(body)).into_response())
}

/// They are read after the subscription is made, so that no change falls in between.
fn retained(api: &Api, id: &TopicId) -> EventStream {
    let (pages, id) = (api.retained.pages(vec![id.clone()]), id.clone());
    let texts = pages.map(move |page| {
        let mut text = Text::default();
        match page {
            Ok(all) => all.iter().for_each(|it| text.retained(it.into())),
            Err(why) => text.notice(&EventNotice::unreadable(&id, &why)),
        }
        text
    });
    texts
        .filter(|it| std::future::ready(!it.is_empty()))
        .boxed()
}

fn until_lapsed(
    events: EventStream,
    lapsed: impl Future<Output = Refusal> + Send + 'static,
    id: TopicId,
) -> EventStream {
    let start = Some((events.take_until(Box::pin(lapsed)), id));
    let events = stream::unfold(start, async |state| {
        let (mut events, id) = state?;
        match events.next().await {
            Some(text) => Some((text, Some((events, id)))),
            None => {
                (events.take_result()).map(|why| (Text::of(&EventNotice::closing(&id, why)), None))
            }
        }
    });
    events.boxed()
}

async fn open(
    api: &Arc<Api>,
    principal: Principal,
    id: &TopicId,
    asked: &EventsQuery,
    was_live: bool,
) -> HttpResult<EventStream> {
    outbound::check_room(api)?;
    if was_live {
        return Ok(live::open(api, principal, id.clone(), true).await?);
    }
    let has_start = *asked != EventsQuery::default();
    if has_start && id.is_pattern() {
        let why = "a pattern is watched from now on, so it takes no offset, since, partition, key \
            or Last-Event-ID";
        return Err(Failure::bad(why));
    }
    match api.stored.find(&principal, id, Right::Read) {
        Ok(topic) => stored::open(api.clone(), topic, asked).await,
        Err(refusal) if has_start => Err(refusal.into()),
        Err(_) => Ok(live::open(api, principal, id.clone(), false).await?),
    }
}
