//! Commands that have changed our table, and are answered when every peer has applied the change.

use std::time::Duration;

use super::Node;
use super::tails::Cursor;
use crate::catalogue::Holder;
use crate::mesh::frames::Frame;
use crate::model::{
    BrokerId, ClientId, Incarnation, Map, Refusal, Reply, StoredTopic, TopicId, TopicInfo,
};
use crate::router::SubscriptionId;

/// Long enough for a silent peer to be given up first.
const PATIENCE: Duration = Duration::from_millis(5600);

/// What is left to do once the peers have answered.
#[derive(Debug)]
pub(super) enum Awaited {
    Take(Taken),
    Subscribe(Subscribed),
    Unsubscribe(Vec<SubscriptionId>, Vec<TopicInfo>),
    Answer(Reply),
    /// A delete that also waits for these homes to answer its ticket.
    Delete {
        reply: Reply,
        ticket: u64,
        homes: Vec<BrokerId>,
        /// The store deletes these first, and until then the memory topics wait.
        durable: Vec<StoredTopic>,
        memory: Vec<StoredTopic>,
    },
}

/// Topics that a client has created or declared.
#[derive(Debug)]
pub(super) struct Taken {
    pub ids: Vec<TopicId>,
    /// Those that it did not have before.
    pub fresh: Vec<TopicId>,
    /// That of owned topics.
    pub incarnation: Option<Incarnation>,
    pub watch: bool,
}

#[derive(Debug)]
pub(super) struct Subscribed {
    /// Each with its text, and with the topic that it is for if it is direct.
    pub all: Vec<(SubscriptionId, TopicId, Option<Holder>)>,
    /// Those that the client did not have before.
    pub fresh: Vec<SubscriptionId>,
    pub from_oldest: bool,
    pub since_ns: i64,
    /// Where they begin in the partitions of durable topics.
    pub starts: Map<StoredTopic, Vec<Cursor>>,
}

#[derive(Debug)]
pub(super) struct Pending {
    version: u64,
    deadline: Duration,
    client: ClientId,
    request: u64,
    awaited: Awaited,
}

impl Node {
    pub(super) fn await_peers(
        &mut self,
        client: ClientId,
        request: u64,
        awaited: Awaited,
        now: Duration,
    ) {
        self.pending.push_back(Pending {
            version: self.mesh.version(),
            deadline: now + PATIENCE,
            client,
            request,
            awaited,
        });
    }

    pub(super) fn complete_pending(&mut self) {
        let awaits_home = |pending: &Pending| matches!(&pending.awaited, Awaited::Delete { homes, .. } if !homes.is_empty());
        while let Some(pending) = self.pending.pop_front_if(|pending| {
            pending.version <= self.mesh.confirmed() && !awaits_home(pending)
        }) {
            self.complete(pending, true);
        }
        while let Some((_, peer, ticket)) = self
            .deletes
            .pop_front_if(|(version, ..)| *version <= self.mesh.confirmed())
        {
            self.mesh.send(peer, Frame::Deleted(ticket));
        }
    }

    /// A home has answered one ticket, or has been lost and so has answered all.
    pub(super) fn home_has_answered(&mut self, home: BrokerId, answered: Option<u64>) {
        for pending in &mut self.pending {
            if let Awaited::Delete { ticket, homes, .. } = &mut pending.awaited
                && answered.is_none_or(|answered| answered == *ticket)
            {
                homes.retain(|other| *other != home);
            }
        }
    }

    pub(super) fn expire_pending(&mut self, now: Duration) {
        self.complete_pending();
        while let Some(pending) = self
            .pending
            .iter()
            .position(|pending| pending.deadline <= now)
            .and_then(|at| self.pending.remove(at))
        {
            self.complete(pending, false);
        }
    }

    fn complete(&mut self, pending: Pending, confirmed: bool) {
        let Pending {
            client,
            request,
            deadline,
            awaited,
            ..
        } = pending;
        if !self.clients.contains_key(client) {
            return;
        }
        let version = self.mesh.version();
        let if_confirmed = |reply| {
            if confirmed {
                Ok(reply)
            } else {
                Err(Refusal::Unconfirmed)
            }
        };
        let (mut started, mut unsubscribed) = (Vec::new(), Vec::new());
        let outcome = match awaited {
            Awaited::Take(taken) => self.finish_taking(client, taken, confirmed),
            Awaited::Subscribe(subscribed) => {
                let outcome = self.finish_subscribing(client, &subscribed, confirmed);
                started = subscribed.fresh;
                outcome
            }
            Awaited::Unsubscribe(subscriptions, topics) => {
                subscriptions
                    .into_iter()
                    .for_each(|id| self.remove_subscription(id));
                unsubscribed.clone_from(&topics);
                if_confirmed(Reply::Topics(topics))
            }
            Awaited::Answer(Reply::Refused(refusal)) => Err(refusal),
            Awaited::Answer(reply) | Awaited::Delete { reply, .. } => if_confirmed(reply),
        };
        let reply = outcome.unwrap_or_else(Reply::Refused);
        if confirmed && self.mesh.version() > version {
            self.router.sinks.release_early(client, &started);
            // The command was undone, and that too must be true everywhere before it is answered.
            return self.pending.push_back(Pending {
                version: self.mesh.version(),
                deadline,
                client,
                request,
                awaited: Awaited::Answer(reply),
            });
        }
        self.router.sinks.reply(client, request, reply);
        self.router.sinks.release_early(client, &started);
        self.warn_of_outages(client, &started);
        self.tell_unsubscribed(client, unsubscribed);
        self.clients[client].pending -= 1;
        if self.clients[client].pending == 0 {
            self.router.sinks.woken.push(client);
        }
    }
}
