//! A plain blocking client that knows only `bus.proto`, and shares no code with the client library.

use std::collections::VecDeque;
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use bytes::Bytes;
use prost::Message;
use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::{
    Command, CommandType, Error, Handshake, Notice, Ping, Response, Shakehand, SubData, Topic,
};

use super::{DEADLINE, wire};

/// One TCP connection. It reads only when asked to, and sends no heartbeats.
pub struct RawClient {
    stream: BufReader<TcpStream>,
    last_id: u64,
    /// Frames that were read on the way to another.
    held: VecDeque<Response>,
}

impl RawClient {
    /// Connects, and sends nothing.
    #[track_caller]
    pub fn dial(address: &str) -> Self {
        let stream = TcpStream::connect(address).expect("the server listens");
        stream.set_nodelay(true).expect("TCP_NODELAY");
        stream.set_read_timeout(Some(DEADLINE)).expect("a timeout");
        stream.set_write_timeout(Some(DEADLINE)).expect("a timeout");
        Self {
            stream: BufReader::new(stream),
            last_id: 0,
            held: VecDeque::new(),
        }
    }

    /// Connects and is accepted under `name`.
    #[track_caller]
    pub fn connect(address: &str, name: &str) -> Self {
        Self::connect_with(address, wire::handshake(name))
    }

    /// Connects and is accepted with this Handshake.
    #[track_caller]
    pub fn connect_with(address: &str, handshake: Handshake) -> Self {
        let mut client = Self::dial(address);
        assert_eq!(client.shake(handshake).error, None);
        client
    }

    /// Sends a Handshake and returns its answer.
    #[track_caller]
    pub fn shake(&mut self, handshake: Handshake) -> Shakehand {
        match self.call(Ask::Handshake(handshake)) {
            Answer::Shakehand(shakehand) => shakehand,
            other => panic!("expected a Shakehand, got {other:?}"),
        }
    }

    /// The socket.
    pub fn socket(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    /// Writes exactly these bytes.
    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("the server reads");
    }

    /// Sends a request under a new id, which it returns.
    #[track_caller]
    pub fn send(&mut self, payload: Ask) -> u64 {
        self.last_id += 1;
        self.write(&wire::request(self.last_id, payload));
        self.last_id
    }

    /// Sends a request and waits for the first frame of its reply.
    #[track_caller]
    pub fn call(&mut self, payload: Ask) -> Answer {
        let id = self.send(payload);
        self.reply(id)
    }

    /// Waits for the next frame with this id. Other frames are held for later.
    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Answer {
        let held = self.held.iter().position(|frame| frame.id == id);
        let mut frame = held.and_then(|at| self.held.remove(at));
        while frame.is_none() {
            match self.read().expect("the server closed the connection") {
                next if next.id == id => frame = Some(next),
                next => self.held.push_back(next),
            }
        }
        frame.and_then(|frame| frame.payload).expect("a payload")
    }

    /// The next frame of any id, heartbeats apart; `None` once the server has closed.
    #[track_caller]
    pub fn frame(&mut self) -> Option<Response> {
        match self.held.pop_front() {
            None => self.read(),
            held => held,
        }
    }

    #[track_caller]
    fn read(&mut self) -> Option<Response> {
        let start = Instant::now();
        loop {
            let frame = self.read_any()?;
            if !matches!(frame.payload, Some(Answer::Heartbeat(_))) {
                return Some(frame);
            }
            assert!(start.elapsed() < DEADLINE, "only heartbeats came");
        }
    }

    /// The next frame on the socket, even a heartbeat; `None` once the server has closed.
    #[track_caller]
    pub fn read_any(&mut self) -> Option<Response> {
        let mut prefix = [0; 4];
        if let Err(error) = self.stream.read_exact(&mut prefix) {
            let closed = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset];
            assert!(closed.contains(&error.kind()), "no frame came: {error}");
            return None;
        }
        let mut body = vec![0; u32::from_be_bytes(prefix) as usize];
        self.stream.read_exact(&mut body).expect("a whole frame");
        Some(Response::decode(Bytes::from(body)).expect("a Response"))
    }

    /// Waits for the next pushed frame.
    #[track_caller]
    pub fn pushed(&mut self) -> Answer {
        self.reply(0)
    }

    /// The next pushed frame, which must be a message.
    #[track_caller]
    pub fn message(&mut self) -> SubData {
        match self.pushed() {
            Answer::Data(message) => message,
            other => panic!("expected a message, got {other:?}"),
        }
    }

    /// The data of the next message, as text.
    #[track_caller]
    pub fn text(&mut self) -> String {
        String::from_utf8(self.message().data.into()).expect("UTF-8")
    }

    /// The next pushed frame, which must be a notice.
    #[track_caller]
    pub fn notice(&mut self) -> Notice {
        match self.pushed() {
            Answer::Notice(notice) => notice,
            other => panic!("expected a notice, got {other:?}"),
        }
    }

    /// The next frame, which must be an Error after which the server closes the connection.
    #[track_caller]
    pub fn last_error(&mut self) -> Error {
        let frame = self.frame().and_then(|frame| frame.payload);
        let Some(Answer::Err(error)) = frame else {
            panic!("expected an Error, got {frame:?}");
        };
        assert_eq!(self.frame(), None, "the connection closes");
        error
    }

    /// Waits until every earlier request has taken effect.
    #[track_caller]
    pub fn ping(&mut self) {
        let answer = self.call(Ask::Ping(Ping {}));
        assert!(matches!(answer, Answer::Ack(_)), "{answer:?}");
    }

    /// Checks that the broker has sent nothing that is still unread.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        self.ping();
        assert_eq!(self.held.front(), None);
    }

    /// Waits for the whole reply to the command that was sent as `id`.
    #[track_caller]
    pub fn topics(&mut self, id: u64) -> Result<Vec<Topic>, Error> {
        let mut all = Vec::new();
        loop {
            match self.reply(id) {
                Answer::Topics(page) => {
                    all.extend(page.topics);
                    if !page.more {
                        return Ok(all);
                    }
                }
                Answer::Err(error) => return Err(error),
                other => panic!("expected Topics or an Error, got {other:?}"),
            }
        }
    }

    /// Sends a command and waits for its whole reply.
    #[track_caller]
    pub fn command(&mut self, command: Command) -> Result<Vec<Topic>, Error> {
        let id = self.send(Ask::Command(command));
        self.topics(id)
    }

    /// Runs a command on the topics with these ids.
    #[track_caller]
    pub fn on(&mut self, kind: CommandType, ids: &[&str]) -> Result<Vec<Topic>, Error> {
        self.command(wire::command(kind, ids.iter().copied().map(wire::topic)))
    }

    /// Creates an owned topic.
    #[track_caller]
    pub fn create(&mut self, id: &str, name: &str) -> Result<Vec<Topic>, Error> {
        let topics = [wire::named(id, name)];
        self.command(wire::command(CommandType::CreateTopics, topics))
    }

    /// Deletes a topic.
    #[track_caller]
    pub fn delete(&mut self, id: &str) -> Result<Vec<Topic>, Error> {
        self.on(CommandType::DeleteTopics, &[id])
    }

    /// Subscribes to a topic.
    #[track_caller]
    pub fn sub(&mut self, id: &str) -> Result<Vec<Topic>, Error> {
        self.on(CommandType::SubTopics, &[id])
    }

    /// Ends a subscription.
    #[track_caller]
    pub fn unsub(&mut self, id: &str) -> Result<Vec<Topic>, Error> {
        self.on(CommandType::UnsubTopics, &[id])
    }

    /// Every topic in the network.
    #[track_caller]
    pub fn list(&mut self) -> Vec<Topic> {
        self.on(CommandType::GetAllTopics, &[]).expect("a listing")
    }

    /// How many subscribe to a topic that exists.
    #[track_caller]
    pub fn subscribers(&mut self, id: &str) -> u32 {
        self.on(CommandType::GetTopics, &[id]).expect("the topic")[0].subscribers
    }

    /// Publishes, and waits for the answer.
    #[track_caller]
    pub fn publish(&mut self, id: &str, data: impl AsRef<[u8]>) -> Result<(), Error> {
        match self.call(Ask::Data(wire::message(id, data))) {
            Answer::Ack(_) => Ok(()),
            Answer::Err(error) => Err(error),
            other => panic!("expected an Ack or an Error, got {other:?}"),
        }
    }

    /// Publishes with request id 0, which is answered only if it fails.
    #[track_caller]
    pub fn fire(&mut self, id: &str, data: impl AsRef<[u8]>) {
        self.write(&wire::request(0, Ask::Data(wire::message(id, data))));
    }
}
