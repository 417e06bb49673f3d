//! The parts of a broker that adapters work with.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

#[cfg(feature = "network")]
use crate::client::Publisher;
use crate::client::{Client, RunEncoding};
use crate::groups::Groups;
use crate::hub::Hub;
use crate::model::{Principal, Refusal};
use crate::node::Stage;
#[cfg(feature = "network")]
use crate::queues::Queues;
use crate::router::EncodingId;
use crate::stored::Stored;

pub struct Core {
    pub hub: Arc<Hub>,
    pub stored: Arc<Stored>,
    pub groups: Arc<Groups>,
    #[cfg(feature = "network")]
    pub queues: Arc<Queues>,
    /// The tasks that a stopping broker waits for.
    pub finishing: TaskTracker,
    /// What every [`Client`] takes its deliveries in.
    encoding: EncodingId,
    /// Likewise with origins, which only a watcher pays for.
    watcher_encoding: EncodingId,
}

impl Core {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        let stored = Stored::new(hub.clone());
        let groups = Groups::new(stored.clone());
        let add = |encoding| hub.visit(|node| node.router.add_encoding(Box::new(encoding)));
        let encoding = add(RunEncoding::default());
        let watcher_encoding = add(RunEncoding::with_origins());
        Arc::new(Self {
            #[cfg(feature = "network")]
            queues: Queues::new(stored.clone(), groups.clone()),
            hub,
            stored,
            groups,
            finishing: TaskTracker::new(),
            encoding,
            watcher_encoding,
        })
    }

    /// Completes when the broker begins to stop.
    pub async fn stopping(&self) {
        self.hub.reach(Stage::is_stopping).await;
    }
}

impl Client {
    /// A client of an adapter's connection.
    pub async fn connect(core: &Core, principal: Principal, lossy: bool) -> Result<Self, Refusal> {
        Self::connect_with(&core.hub, core.encoding, principal, lossy).await
    }

    /// Likewise, for a lossy client that is in no group, and is told each message's origin.
    pub async fn watcher(core: &Core, principal: Principal) -> Result<Self, Refusal> {
        Self::connect_with(&core.hub, core.watcher_encoding, principal, true).await
    }
}

#[cfg(feature = "network")]
impl Publisher {
    pub async fn connect(core: &Core, principal: Principal) -> Result<Self, Refusal> {
        Client::connect(core, principal, false).await.map(Self::new)
    }
}
