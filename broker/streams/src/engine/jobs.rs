//! What the engine asks of the logs, and what it is told.

use std::sync::Arc;

use trefoil_core::model::{Map, Refusal, StoredTopic, TopicId};
use trefoil_core::node::Ticket;
use trefoil_log::Page;

use super::answers::AppendOrigin;
use crate::cursor::Cursor;

/// One place in one topic.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Spot {
    pub topic: StoredTopic,
    pub cursor: Cursor,
}

/// Where each partition of each topic ends; none for one whose leader did not answer.
pub type Ends = Map<StoredTopic, Vec<Option<u64>>>;

#[derive(Debug)]
pub enum Job {
    /// All that one batch of this publisher has caused. If one is bound to fail, none is made.
    Append(Arc<str>, Vec<AppendOrigin>),
    /// Tell the mailboxes with these filters how many messages they may have missed.
    TellMailboxes(StoredTopic, Map<TopicId, u64>),
    /// Delete the ticket's topics, and fail it if that fails.
    Delete(Ticket),
    /// Find where these topics end.
    Locate(Ticket, Vec<StoredTopic>),
    /// Unless messages are known to be there, this waits for some.
    Read {
        spot: Spot,
        may_wait: bool,
    },
    CancelRead(Spot),
    /// Have a memory topic's home keep what this broker's subscribers have not read, if it has any.
    Hold(StoredTopic, Option<u64>),
}

/// What became of a [`Job`].
#[derive(Debug)]
pub enum JobResult {
    Appended(AppendOrigin, Result<u64, Refusal>),
    /// The mailboxes could not be told of these.
    Untold(Map<TopicId, u64>),
    Deleted(Ticket),
    Located(Ticket, Ends),
    /// None if the partition cannot be read for now.
    Read(Spot, Option<Page>),
}
