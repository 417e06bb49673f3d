//! Storing the copies that bindings make.

use std::time::Duration;

use trefoil_log::{Records, RecordsBuilder};

use super::Node;
use super::durable::pick_partition;
use crate::model::{Batch, ClientId, Map, Origin, StoredTopic};
use crate::router::{Published, Source, Span};

/// One partition's copies, and for each the request that it answers, or 0.
type Share = (u32, Records, Vec<u64>);

impl Node {
    /// Stores or forwards a batch's copies. The requests of those without room go into `lost`.
    pub(super) fn store_copies(
        &mut self,
        (client, origin): (ClientId, &Origin),
        batch: &Batch,
        published: &mut Published,
        lost: &mut Vec<u64>,
        now: Duration,
    ) {
        let source = Source {
            peer: None,
            applied: self.mesh.version(),
        };
        for (topic, spans, records) in std::mem::take(&mut published.copies).encode(batch) {
            if !topic.is_durable {
                let (catalogue, mesh) = (&self.catalogue, &mut self.mesh);
                (self.router).relay((topic, &records), source, origin, catalogue, mesh, now);
                if let Some((_, home)) = self.homes.find(topic.id.as_bytes(), topic.incarnation) {
                    home.log.append(origin, records, now);
                    self.homes.stir(&topic.id);
                }
            } else if self.is_refusing_to_store() {
                self.router.count_drops(records.count() as u64);
                lost.extend(requests_of(batch, spans).into_iter().filter(|&id| id != 0));
            } else {
                for share in self.share_out(topic, records, requests_of(batch, spans)) {
                    self.append_copies(client, origin, topic, share);
                }
            }
        }
    }

    /// The appends, with their partitions, that bindings add to one on a stored topic.
    pub fn copies_of(
        &mut self,
        topic: &StoredTopic,
        records: &Records,
    ) -> Vec<(StoredTopic, u32, Records)> {
        let mut appends = Vec::new();
        if self.catalogue.has_bindings() && self.catalogue.stored(&topic.id).as_ref() == Some(topic)
        {
            for (target, records) in self.router.copies_of(topic, records, &self.catalogue) {
                let shares = self.share_out(&target, records, Vec::new()).into_iter();
                appends
                    .extend(shares.map(|(number, records, _)| (target.clone(), number, records)));
            }
        }
        appends
    }

    fn share_out(&mut self, topic: &StoredTopic, all: Records, requests: Vec<u64>) -> Vec<Share> {
        if topic.partitions == 1 {
            return vec![(0, all, requests)];
        }
        let turn = self.turns.entry(topic.id.clone()).or_default();
        let mut shares = Map::<u32, (RecordsBuilder, Vec<u64>)>::default();
        for (index, message) in all.iter().enumerate() {
            let partition = pick_partition(message.key, topic.partitions, turn);
            let (records, asking) = shares.entry(partition).or_default();
            records.push(&message);
            asking.extend(requests.get(index));
        }
        let shares = shares.into_iter();
        (shares.map(|(number, (records, asking))| (number, records.finish(), asking))).collect()
    }
}

fn requests_of(batch: &Batch, spans: &[Span]) -> Vec<u64> {
    let mut requests = Vec::new();
    for (_, positions) in spans {
        let start = requests.len();
        requests.resize(start + positions.len(), 0);
        let asking = &batch.asking[batch
            .asking
            .partition_point(|(at, _)| *at < positions.start)..];
        for (at, request) in asking.iter().take_while(|(at, _)| positions.contains(at)) {
            requests[start + at - positions.start] = *request;
        }
    }
    requests
}
