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

const GRPC_START: &[u8] = b"PRI ";
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A peer speaks at once, and only a peer may keep one of the last descriptors.
const SCARCE_PATIENCE: Duration = Duration::from_millis(500);
const PEEK_PAUSE: Duration = Duration::from_millis(10);

enum Protocol {
    Native,
    Grpc,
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
    match (timeout(patience, recognise(&stream)).await, scarcity) {
        (Ok(Ok(Protocol::Grpc)), _) => Box::pin(services.serve(stream)).await,
        (Ok(Err(_)), _) => {}
        (_, Some(refusal)) => door.refuse(stream, refusal),
        (Ok(Ok(Protocol::Native)), None) => {
            let local_ip = stream.local_addr().ok().map(|address| address.ip());
            door.admit(
                stream,
                Arrival {
                    local_ip,
                    lossy: false,
                },
            );
        }
        (Err(_), None) => Box::pin(native::refuse_silent(stream, patience)).await,
    }
}

/// Whatever is not known goes to the native adapter, which says what it expected.
async fn recognise(stream: &TcpStream) -> io::Result<Protocol> {
    let mut first = [0; GRPC_START.len()];
    loop {
        let length = stream.peek(&mut first).await?;
        match &first[..length] {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            GRPC_START => return Ok(Protocol::Grpc),
            start if GRPC_START.starts_with(start) => sleep(PEEK_PAUSE).await,
            _ => return Ok(Protocol::Native),
        }
    }
}
