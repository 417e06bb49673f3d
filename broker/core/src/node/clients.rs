//! This broker's clients, and what an operator can learn of each.

use std::mem::Discriminant;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use slotmap::SecondaryMap;

use crate::model::{ClientId, Command, Map, Principal, TopicId};
use crate::router::{EncodingId, Pace, Router};

/// What an adapter knows of a client that has introduced itself.
#[derive(Debug, Clone)]
pub struct NewClient {
    pub principal: Principal,
    /// The same each time one client reconnects; empty if it does not say.
    pub instance: Vec<u8>,
    pub encoding: EncodingId,
    /// Whether its transport cannot push back.
    pub lossy: bool,
}

/// How a client has reached this broker.
#[derive(Debug, Clone)]
pub struct Contact {
    /// What it calls itself, where its protocol has that besides a user.
    pub name: Option<Arc<str>>,
    pub protocol: &'static str,
    /// Local sockets and shared memory have none.
    pub address: Option<SocketAddr>,
}

impl Contact {
    /// The protocol of the broker's own clients.
    pub const INTERNAL: &str = "internal";
}

impl std::fmt::Display for Contact {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(self.protocol)?;
        self.name
            .iter()
            .try_for_each(|name| write!(out, " {name}"))?;
        self.address
            .iter()
            .try_for_each(|address| write!(out, " at {address}"))
    }
}

/// What it is cheap to say of every client.
#[derive(Debug, Clone)]
pub struct Identity {
    pub id: ClientId,
    pub principal: Principal,
    pub contact: Contact,
    /// The broker's uptime when it connected.
    pub since: Duration,
}

#[derive(Debug)]
pub struct Activity {
    pub subscriptions: usize,
    /// The first few, with their groups.
    pub subscribed_to: Vec<(TopicId, Option<Arc<str>>)>,
    pub publications: usize,
    pub backlog_bytes: usize,
    /// The messages among those that its adapter has yet to take.
    pub untaken: u64,
    pub pace: Pace,
}

#[derive(Debug)]
pub(super) struct ClientState {
    pub principal: Principal,
    contact: Contact,
    since: Duration,
    pub instance: Vec<u8>,
    pub publications: usize,
    pub subscriptions: usize,
    /// How many of its commands wait for the peers, all of this one kind.
    pub pending: u32,
    pub pending_kind: Option<Discriminant<Command>>,
    /// Its previous connection, until nothing is left of that.
    pub replaces: Option<ClientId>,
    /// It is leaving in order, and reads what it is still owed.
    pub has_said_goodbye: bool,
}

#[derive(Debug, Default)]
pub struct Clients {
    pub(super) all: SecondaryMap<ClientId, ClientState>,
    pub(super) by_instance: Map<Vec<u8>, ClientId>,
}

impl Clients {
    pub(super) fn insert(
        &mut self,
        id: ClientId,
        new: NewClient,
        replaces: Option<ClientId>,
        now: Duration,
    ) {
        if !new.instance.is_empty() {
            self.by_instance.insert(new.instance.clone(), id);
        }
        // An adapter introduces its own.
        let (protocol, address) = (Contact::INTERNAL, None);
        let client = ClientState {
            principal: new.principal,
            contact: Contact {
                name: None,
                protocol,
                address,
            },
            since: now,
            instance: new.instance,
            publications: 0,
            subscriptions: 0,
            pending: 0,
            pending_kind: None,
            has_said_goodbye: false,
            replaces,
        };
        self.all.insert(id, client);
    }

    pub fn count(&self) -> u32 {
        self.all.len() as u32
    }

    pub fn ids(&self) -> Vec<ClientId> {
        self.all.keys().collect()
    }

    pub fn principal(&self, id: ClientId) -> Option<&Principal> {
        self.all.get(id).map(|client| &client.principal)
    }

    /// Whether none of the client's commands is under way.
    pub fn is_idle(&self, id: ClientId) -> bool {
        self.all.get(id).is_none_or(|client| client.pending == 0)
    }

    pub fn introduce(&mut self, id: ClientId, contact: Contact) {
        if let Some(client) = self.all.get_mut(id) {
            client.contact = contact;
        }
    }

    pub fn note_goodbye(&mut self, id: ClientId) {
        if let Some(client) = self.all.get_mut(id) {
            client.has_said_goodbye = true;
        }
    }

    /// Those that have been introduced, each by its principal's login.
    pub fn contacts(&self) -> impl Iterator<Item = (u64, &Contact)> {
        let introduced = self
            .all
            .values()
            .filter(|it| it.contact.protocol != Contact::INTERNAL);
        introduced.map(|it| (it.principal.login, &it.contact))
    }

    pub fn identity(&self, id: ClientId) -> Option<Identity> {
        self.all.get(id).map(|client| Identity {
            id,
            principal: client.principal.clone(),
            contact: client.contact.clone(),
            since: client.since,
        })
    }

    pub(super) fn activity(&self, id: ClientId, named: usize, router: &Router) -> Option<Activity> {
        let (client, (backlog_bytes, pace)) = (self.all.get(id)?, router.sinks.load(id)?);
        let named = router.subscriptions().of_sink(id).take(named);
        Some(Activity {
            subscriptions: client.subscriptions,
            subscribed_to: named
                .map(|(it, _)| (it.selector.text.clone(), it.group.clone()))
                .collect(),
            publications: client.publications,
            backlog_bytes,
            untaken: router.sinks.untaken_count(id),
            pace,
        })
    }
}
