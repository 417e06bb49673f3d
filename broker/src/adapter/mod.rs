//! The protocols that clients speak. Each only translates to the core's model.

#[cfg(feature = "network")]
pub mod amqp;
pub mod common;
#[cfg(feature = "network")]
pub mod hop;
#[cfg(feature = "network")]
pub mod http;
#[cfg(feature = "network")]
pub mod mqtt;
pub mod native;
mod reading;

use std::time::Duration;

use crate::model::{Message, Refusal};

/// A key and headers together. The rest of a frame's slack is for the topic and the publisher.
const MAX_EXTRAS_BYTES: usize = 60 * 1024;
/// How long a write waits for its partition to have a leader, which spans an election.
const PATIENCE: Duration = Duration::from_secs(8);

/// Refuses a message that some subscriber could not be sent.
fn check_sizes(message: &Message, max_data: usize) -> Result<(), Refusal> {
    Refusal::check_length("a message", message.data.len(), max_data)?;
    let extras = message.key.len() + message.headers.len();
    Refusal::check_length("a key with headers", extras, MAX_EXTRAS_BYTES)
}
