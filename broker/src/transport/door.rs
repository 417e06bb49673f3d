//! What every transport passes its connections through: the limit on their number, and the end.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

#[cfg(feature = "network")]
use super::guests::{Guest, Guests};
#[cfg(feature = "network")]
use crate::adapter::common::BoxStream;
use crate::adapter::common::{Arrival, Core, Stream};
#[cfg(feature = "network")]
use crate::adapter::http;
use crate::adapter::native::{self, Native};
use crate::hub::Hub;
use crate::model::Refusal;
use crate::node::Stage;
use crate::stored::Stored;

/// How many connections over the limit may linger while they are told so.
const MAX_REFUSING: usize = 256;

pub struct Door {
    pub hub: Arc<Hub>,
    pub native: Arc<Native>,
    #[cfg(feature = "network")]
    core: Arc<Core>,
    #[cfg(feature = "network")]
    guests: std::sync::OnceLock<Guests>,
    pub stored: Arc<Stored>,
    seats: Arc<Semaphore>,
    refusing: Arc<Semaphore>,
    /// The tasks that a stopping broker waits for.
    pub finishing: TaskTracker,
}

impl Door {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let seats = Arc::new(Semaphore::new(
            hub.config.max_connections.min(Semaphore::MAX_PERMITS),
        ));
        let refusing = Arc::new(Semaphore::new(MAX_REFUSING));
        let core = Core::new(hub.clone());
        let stored = core.stored.clone();
        let native = Native::new(hub.clone(), stored.clone(), core.groups.clone());
        Arc::new(Self {
            #[cfg(feature = "network")]
            core: core.clone(),
            #[cfg(feature = "network")]
            guests: std::sync::OnceLock::new(),
            native,
            stored,
            hub,
            seats,
            refusing,
            finishing: core.finishing.clone(),
        })
    }

    /// Starts the other protocols' adapters, unless they run already.
    #[cfg(feature = "network")]
    pub fn guests(&self) -> &Guests {
        (self.guests).get_or_init(|| Guests::new(&self.core, &self.native))
    }

    /// Serves a client of the native protocol, or tells it that there is no room.
    pub fn admit(&self, stream: impl Stream, arrival: Arrival) {
        let (native, seat) = match self.seat() {
            Ok(seat) => (self.native.clone(), seat),
            Err(refusal) => return self.refuse(stream, refusal),
        };
        self.hub
            .spawn_connection(self.finishing.track_future(async move {
                let _seat = seat;
                native.serve(stream, arrival).await;
            }));
    }

    /// Likewise for a client of HTTP.
    #[cfg(feature = "network")]
    pub fn admit_http(&self, stream: impl Stream, arrival: Arrival) {
        let (http, seat) = match self.seat() {
            Ok(seat) => (self.guests().http.clone(), seat),
            Err(refusal) => return self.refuse_http(stream, refusal),
        };
        let serving = async move { http.serve(stream, arrival, seat).await };
        self.hub
            .spawn_connection(self.finishing.track_future(serving));
    }

    /// Likewise for a client of MQTT, AMQP or Hop.
    #[cfg(feature = "network")]
    pub fn admit_guest(&self, guest: Guest, stream: BoxStream, arrival: Arrival) {
        let (hub, seat) = match self.seat() {
            Ok(seat) => (self.hub.clone(), seat),
            Err(refusal) => return self.refuse_guest(guest, stream, refusal),
        };
        let serving = self.guests().serve(guest, stream, arrival);
        self.hub
            .spawn_connection(self.finishing.track_future(async move {
                let _seat = seat;
                Box::pin(hub.reach(|stage| !matches!(stage, Stage::Joining { .. }))).await;
                serving.await;
            }));
    }

    fn seat(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let seat = self.seats.clone().try_acquire_owned();
        seat.map_err(|_| Refusal::TooMany {
            what: "connections",
            limit: self.hub.config.max_connections,
            flag: "--max-connections",
        })
    }

    pub fn refuse(&self, stream: impl Stream, refusal: Refusal) {
        self.turn_away(async move { native::refuse(stream, &refusal).await });
    }

    #[cfg(feature = "network")]
    pub fn refuse_http(&self, stream: impl Stream, refusal: Refusal) {
        self.turn_away(async move { http::refuse(stream, &refusal).await });
    }

    #[cfg(feature = "network")]
    pub fn refuse_guest(&self, guest: Guest, stream: BoxStream, refusal: Refusal) {
        self.turn_away(guest.refuse(stream, refusal));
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
