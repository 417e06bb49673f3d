//! Storing the copies that bindings make.

use std::time::Duration;

use trefoil_log::{Records, RecordsBuilder};

use super::Node;
use super::durable::pick_partition;
use crate::model::{Acked, Batch, ClientId, Map, Origin, StoredTopic, TopicId};
use crate::router::{Doubt, Published, Source, Span};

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
        doubt: Option<&Doubt>,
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
                continue;
            }
            // Without a lease only live traffic is routed, which is not to wait for the store.
            let requests = match doubt {
                None | Some(Doubt::Slight) => requests_of(batch, spans),
                Some(_) => vec![0; records.count()],
            };
            if self.is_refusing_to_store() || matches!(doubt, Some(Doubt::Lasting(_))) {
                self.lose_copies(&topic.id, &requests);
                lost.extend(requests.into_iter().filter(|&id| id != 0));
            } else {
                for share in self.share_out(topic, records, requests) {
                    self.append_copies(client, origin, topic, share);
                }
            }
        }
    }

    /// These copies were not stored. Of those whose publisher is not told, their subscriber is.
    pub(super) fn lose_copies(&mut self, target: &TopicId, requests: &[u64]) {
        self.router.count_drops(requests.len() as u64);
        let untold = requests.iter().filter(|&&request| request == 0);
        self.missed.add(target, untold.count() as u64);
    }

    /// Messages were appended to a stored topic without a lease, and answered all the same.
    pub fn note_doubtful(&mut self, id: &TopicId, count: usize) {
        self.missed.note_doubtful(id, count as u64);
    }

    /// The appends, with their partitions, that bindings add to one on a stored topic.
    pub fn copies_of(
        &mut self,
        topic: &StoredTopic,
        records: &Records,
    ) -> Vec<(StoredTopic, u32, Records)> {
        // A queue that is out of reach may be bound to it.
        self.router.written(Acked::AtOnce).note(&topic.id);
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
        for (at, request) in batch.asking_in(positions) {
            requests[start + at - positions.start] = *request;
        }
    }
    requests
}
