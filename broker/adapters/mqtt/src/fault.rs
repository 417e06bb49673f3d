//! Why a packet is refused or a connection ends, as one of version 5's reason codes and a sentence.

use std::borrow::Cow;

use rmqtt_codec::error::DecodeError;
use trefoil_adapter::model::Refusal;

pub mod code {
    pub const SUCCESS: u8 = 0x00;
    pub const NO_MATCHING_SUBSCRIBERS: u8 = 0x10;
    pub const NO_SUBSCRIPTION_EXISTED: u8 = 0x11;
    /// This one and all above it are failures.
    pub const UNSPECIFIED: u8 = 0x80;
    pub const MALFORMED: u8 = 0x81;
    pub const PROTOCOL_ERROR: u8 = 0x82;
    pub const UNSUPPORTED_VERSION: u8 = 0x84;
    pub const BAD_CLIENT_ID: u8 = 0x85;
    pub const NOT_AUTHORIZED: u8 = 0x87;
    pub const UNAVAILABLE: u8 = 0x88;
    pub const SHUTTING_DOWN: u8 = 0x8b;
    pub const BAD_AUTHENTICATION_METHOD: u8 = 0x8c;
    pub const KEEP_ALIVE_TIMEOUT: u8 = 0x8d;
    pub const TAKEN_OVER: u8 = 0x8e;
    pub const ADMINISTRATIVE_ACTION: u8 = 0x98;
    pub const BAD_FILTER: u8 = 0x8f;
    pub const BAD_TOPIC: u8 = 0x90;
    pub const UNKNOWN_PACKET_ID: u8 = 0x92;
    pub const RECEIVE_MAXIMUM_EXCEEDED: u8 = 0x93;
    pub const BAD_ALIAS: u8 = 0x94;
    pub const TOO_LARGE: u8 = 0x95;
    pub const QUOTA_EXCEEDED: u8 = 0x97;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub code: u8,
    pub reason: Cow<'static, str>,
}

impl Fault {
    #[cold]
    pub fn new(code: u8, reason: impl Into<Cow<'static, str>>) -> Self {
        let reason = reason.into();
        Self { code, reason }
    }

    pub fn malformed(reason: &'static str) -> Self {
        Self::new(code::MALFORMED, reason)
    }

    pub fn protocol(reason: &'static str) -> Self {
        Self::new(code::PROTOCOL_ERROR, reason)
    }

    /// Each kind of packet has its own few codes. Any other becomes `fallback`.
    pub fn code_among(&self, allowed: &[u8], fallback: u8) -> u8 {
        match allowed.contains(&self.code) {
            true => self.code,
            false => fallback,
        }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::BadId { .. } => code::BAD_TOPIC,
            Refusal::Forbidden(_) | Refusal::BadLogin(_) => code::NOT_AUTHORIZED,
            Refusal::Reserved(_) | Refusal::NotOwner(_) => code::NOT_AUTHORIZED,
            Refusal::TooLong { .. } => code::TOO_LARGE,
            Refusal::TooMany { .. }
            | Refusal::Full { .. }
            | Refusal::OutOfDescriptors(_)
            | Refusal::QueueFull
            | Refusal::OverQuota(_)
            | Refusal::Backlog => code::QUOTA_EXCEEDED,
            Refusal::Kicked => code::ADMINISTRATIVE_ACTION,
            Refusal::Replaced => code::TAKEN_OVER,
            Refusal::ShuttingDown => code::SHUTTING_DOWN,
            _ => code::UNSPECIFIED,
        };
        Self::new(code, refusal.to_string())
    }
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        let code = match error {
            DecodeError::InvalidClientId => code::BAD_CLIENT_ID,
            _ => code::MALFORMED,
        };
        Self::new(code, format!("a packet cannot be read: {error}"))
    }
}
