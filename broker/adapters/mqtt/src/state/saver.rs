//! A connected persistent session's row: changed here, and saved to its home behind the changes.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::stored::Pending;
use trefoil_adapter::{PATIENCE, lock};

use super::super::marks::now_ms;
use super::Sessions;
use super::wire::{Action, Change, Row, unless_replaced};

/// Until the last save is stored, the session does not begin to expire.
const LAST_PATIENCE: Duration = Duration::from_secs(3600);

pub struct RowSaver {
    row: Mutex<Row>,
    /// Wakes the task that saves.
    changed: watch::Sender<()>,
    /// The version that is stored. A failure stays, and ends the connection.
    saved: watch::Sender<Result<u64, Refusal>>,
}

impl RowSaver {
    pub fn start(sessions: &Arc<Sessions>, client_id: String, row: Row) -> Arc<Self> {
        let (changed, changes) = watch::channel(());
        let this = Arc::new(Self {
            saved: watch::Sender::new(Ok(row.lease.version)),
            row: Mutex::new(row),
            changed,
        });
        let saving = (this.clone()).keep_saved(sessions.clone(), client_id, changes);
        sessions.backend.hub.spawn(saving);
        this
    }

    /// Changes made through this are saved only with the next [`Self::save`].
    pub fn row(&self) -> MutexGuard<'_, Row> {
        lock(&self.row)
    }

    /// Starts to save the row as it is now, and answers the version that it has.
    pub fn touch(&self) -> u64 {
        let mut row = self.row();
        row.lease.version += 1;
        self.changed.send_replace(());
        row.lease.version
    }

    pub fn save(&self) -> Pending<()> {
        self.until_saved(self.touch())
    }

    /// The version that is stored, or 0 after a failure.
    pub fn stored(&self) -> u64 {
        self.saved.borrow().as_ref().map_or(0, |version| *version)
    }

    /// The last save, from which the session's expiry counts.
    pub fn close(&self) -> Pending<()> {
        // One lock for both, since the first save that has an end is the last.
        let mut row = self.row();
        row.lease.ended_ms = Some(now_ms());
        row.lease.version += 1;
        self.changed.send_replace(());
        self.until_saved(row.lease.version)
    }

    /// Ends the connection.
    pub fn fail(&self, why: Refusal) {
        self.saved
            .send_modify(|saved| *saved = saved.clone().and(Err(why)));
    }

    /// Completes only if saving fails.
    pub fn failure(&self) -> Pending<()> {
        self.until_saved(u64::MAX)
    }

    pub fn until_saved(&self, version: u64) -> Pending<()> {
        let mut saved = self.saved.subscribe();
        Box::pin(async move {
            let saved = saved.wait_for(|it| !it.as_ref().is_ok_and(|&saved| saved < version));
            let outcome = saved.await.map_err(|_| Refusal::ShuttingDown)?;
            outcome.clone().map(drop)
        })
    }

    async fn keep_saved(
        self: Arc<Self>,
        sessions: Arc<Sessions>,
        client_id: String,
        mut changes: watch::Receiver<()>,
    ) {
        let mut reunions = sessions.reunions.subscribe();
        loop {
            let is_wanted = tokio::select! {
                biased;
                _ = changes.changed() => true,
                // The home may have taken this broker for lost, and begun to expire the session.
                _ = reunions.changed() => false,
            };
            if !is_wanted {
                self.row().lease.version += 1;
            }
            let row = self.row().clone();
            let lease = row.lease;
            let change = Change {
                client_id: client_id.clone(),
                row,
                clean_start: false,
            };
            let patience = lease.ended_ms.map_or(PATIENCE, |_| LAST_PATIENCE);
            let saving = sessions
                .rows
                .ask(Action::Save(change).into_bytes(), patience);
            let outcome = match Box::pin(saving).await {
                // Nothing waits for this one, and the next reunion repeats it.
                Err(Refusal::Unavailable(_)) if !is_wanted => continue,
                outcome => outcome.map(|_| lease.version).map_err(unless_replaced),
            };
            self.saved.send_modify(|saved| {
                if saved.is_ok() {
                    *saved = outcome;
                }
            });
            if lease.ended_ms.is_some() {
                return;
            }
        }
    }
}
