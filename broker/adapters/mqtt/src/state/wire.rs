//! What brokers say to each other about MQTT, and the rows that they store.

use bytes::Bytes;
use prost::Message;
use trefoil_adapter::mailboxes::MailboxProgress;
use trefoil_adapter::model::{BrokerId, Refusal, Stamp};

use super::super::filter::is_shared;

pub use crate::schema::*;

impl Action {
    pub fn into_bytes(self) -> Bytes {
        encode(&Request { action: Some(self) })
    }
}

impl From<Claim> for Action {
    fn from(claim: Claim) -> Self {
        Self::Claim(Claims {
            all: vec![claim],
            ..Claims::default()
        })
    }
}

impl From<Stamp> for Owner {
    fn from(Stamp { time, broker }: Stamp) -> Self {
        let broker = broker.0;
        Self { time, broker }
    }
}

impl From<Owner> for Stamp {
    fn from(Owner { time, broker }: Owner) -> Self {
        let broker = BrokerId(broker);
        Self { time, broker }
    }
}

impl SessionHead {
    pub fn expiry_ms(&self) -> Option<u64> {
        let ended = self.ended_ms.filter(|_| self.expiry_s != u32::MAX)?;
        Some(ended.saturating_add(u64::from(self.expiry_s) * 1000))
    }

    pub fn has_expired(&self, now_ms: u64) -> bool {
        self.expiry_ms().is_some_and(|at| at <= now_ms)
    }
}

/// So many finished messages are read again, from which the next connection learns their identities.
pub const LOOKBACK_MESSAGES: u64 = 1024;

impl Row {
    pub fn progress(&self) -> MailboxProgress {
        let unreceived = self.flights.iter().find(|flight| !flight.is_received);
        let unread = unreceived.map_or(self.next, |flight| flight.offset);
        let lookback = unread.saturating_sub(LOOKBACK_MESSAGES);
        let in_format_1 = self
            .last_identified
            .filter(|it| *it >= lookback)
            .map(|_| lookback);
        MailboxProgress {
            from: self
                .first_identified
                .or(in_format_1)
                .map_or(unread, |it| it.min(unread)),
            unread,
            told: self.told(),
        }
    }
}

impl Subscription {
    /// Whether its messages wait in the session's mailbox while the client is away.
    pub fn is_kept(&self) -> bool {
        self.qos > 0 && !is_shared(&self.filter)
    }

    /// Whether they wait in its share's queue.
    pub fn is_kept_share(&self) -> bool {
        self.qos > 0 && is_shared(&self.filter)
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

pub fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Refusal> {
    M::decode(bytes).map_err(|_| unreadable())
}

/// The home fences a connection whose session another has taken.
pub fn unless_replaced(why: Refusal) -> Refusal {
    match why {
        Refusal::Fenced => Refusal::Replaced,
        other => other,
    }
}

pub fn unreadable() -> Refusal {
    Refusal::Invalid("MQTT state from another broker cannot be read".into())
}
