//! Acting on what peers send, and on their coming and going.

use std::time::Duration;

use bytes::Bytes;

use super::Node;
use crate::catalogue::{Change, Holder, Mention, Table};
use crate::mesh::frames::{Frame, Ordered};
use crate::mesh::{LinkId, News};
use crate::model::{BrokerId, Ending, Incarnation, Origin, TopicId};
use crate::router::{Hold, Source, records};

impl Node {
    pub fn receive_ordered(&mut self, link: LinkId, ordered: Ordered, now: Duration) {
        let Some((peer, frame)) = self.mesh.receive_ordered(link, ordered, now) else {
            return;
        };
        match frame {
            Frame::Batch(origin, pieces) => self.receive_batch(peer, &origin, &pieces, now),
            Frame::Changes { version, changes } => {
                self.receive_changes(peer, version, &changes, now)
            }
            Frame::Refused(id, incarnation) => self.give_way(&id, incarnation),
            Frame::Gap(gap) => self.receive_gap(peer, gap, now),
            Frame::Losses(losses) => self.tell_of_losses(&losses),
            Frame::Outsider => self.add_outsider(peer),
            Frame::DurableIds(news) => self.learn_durable_ids(peer, news),
            Frame::Leaving(version) => {
                // All that it has accepted has come.
                self.drop_table(peer);
                self.mesh.acknowledge(peer, version, true);
            }
            Frame::Cursor {
                topic,
                cursor,
                request,
            } => self.move_cursor(peer, &topic, cursor, request),
            Frame::Feed {
                cursor,
                origin,
                run,
            } => {
                if let Some(batch) = records::parse(&run) {
                    self.receive_feed(cursor, &origin, &batch, now);
                }
            }
            Frame::Delete { ticket, topics } => {
                topics
                    .iter()
                    .for_each(|(id, incarnation)| self.end_log(id, *incarnation, now));
                self.deletes.push_back((self.mesh.version(), peer, ticket));
            }
            Frame::Deleted(ticket) => self.home_has_answered(peer, Some(ticket)),
            Frame::Applied(_) | Frame::Report | Frame::Unknown => {}
        }
    }

    fn receive_batch(&mut self, peer: BrokerId, origin: &Origin, pieces: &[Bytes], now: Duration) {
        let runs = match pieces {
            [whole] => whole,
            _ => &pieces.concat().into(),
        };
        let source = Source {
            peer: Some(peer),
            applied: self.mesh.applied_by(peer),
        };
        let Some(batch) = records::parse(runs) else {
            return self.mesh.lose(peer, "it sent a batch that cannot be read");
        };
        self.router
            .deliver(source, origin, &batch, &self.catalogue, &mut self.mesh, now);
        self.store_forwarded(peer, origin, &batch, now);
    }

    fn receive_changes(&mut self, peer: BrokerId, version: u64, changes: &[Change], now: Duration) {
        let is_synced = self.mesh.has_table_of(peer);
        for change in changes {
            self.apply(peer, change);
            if let Change::Topic(id, Mention::Claim(claim, _)) = change {
                self.mesh.observe(claim.stamp, now);
                // The holder may be a broker that the claimant cannot reach.
                if is_synced && self.catalogue.holder(id) != Some(Holder::Claimed(claim.clone())) {
                    self.mesh
                        .send(peer, Frame::Refused(id.clone(), claim.stamp.incarnation()));
                }
            }
        }
        if version == 0 {
            return;
        }
        if !is_synced {
            self.send_gap(peer, now);
        }
        self.mesh.acknowledge(peer, version, false);
    }

    /// Withdraws a claim of ours that has not been granted yet.
    fn give_way(&mut self, id: &TopicId, incarnation: Incarnation) {
        // A memory topic's claim waits for the other's, which its producers then join.
        if let [owner] = *self.publications.publishers(id)
            && self.homes.get(id).is_none()
            && self
                .publications
                .get(owner, id)
                .is_some_and(|found| found.incarnation == incarnation && !found.confirmed)
        {
            self.withdraw(owner, id, Ending::IdConflict);
        }
    }

    pub(super) fn drop_table(&mut self, peer: BrokerId) {
        self.adopt_pins_of(peer);
        let Some(table) = self.catalogue.table(peer) else {
            return;
        };
        let changes = table.undoing();
        changes.iter().for_each(|change| self.apply(peer, change));
        self.catalogue.forget(peer);
    }

    pub(super) fn hear_news(&mut self, now: Duration) {
        while !self.mesh.news.is_empty() {
            for news in std::mem::take(&mut self.mesh.news) {
                self.has_peer_news |= matches!(news, News::Began(_) | News::Lost(..));
                match news {
                    News::Began(peer) => {
                        self.note_session(peer, now);
                        self.ask_for_durable_ids(peer);
                        let table = self.catalogue.table(self.me).into_iter();
                        (self.mesh).send_table(peer, table.flat_map(Table::as_changes));
                    }
                    News::Linked(peer) => self.router.sinks.repeat_pauses(peer),
                    News::Room(peer) => self.router.sinks.release(Hold::Peer(peer)),
                    News::OutOfStep(peer) => self.mesh.lose(peer, "its table and our copy differ"),
                    News::Lost(peer, parting) => {
                        let unstored = self.frames_for_logs(peer, &parting);
                        self.stop_awaiting(peer, &unstored);
                        self.part_from(peer, &parting, now);
                        self.drop_cursors_of(peer);
                        self.drop_outsider(peer);
                        self.home_has_answered(peer, None);
                    }
                }
            }
        }
    }
}
