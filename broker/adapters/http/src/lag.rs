//! The lag of the groups and queues that are run at this broker, for Prometheus.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use trefoil_adapter::groups::GroupStatus;
use trefoil_adapter::model::{Group, Principal, TopicId};
use trefoil_adapter::stored::{Right, StoredTopic};

use super::Api;

const MAX_SERIES: usize = 10_000;
/// A scrape goes on without the topics that have not answered by then.
const PATIENCE: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Lag {
    pub topic: TopicId,
    pub group: Group,
    pub lag: u64,
    /// Set for a work queue.
    pub depth: Option<Depth>,
}

#[derive(Debug)]
pub struct Depth {
    pub ready: u64,
    pub unacknowledged: u64,
    /// The age of the oldest message that is not settled, or 0.
    pub oldest_seconds: f64,
}

async fn measure(api: &Api, topic: &StoredTopic, group: GroupStatus) -> Lag {
    let mut oldest = api.hub.now().unix_ns;
    let unsettled = (0..)
        .zip(&group.progress)
        .filter(|(_, it)| it.lag > 0 && group.settings.queue.is_some());
    for position in Vec::from_iter(unsettled.map(|(partition, it)| (partition, it.committed))) {
        oldest = api
            .groups
            .first_message(topic, position)
            .await
            .map_or(oldest, |(_, time)| time.min(oldest));
    }
    let lag = group.progress.iter().map(|it| it.lag).sum();
    let depth = group.settings.queue.map(|_| Depth {
        ready: group.ready,
        unacknowledged: group.members.iter().map(|it| it.unsettled).sum(),
        oldest_seconds: if lag > 0 {
            (api.hub.now().unix_ns - oldest) as f64 / 1e9
        } else {
            0.0
        },
    });
    Lag {
        topic: topic.id.clone(),
        group: group.name,
        lag,
        depth,
    }
}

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
        stream::iter(join_all(groups.into_iter().map(|it| measure(api, &topic, it))).await)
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
