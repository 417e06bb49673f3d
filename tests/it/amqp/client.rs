//! A plain blocking AMQP client. It reads only when asked to, and sends no heartbeats.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
pub use amq_protocol::protocol::basic::AMQPProperties as Properties;
pub use amq_protocol::protocol::{AMQPClass, basic, channel, connection, queue};
pub use amq_protocol::types::{AMQPValue, FieldTable};

use crate::harness::{DEADLINE, Server};

/// A method, with defaults for the fields that are not given: `method!(Basic.basic.Get { no_ack: true })`.
macro_rules! method {
    ($class:ident . $module:ident . $name:ident { $($field:ident : $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        let fields = amq_protocol::protocol::$module::$name {
            $($field: $value,)*
            ..Default::default()
        };
        let method = amq_protocol::protocol::$module::AMQPMethod::$name(fields);
        amq_protocol::protocol::AMQPClass::$class(method)
    }};
}
pub(crate) use method;

/// The broker has closed the channel, or with `channel` 0 the connection.
#[derive(Debug, PartialEq)]
pub struct Closed {
    pub channel: u16,
    pub code: u16,
    pub text: String,
}

/// A message that was delivered, got or returned.
#[derive(Debug, Clone, Default)]
pub struct Letter {
    pub consumer: String,
    /// 0 if it was returned.
    pub tag: u64,
    pub redelivered: bool,
    pub exchange: String,
    pub key: String,
    pub properties: Properties,
    pub body: Vec<u8>,
}

impl Letter {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body of text")
    }
}

pub struct Amqp {
    stream: BufReader<TcpStream>,
    /// The one that methods are sent on.
    pub channel: u16,
    frame_max: usize,
    /// Deliveries and returns that were read on the way to a reply.
    pub letters: VecDeque<Letter>,
    pub heartbeats: usize,
}

impl Amqp {
    /// Connects, and sends nothing.
    #[track_caller]
    pub fn dial(address: &str) -> Self {
        let stream = TcpStream::connect(address).expect("the server listens");
        stream.set_nodelay(true).expect("TCP_NODELAY");
        stream.set_read_timeout(Some(DEADLINE)).expect("a timeout");
        stream.set_write_timeout(Some(DEADLINE)).expect("a timeout");
        Self {
            stream: BufReader::new(stream),
            channel: 0,
            frame_max: 131_072,
            letters: VecDeque::new(),
            heartbeats: 0,
        }
    }

    /// Connects without heartbeats, and opens channel 1.
    #[track_caller]
    pub fn connect(server: &Server) -> Self {
        Self::tuned(server, 131_072, 0)
    }

    #[track_caller]
    pub fn tuned(server: &Server, frame_max: u32, heartbeat: u16) -> Self {
        let mut client = Self::dial(&server.address());
        client.log_in("PLAIN", b"\0guest\0guest").unwrap();
        client.tune("/", frame_max, heartbeat).unwrap();
        client.open(1);
        client
    }

    #[track_caller]
    pub fn log_in(&mut self, mechanism: &str, response: &[u8]) -> Result<AMQPClass, Closed> {
        self.log_in_with(mechanism, response, false)
    }

    pub fn log_in_with(
        &mut self,
        mechanism: &str,
        response: &[u8],
        takes_blocks: bool,
    ) -> Result<AMQPClass, Closed> {
        self.write(b"AMQP\0\0\x09\x01");
        self.reply()?;
        let capabilities = table([
            ("consumer_cancel_notify", AMQPValue::Boolean(true)),
            ("connection.blocked", AMQPValue::Boolean(takes_blocks)),
        ]);
        self.call(method!(Connection.connection.StartOk {
            client_properties: table([("capabilities", AMQPValue::FieldTable(capabilities))]),
            mechanism: mechanism.into(),
            response: response.into(),
        }))
    }

    #[track_caller]
    pub fn tune(
        &mut self,
        host: &str,
        frame_max: u32,
        heartbeat: u16,
    ) -> Result<AMQPClass, Closed> {
        self.frame_max = frame_max as usize;
        self.send(
            method!(Connection.connection.TuneOk { frame_max: frame_max, heartbeat: heartbeat }),
        );
        self.call(method!(Connection.connection.Open { virtual_host: host.into() }))
    }

    /// Opens a channel, and uses it from now on.
    #[track_caller]
    pub fn open(&mut self, channel: u16) {
        self.channel = channel;
        assert_eq!(
            self.call(method!(Channel.channel.Open {})),
            Ok(method!(Channel.channel.OpenOk {}))
        );
    }

    #[track_caller]
    pub fn close(mut self) {
        self.channel = 0;
        let answer = self.call(method!(Connection.connection.Close {}));
        assert_eq!(answer, Ok(method!(Connection.connection.CloseOk {})));
    }

    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("the broker reads");
    }

    #[track_caller]
    pub fn send(&mut self, method: AMQPClass) {
        self.write(&encode(&AMQPFrame::Method(self.channel, method)));
    }

    #[track_caller]
    pub fn call(&mut self, method: AMQPClass) -> Result<AMQPClass, Closed> {
        self.send(method);
        self.reply()
    }

    /// The next frame that is no heartbeat, or None at the end of the stream.
    #[track_caller]
    pub fn frame(&mut self) -> Option<AMQPFrame> {
        loop {
            match self.any_frame()? {
                AMQPFrame::Heartbeat => self.heartbeats += 1,
                frame => return Some(frame),
            }
        }
    }

    #[track_caller]
    pub fn any_frame(&mut self) -> Option<AMQPFrame> {
        let mut bytes = vec![0; 7];
        match self.stream.read_exact(&mut bytes).map_err(|it| it.kind()) {
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            read => read.expect("a frame in time"),
        }
        let length = 8 + u32::from_be_bytes(bytes[3..].try_into().unwrap()) as usize;
        assert!(
            length <= self.frame_max.max(4096),
            "a frame of {length} bytes"
        );
        bytes.resize(length, 0);
        self.stream.read_exact(&mut bytes[7..]).expect("all of it");
        Some(parse_frame(&bytes[..]).expect("a valid frame").1)
    }

    /// The next method, with its content put in `letters`. A close is agreed to.
    #[track_caller]
    fn method(&mut self) -> Result<AMQPClass, Closed> {
        use basic::AMQPMethod::{Deliver, GetOk, Return};
        let (channel, method) = match self.frame() {
            Some(AMQPFrame::Method(channel, method)) => (channel, method),
            other => panic!("expected a method, got {other:?}"),
        };
        let mut closed = |code, text: &str, agreement| {
            // The broker may have gone already.
            let _ =
                (self.stream.get_mut()).write_all(&encode(&AMQPFrame::Method(channel, agreement)));
            Err(Closed {
                channel,
                code,
                text: text.into(),
            })
        };
        let (consumer, tag, redelivered, exchange, key) = match &method {
            AMQPClass::Connection(connection::AMQPMethod::Close(it)) => {
                return closed(
                    it.reply_code,
                    it.reply_text.as_str(),
                    method!(Connection.connection.CloseOk {}),
                );
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(it)) => {
                return closed(
                    it.reply_code,
                    it.reply_text.as_str(),
                    method!(Channel.channel.CloseOk {}),
                );
            }
            AMQPClass::Basic(Deliver(it)) => (
                it.consumer_tag.as_str(),
                it.delivery_tag,
                it.redelivered,
                &it.exchange,
                &it.routing_key,
            ),
            AMQPClass::Basic(GetOk(it)) => (
                "",
                it.delivery_tag,
                it.redelivered,
                &it.exchange,
                &it.routing_key,
            ),
            AMQPClass::Basic(Return(it)) => ("", 0, false, &it.exchange, &it.routing_key),
            _ => return Ok(method),
        };
        let Some(AMQPFrame::Header(_, header)) = self.frame() else {
            panic!("expected a content header");
        };
        let mut body = Vec::new();
        while (body.len() as u64) < header.body_size {
            let Some(AMQPFrame::Body(_, part)) = self.frame() else {
                panic!("expected a content body");
            };
            body.extend(part);
        }
        self.letters.push_back(Letter {
            consumer: consumer.into(),
            tag,
            redelivered,
            exchange: exchange.to_string(),
            key: key.to_string(),
            properties: header.properties,
            body,
        });
        Ok(method)
    }

    /// The next method that is not a delivery or a return.
    #[track_caller]
    pub fn reply(&mut self) -> Result<AMQPClass, Closed> {
        loop {
            match self.method()? {
                AMQPClass::Basic(basic::AMQPMethod::Deliver(_) | basic::AMQPMethod::Return(_)) => {}
                method => return Ok(method),
            }
        }
    }

    /// The next delivery or return.
    #[track_caller]
    pub fn letter(&mut self) -> Letter {
        if self.letters.is_empty() {
            let method = self.method();
            assert!(
                !self.letters.is_empty(),
                "expected a message, got {method:?}"
            );
        }
        self.letters.pop_front().unwrap()
    }

    /// The frames of a publish, to be written.
    pub fn publication(&self, publish: AMQPClass, properties: &Properties, body: &[u8]) -> Vec<u8> {
        let header = AMQPContentHeader {
            class_id: 60,
            body_size: body.len() as u64,
            properties: properties.clone(),
        };
        let mut bytes = encode(&AMQPFrame::Method(self.channel, publish));
        bytes.extend(encode(&AMQPFrame::Header(self.channel, header)));
        for part in body.chunks(self.frame_max - 8) {
            bytes.extend(raw_frame(3, self.channel, part));
        }
        bytes
    }
}

pub fn encode(frame: &AMQPFrame) -> Vec<u8> {
    let written = gen_frame(frame)(Vec::new().into());
    written.expect("a valid frame").write
}

pub fn raw_frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [
        &[kind][..],
        &channel.to_be_bytes(),
        &length,
        payload,
        &[0xce],
    ]
    .concat()
}

pub fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}
