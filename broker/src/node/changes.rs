//! Changes of the catalogue, ours and the peers', and what they mean for this broker's clients.

use std::collections::BTreeMap;

use super::Node;
use crate::catalogue::{Change, Ended, Mention};
use crate::model::{
    BrokerId, ClientId, Ending, Incarnation, Interest, Notice, NoticeKind, Scope, TopicId,
    TopicInfo,
};
use crate::router::{Phase, SubscriptionId};

impl Node {
    /// Changes our own table.
    pub(super) fn change(&mut self, change: &Change) {
        self.mesh.gossip(change);
        self.apply(self.me, change);
    }

    pub(super) fn apply(&mut self, broker: BrokerId, change: &Change) {
        self.router.outdate(change);
        if let Change::Interest(interest, _) = change {
            self.publications.stir(&interest.selector);
        }
        if let Some(ended) = self.catalogue.apply(broker, change) {
            self.end_topic(&ended);
        }
    }

    fn end_topic(&mut self, Ended { id, holder, ending }: &Ended) {
        let (incarnation, topic) = (holder.incarnation(), self.catalogue.describe_as(id, holder));
        let kind = NoticeKind::Ended(*ending);
        for client in self.publications.publishers(id).to_vec() {
            if let Some(publication) = self
                .publications
                .get(client, id)
                .filter(|found| found.incarnation == incarnation)
            {
                if publication.confirmed {
                    self.router.sinks.notice(
                        client,
                        Notice {
                            kind,
                            topic: topic.clone(),
                            ends_subscription: false,
                        },
                    );
                }
                self.withdraw(client, id, *ending);
            }
        }
        for subscription in self.tell_subscribers(&topic, incarnation, kind) {
            self.remove_subscription(subscription);
        }
    }

    /// Sends one notice to each client that reads a topic, and returns the direct subscriptions.
    pub(super) fn tell_subscribers(
        &mut self,
        topic: &TopicInfo,
        incarnation: Incarnation,
        kind: NoticeKind,
    ) -> Vec<SubscriptionId> {
        let (mut readers, mut direct) = (BTreeMap::new(), Vec::new());
        for (id, subscription) in self.router.subscriptions().covering(&topic.id, incarnation) {
            let is_direct = subscription.interest.selector.scope != Scope::Pattern;
            direct.extend(is_direct.then_some(id));
            // The command of one that is still starting finds out for itself.
            if subscription.phase != Phase::Starting {
                *readers.entry(subscription.sink).or_insert(false) |=
                    is_direct && matches!(kind, NoticeKind::Ended(_));
            }
        }
        for (client, ends_subscription) in readers {
            self.router.sinks.notice(
                client,
                Notice {
                    kind,
                    topic: topic.clone(),
                    ends_subscription,
                },
            );
        }
        direct
    }

    /// Ends a client's ownership or declaration of a topic.
    pub(super) fn withdraw(&mut self, client: ClientId, id: &TopicId, ending: Ending) {
        if self.publications.remove(client, id).is_none() {
            return;
        }
        if let Some(client) = self.clients.get_mut(client) {
            client.publications -= 1;
        }
        self.change(&match self.publications.publishers(id).len() {
            0 => Change::TopicEnded(id.clone(), ending),
            count => Change::Topic(id.clone(), Mention::Publishers(count as u32)),
        });
    }

    pub(super) fn remove_subscription(&mut self, id: SubscriptionId) {
        let Some(subscription) = self.router.unsubscribe(id) else {
            return;
        };
        if let Some(client) = self.clients.get_mut(subscription.sink) {
            client.subscriptions -= 1;
        }
        if !matches!(subscription.phase, Phase::Leaving(_)) {
            self.count_interest(subscription.interest, -1);
        }
    }

    pub(super) fn count_interest(&mut self, interest: Interest, difference: i32) {
        let count = self
            .catalogue
            .table(self.me)
            .and_then(|table| table.interests.get(&interest))
            .copied();
        self.change(&Change::Interest(
            interest,
            count.unwrap_or(0).saturating_add_signed(difference),
        ));
    }

    /// Tells the publishers that watch their counts of subscribers of those that have changed.
    pub(super) fn report_counts(&mut self) {
        while let Some(id) = self.publications.stirred.pop() {
            let topic = self.catalogue.describe_or_bare(&id);
            for client in self.publications.publishers(&id).to_vec() {
                let told = self
                    .publications
                    .get_mut(client, &id)
                    .and_then(|publication| publication.told.as_mut());
                if told.is_some_and(|told| {
                    std::mem::replace(told, topic.subscribers) != topic.subscribers
                }) {
                    let notice = Notice {
                        kind: NoticeKind::Subscribers,
                        topic: topic.clone(),
                        ends_subscription: false,
                    };
                    self.router.sinks.notice(client, notice);
                }
            }
        }
    }
}
