//! The wills of the clients of other brokers, by client id.

use std::collections::HashMap;

use trefoil_adapter::model::BrokerId;

use super::wire::{Claim, Owner, Will};

/// The survivors take turns this far apart, so that the first to act has told the others.
const TURN_MS: u64 = 2000;
/// So long, a lost broker that returns can be told not to publish a will again.
const SETTLED_MS: u64 = 3_600_000;

#[derive(Default)]
pub struct PeerWills(HashMap<String, PeerWill>);

struct PeerWill {
    owner: Owner,
    /// `None` once a survivor has published it.
    will: Option<Box<Will>>,
    /// When its broker was found to be lost.
    orphaned_ms: Option<u64>,
}

impl PeerWills {
    /// Notes a peer's connection, in place of any earlier one.
    pub fn keep(&mut self, claim: Claim) {
        if (self.0.get(&claim.client_id)).is_some_and(|kept| kept.owner > claim.owner) {
            return;
        }
        let peer_will = PeerWill {
            owner: claim.owner,
            will: claim.will,
            orphaned_ms: None,
        };
        match peer_will.will {
            Some(_) => self.0.insert(claim.client_id, peer_will),
            None => self.0.remove(&claim.client_id),
        };
    }

    /// Notes a stored will of a lost broker's client, unless this broker knows better.
    pub fn adopt(&mut self, claim: Claim) {
        if self
            .0
            .get(&claim.client_id)
            .is_none_or(|kept| kept.owner < claim.owner)
        {
            self.keep(claim);
        }
    }

    pub fn forget(&mut self, broker: u64) {
        self.0.retain(|_, kept| kept.owner.broker != broker);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The client has come here. Answers its earlier connection, if a survivor published that one's will.
    pub fn supersede(&mut self, claim: &Claim) -> Option<Owner> {
        let earlier = self.0.remove(&claim.client_id)?;
        earlier.will.is_none().then_some(earlier.owner)
    }

    /// Another broker has dealt with a will: the client's own, or else a survivor.
    pub fn settle(&mut self, claim: &Claim) {
        match self.0.get_mut(&claim.client_id) {
            Some(kept) if kept.owner != claim.owner => {}
            Some(kept) if claim.settled.is_some() => kept.will = None,
            _ => drop(self.0.remove(&claim.client_id)),
        }
    }

    /// Takes the wills of lost brokers that it is this broker's turn to publish.
    pub fn take_due(&mut self, alive: &[BrokerId], turn: u64, now: u64) -> Vec<Claim> {
        let mut due = Vec::new();
        self.0.retain(|client_id, kept| {
            if alive.contains(&BrokerId(kept.owner.broker)) {
                kept.orphaned_ms = None;
                return kept.will.is_some();
            }
            let orphaned = *kept.orphaned_ms.get_or_insert(now);
            let is_due = |will: &mut Box<Will>| {
                let delayed = orphaned + u64::from(will.delay_s) * 1000;
                let due = will.due_ms.unwrap_or(delayed).max(orphaned);
                due.saturating_add(turn * TURN_MS) <= now
            };
            if let Some(will) = kept.will.take_if(is_due) {
                kept.orphaned_ms = Some(now);
                due.push(Claim {
                    client_id: client_id.clone(),
                    owner: kept.owner,
                    clean_start: false,
                    will: Some(will),
                    settled: Some(kept.owner),
                });
                return true;
            }
            kept.will.is_some() || now < orphaned + SETTLED_MS
        });
        due
    }
}
