//! A subscriber's side of the core: starting and ending subscriptions.

use std::sync::Arc;
use std::time::Duration;

use super::Node;
use super::commands::check_room;
use super::pending::{Awaited, Subscribed};
use crate::catalogue::Claim;
use crate::model::{
    ClientId, Interest, Map, Notice, NoticeKind, Refusal, Reply, Scope, Selection, Selector, Set,
    SubscribeOptions, TopicId, TopicInfo,
};
use crate::router::{Phase, Subscription, SubscriptionId};

const MAX_FILTER_BYTES: usize = 1024;
const MAX_GROUP_BYTES: usize = 255;

impl Node {
    pub(super) fn subscribe(
        &mut self,
        client: ClientId,
        selections: &[Selection],
        options: &SubscribeOptions,
        now: Duration,
    ) -> Result<Awaited, Refusal> {
        let SubscribeOptions {
            wait,
            lossy,
            from_oldest,
            filter,
            group,
        } = options;
        Refusal::check_length(
            "a key filter",
            filter.as_ref().map_or(0, |key| key.len()),
            MAX_FILTER_BYTES,
        )?;
        Refusal::check_length(
            "a group's name",
            group.as_ref().map_or(0, |name| name.len()),
            MAX_GROUP_BYTES,
        )?;
        let mut selectors = Set::default();
        for selection in selections {
            if let Selection::Id { id, .. } = selection {
                (self.catalogue).check_reader(&self.clients[client].principal, id)?;
                self.outsider.check(id, &self.catalogue)?;
            }
            match selection {
                Selection::Id { id, .. } if *wait || id.is_pattern() => {
                    selectors.insert(Selector {
                        text: id.clone(),
                        scope: Scope::Pattern,
                    });
                }
                _ => {
                    let found = self.select_readable(client, selection)?.into_iter();
                    selectors.extend(found.map(|(text, holder)| Selector {
                        text,
                        scope: Scope::Topic(holder.incarnation()),
                    }));
                }
            }
        }
        let user = self.clients[client].principal.user_name();
        let interests = selectors.into_iter().map(|selector| Interest {
            user: (user.filter(|_| selector.text.is_for_replies())).map(Into::into),
            selector,
            filter: filter.clone(),
            group: group.clone(),
        });
        let wanted: Vec<_> = interests
            .map(|interest| {
                (
                    self.router.subscriptions().find(client, &interest),
                    interest,
                )
            })
            .collect();
        for (existing, interest) in &wanted {
            self.check_options(client, interest, existing.is_some(), *from_oldest)?;
        }
        let more = wanted
            .iter()
            .filter(|(existing, _)| existing.is_none())
            .count();
        let (held, limit) = (
            self.clients[client].subscriptions,
            self.config.max_subscriptions_per_client,
        );
        check_room(
            held,
            more,
            limit,
            "subscriptions for one connection",
            "--max-subscriptions-per-client",
        )?;
        check_room(
            self.router.subscriptions().count(),
            more,
            self.config.max_subscriptions,
            "subscriptions",
            "--max-subscriptions",
        )?;

        let since_ns = self.clock.unix_ns + now.saturating_sub(self.clock.uptime).as_nanos() as i64;
        let mut subscribed = Subscribed {
            all: Vec::new(),
            fresh: Vec::new(),
            from_oldest: *from_oldest,
            since_ns,
            starts: Map::default(),
        };
        self.clients[client].subscriptions += more;
        for (existing, interest) in wanted {
            let text = interest.selector.text.clone();
            let holder = match interest.selector.scope {
                Scope::Pattern => None,
                Scope::Topic(_) => self.catalogue.holder(&text),
            };
            let id = existing.unwrap_or_else(|| {
                // The version that counting its interest is about to make.
                let phase = Phase::Starting(self.mesh.version() + 1);
                let id = self.router.subscribe(Subscription {
                    interest: interest.clone(),
                    sink: client,
                    lossy: *lossy,
                    phase,
                    since_ns,
                    asked_at: now,
                });
                // A group shares the messages as they come, like a pattern's.
                if let (Some(claim), None) = (self.stored(&interest.selector), group) {
                    self.start_consumer(id, &claim, *from_oldest);
                }
                self.count_interest(interest, 1);
                subscribed.fresh.push(id);
                id
            });
            subscribed.all.push((id, text, holder));
        }
        Ok(Awaited::Subscribe(subscribed))
    }

    /// The claim of the memory topic that a selector means, if it means one.
    fn stored(&self, selector: &Selector) -> Option<Arc<Claim>> {
        self.catalogue
            .holder(&selector.text)
            .filter(|holder| selector.scope == Scope::Topic(holder.incarnation()))?
            .stored()
            .cloned()
    }

    fn check_options(
        &self,
        client: ClientId,
        interest: &Interest,
        exists: bool,
        from_oldest: bool,
    ) -> Result<(), Refusal> {
        let selector = &interest.selector;
        let mut others = self
            .router
            .subscriptions()
            .of_sink(client, selector.text.clone())
            .take_while(|(other, _)| other.selector.text == selector.text);
        let topic = self.catalogue.stored(&selector.text);
        let why = match topic.filter(|topic| selector.scope == Scope::Topic(topic.incarnation)) {
            None if from_oldest => {
                "only a direct subscription to a stored topic can start at the oldest message"
            }
            Some(_) if interest.group.is_some() && from_oldest => {
                "a group that reads old messages keeps a position, so it has to be joined"
            }
            Some(topic) if topic.is_durable || interest.group.is_some() => return Ok(()),
            Some(_)
                if !exists
                    && others
                        .any(|(other, _)| other.selector == *selector && other.group.is_none()) =>
            {
                "this connection reads it with another key filter"
            }
            _ => return Ok(()),
        };
        Err(Refusal::BadOptions {
            id: selector.text.clone(),
            why,
        })
    }

    /// Activates a command's subscriptions, or undoes it if one of its topics has ended meanwhile.
    pub(super) fn finish_subscribing(
        &mut self,
        client: ClientId,
        subscribed: &Subscribed,
        confirmed: bool,
    ) -> Result<Reply, Refusal> {
        let Subscribed { all, fresh, .. } = subscribed;
        // If it has had a message, the notice of such an end already waits behind that.
        let ended = all.iter().find(|&&(id, ..)| {
            self.router.subscriptions().get(id).is_none() && !self.router.sinks.is_early(client, id)
        });
        if ended.is_some() || !confirmed {
            fresh.iter().for_each(|&id| self.remove_subscription(id));
            return Err(ended.map_or(Refusal::Unconfirmed, |(_, id, _)| {
                Refusal::NoSuchTopic(id.clone())
            }));
        }
        for &id in fresh {
            self.router.set_phase(id, Phase::Active);
            self.grant_credit(id);
        }
        self.start_following(subscribed);
        // A topic that has ended meanwhile is still the one that its messages and notice speak of.
        let topics = all.iter().map(|(_, id, holder)| match holder {
            Some(holder) => self.catalogue.describe_as(id, holder),
            None => self.catalogue.describe_or_bare(id),
        });
        Ok(Reply::Topics(topics.collect()))
    }

    pub(super) fn unsubscribe(
        &mut self,
        client: ClientId,
        selections: &[Selection],
        options: &SubscribeOptions,
    ) -> Result<Awaited, Refusal> {
        let (mut ids, mut leaving) = (Set::default(), Set::default());
        for selection in selections {
            let (texts, asked) = match selection {
                Selection::Id { id, .. } => (vec![id.clone()], id.as_str()),
                Selection::Name(name) => (self.catalogue.named(name), name.as_str()),
            };
            let found: Vec<_> = texts
                .iter()
                .flat_map(|text| self.subscriptions_with(client, text, options))
                .collect();
            if found.is_empty() {
                self.select(client, selection)?;
                return Err(Refusal::NotSubscribed(Refusal::excerpt(asked.as_bytes())));
            }
            ids.extend(
                found
                    .iter()
                    .map(|(interest, _)| interest.selector.text.clone()),
            );
            leaving.extend(found);
        }
        // Described first, since an open topic may end with its last subscriber.
        let mut topics = self.describe_all(&ids);
        let mut subscriptions = Vec::new();
        for (interest, id) in leaving {
            self.count_interest(interest, -1);
            self.router
                .set_phase(id, Phase::Leaving(self.mesh.version()));
            subscriptions.push(id);
        }
        for topic in &mut topics {
            topic.subscribers = self.catalogue.describe_or_bare(&topic.id).subscribers;
        }
        Ok(Awaited::Unsubscribe(subscriptions, topics))
    }

    /// A client's active subscriptions with this selector's text that the options do not rule out.
    fn subscriptions_with(
        &self,
        client: ClientId,
        text: &TopicId,
        options: &SubscribeOptions,
    ) -> Vec<(Interest, SubscriptionId)> {
        let subscriptions = self.router.subscriptions();
        let same_text = subscriptions
            .of_sink(client, text.clone())
            .take_while(|(interest, _)| interest.selector.text == *text);
        let meant = same_text.filter(|&(interest, id)| {
            (options.filter.is_none() || options.filter == interest.filter)
                && (options.group.as_deref())
                    .is_none_or(|name| name == interest.group.as_deref().unwrap_or_default())
                && subscriptions
                    .get(id)
                    .is_some_and(|subscription| subscription.phase == Phase::Active)
        });
        meant.map(|(interest, id)| (interest.clone(), id)).collect()
    }

    pub(super) fn tell_unsubscribed(&mut self, client: ClientId, topics: Vec<TopicInfo>) {
        for topic in topics {
            self.router.sinks.notice(
                client,
                Notice {
                    kind: NoticeKind::Unsubscribed,
                    topic,
                    ends_subscription: true,
                },
            );
        }
    }
}
