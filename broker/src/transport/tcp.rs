//! The broker's one TCP port, on which the first bytes tell the protocol.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tracing::warn;
use trefoil_proto::listen;

use super::{Door, descriptors};
use crate::adapter::native::{self, Arrival};
use crate::transport::grpc::Services;

const GRPC_START: &[u8; 4] = b"PRI ";
const HTTP_STARTS: [&[u8; 4]; 9] = [
    b"GET ", b"HEAD", b"POST", b"PUT ", b"DELE", b"OPTI", b"PATC", b"TRAC", b"CONN",
];
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A peer speaks at once, and only a peer may keep one of the last descriptors.
const SCARCE_PATIENCE: Duration = Duration::from_millis(500);
const PEEK_PAUSE: Duration = Duration::from_millis(10);

enum Protocol {
    Native,
    Grpc,
    Http,
}

pub async fn accept(listener: TcpListener, door: Arc<Door>, services: Services) {
    let mut is_failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                is_failing = false;
                door.hub.spawn(sort(stream, door.clone(), services.clone()));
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

async fn sort(stream: TcpStream, door: Arc<Door>, services: Services) {
    if listen::tune(&stream).is_err() {
        return;
    }
    let scarcity = descriptors::check(&stream).err();
    let patience = if scarcity.is_some() {
        SCARCE_PATIENCE
    } else {
        door.hub.config.handshake_timeout
    };
    let arrival = Arrival {
        local_ip: stream.local_addr().ok().map(|address| address.ip()),
        lossy: false,
    };
    match (timeout(patience, recognise(&stream)).await, scarcity) {
        (Ok(Ok(Protocol::Grpc)), _) => Box::pin(services.serve(stream)).await,
        (Ok(Err(_)), _) => {}
        (Ok(Ok(Protocol::Http)), Some(refusal)) => door.refuse_http(stream, refusal),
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

/// Whatever is not known goes to the native adapter, which says what it expected.
async fn recognise(stream: &TcpStream) -> io::Result<Protocol> {
    let mut first = [0; 4];
    loop {
        let length = stream.peek(&mut first).await?;
        let start = &first[..length];
        let is_begun = |known: &&[u8; 4]| known.starts_with(start);
        match (
            length,
            HTTP_STARTS.iter().any(is_begun),
            is_begun(&GRPC_START),
        ) {
            (0, ..) => return Err(io::ErrorKind::UnexpectedEof.into()),
            (_, false, false) => return Ok(Protocol::Native),
            (4, true, _) => return Ok(Protocol::Http),
            (4, false, _) => return Ok(Protocol::Grpc),
            _ => sleep(PEEK_PAUSE).await,
        }
    }
}
