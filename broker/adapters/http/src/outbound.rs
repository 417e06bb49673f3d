//! Counting answers that may be large against the outbound budget, until they are written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use trefoil_adapter::model::Refusal;

use super::Api;

struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

pub fn counted(api: &Api, bytes: Vec<u8>) -> Bytes {
    api.outbound_bytes.fetch_add(bytes.len(), Relaxed);
    Bytes::from_owner(Counted(bytes, api.outbound_bytes.clone()))
}

/// Whether another such answer may begin.
pub fn check_room(api: &Api) -> Result<(), Refusal> {
    let budget = api.hub.config.total_outbound_bytes;
    if api.outbound_bytes.load(Relaxed) > budget {
        return Err(Refusal::TooMany {
            what: "bytes of unwritten answers",
            limit: budget,
            flag: "--max-outbound-total",
        });
    }
    Ok(())
}
