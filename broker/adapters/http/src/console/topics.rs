//! The table of topics, and that of the stored ones with their partitions and groups.

use futures_util::future::{OptionFuture, join, join_all};
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::inspection::{Storage, TopicFilter};
use trefoil_adapter::model::{Principal, TopicId, TopicInfo};
use trefoil_adapter::queues::{VirtualHost, exchange_name};
use trefoil_adapter::stored::Right;

use super::listing::{JsonAnswer, Listing, briefly, listed};
use super::rights::TopicRights;
use crate::Api;
use crate::extract::Actor;
use crate::failure::{Failure, in_time};
use crate::groups::Group;
use crate::topics::{Details, Topic};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicsQuery {
    storage: Option<String>,
    id: Option<String>,
}

pub async fn list(
    Actor(api, principal): Actor,
    Listing(query, asked): Listing<TopicsQuery>,
) -> JsonAnswer {
    let filter = match (asked.id, asked.storage.as_deref().unwrap_or("")) {
        (None, "") => TopicFilter::All,
        (None, "live") => TopicFilter::Storage(Storage::Live),
        (None, "memory") => TopicFilter::Storage(Storage::Memory),
        (None, "durable") => TopicFilter::Storage(Storage::Durable),
        (None, _) => return Err(Failure::bad("storage is live, memory or durable")),
        (Some(id), "") => TopicFilter::Id(TopicId::or_pattern(id.as_bytes())?),
        (Some(_), _) => return Err(Failure::bad("give id or storage, not both")),
    };
    let page = in_time(api.inspector.topics(&principal, filter, query)).await?;
    let counts = api.inspector.counts(&page.items).await;
    let topics = page.items.iter().zip(counts).map(|(topic, messages)| {
        let mut row = json!(Topic::from(topic.clone()));
        row["may"] = json!(TopicRights::of(&api, &principal, &topic.id));
        if let Some(exchange) = api.queues.exchange_at(&topic.id) {
            let (host, name) = (VirtualHost::of(&topic.id), exchange_name(&topic.id));
            row["exchange"] = super::queues::exchange(&principal, &host, &name, &exchange);
        }
        // A counter for its rate, if that is known now.
        row["messages"] = messages.into();
        row
    });
    listed(&api, page.with(topics))
}

pub async fn stored(Actor(api, principal): Actor, Listing(query, _): Listing) -> JsonAnswer {
    let page = (api.inspector).topics(&principal, TopicFilter::Stored, query);
    let page = in_time(page).await?;
    let topics = page.items.iter().map(|it| describe(&api, &principal, it));
    let topics = join_all(topics).await;
    listed(&api, page.with(topics))
}

/// Either right shows its partitions. Its groups take the right to read.
async fn describe(api: &Api, principal: &Principal, topic: &TopicInfo) -> Value {
    let may = TopicRights::of(api, principal, &topic.id);
    let (details, groups) = match api.stored.find(principal, &topic.id, Right::Describe) {
        Ok(found) => {
            let groups = may.read.then(|| briefly(api.groups.describe(&found, None)));
            let details = briefly(api.stored.details(&found));
            join(details, OptionFuture::from(groups)).await
        }
        Err(refusal) => (Err(refusal), None),
    };
    let groups = groups.transpose();
    let error = details.as_ref().err().or(groups.as_ref().err());
    json!({
        "topic": Topic::from(topic.clone()),
        "may": may,
        "error": error.map(ToString::to_string),
        "partitions": details.ok().map(|it| Details::from(it).partitions),
        "groups": (groups.ok().flatten()).map(|all| Group::all(&topic.id, all)),
    })
}
