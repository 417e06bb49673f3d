//! The parts of a broker that adapters work with.

use std::sync::Arc;

use tokio_util::task::TaskTracker;
use trefoil_core::model::TopicId;
use trefoil_core::model::{Principal, Refusal};
use trefoil_core::node::Stage;
use trefoil_core::router::EncodingId;
use trefoil_log::Records;
use trefoil_proto::bus::{Forward, Forwarded};
#[cfg(feature = "network")]
use trefoil_streams::client::Publisher;
use trefoil_streams::client::{Client, RunEncoding};
use trefoil_streams::groups::Groups;
use trefoil_streams::hub::Hub;
use trefoil_streams::hub::Pending;
use trefoil_streams::retained::Retained;
use trefoil_streams::stored::Stored;
#[cfg(feature = "network")]
use trefoil_streams::{operations::Operations, queues::Queues};

/// What an adapter is given.
pub struct Backend {
    /// The broker's settings, clocks, tasks and peers.
    pub hub: Arc<Hub>,
    /// Memory topics and durable topics.
    pub stored: Arc<Stored>,
    /// Their consumer groups.
    pub groups: Arc<Groups>,
    /// Exchanges and queues.
    #[cfg(feature = "network")]
    pub queues: Arc<Queues>,
    /// What operators and relays ask.
    #[cfg(feature = "network")]
    pub operations: Arc<Operations>,
    /// Each topic's retained message.
    pub retained: Arc<Retained>,
    /// The tasks that a stopping broker waits for.
    pub finishing: TaskTracker,
    /// What every [`Client`] takes its deliveries in.
    encoding: EncodingId,
    /// Likewise with origins, which only a watcher pays for.
    watcher_encoding: EncodingId,
}

impl Backend {
    /// Starts the parts that rest on the hub.
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let stored = Stored::new(hub.clone());
        #[cfg_attr(not(feature = "network"), expect(unused_variables))]
        let (groups, handovers) = Groups::new(stored.clone());
        let retained = Retained::new(stored.clone());
        let add = |encoding| hub.add_encoding(encoding);
        let encoding = add(RunEncoding::default());
        let watcher_encoding = add(RunEncoding::with_origins());
        Arc::new(Self {
            #[cfg(feature = "network")]
            queues: Queues::new(stored.clone(), groups.clone(), handovers),
            #[cfg(feature = "network")]
            operations: Operations::new(groups.clone(), stored.clone(), retained.clone()),
            retained,
            hub,
            stored,
            groups,
            finishing: TaskTracker::new(),
            encoding,
            watcher_encoding,
        })
    }

    /// Takes a relay's records from the log of `topic` in another network.
    #[cfg_attr(not(feature = "network"), expect(unused_variables))]
    pub fn forward(
        &self,
        principal: Principal,
        topic: TopicId,
        forward: Forward,
        records: Records,
    ) -> Pending<Forwarded> {
        #[cfg(feature = "network")]
        return self.operations.forward(principal, topic, forward, records);
        #[cfg(not(feature = "network"))]
        trefoil_streams::hub::ready(Err(Refusal::Invalid(
            "this broker was built without its network feature".into(),
        )))
    }

    /// Completes when the broker begins to stop.
    pub async fn stopping(&self) {
        self.hub.reach(Stage::is_stopping).await;
    }

    /// A client for one of an adapter's connections.
    pub async fn client(&self, principal: Principal, lossy: bool) -> Result<Client, Refusal> {
        let client = Client::connect_with(&self.hub, self.encoding, principal, lossy).await?;
        Ok(client.retaining_in(self.retained.clone()))
    }

    /// Likewise, for a lossy client that is in no group, and is told each message's origin.
    pub async fn watcher(&self, principal: Principal) -> Result<Client, Refusal> {
        Client::connect_with(&self.hub, self.watcher_encoding, principal, true).await
    }

    /// A client that gathers messages into batches.
    #[cfg(feature = "network")]
    pub async fn publisher(&self, principal: Principal) -> Result<Publisher, Refusal> {
        self.client(principal, false).await.map(Publisher::new)
    }
}
