//! AMQP 0-9-1, as a translation onto exchanges and queues. Where the specification leaves doubt,
//! it answers as RabbitMQ does.

mod arguments;
mod call;
mod channels;
mod confirms;
mod connection;
mod consumers;
mod content;
mod exception;
mod fields;
mod frame;
mod handshake;
mod methods;
mod partial;
mod plan;
mod properties;
mod publishing;
mod routing;
#[cfg(test)]
mod tests;
mod topology;
mod transaction;
mod unacked;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use trefoil_adapter::model::Refusal;
use trefoil_adapter::{Adapter, Arrival, Backend, BoxStream, Client};

use self::connection::Connection;
use self::exception::{CONNECTION_FORCED, NOT_ALLOWED};
use self::handshake::{Framed, HangUp, Negotiated};

/// How long a client has to read the last frames, and to answer `connection.close`.
const FAREWELL: Duration = Duration::from_secs(2);
/// Likewise if the client has asked to close, since `close-ok` can lie behind many deliveries.
const ASKED_FAREWELL: Duration = Duration::from_secs(10);

/// One broker's adapter.
pub struct Amqp {
    backend: Arc<Backend>,
}

impl Adapter for Amqp {
    fn serve(self: Arc<Self>, stream: BoxStream, arrival: Arrival) -> BoxFuture<'static, ()> {
        Box::pin(self.run(stream, arrival))
    }

    fn refuse(&self, stream: BoxStream, refusal: Refusal) -> BoxFuture<'static, ()> {
        Box::pin(refuse(stream, refusal))
    }
}

impl Amqp {
    /// Starts it.
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        Arc::new(Self { backend })
    }

    async fn run(self: Arc<Self>, stream: BoxStream, arrival: Arrival) {
        let mut framed = Framed::new(stream);
        framed.budget = Some(self.backend.hub.strangers_inbound.clone());
        let mut name = None;
        let ending = match self.admit(&mut framed, &arrival).await {
            Ok((terms, client)) => {
                name = Some(terms.name.clone());
                Connection::new(&self.backend, (client, arrival.clone()), terms, &mut framed)
                    .run()
                    .await
            }
            Err(ending) => ending,
        };
        if let HangUp::Exception(exception) = &ending {
            (self.backend.hub).log_closing(
                "closed the AMQP connection",
                name.as_deref(),
                arrival.remote,
                &exception.text,
            );
        }
        finish(framed, ending).await;
    }

    async fn admit(
        &self,
        framed: &mut Framed,
        arrival: &Arrival,
    ) -> Result<(Negotiated, Client), HangUp> {
        let limit = self.backend.hub.config.handshake_timeout;
        let shaking = framed.shake_hands(Some((&self.backend.hub.access, arrival)));
        let terms = timeout(limit, shaking).await.map_err(|_| {
            CONNECTION_FORCED.because(format_args!("the handshake took more than {limit:?}"))
        })??;
        // Or else it might be told that a durable queue does not exist.
        self.backend.hub.await_storage().await;
        let client = self
            .backend
            .client(terms.principal.clone(), arrival.lossy)
            .await;
        let client = client.map_err(exception::Exception::from)?;
        client.introduce("amqp", arrival.remote, terms.connection_name.clone());
        Ok((terms, client))
    }
}

/// Clients report a reason best in answer to `connection.open`.
async fn refuse(stream: BoxStream, refusal: Refusal) {
    let mut framed = Framed::new(stream);
    let refused = || NOT_ALLOWED.because(refusal).during((10, 40)).into();
    let ending = framed.shake_hands(None).await.err().unwrap_or_else(refused);
    finish(framed, ending).await;
}

async fn finish(mut framed: Framed, ending: HangUp) {
    let limit = match ending {
        HangUp::Quiet => ASKED_FAREWELL,
        HangUp::Exception(_) => FAREWELL,
    };
    let farewell = async {
        if let HangUp::Exception(exception) = ending {
            frame::put_close(0, &exception, framed.writer.tail());
            framed.writer.drain(&mut framed.stream).await?;
            framed.await_close_ok().await;
        }
        framed.writer.drain(&mut framed.stream).await
    };
    // The connection ends either way.
    let _ = timeout(limit, farewell).await;
    trefoil_adapter::close(framed.stream, Bytes::new()).await;
}
