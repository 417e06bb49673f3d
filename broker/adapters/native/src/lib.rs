//! Trefoil's own protocol, `bus.proto`, on any stream of bytes.

mod connection;
mod encoding;
#[cfg(test)]
mod fuzz;
mod handshake;
mod requests;
mod responses;
mod retained;
mod roster;
mod serving;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use connection::Connection;
use encoding::NativeEncoding;
use futures_util::future::BoxFuture;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::retained::Retained;
use trefoil_adapter::{
    Adapter, Arrival, Backend, BoxStream, EncodingId, Hub, Stream, WINDOW_BYTES, close,
};
use trefoil_proto::bus::{self, ErrorCode, response::Payload};

/// One broker's adapter.
pub struct Native {
    hub: Arc<Hub>,
    encoding: EncodingId,
    retained: Arc<Retained>,
    services: Arc<stored::StoredServices>,
}

impl Adapter for Native {
    fn serve(self: Arc<Self>, stream: BoxStream, arrival: Arrival) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.run(stream, arrival).await })
    }

    fn refuse(&self, stream: BoxStream, refusal: Refusal) -> BoxFuture<'static, ()> {
        Box::pin(async move { refuse(stream, &refusal).await })
    }
}

impl Native {
    /// Starts it.
    pub fn new(backend: &Arc<Backend>) -> Arc<Self> {
        let hub = &backend.hub;
        Arc::new(Self {
            services: stored::StoredServices::new(backend.clone()),
            encoding: hub.add_encoding(NativeEncoding::default()),
            hub: hub.clone(),
            retained: backend.retained.clone(),
        })
    }

    /// As [`Adapter::serve`], with code of its own for each kind of stream.
    pub async fn run(&self, mut stream: impl Stream, arrival: Arrival) {
        // The boxes keep the rare states out of the memory of every idle connection.
        let accepting = async {
            Ok(Box::new(Connection::new(
                self,
                handshake::accept(self, &mut stream, arrival).await?,
            )))
        };
        let last_words = match Box::pin(accepting).await {
            Ok(connection) => connection.run(&mut stream).await,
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
    let error = Payload::Err(handshake::too_late(patience));
    close(stream, responses::frame(0, error)).await;
}

/// Turns away a connection that has come to the wrong socket.
pub async fn refuse_stray(stream: impl Stream, cause: &str) {
    close(stream, responses::refused_handshake(0, bad_request(cause))).await;
}

fn bad_request(description: impl ToString) -> bus::Error {
    bus::Error::new(ErrorCode::BadRequest, description)
}
