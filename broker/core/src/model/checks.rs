//! What an id and a message may be, whichever way they come in.

use super::{Message, Refusal, TopicId};

const MAX_ID_BYTES: usize = 8192;
/// Patterns are matched by recursion, a level at a time.
const MAX_LEVELS: usize = 256;
/// A key and headers together. The rest of a frame's slack is for the topic and the publisher.
pub const MAX_EXTRAS_BYTES: usize = 60 * 1024;

/// Refuses a message that some subscriber could not be sent.
pub fn check_sizes(message: &Message, max_data: usize) -> Result<(), Refusal> {
    Refusal::check_length("a message", message.data.len(), max_data)?;
    let extras = message.key.len() + message.headers.len();
    Refusal::check_length("a key with headers", extras, MAX_EXTRAS_BYTES)
}

impl TopicId {
    /// Checks the id of one topic.
    pub fn plain(text: &[u8]) -> Result<Self, Refusal> {
        let id = Self::or_pattern(text)?;
        if id.is_pattern() {
            return Err(bad_id(text, "the levels + and # are for patterns"));
        }
        Ok(id)
    }

    /// Checks an id that may be a pattern.
    pub fn or_pattern(bytes: &[u8]) -> Result<Self, Refusal> {
        let text = str::from_utf8(bytes).map_err(|_| bad_id(bytes, "it is not UTF-8"))?;
        if !(1..=MAX_ID_BYTES).contains(&text.len()) {
            Err(bad_id(bytes, "an id has 1 to 8,192 bytes"))
        } else if text.len() >= MAX_LEVELS && text.split('/').count() > MAX_LEVELS {
            Err(bad_id(bytes, "an id has at most 256 levels"))
        } else if text.chars().any(char::is_control) {
            Err(bad_id(bytes, "it has a control character"))
        } else if text.rsplit('/').skip(1).any(|level| level == "#") {
            Err(bad_id(bytes, "# must be the last level"))
        } else {
            Ok(Self(text.into()))
        }
    }
}

fn bad_id(text: &[u8], why: &'static str) -> Refusal {
    Refusal::BadId {
        id: Refusal::excerpt(text),
        why,
    }
}
