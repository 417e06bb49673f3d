//! Making and deleting what the REST API cannot: memory topics, exchanges, queues and bindings.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::FutureExt;
use serde::Deserialize;
use trefoil_adapter::model::{MemoryLimits, Refusal};
use trefoil_adapter::queues::{
    BindingTerms, Error, ExchangeKind, ExchangeSettings, Outcome, QueueSession, QueueSettings,
    VirtualHost,
};

use crate::body::Body;
use crate::extract::{Actor, Parameters, PathParts, Target};
use crate::failure::{DONE, Done, Failure, HttpResult, in_time};
use crate::time::Limit;

const MEMORY_RETENTION: Duration = Duration::from_secs(60);
/// AMQP can name nothing longer, and so could never undo it.
const MAX_KEY_BYTES: usize = 255;

type Changed = HttpResult<Json<Done>>;

/// The virtual host, which by default is `/`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InHost {
    #[serde(default)]
    host: String,
}

impl InHost {
    pub fn host(&self) -> VirtualHost {
        VirtualHost::named(&self.host)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewMemoryTopic {
    retention: Option<Limit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewExchange {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    delayed: bool,
    durable: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewQueue {
    durable: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    #[serde(default)]
    host: String,
    exchange: String,
    queue: String,
    #[serde(default)]
    key: String,
}

pub async fn create_memory_topic(target: Target, _: Parameters, body: Body) -> Changed {
    let Target { api, principal, id } = target;
    let NewMemoryTopic { retention } = body.object()?;
    let Some(retention) = retention.map_or(Some(MEMORY_RETENTION), |limit| limit.0) else {
        let why = "retention: a memory topic needs a limit, or its publishers would wait for ever";
        return Err(Failure::bad(why));
    };
    let limits = MemoryLimits {
        retention,
        max_bytes: MemoryLimits::DEFAULT_BYTES,
    };
    let created = (api.stored).create_memory(&principal, &id, limits, Bytes::new());
    match in_time(created).await? {
        true => Ok(DONE),
        false => Err(Refusal::Exists(id).into()),
    }
}

pub async fn declare_exchange(
    actor: Actor,
    PathParts(name): PathParts<String>,
    Parameters(place): Parameters<InHost>,
    body: Body,
) -> Changed {
    let NewExchange {
        kind,
        delayed,
        durable,
    } = body.object()?;
    let kind = ExchangeKind::parse(kind.as_deref().unwrap_or("direct"));
    let settings = ExchangeSettings {
        kind: kind.ok_or_else(|| Failure::bad("type is direct, fanout, topic or headers"))?,
        durable: durable.unwrap_or(true),
        delayed,
        ..ExchangeSettings::default()
    };
    change(actor, place.host(), |it| {
        it.declare_exchange(&name, settings)
    })
    .await
}

pub async fn delete_exchange(
    actor: Actor,
    PathParts(name): PathParts<String>,
    Parameters(place): Parameters<InHost>,
) -> Changed {
    change(actor, place.host(), |it| it.delete_exchange(&name, false)).await
}

pub async fn declare_queue(
    actor: Actor,
    PathParts(name): PathParts<String>,
    Parameters(place): Parameters<InHost>,
    body: Body,
) -> Changed {
    let NewQueue { durable } = body.object()?;
    let settings = QueueSettings {
        durable: durable.unwrap_or(true),
        ..QueueSettings::default()
    };
    change(actor, place.host(), |it| it.declare_queue(&name, settings)).await
}

pub async fn delete_queue(
    actor: Actor,
    PathParts(name): PathParts<String>,
    Parameters(place): Parameters<InHost>,
) -> Changed {
    change(actor, place.host(), |it| {
        it.delete_queue(&name, false, false)
    })
    .await
}

pub async fn bind(actor: Actor, _: Parameters, body: Body) -> Changed {
    let given: Binding = body.object()?;
    if given.key.len() > MAX_KEY_BYTES {
        let why = format!("key: a binding's key has at most {MAX_KEY_BYTES} bytes");
        return Err(Failure::bad(why));
    }
    let bind = |it: QueueSession| {
        it.bind(
            &given.queue,
            BindingTerms::new(&given.exchange, given.key.as_bytes()),
        )
    };
    change(actor, VirtualHost::named(&given.host), bind).await
}

pub async fn unbind(actor: Actor, Parameters(given): Parameters<Binding>) -> Changed {
    let unbind = |it: QueueSession| {
        it.unbind(
            &given.queue,
            BindingTerms::new(&given.exchange, given.key.as_bytes()),
            true,
        )
    };
    change(actor, VirtualHost::named(&given.host), unbind).await
}

/// A change has several steps, so it goes on even if its caller does not wait.
async fn change<T: Send + 'static>(
    Actor(api, principal): Actor,
    host: VirtualHost,
    start: impl FnOnce(QueueSession) -> Outcome<T>,
) -> Changed {
    let changing = start(api.queues.session(host, principal));
    let changing = tokio::spawn(api.hub.stopped.clone().run_until_cancelled_owned(changing));
    let outcome = changing.map(|outcome| outcome.ok().flatten().ok_or(Refusal::ShuttingDown));
    in_time(outcome).await?.map_err(failure_of)?;
    Ok(DONE)
}

pub fn failure_of(error: Error) -> Failure {
    match error {
        Error::NotFound(why) => Failure::new(StatusCode::NOT_FOUND, why),
        Error::Locked(why) | Error::Precondition(why) => Failure::new(StatusCode::CONFLICT, why),
        Error::Gap(why) => Refusal::Unavailable(why).into(),
        Error::Denied(why) => Failure::new(StatusCode::FORBIDDEN, why),
        Error::Core(refusal) => refusal.into(),
    }
}
