//! A running broker, as the program that started it holds it.

mod failure;
#[cfg(unix)]
mod local;
#[cfg(feature = "listen")]
mod network;
#[cfg(feature = "listen")]
mod ports;
#[cfg(feature = "listen")]
mod storage;
#[cfg(all(test, feature = "listen"))]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

pub use failure::BrokerFailure;
#[cfg(feature = "listen")]
pub use network::Listen;
#[cfg(feature = "listen")]
pub use ports::{ListenAddress, ListenAddressError};
#[cfg(feature = "listen")]
pub use storage::StorageError;
use tokio::time::timeout;
use tracing::info;
use trefoil_client::{Client, Endpoint, Events, Options};
use trefoil_core::node::Stage;
use trefoil_proto::address::Address;
use trefoil_streams::config::{Config, LARGEST_MESSAGE_BYTES};
use trefoil_streams::hub::{Hub, NodeLock};

use crate::transport::{Admission, in_process};

/// How long a stopping broker waits for its clients to take what they are owed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(4);
/// As good as never, and unlike `Duration::MAX` it can be added to a time.
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(365 * 24 * 3600);

/// What a broker has done since it started.
#[cfg(feature = "listen")]
#[derive(Debug, Clone, Copy, Default)]
pub struct Activity {
    /// The messages that it has taken from its clients.
    pub messages: u64,
    /// About how many bytes those had.
    pub bytes: u64,
    /// How often it has synced its log. This count starts again when storage does.
    pub syncs: u64,
}

/// Why a broker cannot listen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListenError {
    /// The port or the path is taken, or is not this program's to take.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Bind {
        /// Where it tried.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The address to advertise is a wildcard.
    #[error("cannot advertise {0}, because nobody can dial it")]
    Wildcard(Address),
    /// Without a secret, anybody could join as a broker and so get past the users' rights.
    #[error(
        "a broker with users needs --cluster-secret-file, or anybody could join it as a broker; \
         `trefoil cert` makes a secret"
    )]
    NoClusterSecret,
    /// A port for Hop was asked for, and the feature `hop` is off.
    #[error("this broker was built without Hop")]
    NoHop,
    /// It has a port already.
    #[error("this broker is listening already")]
    Already,
}

/// A broker inside this process. Dropping it stops it at once; see [`Broker::shutdown`].
pub struct Broker {
    admission: Arc<Admission>,
    #[cfg(feature = "listen")]
    further: std::sync::OnceLock<network::Further>,
    #[cfg(unix)]
    socket_files: local::SocketFiles,
}

impl Broker {
    /// Starts a broker that has no socket yet.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(mut config: Config) -> Self {
        config.max_message_bytes = config.max_message_bytes.min(LARGEST_MESSAGE_BYTES);
        config.handshake_timeout = config.handshake_timeout.min(LONGEST_HANDSHAKE);
        let hub = Hub::start(config);
        if let Some(users) = hub.access.principals() {
            hub.visit(|node| node.set_users(users));
        }
        Self {
            admission: Admission::new(hub),
            #[cfg(feature = "listen")]
            further: std::sync::OnceLock::new(),
            #[cfg(unix)]
            socket_files: local::SocketFiles::default(),
        }
    }

    /// Connects a client of this process, with no socket in between.
    ///
    /// It needs no heartbeats, and ends when the broker does. For other [`Options`], use
    /// [`Broker::endpoint`].
    ///
    /// ```
    /// # use trefoil_broker::{Broker, Config};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> trefoil_client::Result<()> {
    /// let broker = Broker::start(Config::default());
    /// let (sensor, _) = broker.connect("sensor").await?;
    /// let (display, mut events) = broker.connect("display").await?;
    ///
    /// sensor.declare("oven/heat").await?;
    /// display.subscribe("oven/heat").await?;
    /// sensor.publish("oven/heat", "231.5").await?;
    /// println!("{:?}", events.next().await);
    /// # Ok(()) }
    /// ```
    pub async fn connect(&self, name: &str) -> trefoil_client::Result<(Client, Events)> {
        let options = Options::new(name).timeout(Duration::ZERO).reconnect(false);
        options.endpoint(self.endpoint()).connect().await
    }

    /// The way to this broker from inside its process, for [`Options::endpoint`].
    pub fn endpoint(&self) -> Endpoint {
        in_process::endpoint(&self.admission)
    }

    /// A function that tells what this broker has done so far.
    #[cfg(feature = "listen")]
    pub fn activity(&self) -> impl Fn() -> Activity + Send + Sync + use<> {
        let (hub, stored) = (self.admission.hub.clone(), self.admission.stored.clone());
        move || {
            let counters = hub.counters();
            Activity {
                messages: counters.received,
                bytes: counters.read_bytes,
                syncs: stored.sync_count(),
            }
        }
    }

    /// Whether some thread holds the router's lock just now, which a benchmark samples.
    #[doc(hidden)]
    pub fn is_locked(&self) -> bool {
        self.admission.hub.is_locked()
    }

    /// Completes once the broker has tried every broker that it knows of, and so serves clients,
    /// or has [failed](Self::failed).
    pub async fn ready(&self) {
        let hub = &self.admission.hub;
        let joined = hub.reach(|stage| !matches!(stage, Stage::Joining { .. }));
        hub.stopped.run_until_cancelled(joined).await;
    }

    /// Takes `users` in place of [`Config::users`], and disconnects those removed or changed.
    ///
    /// It fails if the broker was started without users, since nobody in it has logged in.
    #[cfg(feature = "listen")]
    pub fn replace_users(&self, users: &crate::Users) -> Result<(), crate::UsersError> {
        self.admission.hub.replace_users(users)
    }

    /// Stops in order: delivers what was accepted, tells the peers, and sends the clients on.
    pub async fn shutdown(self) {
        // A broker that has failed has nothing left to deliver.
        let stopped = &self.admission.hub.stopped;
        stopped.run_until_cancelled(self.leave()).await;
    }

    async fn leave(&self) {
        let (admission, hub) = (&self.admission, &self.admission.hub);
        hub.visit_state(|state| state.leave(hub.uptime()));
        hub.reach(|stage| *stage == Stage::Left).await;
        admission.finishing.close();
        let draining = timeout(DRAIN_TIMEOUT, admission.finishing.wait());
        if tokio::join!(draining, admission.stored.shutdown())
            .0
            .is_err()
        {
            info!("stopping without waiting for the clients that do not read");
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.admission.hub.stopped.cancel();
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Broker({})", self.admission.hub.id)
    }
}
