//! One answer for each published message, however many things it has caused: appends to durable
//! topics, and frames that peers have to receive. The messages of a batch wait together.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use slotmap::SlotMap;
use trefoil_core::mesh::frames::SessionFrame;
use trefoil_core::model::{BrokerId, ClientId, Map, Refusal, Reply, Set, StoredTopic};
use trefoil_core::node::Node;
use trefoil_log::Records;

slotmap::new_key_type! {
    pub struct AnswerId;
}

/// An append, and whom it is answered to.
#[derive(Debug)]
pub struct AppendOrigin {
    /// Each with its partition. Only copies have more than one.
    pub targets: Vec<(StoredTopic, u32)>,
    pub records: Records,
    pub(super) client: ClientId,
    /// One for each message; 0 if it wants to hear only of a failure.
    pub(super) requests: Vec<u64>,
    pub(super) cost: usize,
    /// Whether a binding has made the messages.
    pub is_copy: bool,
    /// How many the first of them says that each target has missed.
    pub(super) missed: u64,
    /// Set if the requests wait for more than this append.
    pub(super) answer: Option<AnswerId>,
}

impl AppendOrigin {
    pub(super) fn is_awaited(&self) -> bool {
        self.requests.iter().any(|&request| request != 0)
    }

    fn stored_at(self, offset: u64) -> Reply {
        Reply::Stored {
            partition: self.targets[0].1,
            offset,
            requests: self.requests,
        }
    }
}

pub fn no_room_to_store() -> Refusal {
    Refusal::Unavailable("the broker holds too many messages that are not stored yet".into())
}

#[derive(Debug)]
struct OwedAnswer {
    client: ClientId,
    requests: Vec<u64>,
    /// How many appends and peers it still waits for.
    awaited: usize,
    failed: Map<u64, Refusal>,
    /// What was published on a durable topic itself, with its offset.
    stored: Vec<(AppendOrigin, u64)>,
}

#[derive(Debug, Default)]
pub struct Answers {
    all: SlotMap<AnswerId, OwedAnswer>,
    /// How many each client waits for.
    by_client: Map<ClientId, usize>,
    /// Those that wait for a peer to receive the frames with these numbers. No queue is empty.
    by_peer: BTreeMap<BrokerId, VecDeque<(RangeInclusive<u64>, AnswerId)>>,
}

impl Answers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn is_awaited_by(&self, client: ClientId) -> bool {
        self.by_client.contains_key(&client)
    }

    /// Answers a client's requests once these appends have ended and these frames have arrived.
    /// Those that are `lost` are refused then.
    pub fn add(
        &mut self,
        node: &mut Node,
        (client, requests): (ClientId, Vec<u64>),
        lost: &[u64],
        receipts: Vec<&mut AppendOrigin>,
        frames: Vec<(BrokerId, RangeInclusive<u64>)>,
    ) {
        let id = self.all.insert(OwedAnswer {
            client,
            requests,
            awaited: 1 + receipts.len() + frames.len(),
            failed: lost.iter().map(|&id| (id, no_room_to_store())).collect(),
            stored: Vec::new(),
        });
        receipts.into_iter().for_each(|it| it.answer = Some(id));
        for (peer, numbers) in frames {
            node.mesh_mut().send(peer, SessionFrame::Report);
            let waiting = self.by_peer.entry(peer).or_default();
            waiting.push_back((numbers, id));
        }
        *self.by_client.entry(client).or_default() += 1;
        self.count_down(node, id);
    }

    /// An append has ended.
    pub fn note_append(
        &mut self,
        node: &mut Node,
        receipt: AppendOrigin,
        outcome: Result<u64, Refusal>,
    ) {
        let (client, id) = (receipt.client, receipt.answer);
        match (outcome, id.map(|id| &mut self.all[id])) {
            (Ok(_), _) if receipt.is_copy || !receipt.is_awaited() => {}
            (Ok(offset), Some(answer)) => answer.stored.push((receipt, offset)),
            (Ok(offset), None) => node.sinks_mut().reply(client, 0, receipt.stored_at(offset)),
            (Err(why), mut answer) => {
                for &request in &receipt.requests {
                    match &mut answer {
                        Some(it) if request != 0 => _ = it.failed.insert(request, why.clone()),
                        _ if receipt.is_copy => {}
                        _ => node.sinks_mut().refuse(client, request, why.clone()),
                    }
                }
            }
        }
        id.into_iter().for_each(|id| self.count_down(node, id));
    }

    /// Lets go the answers whose frames the peers have received.
    #[inline]
    pub fn note_receptions(&mut self, node: &mut Node) {
        if self.by_peer.is_empty() {
            return;
        }
        let mut received = Vec::new();
        self.by_peer.retain(|&peer, waiting| {
            let last = node.mesh().received_by(peer);
            let count = waiting.partition_point(|(numbers, _)| *numbers.end() <= last);
            received.extend(waiting.drain(..count));
            !waiting.is_empty()
        });
        (received.into_iter()).for_each(|(_, id)| self.count_down(node, id));
    }

    /// `unstored` are the rising numbers of the frames that were for the lost peer's own logs.
    pub fn stop_awaiting(&mut self, node: &mut Node, lost: BrokerId, unstored: &[u64]) {
        for (numbers, id) in self.by_peer.remove(&lost).unwrap_or_default() {
            let next = unstored.get(unstored.partition_point(|it| it < numbers.start()));
            if next.is_some_and(|number| numbers.contains(number)) {
                let why =
                    "the broker that holds a memory topic or a queue for this message was lost";
                let answer = &mut self.all[id];
                let refused =
                    (answer.requests.iter()).map(|&it| (it, Refusal::Unavailable(why.into())));
                answer.failed.extend(refused);
            }
            self.count_down(node, id);
        }
    }

    fn count_down(&mut self, node: &mut Node, id: AnswerId) {
        self.all[id].awaited -= 1;
        if self.all[id].awaited == 0
            && let Some(answer) = self.all.remove(id)
        {
            self.by_client[&answer.client] -= 1;
            if self.by_client[&answer.client] == 0 {
                self.by_client.swap_remove(&answer.client);
            }
            answer.give(node);
        }
    }
}

impl OwedAnswer {
    fn give(mut self, node: &mut Node) {
        let (sinks, client, mut placed) = (node.sinks_mut(), self.client, Set::default());
        for (mut receipt, offset) in self.stored {
            let failed = (receipt.requests.iter_mut()).filter(|it| self.failed.contains_key(&**it));
            failed.for_each(|request| *request = 0);
            placed.extend(receipt.requests.iter().copied());
            sinks.reply(client, 0, receipt.stored_at(offset));
        }
        self.requests
            .retain(|request| match self.failed.get(request) {
                Some(why) => {
                    sinks.refuse(client, *request, why.clone());
                    false
                }
                None => !placed.contains(request),
            });
        match self.requests.is_empty() {
            true => sinks.rouse(client),
            false => sinks.reply(client, 0, Reply::Confirmed(self.requests)),
        }
    }
}
