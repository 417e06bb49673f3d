//! Losses that one broker finds and that concern subscribers at any: see [`Loss`].

use std::time::Duration;

use tracing::warn;

use super::Node;
use crate::mesh::frames::Frame;
use crate::model::{
    BrokerId, ClientId, Group, Interest, Loss, Map, Message, Notice, NoticeKind, Patterns, Refusal,
    Set, TopicId,
};
use crate::router::{Subscription, SubscriptionId};

/// A relay declares a topic below this at the network that it reads.
const RELAY_MARKS: &str = "$relay/mark/";
/// Brokers count the same members this soon after a change.
const AGREEMENT_TIME: Duration = Duration::from_secs(6);
/// Further losses are reported together at the next tick, since members may go by the thousand.
const REPORTS_PER_TICK: u32 = 8;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// So many losses go in one frame.
const FRAME_LOSSES: usize = 512;

#[derive(Debug, Default)]
pub(super) struct Losses {
    unreported: Set<Loss>,
    next_warning: Duration,
    reports_since_tick: u32,
    /// By group: the durable topics whose messages it has lately divided here, and when.
    divided: Map<Group, Map<TopicId, Duration>>,
    /// How often each stored topic has had a [`Loss::Log`].
    gaps: Map<TopicId, u64>,
    /// How many of those a consumer here has been told of.
    told_gaps: Map<TopicId, u64>,
}

impl Node {
    /// How often a stored topic's log has been found to lack messages.
    pub fn gaps_in(&self, id: &TopicId) -> u64 {
        self.losses.gaps.get(id).copied().unwrap_or(0)
    }

    /// A new consumer has not missed these.
    pub fn told_gaps_in(&self, id: &TopicId) -> u64 {
        self.losses.told_gaps.get(id).copied().unwrap_or(0)
    }

    /// A consumer is about to be told of them all. Answers their count.
    pub fn tell_gaps_in(&mut self, id: &TopicId) -> u64 {
        let count = self.gaps_in(id);
        if count > 0 {
            self.losses.told_gaps.insert(id.clone(), count);
        }
        count
    }

    pub(super) fn forget_gaps_in(&mut self, id: &TopicId) {
        self.losses.told_gaps.swap_remove(id);
        self.losses.gaps.swap_remove(id);
    }

    /// Messages that were acknowledged before they were stored have failed.
    pub fn lose_accepted(
        &mut self,
        writer: Option<ClientId>,
        id: &TopicId,
        count: u64,
        why: &Refusal,
    ) {
        self.router.count_drops(count);
        if let Some(writer) = writer.filter(|&writer| self.clients.contains_key(writer)) {
            self.tell(Map::from_iter([(
                (writer, id.clone()),
                NoticeKind::Missed(count),
            )]));
        }
        if self.clock.uptime >= self.losses.next_warning {
            self.losses.next_warning = self.clock.uptime + WARNING_INTERVAL;
            warn!("messages for {id:?} were acknowledged early, and may not be stored: {why}");
        }
        self.losses.unreported.insert(Loss::Log(id.clone()));
    }

    /// Tells the subscribers here and at every peer, in order with this broker's messages.
    pub(super) fn report_losses(&mut self, losses: Vec<Loss>) {
        self.send_losses(&losses);
        self.tell_of_losses(&losses);
    }

    fn send_losses(&mut self, losses: &[Loss]) {
        for some in losses.chunks(FRAME_LOSSES) {
            let peers: Vec<_> = self.mesh.linked_peers().map(|(peer, _)| peer).collect();
            for peer in peers {
                self.mesh.send(peer, Frame::Losses(some.to_vec()));
            }
        }
    }

    pub(super) fn tell_of_losses(&mut self, losses: &[Loss]) {
        let mut by_selector = Patterns::default();
        for loss in losses {
            if let Loss::Copies(id, change) = loss {
                if self.catalogue.durable(id.as_bytes()).is_some() {
                    self.missed.hear(id, *change);
                }
                continue;
            }
            by_selector.edit(loss.selector().as_str(), |list| list.push(loss));
            if let Loss::Log(id) = loss
                && self.catalogue.stored(id).is_some()
            {
                *self.losses.gaps.entry(id.clone()).or_default() += 1;
                self.has_gap_news = true;
            }
        }
        if by_selector.is_empty() {
            return;
        }
        self.tell_each(|node, _, it| {
            let (
                Interest {
                    selector, group, ..
                },
                mut kind,
            ) = (&it.interest, None);
            by_selector.overlapping(selector.text.as_str(), |loss| match loss {
                Loss::Share(_, name) if group.as_ref() == Some(name) => {
                    kind.get_or_insert(NoticeKind::AtRisk);
                }
                // A pattern gets a memory topic's messages live, and a durable one's from its log.
                Loss::Log(id)
                    if it.is_direct() || node.catalogue.durable(id.as_bytes()).is_some() =>
                {
                    kind = Some(NoticeKind::Missed(0))
                }
                // A notice has no marks, so relays would pass it round for ever.
                Loss::Relayed(_) if !node.is_relay(it.sink) => kind = Some(NoticeKind::Missed(0)),
                _ => {}
            });
            kind
        });
    }

    fn is_relay(&self, client: ClientId) -> bool {
        (self.publications.of_client(client)).any(|id| id.as_str().starts_with(RELAY_MARKS))
    }

    /// Acts on a relay's reports, for the topics that it may write.
    pub(super) fn report_relayed(&mut self, client: ClientId, reports: &[Message]) {
        let principal = &self.clients[client].principal;
        let selectors = (reports.iter()).filter_map(|it| TopicId::or_pattern(it.key).ok());
        let selectors: Set<_> = selectors
            .filter(|selector| principal.may_write(selector).is_ok())
            .collect();
        self.report_losses(selectors.into_iter().map(Loss::Relayed).collect());
    }

    /// A client goes without having read all that it was given, as far as anyone can know.
    pub(super) fn lose_shares_of(&mut self, client: ClientId) {
        let all = self.router.subscriptions();
        for (interest, _) in all.of_sink(client, TopicId::default()) {
            if let Some(name) = &interest.group {
                let text = interest.selector.text.clone();
                self.losses
                    .unreported
                    .insert(Loss::Share(text, name.clone()));
            }
        }
    }

    pub(super) fn note_division(&mut self, id: &TopicId, name: &Group, now: Duration) {
        let topics = self.losses.divided.entry(name.clone()).or_default();
        topics.insert(id.clone(), now);
    }

    /// Brokers divide a durable topic by the members that they count, so while they count
    /// differently each may leave a message to the other.
    pub(super) fn note_new_count(&mut self, broker: BrokerId, name: &Group) {
        for id in self
            .losses
            .divided
            .get(name)
            .into_iter()
            .flat_map(Map::keys)
        {
            let (mut is_here, mut is_spread) = (false, broker != self.me);
            if let Some(topic) = self.catalogue.durable(id.as_bytes()) {
                self.catalogue.demands(id, topic.incarnation, |it| {
                    if it.interest.group.as_ref() == Some(name) {
                        is_here |= it.broker == self.me;
                        is_spread |= it.broker != self.me;
                    }
                });
            }
            if is_here && is_spread {
                (self.losses.unreported).insert(Loss::Share(id.clone(), name.clone()));
            }
        }
    }

    #[inline]
    pub(super) fn report_shares(&mut self) {
        let unserved = self.router.unserved();
        if (unserved.is_empty() && self.losses.unreported.is_empty())
            || self.losses.reports_since_tick >= REPORTS_PER_TICK
        {
            return;
        }
        self.losses.reports_since_tick += 1;
        self.losses.unreported.append(unserved);
        let shares = std::mem::take(&mut self.losses.unreported);
        self.report_losses(shares.into_iter().collect());
    }

    pub(super) fn tick_losses(&mut self, now: Duration) {
        self.losses.reports_since_tick = 0;
        // With a lease, the peers are there to hear it.
        if self.doubt(self.clock).is_none() {
            let changes = self.missed.take_unshared();
            self.send_losses(&changes);
        }
        let tails = &self.tails;
        self.losses.divided.retain(|name, topics| {
            // A group that lags has yet to divide what the other brokers have.
            topics.retain(|id, at| now < *at + AGREEMENT_TIME || tails.is_lagging(id, name));
            !topics.is_empty()
        });
    }

    /// Sends the notices that `judge` finds due, one for each client and selector.
    pub(super) fn tell_each(
        &mut self,
        judge: impl Fn(&Self, SubscriptionId, &Subscription) -> Option<NoticeKind>,
    ) {
        let mut due = Map::default();
        for (id, it) in self.router.subscriptions().iter() {
            if it.has_started()
                && let Some(kind) = judge(self, id, it)
            {
                let key = (it.sink, it.interest.selector.text.clone());
                let known = due.entry(key).or_insert(kind);
                if kind != NoticeKind::AtRisk {
                    *known = kind;
                }
            }
        }
        self.tell(due);
    }

    pub(super) fn tell(&mut self, due: Map<(ClientId, TopicId), NoticeKind>) {
        for ((client, id), kind) in due {
            let notice = Notice {
                kind,
                topic: self.catalogue.describe_or_bare(&id),
                ends_subscription: false,
            };
            self.router.sinks.notice(client, notice);
        }
    }
}
