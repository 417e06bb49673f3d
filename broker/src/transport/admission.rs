//! What every transport passes its connections through: the limit on their number, and the end.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
#[cfg(feature = "listen")]
use trefoil_adapter::BoxStream;
use trefoil_adapter::{Arrival, Backend, Stream};
use trefoil_core::model::Refusal;
use trefoil_core::node::Stage;
#[cfg(feature = "http")]
use trefoil_http as http;
use trefoil_native::{self as native, Native};
use trefoil_streams::hub::Hub;
use trefoil_streams::stored::Stored;

#[cfg(feature = "listen")]
use super::adapters::{Adapters, StreamProtocol};

/// How many connections over the limit may linger while they are told so.
const MAX_REFUSING: usize = 256;

pub struct Admission {
    pub hub: Arc<Hub>,
    pub native: Arc<Native>,
    #[cfg(feature = "listen")]
    pub backend: Arc<Backend>,
    #[cfg(feature = "listen")]
    adapters: std::sync::OnceLock<Adapters>,
    pub stored: Arc<Stored>,
    refusing: Arc<Semaphore>,
    /// The tasks that a stopping broker waits for.
    pub finishing: TaskTracker,
}

impl Admission {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let backend = Backend::new(hub.clone());
        Arc::new(Self {
            hub,
            native: Native::new(&backend),
            #[cfg(feature = "listen")]
            adapters: std::sync::OnceLock::new(),
            stored: backend.stored.clone(),

            refusing: Arc::new(Semaphore::new(MAX_REFUSING)),
            finishing: backend.finishing.clone(),
            #[cfg(feature = "listen")]
            backend,
        })
    }

    /// Starts the other protocols' adapters, unless they run already.
    #[cfg(feature = "listen")]
    pub fn adapters(&self) -> &Adapters {
        (self.adapters).get_or_init(|| Adapters::new(&self.backend, &self.native))
    }

    /// Serves a client of the native protocol, or tells it that there is no room.
    pub fn admit(&self, stream: impl Stream, arrival: Arrival) {
        let (native, permit) = match self.permit() {
            Ok(permit) => (self.native.clone(), permit),
            Err(refusal) => return self.refuse(stream, arrival.remote, refusal),
        };
        self.spawn(async move {
            let _permit = permit;
            native.run(stream, arrival).await;
        });
    }

    /// Likewise for a client of HTTP.
    #[cfg(feature = "http")]
    pub fn admit_http(&self, stream: impl Stream, arrival: Arrival) {
        let (http, hub) = (self.adapters().http.clone(), self.hub.clone());
        match self.permit() {
            Ok(permit) => self.spawn(async move { http.serve(stream, arrival, permit).await }),
            Err(refusal) => self.turn_away(async move {
                let from = arrival.remote;
                if http.serve_when_full(stream, arrival, &refusal).await {
                    note(&hub, from, &refusal);
                }
            }),
        }
    }

    /// Likewise for a client of MQTT, AMQP, Kafka or Hop.
    #[cfg(feature = "listen")]
    pub fn admit_stream(&self, protocol: StreamProtocol, stream: BoxStream, arrival: Arrival) {
        let (hub, permit) = match self.permit() {
            Ok(permit) => (self.hub.clone(), permit),
            Err(refusal) => return self.refuse_stream(protocol, stream, arrival.remote, refusal),
        };
        let serving = self.adapters().of(protocol).serve(stream, arrival);
        self.spawn(async move {
            let _permit = permit;
            Box::pin(hub.reach(|stage| !matches!(stage, Stage::Joining { .. }))).await;
            serving.await;
        });
    }

    fn spawn(&self, serving: impl Future<Output = ()> + Send + 'static) {
        (self.hub).spawn_connection(self.finishing.track_future(serving));
    }

    fn permit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let permit = self.hub.permits.clone().try_acquire_owned();
        permit.map_err(|_| Refusal::TooMany {
            what: "connections",
            limit: self.hub.config.max_connections,
            flag: "--max-connections",
        })
    }

    pub fn refuse(&self, stream: impl Stream, from: Option<SocketAddr>, refusal: Refusal) {
        note(&self.hub, from, &refusal);
        self.turn_away(async move { native::refuse(stream, &refusal).await });
    }

    #[cfg(feature = "http")]
    pub fn refuse_http(&self, stream: impl Stream, from: Option<SocketAddr>, refusal: Refusal) {
        note(&self.hub, from, &refusal);
        self.turn_away(async move { http::refuse(stream, &refusal).await });
    }

    #[cfg(feature = "listen")]
    pub fn refuse_stream(
        &self,
        protocol: StreamProtocol,
        stream: BoxStream,
        from: Option<SocketAddr>,
        refusal: Refusal,
    ) {
        note(&self.hub, from, &refusal);
        const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);
        let telling = self.adapters().of(protocol).refuse(stream, refusal);
        // The connection ends either way.
        self.turn_away(async { _ = tokio::time::timeout(TIMEOUT, telling).await });
    }

    /// Runs a refusal, unless too many do already.
    pub fn turn_away(&self, telling: impl Future<Output = ()> + Send + 'static) {
        if let Ok(permit) = self.refusing.clone().try_acquire_owned() {
            self.hub.spawn_connection(async move {
                telling.await;
                drop(permit);
            });
        }
    }

    /// Runs a listener until the broker begins to stop.
    pub fn keep_open(&self, listening: impl Future<Output = ()> + Send + 'static) {
        let hub = self.hub.clone();
        self.hub.spawn(self.finishing.track_future(async move {
            tokio::select! {
                () = listening => {}
                () = hub.reach(Stage::is_stopping) => {}
            }
        }));
    }
}

fn note(hub: &Hub, from: Option<SocketAddr>, refusal: &Refusal) {
    hub.count_refusals(refusal, 1);
    hub.log_closing("refused the connection", None, from, refusal);
}
