//! Promises 1 and 4: what a broker lists lies between what must exist and what still may.

use super::{Millis, Model, Promise, State, Subscription, TOPICS, Verdict, View, ensure};
use crate::model::TopicInfo;

fn position(info: &TopicInfo) -> usize {
    TOPICS
        .iter()
        .position(|id| *id == info.id.as_str())
        .unwrap()
}

impl Model {
    pub(super) fn owner_of(&self, info: &TopicInfo) -> Option<&View> {
        self.views
            .get(info.publisher.as_ref()?.parse::<usize>().ok()?)
    }

    /// Judges a listing at any time.
    pub fn check_listing(&self, broker: usize, listing: &[TopicInfo]) -> Verdict {
        for info in listing {
            self.check_owner(broker, info)?;
            self.check_count(broker, info)?;
        }
        for view in self.views.iter().filter(|view| self.is_sure(view)) {
            for (&topic, publication) in &view.publications {
                let listed = listing.iter().find(|info| position(info) == topic);
                let since = publication.asked_at;
                // A rival's claim may hide an open topic at any time, but an owned one only after a fault.
                let is_right = listed.is_some_and(|info| {
                    info.owner == publication.owner
                        || publication.owner == 0
                        || !self.reach.is_calm(since)
                });
                ensure!(
                    is_right || !self.reach.is_whole(view.broker, broker, since),
                    Promise::Everywhere,
                    "broker {broker} lists {listed:?} for {}, which a client of broker {} has",
                    TOPICS[topic],
                    view.broker
                );
            }
        }
        Ok(())
    }

    /// Whether all that the client believes is still so at its broker.
    fn is_sure(&self, view: &View) -> bool {
        view.gone_at.is_none()
            && view.is_prompt
            && view.asking.is_none()
            && !self.reach.has_ended(view.broker)
    }

    fn is_past(&self, broker: usize, ended_at: Millis) -> bool {
        self.reach.must_have_dropped(broker, ended_at, self.now)
    }

    /// Whether `broker` must act on a request that was made and answered at these times.
    fn must_know(&self, broker: usize, view: &View, asked_at: Millis, answered_at: Millis) -> bool {
        self.reach.is_whole(view.broker, broker, asked_at) || self.is_past(broker, answered_at)
    }

    fn check_owner(&self, broker: usize, info: &TopicInfo) -> Verdict {
        let Some(view) = self.owner_of(info) else {
            return Ok(());
        };
        let is_dead = view.gone_at.is_some_and(|at| self.is_past(broker, at));
        ensure!(
            !is_dead,
            Promise::NothingLeft,
            "broker {broker} lists a dead client's {info:?}"
        );
        let deleted = self.deleted.get(&info.owner);
        let is_deleted =
            deleted.is_some_and(|&(asked, answered)| self.must_know(broker, view, asked, answered));
        ensure!(
            !is_deleted,
            Promise::Everywhere,
            "broker {broker} lists the deleted {info:?}"
        );
        Ok(())
    }

    fn covering(&self, info: &TopicInfo) -> impl Iterator<Item = (&View, &Subscription)> {
        let (topic, owner) = (position(info), info.owner);
        let all = self
            .views
            .iter()
            .flat_map(|view| view.subscriptions.iter().map(move |one| (view, one)));
        all.filter(move |(_, subscription)| subscription.covers(topic, owner))
    }

    fn check_count(&self, broker: usize, info: &TopicInfo) -> Verdict {
        let (mut least, mut most, mut dead) = (0, 0, 0);
        for (view, subscription) in self.covering(info) {
            let may_count = match subscription.state {
                State::Asked | State::Active | State::Leaving => true,
                State::Unsubscribed(asked, answered) => {
                    !self.must_know(broker, view, asked, answered)
                }
                State::Ended(at) | State::Unconfirmed(at) => !self.is_past(broker, at),
            };
            let is_dead = view.gone_at.is_some_and(|at| self.is_past(broker, at));
            dead += u32::from(may_count && is_dead);
            most += u32::from(may_count && !is_dead);
            least += u32::from(
                subscription.state == State::Active
                    && self.is_sure(view)
                    && self
                        .reach
                        .is_whole(view.broker, broker, subscription.asked_at),
            );
        }
        let is_haunted = (most + 1..=most + dead).contains(&info.subscribers);
        ensure!(
            (least..=most).contains(&info.subscribers),
            if is_haunted {
                Promise::NothingLeft
            } else {
                Promise::Everywhere
            },
            "broker {broker} should count {least} to {most} subscribers in {info:?}"
        );
        Ok(())
    }

    /// Judges a listing when the network has healed and every client has read all that it was sent.
    pub fn check_converged(&self, broker: usize, listing: &[TopicInfo]) -> Verdict {
        let living = || self.views.iter().filter(|view| view.gone_at.is_none());
        for (topic, id) in TOPICS.iter().enumerate() {
            let published = living().filter_map(|view| Some(view.publications.get(&topic)?.owner));
            let read = living()
                .flat_map(|view| &view.subscriptions)
                .filter_map(|subscription| {
                    subscription.owner.filter(|&owner| {
                        subscription.is_held() && subscription.covers(topic, owner)
                    })
                });
            let mut owners: Vec<_> = published.chain(read).collect();
            owners.dedup();
            let expected: Vec<_> = owners
                .into_iter()
                .map(|owner| {
                    let subscriptions = living().flat_map(|view| &view.subscriptions);
                    (
                        owner,
                        subscriptions
                            .filter(|one| one.is_held() && one.covers(topic, owner))
                            .count(),
                    )
                })
                .collect();
            let listed = listing.iter().filter(|info| position(info) == topic);
            let listed: Vec<_> = listed
                .map(|info| (info.owner, info.subscribers as usize))
                .collect();
            ensure!(
                listed == expected,
                Promise::Heals,
                "for {id}, broker {broker} lists the owner and count {listed:?} and the clients believe {expected:?}"
            );
        }
        Ok(())
    }
}
