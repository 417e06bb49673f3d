//! What brokers need to know to tell subscribers of lost messages.

use super::{Group, TopicId};

/// A loss that one broker has found, and that subscribers at any broker are told of.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Loss {
    /// Messages did not reach the log of this stored topic.
    Log(TopicId),
    /// A member's share of this topic or pattern may have reached nobody in the group.
    Share(TopicId, Group),
    /// A relay did not bring messages of this topic or pattern from another network.
    Relayed(TopicId),
    /// So many more copies have not reached this durable topic, or so many fewer are left to tell of.
    Copies(TopicId, i64),
}

impl Loss {
    /// Where a relay reports a loss, with the topic or pattern as the key.
    pub const RELAY_TOPIC: &[u8] = b"$relay/missed";

    pub fn selector(&self) -> &TopicId {
        let (Self::Log(text) | Self::Share(text, _) | Self::Relayed(text) | Self::Copies(text, _)) =
            self;
        text
    }
}
