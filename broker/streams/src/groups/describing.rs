//! What operators want to know of members besides their groups' state: whose they are, and since when they are behind.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use trefoil_core::model::{Group, Map, StoredTopic, TopicId};
use trefoil_log::Limits;

use super::{ConsumerId, GroupStatus, Groups, MemberStatus, Position};
use crate::cursor::Cursor;
use crate::hub::{Pending, Service, ready};

/// The members that another protocol coordinates, as Kafka's. That protocol's adapter serves it.
pub const OUTSIDE_MEMBERS: Service<(TopicId, Group), Vec<MemberStatus>> =
    Service::new("outside members", "this broker");
const CLIENTS: Service<Vec<ConsumerId>, Vec<Option<String>>> =
    Service::new("members' clients", "that broker");
/// A description goes without what takes longer.
const PATIENCE: Duration = Duration::from_secs(2);

/// A member that is connected to this broker.
#[derive(Debug, Clone)]
pub struct Membership {
    /// That of its client's principal.
    pub login: u64,
    pub topic: StoredTopic,
    pub group: Group,
}

pub(super) fn serve(groups: &Arc<Groups>) {
    groups
        .stored
        .hub
        .serve(&CLIENTS, groups, |groups, _, consumers| {
            ready(Ok(groups.clients_of(&consumers)))
        });
}

impl Groups {
    /// The members that are connected here.
    pub fn memberships(&self) -> Vec<(ConsumerId, Membership)> {
        let members = self.members();
        members
            .connected
            .iter()
            .filter_map(|(id, it)| Some((id.clone(), it.membership.clone()?)))
            .collect()
    }

    fn clients_of(&self, consumers: &[ConsumerId]) -> Vec<Option<String>> {
        let logins = {
            let members = self.members();
            Vec::from_iter(
                consumers
                    .iter()
                    .map(|id| Some(members.connected.get(id)?.membership.as_ref()?.login)),
            )
        };
        let mut found = Map::from_iter(logins.iter().flatten().map(|login| (*login, None)));
        for (login, contact) in self.stored.hub.lock().node.clients().contacts() {
            if let Some(slot) = found.get_mut(&login) {
                slot.get_or_insert_with(|| contact.to_string());
            }
        }
        logins
            .into_iter()
            .map(|login| found[&login?].clone())
            .collect()
    }

    /// As [`Self::describe`], with each member's client and oldest message.
    pub fn describe_fully(
        self: &Arc<Self>,
        topic: &StoredTopic,
        group: Option<Group>,
    ) -> Pending<Vec<GroupStatus>> {
        let (this, topic, described) = (self.clone(), topic.clone(), self.describe(topic, group));
        Box::pin(async move {
            let mut all = described.await?;
            let _ = timeout(
                PATIENCE,
                join_all(all.iter_mut().map(|it| this.complete(&topic, it))),
            )
            .await;
            Ok(all)
        })
    }

    async fn complete(&self, topic: &StoredTopic, group: &mut GroupStatus) {
        let hub = &self.stored.hub;
        if group.notes.is_some() {
            let outside = hub.ask(
                hub.id,
                &OUTSIDE_MEMBERS,
                (topic.id.clone(), group.name.clone()),
            );
            group.members.extend(outside.await.unwrap_or_default());
        }
        let mut by_broker = Map::<_, Vec<_>>::default();
        for member in &mut group.members {
            by_broker.entry(member.broker).or_default().push(member);
        }
        let progress = &group.progress;
        let complete = by_broker
            .into_iter()
            .map(|(broker, mut members)| async move {
                if let Some(broker) = broker {
                    let consumers = members.iter().map(|it| it.consumer.clone()).collect();
                    let clients = hub
                        .ask(broker, &CLIENTS, consumers)
                        .await
                        .unwrap_or_default();
                    members
                        .iter_mut()
                        .zip(clients)
                        .for_each(|(member, client)| member.client = client);
                }
                for member in members {
                    let behind = member
                        .partitions
                        .iter()
                        .filter_map(|&it| Some((it, progress.get(it as usize)?)));
                    let firsts = behind
                        .filter(|(_, it)| it.lag > 0)
                        .map(|(partition, it)| (partition, it.committed));
                    for position in member.oldest.into_iter().chain(firsts) {
                        let found = self.first_message(topic, position).await;
                        if let Some((position, time)) = found
                            .filter(|(_, time)| member.oldest_timestamp.is_none_or(|it| *time < it))
                        {
                            (member.oldest, member.oldest_timestamp) = (Some(position), Some(time));
                        }
                    }
                }
            });
        join_all(complete).await;
    }

    /// The place and time of the first message that is kept from a position on.
    pub async fn first_message(
        &self,
        topic: &StoredTopic,
        position: Position,
    ) -> Option<(Position, i64)> {
        let read = self
            .stored
            .read(topic, Cursor::at(position), Limits::ONE, Duration::ZERO);
        read.await
            .ok()?
            .batches
            .first()
            .map(|it| ((position.0, it.offset), it.timestamp))
    }
}
