//! The rules of one topic's groups, with no clock or I/O: requests and the results of work go in,
//! and [`Effects`] and edits of the topic's table come out.

mod assignment;
mod backlog;
mod dealing;
mod expiry;
mod group;
mod index;
mod limits;
mod member;
mod polling;
mod queue;
mod reads;
mod roles;
mod rows;
mod scanning;
#[cfg(test)]
mod tests;
mod topic;

use std::ops::Range;
use std::time::Duration;

pub use rows::offsets_in_row;
#[cfg(test)]
use topic::TOO_MANY_GROUPS;
pub use topic::TopicGroups;
use trefoil_core::model::{Group, Refusal};
use trefoil_log::Limits;

use super::model::{Cause, ConsumerId, DeadBatch, GroupAnswer, Position};
use crate::stored::RowEdit;

pub const OTHER_SETTINGS: &str = "already exists with other settings";
pub const HAS_MEMBERS: &str = "has members, which have to leave first";
pub const NOT_SHARED: &str = "cannot have both an exclusive consumer and another";

/// The most that one read of the log gives.
pub const LARGEST_READ: Limits = Limits {
    records: 65_536,
    bytes: 4 << 20,
};

/// Names a request until it is answered.
pub type RequestId = u64;

/// Names one poll and its repeats, and the lease on what it took from a work queue.
pub type PollId = u64;

/// Whose work something is. Each has at most one piece under way.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Worker {
    Member(ConsumerId),
    /// Reads for all the waiting members of a work queue.
    Dealer(Group),
    /// Reads ahead, for a work queue that does not deal in the log's order.
    Scanner(Group),
    DeadLetters(Group),
}

#[derive(Debug, Clone)]
pub enum Work {
    /// With nothing in `from`, it only waits.
    Fetch {
        from: Vec<Position>,
        limits: Limits,
        wait: Duration,
    },
    /// See [`crate::stored::Stored::gather`].
    Gather {
        spans: Vec<(u32, Range<u64>)>,
        bytes: usize,
    },
    DeadLetter(DeadBatch),
}

#[derive(Debug, Default)]
pub struct Effects {
    /// Those that may be given only once the edits made so far are stored.
    pub answers: Vec<(RequestId, Result<GroupAnswer, Refusal>)>,
    /// Those that depend on no edit.
    pub prompt_answers: Vec<(RequestId, Result<GroupAnswer, Refusal>)>,
    /// Each ends the worker's earlier work, whose result must not be reported.
    pub work: Vec<(Worker, Option<Work>)>,
}

/// Lowers `alarm` to `due`.
fn ring_by(alarm: &mut Option<Duration>, due: Option<Duration>) {
    *alarm = (*alarm).into_iter().chain(due).min();
}
