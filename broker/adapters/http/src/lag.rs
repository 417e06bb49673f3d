//! The lag of the groups that are run at this broker, for Prometheus.

use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use trefoil_adapter::model::{Group, Principal, TopicId};
use trefoil_adapter::stored::{Right, StoredTopic};

use super::Api;

const MAX_SERIES: usize = 10_000;
/// A scrape goes on without the topics that have not answered by then.
const PATIENCE: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

pub type Lag = (TopicId, Group, u64);

/// Each topic has one home, so all brokers together give each group once.
pub async fn at_home(api: &Api, principal: &Principal) -> Vec<Lag> {
    let listed = api
        .hub
        .list_topics(principal)
        .into_iter()
        .filter(|it| it.durable.is_some() || it.memory.is_some());
    let found = listed.filter_map(|it| api.stored.find(principal, &it.id, Right::Read).ok());
    let own =
        Vec::from_iter(found.filter(|it| !it.id.is_reserved() && api.stored.epoch(it).is_some()));
    let describe = |topic: StoredTopic| async move {
        let groups = api.groups.describe(&topic, None).await.unwrap_or_default();
        stream::iter(groups.into_iter().map(move |it| {
            (
                topic.id.clone(),
                it.name,
                it.progress.iter().map(|it| it.lag).sum(),
            )
        }))
    };
    let all = stream::iter(own)
        .map(describe)
        .buffer_unordered(AT_ONCE)
        .flatten();
    all.take(MAX_SERIES)
        .take_until(tokio::time::sleep(PATIENCE))
        .collect()
        .await
}
