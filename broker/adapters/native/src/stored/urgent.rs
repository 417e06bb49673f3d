//! The requests that overtake parked ones, so that a consumer is heard while its producer waits.

use bytes::BytesMut;
use prost::Message;
use trefoil_adapter::Sifted;
use trefoil_proto::bus::{self, request::Payload, stored_request::Action};
use trefoil_proto::data::wire::Fields;

use super::StoredRequests;

const HEARTBEAT: u64 = 5;
const STORED: u64 = 7;
const CREDIT: u64 = 7;
const LEAVE: u64 = 10;

/// All of a consumer's requests are, which keeps their order.
pub fn is_urgent(request: &bus::StoredRequest) -> bool {
    matches!(
        request.action,
        Some(Action::Credit(_) | Action::Commit(_) | Action::Settle(_) | Action::Leave(_))
    )
}

impl StoredRequests {
    /// Serves a frame out of turn if it is urgent. Heartbeats go too, or they would fill the window.
    pub fn overtake(&mut self, body: &[u8], out: &mut BytesMut) -> Sifted {
        let Some(bus::Request { payload, id }) = may_be_urgent(body)
            .then(|| bus::Request::decode(body).ok())
            .flatten()
        else {
            return Sifted::Kept;
        };
        match payload {
            Some(Payload::Heartbeat(_)) => Sifted::Taken,
            Some(Payload::Stored(request)) if is_urgent(&request) => {
                if self.serve(id, request, body.len(), out) {
                    Sifted::Taken
                } else {
                    Sifted::Later
                }
            }
            _ => Sifted::Kept,
        }
    }
}

/// Spares the others the cost of being decoded.
fn may_be_urgent(body: &[u8]) -> bool {
    messages(body).any(|(number, inner)| match number {
        HEARTBEAT => true,
        STORED => messages(inner).any(|(number, _)| (CREDIT..=LEAVE).contains(&number)),
        _ => false,
    })
}

/// The fields that have a length, with their numbers.
fn messages(body: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let mut fields = Fields(body);
    std::iter::from_fn(move || {
        loop {
            let tag = fields.varint()?;
            match tag & 7 {
                0 => fields.varint()?,
                2 => return Some((tag >> 3, fields.bytes()?)),
                _ => return None,
            };
        }
    })
}
