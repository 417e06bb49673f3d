//! Deals a durable topic's messages to a live group, so that none is skipped or repeated as members come and go.
//!
//! The brokers that have members are in a work queue, which serves one of them at a time. That one gives
//! the messages to all their members in turn, and settles them once they are in the members' outboxes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::warn;
use trefoil_core::model::{Map, Principal, Refusal, stable_hash};
use trefoil_log::{Limits, Start, StoredBatch};

use super::{ConsumerId, GroupSettings, Groups, Presence, Reading, Role, Settlement, WorkQueue};
use crate::engine::{LiveGroup, LiveGroupChange, LiveGroups, Taker};
use crate::homes::is_passing;
use crate::hub::{Service, ready};

/// For a key filter: messages, and for each a byte that says whether it is for that broker.
type Hand = ((LiveGroup, Option<Bytes>), (Vec<StoredBatch>, Bytes));

/// Answered with whether a member has taken them, and whether one has room for more.
const DEAL: Service<Hand, (bool, bool)> =
    Service::new("deal", "a broker with members of the group");
const PAGE: Limits = Limits {
    records: 2048,
    bytes: 256 * 1024,
};
const POLL_TIME: Duration = Duration::from_secs(600);
/// A subscription is answered after this even if its group cannot be joined yet.
const JOINING_PATIENCE: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How often members without room are asked again while nobody has any, at first and at the least.
const ROOM_PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

struct Dealer {
    groups: Arc<Groups>,
    group: LiveGroup,
    /// Cancelled once this broker has no member.
    ended: CancellationToken,
    turn: u64,
    without_room: Vec<Taker>,
}

pub(super) async fn run(groups: Arc<Groups>) {
    let hub = &groups.stored.hub;
    hub.serve(&DEAL, hub, |hub, _, ((group, filter), (batches, picks))| {
        ready(Ok(hub.visit(|engine| {
            let (all, node) = engine.live_groups();
            all.deliver(node, (&group, &filter), (&batches, &picks), hub.uptime())
        })))
    });
    // Each with what is cancelled once it has joined.
    let mut dealers = Map::<LiveGroup, (DropGuard, CancellationToken)>::default();
    loop {
        hub.live_group_news.notified().await;
        let changes = std::mem::take(&mut hub.lock().live_groups().0.changes);
        for change in changes {
            match change {
                LiveGroupChange::Begin(group, start, time) => {
                    let (ended, joined) = (CancellationToken::new(), CancellationToken::new());
                    dealers.insert(group.clone(), (ended.clone().drop_guard(), joined.clone()));
                    let dealer = Dealer {
                        groups: groups.clone(),
                        group,
                        ended,
                        turn: 0,
                        without_room: Vec::new(),
                    };
                    hub.spawn(dealer.run((start, time), joined.drop_guard()));
                }
                LiveGroupChange::End(group) => drop(dealers.swap_remove(&group)),
                LiveGroupChange::Await(ticket, awaited) => {
                    let joined = awaited.iter().filter_map(|it| dealers.get(it));
                    let joined =
                        join_all(joined.map(|(_, joined)| joined.clone().cancelled_owned()));
                    let own = hub.clone();
                    hub.spawn(async move {
                        let _ = timeout(JOINING_PATIENCE, joined).await;
                        own.visit(|engine| engine.node.await_peers(ticket, own.uptime()));
                    });
                }
            }
        }
    }
}

impl Dealer {
    async fn run(mut self, (mut start, time): (Start, i64), joined: DropGuard) {
        let (groups, topic, mut joined) = (self.groups.clone(), self.group.0.clone(), Some(joined));
        let name = format!("live:{:016x}", stable_hash(self.group.1.as_bytes()));
        let mut is_reported = false;
        while !self.ended.is_cancelled() {
            let settings = GroupSettings {
                start,
                queue: Some(WorkQueue::default()),
                is_live: true,
                ..GroupSettings::default()
            };
            let joining = groups.join(
                &Principal::own(),
                &topic,
                name.as_str().into(),
                Some(settings),
                (Presence::Connection, Role::Shared),
            );
            let why = match joining.await {
                Ok(member) => {
                    drop(joined.take());
                    let outcome = self.serve(&member.consumer).await;
                    drop(groups.leave(&topic, &member.consumer));
                    let Err(why) = outcome else { return };
                    (start, is_reported) = (Start::Latest, false);
                    why
                }
                Err(why) => {
                    start = if start == Start::Latest && joined.is_some() {
                        Start::Time(time)
                    } else {
                        start
                    };
                    why
                }
            };
            // A broker that was given up may have been the group's last, and then its place is lost.
            if !is_passing(&why)
                && groups.stored.exists(&topic)
                && !std::mem::replace(&mut is_reported, true)
            {
                warn!(
                    "live group {:?} may miss messages of topic {:?}: {why}",
                    self.group.1, topic.id
                );
                self.report_loss();
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn report_loss(&self) {
        self.groups
            .stored
            .hub
            .report_lost_share(self.group.0.id.clone(), self.group.1.clone());
    }

    async fn serve(&mut self, consumer: &ConsumerId) -> Result<(), Refusal> {
        let (groups, topic) = (self.groups.clone(), self.group.0.clone());
        loop {
            let polling = groups.poll(&topic, consumer, PAGE, POLL_TIME);
            let Reading {
                gaps, deliveries, ..
            } = match self.ended.run_until_cancelled(polling).await {
                None => return Ok(()),
                Some(Err(Refusal::Unavailable(_))) => {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
                Some(reading) => reading?,
            };
            let missed: u64 = gaps.iter().map(|it| it.earliest - it.asked).sum();
            let is_told = missed == 0
                || groups.stored.hub.visit(|engine| {
                    let (all, node) = engine.live_groups();
                    all.report_missed(node, &self.group, missed)
                });
            if !is_told {
                self.report_loss();
            }
            let done = Vec::from_iter(
                deliveries
                    .iter()
                    .map(|it| (it.partition, it.batch.offset..it.batch.end())),
            );
            self.deal(Vec::from_iter(deliveries.into_iter().map(|it| it.batch)))
                .await;
            let settling = || {
                groups.settle(
                    &topic,
                    consumer,
                    Settlement {
                        done: done.clone(),
                        ..Settlement::default()
                    },
                )
            };
            // What it still held when it left would go out again.
            while !done.is_empty()
                && settling()
                    .await
                    .is_err_and(|why| is_passing(&why) || matches!(why, Refusal::Disk(_)))
            {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Completes once each message is with a member, or is for none.
    async fn deal(&mut self, batches: Vec<StoredBatch>) {
        let stored = self.groups.stored.clone();
        let keys = Vec::from_iter(
            batches
                .iter()
                .flat_map(|it| it.records.iter())
                .map(|it| it.key),
        );
        let (mut is_due, mut pause) = (vec![true; keys.len()], ROOM_PAUSES.0);
        while is_due.contains(&true) {
            if !stored.exists(&self.group.0) {
                return self.report_loss();
            }
            let takers = LiveGroups::takers(&stored.hub.lock().node, &self.group);
            let mut hands = Map::<&Taker, Vec<u8>>::default();
            for (position, key) in keys.iter().enumerate() {
                let matching = takers
                    .iter()
                    .filter(|((_, filter), _)| filter.as_ref().is_none_or(|it| it == key));
                is_due[position] &= matching.clone().next().is_some();
                let mut ready =
                    matching.filter(|(it, _)| is_due[position] && !self.without_room.contains(it));
                let Some(mut turn) = self
                    .turn
                    .checked_rem(ready.clone().map(|(_, count)| count).sum())
                else {
                    continue;
                };
                self.turn += 1;
                if let Some((taker, _)) = ready.find(|(_, count)| {
                    turn.checked_sub(*count)
                        .inspect(|rest| turn = *rest)
                        .is_none()
                }) {
                    hands.entry(taker).or_insert_with(|| vec![0; keys.len()])[position] = 1;
                }
            }
            if hands.is_empty() && is_due.contains(&true) {
                sleep(pause).await;
                pause = ROOM_PAUSES.1.min(2 * pause);
            }
            // An empty hand only asks whether there is room now.
            let asked = takers
                .iter()
                .map(|(it, _)| it)
                .filter(|it| self.without_room.contains(it));
            hands.extend(asked.map(|it| (it, Vec::new())));
            self.without_room.clear();
            let offers = hands.iter().map(|((broker, filter), picks)| {
                let hand = (
                    if picks.is_empty() {
                        Vec::new()
                    } else {
                        batches.clone()
                    },
                    Bytes::copy_from_slice(picks),
                );
                stored
                    .hub
                    .ask(*broker, &DEAL, ((self.group.clone(), filter.clone()), hand))
            });
            for ((&taker, picks), answer) in hands.iter().zip(join_all(offers).await) {
                let (is_taken, has_room) = answer.unwrap_or_default();
                is_due
                    .iter_mut()
                    .zip(picks)
                    .for_each(|(is_due, pick)| *is_due &= !is_taken || *pick == 0);
                self.without_room.extend((!has_room).then(|| taker.clone()));
            }
        }
    }
}
