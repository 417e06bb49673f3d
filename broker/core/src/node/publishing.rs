//! A client's messages on their way to the router, the logs and the peers.

use std::time::Duration;

use super::Node;
use super::outlets::Outlets;
use crate::model::{Batch, ClientId, Incarnation, Now, Origin, Refusal, TopicId};
use crate::router::{Doubt, Published, Publisher};

impl Node {
    /// Whether [`Self::publish`] would take anything from this client now.
    pub fn may_publish(&self, id: ClientId, patient: bool) -> bool {
        self.attentive(id).is_some_and(|client| client.pending == 0)
            && !(patient && self.router.sinks.is_held(id))
    }

    /// Routes as much of a batch as does not have to wait; the client is woken for the rest.
    /// Messages that wait for a disk or a peer are `deferred`: each that asks for an answer gets one
    /// [`Reply::Stored`], [`Reply::Confirmed`] or refusal, once all that it has caused is done.
    /// A client that has gone cannot wait, so its last messages are not `patient`.
    pub fn publish(
        &mut self,
        client: ClientId,
        batch: &Batch,
        patient: bool,
        now: Now,
    ) -> Published {
        if !self.may_publish(client, patient) {
            return Published::default();
        }
        let origin = &Origin {
            publisher: self.clients[client].principal.name.clone(),
            unix_ns: now.unix_ns,
        };
        let (before, doubt, now) = (self.before(batch), self.doubt(now), now.uptime);
        let doubt = doubt.as_ref();
        let (mut published, mut lost, mut goes_on) = (Published::default(), Vec::new(), true);
        while goes_on {
            goes_on = self.route((client, origin), batch, &mut published, patient, doubt, now);
            if let Some(index) = published.reports.take()
                && let Some((_, _, reports)) = batch.runs_at(&[index]).next()
            {
                self.report_relayed(client, reports);
            }
            if !published.stored.is_empty() {
                self.store_published(origin, batch, &published, now);
                self.append_published(client, origin, batch, &mut published);
                published.stored.clear();
                published
                    .refused
                    .sort_by_key(|(positions, _)| positions.start);
            }
            if !published.copies.is_empty() {
                self.store_copies(
                    (client, origin),
                    batch,
                    &mut published,
                    &mut lost,
                    doubt,
                    now,
                );
            }
        }
        for (id, count) in published.doubtful.drain(..) {
            self.missed.note_doubtful(&id, count as u64);
        }
        if !batch.asking.is_empty() {
            self.defer_answers(client, (batch, &mut published), &before, &lost);
        }
        published
    }

    /// Answers whether the router can go on, once what it has taken so far is stored.
    #[inline]
    fn route(
        &mut self,
        (client, origin): (ClientId, &Origin),
        batch: &Batch,
        published: &mut Published,
        patient: bool,
        doubt: Option<&Doubt>,
        now: Duration,
    ) -> bool {
        let is_store_full = !self.has_room_to_store(client);
        let Self {
            catalogue,
            publications,
            clients,
            outsider,
            ..
        } = self;
        let principal = &clients[client].principal;
        let authorize = |id: &TopicId, undeclared: bool| {
            principal.may_write(id)?;
            outsider.check(id, catalogue)?;
            if let Some(publication) = publications.get(client, id) {
                return Ok(publication.incarnation);
            }
            match catalogue.holder(id) {
                Some(holder) if holder.is_owned() => Err(Refusal::NotOwner(id.clone())),
                holder if undeclared => {
                    Ok(holder.map_or(Incarnation::OPEN, |holder| holder.incarnation()))
                }
                Some(_) => Err(Refusal::NotDeclared(id.clone())),
                None => Err(Refusal::NoSuchTopic(id.clone())),
            }
        };
        let publisher = Publisher {
            client,
            origin,
            version: self.mesh.version(),
            patient,
            doubt,
            authorize,
        };
        let outlets = &mut Outlets {
            me: self.me,
            mesh: &mut self.mesh,
            homes: &self.homes,
            is_store_full,
        };
        (self.router).publish(publisher, (batch, published), catalogue, outlets, now)
    }
}
