//! The listings of the web console: of topics, exchanges, queues and bindings.
//!
//! A listing is read in slices on a thread of its own, so the core's lock is never held for long.
//! It is therefore no snapshot: what comes or goes meanwhile may or may not be in it.

mod counts;
mod page;
mod queues;
mod topics;
mod tree;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use page::{ListPage, Query};
use tokio::sync::Semaphore;
pub use topics::{Storage, TopicFilter};
pub use tree::{Child, Tree, TreeLevel};
use trefoil_core::catalogue::Catalogue;
use trefoil_core::model::{Principal, Refusal};
use trefoil_core::node::metrics::Figures;
use trefoil_core::node::status::Status;

use crate::hub::Hub;
pub use crate::outline::Outline;
use crate::stored::Stored;

/// So many entries are read in one hold of the lock.
const SLICE: usize = 512;

pub struct Inspector {
    stored: Arc<Stored>,
    /// One listing is read at a time, however many ask.
    turn: Arc<Semaphore>,
}

impl Inspector {
    pub fn new(stored: Arc<Stored>) -> Self {
        counts::serve(&stored);
        tree::serve(&stored);
        Self {
            stored,
            turn: Arc::new(Semaphore::new(1)),
        }
    }

    /// It names no topic and no client, so any user may see it.
    pub fn network(&self) -> Status {
        self.stored.hub.lock().node.status()
    }

    /// For how long the oldest message has waited that a client here has yet to be sent.
    pub fn longest_wait(&self) -> Duration {
        let hub = &self.stored.hub;
        let since = hub.lock().node.sinks().waiting_since();
        since.map_or(Duration::ZERO, |since| hub.uptime().saturating_sub(since))
    }

    /// The figures of `docs/reference/metrics.md`.
    pub async fn metrics(&self, principal: &Principal) -> Result<Figures, Refusal> {
        let measure = |hub: &Hub, _: &Principal| {
            let mut fans = hub.lock().node.outdated_fans();
            if let Some(fans) = &mut fans {
                let read = |catalogue: &Catalogue, slice| catalogue.fans_in(slice).collect();
                scan(hub, Catalogue::id_count, read, |fan| fans.add(fan));
            }
            hub.lock().node.metrics(fans)
        };
        self.read(principal, measure).await
    }

    /// Every listing passes through here.
    async fn read<T: Send + 'static>(
        &self,
        principal: &Principal,
        read: impl FnOnce(&Hub, &Principal) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (hub, turn) = (self.stored.hub.clone(), self.turn.clone());
        let (turn, principal) = (turn.acquire_owned().await, principal.clone());
        let reading = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            read(&hub, &principal)
        });
        reading.await.map_err(|_| Refusal::ShuttingDown)
    }
}

/// Has `read` copy slices out of one of the catalogue's maps, and `visit` them outside the lock.
///
/// A removal moves a map's last entry into the gap. Going from the end, that entry may be seen
/// twice, but none is missed.
fn scan<T>(
    hub: &Hub,
    length: fn(&Catalogue) -> usize,
    read: impl Fn(&Catalogue, Range<usize>) -> Vec<T>,
    mut visit: impl FnMut(T),
) {
    let mut end = usize::MAX;
    while end > 0 {
        let state = hub.lock();
        let catalogue = state.node.catalogue();
        end = end.min(length(catalogue));
        let start = end.saturating_sub(SLICE);
        let items = read(catalogue, start..end);
        drop(state);
        items.into_iter().for_each(&mut visit);
        // The lock is not fair, so those who wait for it need a chance to run.
        std::thread::yield_now();
        end = start;
    }
}
