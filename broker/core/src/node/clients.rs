//! Clients coming and going.

use std::mem::Discriminant;
use std::time::Duration;

use super::{Contact, Node};
use crate::model::{ClientId, Command, Ending, Principal, Refusal, TopicId, stable_hash};
use crate::router::EncodingId;

/// How many topics or subscriptions of departed clients are removed in one go.
const REAP_STEP: usize = 256;
/// After so many ticks a clean-up no longer waits for peers that are slow to apply it.
const PACED_TICKS: u32 = 7;
const MAX_NAME_BYTES: usize = 255;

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

#[derive(Debug)]
pub(super) struct Client {
    pub principal: Principal,
    pub contact: Contact,
    pub since: Duration,
    instance: Vec<u8>,
    pub publications: usize,
    pub subscriptions: usize,
    /// How many of its commands wait for the peers, all of this one kind.
    pub pending: u32,
    pub pending_kind: Option<Discriminant<Command>>,
    /// What it has published on durable topics, and is not stored yet.
    pub unstored_bytes: usize,
    /// How many of its batches wait for an answer.
    pub unanswered: usize,
    /// Its previous connection, until nothing is left of that.
    pub replaces: Option<ClientId>,
    /// It is leaving in order, and reads what it is still owed.
    has_said_goodbye: bool,
}

impl Client {
    pub fn owner_hash(&self) -> Option<u64> {
        (!self.instance.is_empty()).then(|| stable_hash(&self.instance).max(1))
    }
}

impl Node {
    pub fn connect(&mut self, mut new: NewClient) -> Result<ClientId, Refusal> {
        if self.is_stopping() {
            return Err(Refusal::ShuttingDown);
        }
        Refusal::check_length("a client's name", new.principal.name.len(), MAX_NAME_BYTES)?;
        Refusal::check_length("an instance", new.instance.len(), MAX_NAME_BYTES)?;
        if !new.instance.is_empty() {
            (new.instance).splice(..0, new.principal.namespace().into_bytes());
        }
        let old = self.instances.get(&new.instance).copied();
        if let Some(old) = old {
            self.depart(old, Ending::PublisherReplaced);
            self.router.sinks.evict(old, Refusal::Replaced);
        }
        let id = self
            .router
            .sinks
            .add(new.encoding, new.lossy || self.config.lossy);
        if !new.instance.is_empty() {
            self.instances.insert(new.instance.clone(), id);
        }
        let client = Client {
            principal: new.principal,
            contact: Contact::INTERNAL,
            since: self.clock.uptime,
            instance: new.instance,
            publications: 0,
            subscriptions: 0,
            pending: 0,
            pending_kind: None,
            unstored_bytes: 0,
            unanswered: 0,
            has_said_goodbye: false,
            replaces: old.filter(|old| self.departed.iter().any(|(other, _)| other == old)),
        };
        self.clients.insert(id, client);
        Ok(id)
    }

    pub fn principal(&self, id: ClientId) -> Option<&Principal> {
        self.clients.get(id).map(|client| &client.principal)
    }

    pub fn client_count(&self) -> u32 {
        self.clients.len() as u32
    }

    pub fn note_goodbye(&mut self, id: ClientId) {
        if let Some(client) = self.clients.get_mut(id) {
            client.has_said_goodbye = true;
        }
    }

    /// The client will send no more. What it is owed can still be written.
    pub fn hang_up(&mut self, id: ClientId) {
        self.depart(id, Ending::PublisherGone);
        self.router.sinks.close(id, Refusal::Left);
    }

    /// Takes today's users, by whose rights their bindings copy.
    pub fn set_users(&mut self, users: Vec<Principal>) {
        self.catalogue.set_users(users);
        self.router.forget_routes();
    }

    /// Ends at once the connections of those whom `check` refuses.
    pub fn dismiss(&mut self, check: impl Fn(&Principal) -> Result<(), Refusal>) {
        let refused: Vec<_> = (self.clients.iter())
            .filter_map(|(id, client)| Some((id, check(&client.principal).err()?)))
            .collect();
        for (id, why) in refused {
            self.depart(id, Ending::PublisherGone);
            self.router.sinks.evict(id, why);
        }
    }

    /// The client's connection has ended.
    pub fn disconnect(&mut self, id: ClientId) {
        self.depart(id, Ending::PublisherGone);
        self.router.sinks.remove(id);
    }

    /// Whether none of the client's commands and publishes is under way.
    pub fn is_idle(&self, id: ClientId) -> bool {
        self.clients.get(id).is_none_or(|client| {
            client.pending == 0 && client.unstored_bytes == 0 && client.unanswered == 0
        })
    }

    /// The client, if it can be served now.
    pub(super) fn attentive(&self, id: ClientId) -> Option<&Client> {
        let can_be_served = !self.is_stopping()
            && self.router.sinks.is_open(id)
            && !self.router.sinks.owes_reading(id);
        self.clients
            .get(id)
            .filter(|client| can_be_served && client.replaces.is_none())
    }

    fn depart(&mut self, id: ClientId, ending: Ending) {
        if let Some(client) = self.clients.remove(id) {
            self.instances.swap_remove(&client.instance);
            if (self.router.sinks).may_have_unread(id, client.has_said_goodbye) {
                self.lose_shares_of(id);
            }
            // The topics of a stopping broker are lost with it, and may return elsewhere.
            let ending = if self.is_stopping() {
                Ending::BrokerLost
            } else {
                ending
            };
            if !self.reap(id, ending) {
                self.departed.push_back((id, ending));
            }
            self.resume_readers_of(id);
        }
    }

    /// Whether [`Self::do_chores`] has anything to do now. A clean-up goes at the peers' pace, or
    /// it would queue up on the links in front of other clients' messages.
    pub fn has_chores(&self) -> bool {
        let is_applied = || self.mesh.version() - self.mesh.confirmed() <= REAP_STEP as u64;
        !self.departed.is_empty() && (self.reaping_ticks >= PACED_TICKS || is_applied())
    }

    /// Does a bounded part of a long clean-up, so that other clients get their turns in between.
    pub fn do_chores(&mut self) {
        let Some(&(id, ending)) = self.departed.front() else {
            return;
        };
        if self.reap(id, ending) {
            self.departed.pop_front();
            for (heir, client) in self
                .clients
                .iter_mut()
                .filter(|(_, client)| client.replaces == Some(id))
            {
                client.replaces = None;
                self.router.sinks.woken.push(heir);
            }
        }
    }

    /// Removes some of what a departed client had, and answers whether that was all.
    fn reap(&mut self, id: ClientId, ending: Ending) -> bool {
        let subscriptions = self.router.subscriptions().of_sink(id, TopicId::default());
        let subscriptions: Vec<_> = subscriptions
            .take(REAP_STEP)
            .map(|(_, subscription)| subscription)
            .collect();
        let topics: Vec<_> = self
            .publications
            .of_client(id)
            .take(REAP_STEP - subscriptions.len())
            .cloned()
            .collect();
        let is_all = subscriptions.len() + topics.len() < REAP_STEP;
        subscriptions
            .into_iter()
            .for_each(|subscription| self.remove_subscription(subscription));
        topics
            .iter()
            .for_each(|topic| self.withdraw(id, topic, ending));
        is_all
    }
}
