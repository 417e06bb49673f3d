//! A broker that a test plays by hand over an in-process stream, to time faults exactly.

use std::{fmt, io, time::Duration};

use bytes::{Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use trefoil_client::{Client, Connecting, Connector, Endpoint, Events, Options, Stream};
use trefoil_proto::bus::{self, CommandType, ErrorCode};
use trefoil_proto::frame;

pub use bus::{request::Payload as Ask, response::Payload as Answer};

use crate::client_support::soon;

struct Dial(mpsc::UnboundedSender<DuplexStream>);

impl Connector for Dial {
    fn connect(&self) -> Connecting<'_> {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        let sent = self.0.send(theirs);
        Box::pin(async {
            sent.map_err(|_| io::ErrorKind::ConnectionRefused)?;
            Ok(Box::new(ours) as Box<dyn Stream>)
        })
    }
}

impl fmt::Display for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("script")
    }
}

/// Where the client's connections arrive. Dropped, it refuses them.
pub struct Listener(mpsc::UnboundedReceiver<DuplexStream>);

impl Listener {
    pub async fn accept(&mut self) -> Peer {
        let mut peer = Peer {
            stream: soon(self.0.recv()).await.unwrap(),
            input: BytesMut::new(),
            handshake: Default::default(),
        };
        let Some((_, Ask::Handshake(handshake))) = peer.any().await else {
            panic!("the first frame is no Handshake");
        };
        peer.handshake = handshake;
        let shakehand = bus::Shakehand {
            client_id: Some(1),
            max_data_bytes: 1000,
            ..Default::default()
        };
        peer.send(0, Answer::Shakehand(shakehand)).await;
        peer
    }
}

/// Options with no timeout, since a script sends no heartbeats.
pub fn options() -> Options {
    Options::new("alice").timeout(Duration::ZERO)
}

pub async fn start(options: Options) -> (Client, Events, Peer, Listener) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let mut listener = Listener(receiver);
    let connect = options.endpoint(Endpoint::new(Dial(sender))).connect();
    let (connected, peer) = tokio::join!(connect, listener.accept());
    let (client, events) = connected.unwrap();
    (client, events, peer, listener)
}

/// The broker's end of one connection.
pub struct Peer {
    stream: DuplexStream,
    input: BytesMut,
    pub handshake: bus::Handshake,
}

impl Peer {
    /// The next request; `None` once the client has closed.
    pub async fn any(&mut self) -> Option<(u64, Ask)> {
        loop {
            if let Some(body) = frame::take(&mut self.input, usize::MAX).unwrap() {
                let request = bus::Request::decode(body).unwrap();
                return Some((request.id, request.payload.unwrap()));
            }
            if soon(self.stream.read_buf(&mut self.input)).await.unwrap() == 0 {
                return None;
            }
        }
    }

    /// The next request that is no ping. Pings are answered.
    pub async fn next(&mut self) -> (u64, Ask) {
        loop {
            match self.any().await.expect("the client has closed") {
                (id, Ask::Ping(_)) => self.ack(id).await,
                request => return request,
            }
        }
    }

    /// Waits for a ping, and returns its id.
    pub async fn ping(&mut self) -> u64 {
        match self.any().await {
            Some((id, Ask::Ping(_))) => id,
            other => panic!("expected a ping, got {other:?}"),
        }
    }

    /// Waits for a publish, and returns its id and data.
    pub async fn published(&mut self) -> (u64, Bytes) {
        match self.next().await {
            (id, Ask::Data(message)) => (id, message.data),
            other => panic!("expected a publish, got {other:?}"),
        }
    }

    /// Waits for a command of this kind, and returns its id and its topic.
    pub async fn command(&mut self, kind: CommandType) -> (u64, bus::Topic) {
        match self.next().await {
            (id, Ask::Command(command)) if command.cmd() == kind => {
                let topic = command.topics.and_then(|mut topics| topics.topics.pop());
                (id, topic.unwrap_or_default())
            }
            other => panic!("expected {kind:?}, got {other:?}"),
        }
    }

    /// Answers a command of this kind with its own topic, owned by 7. Returns the topic as asked.
    pub async fn grant(&mut self, kind: CommandType) -> bus::Topic {
        let (id, asked) = self.command(kind).await;
        let mut topic = asked.clone();
        topic.owner = 7;
        self.topics(id, vec![topic], false).await;
        asked
    }

    /// Refuses a command of this kind.
    pub async fn deny(&mut self, kind: CommandType, code: ErrorCode) {
        let (id, _) = self.command(kind).await;
        self.error(id, code).await;
    }

    pub async fn ack(&mut self, id: u64) {
        self.send(id, Answer::Ack(bus::Ack::default())).await;
    }

    pub async fn topics(&mut self, id: u64, topics: Vec<bus::Topic>, more: bool) {
        let page = bus::Topics { topics, more };
        self.send(id, Answer::Topics(page)).await;
    }

    pub async fn error(&mut self, id: u64, code: ErrorCode) {
        let error = bus::Error {
            code: code.into(),
            description: "no".to_owned(),
        };
        self.send(id, Answer::Err(error)).await;
    }

    pub async fn deliver(&mut self, topic: bus::Topic, data: Bytes) {
        let message = bus::SubData {
            topic: Some(topic),
            data,
            ..Default::default()
        };
        self.send(0, Answer::Data(message)).await;
    }

    pub async fn send(&mut self, id: u64, payload: Answer) {
        let mut out = BytesMut::new();
        let payload = Some(payload);
        let seq = 0;
        frame::put(&bus::Response { id, payload, seq }, &mut out);
        self.write(&out).await;
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        soon(self.stream.write_all(bytes)).await.unwrap();
    }
}
