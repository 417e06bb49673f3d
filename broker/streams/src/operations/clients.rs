//! The whole network's clients, with how far behind each is.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use slotmap::{Key, KeyData};
use trefoil_core::model::{BrokerId, ClientId, Map, Refusal, Set, StoredTopic};
use trefoil_core::node::{Activity, Contact, Identity};
use trefoil_core::router::Pace;
use trefoil_proto::admin::{Backlog, Client, ClientQuery, Clients, Subscription};

use super::{Operations, decoded, encoded};
use crate::groups::{ConsumerId, GroupStatus, Membership};
use crate::hub::{ClientReport, Service, ready};

const LIST: Service<Bytes, Bytes> = Service::new("clients", "the client's broker");
const KICK: Service<u64, ()> = Service::new("kick", "the client's broker");
/// Those whose adapters know more than the core.
const REPORTING: [&str; 3] = ["mqtt", "kafka", "native"];
const NAMED_SUBSCRIPTIONS: usize = 10;
/// So many clients are read in one hold of the lock.
const SLICE: usize = 256;
const TOPICS_AT_ONCE: usize = 64;
/// A backlog is unknown if its topic takes longer.
const TOPIC_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn serve(this: &Arc<Operations>) {
    this.hub.serve(&LIST, this, |this, _, query| {
        Box::pin(async move { Ok(encoded(&this.own_clients(&decoded(query)?).await)) })
    });
    this.hub.serve(&KICK, this, |this, _, id| {
        this.hub
            .visit(|it| it.node.evict(KeyData::from_ffi(id).into(), Refusal::Kicked));
        ready(Ok(()))
    });
}

/// What the clients of one broker read, as far as it has answered.
#[derive(Default)]
struct ReadLogs {
    groups: Map<StoredTopic, Vec<GroupStatus>>,
    /// By partition.
    ends: Map<StoredTopic, Vec<Option<u64>>>,
}

impl Operations {
    /// The furthest behind come first.
    pub async fn clients(&self, query: &ClientQuery) -> Clients {
        let mut sum = Clients::default();
        for (broker, answer) in self.ask_all::<Clients>(&LIST, query).await {
            let Ok(some) = answer else {
                sum.silent_brokers.push(broker);
                continue;
            };
            (sum.total, sum.matched) = (sum.total + some.total, sum.matched + some.matched);
            sum.all.extend(some.all.into_iter().map(|it| Client {
                broker: broker.clone(),
                ..it
            }));
        }
        keep_slowest(&mut sum.all, query);
        sum
    }

    /// Ends a client's connection, and answers with the client as it was.
    pub async fn kick(&self, id: &str) -> Result<Client, Refusal> {
        let unknown = || {
            Refusal::Invalid(format!(
                "no client has the id {:?}",
                Refusal::excerpt(id.as_bytes())
            ))
        };
        let (broker, own) = parse_id(id).ok_or_else(unknown)?;
        let query = ClientQuery {
            id: id.into(),
            ..ClientQuery::default()
        };
        let client = self.clients(&query).await.all.pop().ok_or_else(unknown)?;
        self.hub.ask(broker, &KICK, own).await.map(|()| client)
    }

    async fn own_clients(&self, query: &ClientQuery) -> Clients {
        let (mut found, total) = self.identify(query).await;
        let reporting = found
            .iter()
            .filter(|(it, _)| REPORTING.contains(&it.contact.protocol));
        let mut reports = self
            .hub
            .take_census(reporting.map(|(it, _)| it.id).collect())
            .await;
        for (client, place) in self.hub.lock().following.places() {
            reports.entry(client).or_default().places.push(place);
        }
        let mut memberships = Map::<_, Vec<_>>::default();
        for (consumer, membership) in self.groups.memberships() {
            memberships
                .entry(membership.login)
                .or_default()
                .push((consumer, membership));
        }
        let logs = self
            .look_at(
                memberships.values().flatten().map(|(_, it)| &it.topic),
                &reports,
            )
            .await;
        let (search, mut all) = (query.search.to_lowercase(), Vec::new());
        let broker = self.address_of(self.hub.id);
        for (identity, activity) in found.drain(..) {
            let mut report = reports.swap_remove(&identity.id).unwrap_or_default();
            report.backlog.queued += activity.untaken;
            let memberships = memberships
                .swap_remove(&identity.principal.login)
                .unwrap_or_default();
            let mut client = self.describe(&identity, &activity);
            add_backlog(&mut client, report, &memberships, &logs);
            client.broker.clone_from(&broker);
            if is_found(&client, &search) {
                client.subscriptions.truncate(named(query));
                all.push(client);
            }
            tokio::task::coop::consume_budget().await;
        }
        let matched = all.len() as u64;
        keep_slowest(&mut all, query);
        Clients {
            all,
            total,
            matched,
            silent_brokers: Vec::new(),
        }
    }

    /// Those that the query may want, and how many there are in all.
    async fn identify(&self, query: &ClientQuery) -> (Vec<(Identity, Activity)>, u64) {
        let (ids, mut found, mut total) = (self.hub.lock().node.clients().ids(), Vec::new(), 0);
        let is_wanted = |id: ClientId| {
            query.id.is_empty() || parse_id(&query.id) == Some((self.hub.id, id.data().as_ffi()))
        };
        let named = if query.search.is_empty() {
            named(query)
        } else {
            usize::MAX
        };
        for slice in ids.chunks(SLICE) {
            {
                let node = &self.hub.lock().node;
                let all = slice.iter().filter_map(|&id| node.clients().identity(id));
                let listed = all
                    .filter(|it| it.contact.protocol != Contact::INTERNAL)
                    .inspect(|_| total += 1);
                let wanted = listed.filter(|it| is_wanted(it.id));
                found.extend(
                    wanted.filter_map(|it| {
                        node.activity(it.id, named).map(|activity| (it, activity))
                    }),
                );
            }
            tokio::task::yield_now().await;
        }
        (found, total)
    }

    async fn look_at(
        &self,
        grouped: impl Iterator<Item = &StoredTopic>,
        reports: &Map<ClientId, ClientReport>,
    ) -> ReadLogs {
        let grouped = Set::from_iter(grouped.cloned());
        let read = Set::from_iter(
            reports
                .values()
                .flat_map(|it| &it.places)
                .map(|(topic, ..)| topic.clone()),
        );
        let groups = stream::iter(grouped).map(|topic| async {
            (
                self.groups.describe(&topic, None).await.unwrap_or_default(),
                topic,
            )
        });
        let ends = stream::iter(read).map(|topic| async {
            let partitions = self
                .stored
                .details(&topic)
                .await
                .map(|it| it.partitions)
                .unwrap_or_default();
            (
                partitions
                    .into_iter()
                    .map(|it| it.leader.map(|_| it.bounds.latest))
                    .collect(),
                topic,
            )
        });
        let late = || tokio::time::sleep(TOPIC_PATIENCE);
        let groups = groups
            .buffer_unordered(TOPICS_AT_ONCE)
            .map(|(it, topic)| (topic, it))
            .take_until(late());
        let ends = ends
            .buffer_unordered(TOPICS_AT_ONCE)
            .map(|(it, topic)| (topic, it))
            .take_until(late());
        let (groups, ends) = tokio::join!(groups.collect(), ends.collect());
        ReadLogs { groups, ends }
    }

    fn describe(
        &self,
        Identity {
            id,
            principal,
            contact,
            since,
        }: &Identity,
        activity: &Activity,
    ) -> Client {
        let subscription =
            |(topic, group): &(trefoil_core::model::TopicId, Option<Arc<str>>)| Subscription {
                topic: topic.as_str().into(),
                group: group.as_deref().map(Into::into),
                backlog: None,
            };
        let device = principal.device();
        Client {
            id: format!("{:016x}-{:x}", self.hub.id.0, id.data().as_ffi()),
            protocol: contact.protocol.into(),
            address: contact.address.map(|it| it.to_string()),
            user: principal.name.to_string(),
            name: contact
                .name
                .as_deref()
                .map(Into::into)
                .or_else(|| device?.name.clone()),
            certificate: device.and_then(|it| it.certificate.clone()),
            connected_ms: self.hub.uptime().saturating_sub(*since).as_millis() as u64,
            publications: activity.publications as u64,
            subscription_count: activity.subscriptions as u64,
            subscriptions: activity.subscribed_to.iter().map(subscription).collect(),
            unwritten_bytes: activity.backlog_bytes as u64,
            pace: match activity.pace {
                Pace::KeepingUp => KEEPING_UP,
                Pace::Full { .. } => "full",
                Pace::Stalled { .. } => "stalled",
                Pace::Lossy => "lossy",
            }
            .into(),
            ..Client::default()
        }
    }
}

const KEEPING_UP: &str = "keeping up";
/// Fewer messages than this are under way to any busy client.
const BEHIND: u64 = 100;

fn add_backlog(
    client: &mut Client,
    report: ClientReport,
    memberships: &[(ConsumerId, Membership)],
    logs: &ReadLogs,
) {
    let mut lags = Map::<_, Option<u64>>::default();
    for (topic, partition, offset) in &report.places {
        let end = logs
            .ends
            .get(topic)
            .and_then(|it| *it.get(*partition as usize)?);
        let lag = lags.entry(topic.id.as_str()).or_insert(Some(0));
        *lag = lag
            .zip(end)
            .map(|(sum, end)| sum + end.saturating_sub(*offset));
    }
    let read = lags.into_iter().map(|(topic, lag)| Subscription {
        topic: topic.into(),
        group: None,
        backlog: lag.map(|lag| Backlog {
            lag,
            ..Backlog::default()
        }),
    });
    let consumed = memberships
        .iter()
        .map(|(consumer, Membership { topic, group, .. })| {
            let status = logs
                .groups
                .get(topic)
                .and_then(|all| all.iter().find(|it| it.name == *group));
            Subscription {
                topic: topic.id.as_str().into(),
                group: (!topic.id.is_queue()).then(|| group.to_string()),
                backlog: status.and_then(|it| backlog_of(consumer, it)),
            }
        });
    let filters = report.filters.into_iter().map(|topic| Subscription {
        topic,
        ..Subscription::default()
    });
    let (mut sum, mut queues) = (report.backlog, Set::default());
    for more in read.chain(consumed).chain(filters) {
        let mut backlog = more.backlog.unwrap_or_default();
        // Several of its consumers may wait for the same messages.
        if backlog.queued > 0 && !queues.insert((more.topic.clone(), more.group.clone())) {
            backlog.queued = 0;
        }
        sum += backlog;
        let mut named = client.subscriptions.iter_mut().take(NAMED_SUBSCRIPTIONS);
        match named.find(|it| it.topic == more.topic && it.backlog.is_none()) {
            Some(known) => known.backlog = more.backlog,
            // A share's queue is the broker's own, and its filter stands for it.
            None if more.topic.starts_with('_') => {}
            None => {
                client.subscriptions.push(more);
                client.subscription_count += 1;
            }
        }
    }
    if client.pace == KEEPING_UP && sum.total() >= BEHIND {
        client.pace = "behind".into();
    }
    client.backlog = Some(sum);
}

fn backlog_of(consumer: &ConsumerId, group: &GroupStatus) -> Option<Backlog> {
    let member = group.members.iter().find(|it| it.consumer == *consumer)?;
    let progress = member
        .partitions
        .iter()
        .filter_map(|&it| group.progress.get(it as usize));
    Some(Backlog {
        unacknowledged: member.unsettled,
        queued: group.ready,
        lag: progress.map(|it| it.lag).sum(),
    })
}

fn named(query: &ClientQuery) -> usize {
    if query.id.is_empty() {
        NAMED_SUBSCRIPTIONS
    } else {
        usize::MAX
    }
}

fn parse_id(id: &str) -> Option<(BrokerId, u64)> {
    let (broker, own) = id.trim().split_once('-')?;
    Some((
        BrokerId(u64::from_str_radix(broker, 16).ok()?),
        u64::from_str_radix(own, 16).ok()?,
    ))
}

fn is_found(client: &Client, search: &str) -> bool {
    let texts = [&client.user, &client.protocol, &client.broker]
        .into_iter()
        .chain(&client.name)
        .chain(&client.address);
    search.is_empty()
        || texts
            .chain(client.subscriptions.iter().map(|it| &it.topic))
            .any(|it| it.to_lowercase().contains(search))
}

fn keep_slowest(all: &mut Vec<Client>, query: &ClientQuery) {
    all.sort_by_key(|it| {
        Reverse((
            it.backlog.unwrap_or_default().total(),
            it.unwritten_bytes,
            it.connected_ms,
        ))
    });
    if query.limit > 0 {
        all.truncate(query.limit as usize);
    }
}
