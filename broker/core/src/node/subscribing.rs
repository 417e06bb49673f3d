//! Starting and ending subscriptions.

use std::time::Duration;

use super::output::StorageEvent;
use super::selecting::Selecting;
use super::state::NodeState;
use crate::catalogue::Holder;
use crate::model::{
    ClientId, Interest, Refusal, Reply, Scope, Selection, Selector, Set, SubscribeOptions, TopicId,
    TopicInfo,
};
use crate::router::{Phase, Subscription, SubscriptionId};

const MAX_FILTER_BYTES: usize = 1024;
const MAX_GROUP_BYTES: usize = 255;

/// A command's subscriptions, until the peers have confirmed them.
#[derive(Debug, Default)]
pub struct Subscribing {
    /// Each with its text, and with the topic that it is for if it is direct.
    all: Vec<(SubscriptionId, TopicId, Option<Holder>)>,
    /// Those that the client did not have before.
    pub fresh: Vec<SubscriptionId>,
}

impl Subscribing {
    pub fn start(
        state: &mut NodeState,
        client: ClientId,
        selections: &[Selection],
        options: &SubscribeOptions,
        now: Duration,
    ) -> Result<Self, Refusal> {
        let (mut wanted, mut more) = (Vec::new(), 0);
        for interest in interests(state, client, selections, options)? {
            let existing = state.router.subscriptions().find(client, &interest);
            check_options(state, client, &interest, existing.is_some(), options)?;
            more += usize::from(existing.is_none());
            wanted.push((existing, interest));
        }
        let (held, limits) = (&mut state.clients.all[client].subscriptions, &state.limits);
        let (what, flag) = (
            "subscriptions for one connection",
            "--max-subscriptions-per-client",
        );
        Refusal::check_room(*held, more, limits.max_subscriptions_per_client, what, flag)?;
        let (all, flag) = (state.router.subscriptions().count(), "--max-subscriptions");
        Refusal::check_room(all, more, limits.max_subscriptions, "subscriptions", flag)?;
        *held += more;

        let mut this = Self::default();
        for (existing, interest) in wanted {
            let text = interest.selector.text.clone();
            let holder = match interest.selector.scope {
                Scope::Pattern => None,
                Scope::Topic(_) => state.catalogue.holder(&text),
            };
            let id = existing.unwrap_or_else(|| {
                let id = state.router.subscribe(Subscription {
                    interest: interest.clone(),
                    sink: client,
                    lossy: options.lossy,
                    skips_durable: options.skips_durable,
                    // The version that counting its interest is about to make.
                    phase: Phase::Starting(state.mesh.version() + 1),
                    asked_at: state.clock.moved_to(now),
                });
                state.count_interest(interest, 1);
                this.fresh.push(id);
                id
            });
            this.all.push((id, text, holder));
        }
        Ok(this)
    }

    /// Activates them, or undoes the command if one of its topics has ended meanwhile.
    pub fn finish(
        self,
        state: &mut NodeState,
        client: ClientId,
        confirmed: bool,
    ) -> Result<Reply, Refusal> {
        // If it has had a message, the notice of such an end already waits behind that.
        let ended = self.all.iter().find(|&&(id, ..)| {
            state.router.subscriptions().get(id).is_none()
                && !state.router.sinks.is_early(client, id)
        });
        if ended.is_some() || !confirmed {
            (self.fresh.iter()).for_each(|&id| state.remove_subscription(id));
            let missing = ended.map(|(_, id, _)| Refusal::NoSuchTopic(id.clone()));
            return Err(missing.unwrap_or(Refusal::Unconfirmed));
        }
        (self.fresh.iter()).for_each(|&id| state.router.set_phase(id, Phase::Active));
        state.events.push_back(StorageEvent::Subscribed(self.fresh));
        // A topic that has ended meanwhile is still the one that its messages and notice speak of.
        let topics = self.all.iter().map(|(_, id, holder)| match holder {
            Some(holder) => state.catalogue.describe_as(id, holder),
            None => state.catalogue.describe_or_bare(id),
        });
        Ok(Reply::Topics(topics.collect()))
    }
}

/// What a command asks for, each once.
fn interests(
    state: &NodeState,
    client: ClientId,
    selections: &[Selection],
    options: &SubscribeOptions,
) -> Result<Vec<Interest>, Refusal> {
    let (filter, group) = (options.filter.as_deref(), options.group.as_deref());
    let length = filter.map_or(0, <[_]>::len);
    Refusal::check_length("a key filter", length, MAX_FILTER_BYTES)?;
    Refusal::check_length("a group's name", group.map_or(0, str::len), MAX_GROUP_BYTES)?;
    let (selecting, mut selectors) = (Selecting::new(state, client), Set::default());
    for selection in selections {
        if let Selection::Id { id, .. } = selection {
            state.catalogue.check_reader(selecting.principal, id)?;
            state.catalogue.check_available(id)?;
            if options.wait || id.is_pattern() {
                selectors.insert(Selector::pattern(id.clone()));
                continue;
            }
        }
        let found = selecting.readable(selection)?.into_iter();
        selectors.extend(found.map(|(id, holder)| Selector::topic(id, holder.incarnation())));
    }
    let user = selecting.principal.user_name();
    let interests = selectors.into_iter().map(|selector| Interest {
        user: (user.filter(|_| selector.text.is_for_replies())).map(Into::into),
        selector,
        filter: options.filter.clone(),
        group: options.group.clone(),
    });
    Ok(interests.collect())
}

fn check_options(
    state: &NodeState,
    client: ClientId,
    interest: &Interest,
    exists: bool,
    options: &SubscribeOptions,
) -> Result<(), Refusal> {
    let (selector, id) = (&interest.selector, interest.selector.text.clone());
    let mut others = state
        .router
        .subscriptions()
        .with_text(client, &selector.text);
    let is_rival = |(it, _): (&Interest, _)| it.selector == *selector && it.group.is_none();
    let topic = state.catalogue.stored(&id);
    let why = match topic.filter(|topic| selector.scope == Scope::Topic(topic.incarnation)) {
        None if options.from_oldest => {
            "only a direct subscription to a stored topic can start at the oldest message"
        }
        Some(_) if interest.group.is_some() && options.from_oldest => {
            "a group that reads old messages keeps a position, so it has to be joined"
        }
        Some(topic) if topic.is_durable || interest.group.is_some() => return Ok(()),
        Some(_) if !exists && others.any(is_rival) => {
            "this connection reads it with another key filter"
        }
        _ => return Ok(()),
    };
    Err(Refusal::BadOptions { id, why })
}

/// Takes subscriptions out of our table. Answers with them, and with their topics.
pub fn unsubscribe(
    state: &mut NodeState,
    client: ClientId,
    selections: &[Selection],
    options: &SubscribeOptions,
) -> Result<(Vec<SubscriptionId>, Vec<TopicInfo>), Refusal> {
    let (all, mut leaving) = (state.router.subscriptions(), Set::default());
    let is_meant = |&(interest, id): &(&Interest, _)| {
        let group = interest.group.as_deref().unwrap_or_default();
        (options.filter.is_none() || options.filter == interest.filter)
            && options.group.as_deref().is_none_or(|name| name == group)
            && all.get(id).is_some_and(|it| it.phase == Phase::Active)
    };
    for selection in selections {
        let (texts, asked) = match selection {
            Selection::Id { id, .. } => (vec![id.clone()], id.as_str()),
            Selection::Name(name) => (state.catalogue.named(name), name.as_str()),
        };
        let found = texts.iter().flat_map(|text| all.with_text(client, text));
        let mut found = found.filter(is_meant).peekable();
        if found.peek().is_none() {
            Selecting::new(state, client).one(selection)?;
            return Err(Refusal::NotSubscribed(Refusal::excerpt(asked.as_bytes())));
        }
        leaving.extend(found.map(|(interest, id)| (interest.clone(), id)));
    }
    // Described first, since an open topic may end with its last subscriber.
    let ids: Set<_> = leaving.iter().map(|(it, _)| &it.selector.text).collect();
    let mut topics = state.catalogue.describe_all(ids);
    let subscriptions = leaving.iter().map(|(_, id)| *id).collect();
    for (interest, id) in leaving {
        state.count_interest(interest, -1);
        (state.router).set_phase(id, Phase::Leaving(state.mesh.version()));
    }
    for topic in &mut topics {
        topic.subscribers = state.catalogue.describe_or_bare(&topic.id).subscribers;
    }
    Ok((subscriptions, topics))
}
