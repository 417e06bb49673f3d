//! The tables of a virtual host's exchanges, queues and bindings.

use axum::Json;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::groups::GroupStatus;
use trefoil_adapter::model::Principal;
use trefoil_adapter::queues::{self, Exchange, Queue, QueueBinding, VirtualHost};
use trefoil_adapter::stored::StoredTopic;

use super::changes::InHost;
use super::listing::{JsonAnswer, Listing, briefly, listed};
use super::rights::GeneralRights;
use crate::Api;
use crate::extract::{Actor, Parameters};
use crate::failure::in_time;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AskedBindings {
    #[serde(default)]
    host: String,
    exchange: Option<String>,
    queue: Option<String>,
}

pub async fn hosts(Actor(api, principal): Actor, _: Parameters) -> JsonAnswer {
    Ok(Json(in_time(api.inspector.hosts(&principal)).await?.into()))
}

pub async fn exchanges(
    Actor(api, principal): Actor,
    Listing(query, place): Listing<InHost>,
) -> JsonAnswer {
    let host = place.host();
    let page = in_time(api.inspector.exchanges(&principal, host.clone(), query)).await?;
    let rows = page.items.iter().map(|(name, it, bindings)| {
        let (api, mut row) = (&api, exchange(&principal, &host, name, it));
        let delayed = host
            .exchange_topic(name)
            .ok()
            .filter(|_| it.settings.delayed);
        let waiting = delayed.and_then(|id| api.hub.stored_topic(&queues::delay_topic(&id).ok()?));
        row["bindings"] = (*bindings).into();
        async move {
            if let Some(topic) = waiting {
                row["waitingIn"] = topic.id.as_str().into();
                row["waiting"] = group_of(api, &topic).await.as_ref().map(lag).into();
            }
            row
        }
    });
    listed(&api, page.with(join_all(rows).await))
}

pub fn exchange(principal: &Principal, host: &VirtualHost, name: &str, it: &Exchange) -> Value {
    let is_built_in = Exchange::built_in(host, name).is_some();
    let own = host.exchange_topic(name).ok();
    let own = own.filter(|id| principal.may_write(id).is_ok());
    let may_publish = match it.fixed_topic() {
        Some(_) => own.is_some(),
        // The routing key decides.
        None => is_built_in && !it.is_default() && GeneralRights::of(principal).publish,
    };
    let may_remove = |id| (principal.may_remove("delete", &id, it.settings.durable)).is_ok();
    json!({
        "name": name,
        "host": host.name(),
        "type": it.settings.kind.as_str(),
        "durable": it.settings.durable,
        "autoDelete": it.settings.auto_delete,
        "internal": it.settings.internal,
        "delayed": it.settings.delayed,
        "builtIn": is_built_in,
        "topic": it.fixed_topic().map(|id| id.as_str()),
        "may": {"publish": may_publish, "delete": !is_built_in && own.is_some_and(may_remove)},
    })
}

pub async fn queues(
    Actor(api, principal): Actor,
    Listing(query, place): Listing<InHost>,
) -> JsonAnswer {
    let page = in_time(api.inspector.queues(&principal, place.host(), query)).await?;
    let describe =
        |(queue, bindings): &(_, _)| describe(&api, &principal, Queue::clone(queue), *bindings);
    let queues = join_all(page.items.iter().map(describe)).await;
    listed(&api, page.with(queues))
}

/// None while its home does not answer.
async fn group_of(api: &Api, queue: &StoredTopic) -> Option<GroupStatus> {
    let groups = api.groups.describe(queue, Some(queues::GROUP.into()));
    briefly(groups).await.ok()?.pop()
}

fn lag(group: &GroupStatus) -> u64 {
    group.progress.iter().map(|progress| progress.lag).sum()
}

async fn describe(api: &Api, principal: &Principal, queue: Queue, bindings: usize) -> Value {
    let (group, id) = (group_of(api, &queue.topic).await, &queue.topic.id);
    let group = group.as_ref();
    let unacked = |it: &GroupStatus| it.members.iter().map(|it| it.unsettled).sum::<u64>();
    let is_exclusive = queue.attributes.owner.is_some();
    let may_remove = principal.may_remove("delete", id, queue.topic.is_durable);
    json!({
        "name": &*queue.name,
        "topic": id.as_str(),
        "durable": queue.attributes.durable,
        "exclusive": is_exclusive,
        "autoDelete": queue.attributes.auto_delete,
        "deadLetterExchange": queue.attributes.dead_letter_exchange,
        "ready": group.map(|it| it.ready),
        "unacked": group.map(unacked),
        "delayed": group.map(|it| lag(it).saturating_sub(it.ready + unacked(it))),
        "consumers": group.map(|it| it.consumers),
        "messages": group.map(|it| it.progress.iter().map(|progress| progress.latest).sum::<u64>()),
        "bindings": bindings,
        "may": {
            "publish": principal.may_write(id).is_ok(),
            "delete": !is_exclusive && may_remove.is_ok(),
        },
    })
}

pub async fn bindings(
    Actor(api, principal): Actor,
    Listing(query, asked): Listing<AskedBindings>,
) -> JsonAnswer {
    let host = VirtualHost::named(&asked.host);
    let is_wanted = move |it: &QueueBinding| {
        (asked.exchange.as_deref()).is_none_or(|name| *name == *it.exchange)
            && (asked.queue.as_deref()).is_none_or(|name| *name == *it.queue)
    };
    let page = (api.inspector).bindings(&principal, host.clone(), is_wanted, query);
    let page = in_time(page).await?;
    // An exclusive queue is its connection's alone.
    let may_unbind = |id| {
        principal.may_read(&id).is_ok()
            && (api.queues.queue_at(&id)).is_some_and(|it| it.attributes.owner.is_none())
    };
    let bindings = page.items.iter().map(|it| {
        json!({
            "exchange": it.exchange.to_string(),
            "queue": it.queue.to_string(),
            "key": String::from_utf8_lossy(&it.key),
            "may": {"delete": host.queue_topic(&it.queue).is_ok_and(may_unbind)},
        })
    });
    listed(&api, page.with(bindings))
}
