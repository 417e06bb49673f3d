//! The budget for the unfinished and parked input of all connections together.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use crate::hub::Hub;
use crate::model::Refusal;

/// Input up to this size is held whatever the other connections hold.
const FREE_BYTES: usize = 4096;

/// One connection's part, which it gives back when it is dropped.
pub struct Inbound<H: Deref<Target = Hub>> {
    hub: H,
    bytes: usize,
}

pub type InboundShare<'a> = Inbound<&'a Hub>;

impl<H: Deref<Target = Hub>> Inbound<H> {
    pub fn new(hub: H) -> Self {
        Self { hub, bytes: 0 }
    }

    /// Records what the connection holds now. It is refused if that has grown beyond the budget.
    pub fn account(&mut self, held_bytes: usize) -> Result<(), Refusal> {
        let held = held_bytes.saturating_sub(FREE_BYTES);
        let before = std::mem::replace(&mut self.bytes, held);
        if held != before {
            (self.hub.inbound_bytes).fetch_add(held.wrapping_sub(before), Relaxed);
        }
        if held > before && self.is_over_budget() {
            return Err(Refusal::TooMany {
                what: "bytes of unfinished frames",
                limit: self.hub.config.total_inbound_bytes,
                flag: "--max-inbound-total",
            });
        }
        Ok(())
    }

    pub fn is_over_budget(&self) -> bool {
        self.bytes > 0 && self.hub.inbound_bytes.load(Relaxed) > self.hub.config.total_inbound_bytes
    }
}

impl<H: Deref<Target = Hub>> Drop for Inbound<H> {
    fn drop(&mut self) {
        self.hub.inbound_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
