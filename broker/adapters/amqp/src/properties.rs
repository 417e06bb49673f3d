//! A message's property list, and the headers that stand for it in the broker.

use bytes::{BufMut, BytesMut};
use trefoil_adapter::headers;
use trefoil_adapter::model::{MISSED_HEADER, MORE_KEYS_HEADER};
use trefoil_adapter::queues::{self, Death};
use trefoil_adapter::retained::RETAIN;

use super::exception::{Exception, FRAME_ERROR, PRECONDITION_FAILED};
use super::fields::{FieldReader, Value, entries, put_long_string, put_short_string};

/// The header that holds the list as it came.
const RAW_HEADER: &str = ":amqp";
const NO_PROPERTIES: &[u8] = &[0, 0];

/// Places in the list. All but the table, the delivery mode, the priority and the timestamp are short strings.
const TABLE: usize = 2;
const DELIVERY_MODE: usize = 3;
const PRIORITY: usize = 4;
const REPLY_TO: usize = 6;
const EXPIRATION: usize = 7;
const TIMESTAMP: usize = 9;
const USER_ID: usize = 11;
/// The properties that other protocols have too.
const SHARED: [(usize, &str); 3] = [
    (0, "content-type"),
    (5, "correlation-id"),
    (REPLY_TO, "reply-to"),
];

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

    /// Refuses what `user` may not publish.
    fn check(&self, user: &str) -> Result<(), Exception> {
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
        Ok(())
    }

    fn table(&self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + use<'a> {
        entries(self.0[TABLE].unwrap_or_default())
    }

    /// Appends a header for each routing key in `CC` and `BCC`.
    fn put_more_keys(&self, out: &mut BytesMut) -> Result<(), Exception> {
        for (name, value) in self
            .table()
            .filter(|(name, _)| matches!(*name, b"CC" | b"BCC"))
        {
            if value.kind != b'A' {
                let name = String::from_utf8_lossy(name);
                return Err(PRECONDITION_FAILED.because(format_args!(
                    "the header {name} must be an array of routing keys"
                )));
            }
            let mut rest = FieldReader(value.bytes);
            let keys = std::iter::from_fn(|| rest.value()).filter(|it| it.kind == b'S');
            keys.for_each(|key| headers::put(MORE_KEYS_HEADER, key.bytes, out));
        }
        Ok(())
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

/// Checks the property list that `user` has published, and appends the headers for it as consumers
/// are to see it: without `BCC`, and with the true address for direct replies.
pub fn put_published<'r>(
    list: &[u8],
    user: &str,
    reply_address: impl FnOnce() -> Option<&'r str>,
    out: &mut BytesMut,
) -> Result<(), Exception> {
    let start = out.len();
    let malformed =
        || FRAME_ERROR.because("a message's properties are malformed or nested too deep");
    let given = put_headers(list, out).ok_or_else(malformed)?;
    given.check(user)?;
    let (mut revised, mut table) = (Properties(given.0), BytesMut::new());
    if given.0[REPLY_TO] == Some(queues::REPLY_TO.as_bytes()) {
        let missing = || PRECONDITION_FAILED.because("fast reply consumer does not exist");
        revised.0[REPLY_TO] = Some(reply_address().ok_or_else(missing)?.as_bytes());
    }
    let has_more_keys = given
        .table()
        .any(|(name, _)| matches!(name, b"CC" | b"BCC"));
    if has_more_keys {
        given
            .table()
            .filter(|(name, _)| *name != b"BCC")
            .for_each(|(name, value)| value.put_as(name, &mut table));
        revised.0[TABLE] = Some(&table);
    }
    if has_more_keys || revised.0[REPLY_TO] != given.0[REPLY_TO] {
        let mut list = BytesMut::new();
        revised.put(&mut list);
        out.truncate(start);
        put_headers(&list, out).ok_or_else(malformed)?;
        given.put_more_keys(out)?;
    }
    Ok(())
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
    if let Some(&[priority @ (1..)]) = all.0[PRIORITY] {
        headers::put(
            queues::PRIORITY_HEADER,
            priority.to_string().as_bytes(),
            out,
        );
    }
    for (place, name) in SHARED {
        if let Some(value) = all.0[place] {
            headers::put(name, value, out);
        }
    }
    for (name, value) in all.table() {
        if let Ok(name) = str::from_utf8(name)
            && (!name.starts_with(':') || name == RETAIN)
            && let Some(text) = value.text()
        {
            headers::put(name, &text, out);
        }
    }
    Some(all)
}

/// Appends the property list for a message's headers, which anybody may have written. It has come
/// back to its queue `returns` times.
pub fn put_list(encoded: &[u8], returns: u32, out: &mut BytesMut) {
    let (mut raw, mut missed, mut waited, mut deaths) = (None, None, None, None);
    for (name, value) in headers::iter(encoded) {
        match name {
            RAW_HEADER => raw = raw.or(Some(value)),
            MISSED_HEADER => missed = missed.or(Some(value)),
            queues::WAITED_HEADER => waited = queues::parse_ttl(value),
            queues::DEATHS_HEADER => deaths = deaths.or(Some(value)),
            _ => {}
        }
    }
    let mut table = BytesMut::new();
    let mut all = raw
        .and_then(Properties::parse)
        .unwrap_or_else(|| Properties::of_plain(encoded, &mut table));
    let given = all.0[TABLE].unwrap_or_default();
    let mut set = |name: &str, value: Value| {
        let made = table.split();
        let others = entries(if made.is_empty() { given } else { &made })
            .filter(|(other, _)| *other != name.as_bytes());
        others.for_each(|(name, value)| value.put_as(name, &mut table));
        value.put_as(name.as_bytes(), &mut table);
    };
    if let Some(count) = missed {
        set(MISSED_HEADER, Value::string(count));
    }
    if let Some(time) = waited {
        // As RabbitMQ's plugin does, so that a message which is passed on does not wait again.
        set(
            queues::ASKED_HEADER,
            Value::new(b'l', &(-(time.as_millis() as i64)).to_be_bytes()),
        );
    }
    if returns > 0 {
        set(
            "x-delivery-count",
            Value::new(b'l', &u64::from(returns).to_be_bytes()),
        );
    }
    if let Some(deaths) = deaths {
        let made = table.split();
        table = with_deaths(
            if made.is_empty() { given } else { &made },
            &queues::deaths(deaths),
        );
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
