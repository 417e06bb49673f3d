//! The packets that the broker sends, in the version and within the limits that one client has.

use std::num::NonZeroU32;

use bytes::{BufMut, BytesMut};
use trefoil_adapter::model::Message;
use trefoil_proto::data::wire::put_small;

use super::fault::{Fault, code};
use super::marks::Marks;
use super::properties;
use super::wire::{kind, put_varint, varint_len};

const REASON_STRING: u8 = 0x1f;
const TOPIC_ALIAS: u8 = 0x23;
/// A first byte, and the longest length with all that it can count.
pub const LARGEST_PACKET_BYTES: usize = 5 + 0x0fff_ffff;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub is_v5: bool,
    /// The client's Maximum Packet Size.
    pub max_packet_bytes: usize,
    /// The client's Request Problem Information.
    pub wants_reasons: bool,
    /// How many topic aliases the client is given.
    pub max_aliases: u16,
    /// A bridge of version 3, whose subscriptions are No Local and Retain As Published.
    pub is_bridge: bool,
}

/// How a message goes to one client.
#[derive(Clone, Copy)]
pub struct Envelope<'a> {
    pub topic: &'a [u8],
    pub qos: u8,
    pub packet_id: u16,
    pub retain: bool,
    pub dup: bool,
    pub subscription_ids: &'a [NonZeroU32],
}

impl Dialect {
    pub fn new(is_v5: bool) -> Self {
        Self {
            is_v5,
            max_packet_bytes: LARGEST_PACKET_BYTES,
            wants_reasons: true,
            max_aliases: 0,
            is_bridge: false,
        }
    }

    /// Appends all of a PUBLISH but its payload, unless it is too large for the client.
    #[inline(always)]
    pub fn put_publish_head(
        &self,
        envelope: &Envelope,
        alias: Option<u16>,
        message: &Message,
        marks: &Marks,
        scratch: &mut BytesMut,
        out: &mut BytesMut,
    ) -> bool {
        let Envelope { topic, qos, .. } = *envelope;
        let mut remaining = 2 + topic.len() + if qos > 0 { 2 } else { 0 } + message.data.len();
        if self.is_v5 {
            scratch.clear();
            let ids = envelope.subscription_ids;
            if !ids.is_empty() || Marks::bare_qos(message.headers).is_none() {
                properties::put(message.headers, marks, ids, scratch);
            }
            if let Some(alias) = alias {
                scratch.put_u8(TOPIC_ALIAS);
                scratch.put_u16(alias);
            }
            remaining += varint_len(scratch.len()) + scratch.len();
        }
        if !self.takes(remaining) {
            return false;
        }
        let flags = u8::from(envelope.dup && qos > 0) << 3 | qos << 1 | u8::from(envelope.retain);
        put_small::<8>(out, |head| {
            head.array([kind::PUBLISH | flags]);
            head.varint(remaining as u64);
            head.array((topic.len() as u16).to_be_bytes());
        });
        out.extend_from_slice(topic);
        if qos > 0 {
            out.extend_from_slice(&envelope.packet_id.to_be_bytes());
        }
        if self.is_v5 {
            put_varint(scratch.len(), out);
            out.extend_from_slice(scratch);
        }
        true
    }

    #[inline(always)]
    fn takes(&self, remaining: usize) -> bool {
        1 + varint_len(remaining) + remaining <= self.max_packet_bytes
    }

    /// PUBACK, PUBREC, PUBREL or PUBCOMP.
    #[inline]
    pub fn put_ack(&self, first: u8, packet_id: u16, code: u8, out: &mut BytesMut) {
        let [high, low] = packet_id.to_be_bytes();
        match self.is_v5 && code != code::SUCCESS {
            true => out.extend_from_slice(&[first, 3, high, low, code]),
            false => out.extend_from_slice(&[first, 2, high, low]),
        }
    }

    /// A PUBACK or PUBREC of version 5 that refuses.
    pub fn put_refusal(&self, first: u8, packet_id: u16, fault: &Fault, out: &mut BytesMut) {
        let [high, low] = packet_id.to_be_bytes();
        let code = match fault.code {
            code::TOO_LARGE => code::QUOTA_EXCEEDED,
            _ => fault.code_among(
                &[code::NOT_AUTHORIZED, code::BAD_TOPIC, code::QUOTA_EXCEEDED],
                code::UNSPECIFIED,
            ),
        };
        let reason = self.wants_reasons.then_some(&*fault.reason);
        self.put_explained(first, &[high, low, code], reason, &[], out);
    }

    /// SUBACK or UNSUBACK.
    pub fn put_codes(
        &self,
        first: u8,
        packet_id: u16,
        codes: &[u8],
        reason: Option<&str>,
        out: &mut BytesMut,
    ) {
        let id = packet_id.to_be_bytes();
        if self.is_v5 {
            let reason = reason.filter(|_| self.wants_reasons);
            return self.put_explained(first, &id, reason, codes, out);
        }
        let codes = codes.iter().filter(|_| first == kind::SUBACK);
        let codes: Vec<_> = codes.map(|&code| code.min(code::UNSPECIFIED)).collect();
        put_packet(first, &id, None, &codes, out);
    }

    /// The CONNACK that refuses. Version 3 has none for a packet that breaks the rules.
    pub fn put_connect_refusal(&self, fault: &Fault, out: &mut BytesMut) {
        let (code, old_code) = match fault.code {
            code::UNSUPPORTED_VERSION => (fault.code, Some(1)),
            code::BAD_CLIENT_ID => (fault.code, Some(2)),
            code::QUOTA_EXCEEDED => (fault.code, Some(3)),
            code::NOT_AUTHORIZED => (fault.code, Some(5)),
            code::UNSPECIFIED
            | code::SHUTTING_DOWN
            | code::TAKEN_OVER
            | code::ADMINISTRATIVE_ACTION => (code::UNAVAILABLE, Some(3)),
            code => (code, None),
        };
        if self.is_v5 {
            self.put_explained(kind::CONNACK, &[0, code], Some(&fault.reason), &[], out);
        } else if let Some(code) = old_code {
            put_packet(kind::CONNACK, &[0, code], None, &[], out);
        }
    }

    /// Version 3 has no DISCONNECT for the broker to send.
    pub fn put_disconnect(&self, fault: &Fault, out: &mut BytesMut) {
        if self.is_v5 {
            let reason = Some(&*fault.reason);
            self.put_explained(kind::DISCONNECT, &[fault.code], reason, &[], out);
        }
    }

    /// A packet of version 5, with the reason if there is room for it.
    fn put_explained(
        &self,
        first: u8,
        head: &[u8],
        reason: Option<&str>,
        rest: &[u8],
        out: &mut BytesMut,
    ) {
        let mut properties = BytesMut::new();
        if let Some(reason) = reason {
            properties.put_u8(REASON_STRING);
            properties::put_text(reason.as_bytes(), &mut properties);
        }
        if !self.takes(head.len() + varint_len(properties.len()) + properties.len() + rest.len()) {
            properties.clear();
        }
        put_packet(first, head, Some(&properties), rest, out);
    }
}

pub fn put_packet(
    first: u8,
    head: &[u8],
    properties: Option<&[u8]>,
    rest: &[u8],
    out: &mut BytesMut,
) {
    let block_bytes = properties.map_or(0, |it| varint_len(it.len()) + it.len());
    out.put_u8(first);
    put_varint(head.len() + block_bytes + rest.len(), out);
    out.extend_from_slice(head);
    if let Some(properties) = properties {
        put_varint(properties.len(), out);
        out.extend_from_slice(properties);
    }
    out.extend_from_slice(rest);
}
