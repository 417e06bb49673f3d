//! What subscribers are told when a session with a peer ends, and when the next one begins.
//!
//! All who can have missed a message are warned at once. They get [`NoticeKind::Missed`], which
//! costs an MQTT subscriber its connection, unless it can be shown that they lack nothing that was
//! acknowledged. A peer that returns shows that with a [`Gap`], which names the topics that were
//! written meanwhile. One that was killed shows it by having died before it could give us up,
//! since until then its acknowledgements waited for us.

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::warn;

use super::Node;
use crate::catalogue::Mention;
use crate::mesh::Parting;
use crate::mesh::frames::{Frame, Gap};
use crate::model::{
    Acked, BrokerId, ClientId, Filter, Group, Loss, NoticeKind, Patterns, Run, Scope, Set, TopicId,
};
use crate::router::{Subscription, SubscriptionId, Written};

/// A silent peer has this long to return and say what was missed. Then the worst is assumed.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(30);
/// For this long after a peer fell silent, new subscriptions are warned that it is out of reach.
const WARNING_TIME: Duration = Duration::from_secs(600);
/// A peer that is forgotten only costs needless notices if it returns.
const KEPT_PEERS: usize = 256;

/// Times are 0 where there has been no such session.
#[derive(Debug, Default)]
struct Standing {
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
pub(super) struct Outages(BTreeMap<BrokerId, Standing>);

/// Topics that may have had messages, each with the latest time that one can have.
#[derive(Default)]
struct Suspects {
    live: Patterns<(TopicId, Duration)>,
    /// Subscribers read these from their logs, so only bindings can have missed anything.
    durable: Patterns<(TopicId, Duration)>,
    any: Option<Duration>,
}

impl Suspects {
    fn all() -> Self {
        Self {
            any: Some(Duration::MAX),
            ..Self::default()
        }
    }

    fn has_live(&self, selector: &TopicId, since: Duration) -> bool {
        let mut found = self.any >= Some(since);
        (self.live).overlapping(selector.as_str(), |(_, at)| found |= *at >= since);
        found
    }

    /// Whether a binding can have missed anything.
    fn has(&self, source: &TopicId, filter: &Filter, since: Duration) -> bool {
        let mut found = self.any >= Some(since);
        for topics in [&self.live, &self.durable] {
            topics.overlapping(source.as_str(), |(id, at)| {
                let passes = || filter.admits_topic(&id.as_str().replace('/', "."));
                found |= *at >= since && (id.is_pattern() || passes());
            });
        }
        found
    }
}

impl Node {
    pub(super) fn note_session(&mut self, peer: BrokerId, now: Duration) {
        let standing = self.outages.0.entry(peer).or_default();
        (standing.began_at, standing.awaits_gap) = (Some(now), true);
    }

    /// We have the peer's table, so from now on it is sent all that it wants.
    pub(super) fn send_gap(&mut self, peer: BrokerId, now: Duration) {
        let standing = self.outages.0.entry(peer).or_default();
        standing.has_sent_gap = true;
        let gap = Gap {
            age: now.saturating_sub(standing.told_until),
            acked: self.router.written(Acked::AtOnce).ages(now),
            unacked: self.router.written(Acked::Never).ages(now),
        };
        self.mesh.send(peer, Frame::Gap(gap));
    }

    pub(super) fn receive_gap(&mut self, peer: BrokerId, gap: Gap, now: Duration) {
        let standing = self.outages.0.entry(peer).or_default();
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
            self.suspects(times.filter(|(_, at)| *at >= start))
        });
        self.tell_of_outage(&Set::default(), |_, it| {
            Some(notice_for(
                acked.has_live(&it.interest.selector.text, it.asked_at),
            ))
        });
        self.report_logs(|id, filter, since| {
            acked.has(id, filter, since) || unacked.has(id, filter, since)
        });
    }

    /// A session has ended. This drops the peer's table, whose notices go first.
    pub(super) fn part_from(&mut self, peer: BrokerId, parting: &Parting, now: Duration) {
        let feeders = self.router.take_fed_by(peer);
        // One that is out of reach may never have met this run of the peer, or hear what it took.
        let mut others = self.outages.0.iter().filter(|(other, _)| **other != peer);
        if (parting.has_stopped || self.mesh.has_ended(peer))
            && others.any(|(_, it)| it.absent_since.is_some())
        {
            self.router.written(Acked::AtOnce).note(&TopicId::default());
        }
        let standing = self.outages.0.entry(peer).or_default();
        let began_at = standing.began_at.take().unwrap_or_default();
        let was_in_step = !standing.awaits_gap;
        if parting.has_stopped && was_in_step {
            self.outages.0.remove(&peer);
            return self.drop_table(peer);
        }
        if std::mem::take(&mut standing.has_sent_gap) && !parting.lacks_gap() {
            standing.told_until = now;
        }
        if was_in_step {
            standing.heard_until = now;
        }
        let is_dead = self.mesh.has_ended(peer);
        standing.awaits_gap = true;
        standing.is_overdue &= standing.absent_since.is_some();
        standing.absent_since = (!is_dead).then(|| standing.absent_since.unwrap_or(now));
        if let Some(table) = self.catalogue.table(peer) {
            let is_log = |it: &Mention| it.claim().is_some_and(|claim| claim.memory.is_some());
            let logs = table.topics.iter().filter(|(_, mention)| is_log(mention));
            standing.logs = logs.map(|(id, _)| id.clone()).collect();
        }
        self.forget_old_peers();
        self.note_unreported(parting);

        let table = self.catalogue.table(peer);
        let interests = table.iter().flat_map(|table| table.interests.keys());
        let groups = interests.filter_map(|it| it.group.clone()).collect();
        let suspects = if is_dead && !(was_in_step && parting.was_kept(began_at, now)) {
            Suspects::all()
        } else {
            // Declared publishers are answered at once.
            let declared = table.iter().flat_map(|table| table.topics.keys());
            self.suspects(declared.map(|id| (id.clone(), Duration::MAX)))
        };
        self.drop_table(peer);
        // A silent peer may be going on without us, and those whom it has fed cannot wait to hear.
        let least = if is_dead {
            Acked::AtOnce
        } else {
            Acked::OnReceipt
        };
        self.tell_of_outage(&groups, |id, it| {
            let was_fed = feeders.get(&id).is_some_and(|&acked| acked >= least);
            let text = &it.interest.selector.text;
            Some(notice_for(was_fed || suspects.has_live(text, it.asked_at)))
        });
        self.report_logs(|id, filter, since| suspects.has(id, filter, since));
    }

    /// Gives up waiting for the word of peers that have died, or that stay away.
    pub(super) fn review_outages(&mut self, now: Duration) {
        let mut asked_by = None;
        for (&peer, standing) in &mut self.outages.0 {
            let Some(since) = standing.absent_since else {
                standing.logs = Set::default();
                continue;
            };
            if standing.began_at.is_none() && self.mesh.has_ended(peer) {
                standing.absent_since = None;
                asked_by = Some(Duration::MAX);
            } else if now >= since + ACCOUNT_PATIENCE && !standing.is_overdue {
                standing.is_overdue = true;
                // Later ones would only reconnect into the same outage.
                asked_by = asked_by.max(Some(since));
            }
        }
        if let Some(asked_by) = asked_by {
            self.tell_of_outage(&Set::default(), |_, it| {
                (it.asked_at <= asked_by).then_some(NoticeKind::Missed(0))
            });
            self.report_logs(|_, _, made_at| made_at <= asked_by);
        }
    }

    /// Warns new subscriptions if a peer is out of reach, since they may end before it returns,
    /// or if they cover durable topics that this broker cannot read.
    pub(super) fn warn_of_outages(&mut self, client: ClientId, fresh: &[SubscriptionId]) {
        let mut absences = self.outages.0.values().filter_map(|it| it.absent_since);
        let has_outage = absences.any(|since| self.clock.uptime < since + WARNING_TIME);
        let all = (fresh.iter()).filter_map(|&id| self.router.subscriptions().get(id));
        let exposed = all.filter(|it| {
            (has_outage && self.is_exposed(it))
                || self
                    .outsider
                    .lacks(&it.interest.selector.text, &self.catalogue)
        });
        let told = exposed.map(|it| (client, it.interest.selector.text.clone()));
        self.tell(told.map(|it| (it, NoticeKind::AtRisk)).collect());
    }

    /// Whether a peer that has lately fallen silent held a memory topic with this id.
    pub(super) fn is_at_absent_peer(&self, id: &TopicId, now: Duration) -> bool {
        (self.outages.0.values()).any(|it| {
            it.absent_since
                .is_some_and(|since| now < since + WARNING_TIME)
                && it.logs.contains(id)
        })
    }

    fn forget_old_peers(&mut self) {
        let all = &mut self.outages.0;
        let settled = all.iter().filter(|(_, it)| it.began_at.is_none());
        let settled = settled.filter(|(_, it)| it.absent_since.is_none());
        if all.len() > KEPT_PEERS
            && let Some((&oldest, _)) = settled.min_by_key(|(_, it)| it.heard_until)
        {
            all.remove(&oldest);
        }
    }

    /// The rising numbers of the unreported frames with messages for a lost peer's memory topics.
    pub(super) fn frames_for_logs(&self, peer: BrokerId, parting: &Parting) -> Vec<u64> {
        let table = self.catalogue.table(peer);
        let is_for_log = |run: &Run| {
            let claim = table.and_then(|table| table.topics.get(run.topic)?.claim());
            claim.is_some_and(|claim| claim.memory.is_some())
        };
        let mut numbers = Vec::new();
        parting.visit_runs(|number, run| numbers.extend(is_for_log(run).then_some(number)));
        numbers
    }

    /// Counts the messages that a lost peer did not confirm, and makes them part of its next gap.
    fn note_unreported(&mut self, parting: &Parting) {
        parting.visit_runs(|_, run| {
            self.router.count_drops(run.count as u64);
            if let Ok(id) = TopicId::plain(run.topic) {
                self.router.written(run.acked).note(&id);
            }
        });
    }

    fn suspects(&self, all: impl Iterator<Item = (TopicId, Duration)>) -> Suspects {
        let mut suspects = Suspects::default();
        for (id, at) in all {
            if id.as_str() == Written::ANY {
                suspects.any = Some(at);
            } else if self.catalogue.durable(id.as_bytes()).is_some() {
                suspects
                    .durable
                    .edit(id.as_str(), |list| list.push((id.clone(), at)));
            } else {
                suspects
                    .live
                    .edit(id.as_str(), |list| list.push((id.clone(), at)));
            }
        }
        suspects
    }

    /// Whether any broker can have messages for it that only a session would bring.
    fn is_exposed(&self, subscription: &Subscription) -> bool {
        let selector = &subscription.interest.selector;
        let is_safe = self.catalogue.holder(&selector.text).is_some_and(|holder| {
            holder.is_durable() || (holder.is_owned() && selector.scope != Scope::Pattern)
        });
        !is_safe && !selector.text.is_local()
    }

    /// Tells the exposed subscriptions, and the members of these groups, what `judge` says.
    fn tell_of_outage(
        &mut self,
        groups: &Set<Group>,
        judge: impl Fn(SubscriptionId, &Subscription) -> Option<NoticeKind>,
    ) {
        self.tell_each(|node, id, it| {
            let is_member = (it.interest.group.as_ref()).is_some_and(|name| groups.contains(name));
            match node.is_exposed(it) {
                true => judge(id, it),
                false => is_member.then_some(NoticeKind::AtRisk),
            }
        });
    }

    /// Reports the memory topics here that a peer may have had messages for, going by the ids and
    /// patterns that feed each and by when it was made.
    fn report_logs(&mut self, is_suspect: impl Fn(&TopicId, &Filter, Duration) -> bool) {
        let lacking = self.homes.births().filter(|&(id, made_at)| {
            let bindings = self.catalogue.subjects_of(id).filter_map(|it| it.binding());
            let mut sources = bindings
                .map(|it| (&it.source, &it.filter))
                .chain([(id, &Filter::All)]);
            sources.any(|(source, filter)| is_suspect(source, filter, made_at))
        });
        let losses = lacking.map(|(id, _)| {
            warn!("memory topic {id:?} may lack messages that a lost broker took");
            Loss::Log(id.clone())
        });
        let losses = losses.collect();
        self.report_losses(losses);
    }
}

fn notice_for(has_missed: bool) -> NoticeKind {
    if has_missed {
        NoticeKind::Missed(0)
    } else {
        NoticeKind::AtRisk
    }
}
