//! The node's side toward peers: what they send, and their coming and going.

use std::time::Duration;

use bytes::Bytes;
use trefoil_log::Records;

use super::output::StorageEvent;
use super::{Node, losses};
use crate::catalogue::{Change, Holder, Mention, Table};
use crate::mesh::frames::{Ordered, SessionFrame};
use crate::mesh::{LinkId, MeshEvent, Parting};
use crate::model::{BrokerId, Ending, Incarnation, Origin, TopicId};
use crate::router::{Hold, records};

impl Node {
    pub fn receive_ordered(&mut self, link: LinkId, ordered: Ordered, now: Duration) {
        let state = &mut self.state;
        let Some((peer, frame)) = state.mesh.receive_ordered(link, ordered, now) else {
            return;
        };
        match frame {
            SessionFrame::Batch(origin, pieces) => self.receive_batch(peer, &origin, &pieces, now),
            SessionFrame::Changes { version, changes } => {
                self.receive_changes(peer, version, &changes, now)
            }
            SessionFrame::Refused(id, incarnation) => self.give_way(&id, incarnation),
            SessionFrame::Gap(gap) => self.outages.receive_gap(state, peer, gap, now),
            SessionFrame::Losses(all) => losses::tell(state, &all),
            SessionFrame::Stored(body) => state.events.push_back(StorageEvent::Frame(peer, body)),
            SessionFrame::Leaving(version) => {
                // All that it has accepted has come.
                state.drop_table(peer);
                state.mesh.acknowledge(peer, version, true);
            }
            SessionFrame::Applied(_) | SessionFrame::Report | SessionFrame::Unknown => {}
        }
    }

    fn receive_batch(&mut self, peer: BrokerId, origin: &Origin, pieces: &[Bytes], now: Duration) {
        let runs = match pieces {
            [whole] => whole,
            _ => &pieces.concat().into(),
        };
        let (router, context, mesh) = self.state.routing(Some(peer), origin, now);
        let Some(batch) = records::parse(runs) else {
            return mesh.lose(peer, "it sent a batch that cannot be read");
        };
        let mut events = Vec::new();
        router.deliver(context, &batch, mesh, |topic, messages| {
            let records = Records::of(messages);
            let (origin, topic) = (origin.clone(), topic.clone());
            events.push(StorageEvent::Forwarded(peer, origin, topic, records));
        });
        self.state.events.extend(events);
    }

    fn receive_changes(&mut self, peer: BrokerId, version: u64, changes: &[Change], now: Duration) {
        let state = &mut self.state;
        let is_synced = state.mesh.has_table_of(peer);
        for change in changes {
            state.apply(peer, change);
            if let Change::Topic(id, Mention::Claim(claim, _)) = change {
                state.mesh.observe(claim.stamp, now);
                // The holder may be a broker that the claimant cannot reach.
                if is_synced && state.catalogue.holder(id) != Some(Holder::Claimed(claim.clone())) {
                    (state.mesh).send(
                        peer,
                        SessionFrame::Refused(id.clone(), claim.stamp.incarnation()),
                    );
                }
            }
        }
        if version == 0 {
            return;
        }
        if !is_synced {
            self.outages.send_gap(state, peer, now);
        }
        state.mesh.acknowledge(peer, version, false);
    }

    /// Withdraws a claim of ours that has not been granted yet.
    fn give_way(&mut self, id: &TopicId, incarnation: Incarnation) {
        let state = &mut self.state;
        // A memory topic's claim waits for the other's, which its producers then join.
        if let [owner] = *state.publications.publishers(id)
            && state.own_log(id).is_none()
            && let Some(found) = state.publications.get(owner, id)
            && found.incarnation == incarnation
            && !found.confirmed
        {
            state.withdraw(owner, id, Ending::IdConflict);
        }
    }

    pub(super) fn hear_news(&mut self, now: Duration) {
        let state = &mut self.state;
        while let Some(news) = state.mesh.news.pop_front() {
            state.has_peer_news |= matches!(news, MeshEvent::Began(_) | MeshEvent::Lost(..));
            match news {
                MeshEvent::Began(peer) => {
                    self.outages.note_session(peer, now);
                    let table = state.catalogue.table(state.me).into_iter();
                    (state.mesh).send_table(peer, table.flat_map(Table::as_changes));
                    state.events.push_back(StorageEvent::PeerJoined(peer));
                }
                MeshEvent::Linked(peer) => state.router.sinks.repeat_pauses(peer),
                MeshEvent::Room(peer) => state.router.sinks.release(Hold::Peer(peer)),
                MeshEvent::OutOfStep(peer) => {
                    state.mesh.lose(peer, "its table and our copy differ")
                }
                MeshEvent::Lost(peer, parting) => {
                    let unstored = frames_for_logs(state.catalogue.table(peer), &parting);
                    state
                        .events
                        .push_back(StorageEvent::PeerLost(peer, unstored));
                    self.outages.part_from(state, peer, &parting, now);
                }
            }
        }
    }
}

/// The rising numbers of the unconfirmed frames that had messages for a lost peer's memory topics.
fn frames_for_logs(table: Option<&Table>, parting: &Parting) -> Vec<u64> {
    let mut numbers = Vec::new();
    parting.visit_runs(|number, run| {
        let log = table.and_then(|table| table.log(run.topic));
        numbers.extend(log.map(|_| number));
    });
    numbers
}
