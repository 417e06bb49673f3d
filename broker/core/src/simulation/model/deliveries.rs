//! Promises 2 and 3: each message that a client is owed comes once and in order, or it is told.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::matched_by;
use super::{Millis, Model, Owner, Promise, State, TOPICS, Verdict, ensure};
use crate::model::{Ending, Notice, NoticeKind};

#[derive(Debug, Clone, Copy)]
pub struct Sent {
    pub publisher: usize,
    pub topic: usize,
    pub owner: Owner,
    pub key: &'static str,
    pub is_undeclared: bool,
}

pub struct Record {
    sent: Sent,
    broker: usize,
    accepted_at: Option<Millis>,
    /// The clients that were members of the group then, and all that got the message.
    members: Vec<usize>,
    receivers: Vec<usize>,
    /// Whether it reached a client that can only have got it as a member.
    has_had_turn: bool,
}

#[derive(Default)]
pub struct Inbox {
    /// The messages that have neither come nor been accounted for.
    owed: Vec<usize>,
    /// Those of them that were published in an outage that it has been warned of.
    warned: BTreeSet<usize>,
    /// Those that were published at a broker which its own may not have known to be alive.
    hidden: BTreeSet<usize>,
    /// By topic: when it was last told that it may be missing messages.
    warned_at: [Option<Millis>; TOPICS.len()],
    /// By publisher.
    latest: BTreeMap<usize, usize>,
    /// By topic: skipped messages that it was told of, and that no gap has been set against.
    skipped: [u64; TOPICS.len()],
    /// By topic: how many more can come or be skipped, of all that were published.
    possible: [u64; TOPICS.len()],
    /// Owned topics that it was told have ended for good.
    ended: Vec<Owner>,
}

impl Model {
    /// Gives rising numbers to messages that are about to be offered.
    pub fn number(&mut self, messages: &[Sent]) -> std::ops::Range<usize> {
        let first = self.messages.len();
        self.messages.extend(messages.iter().map(|&sent| Record {
            sent,
            broker: self.views[sent.publisher].broker,
            accepted_at: None,
            members: Vec::new(),
            receivers: Vec::new(),
            has_had_turn: false,
        }));
        first..self.messages.len()
    }

    pub fn demand_everything(&mut self) {
        self.first_fresh = Some(self.messages.len());
    }

    pub fn accepted(&mut self, number: usize) {
        let record = &mut self.messages[number];
        record.accepted_at = Some(self.now);
        let views = self.views.iter_mut().enumerate();
        for (client, view) in views.filter(|(_, view)| view.gone_at.is_none()) {
            let takers = view
                .subscriptions
                .iter()
                .filter(|taker| taker.state == State::Active && taker.takes(&record.sent));
            if takers.clone().any(|taker| taker.wanted.in_group) {
                record.members.push(client);
            }
            if takers.clone().any(|taker| !taker.wanted.in_group)
                && !self.reach.has_ended(view.broker)
            {
                view.inbox.owed.push(number);
                let Some(outage) = self.reach.outage(record.broker, view.broker, self.now) else {
                    continue;
                };
                if view.inbox.warned_at[record.sent.topic] >= Some(outage.began_at) {
                    view.inbox.warned.insert(number);
                }
                if outage.is_hidden {
                    view.inbox.hidden.insert(number);
                }
            }
        }
        for view in &mut self.views {
            view.inbox.possible[record.sent.topic] += 1;
        }
    }

    pub fn delivered(&mut self, client: usize, number: usize) -> Verdict {
        use Promise::{Everywhere, NoSilentLoss, OnceInOrder};
        let (view, record) = (&mut self.views[client], &mut self.messages[number]);
        let sent = record.sent;
        ensure!(
            record.accepted_at.is_some(),
            OnceInOrder,
            "client {client} got message {number}, which was not accepted"
        );
        let latest = view.inbox.latest.insert(sent.publisher, number);
        ensure!(
            latest < Some(number),
            OnceInOrder,
            "client {client} got message {number} after {latest:?}"
        );
        ensure!(
            !view.inbox.ended.contains(&sent.owner),
            OnceInOrder,
            "client {client} got message {number} after its topic's end"
        );
        let mut takers = view.subscriptions.iter().filter(|taker| {
            (taker.is_held() || matches!(taker.state, State::Unconfirmed(_))) && taker.takes(&sent)
        });
        ensure!(
            takers.clone().count() > 0,
            Everywhere,
            "client {client} got message {number} without a subscription"
        );
        if takers.all(|taker| taker.wanted.in_group) {
            let is_second = std::mem::replace(&mut record.has_had_turn, true);
            ensure!(
                !is_second,
                OnceInOrder,
                "message {number} reached two members of a group"
            );
        }
        record.receivers.push(client);
        view.inbox.owed.retain(|&owed| owed != number);
        let possible = &mut view.inbox.possible[sent.topic];
        *possible = possible.saturating_sub(1);
        self.close_gaps(client, NoSilentLoss, |_, owed, other| {
            owed < number && (other.publisher, other.topic) == (sent.publisher, sent.topic)
        })
    }

    /// Demands that the client has been told of the owed messages that can no longer come.
    fn close_gaps(
        &mut self,
        client: usize,
        promise: Promise,
        is_past: impl Fn(&Self, usize, &Sent) -> bool,
    ) -> Verdict {
        for number in std::mem::take(&mut self.views[client].inbox.owed) {
            let sent = self.messages[number].sent;
            if !is_past(self, number, &sent) {
                self.views[client].inbox.owed.push(number);
                continue;
            }
            let skipped = &mut self.views[client].inbox.skipped[sent.topic];
            ensure!(
                *skipped > 0,
                promise,
                "client {client} neither got message {number} nor was told: {sent:?}"
            );
            *skipped -= 1;
        }
        Ok(())
    }

    fn excuse(&mut self, client: usize, is_excused: impl Fn(&Self, usize, &Sent) -> bool) {
        let mut owed = std::mem::take(&mut self.views[client].inbox.owed);
        owed.retain(|&number| !is_excused(self, number, &self.messages[number].sent));
        self.views[client].inbox.owed = owed;
    }

    fn may_be_parted(&self, client: usize, number: usize) -> bool {
        let Record {
            broker,
            accepted_at,
            ..
        } = self.messages[number];
        self.first_fresh.is_none_or(|first| number < first)
            && !self
                .reach
                .is_whole(broker, self.views[client].broker, accepted_at.unwrap())
    }

    /// Whether a fault may have cost the client this message.
    fn may_be_lost(&self, client: usize, number: usize) -> bool {
        self.may_be_parted(client, number) || self.reach.has_crashed(self.messages[number].broker)
    }

    /// A subscription that ends during a split cannot learn what the other side published, so it
    /// must have been warned, or else its end must not have been confirmed.
    pub(super) fn release_from_parted(&mut self, client: usize, is_confirmed: bool) {
        self.excuse(client, |model, number, sent| {
            let Inbox { warned, hidden, .. } = &model.views[client].inbox;
            model.may_be_lost(client, number)
                && (!is_confirmed || warned.contains(&number) || hidden.contains(&number))
                && !model.held(client).any(|held| {
                    held.takes(sent)
                        && !held.wanted.in_group
                        && Some(held.asked_at) < model.messages[number].accepted_at
                })
        });
    }

    pub fn noticed(&mut self, client: usize, notice: &Notice, drops: u64) -> Verdict {
        let (topics, owner) = (matched_by(notice.topic.id.as_str()), notice.topic.owner);
        let topic = topics.trailing_zeros() as usize;
        match notice.kind {
            NoticeKind::AtRisk => self.warn(client, topics),
            NoticeKind::Missed(0) => {
                self.warn(client, topics);
                self.excuse(client, |model, number, sent| {
                    topics & (1 << sent.topic) != 0 && model.may_be_lost(client, number)
                });
            }
            NoticeKind::Missed(count) => {
                let view = &mut self.views[client];
                let told = self.told_missed.entry(view.broker).or_default();
                *told += count;
                ensure!(
                    *told <= drops,
                    Promise::NoSilentLoss,
                    "{told} were missed, and drops is {drops}"
                );
                ensure!(
                    count <= view.inbox.possible[topic],
                    Promise::NoSilentLoss,
                    "client {client} cannot have missed {count}"
                );
                view.inbox.possible[topic] -= count;
                view.inbox.skipped[topic] += count;
            }
            NoticeKind::Ended(ending) => {
                self.topic_ended(client, notice, topic, ending)?;
                let view = &mut self.views[client];
                if view
                    .publications
                    .get(&topic)
                    .is_some_and(|held| held.owner == owner)
                {
                    view.publications.remove(&topic);
                }
                for held in &mut view.subscriptions {
                    if notice.ends_subscription
                        && held.is_held()
                        && held.wanted.is_direct
                        && held.covers(topic, owner)
                    {
                        held.state = State::Ended(self.now);
                    }
                }
            }
            NoticeKind::Unsubscribed | NoticeKind::Subscribers => {}
        }
        Ok(())
    }

    /// A warning settles nothing for a subscription that stays, since not every protocol shows it.
    fn warn(&mut self, client: usize, topics: u32) {
        let (inbox, is_meant) = (&mut self.views[client].inbox, |it: usize| {
            topics & (1 << it) != 0
        });
        for topic in (0..TOPICS.len()).filter(|&topic| is_meant(topic)) {
            inbox.warned_at[topic] = Some(self.now);
        }
        let meant = (inbox.owed.iter()).filter(|&&it| is_meant(self.messages[it].sent.topic));
        inbox.warned.extend(meant);
    }

    fn topic_ended(
        &mut self,
        client: usize,
        notice: &Notice,
        topic: usize,
        ending: Ending,
    ) -> Verdict {
        let owner = notice.topic.owner;
        let is_its = |sent: &Sent| (sent.topic, sent.owner) == (topic, owner);
        match ending {
            Ending::IdConflict => self.excuse(client, |_, _, sent| is_its(sent)),
            Ending::BrokerLost => {
                let (view, home) = (
                    &self.views[client],
                    self.owner_of(&notice.topic).map(|view| view.broker),
                );
                let was_parted =
                    home.is_none_or(|home| !self.reach.is_whole(home, view.broker, view.came_at));
                let is_linked = !was_parted && home.is_some_and(|home| !self.reach.has_ended(home));
                ensure!(
                    !is_linked,
                    Promise::Heals,
                    "client {client} lost broker {home:?} to a short fault"
                );
                self.excuse(client, |model, number, sent| {
                    // A slow reader's subscription may have ended long before the message came.
                    let is_late = was_parted
                        && !model
                            .held(client)
                            .any(|held| !held.wanted.is_direct && held.takes(sent));
                    is_its(sent) && (is_late || model.may_be_lost(client, number))
                });
            }
            _ => {
                self.views[client]
                    .inbox
                    .ended
                    .extend((owner != 0).then_some(owner));
                self.close_gaps(client, Promise::OnceInOrder, |model, number, sent| {
                    is_its(sent) && !model.may_be_parted(client, number)
                })?;
            }
        }
        Ok(())
    }

    /// The client has read all that there is, on a healed network or from a broker that has left.
    pub fn check_nothing_owed(&mut self, client: usize, is_healed: bool) -> Verdict {
        self.excuse(client, |model, number, sent| {
            let Inbox { warned, hidden, .. } = &model.views[client].inbox;
            // The adapters acknowledge an undeclared message only once the peers have it.
            let is_unknown =
                hidden.contains(&number) || (sent.is_undeclared && warned.contains(&number));
            let has_ended = model.reach.has_ended(model.messages[number].broker);
            model.may_be_lost(client, number) && (!is_healed || (has_ended && is_unknown))
        });
        self.close_gaps(client, Promise::NoSilentLoss, |_, _, _| true)
    }

    /// Each fresh message has reached a member of the group, unless one was told of a loss.
    pub fn check_groups_served(&self) -> Verdict {
        for (number, record) in self
            .messages
            .iter()
            .enumerate()
            .skip(self.first_fresh.unwrap_or(0))
        {
            let is_served = |member: &usize| {
                record.receivers.contains(member)
                    || self.views[*member].inbox.skipped[record.sent.topic] > 0
            };
            ensure!(
                record.members.is_empty() || record.members.iter().any(is_served),
                Promise::NoSilentLoss,
                "message {number} reached no member of the group"
            );
        }
        Ok(())
    }
}
