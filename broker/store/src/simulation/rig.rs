//! Starts, stops and separates brokers. It needs a runtime whose clock is paused.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use trefoil_log::{SimDisk, create_dir_synced};

use super::network::{Network, Run, SimHost, TICK, Wire, pair};
use crate::config::Thresholds;
use crate::{Config, Error, Lease, PeerId, RunningStore, Store, Topic};

/// Brokers, numbered from 0. Each keeps its data in `/data` on a disk of its own.
pub(crate) struct Rig {
    seed: u64,
    shards: u32,
    network: Arc<Mutex<Network>>,
    disks: Mutex<Vec<SimDisk>>,
    runs: AtomicU64,
}

impl Rig {
    /// Starts brokers that know each other. Storage is not founded yet.
    pub async fn new(seed: u64, brokers: usize, shards: u32) -> Self {
        // Seeds what the stores draw from this thread's generator.
        fastrand::seed(seed);
        let rig = Self {
            seed,
            shards,
            network: Arc::new(Mutex::new(Network::new(seed))),
            disks: Mutex::default(),
            runs: AtomicU64::new(1),
        };
        let wire = rig.wire();
        tokio::spawn(async move {
            while let Some(network) = wire.0.upgrade() {
                network.lock().refresh(&wire);
                drop(network);
                sleep(TICK).await;
            }
        });
        for _ in 0..brokers {
            rig.add().await;
        }
        rig
    }

    /// Starts one more broker, and answers with its number.
    pub async fn add(&self) -> usize {
        let (broker, disk) = (self.brokers().end, self.new_disk());
        self.disks.lock().push(disk);
        self.network.lock().runs.push(None);
        self.start(broker).await.expect("an empty disk opens");
        broker
    }

    /// The numbers of all brokers, running or not.
    pub fn brokers(&self) -> std::ops::Range<usize> {
        0..self.disks.lock().len()
    }

    pub fn address(broker: usize) -> Arc<str> {
        format!("broker-{broker}:7000").into()
    }

    /// Starts a broker, unless it is running, and links it.
    pub async fn start(&self, broker: usize) -> Result<(), Error> {
        if self.try_store(broker).is_some() {
            return Ok(());
        }
        let id = PeerId(self.runs.fetch_add(1, Ordering::Relaxed));
        let address = Self::address(broker);
        let run = Run::new(RunningStore { id, address }, self.brokers().end);
        let host = SimHost {
            wire: self.wire(),
            peers: run.peers.subscribe(),
            clock_error_ns: self.network.lock().rng.i64(-50_000_000..50_000_000),
        };
        self.network.lock().runs[broker] = Some(run);
        let mut config = Config::new("/data".into());
        (config.shards, config.disk) = (self.shards, self.disk(broker).handle());
        (config.is_inline, config.seed) = (true, Some(self.seed));
        config.thresholds = Thresholds {
            bulk_bytes: 4000,
            cleaned_bytes: 10_000,
            null_time: Duration::from_secs(5),
        };
        let store = Store::open(config, Arc::new(host)).await;
        let store = store.inspect_err(|_| self.kill(broker))?;
        self.change(|network| {
            if let Some(run) = network.run(id) {
                run.store = Some(store);
            }
        });
        Ok(())
    }

    /// Ends the process. Its peers notice at once, and its unsynced writes stay.
    pub fn kill(&self, broker: usize) {
        self.disk(broker).kill();
        let run = self.change(|network| {
            let run = network.runs[broker].take();
            run.inspect(|run| network.hang_up(run.me().id))
        });
        drop(run);
    }

    /// Its peers hear only silence, and its unsynced writes vanish or tear.
    pub fn lose_power(&self, broker: usize) {
        self.disk(broker).lose_power();
        drop(self.change(|network| network.runs[broker].take()));
    }

    /// Shuts a broker down in order.
    pub async fn stop(&self, broker: usize) {
        if let Some(stopping) = self.try_store(broker).map(|store| store.shutdown()) {
            stopping.await.expect("a store shuts down");
        }
        self.kill(broker);
    }

    /// Kills a broker and gives it an empty disk.
    pub fn wipe(&self, broker: usize) {
        self.swap_disk(broker, self.new_disk());
    }

    /// Kills a broker, gives it another disk, and answers with the one that it had.
    pub fn swap_disk(&self, broker: usize, disk: SimDisk) -> SimDisk {
        self.kill(broker);
        std::mem::replace(&mut self.disks.lock()[broker], disk)
    }

    /// A disk with all that a broker's has this moment.
    pub fn copy_disk(&self, broker: usize) -> SimDisk {
        let (original, copy) = (self.disk(broker), self.new_disk());
        let (from, to) = (original.handle(), copy.handle());
        for (path, size) in original.files() {
            let (mut bytes, folder) = (vec![0; size as usize], path.parent().unwrap());
            from.open(&path).unwrap().read_at(&mut bytes, 0).unwrap();
            create_dir_synced(&*to, folder).unwrap();
            let file = to.create(&path).unwrap();
            file.write_at(&[&bytes], 0).unwrap();
            file.sync_data().unwrap();
            to.sync_dir(folder).unwrap();
        }
        copy
    }

    /// Whether a broker has a folder for a shard.
    pub fn has_replica(&self, broker: usize, shard: u32) -> bool {
        let folder = format!("/data/shard-{shard}");
        self.disk(broker).handle().list(folder.as_ref()).is_ok()
    }

    /// Breaks a link, which both ends notice at once.
    pub fn cut(&self, a: usize, b: usize) {
        self.change(|network| network.cut.insert(pair(a, b)));
    }

    /// Holds up all on a link, which breaks after 5 s.
    pub fn stall(&self, a: usize, b: usize) {
        self.change(|network| network.stalled.insert(pair(a, b)));
    }

    /// Cuts all of a broker's links.
    pub fn isolate(&self, broker: usize) {
        self.brokers().for_each(|other| self.cut(broker, other));
    }

    /// Cuts the links between these brokers and the rest.
    pub fn split(&self, side: &[usize]) {
        for other in self.brokers().filter(|other| !side.contains(other)) {
            side.iter().for_each(|&broker| self.cut(broker, other));
        }
    }

    /// Ends every cut and stall.
    pub fn heal(&self) {
        self.change(|network| (network.cut, network.stalled) = Default::default());
    }

    /// Each message takes up to this long. At first it is 1 ms.
    pub fn set_delay(&self, max_delay: Duration) {
        self.network.lock().max_delay = max_delay;
    }

    pub fn disk(&self, broker: usize) -> SimDisk {
        self.disks.lock()[broker].clone()
    }

    /// A running broker's store. A handle that is kept keeps a killed store's tasks going, in vain.
    pub fn store(&self, broker: usize) -> Store {
        self.try_store(broker).expect("the broker is running")
    }

    pub fn try_store(&self, broker: usize) -> Option<Store> {
        self.network.lock().runs[broker].as_ref()?.store.clone()
    }

    /// The topics that a broker's host has been told of in this run, sorted by id.
    pub fn topics(&self, broker: usize) -> Vec<Arc<Topic>> {
        let network = self.network.lock();
        let run = network.runs[broker].iter();
        run.flat_map(|run| run.topics.values().cloned()).collect()
    }

    /// Whether a broker may acknowledge messages as stored, on the strength of what it knows.
    pub fn has_lease(&self, broker: usize) -> bool {
        let network = self.network.lock();
        let mut run = network.runs[broker].iter();
        run.any(|run| matches!(run.lease, Lease::Held(end) if Instant::now() < end))
    }

    /// Waits up to `seconds` of virtual time for `look` to find something.
    pub async fn until<T>(&self, seconds: u64, mut look: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        loop {
            match look() {
                None if Instant::now() < deadline => sleep(TICK).await,
                found => return found,
            }
        }
    }

    pub fn new_disk(&self) -> SimDisk {
        SimDisk::new(self.network.lock().rng.u64(..))
    }

    fn wire(&self) -> Wire {
        Wire(Arc::downgrade(&self.network))
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Network) -> T) -> T {
        let mut network = self.network.lock();
        let outcome = edit(&mut network);
        network.refresh(&self.wire());
        outcome
    }
}
