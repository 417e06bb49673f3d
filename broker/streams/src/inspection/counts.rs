//! How many messages topics have had in the whole network, from which an asker works out rates.

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use tokio::time::timeout;
use trefoil_core::model::{Refusal, TopicId, TopicInfo};

use super::{Inspector, Query};
use crate::hub::{Hub, Service};
use crate::stored::Stored;

/// A request is ids, one to a line. Its answer is a count for each, in eight bytes, LE.
const SERVICE: Service = Service {
    name: "tallies",
    server: "that broker",
};
/// A count that takes longer is unknown.
const PATIENCE: Duration = Duration::from_secs(1);

/// Answers other brokers with this one's part in the counts.
pub(super) fn serve(stored: &Stored) {
    stored.hub.serve(SERVICE, &stored.hub, |hub, _, request| {
        ready(tally(&hub, &request)).boxed()
    });
}

fn tally(hub: &Hub, request: &[u8]) -> Result<Vec<Bytes>, Refusal> {
    let lines = request.split(|&byte| byte == b'\n').take(Query::MAX_LIMIT);
    let ids = lines.map(TopicId::plain).collect::<Result<Vec<_>, _>>()?;
    let node = &mut hub.lock().node;
    let counts = ids.iter().flat_map(|id| node.tally(id).to_le_bytes());
    Ok(vec![counts.collect()])
}

impl Inspector {
    /// For the topics of one page. A count falls when a broker that had a part in it has gone.
    pub async fn counts(&self, topics: &[TopicInfo]) -> Vec<Option<u64>> {
        let others = topics.iter().filter(|topic| topic.durable.is_none());
        let others: Vec<_> = others.map(|topic| topic.id.as_str()).collect();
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
        topic.durable?;
        let hub = &self.stored.hub;
        let topic = hub.lock().node.catalogue().durable(topic.id.as_bytes())?;
        let details = timeout(PATIENCE, self.stored.details(&topic)).await;
        let partitions = details.ok()?.ok()?.partitions.into_iter();
        (partitions.map(|it| it.leader.map(|_| it.bounds.latest))).sum()
    }

    /// None unless every broker answers, since a sum that lacks one would later jump.
    async fn tallies(&self, ids: &[&str]) -> Option<Vec<u64>> {
        if ids.is_empty() {
            return None;
        }
        let (hub, request) = (&self.stored.hub, Bytes::from(ids.join("\n")));
        let mut brokers = vec![hub.id];
        brokers.extend(hub.members().serving());
        let ask = |broker| hub.ask(broker, SERVICE, vec![request.clone()]);
        let answers = timeout(PATIENCE, join_all(brokers.into_iter().map(ask))).await;
        let mut sums = vec![0u64; ids.len()];
        for answer in answers.ok()? {
            let answer = answer.ok()?;
            for (sum, count) in sums.iter_mut().zip(answer.as_chunks().0) {
                *sum = sum.saturating_add(u64::from_le_bytes(*count));
            }
        }
        Some(sums)
    }
}
