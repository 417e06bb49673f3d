//! Asks connections for what only their adapters know. They keep nothing for it in between.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use trefoil_core::locking::lock;
use trefoil_core::model::{ClientId, Map, StoredTopic};
use trefoil_proto::admin::Backlog;

use super::Hub;

const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// What an adapter knows of its client.
#[derive(Debug, Default)]
pub struct ClientReport {
    pub backlog: Backlog,
    /// Its subscriptions that the core does not serve.
    pub filters: Vec<String>,
    /// Where it reads logs on its own: in which partition, and at which offset.
    pub places: Vec<(StoredTopic, u32, u64)>,
}

#[derive(Default)]
pub struct Census {
    round: AtomicU32,
    /// There is a map while a round lasts.
    reports: Mutex<Option<Map<ClientId, ClientReport>>>,
    turn: tokio::sync::Mutex<()>,
}

impl Census {
    #[inline]
    pub fn round(&self) -> u32 {
        self.round.load(Relaxed)
    }

    pub fn answer(&self, client: ClientId, report: ClientReport) {
        if let Some(reports) = &mut *lock(&self.reports) {
            reports.insert(client, report);
        }
    }
}

impl Hub {
    /// The reports of those of these clients that give one in time.
    pub async fn take_census(&self, mut awaited: Vec<ClientId>) -> Map<ClientId, ClientReport> {
        let (census, _turn) = (&self.census, self.census.turn.lock().await);
        *lock(&census.reports) = Some(Map::default());
        census.round.fetch_add(1, Relaxed);
        for some in awaited.chunks(512) {
            some.iter()
                .for_each(|id| self.visit(|it| it.node.sinks_mut().rouse(*id)));
            tokio::task::yield_now().await;
        }
        let answered = async {
            while !awaited.is_empty() {
                sleep(LOOK_INTERVAL).await;
                let (state, reports) = (self.lock(), lock(&census.reports));
                awaited.retain(|id| {
                    state.clients.contains_key(*id)
                        && reports.as_ref().is_some_and(|it| !it.contains_key(id))
                });
            }
        };
        // One that is still in its handshake gives none.
        let _ = timeout(PATIENCE, answered).await;
        lock(&census.reports).take().unwrap_or_default()
    }
}
