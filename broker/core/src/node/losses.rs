//! Losses that one broker finds and that concern subscribers at any: see [`Loss`].

use super::output::StorageEvent;
use super::state::NodeState;
use crate::model::{ClientId, Loss, Message, NoticeKind, Patterns, Set, TopicId};

/// A relay declares a topic below this at the network that it reads.
const RELAY_MARKS: &str = "$relay/mark/";
/// Further losses are reported together at the next tick, since members may go by the thousand.
const REPORTS_PER_TICK: u32 = 8;

#[derive(Debug, Default)]
pub struct Losses {
    unreported: Set<Loss>,
    reports_since_tick: u32,
}

impl Losses {
    pub fn add(&mut self, loss: Loss) {
        self.unreported.insert(loss);
    }

    /// A client goes without having read all that it was given, as far as anyone can know.
    pub fn add_shares_of(&mut self, state: &NodeState, client: ClientId) {
        for (interest, _) in state.router.subscriptions().of_sink(client) {
            if let Some(name) = &interest.group {
                self.add(Loss::Share(interest.selector.text.clone(), name.clone()));
            }
        }
    }

    pub fn tick(&mut self) {
        self.reports_since_tick = 0;
    }

    #[inline]
    pub fn report_due(&mut self, state: &mut NodeState) {
        let unserved = state.router.unserved();
        let has_some = !(unserved.is_empty() && self.unreported.is_empty());
        if has_some && self.reports_since_tick < REPORTS_PER_TICK {
            self.reports_since_tick += 1;
            self.unreported.append(unserved);
            report(state, std::mem::take(&mut self.unreported));
        }
    }
}

/// Tells the subscribers here and at every peer, in order with this broker's messages.
fn report(state: &mut NodeState, losses: impl IntoIterator<Item = Loss>) {
    let losses = Vec::from_iter(losses);
    for peer in state.mesh.sessions() {
        state.mesh.send_losses(peer, &losses);
    }
    tell(state, &losses);
}

/// Acts on a relay's reports, for the topics that it may write.
pub fn report_relayed(state: &mut NodeState, client: ClientId, reports: &[Message]) {
    let selectors = (reports.iter()).filter_map(|it| TopicId::or_pattern(it.key).ok());
    let mut selectors: Set<_> = selectors.collect();
    selectors.retain(|it| state.clients.all[client].principal.may_write(it).is_ok());
    report(state, selectors.into_iter().map(Loss::Relayed));
}

/// Tells the subscribers here.
pub fn tell(state: &mut NodeState, losses: &[Loss]) {
    let mut by_selector = Patterns::default();
    for loss in losses {
        if let Loss::Log(_) | Loss::Copies(..) = loss {
            state.events.push_back(StorageEvent::Loss(loss.clone()));
        }
        if !matches!(loss, Loss::Copies(..)) {
            by_selector.edit(loss.selector().as_str(), |list| list.push(loss));
        }
    }
    if by_selector.is_empty() {
        return;
    }
    state.tell_each(|state, _, it| {
        let (missed, mut kind) = (Some(NoticeKind::Missed(0)), None);
        let is_mark = |id: &TopicId| id.as_str().starts_with(RELAY_MARKS);
        let is_relay = || state.publications.of_client(it.sink).any(is_mark);
        let is_durable = |id: &TopicId| state.catalogue.durable(id.as_bytes()).is_some();
        by_selector.overlapping(it.interest.selector.text.as_str(), |loss| match loss {
            Loss::Share(_, name) if it.interest.group.as_ref() == Some(name) => {
                kind.get_or_insert(NoticeKind::AtRisk);
            }
            // A pattern gets a memory topic's messages live, and a durable one's from its log.
            Loss::Log(id) if it.is_direct() || is_durable(id) => kind = missed,
            // A notice has no marks, so relays would pass it round for ever.
            Loss::Relayed(_) if !is_relay() => kind = missed,
            _ => {}
        });
        kind
    });
}
