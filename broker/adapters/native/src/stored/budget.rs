//! The bounds on what connections have under way with stored topics, each and all together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use trefoil_adapter::model::Refusal;

use super::StoredServices;

/// With this much unanswered, a connection's requests wait.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Urgent requests have so much more, and so pass a client's own produces.
const URGENT_BYTES: usize = 1 << 20;
/// What a request costs besides its frame.
const REQUEST_BYTES: usize = 512;
/// How many consumers and unanswered fetches one connection may have.
const MAX_READERS: usize = 1024;
/// Output up to this size is held whatever the other connections hold.
const FREE_OUTPUT_BYTES: usize = 4096;

/// What one connection holds, or all of them.
#[derive(Default)]
pub struct Totals {
    request_bytes: AtomicUsize,
    readers: AtomicUsize,
    unwritten_bytes: AtomicUsize,
}

/// One connection's part of the broker's totals.
pub struct Budget {
    services: Arc<StoredServices>,
    own: Arc<Totals>,
}

/// Counts against both totals until it is dropped.
pub struct Charge {
    totals: [Arc<Totals>; 2],
    bytes: usize,
    readers: usize,
}

impl Budget {
    pub fn new(services: &Arc<StoredServices>) -> Self {
        Self {
            services: services.clone(),
            own: Arc::default(),
        }
    }

    /// Whether one more request may start.
    pub fn has_room(&self, is_urgent: bool) -> bool {
        let (own, all) = (&self.own, &self.services.totals);
        let limit = self.services.hub.config.total_inbound_bytes;
        let grace = if is_urgent { URGENT_BYTES } else { 0 };
        own.request_bytes.load(Relaxed) < MAX_REQUEST_BYTES + grace
            && all.request_bytes.load(Relaxed) < limit.saturating_add(16 * grace)
    }

    /// For a request whose frame has `bytes`.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.add(REQUEST_BYTES + bytes, 0)
    }

    /// For a consumer or a fetch. These are refused rather than made to wait, since they can last.
    pub fn charge_reader(&self) -> Result<Charge, Refusal> {
        if self.own.readers.load(Relaxed) >= MAX_READERS {
            return Err(Refusal::Full {
                what: "consumers and unanswered fetches on one connection",
                limit: MAX_READERS,
            });
        }
        let limit = self.services.hub.config.max_connections.max(MAX_READERS);
        if self.services.totals.readers.load(Relaxed) >= limit {
            return Err(Refusal::TooMany {
                what: "consumers and fetches",
                limit,
                flag: "--max-connections",
            });
        }
        Ok(self.add(0, 1))
    }

    fn add(&self, bytes: usize, readers: usize) -> Charge {
        let totals = [self.own.clone(), self.services.totals.clone()];
        for total in &totals {
            total.request_bytes.fetch_add(bytes, Relaxed);
            total.readers.fetch_add(readers, Relaxed);
        }
        Charge {
            totals,
            bytes,
            readers,
        }
    }

    /// The most that one read may ask for: readers share the outbound budgets.
    pub fn page_bytes(&self) -> usize {
        let config = &self.services.hub.config;
        let share = |budget: usize, total: &Totals| budget / total.readers.load(Relaxed).max(1);
        share(config.outbound_bytes, &self.own)
            .min(share(config.total_outbound_bytes, &self.services.totals))
            .min(config.max_message_bytes)
            .max(1)
    }

    pub fn set_unwritten(&self, bytes: usize) -> Result<(), Refusal> {
        let bytes = bytes.saturating_sub(FREE_OUTPUT_BYTES);
        let before = self.own.unwritten_bytes.swap(bytes, Relaxed);
        if bytes == before {
            return Ok(());
        }
        let all = &self.services.totals.unwritten_bytes;
        all.fetch_add(bytes.wrapping_sub(before), Relaxed);
        // A client is not closed for one page that it has had no time to take.
        let is_piling_up = before > 0 && bytes > before;
        if is_piling_up && all.load(Relaxed) > self.services.hub.config.total_outbound_bytes {
            return Err(Refusal::Backlog);
        }
        Ok(())
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        let all = &self.services.totals.unwritten_bytes;
        all.fetch_sub(self.own.unwritten_bytes.load(Relaxed), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for total in &self.totals {
            total.request_bytes.fetch_sub(self.bytes, Relaxed);
            total.readers.fetch_sub(self.readers, Relaxed);
        }
    }
}
