//! CONNECT and CONNACK.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use rmqtt_codec::{v3, v5};
use trefoil_adapter::Arrival;
use trefoil_adapter::access::{Access, Login};
use trefoil_adapter::model::{Message, Principal, Refusal, TopicId, check_sizes};

use super::dialect::{Dialect, put_packet};
use super::fault::{Fault, code};
use super::filter::{check_writable, has_wildcard, id_of};
use super::marks::Marks;
use super::properties::Properties;
use super::requests::{decode_v3, decode_v5, unreadable};
use super::state::{Opening, Publication, Will};
use super::wire::{Packet, PacketFields, kind, packets, put_binary};
use super::{MAX_ALIASES, RECEIVE_MAXIMUM};

const CLEAN: u8 = 0x02;
const WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
const PASSWORD: u8 = 0x40;
const USER_NAME: u8 = 0x80;
const RESERVED: u8 = 0x01;
/// In the protocol level of version 3, where Mosquitto sets it.
const BRIDGE: u8 = 0x80;

const ASSIGNED_ID_PROPERTY: u8 = 0x12;
const RECEIVE_MAXIMUM_PROPERTY: u8 = 0x21;
const MAX_ALIASES_PROPERTY: u8 = 0x22;
const MAX_PACKET_PROPERTY: u8 = 0x27;

/// So much of a login is the name that others see.
const NAME_BYTES: usize = 255;

/// What a CONNECT asks for.
pub struct ConnectRequest {
    /// Its principal is only a name until [`ConnectRequest::log_in`].
    pub opening: Opening,
    user: String,
    password: Vec<u8>,
    pub keep_alive_s: u16,
    pub receive_maximum: u16,
}

impl ConnectRequest {
    pub async fn log_in(&mut self, access: &Access, arrival: &Arrival) -> Result<(), Refusal> {
        let login = Login {
            client_id: Some(&self.opening.client_id),
            ..arrival.login(&self.opening.principal.name, &self.user, &self.password)
        };
        let principal = access.log_in(login).await?;
        if let Some(will) = &self.opening.will {
            principal.may_write(&will.publication.topic)?;
        }
        self.opening.principal = principal;
        Ok(())
    }
}

/// The fields of a CONNECT, each checked to be in its place. The library lets more through.
struct Layout<'a> {
    level: u8,
    flags: u8,
    keep_alive_s: u16,
    client_id: &'a str,
    /// Its properties, topic and payload.
    will: Option<(&'a [u8], &'a str, &'a [u8])>,
    user_name: Option<&'a str>,
    password: &'a [u8],
}

impl<'a> Layout<'a> {
    fn parse(body: &'a [u8]) -> Option<Self> {
        let mut fields = PacketFields(body);
        fields.binary()?;
        let (level, flags, keep_alive_s) = (fields.byte()?, fields.byte()?, fields.short()?);
        let has = |flag| flags & flag != 0;
        let properties = |fields: &mut PacketFields<'a>| match level {
            5 => fields.block(),
            _ => Some(&[][..]),
        };
        properties(&mut fields)?;
        let client_id = fields.text()?;
        let will = match has(WILL) {
            true => Some((properties(&mut fields)?, fields.text()?, fields.binary()?)),
            false => None,
        };
        let user_name = match has(USER_NAME) {
            true => Some(fields.text()?),
            false => None,
        };
        let password = match has(PASSWORD) {
            true => fields.binary()?,
            false => &[],
        };
        let is_valid = fields.0.is_empty()
            && !has(RESERVED)
            && flags & WILL_QOS != WILL_QOS
            && (has(WILL) || !has(WILL_QOS | WILL_RETAIN))
            && (level == 5 || has(USER_NAME) || !has(PASSWORD));
        is_valid.then_some(Self {
            level,
            flags,
            keep_alive_s,
            client_id,
            will,
            user_name,
            password,
        })
    }
}

/// The version in which to refuse a connection, going by as much of its CONNECT as there is.
pub fn dialect_of(start: &[u8]) -> Dialect {
    let mut fields = PacketFields(start);
    let name = (fields.byte().and(fields.varint())).and(fields.binary());
    Dialect::new(name == Some(b"MQTT") && fields.byte() == Some(5))
}

/// The client id of a CONNECT that is refused, if it can be read.
pub fn client_id(frame: &[u8]) -> Option<&str> {
    Some(Layout::parse(packets(frame).next()?.body)?.client_id)
}

/// Reads a connection's first packet. `dialect` learns the client's limits even if it is refused.
pub fn read(frame: &[u8], max_data: usize, dialect: &mut Dialect) -> Result<ConnectRequest, Fault> {
    let packet = packets(frame).next().filter(|it| it.first == kind::CONNECT);
    let packet = packet.ok_or_else(|| Fault::protocol("the first packet must be CONNECT"))?;
    let mut fields = PacketFields(packet.body);
    match (fields.binary(), fields.byte()) {
        (Some(b"MQTT"), Some(4 | 5 | 0x84)) | (Some(b"MQIsdp"), Some(3 | 0x83)) => {}
        (Some(b"MQTT" | b"MQIsdp"), Some(_)) => {
            let reason = "the versions of MQTT here are 3.1, 3.1.1 and 5";
            return Err(Fault::new(code::UNSUPPORTED_VERSION, reason));
        }
        _ => return Err(Fault::protocol("the protocol's name is not MQTT")),
    }
    let layout = Layout::parse(packet.body).ok_or_else(unreadable)?;
    dialect.is_bridge = layout.level & BRIDGE != 0;
    let (is_clean, is_assigned) = (layout.flags & CLEAN != 0, layout.client_id.is_empty());
    let (mut expiry_s, mut receive_maximum) = (if is_clean { 0 } else { u32::MAX }, u16::MAX);
    if layout.level == 5 {
        let connect = connect_v5(packet)?;
        expiry_s = connect.session_expiry_interval_secs;
        receive_maximum = connect.receive_max.map_or(u16::MAX, |it| it.get());
        dialect.wants_reasons = connect.request_problem_info;
        dialect.max_aliases = connect.topic_alias_max.min(MAX_ALIASES);
        if let Some(limit) = connect.max_packet_size {
            dialect.max_packet_bytes = dialect.max_packet_bytes.min(limit.get() as usize);
        }
        if connect.auth_method.is_some() {
            let reason = "this broker has no extended authentication";
            return Err(Fault::new(code::BAD_AUTHENTICATION_METHOD, reason));
        } else if connect.auth_data.is_some() {
            return Err(Fault::protocol("authentication data needs a method"));
        }
    } else if layout.level & !BRIDGE == 3 && is_assigned {
        return Err(Fault::new(code::BAD_CLIENT_ID, "3.1 needs a client id"));
    } else if !dialect.is_bridge && !matches!(decode_v3(packet)?, v3::Packet::Connect(_)) {
        return Err(unreadable());
    }

    let client_id: Arc<str> = match is_assigned {
        true => format!("auto-{}", uuid::Uuid::new_v4().simple()).into(),
        false => layout.client_id.into(),
    };
    let principal = principal(layout.user_name, &client_id);
    let opening = Opening {
        will: will(&layout, &principal, max_data)?,
        client_id,
        is_assigned,
        principal,
        clean_start: is_clean || is_assigned,
        expiry_s,
    };
    Ok(ConnectRequest {
        opening,
        user: layout.user_name.unwrap_or_default().to_owned(),
        password: layout.password.to_vec(),
        keep_alive_s: layout.keep_alive_s,
        receive_maximum,
    })
}

fn connect_v5(packet: Packet) -> Result<Box<v5::Connect>, Fault> {
    // The library refuses two things that are allowed: no client id without Clean Start, and a
    // will whose expiry is 0. So it gets other flags, and reads only up to the client id.
    const FLAGS_AT: usize = 7;
    let mut whole = packet.whole.to_vec();
    let flags = whole.get_mut(packet.whole.len() - packet.body.len() + FLAGS_AT);
    *flags.ok_or_else(unreadable)? = CLEAN;
    let whole = &whole;
    match decode_v5(Packet { whole, ..packet })? {
        v5::Packet::Connect(connect) => Ok(connect),
        _ => Err(unreadable()),
    }
}

/// Who the client is to a broker without users.
fn principal(user_name: Option<&str>, client_id: &str) -> Principal {
    let name = user_name.filter(|it| !it.is_empty()).unwrap_or(client_id);
    Principal::trusted(&name[..name.floor_char_boundary(NAME_BYTES)])
}

fn will(layout: &Layout, principal: &Principal, max_data: usize) -> Result<Option<Will>, Fault> {
    let Some((properties, topic, data)) = layout.will else {
        return Ok(None);
    };
    if has_wildcard(topic) {
        return Err(Fault::new(code::BAD_TOPIC, "a will's topic has a wildcard"));
    }
    let topic = TopicId::plain(&id_of(topic.as_bytes()))?;
    principal.may_write(&topic)?;
    check_writable(topic.as_bytes())?;
    let properties = Properties::parse(properties)?;
    if properties.alias.is_some() {
        return Err(Fault::malformed("a will cannot have a topic alias"));
    }
    let mut marks = Marks::at((layout.flags & WILL_QOS) >> 3);
    marks.retain = layout.flags & WILL_RETAIN != 0;
    let mut encoded = BytesMut::new();
    properties.put_headers(marks, 0, &mut encoded);
    let (key, headers) = (&[][..], &encoded[..]);
    check_sizes(&Message { data, key, headers }, max_data)?;
    Ok(Some(Will {
        publication: Publication {
            topic,
            headers: encoded.freeze(),
            payload: Bytes::copy_from_slice(data),
        },
        retain: marks.retain,
        delay_s: properties.will_delay_s.unwrap_or(0),
    }))
}

/// The CONNACK that accepts.
pub fn put_welcome(
    dialect: &Dialect,
    is_present: bool,
    assigned_id: Option<&str>,
    max_packet_bytes: usize,
    out: &mut BytesMut,
) {
    let mut properties = BytesMut::new();
    properties.put_u8(RECEIVE_MAXIMUM_PROPERTY);
    properties.put_u16(RECEIVE_MAXIMUM);
    properties.put_u8(MAX_ALIASES_PROPERTY);
    properties.put_u16(MAX_ALIASES);
    properties.put_u8(MAX_PACKET_PROPERTY);
    properties.put_u32(max_packet_bytes as u32);
    if let Some(id) = assigned_id {
        properties.put_u8(ASSIGNED_ID_PROPERTY);
        put_binary(id.as_bytes(), &mut properties);
    }
    let (head, properties) = ([is_present.into(), code::SUCCESS], &properties[..]);
    let properties = dialect.is_v5.then_some(properties);
    put_packet(kind::CONNACK, &head, properties, &[], out);
}
