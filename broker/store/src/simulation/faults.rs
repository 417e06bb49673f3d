//! What goes wrong. The seed alone picks each fault, its victim and its length.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;
use tracing::info;

use super::model::Verdict;
use super::world::{World, pause};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    KillAll,
    Stop,
    PowerLoss,
    /// Between two calls to the disk.
    PowerLossInMidWrite,
    PowerLossOfAll,
    Wipe,
    Isolate,
    Stall,
    CutOneLink,
    Delay,
    FullDisk,
    FailingDisk,
    FlipBit,
    Split,
    /// Of a shard, in both copies.
    DamageCheckpoint,
    AddBroker,
    RemoveBroker,
    /// One that never runs again.
    RemoveDeadBroker,
    MoveReplica,
    MoveInAbsence,
    WrongFolder,
    SeveralWrongFolders,
    OlderCopy,
}

pub const ALL: [Fault; 24] = [
    Fault::Kill,
    Fault::KillAll,
    Fault::Stop,
    Fault::PowerLoss,
    Fault::PowerLossInMidWrite,
    Fault::PowerLossOfAll,
    Fault::Wipe,
    Fault::Isolate,
    Fault::Stall,
    Fault::CutOneLink,
    Fault::Delay,
    Fault::FullDisk,
    Fault::FailingDisk,
    Fault::FlipBit,
    Fault::Split,
    Fault::DamageCheckpoint,
    Fault::AddBroker,
    Fault::RemoveBroker,
    Fault::RemoveDeadBroker,
    Fault::MoveReplica,
    Fault::MoveInAbsence,
    Fault::WrongFolder,
    Fault::SeveralWrongFolders,
    Fault::OlderCopy,
];

impl Fault {
    /// Whether a broker may lose what it has synced. That is survived at one broker only.
    pub fn loses_data(self) -> bool {
        use Fault::*;
        [
            Wipe,
            FlipBit,
            DamageCheckpoint,
            RemoveDeadBroker,
            WrongFolder,
            OlderCopy,
        ]
        .contains(&self)
    }

    /// Whether it means anything only once storage is founded.
    fn needs_cluster(self) -> bool {
        matches!(self, Self::AddBroker | Self::SeveralWrongFolders)
    }
}

impl World {
    /// Strikes until the time is up. Faults overlap, because only some pauses end in repairs.
    pub async fn strike(&self, mut rng: Rng) -> Verdict {
        while self.is_striking() {
            let fault = self.plan.faults[rng.usize(..self.plan.faults.len())];
            if fault.needs_cluster() && !self.is_founded() {
                pause(&mut rng, 500).await;
                continue;
            }
            let broker = match fault.loses_data() {
                true => self.unlucky,
                false => rng.usize(self.rig.brokers()),
            };
            self.alarm.notify_waiters();
            pause(&mut rng, 15).await;
            info!("fault: {fault:?} at broker {broker}");
            self.inflict(fault, broker, rng.fork()).await?;
            // The longest outlasts the Raft log, so that a snapshot is needed.
            let longest_ms = [50, 1000, 3000, 3000, 8000, 8000, 40_000][rng.usize(..7)];
            pause(&mut rng, longest_ms).await;
            self.check_replicas()?;
            if rng.u8(..3) > 0 {
                self.mend().await?;
                pause(&mut rng, 6000).await;
            }
        }
        self.mend().await
    }

    async fn inflict(&self, fault: Fault, broker: usize, mut rng: Rng) -> Verdict {
        let (rig, disk) = (&self.rig, self.rig.disk(broker));
        match fault {
            Fault::Kill => rig.kill(broker),
            Fault::KillAll => rig.brokers().for_each(|broker| rig.kill(broker)),
            Fault::Stop => rig.stop(broker).await,
            Fault::PowerLoss => rig.lose_power(broker),
            Fault::PowerLossInMidWrite => {
                disk.fail_after(rng.u64(..20));
                // A start has the most steps to be caught between.
                if rng.bool() {
                    rig.kill(broker);
                    disk.fail_after(rng.u64(..30));
                    self.start(broker).await.ok();
                }
                self.alarm.notify_waiters();
                sleep(Duration::from_secs(1)).await;
                rig.lose_power(broker);
            }
            Fault::PowerLossOfAll => rig.brokers().for_each(|broker| rig.lose_power(broker)),
            Fault::Wipe => rig.wipe(broker),
            Fault::Isolate => rig.isolate(broker),
            Fault::Stall => rig.brokers().for_each(|other| rig.stall(broker, other)),
            Fault::CutOneLink => {
                let count = rig.brokers().len();
                rig.cut(broker, (broker + rng.usize(1..count.max(2))) % count);
            }
            Fault::Delay => rig.set_delay(Duration::from_millis(rng.u64(10..800))),
            Fault::FullDisk => disk.set_capacity(Some(disk.used() + rng.u64(..20_000))),
            Fault::FailingDisk => disk.set_error_rate([0.02, 0.2, 1.0][rng.usize(..3)]),
            Fault::FlipBit => {
                let mut files = disk.files();
                files.retain(|(path, _)| {
                    path.extension()
                        .is_some_and(|it| ["seg", "bulk", "keys"].map(Some).contains(&it.to_str()))
                });
                if let Some((path, length)) = rng.choice(files) {
                    disk.flip_bit(path, rng.u64(..=length * 8));
                }
            }
            Fault::Split => rig.split(&Vec::from_iter(rig.brokers().filter(|_| rng.bool()))),
            Fault::DamageCheckpoint => {
                rig.kill(broker);
                let shard = rng.u32(..self.plan.shards);
                for name in ["checkpoint", "checkpoint-copy"] {
                    disk.flip_bit(format!("/data/shard-{shard}/{name}"), rng.u64(..400));
                }
            }
            Fault::AddBroker => self.add_broker().await,
            Fault::RemoveBroker => _ = self.remove_broker(broker, false, &mut rng),
            Fault::RemoveDeadBroker => _ = self.remove_broker(broker, true, &mut rng),
            Fault::MoveReplica => _ = self.move_replica(rng.u32(..self.plan.shards), &mut rng),
            Fault::MoveInAbsence => self.move_in_absence(broker, &mut rng).await,
            Fault::WrongFolder => self.mix_up_folders(&mut rng).await,
            Fault::SeveralWrongFolders => self.mix_up_several(&mut rng).await?,
            Fault::OlderCopy => self.back_up_or_restore().await?,
        }
        Ok(())
    }

    /// Ends every fault. A broker must then start unaided.
    pub async fn mend(&self) -> Verdict {
        info!("mending");
        self.rig.heal();
        self.restore_folder();
        self.rig.set_delay(Duration::from_millis(2));
        for broker in self.rig.brokers() {
            let disk = self.rig.disk(broker);
            disk.set_capacity(None);
            disk.set_error_rate(0.0);
            self.start(broker).await?;
        }
        Ok(())
    }
}
