//! Recognises a QoS 2 message that was published twice, because its first broker was lost before
//! it had stored the packet id.
//!
//! A session numbers its publishes, and stores with its packet ids how far it has answered them.
//! A client reuses an id only after such an answer. So a resend is the same message as one with
//! its id that an earlier connection published beyond that point, and as no other.

use std::collections::HashMap;
use std::{fmt, mem};

use siphasher::sip::SipHasher13;

pub use crate::schema::Serial;

/// A subscriber remembers at least so many messages, and at most twice as many.
const REMEMBERED: usize = 4096;

/// What a persistent session's QoS 2 message carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageIdentity {
    /// Of the session, the packet id and the payload.
    pub digest: u64,
    pub serial: Serial,
    /// Only on a resend: how far the session had answered when this connection began.
    pub answered: Option<Serial>,
}

/// The same on every broker, and in every release.
pub fn digest(session: u64, packet_id: u16, payload: &[u8]) -> u64 {
    SipHasher13::new_with_keys(session, packet_id.into()).hash(payload)
}

impl MessageIdentity {
    /// Reads what [`fmt::Display`] writes.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(|it| u64::from_str_radix(it, 16).ok());
        let digest = numbers.next()??;
        let mut serial = || {
            let (connection, number) = (numbers.next()??, numbers.next()??);
            Some(Serial { connection, number })
        };
        Some(Self {
            digest,
            serial: serial()?,
            answered: serial(),
        })
    }

    fn is_resend_of(&self, other: &Self) -> bool {
        other.serial.connection < self.serial.connection
            && (self.answered).is_some_and(|answered| other.serial > answered)
    }

    /// A copy that another program passes on to a second topic is a message of its own.
    fn key(&self, topic: &str) -> u64 {
        digest(self.digest, 0, topic.as_bytes())
    }
}

impl fmt::Display for MessageIdentity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:x}", self.digest)?;
        let mut serials = [self.serial].into_iter().chain(self.answered);
        serials.try_for_each(|it| write!(out, ".{:x}.{:x}", it.connection, it.number))
    }
}

/// The latest messages that one subscriber has had.
#[derive(Default)]
pub struct SeenMessages(Option<Box<IdentityGenerations>>);

#[derive(Default)]
struct IdentityGenerations {
    young: HashMap<u64, MessageIdentity>,
    old: HashMap<u64, MessageIdentity>,
}

impl SeenMessages {
    fn get(&self, key: u64) -> Option<&MessageIdentity> {
        let all = self.0.as_ref()?;
        all.young.get(&key).or_else(|| all.old.get(&key))
    }

    /// The first copy may also come second, from a broker that was only slow.
    pub fn has(&self, topic: &str, identity: &MessageIdentity) -> bool {
        let had = self.get(identity.key(topic));
        had.is_some_and(|had| identity.is_resend_of(had) || had.is_resend_of(identity))
    }

    /// Also for a copy that was dropped, since the next resend is compared with that.
    pub fn note(&mut self, topic: &str, identity: MessageIdentity) {
        let key = identity.key(topic);
        if self.get(key).is_some_and(|it| it.serial > identity.serial) {
            return;
        }
        let all = self.0.get_or_insert_default();
        if all.young.len() >= REMEMBERED {
            all.old = mem::take(&mut all.young);
        }
        all.young.insert(key, identity);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy(serial: (u64, u64), answered: Option<(u64, u64)>) -> MessageIdentity {
        let at = |(connection, number)| Serial { connection, number };
        MessageIdentity {
            digest: 7,
            serial: at(serial),
            answered: answered.map(at),
        }
    }

    #[test]
    fn only_an_unanswered_message_of_another_connection_is_a_repeat() {
        let (first, resend) = (copy((1, 5), None), copy((9, 1), Some((1, 4))));
        for (had, next, is_repeat) in [
            (first, resend, true),
            (resend, first, true),
            (resend, copy((12, 1), Some((1, 4))), true),
            (first, copy((9, 1), Some((1, 5))), false),
            (first, copy((9, 1), None), false),
            (resend, copy((9, 3), Some((1, 4))), false),
            (resend, copy((12, 1), Some((9, 1))), false),
        ] {
            let mut seen = SeenMessages::default();
            seen.note("a", had);
            assert_eq!(seen.has("a", &next), is_repeat, "{had} {next}");
            assert!(!seen.has("b", &next));
        }
    }

    #[test]
    fn the_oldest_are_forgotten() {
        let (first, resend) = (copy((1, 5), None), copy((9, 1), Some((1, 4))));
        let mut seen = SeenMessages::default();
        (0..=2 * REMEMBERED).for_each(|it| seen.note(&it.to_string(), first));
        assert!(!seen.has("0", &resend));
        assert!(seen.has(&REMEMBERED.to_string(), &resend));
    }
}
