//! Groups on stored topics. Each is run at its topic's home, to which any broker passes requests.
//!
//! At the home, `home` drives the `rules`. At the broker that is asked, `polls` and `lanes` see to
//! a member's requests, and the `home_client` carries them.

mod dead_letters;
mod home;
mod home_client;
mod homes;
mod identity;
mod internal;
mod keeping;
mod key_authors;
mod lanes;
mod model;
mod offsets;
mod polls;
mod rules;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use home_client::HomeClient;
pub use identity::{consumer_of, creator_named};
pub use internal::{QUEUE_GROUP, QUEUE_PREFIX, check_is_clients};
pub use keeping::{DeadLetter, Keeper};
#[cfg(feature = "network")]
pub use key_authors::KEY_AUTHOR_HEADER;
use lanes::{Errand, LaneKey, Queued};
pub use model::{
    Committer, ConsumerId, Delivery, Gap, GroupSettings, GroupStatus, Joined, MAX_TTL_MS,
    MemberStatus, Position, Presence, Progress, Reading, Settlement, TTL_HEADER, WorkQueue,
    parse_ttl,
};
use polls::Connected;
use rules::Answer;
pub use rules::{Cause, NOT_SHARED};
use tokio::sync::oneshot;
use trefoil_core::locking::lock;
use trefoil_core::model::{Group, Map, Principal, Refusal};
use trefoil_log::Start;
pub use trefoil_proto::groups::Role;
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};

use crate::stored::{Access, Pending, Stored, StoredTopic, check_partition};

/// How long a request waits for a home. It spans an election.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_NAME_BYTES: usize = 255;

/// One member's commits, settlements and leave take effect in the order of the calls. A member with
/// [`Presence::Connection`] has to be given a leave, however its connection ends.
pub struct Groups {
    this: Weak<Self>,
    home_client: HomeClient,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    connected: Map<ConsumerId, Connected>,
    lanes: Map<LaneKey, VecDeque<Queued>>,
}

/// Takes a member out again if nobody learns of its join.
struct Unclaimed(Option<(Arc<Groups>, LaneKey)>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some((groups, key)) = self.0.take()
            && !groups.home_client.stored.hub.stopped.is_cancelled()
        {
            drop(groups.enqueue(key, Errand::Leave));
        }
    }
}

impl Groups {
    pub fn new(stored: Arc<Stored>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            home_client: HomeClient::new(stored),
            members: Mutex::default(),
        })
    }

    /// Joins a group, which is created if it is missing. Given `settings` must fit an existing one,
    /// though their start may differ.
    pub fn join(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: Option<GroupSettings>,
        presence: Presence,
    ) -> Pending<Joined> {
        self.join_as(principal, topic, group, settings, (presence, Role::Shared))
    }

    pub fn join_as(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: Option<GroupSettings>,
        (presence, role): (Presence, Role),
    ) -> Pending<Joined> {
        let principal = principal.clone();
        let joined = self.detach(topic, |groups, topic| async move {
            principal.may_read(&topic.id)?;
            let consumer = identity::new_consumer(&principal);
            let (broker, timeout_ms) = match presence {
                Presence::Connection => (Some(groups.home_client.stored.hub.id.0), 0),
                Presence::Requests(time) => (None, wire::millis(time)),
            };
            let join = Action::Join(pb::Presence {
                name: principal.name.to_string(),
                broker,
                timeout_ms,
                role: role.into(),
            });
            let request = Request {
                consumer: consumer.to_string(),
                expected: settings.as_ref().map(wire::settings),
                ..about_group(&group, join)?
            };
            if broker.is_some() {
                let mut members = groups.members();
                (members.connected).insert(consumer.clone(), Connected::default());
            }
            let unclaimed = Unclaimed(Some((groups.clone(), (topic.clone(), consumer.clone()))));
            let founding = (&principal, settings.unwrap_or_default());
            match groups.ask_or_found(&topic, request, founding).await? {
                Answer::Joined(settings) => Ok((Joined { consumer, settings }, unclaimed)),
                _ => Err(wire::unreadable()),
            }
        });
        Box::pin(joined.map_ok(|(joined, mut unclaimed)| {
            unclaimed.0 = None;
            joined
        }))
    }

    /// Stores the next offsets to read, and answers with the partitions that are not the committer's.
    pub fn commit(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        committer: Committer,
        next: Vec<Position>,
    ) -> Pending<Vec<u32>> {
        if let Err(why) = (next.iter()).try_for_each(|it| check_partition(topic, it.0)) {
            return refuse(why);
        }
        let group = match committer {
            Committer::Outsider(group) => group,
            Committer::Member(consumer) => {
                return self.enqueue((topic.clone(), consumer), Errand::Commit(next));
            }
        };
        let principal = principal.clone();
        self.detach(topic, |groups, topic| async move {
            let all = wire::positions(&next);
            let request = about_group(&group, Action::Commit(pb::Positions { all }))?;
            offsets::check_reached(&groups.home_client.stored, &topic, &next).await?;
            let founding = (&principal, GroupSettings::default());
            match groups.ask_or_found(&topic, request, founding).await? {
                Answer::Refused(partitions) => Ok(partitions),
                _ => Err(wire::unreadable()),
            }
        })
    }

    /// Answers once the group has stored it. What the member does not hold is passed over.
    pub fn settle(
        &self,
        topic: &StoredTopic,
        consumer: &ConsumerId,
        settlement: Settlement,
    ) -> Pending<()> {
        let parts = [&settlement.done, &settlement.retry, &settlement.reject];
        let highest = parts.into_iter().flatten().map(|span| span.0).max();
        if let Err(why) = check_partition(topic, highest.unwrap_or(0)) {
            return refuse(why);
        }
        let key = (topic.clone(), consumer.clone());
        Box::pin(self.enqueue(key, Errand::Settle(settlement)).map_ok(drop))
    }

    pub fn leave(&self, topic: &StoredTopic, consumer: &ConsumerId) -> Pending<()> {
        let key = (topic.clone(), consumer.clone());
        Box::pin(self.enqueue(key, Errand::Leave).map_ok(drop))
    }

    /// One group, or all of the topic's, by name.
    pub fn describe(&self, topic: &StoredTopic, group: Option<Group>) -> Pending<Vec<GroupStatus>> {
        self.detach(topic, |groups, topic| async move {
            let describe = Action::Describe(pb::Nothing {});
            let mut request = match group {
                Some(group) => about_group(&group, describe)?,
                None => about_member("", describe),
            };
            request.bounds = offsets::bounds(&groups.home_client.stored, &topic).await?;
            statuses(groups.home_client.ask(&topic, &request).await?)
        })
    }

    /// Succeeds if the group exists with these settings already.
    pub fn create(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: GroupSettings,
    ) -> Pending<GroupStatus> {
        let principal = principal.clone();
        self.detach(topic, |groups, topic| async move {
            let mut request = about_group(&group, Action::Create(wire::settings(&settings)))?;
            request.bounds = offsets::bounds(&groups.home_client.stored, &topic).await?;
            let answer = groups.ask_or_found(&topic, request, (&principal, settings));
            statuses(answer.await?)?.pop().ok_or_else(wire::unreadable)
        })
    }

    /// Moves the commits of a group that has no members.
    pub fn reset(
        &self,
        topic: &StoredTopic,
        group: Group,
        partition: Option<u32>,
        to: Start,
    ) -> Pending<GroupStatus> {
        self.detach(topic, move |groups, topic| async move {
            check_is_clients(&topic.id, &group)?;
            let stored = &groups.home_client.stored;
            let partitions: Vec<_> = match partition {
                Some(one) => check_partition(&topic, one).map(|()| vec![one])?,
                None => (0..topic.partitions).collect(),
            };
            let found = offsets::resolve(stored, &topic, &partitions, to).await?;
            let all = wire::positions(&partitions.into_iter().zip(found).collect::<Vec<_>>());
            let mut request = about_group(&group, Action::Reset(pb::Positions { all }))?;
            request.bounds = offsets::bounds(stored, &topic).await?;
            let answer = groups.home_client.ask(&topic, &request).await?;
            statuses(answer)?.pop().ok_or_else(wire::unreadable)
        })
    }

    /// Deletes a group that has no members.
    pub fn delete(&self, topic: &StoredTopic, group: Group) -> Pending<()> {
        self.detach(topic, |groups, topic| async move {
            check_is_clients(&topic.id, &group)?;
            let request = about_group(&group, Action::Delete(pb::Nothing {}))?;
            let is_gone = |why: &Refusal| matches!(why, Refusal::NoSuchGroup(..));
            (groups
                .home_client
                .ask_to_end(&topic, &request, is_gone)
                .await)
                .map(drop)
        })
    }

    /// Asks, and if the group is missing, asks again with all that the home needs to make it.
    async fn ask_or_found(
        &self,
        topic: &StoredTopic,
        mut request: Request,
        (creator, settings): (&Principal, GroupSettings),
    ) -> Result<Answer, Refusal> {
        internal::check_topic(&topic.id)?;
        match self.home_client.ask(topic, &request).await {
            Err(Refusal::NoSuchGroup(..)) => {}
            answer => return answer,
        }
        // Only a queue asks for a group that trims.
        if !settings.trims {
            check_is_clients(&topic.id, &request.group)?;
        }
        let stored = &self.home_client.stored;
        let queue = settings.queue.as_ref();
        if let Some(target) = queue.and_then(|queue| queue.dead_letter_topic.as_ref()) {
            if *target == topic.id {
                return Err(Refusal::Invalid(format!(
                    "topic {target:?} cannot be its own dead-letter topic"
                )));
            }
            stored.find(creator, target, Access::Write)?;
        }
        let all: Vec<_> = (0..topic.partitions).collect();
        request.founding = Some(pb::GroupRow {
            settings: Some(wire::settings(&settings)),
            creator: identity::creator_name(&stored.hub, creator),
            offsets: offsets::resolve(stored, topic, &all, settings.start).await?,
            ..pb::GroupRow::default()
        });
        self.home_client.ask(topic, &request).await
    }

    /// Runs a request to its end, whether or not anybody waits for it.
    fn detach<T, F>(
        &self,
        topic: &StoredTopic,
        request: impl FnOnce(Arc<Self>, StoredTopic) -> F,
    ) -> Pending<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Refusal>> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let request = request(self.shared(), topic.clone());
        (self.home_client.stored.hub).spawn(request.map(|answer| drop(reply.send(answer))));
        Box::pin(answer.map(|answer| answer.unwrap_or(Err(Refusal::ShuttingDown))))
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("groups live only in an Arc")
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        lock(&self.members)
    }
}

fn refuse<T: Send + 'static>(why: Refusal) -> Pending<T> {
    Box::pin(std::future::ready(Err(why)))
}

fn about_member(consumer: &str, action: Action) -> Request {
    Request {
        consumer: consumer.into(),
        action: Some(action),
        ..Request::default()
    }
}

fn check_name(group: &str) -> Result<(), Refusal> {
    Refusal::check_length("a group's name", group.len(), MAX_NAME_BYTES)?;
    if group.is_empty() || group.chars().any(char::is_control) {
        return Err(Refusal::Invalid(format!(
            "{group:?} is not a valid name for a group: it is empty or has a control character"
        )));
    }
    Ok(())
}

fn about_group(group: &str, action: Action) -> Result<Request, Refusal> {
    check_name(group)?;
    Ok(Request {
        group: group.into(),
        action: Some(action),
        ..Request::default()
    })
}

fn statuses(answer: Answer) -> Result<Vec<GroupStatus>, Refusal> {
    match answer {
        Answer::Statuses(all) => Ok(all),
        _ => Err(wire::unreadable()),
    }
}
