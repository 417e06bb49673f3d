//! Acting on what peers send, and on their coming and going.

use std::time::Duration;

use bytes::Bytes;

use super::Node;
use crate::catalogue::{Change, Holder, Mention, Table};
use crate::mesh::frames::{Frame, Ordered};
use crate::mesh::{LinkId, News};
use crate::model::{
    BrokerId, ClientId, Ending, Incarnation, Notice, NoticeKind, Origin, Scope, Set, TopicId,
};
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
            Frame::Gap => self.report_gap(),
            Frame::Leaving(version) => {
                // All that it has accepted has come.
                self.router.take_fed_by(peer);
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
        // Only from now on is the peer sent all that it wants. Even if an earlier session left nothing
        // undelivered, the peer may have ended it first, and taken subscribers that we never heard of.
        if !is_synced && self.router.counters().received > 0 {
            self.mesh.send(peer, Frame::Gap);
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

    /// Tells every subscription that outlives a split that it may have missed messages.
    fn report_gap(&mut self) {
        let exposed = self.router.subscriptions().iter().filter(|subscription| {
            let selector = &subscription.interest.selector;
            (selector.scope == Scope::Pattern
                || !self
                    .catalogue
                    .holder(&selector.text)
                    .is_some_and(|holder| holder.is_owned() || holder.is_durable()))
                && subscription.has_started()
                && !selector.text.is_local()
        });
        let exposed: Set<_> = exposed
            .map(|subscription| {
                (
                    subscription.sink,
                    subscription.interest.selector.text.clone(),
                )
            })
            .collect();
        self.tell_of_losses(exposed);
    }

    /// A lost peer's table does not show its undeclared publishers, but their messages have.
    fn report_undeclared_losses(&mut self, peer: BrokerId) {
        let fed = self.router.take_fed_by(peer).into_iter();
        let fed = fed.filter_map(|id| self.router.subscriptions().get(id));
        let exposed = fed.filter(|it| it.has_started());
        let exposed = exposed.map(|it| (it.sink, it.interest.selector.text.clone()));
        self.tell_of_losses(exposed.collect());
    }

    fn tell_of_losses(&mut self, exposed: Set<(ClientId, TopicId)>) {
        for (client, id) in exposed {
            let topic = self.catalogue.describe_or_bare(&id);
            self.router.sinks.notice(
                client,
                Notice {
                    kind: NoticeKind::Missed(0),
                    topic,
                    ends_subscription: false,
                },
            );
        }
    }

    fn drop_table(&mut self, peer: BrokerId) {
        self.adopt_pins_of(peer);
        let Some(table) = self.catalogue.table(peer) else {
            return;
        };
        let open = table
            .topics
            .iter()
            .filter(|(_, mention)| mention.claim().is_none());
        let open: Vec<_> = open
            .filter_map(|(id, _)| Some((id.clone(), self.catalogue.holder(id)?)))
            .collect();
        let changes = table.undoing();
        for (id, holder) in open
            .iter()
            .filter(|(_, holder)| !holder.is_owned() && !holder.is_durable())
        {
            self.tell_subscribers(
                &self.catalogue.describe_as(id, holder),
                holder.incarnation(),
                NoticeKind::Missed(0),
            );
        }
        changes.iter().for_each(|change| self.apply(peer, change));
        self.catalogue.forget(peer);
    }

    pub(super) fn hear_news(&mut self) {
        while !self.mesh.news.is_empty() {
            for news in std::mem::take(&mut self.mesh.news) {
                self.has_peer_news |= matches!(news, News::Began(_) | News::Lost(_));
                match news {
                    News::Began(peer) => self.mesh.send_table(
                        peer,
                        self.catalogue
                            .table(self.me)
                            .into_iter()
                            .flat_map(Table::as_changes),
                    ),
                    News::Linked(peer) => self.router.sinks.repeat_pauses(peer),
                    News::Room(peer) => self.router.sinks.release(Hold::Peer(peer)),
                    News::OutOfStep(peer) => self.mesh.lose(peer, "its table and our copy differ"),
                    News::Lost(peer) => {
                        self.report_undeclared_losses(peer);
                        self.drop_table(peer);
                        self.drop_cursors_of(peer);
                        self.stop_awaiting(peer);
                        self.home_has_answered(peer, None);
                    }
                }
            }
        }
    }
}
