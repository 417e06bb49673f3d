//! A group's task: it feeds in proposals, publishes the status, and keeps the log short.

use std::collections::VecDeque;
use std::time::Duration;

use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::group::{PACE, Proposed};
use super::replica_id::ReplicaId;
use super::{GroupHandle, RaftStatus};
use crate::StoreId;

pub(super) const TICK: Duration = Duration::from_millis(500);

/// How much log is kept: an entry goes when it is this old, or this far back.
struct Keep {
    ticks: usize,
    bytes: u64,
}

const USUALLY: Keep = Keep {
    ticks: 20,
    bytes: 24 << 20,
};
/// While checkpoints are slow, as they are of many partitions or on a slow disk.
const WHILE_RESTING: Keep = Keep {
    ticks: USUALLY.ticks,
    bytes: 128 << 20,
};
/// A checkpoint is followed by a rest of this many times its length.
const REST_FACTOR: u32 = 10;
/// Beyond this, a follower is sent a snapshot.
const FOR_A_FOLLOWER: Keep = Keep {
    ticks: 50,
    bytes: 512 << 20,
};
/// A leader whose disk has failed for this long hands over.
const TROUBLED_TICKS: u32 = 3;
/// A follower heard within this time is taken to be up.
const LATELY: Duration = Duration::from_secs(1);

/// Returns once the status tells what was recovered.
pub(super) async fn start(group: GroupHandle, proposals: mpsc::UnboundedReceiver<Proposed>) {
    // Raft reports before it takes its first request.
    group.raft.with_raft_state(|_| ()).await.ok();
    publish(&group);
    crate::supervisor::spawn(async move {
        tokio::select! {
            biased;
            () = group.stop.cancelled() => {}
            () = feed(&group, proposals) => {}
            () = follow(&group) => {}
            () = shorten_log(&group) => {}
            () = mind_disk(&group) => {}
        }
        if !group.stop.is_cancelled() {
            let asked = group.raft.with_raft_state(|_| ()).await;
            let has_panicked = matches!(asked, Err(Fatal::Panicked));
            assert!(!has_panicked, "Raft has panicked in group {}", group.id());
        }
        if let Err(error) = &group.raft.metrics().borrow_watched().running_state
            && !group.stop.is_cancelled()
        {
            tracing::error!("group {} has stopped: {error}", group.id());
        }
        group.stop.cancel();
        group.raft.shutdown().await.ok();
        group.applier.close().await;
        group.status.send_modify(|status| {
            (status.leader, status.leading, status.stopped) = (None, false, true);
        });
    });
}

async fn feed(group: &GroupHandle, mut proposals: mpsc::UnboundedReceiver<Proposed>) {
    while let Some((command, responder)) = proposals.recv().await {
        // Followers can commit without the leader's disk, which must not fall behind for ever.
        while group.wal.is_backed_up() {
            sleep(PACE).await;
        }
        group.pace().await;
        let queued = group.raft.client_write_ff(command, Some(responder));
        if queued.await.is_err() {
            return;
        }
    }
}

/// Keeps the status true until Raft stops.
async fn follow(group: &GroupHandle) {
    let (mut seldom, mut often) = (group.raft.server_metrics(), group.raft.metrics());
    loop {
        let is_taking_office = publish(group);
        let changed = if is_taking_office {
            often.changed().await
        } else {
            seldom.changed().await
        };
        if changed.is_err() {
            return;
        }
    }
}

/// Says whether this store leads but has yet to apply an entry of its term.
fn publish(group: &GroupHandle) -> bool {
    let applied = group.raft.metrics().borrow_watched().last_applied;
    let metrics = group.raft.server_metrics().borrow_watched().clone();
    let membership = metrics.membership_config.membership();
    let term = metrics.vote.leader_id.term;
    let leads = metrics.state == ServerState::Leader;
    // A vote that was kept from an emptied replica may name that one.
    let is_former_self = |id: &ReplicaId| id.store == group.me && *id != group.replica();
    let leader = metrics.current_leader.filter(|id| !is_former_self(id));
    let status = RaftStatus {
        leader: leader.map(|id| id.store),
        term,
        leading: leads && applied.is_some_and(|id| id.leader_id.term == term),
        voters: membership.voter_ids().map(|id| id.store).collect(),
        stopped: false,
    };
    let is_taking_office = leads && !status.leading;
    if !leads {
        group.troubles.lock().clear();
    }
    group
        .status
        .send_if_modified(|old| std::mem::replace(old, status) != *old);
    is_taking_office
}

async fn shorten_log(group: &GroupHandle) {
    // The applied index at each tick, newest first.
    let mut history = VecDeque::new();
    let applied = group.applied_index();
    let mut has_failed = false;
    let (mut next_tick, mut rest_end) = (Instant::now() + TICK, Instant::now());
    loop {
        tokio::select! {
            biased;
            () = sleep_until(next_tick) => {
                next_tick = Instant::now() + TICK;
                history.push_front(*applied.borrow());
                history.truncate(FOR_A_FOLLOWER.ticks + 1);
            }
            // A busy log fills many files in a tick, and syncs faster in those that it uses again.
            () = group.wal.grown() => {}
        }
        let now = *applied.borrow();
        // Frees what is applied and has reached all followers. The next entries then arrive in
        // memory that the processor's caches still hold.
        let common = matched(group).map(|index| index.unwrap_or(0));
        group.wal.uncache(group.id(), common.fold(now, u64::min));
        let beyond = |keep: Keep| {
            let crowded = group.wal.last_behind(group.id(), keep.bytes);
            let last = history.get(keep.ticks).copied().max(crowded);
            last.min(Some(now)).filter(|index| *index > 0)
        };
        let (due, overdue) = (beyond(USUALLY), beyond(FOR_A_FOLLOWER));
        let began = Instant::now();
        let wanted = if began < rest_end {
            beyond(WHILE_RESTING)
        } else {
            due
        };
        if group.applier.durable() < wanted {
            let outcome = group.applier.checkpoint().await;
            rest_end = Instant::now() + began.elapsed() * REST_FACTOR;
            if let (Err(error), false) = (&outcome, has_failed) {
                tracing::warn!("cannot write a checkpoint of group {}: {error}", group.id());
            }
            has_failed = outcome.is_err();
        }
        group.purge(due, overdue).await;
    }
}

/// The last index that each follower has synced.
fn matched(group: &GroupHandle) -> impl Iterator<Item = Option<u64>> + use<> {
    let followers = group.progress().into_iter().flat_map(|it| it.followers);
    followers.map(|(_, follower)| follower.matched)
}

impl GroupHandle {
    /// Purges up to `due`, but past `overdue` only what all followers have, and never past the
    /// checkpoint.
    pub(super) async fn purge(&self, due: Option<u64>, overdue: Option<u64>) {
        let needed = matched(self).map(|index| index.max(overdue));
        let last = needed.fold(due.min(self.applier.durable()), Option::min);
        let purged = self.wal.head(self.id()).purged.map(|id| id.index);
        let Some(last) = last.filter(|_| last > purged) else {
            return;
        };
        // Raft purges only what it believes to be in a snapshot.
        self.raft.trigger().snapshot().await.ok();
        let waiting = self.raft.wait(Some(TICK));
        let covered = waiting.metrics(
            |it| it.snapshot.is_some_and(|id| id.index >= last),
            "snapshot",
        );
        if covered.await.is_ok() {
            self.raft.trigger().purge_log(last).await.ok();
        }
    }
}

/// Keeps a store whose disk fails from leading, if a majority can do without it.
async fn mind_disk(group: &GroupHandle) {
    let mut troubled_ticks = 0;
    loop {
        sleep(TICK).await;
        let is_troubled = group.own_trouble().is_some();
        group
            .raft
            .runtime_config()
            .elect(group.wal.trouble().is_none());
        troubled_ticks = if is_troubled { troubled_ticks + 1 } else { 0 };
        if troubled_ticks >= TROUBLED_TICKS {
            troubled_ticks = 0;
            if let Some(heir) = heir(group) {
                group.transfer_leadership(heir).await;
            }
        }
    }
}

fn heir(group: &GroupHandle) -> Option<StoreId> {
    let progress = group.progress()?;
    let voters = group.status.borrow().voters.clone();
    let troubles = group.troubles.lock();
    let is_fit = |id: &&StoreId| {
        !troubles.contains_key(&id.0)
            && progress.followers.get(id).is_some_and(|follower| {
                follower.matched == Some(progress.last_index)
                    && follower.silent_for.is_some_and(|silence| silence < LATELY)
            })
    };
    let fit: Vec<_> = voters.iter().filter(is_fit).collect();
    let heir = fit.get(group.id() as usize % fit.len().max(1))?;
    (fit.len() * 2 > voters.len()).then_some(**heir)
}
