//! Linking through a third broker, where two cannot reach each other.
//!
//! Brokers tell their peers whom they have sound links to. One that lacks a link that a peer has
//! dials through that peer, and goes on dialling directly until that works again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::BrokerId;

/// Direct dials have this long to themselves, so that a mere reset leads to no detour.
const HEAD_START: Duration = Duration::from_millis(500);
const DIAL_INTERVAL: Duration = Duration::from_millis(300);

/// The dials through others, toward each broker that a peer has a sound link to while we have none.
#[derive(Debug, Default)]
pub struct Detours(BTreeMap<BrokerId, Search>);

#[derive(Debug)]
struct Search {
    due_at: Duration,
    /// The peers that reach it take turns.
    dials: usize,
}

impl Detours {
    /// Of the possible `ways`, each through a peer and to a broker, those to dial now.
    pub fn due(
        &mut self,
        ways: Vec<(BrokerId, BrokerId)>,
        now: Duration,
    ) -> Vec<(BrokerId, BrokerId)> {
        let (mut relays, mut due) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        (ways.into_iter()).for_each(|(via, far)| relays.entry(far).or_default().push(via));
        self.0.retain(|far, _| relays.contains_key(far));
        for (far, relays) in relays {
            let (due_at, dials) = (now + HEAD_START, 0);
            let search = self.0.entry(far).or_insert(Search { due_at, dials });
            if now >= search.due_at {
                due.push((relays[search.dials % relays.len()], far));
                (search.due_at, search.dials) = (now + DIAL_INTERVAL, search.dials + 1);
            }
        }
        due
    }
}
