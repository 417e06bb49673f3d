//! The node's side toward clients: their coming and going, their commands and their messages.

use std::mem::discriminant;
use std::time::Duration;

use trefoil_log::Records;

use super::clients::{Activity, ClientState, NewClient};
use super::commands::Ticket;
use super::{Node, losses};
use crate::model::{
    Batch, ClientId, Command, Ending, Incarnation, Now, Origin, Principal, Refusal, StoredTopic,
    TopicId,
};
use crate::router::{BatchPublisher, Published, Route, RouteContext, Spans, StorageTerms};

const MAX_NAME_BYTES: usize = 255;
/// How many of one client's commands may wait for the peers together.
const MAX_PENDING: u32 = 4096;

/// On which terms a client's messages are routed.
pub struct PublishContext<'a> {
    pub client: ClientId,
    pub origin: &'a Origin,
    /// Whether to wait for full sinks, peers and logs. A client that has gone cannot.
    pub patient: bool,
    pub storage: StorageTerms<'a>,
}

impl Node {
    pub fn connect(&mut self, mut new: NewClient) -> Result<ClientId, Refusal> {
        if self.stage().is_stopping() {
            return Err(Refusal::ShuttingDown);
        }
        Refusal::check_length("a client's name", new.principal.name.len(), MAX_NAME_BYTES)?;
        Refusal::check_length("an instance", new.instance.len(), MAX_NAME_BYTES)?;
        if !new.instance.is_empty() {
            (new.instance).splice(..0, new.principal.namespace().into_bytes());
        }
        let old = self.clients().by_instance.get(&new.instance).copied();
        if let Some(old) = old {
            self.depart(old, Ending::PublisherReplaced);
            self.sinks_mut().evict(old, Refusal::Replaced);
        }
        let (old, state) = (old.filter(|&it| self.departures.has(it)), &mut self.state);
        let id = (state.router.sinks).add(new.encoding, new.lossy || state.limits.lossy);
        state.clients.insert(id, new, old, state.clock.uptime);
        Ok(id)
    }

    /// The client will send no more. What it is owed can still be written.
    pub fn hang_up(&mut self, id: ClientId) {
        self.depart(id, Ending::PublisherGone);
        self.sinks_mut().close(id, Refusal::Left);
    }

    /// Ends at once the connections of those whom `check` refuses.
    pub fn dismiss(&mut self, check: impl Fn(&Principal) -> Result<(), Refusal>) {
        for id in self.clients().ids() {
            if let Some(Err(why)) = self.clients().principal(id).map(&check) {
                self.evict(id, why);
            }
        }
    }

    /// Ends one connection at once.
    pub fn evict(&mut self, id: ClientId, why: Refusal) {
        self.depart(id, Ending::PublisherGone);
        self.sinks_mut().evict(id, why);
    }

    /// The client's connection has ended.
    pub fn disconnect(&mut self, id: ClientId) {
        self.depart(id, Ending::PublisherGone);
        self.sinks_mut().remove(id);
    }

    fn depart(&mut self, id: ClientId, why: Ending) {
        (self.departures).add(&mut self.state, &mut self.losses, id, why);
    }

    /// Does a bounded part of a long clean-up, so that other clients get their turns in between.
    /// Answers whether any was due.
    pub fn do_chores(&mut self) -> bool {
        let is_due = self.departures.is_due(&self.state);
        if is_due {
            self.departures.go_on(&mut self.state);
        }
        is_due
    }

    /// It names at most so many subscriptions.
    pub fn activity(&self, id: ClientId, named: usize) -> Option<Activity> {
        self.clients().activity(id, named, &self.state.router)
    }

    /// The client, if it can be served now.
    fn attentive(&self, id: ClientId) -> Option<&ClientState> {
        let is_served = self.sinks().is_open(id) && !self.sinks().owes_reading(id);
        let client = self.clients().all.get(id);
        client.filter(|it| is_served && it.replaces.is_none() && !self.stage().is_stopping())
    }

    /// Commands of one kind overlap, and anything else waits for them, which keeps their effects
    /// in order. One that may not start is offered again when the client is next woken.
    pub fn may_start(&self, id: ClientId, command: &Command) -> bool {
        self.attentive(id).is_some_and(|it| {
            let is_alike = it.pending_kind == Some(discriminant(command));
            it.pending == 0 || (is_alike && it.pending < MAX_PENDING)
        })
    }

    /// Starts a command that [may](Self::may_start), whose reply goes to the client's outbox.
    /// One that is not answered at once gives a ticket for [`Self::await_peers`].
    pub fn start(
        &mut self,
        id: ClientId,
        request: u64,
        command: &Command,
        now: Duration,
    ) -> Option<Ticket> {
        let (state, metrics) = (&mut self.state, &mut self.metrics);
        Ticket::start(state, metrics, (id, request), command, now)
    }

    /// Answers a command once every peer has applied what it has changed.
    pub fn await_peers(&mut self, ticket: Ticket, now: Duration) {
        self.commands.push(ticket, self.mesh().version(), now);
    }

    /// What a client's messages bear, if [`Self::route`] would take any from it now.
    pub fn origin(&self, id: ClientId, patient: bool, now: Now) -> Option<Origin> {
        let client = self.attentive(id).filter(|client| client.pending == 0)?;
        (!(patient && self.sinks().is_held(id))).then(|| Origin {
            publisher: client.principal.name.clone(),
            unix_ns: now.unix_ns,
        })
    }

    /// Routes what is left of a batch, as far as that does not have to wait; the client is woken
    /// for the rest. After `true`, store what `published` has for logs and call this again.
    #[inline]
    pub fn route(
        &mut self,
        terms: PublishContext,
        batch: &Batch,
        published: &mut Published,
        now: Duration,
    ) -> bool {
        let (state, client) = (&mut self.state, terms.client);
        let (catalogue, publications) = (&state.catalogue, &state.publications);
        let principal = &state.clients.all[client].principal;
        let authorize = |id: &TopicId, undeclared: bool| {
            principal.may_write(id)?;
            catalogue.check_available(id)?;
            if let Some(publication) = publications.get(client, id) {
                return Ok(publication.incarnation);
            }
            match catalogue.holder(id) {
                Some(holder) if holder.is_owned() => Err(Refusal::NotOwner(id.clone())),
                holder if undeclared => Ok(holder.map_or(Incarnation::OPEN, |it| it.incarnation())),
                Some(_) => Err(Refusal::NotDeclared(id.clone())),
                None => Err(Refusal::NoSuchTopic(id.clone())),
            }
        };
        let publisher = BatchPublisher {
            client,
            patient: terms.patient,
            storage: terms.storage,
            authorize,
        };
        let context = RouteContext::here(catalogue, terms.origin, state.mesh.version(), now);
        let goes_on = (state.router).publish(publisher, context, batch, published, &mut state.mesh);
        if let Some(reports) = published.reports.take() {
            losses::report_relayed(state, client, &batch.messages[reports]);
        }
        goes_on
    }

    /// Passes messages that are written to a memory topic by offset or by a binding to its live
    /// readers, and to its home if that is a peer. No client has sent them just now.
    pub fn relay(&mut self, topic: &StoredTopic, origin: &Origin, all: &Records, now: Duration) {
        let (router, context, mesh) = self.state.routing(None, origin, now);
        router.relay(context, topic, all, mesh);
    }

    /// Whether a publisher of these messages would have to wait for a sink or a peer.
    pub fn would_wait(&mut self, topic: &StoredTopic, records: &Records) -> bool {
        let state = &mut self.state;
        (state.router).would_wait(topic, records, &state.catalogue, &state.mesh)
    }

    /// What bindings make of messages that are not routed, such as those that are appended by offset.
    pub fn copies_of(&mut self, batch: &Batch) -> Spans {
        self.state.router.copies_of(batch, &self.state.catalogue)
    }

    /// Passes stored messages to the subscriptions of a [`Route::from_log`].
    pub fn feed(&mut self, route: &Route, origin: &Origin, batch: &Batch, now: Duration) {
        let (router, context, mesh) = self.state.routing(Some(self.state.me), origin, now);
        router.feed(context, route, batch, mesh);
    }
}
