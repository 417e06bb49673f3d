//! Sorting datagrams by address: to a session, or to an answer that needs no state and is no longer
//! than its question.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::debug;
use trefoil_adapter::Arrival;
use trefoil_core::model::Refusal;
use trefoil_proto::bus::{self, ErrorCode, request, response::Payload};
use trefoil_proto::security::Security;
use trefoil_proto::udp::{self, MIN_FIRST_BYTES};
use trefoil_proto::{PROTO_VERSION, frame};

use super::cookie::Cookies;
use super::fitting::{error, response};
use super::plain::Plain;
use super::segmented::Segmented;
use super::session::{SessionRules, UdpSession};
use super::socket::{DatagramSocket, Path};
use crate::transport::Admission;

const DEFAULT_TIMEOUT_MS: u32 = 30_000;
const LARGEST_DATAGRAM_BYTES: usize = 64 * 1024;
const INBOX_DATAGRAMS: usize = 32;
/// How many sessions beyond the limit on connections may be ending, or being refused.
const SPARE_SESSIONS: usize = 256;
const REMEMBERED_ENDS: usize = 4096;
const FAILURE_PAUSE: Duration = Duration::from_millis(10);

struct UdpClient {
    inbox: mpsc::Sender<Bytes>,
    /// Without its cookie and padding.
    handshake: bus::Handshake,
    began_at: Duration,
}

struct Listener {
    socket: Arc<DatagramSocket>,
    admission: Arc<Admission>,
    security: Arc<Security>,
    cookies: Cookies,
    sessions: HashMap<SocketAddr, UdpClient>,
    tasks: JoinSet<SocketAddr>,
    /// The latest sessions to end. A late copy of a Handshake must not bring one back, because it
    /// would replace the same client's new connection.
    ended: VecDeque<(SocketAddr, u32)>,
}

/// Serves the socket. It has to go on while the broker stops, so that sessions can end in order.
pub async fn accept(socket: DatagramSocket, admission: Arc<Admission>, security: Arc<Security>) {
    let socket = Arc::new(socket);
    let mut listener = Listener {
        socket: socket.clone(),
        admission,
        security,
        cookies: Cookies::new(),
        sessions: HashMap::new(),
        tasks: JoinSet::new(),
        ended: VecDeque::new(),
    };
    let mut buffer = vec![0; LARGEST_DATAGRAM_BYTES];
    loop {
        tokio::select! {
            biased;
            Some(Ok(remote)) = listener.tasks.join_next() => listener.forget_if_ended(remote),
            received = socket.receive(&mut buffer) => match received {
                Ok((path, datagrams)) => {
                    for datagram in datagrams {
                        listener.sort(path, datagram).await;
                    }
                }
                Err(error) => {
                    debug!("cannot receive a datagram: {error}");
                    tokio::time::sleep(FAILURE_PAUSE).await;
                }
            },
        }
    }
}

impl Listener {
    async fn sort(&mut self, path: Path, datagram: &[u8]) {
        let first = frame::peek(datagram, usize::MAX).ok().flatten();
        let first = first.and_then(|body| bus::Request::decode(body).ok());
        let (id, session) = match first.map(|request| (request.id, request.payload)) {
            Some((id, Some(request::Payload::Handshake(handshake)))) => {
                return self.greet(path, id, handshake, datagram).await;
            }
            Some((id, Some(_))) => (Some(id), 0),
            other => match udp::segment(datagram) {
                Some(segment) => (Some(segment.session.into()), segment.session),
                None => (other.map(|(id, _)| id).filter(|id| *id != 0), 0),
            },
        };
        // What is no request gets no answer, lest two servers answer each other for ever.
        if !self.pass_on(path, session, datagram).await
            && let Some(id) = id
        {
            let unknown = |id, text: &str| response(id, error(ErrorCode::UnknownClient, text));
            let answers = [
                unknown(id, "this client is not known here; shake hands again"),
                unknown(id, ""),
                unknown(0, ""),
            ];
            self.answer(path, datagram, answers).await;
        }
    }

    /// Answers whether there is such a session. It never leaves its inbox full for long.
    async fn pass_on(&self, path: Path, session: u32, datagram: &[u8]) -> bool {
        match self.sessions.get(&path.remote) {
            Some(entry) if entry.handshake.udp_session == session => {
                let copy = Bytes::copy_from_slice(datagram);
                entry.inbox.send(copy).await.is_ok()
            }
            _ => false,
        }
    }

    /// Sends the first of `answers` that is no longer than `question`.
    async fn answer<const N: usize>(&self, path: Path, question: &[u8], answers: [Bytes; N]) {
        if let Some(answer) = answers.iter().find(|answer| answer.len() <= question.len()) {
            self.socket.send(path, answer).await;
        }
    }

    async fn greet(&mut self, path: Path, id: u64, mut handshake: bus::Handshake, datagram: &[u8]) {
        let (remote, now) = (path.remote, self.admission.hub.uptime());
        let Some(issued_at) = self.cookies.check(&handshake.cookie, remote, now) else {
            if datagram.len() >= MIN_FIRST_BYTES || !handshake.cookie.is_empty() {
                let challenge = Payload::Shakehand(bus::Shakehand {
                    proto_version: PROTO_VERSION,
                    cookie: self.cookies.issue(remote, now).into(),
                    ..Default::default()
                });
                self.answer(path, datagram, [response(id, challenge)]).await;
            }
            return;
        };
        (handshake.cookie, handshake.padding) = (Bytes::new(), Bytes::new());
        if handshake.timeout_ms == 0 {
            handshake.timeout_ms = DEFAULT_TIMEOUT_MS;
        }
        self.forget_if_ended(remote);
        let session = handshake.udp_session;
        // A plain client that has fetched a new cookie means to start afresh.
        let is_repeat = self.sessions.get(&remote).is_some_and(|entry| {
            entry.handshake == handshake && (session != 0 || issued_at <= entry.began_at)
        });
        if !is_repeat {
            let most = (self.admission.hub.config.max_connections).saturating_add(SPARE_SESSIONS);
            if self.tasks.len() >= most || self.ended.contains(&(remote, session)) {
                return;
            }
            let checked = self
                .security
                .check_address(remote.ip(), path.local_ip)
                .await;
            self.begin(path, id, handshake, now, checked);
        }
        self.pass_on(path, session, datagram).await;
    }

    fn begin(
        &mut self,
        path: Path,
        id: u64,
        handshake: bus::Handshake,
        now: Duration,
        checked: Result<(), &str>,
    ) {
        self.forget(path.remote);
        let rules: Box<dyn SessionRules> = match handshake.udp_session {
            0 => Box::new(Plain::default()),
            session => Box::new(Segmented::new(session)),
        };
        let payload = Some(request::Payload::Handshake(handshake.clone()));
        let (inbox, datagrams) = mpsc::channel(INBOX_DATAGRAMS);
        let (stream, end) = udp::pipe();
        let session = UdpSession {
            hub: self.admission.hub.clone(),
            socket: self.socket.clone(),
            path,
            timeout: Duration::from_millis(handshake.timeout_ms.into()),
            rules,
        };
        let first = trefoil_proto::frame::of(&bus::Request { id, payload });
        let running = session.run(first, datagrams, end);
        self.tasks
            .spawn(self.admission.finishing.track_future(running));
        let arrival = Arrival {
            local_ip: path.local_ip,
            remote: Some(path.remote),
            lossy: true,
            ..Arrival::default()
        };
        match checked {
            Ok(()) => self.admission.admit(stream, arrival),
            Err(why) => {
                self.admission
                    .refuse(stream, arrival.remote, Refusal::Forbidden(why.into()))
            }
        }
        let entry = UdpClient {
            inbox,
            handshake,
            began_at: now,
        };
        self.sessions.insert(path.remote, entry);
    }

    fn forget_if_ended(&mut self, remote: SocketAddr) {
        if (self.sessions.get(&remote)).is_some_and(|entry| entry.inbox.is_closed()) {
            self.forget(remote);
        }
    }

    fn forget(&mut self, remote: SocketAddr) {
        let entry = self.sessions.remove(&remote);
        if let Some(entry) = entry.filter(|entry| entry.handshake.udp_session != 0) {
            self.ended.truncate(REMEMBERED_ENDS - 1);
            self.ended.push_front((remote, entry.handshake.udp_session));
        }
    }
}
