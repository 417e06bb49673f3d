//! Appends that are answered on arrival, and so have nobody but the broker to bound them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use trefoil_core::model::Refusal;
use trefoil_log::Records;

use super::log::OnLoss;
use crate::engine::no_room_to_store;
use crate::hub::{Hub, Pending, ready};

/// Beyond this much that is not stored yet, an answer waits until its messages are.
const WAITING_BYTES: usize = 32 << 20;
/// A writer can leave without waiting, so beyond this appends are refused.
const REFUSING_BYTES: usize = 256 << 20;
const APPEND_BYTES: usize = 1024;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Arrivals {
    bytes: AtomicUsize,
    tasks: TaskTracker,
}

impl Arrivals {
    /// Has `start` store the records, if there is room for them.
    pub fn accept(
        self: &Arc<Self>,
        hub: &Arc<Hub>,
        records: &Records,
        start: impl FnOnce() -> Pending<Option<u64>>,
        on_loss: OnLoss,
    ) -> Pending<Option<u64>> {
        if self.bytes.load(Relaxed) >= REFUSING_BYTES {
            return ready(Err(no_room_to_store()));
        }
        let cost = APPEND_BYTES + records.bytes().len();
        let held = self.bytes.fetch_add(cost, Relaxed);
        let (stored, (tell, told)) = (start(), oneshot::channel());
        let arrivals = self.clone();
        // Dropped first, or a failure that comes at once would reach nobody.
        let told = (held >= WAITING_BYTES).then_some(told);
        hub.spawn(self.tasks.track_future(async move {
            let outcome = stored.await.map(|_| None);
            arrivals.bytes.fetch_sub(cost, Relaxed);
            if let Err(Err(refusal)) = tell.send(outcome) {
                on_loss(refusal);
            }
        }));
        let Some(told) = told else {
            return ready(Ok(None));
        };
        (told.map(|told| told.unwrap_or(Err(Refusal::ShuttingDown)))).boxed()
    }

    /// Waits a little for those that are under way.
    pub async fn drain(&self) {
        self.tasks.close();
        // What cannot be stored by then was never promised.
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.tasks.wait()).await;
    }
}
