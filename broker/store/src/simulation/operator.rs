//! An operator who adds, removes and moves things at the worst times, and mixes folders up.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};
use tracing::info;
use trefoil_log::SimDisk;

use super::Rig;
use super::model::{Verdict, demand};
use super::world::{RECOVERY, World, pause};
use crate::{Cluster, Store, StoreId};

/// Those that were removed count too.
const MAX_BROKERS: usize = 7;

/// What the operator has done so far.
#[derive(Default)]
pub struct Notes {
    /// Brokers whose removal was asked for.
    leaving: BTreeSet<usize>,
    /// Those of them that never run again.
    pub gone: BTreeSet<usize>,
    /// The unlucky broker's other folder, and whether that is the right one.
    other_folder: Option<(SimDisk, bool)>,
    backup: Option<SimDisk>,
}

fn stores_at(cluster: &Cluster, broker: usize) -> impl Iterator<Item = StoreId> {
    let there = (cluster.members.iter()).filter(move |it| it.address == Rig::address(broker));
    there.map(|member| member.id)
}

impl World {
    /// The brokers that are to stay.
    pub fn staying(&self) -> Vec<usize> {
        let leaving = &self.notes.borrow().leaving;
        (self.rig.brokers().filter(|it| !leaving.contains(it))).collect()
    }

    /// A broker that takes itself for a current member, and what it sees.
    fn informant(&self, rng: &mut Rng) -> Option<(Store, Cluster)> {
        let stores = (self.staying().into_iter()).filter_map(|broker| self.rig.try_store(broker));
        let current = stores.filter(|store| store.check_current().is_ok());
        let seen: Vec<_> = (current.filter_map(|it| Some((it.clone(), it.cluster()?)))).collect();
        rng.choice(seen)
    }

    pub async fn add_broker(&self) {
        if self.rig.brokers().len() < MAX_BROKERS {
            self.rig.add().await;
        }
    }

    /// Does nothing if too few would be left.
    pub fn remove_broker(&self, broker: usize, is_dead: bool, rng: &mut Rng) -> Option<()> {
        let (store, cluster) = self.informant(rng)?;
        let mut others = self.staying();
        others.retain(|&other| other != broker && stores_at(&cluster, other).next().is_some());
        (others.len() >= self.plan.fewest_replicas()).then_some(())?;
        self.notes.borrow_mut().leaving.insert(broker);
        if is_dead {
            self.switch_off(broker);
        }
        stores_at(&cluster, broker).for_each(|id| drop(store.retire(id)));
        Some(())
    }

    fn switch_off(&self, broker: usize) {
        self.notes.borrow_mut().gone.insert(broker);
        self.rig.kill(broker);
    }

    /// Has one replica of a shard moved, and answers with the broker that is to get it.
    pub fn move_replica(&self, shard: u32, rng: &mut Rng) -> Option<usize> {
        let (store, cluster) = self.informant(rng)?;
        let mut members = cluster.members;
        members.retain(|member| !member.is_leaving);
        rng.shuffle(&mut members);
        let holders = &cluster.shards[shard as usize].replicas;
        members.sort_by_key(|member| !holders.contains(&member.id));
        let taker = members.get(3)?;
        info!(
            "shard {shard} is to move from {} to {}",
            members[2].address, taker.address
        );
        drop(store.place(shard, vec![members[0].id, members[1].id, taker.id]));
        (self.rig.brokers()).find(|&broker| Rig::address(broker) == taker.address)
    }

    /// A shard moves about while a broker is away, which returns into a split as a move begins.
    pub async fn move_in_absence(&self, absent: usize, rng: &mut Rng) {
        let shard = rng.u32(..self.plan.shards);
        self.rig.kill(absent);
        let mut side = vec![absent];
        for left in (0..rng.u8(1..=3)).rev() {
            pause(rng, 2500).await;
            let is_at_rest = || {
                let (_, cluster) = self.informant(&mut rng.fork())?;
                (!cluster.shards[shard as usize].is_moving).then_some(())
            };
            self.rig.until(5, is_at_rest).await;
            self.alarm.notify_waiters();
            pause(rng, 1000).await;
            if let Some(taker) = self.move_replica(shard, rng).filter(|_| left == 0) {
                let deadline = Instant::now() + Duration::from_millis(200);
                while !self.rig.has_replica(taker, shard) && Instant::now() < deadline {
                    sleep(Duration::from_millis(2)).await;
                }
                side.push(taker);
            }
        }
        if rng.u8(..4) == 0 {
            side.push(rng.usize(self.rig.brokers()));
        }
        info!("brokers {side:?} are split off");
        self.rig.split(&side);
        self.start(absent).await.ok();
    }

    /// Restarts the unlucky broker in its other folder, which at first is empty.
    pub async fn mix_up_folders(&self, rng: &mut Rng) {
        let other = self.notes.borrow_mut().other_folder.take();
        let other = other.filter(|(_, is_right)| *is_right || rng.bool());
        let (disk, is_right) = other.unwrap_or_else(|| (self.rig.new_disk(), false));
        let left = self.rig.swap_disk(self.unlucky, disk);
        self.notes.borrow_mut().other_folder = Some((left, !is_right));
        self.start(self.unlucky).await.ok();
    }

    /// Kills the unlucky broker and gives it its right folder, if it runs in the wrong one.
    pub fn restore_folder(&self) {
        if let Some((disk, is_right @ true)) = &mut self.notes.borrow_mut().other_folder {
            (*disk, *is_right) = (self.rig.swap_disk(self.unlucky, disk.clone()), false);
        }
    }

    /// Restarts several brokers in empty folders, and then in their own.
    pub async fn mix_up_several(&self, rng: &mut Rng) -> Verdict {
        let before = self.settle().await?;
        let mut victims = self.staying();
        rng.shuffle(&mut victims);
        victims.truncate(rng.usize(2..=victims.len().max(3)));
        info!("brokers {victims:?} start in empty folders");
        let swap = |&broker: &usize| (broker, self.rig.swap_disk(broker, self.rig.new_disk()));
        let folders: Vec<_> = victims.iter().map(swap).collect();
        for &broker in &victims {
            self.start(broker).await?;
            pause(rng, 3000).await;
        }
        // The last that is left in the wrong folder may rightly be replaced.
        let is_one_by_one = rng.bool();
        for (broker, disk) in folders {
            self.rig.swap_disk(broker, disk);
            if is_one_by_one {
                self.start(broker).await?;
                pause(rng, 2000).await;
            }
        }
        let after = self.settle().await?;
        demand!(
            is_one_by_one || after == before,
            "the members were {before:?}, and are {after:?}"
        );
        Ok(())
    }

    /// Copies the unlucky broker's folder, or puts the copy back. Only a broker that has heard
    /// from the original can tell, so all are up for that.
    pub async fn back_up_or_restore(&self) -> Verdict {
        let Some(backup) = self.notes.borrow_mut().backup.take() else {
            self.notes.borrow_mut().backup = Some(self.rig.copy_disk(self.unlucky));
            return Ok(());
        };
        self.settle().await?;
        sleep(Duration::from_secs(1)).await;
        info!("broker {} starts on an older copy", self.unlucky);
        self.rig.swap_disk(self.unlucky, backup);
        self.start(self.unlucky).await?;
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    /// Starts a broker, unless it is running or gone.
    pub async fn start(&self, broker: usize) -> Verdict {
        if self.notes.borrow().gone.contains(&broker) {
            return Ok(());
        }
        let started = self.rig.start(broker).await;
        started.map_err(|error| format!("broker {broker} does not start: {error}"))
    }

    /// Ends every fault, sees removals through, and waits until nothing moves. Gives the members.
    pub async fn settle(&self) -> Result<BTreeSet<StoreId>, String> {
        self.mend().await?;
        let (deadline, mut rng) = (Instant::now() + RECOVERY, Rng::with_seed(self.plan.seed));
        loop {
            sleep(Duration::from_secs(1)).await;
            self.finish_removals(&mut rng);
            match self.members() {
                Err(lag) if Instant::now() < deadline => tracing::debug!("not yet: {lag}"),
                outcome => return outcome,
            }
        }
    }

    fn finish_removals(&self, rng: &mut Rng) -> Option<()> {
        let (store, cluster) = self.informant(rng)?;
        let leaving = self.notes.borrow().leaving.clone();
        for broker in leaving {
            let retire = |id| drop(store.retire(id));
            // This broker may be behind, and one that is off too early counts as a lost disk.
            let is_known = |other: usize| {
                let cluster = self.rig.try_store(other).and_then(|store| store.cluster());
                cluster.is_none_or(|cluster| stores_at(&cluster, broker).next().is_some())
            };
            if stores_at(&cluster, broker).map(retire).count() == 0
                && !self.staying().into_iter().any(is_known)
            {
                self.switch_off(broker);
            }
        }
        Some(())
    }

    /// The members, if all agree that they are just the brokers that stay, and nothing moves.
    pub fn members(&self) -> Result<BTreeSet<StoreId>, String> {
        let (staying, mut members) = (self.staying(), BTreeSet::new());
        let notes = self.notes.borrow();
        for &broker in &staying {
            let store = self.rig.store(broker);
            let cluster = store.cluster().filter(|_| store.check_current().is_ok());
            let cluster = cluster.ok_or(format!("broker {broker} is not a current member"))?;
            members.extend(cluster.members.iter().map(|member| member.id));
            let is_steady = members.len() == staying.len()
                && (staying.iter()).all(|&broker| stores_at(&cluster, broker).count() == 1)
                && cluster.members.iter().all(|it| it.is_up && !it.is_leaving)
                && (cluster.shards.iter())
                    .all(|it| !it.is_moving && it.replicas.len() == staying.len().min(3));
            demand!(is_steady, "broker {broker} sees {cluster:?}");
        }
        demand!(notes.gone == notes.leaving, "a removed broker still runs");
        Ok(members)
    }

    /// Nothing but a removal may take a replica away.
    pub fn check_replicas(&self) -> Verdict {
        let stores = (self.rig.brokers()).filter_map(|broker| self.rig.try_store(broker));
        for cluster in stores.filter_map(|store| store.cluster()) {
            let fewest = self.plan.fewest_replicas();
            let has_all = cluster.shards.iter().all(|it| it.replicas.len() >= fewest);
            demand!(has_all, "a shard has lost a replica: {cluster:?}");
        }
        Ok(())
    }
}
