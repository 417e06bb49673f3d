//! Groups on stored topics. Each is run at its topic's home, to which any broker passes requests.
//!
//! At the home, `home` drives the `rules`. At the broker that is asked, `polls` and `lanes` see to
//! a member's requests.

mod dead_letters;
mod describing;
mod home;
mod identity;
mod internal;
mod lanes;
mod live;
mod model;
mod offsets;
mod polls;
mod rules;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use dead_letters::Outlets;
pub use dead_letters::{Dead, DeadLetter, DeadLetterRoute, KEY_AUTHOR_HEADER};
pub use describing::{Membership, OUTSIDE_MEMBERS};
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use home::Home;
pub use identity::{consumer_of, creator_named};
pub use internal::{QUEUE_GROUP, check_is_clients};
use lanes::{LaneKey, MemberQueue, MemberRequest};
use model::GroupAnswer;
pub use model::{
    Cause, Committer, ConsumerId, Delivery, GroupSettings, GroupStatus, Joined, MAX_TTL_MS,
    MemberStatus, Position, Presence, Progress, Reading, Settlement, TTL_HEADER, WorkQueue,
    parse_ttl,
};
use polls::Connected;
pub use rules::{NOT_SHARED, offsets_in_row};
use tokio::sync::mpsc;
use trefoil_core::locking::lock;
use trefoil_core::model::{Group, Map, Principal, Refusal};
use trefoil_log::Start;
pub use trefoil_proto::groups::Role;
use trefoil_proto::groups::request::Action;
use trefoil_proto::groups::{self as pb, Request};
use wire::GroupCall;

pub use crate::cursor::Gap;
use crate::homes::{HomeClient, Homes};
use crate::hub::{PATIENCE, Service};
use crate::stored::{
    Pending, Right, Stored, StoredTopic, after, check_partition, chosen_partitions, ready,
};

const SERVICE: Service<GroupCall, GroupAnswer> =
    Service::new("groups", "the broker that runs the topic's groups");
const MAX_NAME_BYTES: usize = 255;

/// One member's commits, settlements and leave take effect in the order of the calls. A member with
/// [`Presence::Connection`] has to be given a leave, however its connection ends.
pub struct Groups {
    stored: Arc<Stored>,
    client: HomeClient<GroupCall, GroupAnswer>,
    homes: Arc<Homes<Home>>,
    /// Of a poll or a settlement. Brokers count from their own random ids, and so do not meet.
    last_id: AtomicU64,
    members: Mutex<LocalMembers>,
}

#[derive(Default)]
struct LocalMembers {
    connected: Map<ConsumerId, Connected>,
    lanes: Map<LaneKey, MemberQueue>,
}

/// Takes a member out again if nobody learns of its join.
struct Unclaimed(Option<(Arc<Groups>, LaneKey)>);

impl Drop for Unclaimed {
    fn drop(&mut self) {
        if let Some((groups, key)) = self.0.take()
            && !groups.stored.hub.stopped.is_cancelled()
        {
            drop(groups.enqueue(key, MemberRequest::Leave));
        }
    }
}

impl Groups {
    /// Whoever runs queues takes what comes through the receiver.
    pub fn new(stored: Arc<Stored>) -> (Arc<Self>, mpsc::UnboundedReceiver<DeadLetterRoute>) {
        let (routes, receiver) = mpsc::unbounded_channel();
        let outlets = Outlets {
            stored: stored.clone(),
            routes,
        };
        let this = Arc::new(Self {
            client: HomeClient {
                stored: stored.clone(),
                service: &SERVICE,
                silence: |topic| {
                    format!(
                        "no broker that runs the groups of topic {:?} answers; try again",
                        topic.id
                    )
                },
            },
            homes: Homes::new(stored.clone(), outlets),
            last_id: AtomicU64::new(stored.hub.id.0),
            members: Mutex::default(),
            stored,
        });
        let hub = &this.stored.hub;
        hub.serve(&SERVICE, &this.homes, |homes, _, call| {
            homes.submit(&call.0.clone(), call)
        });
        describing::serve(&this);
        // Live groups need it only for durable topics.
        if cfg!(feature = "network") {
            hub.spawn(live::run(this.clone()));
        }
        (this, receiver)
    }

    /// Joins a group, which is created if it is missing. Given `settings` must fit an existing one,
    /// though their start may differ.
    pub fn join(
        self: &Arc<Self>,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: Option<GroupSettings>,
        presence: (Presence, Role),
    ) -> Pending<Joined> {
        self.join_with_priority(principal, topic, group, settings, presence, 0)
    }

    /// Likewise. A work queue serves a member only while it can serve none with a higher priority.
    pub fn join_with_priority(
        self: &Arc<Self>,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: Option<GroupSettings>,
        (presence, role): (Presence, Role),
        priority: i32,
    ) -> Pending<Joined> {
        let principal = principal.clone();
        let joined = self.detach(topic, |groups, topic| async move {
            principal.may_read(&topic.id)?;
            let consumer = identity::new_consumer(&principal);
            let (broker, timeout_ms) = match presence {
                Presence::Connection => (Some(groups.stored.hub.id.0), 0),
                Presence::Requests(time) => (None, wire::millis(time)),
            };
            let join = Action::Join(pb::Presence {
                name: principal.name.to_string(),
                broker,
                timeout_ms,
                role: role.into(),
                priority,
            });
            let request = Request {
                consumer: consumer.to_string(),
                expected: settings.as_ref().map(wire::settings),
                ..about_group(&group, join)?
            };
            if broker.is_some() {
                let mut members = groups.members();
                let membership = Membership {
                    login: principal.login,
                    topic: topic.clone(),
                    group: group.clone(),
                };
                members
                    .connected
                    .entry(consumer.clone())
                    .or_default()
                    .membership = Some(membership);
            }
            let unclaimed = Unclaimed(Some((groups.clone(), (topic.clone(), consumer.clone()))));
            let founding = (&principal, settings.unwrap_or_default());
            match groups.ask_or_found(&topic, request, founding).await? {
                GroupAnswer::Joined(settings) => Ok((Joined { consumer, settings }, unclaimed)),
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
        self: &Arc<Self>,
        principal: &Principal,
        topic: &StoredTopic,
        committer: Committer,
        next: Vec<Position>,
    ) -> Pending<Vec<u32>> {
        if let Some(Err(why)) = (next.iter().max()).map(|it| check_partition(topic, it.0)) {
            return ready(Err(why));
        }
        let group = match committer {
            Committer::Outsider(group) => group,
            Committer::Member(consumer) => {
                return self.enqueue((topic.clone(), consumer), MemberRequest::Commit(next));
            }
        };
        let principal = principal.clone();
        self.detach(topic, |groups, topic| async move {
            let all = wire::positions(&next);
            let request = about_group(&group, Action::Commit(pb::Positions { all }))?;
            offsets::check_reached(&groups.stored, &topic, &next).await?;
            let founding = (&principal, GroupSettings::default());
            match groups.ask_or_found(&topic, request, founding).await? {
                GroupAnswer::Refused(partitions) => Ok(partitions),
                _ => Err(wire::unreadable()),
            }
        })
    }

    /// Likewise for members that are coordinated elsewhere, each position with a note. It is
    /// `Fenced` once a later generation has committed.
    pub fn commit_marked(
        self: &Arc<Self>,
        principal: &Principal,
        topic: &StoredTopic,
        (group, generation): (Group, u32),
        next: Vec<(Position, String)>,
    ) -> Pending<()> {
        let (principal, positions) = (
            principal.clone(),
            Vec::from_iter(next.iter().map(|(at, _)| *at)),
        );
        let notes = next
            .into_iter()
            .map(|((partition, _), note)| (partition, note))
            .collect();
        self.detach(topic, move |groups, topic| async move {
            positions
                .iter()
                .try_for_each(|it| check_partition(&topic, it.0).map(drop))?;
            let marked = pb::Marked {
                positions: wire::positions(&positions),
                marks: Some(pb::Marks { generation, notes }),
            };
            let request = about_group(&group, Action::CommitMarked(marked))?;
            let founding = (&principal, GroupSettings::default());
            groups
                .ask_or_found(&topic, request, founding)
                .await
                .map(drop)
        })
    }

    /// Answers once the group has stored it. What the member does not hold is passed over.
    pub fn settle(
        self: &Arc<Self>,
        topic: &StoredTopic,
        consumer: &ConsumerId,
        settlement: Settlement,
    ) -> Pending<()> {
        let parts = [&settlement.done, &settlement.retry, &settlement.reject];
        let highest = parts.into_iter().flatten().map(|span| span.0).max();
        let checked = check_partition(topic, highest.unwrap_or(0));
        after(checked, |_| {
            self.tell(topic, consumer, MemberRequest::Settle(settlement))
        })
    }

    pub fn leave(self: &Arc<Self>, topic: &StoredTopic, consumer: &ConsumerId) -> Pending<()> {
        self.tell(topic, consumer, MemberRequest::Leave)
    }

    /// The member no longer counts as a consumer, and keeps what it holds.
    pub fn stand_by(self: &Arc<Self>, topic: &StoredTopic, consumer: &ConsumerId) -> Pending<()> {
        self.tell(topic, consumer, MemberRequest::StandBy)
    }

    fn tell(
        self: &Arc<Self>,
        topic: &StoredTopic,
        consumer: &ConsumerId,
        operation: MemberRequest,
    ) -> Pending<()> {
        Box::pin((self.enqueue((topic.clone(), consumer.clone()), operation)).map_ok(drop))
    }

    /// Waits for what the topic's members have asked through this broker so far.
    pub async fn catch_up(self: &Arc<Self>, topic: &StoredTopic) {
        let is_here = |key: &&LaneKey| key.0 == *topic;
        let busy = Vec::from_iter(self.members().lanes.keys().filter(is_here).cloned());
        let mark = |key| self.enqueue(key, MemberRequest::Mark);
        join_all(busy.into_iter().map(mark)).await;
    }

    /// Drops a work queue's messages that nobody holds, and answers with its status before.
    pub fn purge(self: &Arc<Self>, topic: &StoredTopic, group: Group) -> Pending<GroupStatus> {
        self.detach(topic, |groups, topic| async move {
            let request = about_group(&group, Action::Purge(pb::Nothing {}))?;
            (groups.ask_status(&topic, request).await?.pop()).ok_or_else(wire::unreadable)
        })
    }

    /// One group, or all of the topic's, by name.
    pub fn describe(
        self: &Arc<Self>,
        topic: &StoredTopic,
        group: Option<Group>,
    ) -> Pending<Vec<GroupStatus>> {
        self.detach(topic, |groups, topic| async move {
            let describe = Action::Describe(pb::Nothing {});
            let request = match group {
                Some(group) => about_group(&group, describe)?,
                None => about_member("", describe),
            };
            groups.ask_status(&topic, request).await
        })
    }

    /// Succeeds if the group exists with these settings already.
    pub fn create(
        self: &Arc<Self>,
        principal: &Principal,
        topic: &StoredTopic,
        group: Group,
        settings: GroupSettings,
    ) -> Pending<GroupStatus> {
        let principal = principal.clone();
        self.detach(topic, |groups, topic| async move {
            let mut request = about_group(&group, Action::Create(wire::settings(&settings)))?;
            request.bounds = offsets::bounds(&groups.stored, &topic).await?;
            let answer = groups.ask_or_found(&topic, request, (&principal, settings));
            statuses(answer.await?)?.pop().ok_or_else(wire::unreadable)
        })
    }

    /// Moves the commits of a group that has no members.
    pub fn reset(
        self: &Arc<Self>,
        topic: &StoredTopic,
        group: Group,
        partition: Option<u32>,
        to: Start,
    ) -> Pending<GroupStatus> {
        self.detach(topic, move |groups, topic| async move {
            check_is_clients(&topic.id, &group)?;
            let stored = &groups.stored;
            let partitions = Vec::from_iter(chosen_partitions(&topic, partition)?);
            let found = offsets::resolve(stored, &topic, &partitions, to).await?;
            let all = wire::positions(&partitions.into_iter().zip(found).collect::<Vec<_>>());
            let request = about_group(&group, Action::Reset(pb::Positions { all }))?;
            (groups.ask_status(&topic, request).await?.pop()).ok_or_else(wire::unreadable)
        })
    }

    /// Deletes a group that has no members.
    pub fn delete(self: &Arc<Self>, topic: &StoredTopic, group: Group) -> Pending<()> {
        self.detach(topic, |groups, topic| async move {
            check_is_clients(&topic.id, &group)?;
            let request = about_group(&group, Action::Delete(pb::Nothing {}))?;
            groups.ask(&topic, request).await.map(drop)
        })
    }

    /// Asks, and if the group is missing, asks again with all that the home needs to make it.
    async fn ask_or_found(
        &self,
        topic: &StoredTopic,
        mut request: Request,
        (creator, settings): (&Principal, GroupSettings),
    ) -> Result<GroupAnswer, Refusal> {
        // Only a queue asks for a group that trims.
        if !settings.trims {
            internal::check_topic(&topic.id)?;
        }
        match self.ask(topic, request.clone()).await {
            Err(Refusal::NoSuchGroup(..)) => {}
            answer => return answer,
        }
        if !settings.trims {
            check_is_clients(&topic.id, &request.group)?;
        }
        let stored = &self.stored;
        let queue = settings.queue.as_ref();
        if let Some(target) = queue.and_then(|queue| queue.dead_letter_topic.as_ref()) {
            if *target == topic.id {
                return Err(Refusal::Invalid(format!(
                    "topic {target:?} cannot be its own dead-letter topic"
                )));
            }
            stored.find(creator, target, Right::Write)?;
        }
        let all: Vec<_> = (0..topic.partitions).collect();
        request.founding = Some(pb::GroupRow {
            marks: matches!(request.action, Some(Action::CommitMarked(_))).then(pb::Marks::default),
            settings: Some(wire::settings(&settings)),
            creator: identity::creator_name(&stored.hub, creator),
            offsets: offsets::resolve(stored, topic, &all, settings.start).await?,
            ..pb::GroupRow::default()
        });
        self.ask(topic, request).await
    }

    /// Runs a request to its end, whether or not anybody waits for it.
    fn detach<T: Send + 'static, F: Future<Output = Result<T, Refusal>> + Send + 'static>(
        self: &Arc<Self>,
        topic: &StoredTopic,
        request: impl FnOnce(Arc<Self>, StoredTopic) -> F,
    ) -> Pending<T> {
        self.stored.hub.detach(request(self.clone(), topic.clone()))
    }

    /// Sends a request once.
    fn send(&self, topic: &StoredTopic, request: Request) -> Pending<GroupAnswer> {
        self.client.send(topic, GroupCall(topic.clone(), request))
    }

    /// Sends it until it is answered. A repeat may find that it has removed its group or member.
    async fn ask(&self, topic: &StoredTopic, request: Request) -> Result<GroupAnswer, Refusal> {
        let repeated: fn(_) -> _ = match request.action {
            Some(Action::Delete(_) | Action::Leave(_)) => |why| match why {
                Refusal::NoSuchGroup(..) | Refusal::Fenced => Ok(GroupAnswer::Done),
                why => Err(why),
            },
            _ => Err,
        };
        (self
            .client
            .ask(topic, GroupCall(topic.clone(), request), PATIENCE, repeated))
        .await
    }

    /// Asks for something whose answer is a group's status, and so needs the topic's bounds.
    async fn ask_status(
        &self,
        topic: &StoredTopic,
        mut request: Request,
    ) -> Result<Vec<GroupStatus>, Refusal> {
        request.bounds = offsets::bounds(&self.stored, topic).await?;
        statuses(self.ask(topic, request).await?)
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed)
    }

    fn members(&self) -> MutexGuard<'_, LocalMembers> {
        lock(&self.members)
    }
}

fn about_member(consumer: &str, action: Action) -> Request {
    Request {
        consumer: consumer.into(),
        action: Some(action),
        ..Request::default()
    }
}

/// Refuses a name that is empty or too long, or has a control character.
pub fn group_name(name: &str) -> Result<Group, Refusal> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(name.into());
    }
    Err(Refusal::Invalid(format!(
        "{:?} is not a valid group: a name has 1 to 255 bytes, and no control character",
        Refusal::excerpt(name.as_bytes())
    )))
}

fn about_group(group: &str, action: Action) -> Result<Request, Refusal> {
    group_name(group)?;
    Ok(Request {
        group: group.into(),
        action: Some(action),
        ..Request::default()
    })
}

fn statuses(answer: GroupAnswer) -> Result<Vec<GroupStatus>, Refusal> {
    match answer {
        GroupAnswer::Statuses(all) => Ok(all),
        _ => Err(wire::unreadable()),
    }
}
