//! The table of topics, and that of the stored ones with their partitions and groups.

use futures_util::future::{join, join_all};
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil_adapter::inspection::{Storage, TopicFilter};
use trefoil_adapter::model::{Principal, TopicId, TopicInfo};
use trefoil_adapter::stored::Right;

use super::listing::{self, JsonAnswer, Paging, briefly, listed};
use crate::Api;
use crate::extract::{Actor, Parameters};
use crate::failure::{Failure, in_time};
use crate::groups::Group;
use crate::topics::{Details, Topic};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicsQuery {
    search: Option<String>,
    offset: Option<usize>,
    limit: Option<usize>,
    storage: Option<String>,
    id: Option<String>,
}

pub async fn list(
    Actor(api, principal): Actor,
    Parameters(asked): Parameters<TopicsQuery>,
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
    let query = listing::query(asked.search, asked.offset, asked.limit)?;
    let page = in_time(api.inspector.topics(&principal, filter, query)).await?;
    let counts = api.inspector.counts(&page.items).await;
    let topics = page.items.iter().cloned().map(Topic::from).zip(counts);
    let topics = topics.map(|(topic, messages)| {
        let mut row = json!(topic);
        // A counter for its rate, if that is known now.
        row["messages"] = messages.into();
        row
    });
    listed(&api, page.with(topics))
}

pub async fn stored(
    Actor(api, principal): Actor,
    Parameters(paging): Parameters<Paging>,
) -> JsonAnswer {
    let page = (api.inspector).topics(&principal, TopicFilter::Stored, paging.query()?);
    let page = in_time(page).await?;
    let topics = page.items.iter().map(|it| describe(&api, &principal, it));
    let topics = join_all(topics).await;
    listed(&api, page.with(topics))
}

async fn describe(api: &Api, principal: &Principal, topic: &TopicInfo) -> Value {
    let (details, groups) = match api.stored.find(principal, &topic.id, Right::Read) {
        Ok(found) => {
            let groups = api.groups.describe(&found, None);
            join(briefly(api.stored.details(&found)), briefly(groups)).await
        }
        Err(refusal) => (Err(refusal.clone()), Err(refusal)),
    };
    let error = details.as_ref().err().or(groups.as_ref().err());
    json!({
        "topic": Topic::from(topic.clone()),
        "error": error.map(ToString::to_string),
        "partitions": details.ok().map(|it| Details::from(it).partitions),
        "groups": (groups.ok()).map(|all| Group::all(&topic.id, all)),
    })
}
