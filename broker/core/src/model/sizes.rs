//! How large a message may be, whichever way it comes in.

use super::{Message, Refusal};

/// A key and headers together. The rest of a frame's slack is for the topic and the publisher.
pub const MAX_EXTRAS_BYTES: usize = 60 * 1024;

/// Refuses a message that some subscriber could not be sent.
pub fn check_sizes(message: &Message, max_data: usize) -> Result<(), Refusal> {
    Refusal::check_length("a message", message.data.len(), max_data)?;
    let extras = message.key.len() + message.headers.len();
    Refusal::check_length("a key with headers", extras, MAX_EXTRAS_BYTES)
}
