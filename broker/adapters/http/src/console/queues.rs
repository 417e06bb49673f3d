//! The tables of exchanges, queues and bindings.

use std::sync::Arc;

use axum::extract::State;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use trefoil_adapter::queues::{self, QueueBinding};

use super::listing::{self, Listed, Paging, briefly, listed};
use crate::Api;
use crate::extract::Actor;
use crate::extract::Parameters;
use crate::failure::in_time;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exchange {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    durable: bool,
    auto_delete: bool,
    internal: bool,
    built_in: bool,
    /// The one that clients write through it, whatever the key.
    topic: Option<String>,
    bindings: usize,
}

/// Its figures are missing while its home does not answer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    name: String,
    topic: String,
    durable: bool,
    exclusive: bool,
    auto_delete: bool,
    dead_letter_exchange: Option<String>,
    ready: Option<u64>,
    unacked: Option<u64>,
    consumers: Option<u32>,
    /// All that it has ever had.
    messages: Option<u64>,
    bindings: usize,
}

#[derive(Serialize)]
pub struct Binding {
    exchange: String,
    queue: String,
    key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AskedBindings {
    search: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
    exchange: Option<String>,
    queue: Option<String>,
}

pub async fn exchanges(
    State(api): State<Arc<Api>>,
    Actor(principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> Listed<Exchange> {
    let page = in_time(api.inspector.exchanges(&principal, paging.query()?)).await?;
    let exchanges = page.items.iter().map(|(name, it, bindings)| Exchange {
        name: name.to_string(),
        kind: it.settings.kind.as_str(),
        durable: it.settings.durable,
        auto_delete: it.settings.auto_delete,
        internal: it.settings.internal,
        built_in: queues::Exchange::built_in(name).is_some(),
        topic: it.fixed_topic().map(|id| id.as_str().to_owned()),
        bindings: *bindings,
    });
    listed(&api, page.with(exchanges))
}

pub async fn queues(
    State(api): State<Arc<Api>>,
    Actor(principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> Listed<Queue> {
    let page = in_time(api.inspector.queues(&principal, paging.query()?)).await?;
    let queues = page.items.iter();
    let queues = join_all(queues.map(|(queue, bindings)| describe(&api, queue, *bindings))).await;
    listed(&api, page.with(queues))
}

async fn describe(api: &Api, queue: &queues::Queue, bindings: usize) -> Queue {
    let groups = api
        .groups
        .describe(&queue.topic, Some(queues::GROUP.into()));
    let group = briefly(groups).await.unwrap_or_default().pop();
    let group = group.as_ref();
    Queue {
        name: queue.name.to_string(),
        topic: queue.topic.id.as_str().to_owned(),
        durable: queue.attributes.durable,
        exclusive: queue.attributes.owner.is_some(),
        auto_delete: queue.attributes.auto_delete,
        dead_letter_exchange: queue.attributes.dead_letter_exchange.clone(),
        ready: group.map(|it| it.ready),
        unacked: group.map(|it| it.members.iter().map(|member| member.unsettled).sum()),
        consumers: group.map(|it| it.consumers),
        messages: group.map(|it| it.progress.iter().map(|progress| progress.latest).sum()),
        bindings,
    }
}

pub async fn bindings(
    State(api): State<Arc<Api>>,
    Actor(principal): Actor,
    Parameters(asked): Parameters<AskedBindings>,
) -> Listed<Binding> {
    let query = listing::query(asked.search, asked.offset, asked.limit)?;
    let is_wanted = move |it: &QueueBinding| {
        (asked.exchange.as_deref()).is_none_or(|name| *name == *it.exchange)
            && (asked.queue.as_deref()).is_none_or(|name| *name == *it.queue)
    };
    let page = in_time(api.inspector.bindings(&principal, is_wanted, query)).await?;
    let bindings = page.items.iter().map(|it| Binding {
        exchange: it.exchange.to_string(),
        queue: it.queue.to_string(),
        key: String::from_utf8_lossy(&it.key).into_owned(),
    });
    listed(&api, page.with(bindings))
}
