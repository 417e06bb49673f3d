//! Commands: those that are answered at once, and those that wait until every peer has applied
//! what they have changed in our table.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::time::Duration;

use super::metrics::Metrics;
use super::outages::Outages;
use super::owning::{self, Taking};
use super::selecting::Selecting;
use super::state::NodeState;
use super::subscribing::{self, Subscribing};
use crate::model::{ClientId, Command, NoticeKind, Refusal, Reply, Set, StoredTopic, TopicInfo};
use crate::router::SubscriptionId;

/// Long enough for a silent peer to be given up first.
const PATIENCE: Duration = Duration::from_millis(5600);

/// What is left to do once the peers have answered.
#[derive(Debug)]
enum Awaited {
    Take(Taking),
    Subscribe(Subscribing),
    Unsubscribe(Vec<SubscriptionId>, Vec<TopicInfo>),
    /// With the stored topics among them.
    Delete(Vec<TopicInfo>, Vec<StoredTopic>),
    Answer(Reply),
    /// The command has changed nothing, so it is answered at once.
    Nothing(Reply),
}

/// A command under way. The layer that stores may have a part to do before the peers are awaited.
#[derive(Debug)]
pub struct Ticket {
    client: ClientId,
    request: u64,
    awaited: Awaited,
}

impl Ticket {
    pub(super) fn start(
        state: &mut NodeState,
        metrics: &mut Metrics,
        (client, request): (ClientId, u64),
        command: &Command,
        now: Duration,
    ) -> Option<Self> {
        let started = start(state, metrics, client, command, now);
        let awaited = match started.unwrap_or_else(|why| Awaited::Nothing(Reply::Refused(why))) {
            Awaited::Nothing(reply) => {
                state.router.sinks.reply(client, request, reply);
                return None;
            }
            awaited => awaited,
        };
        let asker = &mut state.clients.all[client];
        (asker.pending, asker.pending_kind) = (asker.pending + 1, Some(discriminant(command)));
        Some(Self {
            client,
            request,
            awaited,
        })
    }

    /// The subscriptions that it has made.
    pub fn subscriptions(&self) -> &[SubscriptionId] {
        match &self.awaited {
            Awaited::Subscribe(subscribing) => &subscribing.fresh,
            _ => &[],
        }
    }

    /// The stored topics that it is to delete.
    pub fn deletions(&self) -> &[StoredTopic] {
        match &self.awaited {
            Awaited::Delete(_, stored) => stored,
            _ => &[],
        }
    }

    /// Deleting them has failed.
    pub fn fail(&mut self, why: Refusal) {
        self.awaited = Awaited::Answer(Reply::Refused(why));
    }
}

fn start(
    state: &mut NodeState,
    metrics: &mut Metrics,
    client: ClientId,
    command: &Command,
    now: Duration,
) -> Result<Awaited, Refusal> {
    let (catalogue, selecting) = (&state.catalogue, Selecting::new(state, client));
    let topics = |all| Awaited::Nothing(Reply::Topics(all));
    Ok(match command {
        Command::Create { topics, watch } => {
            Awaited::Take(Taking::create(state, client, topics, *watch, now)?)
        }
        Command::Declare { ids, watch, memory } => {
            Awaited::Take(Taking::declare(state, client, ids, *watch, *memory, now)?)
        }
        Command::Delete(selections) => {
            let (topics, stored) = owning::delete(state, client, selections)?;
            Awaited::Delete(topics, stored)
        }
        Command::Undeclare(selections) => {
            Awaited::Answer(Reply::Topics(owning::undeclare(state, client, selections)?))
        }
        Command::Subscribe(selections, options) => {
            Awaited::Subscribe(Subscribing::start(state, client, selections, options, now)?)
        }
        Command::Unsubscribe(selections, options) => {
            let (leaving, topics) = subscribing::unsubscribe(state, client, selections, options)?;
            Awaited::Unsubscribe(leaving, topics)
        }
        Command::Describe(selections) => {
            topics(catalogue.describe_all(&selecting.all(selections)?))
        }
        Command::ListTopics => {
            Awaited::Nothing(Reply::Listing(catalogue.list(selecting.principal)))
        }
        Command::ListSubscriptions => {
            let all = state.router.subscriptions().of_sink(client);
            let ids: Set<_> = all.map(|(interest, _)| &interest.selector.text).collect();
            topics(catalogue.describe_all(ids))
        }
        Command::ListPublications => {
            topics(catalogue.describe_all(state.publications.of_client(client)))
        }
        Command::Metrics => Awaited::Nothing(Reply::Metrics(metrics.current(state))),
        Command::Ping => Awaited::Nothing(Reply::Done),
    })
}

#[derive(Debug)]
struct AwaitingPeers {
    /// Of our table.
    version: u64,
    deadline: Duration,
    ticket: Ticket,
}

/// Those that wait for the peers, by version.
#[derive(Debug, Default)]
pub struct PendingCommands(VecDeque<AwaitingPeers>);

impl PendingCommands {
    pub fn push(&mut self, ticket: Ticket, version: u64, now: Duration) {
        self.0.push_back(AwaitingPeers {
            version,
            deadline: now + PATIENCE,
            ticket,
        });
    }

    pub fn complete(&mut self, state: &mut NodeState, outages: &Outages) {
        while let Some(next) = (self.0).pop_front_if(|it| it.version <= state.mesh.confirmed()) {
            self.finish(state, outages, next, true);
        }
    }

    pub fn expire(&mut self, state: &mut NodeState, outages: &Outages, now: Duration) {
        self.complete(state, outages);
        while let Some(at) = self.0.iter().position(|it| it.deadline <= now)
            && let Some(pending) = self.0.remove(at)
        {
            self.finish(state, outages, pending, false);
        }
    }

    fn finish(
        &mut self,
        state: &mut NodeState,
        outages: &Outages,
        mut pending: AwaitingPeers,
        confirmed: bool,
    ) {
        let (client, version) = (pending.ticket.client, state.mesh.version());
        if !state.clients.all.contains_key(client) {
            return;
        }
        let if_confirmed = |reply| confirmed.then_some(reply).ok_or(Refusal::Unconfirmed);
        let (mut started, mut ended) = (Vec::new(), Vec::new());
        let outcome = match pending.ticket.awaited {
            Awaited::Take(taking) => taking.finish(state, client, confirmed),
            Awaited::Subscribe(subscribing) => {
                started.clone_from(&subscribing.fresh);
                subscribing.finish(state, client, confirmed)
            }
            Awaited::Unsubscribe(subscriptions, topics) => {
                (subscriptions.into_iter()).for_each(|id| state.remove_subscription(id));
                ended.clone_from(&topics);
                if_confirmed(Reply::Topics(topics))
            }
            Awaited::Delete(topics, _) => if_confirmed(Reply::Topics(topics)),
            Awaited::Answer(Reply::Refused(refusal)) => Err(refusal),
            Awaited::Answer(reply) | Awaited::Nothing(reply) => if_confirmed(reply),
        };
        let (reply, sinks) = (
            outcome.unwrap_or_else(Reply::Refused),
            &mut state.router.sinks,
        );
        if confirmed && state.mesh.version() > version {
            sinks.release_early(client, &started);
            // The command was undone, and that too must be true everywhere before it is answered.
            pending.version = state.mesh.version();
            pending.ticket.awaited = Awaited::Answer(reply);
            return self.0.push_back(pending);
        }
        sinks.reply(client, pending.ticket.request, reply);
        sinks.release_early(client, &started);
        for topic in ended {
            sinks.notice(client, NoticeKind::Unsubscribed, topic, true);
        }
        state.clients.all[client].pending -= 1;
        if state.clients.is_idle(client) {
            sinks.woken.push(client);
        }
        outages.warn(state, client, &started);
    }
}
