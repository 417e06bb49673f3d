//! A method that is under way, and what is left to do once the queues have answered.

use amq_protocol::protocol::{AMQPClass, basic};
use futures_util::{FutureExt, TryFutureExt};
use trefoil_adapter::model::{Room, TopicId};
use trefoil_adapter::queues::{Consumer, Got, Outcome, QueueStatus};

use super::exception::{COMMAND_INVALID, Exception, MethodId};

/// A method that the queues are working on.
pub struct InProgress {
    pub channel: u16,
    pub method: MethodId,
    pub outcome: Outcome<Completion>,
}

/// What is left to do for a method that has succeeded.
pub enum Completion {
    /// None with `no-wait`.
    Reply(Option<AMQPClass>),
    Declared {
        status: QueueStatus,
        nowait: bool,
    },
    Consuming(Consumer, basic::Consume),
    Got {
        got: Option<Got>,
        acknowledges: bool,
    },
    /// What the channel's next publish has to know: the room of the queues that may refuse it.
    Rooms(Vec<(TopicId, Room)>),
    /// Likewise: its copies for further queues are stored, if there were any.
    Copied(bool),
    Closed,
}

impl Completion {
    pub fn unless(nowait: bool, reply: AMQPClass) -> Self {
        Self::Reply((!nowait).then_some(reply))
    }
}

/// Goes on to `done` once `outcome` has succeeded.
pub fn then<T: 'static>(
    outcome: Outcome<T>,
    done: impl FnOnce(T) -> Completion + Send + 'static,
) -> Outcome<Completion> {
    outcome.map_ok(done).boxed()
}

/// Waits for clean-ups that are under way. One that fails is finished by the queue's own timeouts.
pub fn after(clean_ups: Vec<Outcome<()>>, done: Completion) -> Outcome<Completion> {
    Box::pin(async move {
        for clean_up in clean_ups {
            let _ = clean_up.await;
        }
        Ok(done)
    })
}

pub fn at_once(done: Completion) -> Outcome<Completion> {
    after(Vec::new(), done)
}

pub fn reply(method: AMQPClass) -> Outcome<Completion> {
    at_once(Completion::Reply(Some(method)))
}

pub fn not_for_servers() -> Exception {
    COMMAND_INVALID.because("a client cannot send this method here")
}
