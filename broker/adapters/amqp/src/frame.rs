//! Frames. Those that come with every message are read in place, and the library has the others.
//!
//! ```text
//! frame = kind:u8 channel:u16 length:u32 payload 0xCE
//! ```

use amq_protocol::frame::{AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::AMQPClass;
use bytes::{BufMut, BytesMut};
use trefoil_adapter::queues::Verdict;

use super::exception::{Exception, FRAME_ERROR, MethodId, SYNTAX_ERROR};
use super::fields::{FieldReader, put_short_string};

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const END: u8 = 0xce;
pub const HEAD_BYTES: usize = 7;
pub const OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The library makes a tree of a method's tables, which this keeps small. It limits their nesting.
const MAX_METHOD_BYTES: usize = 32 * 1024;

pub const CONNECTION_CLOSE: MethodId = (10, 50);
pub const CONNECTION_CLOSE_OK: MethodId = (10, 51);
pub const CHANNEL_OPEN: MethodId = (20, 10);
pub const CHANNEL_CLOSE: MethodId = (20, 40);
pub const CHANNEL_CLOSE_OK: MethodId = (20, 41);
pub const QOS: MethodId = (60, 10);
pub const PUBLISH: MethodId = (60, 40);
pub const RETURN: MethodId = (60, 50);
pub const DELIVER: MethodId = (60, 60);
pub const GET: MethodId = (60, 70);
pub const GET_OK: MethodId = (60, 71);
pub const ACK: MethodId = (60, 80);
pub const REJECT: MethodId = (60, 90);
pub const NACK: MethodId = (60, 120);

/// The length of the frame that `input` starts with, as soon as its head tells it.
#[inline(always)]
pub fn measure(input: &[u8], frame_max: usize) -> Result<Option<usize>, Exception> {
    let Some(&[kind, _, _, length @ ..]) = input.first_chunk::<HEAD_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(length) as usize;
    // Some clients leave the overhead out of their count, which RabbitMQ allows.
    let limit = match kind {
        METHOD => frame_max.min(MAX_METHOD_BYTES),
        HEADER | BODY => frame_max,
        HEARTBEAT => 0,
        _ => return Err(malformed(format_args!("there is no frame type {kind}"))),
    };
    if length > limit {
        return Err(malformed(format_args!(
            "a frame of type {kind} has {length} bytes, which is over the limit of {limit}"
        )));
    }
    match input.get(HEAD_BYTES + length) {
        None | Some(&END) => Ok(Some(length + OVERHEAD_BYTES)),
        Some(_) => Err(malformed(format_args!("a frame does not end with 0xCE"))),
    }
}

#[cold]
fn malformed(why: std::fmt::Arguments) -> Exception {
    FRAME_ERROR.because(why)
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub kind: u8,
    pub channel: u16,
    pub payload: &'a [u8],
    pub whole: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Takes the first of some frames that have been measured.
    #[inline(always)]
    pub fn take(frames: &mut &'a [u8]) -> Option<Self> {
        let &[kind, high, low, length @ ..] = frames.first_chunk::<HEAD_BYTES>()?;
        let length = u32::from_be_bytes(length) as usize;
        let whole = frames.split_off(..length.checked_add(OVERHEAD_BYTES)?)?;
        Some(Self {
            kind,
            channel: u16::from_be_bytes([high, low]),
            payload: whole.get(HEAD_BYTES..HEAD_BYTES + length)?,
            whole,
        })
    }

    /// Which method this is, and its arguments.
    #[inline(always)]
    pub fn method(&self) -> Option<(MethodId, FieldReader<'a>)> {
        let mut rest = FieldReader(self.payload);
        let class = u16::from_be_bytes(rest.array()?);
        let method = u16::from_be_bytes(rest.array()?);
        (self.kind == METHOD).then_some(((class, method), rest))
    }

    /// Zeros for what is no method.
    pub fn method_id(&self) -> MethodId {
        self.method().map_or((0, 0), |(id, _)| id)
    }

    pub fn parse_method(&self) -> Result<AMQPClass, Exception> {
        match parse_frame(self.whole) {
            Ok((_, AMQPFrame::Method(_, method))) => Ok(method),
            _ => Err(self.unreadable()),
        }
    }

    pub fn unreadable(&self) -> Exception {
        let (class, method) = self.method_id();
        SYNTAX_ERROR.because(format_args!(
            "method {method} of class {class} is unknown, malformed or nested too deep"
        ))
    }

    /// The body's size and the unchecked property list, if this is the header of a message.
    #[inline(always)]
    pub fn content_header(&self) -> Option<(u64, &'a [u8])> {
        let mut rest = FieldReader(self.payload);
        let (HEADER, [0, 60, _, _]) = (self.kind, rest.array()?) else {
            return None;
        };
        Some((u64::from_be_bytes(rest.array()?), rest.0))
    }
}

/// The arguments of `basic.publish`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Publish<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
    pub immediate: bool,
}

impl<'a> Publish<'a> {
    #[inline(always)]
    pub fn parse(frame: &Frame<'a>) -> Option<Self> {
        let (PUBLISH, mut rest) = frame.method()? else {
            return None;
        };
        let _ticket = rest.take(2)?;
        let (exchange, routing_key) = (rest.short_string()?, rest.short_string()?);
        let &[flags] = rest.0 else { return None };
        Some(Self {
            exchange,
            routing_key,
            mandatory: flags & 1 != 0,
            immediate: flags & 2 != 0,
        })
    }
}

/// `basic.ack`, `basic.nack` or `basic.reject` from a consumer.
#[derive(Clone, Copy)]
pub struct Settle {
    pub tag: u64,
    pub multiple: bool,
    pub verdict: Verdict,
}

impl Settle {
    #[inline]
    pub fn parse(frame: &Frame) -> Option<Self> {
        let (method, mut rest) = frame.method()?;
        let tag = u64::from_be_bytes(rest.array()?);
        let &[flags] = rest.0 else { return None };
        let (first, second) = (flags & 1 != 0, flags & 2 != 0);
        let refusal = |requeue| match requeue {
            true => Verdict::Requeue,
            false => Verdict::Reject,
        };
        let (multiple, verdict) = match method {
            ACK => (first, Verdict::Ack),
            NACK => (first, refusal(second)),
            REJECT => (false, refusal(first)),
            _ => return None,
        };
        Some(Self {
            tag,
            multiple,
            verdict,
        })
    }
}

#[inline(always)]
pub fn head(kind: u8, channel: u16, length: usize) -> [u8; HEAD_BYTES] {
    let ([high, low], [a, b, c, d]) = (channel.to_be_bytes(), (length as u32).to_be_bytes());
    [kind, high, low, a, b, c, d]
}

/// Appends a frame whose payload `write` appends.
pub fn put_frame(kind: u8, channel: u16, out: &mut BytesMut, write: impl FnOnce(&mut BytesMut)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD_BYTES]);
    write(out);
    let length = out.len() - start - HEAD_BYTES;
    out[start..][..HEAD_BYTES].copy_from_slice(&head(kind, channel, length));
    out.put_u8(END);
}

/// Appends a method whose arguments `write` appends.
pub fn put_arguments(
    channel: u16,
    (class, method): MethodId,
    out: &mut BytesMut,
    write: impl FnOnce(&mut BytesMut),
) {
    put_frame(METHOD, channel, out, |out| {
        out.put_u16(class);
        out.put_u16(method);
        write(out);
    });
}

pub fn put_method(channel: u16, method: AMQPClass, out: &mut BytesMut) {
    match gen_frame(&AMQPFrame::Method(channel, method))(Vec::new().into()) {
        Ok(written) => out.extend_from_slice(&written.write),
        Err(error) => tracing::error!("an AMQP method cannot be encoded: {error}"),
    }
}

/// Writes `channel.close`, or for channel 0 `connection.close`.
pub fn put_close(channel: u16, exception: &Exception, out: &mut BytesMut) {
    let method = if channel == 0 {
        CONNECTION_CLOSE
    } else {
        CHANNEL_CLOSE
    };
    put_arguments(channel, method, out, |out| {
        out.put_u16(exception.code.0);
        put_short_string(exception.text.replace('\0', "").as_bytes(), out);
        out.put_u16(exception.method.0);
        out.put_u16(exception.method.1);
    });
}

/// Wraps one of the library's methods in its class.
macro_rules! method {
    ($class:ident . $module:ident . $name:ident $($fields:tt)?) => {
        amq_protocol::protocol::AMQPClass::$class(
            amq_protocol::protocol::$module::AMQPMethod::$name(
                amq_protocol::protocol::$module::$name $($fields)?,
            ),
        )
    };
}
pub(super) use method;
