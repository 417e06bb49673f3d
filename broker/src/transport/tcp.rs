//! The broker's TCP ports, on which the first bytes tell the protocol.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::{Instant, timeout, timeout_at};
use trefoil_adapter::{Arrival, BoxStream};
use trefoil_core::model::Refusal;
use trefoil_native as native;
use trefoil_proto::security::{PROOF_START, Security, Socket, TLS_START};
use trefoil_proto::{grpc, listen};

use super::adapters::StreamProtocol;
use super::{Admission, descriptors};
use crate::transport::grpc::Services;

/// HTTP's methods, as far as the first four bytes.
#[cfg(feature = "http")]
const METHODS: [&[u8]; 9] = [
    b"GET ", b"HEAD", b"POST", b"PUT ", b"DELE", b"OPTI", b"PATC", b"TRAC", b"CONN",
];
const STARTS: &[(&[&[u8]], Protocol)] = &[
    (&[b"PRI "], Protocol::Grpc),
    (&[PROOF_START], Protocol::Proof),
    #[cfg(feature = "mqtt")]
    (&[b"\x10"], Protocol::Stream(StreamProtocol::Mqtt)),
    #[cfg(feature = "amqp")]
    (&[b"AMQP"], Protocol::Stream(StreamProtocol::Amqp)),
    #[cfg(feature = "http")]
    (&METHODS, Protocol::Http),
];
#[cfg(all(feature = "http", target_os = "linux"))]
const UNREAD_TIMEOUT: Duration = Duration::from_secs(60);
/// A peer speaks at once, and only a peer may keep one of the last descriptors.
const SCARCE_PATIENCE: Duration = Duration::from_millis(500);
/// A Hop client may wait to be greeted, so one that is silent for this long does not mean to use TLS.
#[cfg(feature = "hop")]
const HOP_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Protocol {
    Native,
    Grpc,
    /// gRPC, after a proof of the cluster secret.
    Proof,
    #[cfg(feature = "http")]
    Http,
    #[cfg_attr(
        not(any(feature = "amqp", feature = "hop", feature = "kafka", feature = "mqtt")),
        expect(dead_code)
    )]
    Stream(StreamProtocol),
}

impl Protocol {
    /// `None` until more has come. Whatever is not known goes to the native adapter, which says
    /// what it expected.
    fn of(first: &[u8]) -> Option<Self> {
        let mut starts =
            (STARTS.iter()).flat_map(|(all, it)| all.iter().map(move |start| (start, it)));
        match starts.clone().find(|(start, _)| first.starts_with(start)) {
            Some((_, protocol)) => Some(*protocol),
            None if starts.any(|(start, _)| start.starts_with(first)) => None,
            None => Self::of_framed(first),
        }
    }

    /// Both start with a length. A Kafka request goes on with the high byte of its API key, which
    /// is 0, and a native one with a protobuf tag, which never is.
    fn of_framed(first: &[u8]) -> Option<Self> {
        match *first {
            #[cfg(feature = "kafka")]
            [0, _, _, _, 0, ..] if first[..4] != [0; 4] => {
                Some(Self::Stream(StreamProtocol::Kafka))
            }
            [0] | [0, 0] | [0, 0, _] => None,
            [0, 0, high, low] if [high, low] != [0, 0] => None,
            _ => Some(Self::Native),
        }
    }
}

/// What the connections to a broker's ports lead to.
pub struct Acceptor {
    pub admission: Arc<Admission>,
    pub services: Services,
    pub security: Arc<Security>,
}

/// Gives each connection to `sort`.
pub async fn accept<F>(
    listener: TcpListener,
    to: Arc<Acceptor>,
    sort: fn(Arc<Acceptor>, Socket) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    loop {
        let (stream, _) = listen::next(|| listener.accept()).await;
        if let Ok(socket) = listen::tune(&stream).and_then(|()| Socket::new(stream)) {
            to.admission.hub.spawn_connection(sort(to.clone(), socket));
        }
    }
}

impl Acceptor {
    /// Serves every protocol that can be recognised.
    pub async fn sort(self: Arc<Self>, socket: Socket) {
        let scarcity = descriptors::check(socket.tcp()).err();
        let patience = match scarcity {
            Some(_) => SCARCE_PATIENCE,
            None => self.admission.hub.config.handshake_timeout,
        };
        let deadline = Instant::now() + patience;
        let Ok(mut socket) = self.open(socket, patience, deadline).await else {
            return;
        };
        let protocol = match timeout_at(deadline, socket.recognise(Protocol::of)).await {
            Ok(Ok(protocol)) => protocol,
            Ok(Err(_)) => return,
            Err(_) if scarcity.is_some() => Protocol::Native,
            Err(_) => {
                let why = format!("it has said nothing for {patience:?}");
                (self.admission.hub).log_closing(
                    "closed the connection",
                    None,
                    Some(socket.remote()),
                    &why,
                );
                return Box::pin(native::refuse_silent(boxed(socket), patience)).await;
            }
        };
        let services = || self.services.clone();
        if let Protocol::Proof = protocol {
            let proof = timeout_at(deadline, self.security.accept_proof(&mut socket));
            if let Ok(Ok(())) = Box::pin(proof).await {
                Box::pin(services().serve(socket, true)).await;
            }
            return;
        }
        match (protocol, self.security.check(&socket).await, scarcity) {
            (Protocol::Grpc, Ok(()), _) => Box::pin(services().serve(socket, false)).await,
            (Protocol::Grpc, Err(why), _) => self.admission.turn_away(grpc::refuse(socket, why)),
            (_, Err(why), _) => self.refuse(protocol, socket, Refusal::Forbidden(why.into())),
            (_, _, Some(refusal)) => self.refuse(protocol, socket, refusal),
            (_, Ok(()), None) => self.admit(protocol, socket),
        }
    }

    /// Serves Hop, whose first bytes do not tell it from the others.
    #[cfg(feature = "hop")]
    pub async fn sort_hop(self: Arc<Self>, socket: Socket) {
        let scarcity = descriptors::check(socket.tcp());
        let limit = self.admission.hub.config.handshake_timeout;
        let patience = match socket.remote().ip().to_canonical().is_loopback() {
            true => HOP_PATIENCE.min(limit),
            false => limit,
        };
        let Ok(socket) = self.open(socket, patience, Instant::now() + limit).await else {
            return;
        };
        let checked = self.security.check(&socket).await;
        match checked
            .map_err(|why| Refusal::Forbidden(why.into()))
            .and(scarcity)
        {
            Ok(()) => self.admit(Protocol::Stream(StreamProtocol::Hop), socket),
            Err(refusal) => self.refuse(Protocol::Stream(StreamProtocol::Hop), socket, refusal),
        }
    }

    /// Answers a TLS handshake, if one begins within `patience`. It has to end by `deadline`.
    async fn open(
        &self,
        mut socket: Socket,
        patience: Duration,
        deadline: Instant,
    ) -> io::Result<Socket> {
        if !self.security.has_tls() {
            return Ok(socket);
        }
        let first = timeout(patience, socket.recognise(|first| first.first().copied()));
        match first.await.ok().transpose()? {
            Some(TLS_START) => {
                timeout_at(deadline, Box::pin(self.security.accept_tls(socket))).await?
            }
            _ => Ok(socket),
        }
    }

    fn admit(&self, protocol: Protocol, socket: Socket) {
        let arrival = Arrival {
            local_ip: Some(socket.local().ip()),
            local_port: Some(socket.local().port()),
            remote: Some(socket.remote()),
            is_tls: socket.is_tls(),
            certificate: socket.certificate(),
            ..Arrival::default()
        };
        match protocol {
            Protocol::Stream(protocol) => {
                self.admission
                    .admit_stream(protocol, boxed(socket), arrival)
            }
            #[cfg(feature = "http")]
            Protocol::Http => {
                // HTTP has no heartbeats to expose a client that has stopped reading its answer.
                #[cfg(target_os = "linux")]
                drop(
                    socket2::SockRef::from(socket.tcp()).set_tcp_user_timeout(Some(UNREAD_TIMEOUT)),
                );
                self.admission.admit_http(boxed(socket), arrival);
            }
            _ => match socket.into_plain() {
                Ok(stream) => self.admission.admit(stream, arrival),
                Err(secured) => self.admission.admit(secured as BoxStream, arrival),
            },
        }
    }

    fn refuse(&self, protocol: Protocol, socket: Socket, refusal: Refusal) {
        let from = Some(socket.remote());
        match protocol {
            Protocol::Stream(protocol) => {
                self.admission
                    .refuse_stream(protocol, boxed(socket), from, refusal)
            }
            #[cfg(feature = "http")]
            Protocol::Http => self.admission.refuse_http(boxed(socket), from, refusal),
            _ => self.admission.refuse(boxed(socket), from, refusal),
        }
    }
}

fn boxed(socket: Socket) -> BoxStream {
    match socket.into_plain() {
        Ok(stream) => Box::new(stream),
        Err(secured) => secured,
    }
}
