//! The adapters that only a port leads to. A program that never listens does not link them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::adapter::amqp::{self, Amqp};
use crate::adapter::common::{Arrival, BoxStream, Core};
use crate::adapter::hop::{self, Hop};
use crate::adapter::http::Http;
use crate::adapter::mqtt::{self, Mqtt};
use crate::adapter::native::Native;
use crate::model::Refusal;

const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub enum Guest {
    Mqtt,
    Amqp,
    Hop,
}

impl Guest {
    /// Turns a connection away in its own protocol.
    pub async fn refuse(self, stream: BoxStream, refusal: Refusal) {
        let telling: BoxFuture<()> = match self {
            Self::Mqtt => Box::pin(mqtt::refuse(stream, refusal)),
            Self::Amqp => Box::pin(amqp::refuse(stream, refusal)),
            Self::Hop => Box::pin(hop::refuse(stream, refusal)),
        };
        // The connection ends either way.
        let _ = tokio::time::timeout(REFUSAL_TIMEOUT, telling).await;
    }
}

pub struct Guests {
    pub http: Arc<Http>,
    mqtt: Arc<Mqtt>,
    amqp: Arc<Amqp>,
    hop: Arc<Hop>,
}

impl Guests {
    pub fn new(core: &Arc<Core>, native: &Arc<Native>) -> Self {
        let mqtt = Mqtt::new(core.clone());
        Self {
            http: Http::new(core.clone(), native.clone(), mqtt.clone()),
            mqtt,
            amqp: Amqp::new(core.clone()),
            hop: Hop::new(core.clone()),
        }
    }

    /// Boxed, so that a connection takes the memory of its own protocol only.
    pub fn serve(
        &self,
        guest: Guest,
        stream: BoxStream,
        arrival: Arrival,
    ) -> BoxFuture<'static, ()> {
        match guest {
            Guest::Mqtt => Box::pin(self.mqtt.clone().serve(stream, arrival)),
            Guest::Amqp => Box::pin(self.amqp.clone().serve(stream, arrival)),
            Guest::Hop => Box::pin(self.hop.clone().serve(stream, arrival)),
        }
    }
}
