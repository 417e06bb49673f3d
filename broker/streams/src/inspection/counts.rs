//! How many messages topics have had in the whole network, from which an asker works out rates.

use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::timeout;
use trefoil_core::model::{TopicId, TopicInfo};

use super::{Inspector, Query};
use crate::hub::{Service, ready};
use crate::stored::Stored;

const SERVICE: Service<Vec<TopicId>, Vec<u64>> = Service::new("tallies", "that broker");
/// A count that takes longer is unknown.
const PATIENCE: Duration = Duration::from_secs(1);

/// Answers with this broker's part in the counts. A memory topic's home has all its messages. A
/// live one's are counted where they are published, from the first asking on.
pub(super) fn serve(stored: &Stored) {
    stored.hub.serve(&SERVICE, &stored.hub, |hub, _, ids| {
        let mut engine = hub.lock();
        let tally = |id| match engine.node.catalogue().stored(id) {
            Some(topic) => engine.logs.get(&topic).map_or(0, |log| log.end()),
            None => engine.node.router().tally(id),
        };
        ready(Ok(ids.iter().take(Query::MAX_LIMIT).map(tally).collect()))
    });
}

impl Inspector {
    /// For the topics of one page. A count falls when a broker that had a part in it has gone.
    pub async fn counts(&self, topics: &[TopicInfo]) -> Vec<Option<u64>> {
        let others = topics.iter().filter(|topic| topic.durable.is_none());
        let others: Vec<_> = others.map(|topic| topic.id.clone()).collect();
        let durable = join_all(topics.iter().map(|topic| self.durable_count(topic)));
        let (durable, tallies) = join(durable, self.tallies(&others)).await;
        let mut tallies = tallies.into_iter().flatten();
        let count = |(topic, durable): (&TopicInfo, _)| match topic.durable {
            Some(_) => durable,
            None => tallies.next(),
        };
        topics.iter().zip(durable).map(count).collect()
    }

    async fn durable_count(&self, topic: &TopicInfo) -> Option<u64> {
        topic.durable.as_ref()?;
        let hub = &self.stored.hub;
        let topic = hub.lock().node.catalogue().durable(topic.id.as_bytes())?;
        let details = timeout(PATIENCE, self.stored.details(&topic)).await;
        let partitions = details.ok()?.ok()?.partitions.into_iter();
        (partitions.map(|it| it.leader.map(|_| it.bounds.latest))).sum()
    }

    /// None unless every broker answers, since a sum that lacks one would later jump.
    async fn tallies(&self, ids: &[TopicId]) -> Option<Vec<u64>> {
        if ids.is_empty() {
            return None;
        }
        let hub = &self.stored.hub;
        let mut brokers = vec![hub.id];
        brokers.extend(hub.members().serving());
        let ask = |broker| hub.ask(broker, &SERVICE, ids.to_vec());
        let answers = timeout(PATIENCE, join_all(brokers.into_iter().map(ask))).await;
        let mut sums = vec![0u64; ids.len()];
        for answer in answers.ok()? {
            for (sum, count) in sums.iter_mut().zip(answer.ok()?) {
                *sum = sum.saturating_add(count);
            }
        }
        Some(sums)
    }
}
