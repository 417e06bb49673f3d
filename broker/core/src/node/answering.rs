//! One answer for each published message that has caused several things: appends to durable topics,
//! and frames that peers have to receive. The messages of a batch wait together.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use slotmap::SlotMap;

use super::Node;
use super::appending::{Receipt, no_room_to_store};
use super::durable::Job;
use crate::mesh::frames::Frame;
use crate::model::{Batch, BrokerId, ClientId, Map, Refusal, Reply, Set};
use crate::router::Published;

slotmap::new_key_type! {
    pub struct AnswerId;
}

#[derive(Debug)]
struct Answer {
    client: ClientId,
    requests: Vec<u64>,
    /// How many appends and peers it still waits for.
    awaited: usize,
    failed: Map<u64, Refusal>,
    /// The partition and offset of what was published on a durable topic itself.
    stored: Vec<(u32, u64, Vec<u64>)>,
}

#[derive(Debug, Default)]
pub(super) struct Answers {
    all: SlotMap<AnswerId, Answer>,
    /// Those that wait for a peer to receive the frames with these numbers. No queue is empty.
    by_peer: BTreeMap<BrokerId, VecDeque<(RangeInclusive<u64>, AnswerId)>>,
}

impl Answers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }
}

/// How things stood before a batch, which shows what it has caused.
pub(super) struct Before {
    jobs: usize,
    /// Empty unless the batch waits for peers.
    queued: Vec<(BrokerId, u64)>,
}

impl Node {
    #[inline]
    pub(super) fn before(&self, batch: &Batch) -> Before {
        let awaits_peers = batch.awaits_peers && !batch.asking.is_empty();
        Before {
            jobs: self.jobs.len(),
            queued: if awaits_peers {
                self.mesh.queued().collect()
            } else {
                Vec::new()
            },
        }
    }

    /// Takes over the answers of a batch, if it has made durable copies or has to reach peers.
    pub(super) fn defer_answers(
        &mut self,
        client: ClientId,
        (batch, published): (&Batch, &mut Published),
        before: &Before,
        lost: &[u64],
    ) {
        let now = self.mesh.queued().zip(&before.queued);
        let peers: Vec<_> = now
            .filter(|(now, then)| now != *then)
            .map(|((peer, last), (_, before))| (peer, before + 1..=last))
            .collect();
        let mut receipts: Vec<_> = (self.jobs[before.jobs..].iter_mut())
            .filter_map(|job| match job {
                Job::Append { receipt, .. } if receipt.is_awaited() => Some(receipt),
                _ => None,
            })
            .collect();
        if peers.is_empty() && lost.is_empty() && !receipts.iter().any(|it| it.is_copy) {
            return;
        }

        published.deferred.clear();
        let (refused, mut start) = (published.refused.iter().map(|(at, _)| at.clone()), 0);
        for refused in refused.chain(std::iter::once(published.count..published.count)) {
            (published.deferred).extend(Some(start..refused.start).filter(|it| !it.is_empty()));
            start = refused.end;
        }
        let requests = (published.deferred.iter()).flat_map(|positions| batch.asking_in(positions));
        let id = self.answers.all.insert(Answer {
            client,
            requests: requests.map(|(_, request)| *request).collect(),
            awaited: 1 + receipts.len() + peers.len(),
            failed: lost.iter().map(|&id| (id, no_room_to_store())).collect(),
            stored: Vec::new(),
        });
        receipts.iter_mut().for_each(|it| it.answer = Some(id));
        for (peer, numbers) in peers {
            self.mesh.send(peer, Frame::Report);
            let waiting = self.answers.by_peer.entry(peer).or_default();
            waiting.push_back((numbers, id));
        }
        self.clients[client].unanswered += 1;
        self.count_down(id);
    }

    /// One of the appends that an answer waits for has ended.
    pub(super) fn note_append(
        &mut self,
        id: AnswerId,
        receipt: Receipt,
        outcome: Result<u64, Refusal>,
    ) {
        let answer = &mut self.answers.all[id];
        match outcome {
            Ok(_) if receipt.is_copy => {}
            Ok(offset) => (answer.stored).push((receipt.partition, offset, receipt.requests)),
            Err(refusal) => {
                let asking = receipt.requests.into_iter().filter(|&request| request != 0);
                (answer.failed).extend(asking.map(|request| (request, refusal.clone())));
            }
        }
        self.count_down(id);
    }

    /// Lets go the answers whose frames the peers have received.
    #[inline]
    pub(super) fn note_receptions(&mut self) {
        if self.answers.by_peer.is_empty() {
            return;
        }
        let mut received = Vec::new();
        self.answers.by_peer.retain(|&peer, waiting| {
            let last = self.mesh.received_by(peer);
            let count = waiting.partition_point(|(numbers, _)| *numbers.end() <= last);
            received.extend(waiting.drain(..count));
            !waiting.is_empty()
        });
        received.into_iter().for_each(|(_, id)| self.count_down(id));
    }

    /// `unstored` are the rising numbers of the frames that were for the lost peer's own logs.
    pub(super) fn stop_awaiting(&mut self, lost: BrokerId, unstored: &[u64]) {
        for (numbers, id) in self.answers.by_peer.remove(&lost).unwrap_or_default() {
            let next = unstored.get(unstored.partition_point(|it| it < numbers.start()));
            if next.is_some_and(|number| numbers.contains(number)) {
                let why =
                    "the broker that holds a memory topic or a queue for this message was lost";
                let Answer {
                    requests, failed, ..
                } = &mut self.answers.all[id];
                failed.extend((requests.iter()).map(|&it| (it, Refusal::Unavailable(why.into()))));
            }
            self.count_down(id);
        }
    }

    fn count_down(&mut self, id: AnswerId) {
        self.answers.all[id].awaited -= 1;
        if self.answers.all[id].awaited == 0
            && let Some(mut answer) = self.answers.all.remove(id)
            && let Some(client) = self.clients.get_mut(answer.client)
        {
            client.unanswered -= 1;
            let (sinks, to) = (&mut self.router.sinks, answer.client);
            let mut placed = Set::default();
            for (partition, offset, mut requests) in answer.stored {
                for request in requests
                    .iter_mut()
                    .filter(|it| answer.failed.contains_key(&**it))
                {
                    *request = 0;
                }
                placed.extend(requests.iter().copied());
                sinks.reply(
                    to,
                    0,
                    Reply::Stored {
                        partition,
                        offset,
                        requests,
                    },
                );
            }
            answer
                .requests
                .retain(|request| match answer.failed.get(request) {
                    Some(refusal) => {
                        sinks.reply(to, *request, Reply::Refused(refusal.clone()));
                        false
                    }
                    None => !placed.contains(request),
                });
            if !answer.requests.is_empty() {
                sinks.reply(to, 0, Reply::Confirmed(answer.requests));
            } else {
                sinks.woken.push(to);
            }
        }
    }
}
