//! Trefoil's own protocol, `bus.proto`, on any stream of bytes.

mod connection;
mod encoding;
#[cfg(test)]
mod fuzz;
mod handshake;
mod requests;
mod responses;
mod roster;
mod serving;
mod stored;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use trefoil_proto::bus::{ErrorCode, response::Payload};

use connection::Connection;
use encoding::NativeEncoding;

use super::common::{Arrival, Stream, WINDOW_BYTES, close};
use crate::groups::Groups;
use crate::hub::Hub;
use crate::model::Refusal;
use crate::model::Whereabouts;
use crate::router::EncodingId;
use crate::stored::Stored;

pub struct Native {
    hub: Arc<Hub>,
    encoding: EncodingId,
    services: Arc<stored::Services>,
    /// Where the broker listens, once it does.
    pub whereabouts: OnceLock<Arc<Whereabouts>>,
}

impl Native {
    pub fn new(hub: Arc<Hub>, stored: Arc<Stored>, groups: Arc<Groups>) -> Arc<Self> {
        let encoding = hub.visit(|node| {
            node.router
                .add_encoding(Box::new(NativeEncoding::default()))
        });
        Arc::new(Self {
            services: stored::Services::new(hub.clone(), stored, groups),
            hub,
            encoding,
            whereabouts: OnceLock::new(),
        })
    }

    /// Serves one connection until it ends.
    pub async fn serve(&self, mut stream: impl Stream, arrival: Arrival) {
        // The boxes keep the rare states out of the memory of every idle connection.
        let last_words = match Box::pin(handshake::accept(self, &mut stream, arrival)).await {
            Ok(accepted) => Connection::new(self, accepted).run(&mut stream).await,
            Err(last_words) => last_words,
        };
        if let Some(last_words) = last_words {
            Box::pin(close(stream, last_words)).await;
        }
    }
}

/// Turns a connection away, whatever its handshake says.
pub async fn refuse(mut stream: impl Stream, refusal: &Refusal) {
    let last_words = responses::refused_handshake(
        handshake::read_id(&mut stream).await,
        responses::error_of(refusal),
    );
    close(stream, last_words).await;
}

/// Turns away a connection that has said nothing for this long.
pub async fn refuse_silent(stream: impl Stream, patience: Duration) {
    close(
        stream,
        responses::frame(0, Payload::Err(handshake::too_late(patience))),
    )
    .await;
}

/// Turns away a connection that has come to the wrong socket.
#[cfg(all(feature = "shm", target_os = "linux"))]
pub async fn refuse_stray(stream: impl Stream, cause: &str) {
    close(stream, responses::refused_handshake(0, bad_request(cause))).await;
}

fn bad_request(description: impl Into<String>) -> trefoil_proto::bus::Error {
    responses::error(ErrorCode::BadRequest, description)
}
