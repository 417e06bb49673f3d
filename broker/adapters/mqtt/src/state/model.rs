//! What a connection and its session say to each other, and how that is stored.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use trefoil_adapter::mailboxes::Mail;
use trefoil_adapter::model::{Message, Principal, Refusal, TopicId};

use super::wire;

/// The packet ids of a persistent session's mailbox, and those of any session's shares.
pub const QUEUED_IDS: RangeInclusive<u16> = 1..=0x7fff;
pub const SHARED_IDS: RangeInclusive<u16> = 0xe000..=0xffff;

/// A message in the broker's own form.
#[derive(Clone)]
pub struct Publication {
    pub topic: TopicId,
    pub headers: Bytes,
    pub payload: Bytes,
}

pub struct Will {
    pub publication: Publication,
    pub retain: bool,
    pub delay_s: u32,
}

#[derive(Clone, PartialEq)]
pub struct Subscription {
    /// As the client wrote it, with any `$share/GROUP/`.
    pub filter: Arc<str>,
    pub qos: u8,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub id: Option<NonZeroU32>,
}

/// What a CONNECT asks for.
pub struct Opening {
    pub client_id: Arc<str>,
    /// The broker has made the id up, so no other connection has it.
    pub is_assigned: bool,
    pub principal: Principal,
    pub clean_start: bool,
    /// `u32::MAX` is for ever.
    pub expiry_s: u32,
    pub will: Option<Will>,
}

#[derive(Clone, Copy)]
pub enum Ack {
    /// PUBACK, PUBCOMP, or a refusal.
    Done,
    /// PUBREC, which [`SessionEvent::Release`] answers.
    Received,
}

pub enum SessionEvent {
    TakenOver,
    /// The session cannot be kept, so the connection has to end.
    Failed(Refusal),
    Publish(Vec<Queued>),
    /// The packet ids to send PUBREL for.
    Release(Vec<u16>),
}

/// What a connection takes from its session, besides its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Stopped,
    /// Only what has been dealt already, and so takes room in the client's window.
    Draining,
    /// With room for so many more messages above QoS 0.
    Open(usize),
}

/// A stored message, with the subscriptions' options applied.
pub struct Queued {
    pub mail: Mail,
    /// How many the client may have missed before it.
    pub missed: u64,
    pub qos: u8,
    /// 0 at QoS 0.
    pub packet_id: u16,
    pub dup: bool,
    pub retain: bool,
    pub subscription_ids: Vec<NonZeroU32>,
}

impl wire::Publication {
    pub fn message(&self) -> Message<'_> {
        Message {
            data: &self.payload,
            key: &[],
            headers: &self.headers,
        }
    }
}

impl From<&Subscription> for wire::Subscription {
    fn from(it: &Subscription) -> Self {
        Self {
            filter: it.filter.to_string(),
            qos: it.qos.into(),
            no_local: it.no_local,
            retain_as_published: it.retain_as_published,
            id: it.id.map_or(0, NonZeroU32::get),
            since: None,
        }
    }
}

impl From<&wire::Subscription> for Subscription {
    fn from(it: &wire::Subscription) -> Self {
        Self {
            filter: it.filter.as_str().into(),
            qos: it.qos.min(2) as u8,
            no_local: it.no_local,
            retain_as_published: it.retain_as_published,
            id: NonZeroU32::new(it.id),
        }
    }
}

impl From<&Opening> for wire::Claim {
    fn from(opening: &Opening) -> Self {
        let will = |will: &Will| wire::Will {
            // Copies, so that a will does not keep the buffer that it came in alive.
            publication: wire::Publication {
                topic: will.publication.topic.as_str().to_owned(),
                headers: Bytes::copy_from_slice(&will.publication.headers),
                payload: Bytes::copy_from_slice(&will.publication.payload),
            },
            retain: will.retain,
            delay_s: will.delay_s.min(opening.expiry_s),
            publisher: opening.principal.name.to_string(),
            due_ms: None,
        };
        Self {
            client_id: opening.client_id.to_string(),
            clean_start: opening.clean_start,
            will: opening.will.as_ref().map(will).map(Box::new),
            ..Self::default()
        }
    }
}
