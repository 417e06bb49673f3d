//! The packets that a connected client sends besides PUBLISH, the same for both versions.

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::BytesMut;
use rmqtt_codec::{v3, v5};
use tokio_util::codec::Decoder;
/// When a SUBSCRIBE wants the retained messages.
pub use v5::RetainHandling;

use super::fault::{Fault, code};
use super::filter::is_shared;
use super::state::Subscription;
use super::wire::{Packet, PacketFields, as_text, kind};

pub enum Request {
    Subscribe(u16, Vec<(Subscription, RetainHandling)>),
    Unsubscribe(u16, Vec<Arc<str>>),
    Disconnect {
        keeps_will: bool,
        expiry_s: Option<u32>,
    },
}

/// The packet id and the reason code of PUBACK, PUBREC, PUBREL or PUBCOMP.
#[inline]
pub fn ack(packet: Packet, is_v5: bool) -> Result<(u16, u8), Fault> {
    match *packet.body {
        [high, low] if [high, low] != [0, 0] => {
            Ok((u16::from_be_bytes([high, low]), code::SUCCESS))
        }
        [high, low, code, ..] if is_v5 => {
            decode_v5(packet).map(|_| (u16::from_be_bytes([high, low]), code))
        }
        _ => Err(Fault::malformed("an acknowledgement has no valid id")),
    }
}

pub fn decode(packet: Packet, is_v5: bool) -> Result<Request, Fault> {
    match packet.first {
        kind::SUBSCRIBE | kind::UNSUBSCRIBE | kind::DISCONNECT if is_v5 => from_v5(packet),
        kind::SUBSCRIBE | kind::UNSUBSCRIBE | kind::DISCONNECT => from_v3(packet),
        kind::CONNECT => Err(Fault::protocol("this connection has had its CONNECT")),
        first => {
            let reason = format!("a client may not send this packet, which starts {first:#04x}");
            Err(Fault::new(code::PROTOCOL_ERROR, reason))
        }
    }
}

pub fn decode_v3(packet: Packet) -> Result<v3::Packet, Fault> {
    let decoded = v3::Codec::default().decode(&mut BytesMut::from(packet.whole))?;
    decoded.map(|(packet, _)| packet).ok_or_else(unreadable)
}

pub fn decode_v5(packet: Packet) -> Result<v5::Packet, Fault> {
    let decoded = v5::Codec::default().decode(&mut BytesMut::from(packet.whole))?;
    decoded.map(|(packet, _)| packet).ok_or_else(unreadable)
}

pub fn unreadable() -> Fault {
    Fault::malformed("a packet cannot be read")
}

fn from_v3(packet: Packet) -> Result<Request, Fault> {
    Ok(match decode_v3(packet)? {
        v3::Packet::Subscribe {
            packet_id,
            topic_filters,
        } if has_no_reserved_bits(packet.body) => {
            let all = topic_filters.iter().map(|(filter, qos)| {
                let options = v5::SubscriptionOptions {
                    qos: *qos,
                    ..Default::default()
                };
                wanted(filter, options, None)
            });
            Request::Subscribe(packet_id.get(), all.collect::<Result<_, _>>()?)
        }
        v3::Packet::Unsubscribe {
            packet_id,
            topic_filters,
        } => {
            let all = topic_filters.iter().map(|filter| checked(filter));
            Request::Unsubscribe(packet_id.get(), all.collect::<Result<_, _>>()?)
        }
        v3::Packet::Disconnect if packet.body.is_empty() => Request::Disconnect {
            keeps_will: false,
            expiry_s: None,
        },
        _ => return Err(unreadable()),
    })
}

/// Of a SUBSCRIBE of version 3. The library does not look at them.
fn has_no_reserved_bits(body: &[u8]) -> bool {
    let mut fields = PacketFields(body.get(2..).unwrap_or_default());
    std::iter::from_fn(|| fields.binary().and_then(|_| fields.byte())).all(|options| options < 4)
}

fn from_v5(packet: Packet) -> Result<Request, Fault> {
    Ok(match decode_v5(packet)? {
        v5::Packet::Subscribe(subscribe) => {
            let filters = subscribe.topic_filters.iter();
            let all = filters.map(|(filter, options)| wanted(filter, *options, subscribe.id));
            Request::Subscribe(subscribe.packet_id.get(), all.collect::<Result<_, _>>()?)
        }
        v5::Packet::Unsubscribe(unsubscribe) => {
            let all = unsubscribe.topic_filters.iter().map(|it| checked(it));
            Request::Unsubscribe(unsubscribe.packet_id.get(), all.collect::<Result<_, _>>()?)
        }
        v5::Packet::Disconnect(disconnect) => Request::Disconnect {
            keeps_will: u8::from(disconnect.reason_code) != code::SUCCESS,
            expiry_s: disconnect.session_expiry_interval_secs,
        },
        _ => return Err(unreadable()),
    })
}

fn wanted(
    filter: &str,
    options: v5::SubscriptionOptions,
    id: Option<NonZeroU32>,
) -> Result<(Subscription, RetainHandling), Fault> {
    if options.no_local && is_shared(filter) {
        return Err(Fault::protocol("a shared subscription cannot be No Local"));
    }
    let subscription = Subscription {
        filter: checked(filter)?,
        qos: options.qos.value(),
        no_local: options.no_local,
        retain_as_published: options.retain_as_published,
        id,
    };
    Ok((subscription, options.retain_handling))
}

fn checked(filter: &str) -> Result<Arc<str>, Fault> {
    let text = as_text(filter.as_bytes()).map(Arc::from);
    text.ok_or_else(|| Fault::malformed("a topic filter has a control character"))
}
