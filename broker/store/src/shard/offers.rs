//! The ledgers that a leader keeps for a while, for followers to pull.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use trefoil_log::wire_struct;

use super::peers::PIECE_BYTES;
use crate::Error;

const MAX_OFFERS: usize = 4;
const OFFER_TIME: Duration = Duration::from_secs(60);

/// Names a ledger, which may be too large for one call.
#[derive(Debug, Clone, Copy)]
pub(super) struct Manifest {
    pub offer: u64,
    pub length: usize,
}

wire_struct!(Manifest: offer, length);

/// The encoded ledgers that peers may be pulling.
#[derive(Default)]
pub(super) struct Offers(VecDeque<(u64, Instant, Bytes)>);

impl Offers {
    pub fn add(&mut self, ledger: Bytes) -> Manifest {
        let manifest = Manifest {
            offer: fastrand::u64(..),
            length: ledger.len(),
        };
        self.0.truncate(MAX_OFFERS - 1);
        self.0.push_front((manifest.offer, Instant::now(), ledger));
        manifest
    }

    pub fn piece(&self, offer: u64, position: usize) -> Result<Bytes, Error> {
        let found = self
            .0
            .iter()
            .find(|(id, _, ledger)| *id == offer && position < ledger.len());
        let (_, _, ledger) =
            found.ok_or_else(|| Error::Unavailable("the snapshot has expired".into()))?;
        Ok(ledger.slice(position..ledger.len().min(position + PIECE_BYTES)))
    }

    pub fn expire(&mut self) {
        self.0.retain(|(_, made, _)| made.elapsed() < OFFER_TIME);
    }
}
