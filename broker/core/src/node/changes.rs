//! Changes of the catalogue, ours and the peers', and what they mean for this broker's clients.

use std::collections::BTreeMap;

use super::Node;
use crate::catalogue::{Change, Ended, Holder, Mention};
use crate::model::{
    BrokerId, ClientId, Ending, Incarnation, Interest, Notice, NoticeKind, TopicId, TopicInfo,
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
        match change {
            Change::Interest(interest, _) => {
                self.publications.stir(&interest.selector);
                if let Some(name) = &interest.group {
                    self.note_new_count(broker, name);
                }
            }
            Change::Definition(_) => self.has_definition_news = true,
            Change::Topic(id, mention) => {
                self.has_definition_news |= mention.claim().is_some_and(|it| it.memory.is_some());
                self.outdate_bindings_to(id);
            }
            Change::TopicEnded(id, _) => self.outdate_bindings_to(id),
        }
        if let Some(ended) = self.catalogue.apply(broker, change) {
            self.end_topic(&ended);
        }
    }

    pub(super) fn end_topic(&mut self, Ended { id, holder, ending }: &Ended) {
        let (incarnation, topic) = (holder.incarnation(), self.catalogue.describe_as(id, holder));
        let kind = NoticeKind::Ended(*ending);
        self.has_definition_news |= holder.stored().is_some();
        self.forget_gaps_in(id);
        let mut has_changed = self.drop_log(id, incarnation);
        // Whoever is still declaring the id has lost nothing if a stored topic wins it.
        let heir = self
            .catalogue
            .holder(id)
            .filter(|heir| heir.as_stored(id).is_some() && !holder.is_owned());
        // A durable topic needs no table, and one that mentioned it would outlast it as an open one.
        has_changed |= heir.as_ref().is_some_and(Holder::is_durable);
        if let Some(topic) = holder.as_stored(id).filter(|topic| topic.is_durable) {
            self.end_following(&topic);
        }
        for client in self.publications.publishers(id).to_vec() {
            match (
                self.publications
                    .get_mut(client, id)
                    .filter(|found| found.incarnation == incarnation),
                &heir,
            ) {
                (None, _) => {}
                (Some(publication), Some(heir)) if !publication.confirmed => {
                    publication.incarnation = heir.incarnation()
                }
                (Some(publication), _) => {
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
                    has_changed |= self.forget_publication(client, id);
                }
            }
        }
        if has_changed
            && self
                .catalogue
                .table(self.me)
                .is_some_and(|table| table.topics.contains_key(id))
        {
            self.restate(id, *ending);
        }
        for subscription in self.tell_subscribers(&topic, incarnation, kind) {
            self.remove_subscription(subscription);
        }
    }

    /// Sends one notice to each client that reads a topic, and returns the direct subscriptions.
    fn tell_subscribers(
        &mut self,
        topic: &TopicInfo,
        incarnation: Incarnation,
        kind: NoticeKind,
    ) -> Vec<SubscriptionId> {
        let (mut readers, mut direct) = (BTreeMap::new(), Vec::new());
        for (id, subscription) in self.router.subscriptions().covering(&topic.id, incarnation) {
            let is_direct = subscription.is_direct();
            direct.extend(is_direct.then_some(id));
            // The command of one that is still starting finds out for itself.
            if subscription.has_started() || self.router.sinks.is_early(subscription.sink, id) {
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
        if self.forget_publication(client, id) {
            self.restate(id, ending);
        }
    }

    fn forget_publication(&mut self, client: ClientId, id: &TopicId) -> bool {
        let was_there = self.publications.remove(client, id).is_some();
        if let Some(client) = self.clients.get_mut(client) {
            client.publications -= usize::from(was_there);
        }
        was_there
    }

    /// Brings our table's word on a topic that none of our clients owns up to date.
    pub(super) fn restate(&mut self, id: &TopicId, ending: Ending) {
        let mut count = self.publications.publishers(id).len() as u32;
        if self.catalogue.durable(id.as_bytes()).is_some() {
            let ours = self.catalogue.table(self.me);
            if ours.is_none_or(|table| !table.topics.contains_key(id)) {
                // Its route remembers who may write.
                return self.router.forget_route(id);
            }
            count = 0;
        }
        self.change(&match self.homes.get(id) {
            Some(home) => Change::Topic(id.clone(), Mention::Claim(home.claim.clone(), count)),
            None if count > 0 => Change::Topic(id.clone(), Mention::Publishers(count)),
            None => Change::TopicEnded(id.clone(), ending),
        });
    }

    pub(super) fn remove_subscription(&mut self, id: SubscriptionId) {
        self.stop_following(id);
        let Some(subscription) = self.router.unsubscribe(id) else {
            return;
        };
        self.end_consumer(id);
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
