//! What the node can tell an operator about one client or one topic.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Node;
use crate::model::{ClientId, TopicId};
use crate::router::Pace;

/// So many of a client's subscriptions are named.
const NAMED_SUBSCRIPTIONS: usize = 10;

/// How a client has reached this broker.
#[derive(Debug, Clone, Copy)]
pub struct Contact {
    pub protocol: &'static str,
    /// Local sockets and shared memory have none.
    pub address: Option<SocketAddr>,
}

impl Contact {
    /// Of the clients that the broker makes for its own work.
    pub const INTERNAL: Self = Self {
        protocol: "internal",
        address: None,
    };
}

/// What it is cheap to say of every client.
#[derive(Debug, Clone)]
pub struct Identity {
    pub id: ClientId,
    pub name: Arc<str>,
    pub contact: Contact,
    /// The broker's uptime when it connected.
    pub since: Duration,
}

#[derive(Debug)]
pub struct Activity {
    pub subscriptions: usize,
    /// The first few.
    pub subscribed_to: Vec<TopicId>,
    pub publications: usize,
    pub backlog_bytes: usize,
    pub pace: Pace,
}

impl Node {
    pub fn introduce(&mut self, id: ClientId, contact: Contact) {
        if let Some(client) = self.clients.get_mut(id) {
            client.contact = contact;
        }
    }

    pub fn client_ids(&self) -> Vec<ClientId> {
        self.clients.keys().collect()
    }

    pub fn identity(&self, id: ClientId) -> Option<Identity> {
        self.clients.get(id).map(|client| Identity {
            id,
            name: client.principal.name.clone(),
            contact: client.contact,
            since: client.since,
        })
    }

    pub fn activity(&self, id: ClientId) -> Option<Activity> {
        let (client, (backlog_bytes, pace)) = (self.clients.get(id)?, self.router.sinks.load(id)?);
        let all = self.router.subscriptions().of_sink(id, TopicId::default());
        let named = all.take(NAMED_SUBSCRIPTIONS);
        Some(Activity {
            subscriptions: client.subscriptions,
            subscribed_to: named.map(|(it, _)| it.selector.text.clone()).collect(),
            publications: client.publications,
            backlog_bytes,
            pace,
        })
    }

    /// This broker's part in the count of a live or memory topic's messages. A memory topic's home
    /// has them all. A live one's are counted where they are published, from the first asking on.
    pub fn tally(&mut self, id: &TopicId) -> u64 {
        let Some(topic) = self.catalogue.stored(id) else {
            return self.router.tally(id);
        };
        let home = self.homes.find(id.as_bytes(), topic.incarnation);
        home.map_or(0, |(_, home)| home.log.end())
    }
}
