//! Removing the topics and subscriptions of clients that have gone, a bounded part at a time.

use std::collections::VecDeque;

use super::losses::Losses;
use super::output::StorageEvent;
use super::state::NodeState;
use crate::model::{ClientId, Ending};

/// How many topics or subscriptions are removed in one go.
const STEP: usize = 256;
/// After so many ticks a clean-up no longer waits for peers that are slow to apply it.
const PACED_TICKS: u32 = 7;

#[derive(Debug, Default)]
pub struct Departures {
    /// The clients of which something is left.
    unfinished: VecDeque<(ClientId, Ending)>,
    /// For how many ticks there have been such clients.
    ticks: u32,
}

impl Departures {
    pub fn add(&mut self, state: &mut NodeState, losses: &mut Losses, id: ClientId, why: Ending) {
        let Some(client) = state.clients.all.remove(id) else {
            return;
        };
        state.clients.by_instance.swap_remove(&client.instance);
        if (state.router.sinks).may_have_unread(id, client.has_said_goodbye) {
            losses.add_shares_of(state, id);
        }
        // The topics of a stopping broker are lost with it, and may return elsewhere.
        let ending = match state.stage.is_stopping() {
            true => Ending::BrokerLost,
            false => why,
        };
        if !remove_some(state, id, ending) {
            self.unfinished.push_back((id, ending));
        }
        state.events.push_back(StorageEvent::Drained(id));
    }

    pub fn has(&self, id: ClientId) -> bool {
        self.unfinished.iter().any(|(other, _)| *other == id)
    }

    pub fn tick(&mut self) {
        self.ticks = (self.ticks + 1) * u32::from(!self.unfinished.is_empty());
    }

    /// A clean-up goes at the peers' pace, or it would queue up on the links in front of other
    /// clients' messages.
    pub fn is_due(&self, state: &NodeState) -> bool {
        let is_applied = || state.mesh.version() - state.mesh.confirmed() <= STEP as u64;
        !self.unfinished.is_empty() && (self.ticks >= PACED_TICKS || is_applied())
    }

    pub fn go_on(&mut self, state: &mut NodeState) {
        let is_done = |&mut (id, ending): &mut _| remove_some(state, id, ending);
        if let Some((id, _)) = self.unfinished.pop_front_if(is_done) {
            for (heir, client) in &mut state.clients.all {
                if client.replaces.take_if(|old| *old == id).is_some() {
                    state.router.sinks.woken.push(heir);
                }
            }
        }
    }
}

/// Answers whether that was all.
fn remove_some(state: &mut NodeState, id: ClientId, ending: Ending) -> bool {
    let subscriptions = state.router.subscriptions().of_sink(id).take(STEP);
    let subscriptions: Vec<_> = subscriptions.map(|(_, it)| it).collect();
    let topics = state.publications.of_client(id).cloned();
    let topics: Vec<_> = topics.take(STEP - subscriptions.len()).collect();
    (subscriptions.iter()).for_each(|&it| state.remove_subscription(it));
    topics.iter().for_each(|it| state.withdraw(id, it, ending));
    subscriptions.len() + topics.len() < STEP
}
