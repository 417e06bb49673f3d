//! The messages at QoS 1 and 2 that a client has been sent and has not acknowledged.
//!
//! These are never sent again, since they end with the connection, so only their ids are kept.

use super::awaited::AwaitedIds;
use super::common::Common;
use super::fault::{Fault, code};
use super::state::{Ack, QUEUED_IDS, SHARED_IDS, Session};
use super::wire::kind;

/// Well below the ids that a persistent session leaves, so that a free one is soon found.
const MAX_IN_FLIGHT: u16 = 16 * 1024;

#[derive(Default)]
pub struct Window {
    awaited: AwaitedIds,
    size: u16,
    /// Lower ids belong to the session's mailbox.
    first_id: u16,
    next_id: u16,
}

impl Window {
    pub fn new(receive_maximum: u16, session: &Session) -> Self {
        let first_id = if session.is_persistent() {
            *QUEUED_IDS.end()
        } else {
            0
        } + 1;
        Self {
            awaited: AwaitedIds::default(),
            size: receive_maximum.min(MAX_IN_FLIGHT),
            first_id,
            next_id: first_id,
        }
    }

    /// How many more may be sent.
    pub fn room(&self, session: &Session) -> usize {
        usize::from(self.size).saturating_sub(self.in_flight(session))
    }

    pub fn in_flight(&self, session: &Session) -> usize {
        self.awaited.len() + session.in_flight()
    }

    /// The id for the next message.
    #[inline]
    pub fn free_id(&mut self) -> u16 {
        while !self.awaited.has_room_for(self.next_id) {
            self.advance();
        }
        self.next_id
    }

    /// Records that a message has been sent under [`Self::free_id`].
    #[inline]
    pub fn sent(&mut self, qos: u8) {
        let awaited = if qos == 1 { kind::PUBACK } else { kind::PUBREC };
        self.awaited.insert(self.next_id, awaited);
        self.advance();
    }

    fn advance(&mut self) {
        self.next_id = Some(self.next_id + 1)
            .filter(|id| !SHARED_IDS.contains(id))
            .unwrap_or(self.first_id);
    }

    /// Takes a PUBACK, PUBREC or PUBCOMP. One for an unknown id does no harm, as in Mosquitto.
    #[inline]
    pub fn hear(&mut self, first: u8, id: u16, code: u8, common: &mut Common) -> Result<(), Fault> {
        let goes_on = first == kind::PUBREC && code < code::UNSPECIFIED;
        if id < self.first_id || SHARED_IDS.contains(&id) {
            let ack = if goes_on { Ack::Received } else { Ack::Done };
            common.session.acknowledge(id, ack);
            return Ok(());
        }
        let awaited = self.awaited.remove(id);
        if awaited.is_some_and(|it| it != first && !(goes_on && it == kind::PUBCOMP)) {
            return Err(Fault::protocol(
                "an acknowledgement does not fit its message's QoS",
            ));
        }
        if goes_on {
            let code = awaited.map_or(code::UNKNOWN_PACKET_ID, |_| code::SUCCESS);
            if awaited.is_some() {
                self.awaited.insert(id, kind::PUBCOMP);
            }
            (common.dialect).put_ack(kind::PUBREL, id, code, common.writer.tail());
        }
        Ok(())
    }
}
