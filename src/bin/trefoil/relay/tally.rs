//! What became of one direction's messages, for the log.

use std::time::Duration;

use tokio::time::Instant;
use tracing::{info, warn};
use trefoil::Error;
use trefoil_console::escaped;

use crate::output::{counted, json_line, print};

/// Refusals can come by the million, so they are logged together.
const REFUSAL_INTERVAL: Duration = Duration::from_secs(1);

/// It logs the totals when it is dropped, so however the relay stops.
#[derive(Default)]
pub struct RelayCounts {
    pub label: String,
    /// Of its topics: live or durable.
    kind: &'static str,
    prints_json: bool,
    pub sent: u64,
    /// Those that had been in the destination, or had made enough hops.
    pub left: u64,
    pub missed: u64,
    /// How often an unknown number may have been missed.
    pub gaps: u64,
    /// Whether the destination has yet to confirm some of what was taken.
    pub is_unconfirmed: bool,
    refused: u64,
    /// The refusals that are not in the log yet, with the first one's reason.
    unlogged: Option<(u64, String)>,
    logged_at: Option<Instant>,
}

impl RelayCounts {
    pub fn new(label: &str, kind: &'static str, prints_json: bool) -> Self {
        let mut tally = Self::default();
        (tally.kind, tally.prints_json) = (kind, prints_json);
        label.clone_into(&mut tally.label);
        tally
    }

    /// Moves a message from the sent to the refused.
    pub fn refuse(&mut self, why: Error) {
        self.refuse_many(1, why);
    }

    pub fn refuse_many(&mut self, count: u64, why: impl ToString) {
        self.sent = self.sent.saturating_sub(count);
        self.refused += count;
        if count > 0 {
            self.unlogged.get_or_insert_with(|| (0, why.to_string())).0 += count;
        }
        if self.due().is_some_and(|due| due <= Instant::now()) {
            self.log_refusals();
        }
    }

    /// When to call [`Self::log_refusals`].
    pub fn due(&self) -> Option<Instant> {
        self.unlogged.as_ref()?;
        Some((self.logged_at).map_or_else(Instant::now, |at| at + REFUSAL_INTERVAL))
    }

    pub fn log_refusals(&mut self) {
        if let Some((count, why)) = self.unlogged.take() {
            let (count, why) = (counted(count, "message"), escaped(&why));
            warn!("{}: the destination refused {count}: {why}", self.label);
            self.logged_at = Some(Instant::now());
        }
    }
}

impl Drop for RelayCounts {
    fn drop(&mut self) {
        self.log_refusals();
        let label = &self.label;
        if self.is_unconfirmed {
            self.gaps += 1;
            warn!("{label}: stopped before all was passed on, so messages may have been missed");
        }
        info!(
            "{label}: of {} topics, in all {} carried, {} refused, {} left, {} missed, and {} of unknown size",
            self.kind,
            self.sent,
            self.refused,
            self.left,
            self.missed,
            counted(self.gaps, "gap")
        );
        if self.prints_json {
            let totals = serde_json::json!({
                "direction": label, "topics": self.kind, "carried": self.sent,
                "refused": self.refused, "left": self.left, "missed": self.missed, "gaps": self.gaps,
            });
            // The log has them too.
            let _ = print(&json_line(&totals));
        }
    }
}
