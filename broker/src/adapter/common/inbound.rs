//! The budget for the unfinished and parked input of all connections together.

use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::hub::Hub;
use crate::model::Refusal;

/// Input up to this size is held whatever the other connections hold.
const FREE_BYTES: usize = 4096;
/// What all that have not logged in may hold together, besides one message.
const STRANGERS_BYTES: usize = 16 << 20;

/// One connection's part, which it gives back when it is dropped.
pub struct Inbound<H: Deref<Target = Hub>> {
    hub: H,
    bytes: usize,
    is_stranger: bool,
}

pub type InboundShare<'a> = Inbound<&'a Hub>;

impl<H: Deref<Target = Hub>> Inbound<H> {
    pub fn new(hub: H) -> Self {
        Self {
            hub,
            bytes: 0,
            is_stranger: false,
        }
    }

    /// Chooses the budget for the next `account`. Strangers have their own, so that they cannot
    /// starve the clients that are in.
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    pub fn set_stranger(&mut self, is_stranger: bool) {
        if is_stranger != self.is_stranger {
            let bytes = std::mem::take(&mut self.bytes);
            self.total().fetch_sub(bytes, Relaxed);
            self.is_stranger = is_stranger;
        }
    }

    fn total(&self) -> &AtomicUsize {
        match self.is_stranger {
            true => &self.hub.strangers_bytes,
            false => &self.hub.inbound_bytes,
        }
    }

    fn limit(&self) -> usize {
        match self.is_stranger {
            true => STRANGERS_BYTES + self.hub.config.max_message_bytes,
            false => self.hub.config.total_inbound_bytes,
        }
    }

    /// Records what the connection holds now. It is refused if that has grown beyond the budget.
    pub fn account(&mut self, held_bytes: usize) -> Result<(), Refusal> {
        let held = held_bytes.saturating_sub(FREE_BYTES);
        let before = std::mem::replace(&mut self.bytes, held);
        if held != before {
            self.total().fetch_add(held.wrapping_sub(before), Relaxed);
        }
        if held > before && self.is_over_budget() {
            return Err(Refusal::TooMany {
                what: "bytes of unfinished frames",
                limit: self.limit(),
                flag: "--max-inbound-total",
            });
        }
        Ok(())
    }

    pub fn is_over_budget(&self) -> bool {
        self.bytes > 0 && self.total().load(Relaxed) > self.limit()
    }
}

impl<H: Deref<Target = Hub>> Drop for Inbound<H> {
    fn drop(&mut self) {
        self.total().fetch_sub(self.bytes, Relaxed);
    }
}
