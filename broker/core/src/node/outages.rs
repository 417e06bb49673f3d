//! What subscribers are told when a session with a peer ends, and when the next one begins.
//!
//! All who can have missed a message are warned at once. They get [`NoticeKind::Missed`], which
//! costs an MQTT subscriber its connection, unless it can be shown that they lack nothing that was
//! acknowledged. A peer that returns shows that with a [`Gap`], which names the topics that were
//! written meanwhile. One that was killed shows it by having died before it could give us up,
//! since until then its acknowledgements waited for us.

use std::collections::BTreeMap;
use std::time::Duration;

use super::output::StorageEvent;
use super::state::NodeState;
use super::suspects::Suspects;
use crate::mesh::Parting;
use crate::mesh::frames::{LinkGap, SessionFrame};
use crate::model::{Acked, BrokerId, ClientId, Group, NoticeKind, Scope, Set, TopicId};
use crate::router::{Subscription, SubscriptionId};

/// A silent peer has this long to return and say what was missed. Then the worst is assumed.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(30);
/// For this long after a peer fell silent, new subscriptions are warned that it is out of reach.
const WARNING_TIME: Duration = Duration::from_secs(600);
/// A peer that is forgotten only costs needless notices if it returns.
const KEPT_PEERS: usize = 256;

/// Times are 0 where there has been no such session.
#[derive(Debug, Default)]
struct PeerHistory {
    /// Set while there is a session.
    began_at: Option<Duration>,
    /// The end of the last session in which the peer's gap came, and of the last in which ours went.
    heard_until: Duration,
    told_until: Duration,
    awaits_gap: bool,
    has_sent_gap: bool,
    /// When it was lost, if it has neither returned nor been found dead since.
    absent_since: Option<Duration>,
    is_overdue: bool,
    /// The memory topics that it held when it was lost.
    logs: Set<TopicId>,
}

#[derive(Debug, Default)]
pub struct Outages(BTreeMap<BrokerId, PeerHistory>);

impl PeerHistory {
    fn is_lately_absent(&self, now: Duration) -> bool {
        (self.absent_since).is_some_and(|since| now < since + WARNING_TIME)
    }
}

impl Outages {
    pub fn note_session(&mut self, peer: BrokerId, now: Duration) {
        let standing = self.0.entry(peer).or_default();
        (standing.began_at, standing.awaits_gap) = (Some(now), true);
    }

    /// We have the peer's table, so from now on it is sent all that it wants.
    pub fn send_gap(&mut self, state: &mut NodeState, peer: BrokerId, now: Duration) {
        let standing = self.0.entry(peer).or_default();
        standing.has_sent_gap = true;
        let gap = LinkGap {
            age: now.saturating_sub(standing.told_until),
            acked: state.router.written(Acked::AtOnce).ages(now),
            unacked: state.router.written(Acked::Never).ages(now),
        };
        state.mesh.send(peer, SessionFrame::Gap(gap));
    }

    pub fn receive_gap(
        &mut self,
        state: &mut NodeState,
        peer: BrokerId,
        gap: LinkGap,
        now: Duration,
    ) {
        let standing = self.0.entry(peer).or_default();
        (standing.awaits_gap, standing.absent_since) = (false, None);
        // If we ended the last session first, we took subscriptions that the peer never heard of.
        let start = standing.heard_until.min(now.saturating_sub(gap.age));
        if gap.acked.is_empty() && gap.unacked.is_empty() {
            return;
        }
        let [acked, unacked] = [gap.acked, gap.unacked].map(|ages| {
            // An age does not include the time on the link, so these err on the late side.
            let times =
                (ages.into_iter()).filter_map(|(id, age)| Some((id, now.checked_sub(age)?)));
            Suspects::of(times.filter(|(_, at)| *at >= start), &state.catalogue)
        });
        tell(state, &Set::default(), |_, it| {
            notice_for(acked.has_live(&it.interest.selector.text, it.asked_at.uptime))
        });
        state
            .events
            .extend([acked, unacked].map(StorageEvent::Outage));
    }

    /// A session has ended. This drops the peer's table, whose notices go first.
    pub fn part_from(
        &mut self,
        state: &mut NodeState,
        peer: BrokerId,
        parting: &Parting,
        now: Duration,
    ) {
        let (feeders, is_dead) = (state.router.take_fed_by(peer), state.mesh.has_ended(peer));
        // One that is out of reach may never have met this run of the peer, or hear what it took.
        let mut others = self.0.iter().filter(|(other, _)| **other != peer);
        if (parting.has_stopped || is_dead) && others.any(|(_, it)| it.absent_since.is_some()) {
            (state.router.written(Acked::AtOnce)).note(&TopicId::default());
        }
        let standing = self.0.entry(peer).or_default();
        let began_at = standing.began_at.take().unwrap_or_default();
        let was_in_step = !standing.awaits_gap;
        if parting.has_stopped && was_in_step {
            self.0.remove(&peer);
            return state.drop_table(peer);
        }
        if std::mem::take(&mut standing.has_sent_gap) && !parting.lacks_gap() {
            standing.told_until = now;
        }
        if was_in_step {
            standing.heard_until = now;
        }
        standing.awaits_gap = true;
        standing.is_overdue &= standing.absent_since.is_some();
        standing.absent_since = (!is_dead).then(|| standing.absent_since.unwrap_or(now));
        // What it did not confirm is counted, and becomes part of its next gap.
        parting.visit_runs(|_, run| {
            state.router.count_drops(run.count as u64);
            if let Ok(id) = TopicId::plain(run.topic) {
                state.router.written(run.acked).note(&id);
            }
        });

        let table = state.catalogue.table(peer);
        let topics = table.iter().flat_map(|table| table.topics.keys()).cloned();
        if let Some(table) = table {
            let is_log = |id: &TopicId| table.log(id.as_bytes()).is_some();
            standing.logs = topics.clone().filter(is_log).collect();
        }
        self.forget_old_peers();
        let interests = table.iter().flat_map(|table| table.interests.keys());
        let groups = interests.filter_map(|it| it.group.clone()).collect();
        let suspects = if is_dead && !(was_in_step && parting.was_kept(began_at, now)) {
            Suspects::all(Duration::MAX)
        } else {
            // Declared publishers are answered at once.
            Suspects::of(topics.map(|id| (id, Duration::MAX)), &state.catalogue)
        };
        state.drop_table(peer);
        // A silent peer may be going on without us, and those whom it has fed cannot wait to hear.
        let least = if is_dead {
            Acked::AtOnce
        } else {
            Acked::OnReceipt
        };
        tell(state, &groups, |id, it| {
            let was_fed = feeders.get(&id).is_some_and(|&acked| acked >= least);
            notice_for(was_fed || suspects.has_live(&it.interest.selector.text, it.asked_at.uptime))
        });
        state.events.push_back(StorageEvent::Outage(suspects));
    }

    /// Gives up waiting for the gaps of peers that have died, or that stay away.
    pub fn review(&mut self, state: &mut NodeState, now: Duration) {
        let mut asked_by = None;
        for (&peer, standing) in &mut self.0 {
            let Some(since) = standing.absent_since else {
                standing.logs = Set::default();
                continue;
            };
            if standing.began_at.is_none() && state.mesh.has_ended(peer) {
                standing.absent_since = None;
                asked_by = Some(Duration::MAX);
            } else if now >= since + ACCOUNT_PATIENCE && !standing.is_overdue {
                standing.is_overdue = true;
                // Later ones would only reconnect into the same outage.
                asked_by = asked_by.max(Some(since));
            }
        }
        if let Some(asked_by) = asked_by {
            tell(state, &Set::default(), |_, it| {
                (it.asked_at.uptime <= asked_by).then_some(NoticeKind::Missed(0))
            });
            (state.events).push_back(StorageEvent::Outage(Suspects::all(asked_by)));
        }
    }

    /// Warns new subscriptions if a peer is out of reach, since they may end before it returns,
    /// or if they cover durable topics that this broker cannot read.
    pub fn warn(&self, state: &mut NodeState, client: ClientId, fresh: &[SubscriptionId]) {
        let has_outage = (self.0.values()).any(|it| it.is_lately_absent(state.clock.uptime));
        let all = (fresh.iter()).filter_map(|&id| state.router.subscriptions().get(id));
        let exposed = all.filter(|it| {
            (has_outage && is_exposed(state, it))
                || (state.catalogue).covers_unavailable(&it.interest.selector.text)
        });
        for text in Set::from_iter(exposed.map(|it| it.interest.selector.text.clone())) {
            state.tell(client, &text, NoticeKind::AtRisk);
        }
    }

    pub fn is_at_absent_peer(&self, id: &TopicId, now: Duration) -> bool {
        (self.0.values()).any(|it| it.is_lately_absent(now) && it.logs.contains(id))
    }

    fn forget_old_peers(&mut self) {
        let settled = self.0.iter().filter(|(_, it)| it.began_at.is_none());
        let settled = settled.filter(|(_, it)| it.absent_since.is_none());
        if self.0.len() > KEPT_PEERS
            && let Some((&oldest, _)) = settled.min_by_key(|(_, it)| it.heard_until)
        {
            self.0.remove(&oldest);
        }
    }
}

/// Whether any broker can have messages for it that only a session would bring.
fn is_exposed(state: &NodeState, subscription: &Subscription) -> bool {
    let selector = &subscription.interest.selector;
    let is_direct = selector.scope != Scope::Pattern;
    let holder = state.catalogue.holder(&selector.text);
    let is_safe = holder.is_some_and(|it| it.is_durable() || (it.is_owned() && is_direct));
    !is_safe && !selector.text.is_local()
}

/// Tells the exposed subscriptions what `judge` says, and warns the members of these groups.
fn tell(
    state: &mut NodeState,
    groups: &Set<Group>,
    judge: impl Fn(SubscriptionId, &Subscription) -> Option<NoticeKind>,
) {
    state.tell_each(|state, id, it| {
        let is_member = (it.interest.group.as_ref()).is_some_and(|name| groups.contains(name));
        match is_exposed(state, it) {
            true => judge(id, it),
            false => is_member.then_some(NoticeKind::AtRisk),
        }
    });
}

fn notice_for(has_missed: bool) -> Option<NoticeKind> {
    Some(match has_missed {
        true => NoticeKind::Missed(0),
        false => NoticeKind::AtRisk,
    })
}
