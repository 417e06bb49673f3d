//! A connection from its first bytes to `connection.open`.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{AMQPMethod, StartOk};
use amq_protocol::types::{AMQPValue, FieldTable};
use bytes::Bytes;
use tokio::io::AsyncReadExt;
use trefoil_adapter::access::Access;
use trefoil_adapter::model::{Principal, Refusal};
use trefoil_adapter::queues::VirtualHost;
use trefoil_adapter::{Arrival, BoxStream, InboundBudget, Reader, Writer};

use super::exception::{ACCESS_REFUSED, COMMAND_INVALID, Exception, NOT_ALLOWED, UNEXPECTED_FRAME};
use super::fields::entries;
use super::frame::{self, Frame, method, put_method};

const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
const CHANNEL_MAX: u16 = 2047;
const FRAME_MIN: u32 = 4096;
pub const FRAME_MAX: u32 = 128 * 1024;
const HEARTBEAT_SECONDS: u16 = 60;
const MAX_NAME_CHARS: usize = 64;
const CANCEL_NOTIFY: &str = "consumer_cancel_notify";
const BLOCKED: &str = "connection.blocked";

/// What the two sides have agreed on.
pub struct Negotiated {
    pub principal: Principal,
    pub host: VirtualHost,
    /// For the log: its user, and the name that it has given its connection.
    pub name: String,
    pub connection_name: Option<Arc<str>>,
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat: Option<Duration>,
    /// Whether the client understands `basic.cancel` from the server.
    pub takes_cancels: bool,
    /// Likewise `connection.blocked`.
    pub takes_blocks: bool,
    /// Whether its `basic.qos` is meant for the consumers that it has already. Celery takes that
    /// for granted at any server that is not called RabbitMQ, and stalls otherwise.
    pub revises_prefetch: bool,
}

/// How a connection ends.
pub enum HangUp {
    /// After what is in the writer.
    Quiet,
    Exception(Exception),
}

impl From<Exception> for HangUp {
    fn from(exception: Exception) -> Self {
        Self::Exception(exception)
    }
}

/// A stream, with what has been read from it and what is to be written.
pub struct Framed {
    pub stream: BoxStream,
    pub reader: Reader,
    pub writer: Writer,
    /// For unfinished frames before and after the open connection.
    pub budget: Option<Arc<InboundBudget>>,
}

impl Framed {
    pub fn new(stream: BoxStream) -> Self {
        Self {
            stream,
            reader: Reader::default(),
            writer: Writer::default(),
            budget: None,
        }
    }

    /// Leaves `connection.open-ok` to the caller. Only one who will refuse anyway gives no `check`.
    pub async fn shake_hands(
        &mut self,
        check: Option<(&Access, &Arrival)>,
    ) -> Result<Negotiated, HangUp> {
        let mut header = [0; 8];
        (self.stream.read_exact(&mut header).await).map_err(|_| HangUp::Quiet)?;
        // The second is what old clients of 0-9-1 send.
        if ![PROTOCOL_HEADER, b"AMQP\x01\x01\0\x09"].contains(&&header) {
            self.writer.tail().extend_from_slice(PROTOCOL_HEADER);
            return Err(HangUp::Quiet);
        }
        self.send(method!(Connection.connection.Start {
                    version_major: 0,
                    version_minor: 9,
                    server_properties: server_properties(),
                    mechanisms: match check.is_some_and(|(_, it)| it.certificate.is_some()) {
            true => "PLAIN AMQPLAIN EXTERNAL".into(),
            false => "PLAIN AMQPLAIN".into(),
        },
                    locales: "en_US".into(),
                }));
        let AMQPMethod::StartOk(start) = self.receive().await? else {
            return Err(expected("start-ok"));
        };
        let principal = log_in(&start, check).await?;
        let takes_cancels = has_capability(&start, CANCEL_NOTIFY);
        let takes_blocks = has_capability(&start, BLOCKED);
        let product = start
            .client_properties
            .inner()
            .get("product")
            .and_then(AMQPValue::as_long_string);
        let revises_prefetch = product.is_some_and(|it| it.as_bytes() == b"py-amqp");
        let own = start
            .client_properties
            .inner()
            .get("connection_name")
            .and_then(AMQPValue::as_long_string);
        let connection_name = own.map(|it| Arc::from(Refusal::excerpt(it.as_bytes())));
        let own = connection_name.as_ref().map(|it| format!(" ({it})"));
        drop(start);

        self.send(method!(Connection.connection.Tune {
            channel_max: CHANNEL_MAX,
            frame_max: FRAME_MAX,
            heartbeat: HEARTBEAT_SECONDS,
        }));
        let AMQPMethod::TuneOk(tune) = self.receive().await? else {
            return Err(expected("tune-ok"));
        };
        let asked = tune.channel_max.into();
        let channel_max = agree("channel_max", asked, 1, CHANNEL_MAX.into())?;
        let frame_max = agree("frame_max", tune.frame_max, FRAME_MIN, FRAME_MAX)?;

        let AMQPMethod::Open(open) = self.receive().await? else {
            return Err(expected("open"));
        };
        let name = open.virtual_host.as_str();
        let host = VirtualHost::named(name);
        if !principal.may_enter(host.prefix()) {
            let why = format!(
                "access to vhost {name:?} refused for user {:?}, who has no right below {:?}",
                principal.name,
                host.prefix()
            );
            return Err(NOT_ALLOWED.because(why).during((10, 40)).into());
        }
        Ok(Negotiated {
            name: format!("{}{}", principal.name, own.unwrap_or_default()),
            principal,
            connection_name,
            host,
            takes_blocks,
            revises_prefetch,
            channel_max: channel_max as u16,
            frame_max: frame_max as usize,
            heartbeat: (tune.heartbeat > 0).then(|| Duration::from_secs(tune.heartbeat.into())),
            takes_cancels,
        })
    }

    fn send(&mut self, method: AMQPClass) {
        put_method(0, method, self.writer.tail());
    }

    async fn read_frame(&mut self) -> Result<Option<Bytes>, Exception> {
        let measure = |input: &[u8]| frame::measure(input, FRAME_MAX as usize);
        let share = self.budget.as_ref().map(InboundBudget::share);
        self.reader.frame(&mut self.stream, share, measure).await
    }

    async fn receive(&mut self) -> Result<AMQPMethod, HangUp> {
        (self.writer.drain(&mut self.stream).await).map_err(|_| HangUp::Quiet)?;
        loop {
            let bytes = self.read_frame().await?;
            let frame = bytes.as_deref().and_then(|mut it| Frame::take(&mut it));
            let frame = frame.ok_or(HangUp::Quiet)?;
            let method = match (frame.kind, frame.channel) {
                (frame::HEARTBEAT, 0) => continue,
                (frame::METHOD, 0) => Some(frame.parse_method()?),
                _ => None,
            };
            return match method {
                Some(AMQPClass::Connection(AMQPMethod::Close(_))) => {
                    self.send(method!(Connection.connection.CloseOk {}));
                    Err(HangUp::Quiet)
                }
                Some(AMQPClass::Connection(method)) => Ok(method),
                _ => Err((UNEXPECTED_FRAME.because("the connection is not open yet")).into()),
            };
        }
    }

    /// Skips what the client sends until it agrees to close.
    pub async fn await_close_ok(&mut self) {
        while let Ok(Some(bytes)) = self.read_frame().await {
            match Frame::take(&mut &bytes[..]).map(|frame| frame.method_id()) {
                Some(frame::CONNECTION_CLOSE_OK) => return,
                Some(frame::CONNECTION_CLOSE) => {
                    return self.send(method!(Connection.connection.CloseOk {}));
                }
                _ => {}
            }
        }
    }
}

fn expected(method: &str) -> HangUp {
    (COMMAND_INVALID.because(format_args!("expected connection.{method}"))).into()
}

/// A client that names no limit gets ours.
fn agree(what: &str, wish: u32, least: u32, most: u32) -> Result<u32, Exception> {
    match wish {
        0 => Ok(most),
        _ if (least..=most).contains(&wish) => Ok(wish),
        _ => {
            let why = format!("{what} is {wish}, and must be from {least} to {most}");
            Err(NOT_ALLOWED.because(why).during((10, 31)))
        }
    }
}

fn server_properties() -> FieldTable {
    let mut capabilities = FieldTable::default();
    for name in [
        "authentication_failure_close",
        "basic.nack",
        BLOCKED,
        CANCEL_NOTIFY,
        "consumer_priorities",
        "direct_reply_to",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    ] {
        capabilities.insert(name.into(), AMQPValue::Boolean(true));
    }
    let mut all = FieldTable::default();
    all.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    for (name, text) in [
        ("product", "Trefoil"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("platform", "Rust"),
    ] {
        all.insert(name.into(), AMQPValue::LongString(text.into()));
    }
    all
}

fn has_capability(start: &StartOk, name: &str) -> bool {
    matches!(
        start.client_properties.inner().get("capabilities"),
        Some(AMQPValue::FieldTable(all)) if all.inner().get(name) == Some(&AMQPValue::Boolean(true))
    )
}

async fn log_in(
    start: &StartOk,
    check: Option<(&Access, &Arrival)>,
) -> Result<Principal, Exception> {
    let (mechanism, response) = (start.mechanism.as_str(), start.response.as_bytes());
    let field = |wanted: &[u8]| entries(response).find(|(name, _)| *name == wanted);
    let mut parts = response.splitn(3, |&byte| byte == 0);
    let [user, password] = match mechanism {
        "PLAIN" => [parts.nth(1), parts.next()],
        "AMQPLAIN" => [field(b"LOGIN"), field(b"PASSWORD")].map(|it| Some(it?.1.bytes)),
        "EXTERNAL" if check.is_some_and(|(_, it)| it.certificate.is_some()) => {
            [Some(&[][..]), None]
        }
        _ => [None, None],
    };
    let user = user.ok_or_else(|| {
        let why = format!("this {mechanism:?} login is not well-formed PLAIN or AMQPLAIN");
        ACCESS_REFUSED.because(why).during((10, 11))
    })?;
    let user = String::from_utf8_lossy(user);
    let printable = user.chars().filter(|it| !it.is_control());
    let name: String = printable.take(MAX_NAME_CHARS).collect();
    let label = if name.is_empty() { "amqp" } else { &name };
    let Some((access, arrival)) = check else {
        return Ok(Principal::trusted(label));
    };
    let login = arrival.login(label, &user, password.unwrap_or_default());
    (access.log_in(login).await).map_err(|refusal| Exception::from(refusal).during((10, 11)))
}
