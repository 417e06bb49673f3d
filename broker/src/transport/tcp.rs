//! The broker's TCP ports, on which the first bytes tell the protocol.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tracing::warn;
use trefoil_proto::listen;

use super::guests::Guest;
use super::{Door, descriptors};
use crate::adapter::common::Arrival;
use crate::adapter::native;
use crate::transport::grpc::Services;

const STARTS: [(&[u8], Protocol); 12] = [
    (b"PRI ", Protocol::Grpc),
    (b"\x10", Protocol::Guest(Guest::Mqtt)),
    (b"AMQP", Protocol::Guest(Guest::Amqp)),
    (b"GET ", Protocol::Http),
    (b"HEAD", Protocol::Http),
    (b"POST", Protocol::Http),
    (b"PUT ", Protocol::Http),
    (b"DELE", Protocol::Http),
    (b"OPTI", Protocol::Http),
    (b"PATC", Protocol::Http),
    (b"TRAC", Protocol::Http),
    (b"CONN", Protocol::Http),
];
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A peer speaks at once, and only a peer may keep one of the last descriptors.
const SCARCE_PATIENCE: Duration = Duration::from_millis(500);
const PEEK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Protocol {
    Native,
    Grpc,
    Http,
    Guest(Guest),
}

impl Protocol {
    /// `None` until more has come. Whatever is not known goes to the native adapter, which says
    /// what it expected.
    fn of(first: &[u8]) -> Option<Self> {
        let found = STARTS.iter().find(|(start, _)| first.starts_with(start));
        match found {
            Some((_, protocol)) => Some(*protocol),
            None if STARTS.iter().any(|(start, _)| start.starts_with(first)) => None,
            None => Some(Self::Native),
        }
    }
}

/// Serves every protocol that can be recognised.
pub async fn accept(listener: TcpListener, door: Arc<Door>, services: Services) {
    accept_each(listener, |stream| {
        door.hub.spawn(sort(stream, door.clone(), services.clone()));
    })
    .await;
}

/// Serves Hop, whose first bytes do not tell it from the others.
pub async fn accept_hop(listener: TcpListener, door: Arc<Door>) {
    accept_each(listener, |stream| {
        let arrival = arrival(&stream);
        match descriptors::check(&stream) {
            Ok(()) => door.admit_guest(Guest::Hop, Box::new(stream), arrival),
            Err(refusal) => door.refuse_guest(Guest::Hop, Box::new(stream), refusal),
        }
    })
    .await;
}

async fn accept_each(listener: TcpListener, welcome: impl Fn(TcpStream)) {
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                is_failing = false;
                if listen::tune(&stream).is_ok() {
                    welcome(stream);
                }
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    warn!("cannot accept connections for now: {error}");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn arrival(stream: &TcpStream) -> Arrival {
    Arrival {
        local_ip: stream.local_addr().ok().map(|address| address.ip()),
        remote: stream.peer_addr().ok(),
        ..Arrival::default()
    }
}

async fn sort(stream: TcpStream, door: Arc<Door>, services: Services) {
    let scarcity = descriptors::check(&stream).err();
    let patience = if scarcity.is_some() {
        SCARCE_PATIENCE
    } else {
        door.hub.config.handshake_timeout
    };
    let arrival = arrival(&stream);
    match (timeout(patience, recognise(&stream)).await, scarcity) {
        (Ok(Ok(Protocol::Grpc)), _) => Box::pin(services.serve(stream)).await,
        (Ok(Err(_)), _) => {}
        (Ok(Ok(Protocol::Http)), Some(refusal)) => door.refuse_http(stream, refusal),
        (Ok(Ok(Protocol::Guest(guest))), Some(refusal)) => {
            door.refuse_guest(guest, Box::new(stream), refusal)
        }
        (Ok(Ok(Protocol::Guest(guest))), None) => {
            door.admit_guest(guest, Box::new(stream), arrival)
        }
        (_, Some(refusal)) => door.refuse(stream, refusal),
        (Ok(Ok(Protocol::Native)), None) => door.admit(stream, arrival),
        (Ok(Ok(Protocol::Http)), None) => {
            // HTTP has no heartbeats to expose a client that has stopped reading its answer.
            #[cfg(target_os = "linux")]
            drop(socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(UNREAD_TIMEOUT)));
            door.admit_http(stream, arrival);
        }
        (Err(_), None) => Box::pin(native::refuse_silent(stream, patience)).await,
    }
}

async fn recognise(stream: &TcpStream) -> io::Result<Protocol> {
    let mut first = [0; 4];
    loop {
        let length = stream.peek(&mut first).await?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match Protocol::of(&first[..length]) {
            Some(protocol) => return Ok(protocol),
            None => sleep(PEEK_PAUSE).await,
        }
    }
}
