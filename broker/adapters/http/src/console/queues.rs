//! The tables of exchanges, queues and bindings.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::queues::{self, QueueBinding};

use super::listing::{self, JsonAnswer, Paging, briefly, listed};
use crate::Api;
use crate::extract::{Actor, Parameters};
use crate::failure::in_time;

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
    Actor(api, principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> JsonAnswer {
    let page = in_time(api.inspector.exchanges(&principal, paging.query()?)).await?;
    let exchanges = page.items.iter().map(|(name, it, bindings)| {
        json!({
            "name": &**name,
            "type": it.settings.kind.as_str(),
            "durable": it.settings.durable,
            "autoDelete": it.settings.auto_delete,
            "internal": it.settings.internal,
            "builtIn": queues::Exchange::built_in(&queues::Host::ROOT, name).is_some(),
            "topic": it.fixed_topic().map(|id| id.as_str()),
            "bindings": *bindings,
        })
    });
    listed(&api, page.with(exchanges))
}

pub async fn queues(
    Actor(api, principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> JsonAnswer {
    let page = in_time(api.inspector.queues(&principal, paging.query()?)).await?;
    let queues = page.items.iter();
    let queues = join_all(queues.map(|(queue, bindings)| describe(&api, queue, *bindings))).await;
    listed(&api, page.with(queues))
}

/// Its figures are missing while its home does not answer.
async fn describe(api: &Api, queue: &queues::Queue, bindings: usize) -> Value {
    let groups = api
        .groups
        .describe(&queue.topic, Some(queues::GROUP.into()));
    let group = briefly(groups).await.unwrap_or_default().pop();
    let group = group.as_ref();
    json!({
        "name": &*queue.name,
        "topic": queue.topic.id.as_str(),
        "durable": queue.attributes.durable,
        "exclusive": queue.attributes.owner.is_some(),
        "autoDelete": queue.attributes.auto_delete,
        "deadLetterExchange": queue.attributes.dead_letter_exchange,
        "ready": group.map(|it| it.ready),
        "unacked": group.map(|it| it.members.iter().map(|member| member.unsettled).sum::<u64>()),
        "consumers": group.map(|it| it.consumers),
        "messages": group.map(|it| it.progress.iter().map(|progress| progress.latest).sum::<u64>()),
        "bindings": bindings,
    })
}

pub async fn bindings(
    Actor(api, principal): Actor,
    Parameters(asked): Parameters<AskedBindings>,
) -> JsonAnswer {
    let query = listing::query(asked.search, asked.offset, asked.limit)?;
    let is_wanted = move |it: &QueueBinding| {
        (asked.exchange.as_deref()).is_none_or(|name| *name == *it.exchange)
            && (asked.queue.as_deref()).is_none_or(|name| *name == *it.queue)
    };
    let page = in_time(api.inspector.bindings(&principal, is_wanted, query)).await?;
    let bindings = page.items.iter().map(|it| {
        json!({
            "exchange": it.exchange.to_string(),
            "queue": it.queue.to_string(),
            "key": String::from_utf8_lossy(&it.key),
        })
    });
    listed(&api, page.with(bindings))
}
