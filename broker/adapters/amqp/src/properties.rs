//! A message's property list, and the headers that stand for it in the broker.

use bytes::{BufMut, BytesMut};
use trefoil_adapter::headers;
use trefoil_adapter::model::MISSED_HEADER;
use trefoil_adapter::queues::{self, Death};
use trefoil_adapter::retained::RETAIN;

use super::exception::{Exception, PRECONDITION_FAILED};
use super::fields::{FieldReader, Value, entries, put_long_string, put_short_string};

/// The header that holds the list as it came.
const RAW_HEADER: &str = ":amqp";
const NO_PROPERTIES: &[u8] = &[0, 0];

/// Places in the list. All but the table, the delivery mode, the priority and the timestamp are short strings.
const TABLE: usize = 2;
const DELIVERY_MODE: usize = 3;
const PRIORITY: usize = 4;
const EXPIRATION: usize = 7;
const TIMESTAMP: usize = 9;
const USER_ID: usize = 11;
/// The properties that other protocols have too.
const SHARED: [(usize, &str); 3] = [(0, "content-type"), (5, "correlation-id"), (6, "reply-to")];

/// Each property that is there, without its length.
#[derive(Default)]
pub struct Properties<'a>([Option<&'a [u8]>; 14]);

impl<'a> Properties<'a> {
    fn parse(list: &'a [u8]) -> Option<Self> {
        let (mut rest, mut all) = (FieldReader(list), Self::default());
        let flags = u16::from_be_bytes(rest.array()?);
        for (place, property) in all.0.iter_mut().enumerate() {
            if flags & 0x8000 >> place != 0 {
                *property = Some(match place {
                    TABLE => (rest.long_string()).filter(|it| Value::new(b'F', it).is_sound()),
                    DELIVERY_MODE | PRIORITY => rest.take(1),
                    TIMESTAMP => rest.take(8),
                    _ => rest.short_string(),
                }?);
            }
        }
        (flags & 0b11 == 0 && rest.0.is_empty()).then_some(all)
    }

    /// Refuses what `user` may not publish, and what would be ignored.
    pub fn check(&self, user: &str) -> Result<(), Exception> {
        let refuse = |why: String| Err(PRECONDITION_FAILED.because(why));
        let text = String::from_utf8_lossy;
        if let Some(ttl) = self.0[EXPIRATION].filter(|it| queues::parse_ttl(it).is_none()) {
            let ttl = text(ttl);
            return refuse(format!(
                "invalid expiration {ttl:?}: give milliseconds, up to ten years"
            ));
        }
        if let Some(id) = self.0[USER_ID].filter(|it| *it != user.as_bytes()) {
            let id = text(id);
            return refuse(format!("user_id is {id:?}, but the login is {user:?}"));
        }
        let mut table = entries(self.0[TABLE].unwrap_or_default());
        match table.find(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
            Some((name, _)) => refuse(format!(
                "routing by the header {} is not supported",
                text(name)
            )),
            None => Ok(()),
        }
    }

    /// Those of a message from another protocol. What goes in the table is appended to `table`.
    fn of_plain(encoded: &'a [u8], table: &mut BytesMut) -> Self {
        let mut all = Self::default();
        for (name, value) in headers::plain(encoded) {
            let fits = value.len() <= 255 && str::from_utf8(value).is_ok();
            match SHARED.iter().find(|(_, shared)| *shared == name) {
                Some(&(place, _)) if fits && all.0[place].is_none() => all.0[place] = Some(value),
                _ => Value::string(value).put_as(name.as_bytes(), table),
            }
        }
        all
    }

    fn put(&self, out: &mut BytesMut) {
        let present =
            || (self.0.iter().enumerate()).filter_map(|(place, it)| Some((place, (*it)?)));
        out.put_u16(present().fold(0, |flags, (place, _)| flags | 0x8000 >> place));
        for (place, bytes) in present() {
            match place {
                TABLE => put_long_string(bytes, out),
                DELIVERY_MODE | PRIORITY | TIMESTAMP => out.extend_from_slice(bytes),
                _ => put_short_string(bytes, out),
            }
        }
    }
}

/// Appends the headers for a published property list. None: the list is malformed.
pub fn put_headers<'a>(list: &'a [u8], out: &mut BytesMut) -> Option<Properties<'a>> {
    if list == NO_PROPERTIES {
        return Some(Properties::default());
    }
    let all = Properties::parse(list)?;
    headers::put(RAW_HEADER, list, out);
    if let Some(ttl) = all.0[EXPIRATION] {
        headers::put(queues::TTL_HEADER, ttl, out);
    }
    for (place, name) in SHARED {
        if let Some(value) = all.0[place] {
            headers::put(name, value, out);
        }
    }
    for (name, value) in entries(all.0[TABLE].unwrap_or_default()) {
        if let Ok(name) = str::from_utf8(name)
            && (!name.starts_with(':') || name == RETAIN)
            && let Some(text) = value.text()
        {
            headers::put(name, &text, out);
        }
    }
    Some(all)
}

/// Appends the property list for a message's headers, which anybody may have written.
pub fn put_list(encoded: &[u8], out: &mut BytesMut) {
    let mut table = BytesMut::new();
    let raw = headers::find(encoded, RAW_HEADER).and_then(Properties::parse);
    if let Some(raw) = &raw
        && let Some(count) = headers::find(encoded, MISSED_HEADER)
    {
        let name = MISSED_HEADER.as_bytes();
        let others = entries(raw.0[TABLE].unwrap_or_default()).filter(|(other, _)| *other != name);
        for (name, value) in others.chain([(name, Value::string(count))]) {
            value.put_as(name, &mut table);
        }
    }
    let mut all = raw.unwrap_or_else(|| Properties::of_plain(encoded, &mut table));
    if let Some(deaths) = headers::find(encoded, queues::DEATHS_HEADER) {
        let made = table.split();
        let earlier = all.0[TABLE].filter(|_| made.is_empty()).unwrap_or(&made);
        table = with_deaths(earlier, &queues::deaths(deaths));
        // A dead letter's own time to live is spent.
        all.0[EXPIRATION] = None;
    }
    if !table.is_empty() {
        all.0[TABLE] = Some(&table);
    }
    all.put(out);
}

/// `earlier`, with this account of the deaths in place of any that the publisher sent.
fn with_deaths(earlier: &[u8], deaths: &[Death]) -> BytesMut {
    const OURS: [&[u8]; 2] = [b"x-first-death-", b"x-last-death-"];
    let mut table = BytesMut::new();
    for (name, value) in entries(earlier) {
        if name != b"x-death" && !OURS.iter().any(|prefix| name.starts_with(prefix)) {
            value.put_as(name, &mut table);
        }
    }
    let put_place = |prefix: &[u8], death: &Death, out: &mut BytesMut| {
        for (name, text) in [
            ("exchange", &death.exchange),
            ("queue", &death.queue),
            ("reason", &death.reason),
        ] {
            Value::string(text.as_bytes()).put_as(&[prefix, name.as_bytes()].concat(), out);
        }
    };
    let mut array = BytesMut::new();
    for death in deaths {
        let (mut keys, mut entry) = (BytesMut::new(), BytesMut::new());
        Value::string(&death.routing_key).put(&mut keys);
        Value::new(b'l', &death.count.to_be_bytes()).put_as(b"count", &mut entry);
        put_place(b"", death, &mut entry);
        if let Some(ttl) = &death.original_expiration {
            Value::string(ttl).put_as(b"original-expiration", &mut entry);
        }
        Value::new(b'A', &keys).put_as(b"routing-keys", &mut entry);
        Value::new(b'T', &death.unix_seconds.to_be_bytes()).put_as(b"time", &mut entry);
        Value::new(b'F', &entry).put(&mut array);
    }
    Value::new(b'A', &array).put_as(b"x-death", &mut table);
    for (prefix, death) in OURS.into_iter().zip([deaths.last(), deaths.first()]) {
        if let Some(death) = death {
            put_place(prefix, death, &mut table);
        }
    }
    table
}
