//! Stored topics, durable or in memory: managing, writing and reading them.

mod admin;
mod consumer;
mod details;
mod group;
mod keys;
mod producer;
mod record;

use std::time::Duration;

pub use consumer::{Consumer, ConsumerOptions, Guarantee, Repeats};
pub use details::{PartitionDetails, TopicDetails};
pub use group::{Group, GroupMember, GroupPartition, GroupSettings, WorkQueue};
pub use keys::{Condition, Keys};
pub use producer::{Acks, NewRecord, Producer, ProducerOptions, Receipt, Written};
pub use record::{Fetch, Page, Position, Record, Start};

/// The header that holds a message's id.
const MESSAGE_ID: &str = "message-id";
/// How long a producer or consumer waits before it asks again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

fn saturated(number: impl TryInto<u32>) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}
