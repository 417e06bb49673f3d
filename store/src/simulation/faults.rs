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
}

pub const ALL: [Fault; 14] = [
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
];

impl World {
    /// Strikes until the time is up. Faults overlap, because only some pauses end in repairs.
    pub async fn strike(&self, mut rng: Rng) -> Verdict {
        // More than one broker's loss of synced data is beyond what is promised.
        let (unlucky, mut may_wipe) = (rng.usize(self.rig.brokers()), true);
        while self.is_striking() {
            let fault = self.plan.faults[rng.usize(..self.plan.faults.len())];
            let broker = match fault {
                Fault::Wipe | Fault::FlipBit if !self.plan.may_lose_a_disk() => continue,
                Fault::Wipe if !std::mem::take(&mut may_wipe) => continue,
                Fault::Wipe | Fault::FlipBit => unlucky,
                _ => rng.usize(self.rig.brokers()),
            };
            self.alarm.notify_waiters();
            pause(&mut rng, 15).await;
            info!("fault: {fault:?} at broker {broker}");
            self.inflict(fault, broker, rng.fork()).await;
            // The longest outlasts the Raft log, so that a snapshot is needed.
            let longest_ms = [50, 1000, 3000, 3000, 8000, 8000, 40_000][rng.usize(..7)];
            pause(&mut rng, longest_ms).await;
            if rng.u8(..3) > 0 {
                self.mend().await?;
                pause(&mut rng, 6000).await;
            }
        }
        self.mend().await
    }

    async fn inflict(&self, fault: Fault, broker: usize, mut rng: Rng) {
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
                    rig.start(broker).await.ok();
                }
                self.alarm.notify_waiters();
                sleep(Duration::from_secs(1)).await;
                rig.lose_power(broker);
            }
            Fault::PowerLossOfAll => rig.brokers().for_each(|broker| rig.lose_power(broker)),
            Fault::Wipe => rig.wipe(broker),
            Fault::Isolate => rig.isolate(broker),
            Fault::Stall => rig.brokers().for_each(|other| rig.stall(broker, other)),
            Fault::CutOneLink => rig.cut(broker, (broker + 1) % rig.brokers().end),
            Fault::Delay => rig.set_delay(Duration::from_millis(rng.u64(10..800))),
            Fault::FullDisk => disk.set_capacity(Some(disk.used() + rng.u64(..20_000))),
            Fault::FailingDisk => disk.set_error_rate([0.02, 0.2, 1.0][rng.usize(..3)]),
            Fault::FlipBit => {
                let mut files = disk.files();
                files.retain(|(path, _)| path.extension().is_some_and(|it| it == "seg"));
                if let Some((path, length)) = rng.choice(files) {
                    disk.flip_bit(path, rng.u64(..=length * 8));
                }
            }
        }
    }

    /// Ends every fault. A broker must then start unaided.
    pub async fn mend(&self) -> Verdict {
        info!("mending");
        self.rig.heal();
        self.rig.set_delay(Duration::from_millis(2));
        for broker in self.rig.brokers() {
            let disk = self.rig.disk(broker);
            disk.set_capacity(None);
            disk.set_error_rate(0.0);
            let started = self.rig.start(broker).await;
            started.map_err(|error| format!("broker {broker} does not start: {error}"))?;
        }
        Ok(())
    }
}
