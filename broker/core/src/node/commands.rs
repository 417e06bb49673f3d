//! Where commands come in: which may start now, and those that are answered at once.

use std::mem::discriminant;
use std::time::Duration;

use super::Node;
use super::pending::Awaited;
use crate::model::{ClientId, Command, Refusal, Reply, Set, TopicId};

/// How many of one client's commands may wait for the peers together.
const MAX_PENDING: u32 = 4096;

enum Outcome {
    Answered(Reply),
    Awaiting(Awaited),
}

impl Node {
    /// Starts a command, whose reply goes to the client's outbox.
    ///
    /// Commands of one kind overlap, and anything else waits for them, as all do for the client's
    /// durable messages to be stored. That keeps their effects in order.
    /// `false` means that this one has to be offered again when the client is next woken.
    #[must_use]
    pub fn command(
        &mut self,
        id: ClientId,
        request: u64,
        command: &Command,
        now: Duration,
    ) -> bool {
        let kind = discriminant(command);
        let may_start = self.attentive(id).is_some_and(|client| {
            let may_overlap = client.pending_kind == Some(kind) && client.pending < MAX_PENDING;
            client.unstored_bytes == 0 && (client.pending == 0 || may_overlap)
        });
        if !may_start {
            return false;
        }
        match self.start(id, command, now) {
            Ok(Outcome::Answered(reply)) => self.router.sinks.reply(id, request, reply),
            Err(refusal) => self
                .router
                .sinks
                .reply(id, request, Reply::Refused(refusal)),
            Ok(Outcome::Awaiting(awaited)) => {
                self.clients[id].pending += 1;
                self.clients[id].pending_kind = Some(kind);
                self.await_store(id, request, awaited, now);
            }
        }
        true
    }

    fn start(
        &mut self,
        client: ClientId,
        command: &Command,
        now: Duration,
    ) -> Result<Outcome, Refusal> {
        use Outcome::{Answered, Awaiting};
        Ok(match command {
            Command::Create { topics, watch } => {
                Awaiting(self.create(client, topics, *watch, now)?)
            }
            Command::Delete(selections) => Awaiting(self.delete(client, selections, now)?),
            Command::Declare { ids, watch, memory } => {
                Awaiting(self.declare(client, ids, *watch, *memory, now)?)
            }
            Command::Undeclare(selections) => Awaiting(self.undeclare(client, selections)?),
            Command::Subscribe(selections, options) => {
                Awaiting(self.subscribe(client, selections, options, now)?)
            }
            Command::Unsubscribe(selections, options) => {
                Awaiting(self.unsubscribe(client, selections, options)?)
            }
            Command::Describe(selections) => Answered(Reply::Topics(
                self.describe_all(&self.select_all(client, selections)?),
            )),
            Command::ListTopics => Answered(Reply::Listing(
                self.list_topics(&self.clients[client].principal),
            )),
            Command::ListSubscriptions => {
                let subscriptions = self
                    .router
                    .subscriptions()
                    .of_sink(client, TopicId::default());
                let ids: Set<_> = subscriptions
                    .map(|(interest, _)| &interest.selector.text)
                    .collect();
                Answered(Reply::Topics(self.describe_all(ids)))
            }
            Command::ListPublications => Answered(Reply::Topics(
                self.describe_all(self.publications.of_client(client)),
            )),
            Command::Metrics => Answered(Reply::Metrics(self.metrics())),
            Command::Ping => Answered(Reply::Done),
        })
    }
}

/// Refuses to add `more` to `count` things beyond `limit`.
pub(super) fn check_room(
    count: usize,
    more: usize,
    limit: usize,
    what: &'static str,
    flag: &'static str,
) -> Result<(), Refusal> {
    if more > 0 && count + more > limit {
        Err(Refusal::TooMany { what, limit, flag })
    } else {
        Ok(())
    }
}
