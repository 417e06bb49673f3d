//! How one protocol writes deliveries.

use super::arena::Arena;
use super::route::Route;
use crate::model::{Group, Message, Origin};

/// Its adapter supplies it.
pub trait Encoding: Send {
    /// One of the same kind, for use outside the lock.
    fn another(&self) -> Box<dyn Encoding>;

    /// Starts a batch.
    fn begin(&mut self, origin: &Origin);

    /// Appends whole frames for `messages`, whose update numbers count up from `first_number`.
    fn encode(&mut self, route: &Route, first_number: u64, messages: &[Message], out: &mut Arena);

    /// Whether a sink gets a copy for each of its groups, besides that of its other subscriptions.
    fn names_groups(&self) -> bool {
        false
    }

    /// Names the group that the next call of [`Self::encode`] is for.
    fn name_group(&mut self, _: &Group) {}
}
