//! What the present broker takes: its size limit and its features.

use trefoil_proto::{bus, data, frame};

use crate::{Error, Result};

/// Assumed of a broker that states no limit.
const USUAL_MAX_DATA_BYTES: usize = 16 << 20;
/// More than the tags, lengths and request id of any frame.
const ENVELOPE_BYTES: usize = 64;

/// Checked before sending, because a broker closes on an oversized frame, and an older one would
/// ignore an option without a word.
#[derive(Debug)]
pub(crate) struct BrokerTerms {
    pub max_data_bytes: usize,
    features: Vec<String>,
}

impl BrokerTerms {
    pub fn of(shakehand: &bus::Shakehand) -> Self {
        Self {
            max_data_bytes: match shakehand.max_data_bytes {
                0 => USUAL_MAX_DATA_BYTES,
                stated => stated as usize,
            },
            features: shakehand.features.clone(),
        }
    }

    #[inline]
    pub fn check_publish(&self, message: &data::Publish) -> Result<()> {
        within(message.data.len(), self.max_data_bytes)?;
        let rest = message.topic.len() + message.key.len() + message.headers.len();
        self.check_frame(message.data.len() + rest)?;
        self.require(!message.headers.is_empty(), "headers")?;
        self.require(message.undeclared, "undeclared")?;
        self.require(message.require_subscriber, "require-subscriber")
    }

    pub fn check_command(&self, command: &bus::Command) -> Result<()> {
        self.check_frame(prost::Message::encoded_len(command))?;
        self.require(command.cmd() == bus::CommandType::UnpubTopics, "unpub")?;
        self.require(command.memory.is_some() || command.from_oldest, "memory")?;
        self.require(command.skips_durable, "forward")?;
        self.require(command.retained, "retained")?;
        self.require(command.key_filter.is_some(), "key-filter")?;
        self.require(!command.group.is_empty(), "groups")?;
        self.require(command.watch_subscribers, "watch-subscribers")
    }

    pub fn check_stored(&self, content_bytes: usize) -> Result<()> {
        self.require(true, "stored")?;
        self.check_frame(content_bytes)
    }

    #[inline]
    pub fn check_frame(&self, content_bytes: usize) -> Result<()> {
        let slack = frame::FRAME_SLACK_BYTES - ENVELOPE_BYTES;
        within(content_bytes, self.max_data_bytes.saturating_add(slack))
    }

    #[inline]
    fn require(&self, used: bool, feature: &'static str) -> Result<()> {
        if used && !self.features.iter().any(|offered| offered == feature) {
            return Err(Error::Unsupported(feature));
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn within(bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(Error::TooLarge { bytes, limit });
    }
    Ok(())
}
