//! Stores on simulated disks and a simulated network, whose machine is a list of commands.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use parking_lot::Mutex;
use trefoil_log::{Disk, SimDisk, read_file, write_file};

use crate::consensus::codec::{decode, encode};
use crate::consensus::{Consensus, Entry, GroupHandle, Runner, StateMachine, Transport};
use crate::{Error, Lane, Pieces, StoreId, Unreachable};

const STATE: &str = "/data/state";
const MAGIC: &[u8; 8] = b"TESTLIST";

#[derive(Clone, Default)]
pub struct Seen {
    pub commands: Vec<Bytes>,
    pub installs: usize,
    pub refuses_installs: bool,
    pub is_full: bool,
    pub checkpoints: usize,
    pub checkpoint_time: Duration,
}

pub struct List {
    pub disk: Arc<dyn Disk>,
    pub seen: Arc<Mutex<Seen>>,
}

impl List {
    fn save(&self, mark: Bytes, manifest: Bytes) -> io::Result<()> {
        let body = encode(&vec![mark, manifest]).concat();
        Ok(write_file(&*self.disk, Path::new(STATE), MAGIC, &body)?)
    }
}

impl StateMachine for List {
    fn apply<'a>(
        &'a mut self,
        entries: &'a [Entry],
        answers: &'a mut Vec<Bytes>,
    ) -> BoxFuture<'a, io::Result<()>> {
        let mut seen = self.seen.lock();
        if seen.is_full {
            return future::ready(Err(io::ErrorKind::StorageFull.into())).boxed();
        }
        // Only the first piece is kept, so the others can be ballast.
        for entry in entries {
            seen.commands
                .push(Bytes::copy_from_slice(&entry.command[0]));
            answers.push(seen.commands.len().to_string().into());
        }
        future::ready(Ok(())).boxed()
    }

    fn checkpoint(&mut self, mark: Bytes) -> BoxFuture<'static, io::Result<()>> {
        let manifest = self.manifest();
        let saved = self.save(mark, manifest);
        let mut seen = self.seen.lock();
        seen.checkpoints += 1;
        match seen.checkpoint_time {
            Duration::ZERO => future::ready(saved).boxed(),
            time => tokio::time::sleep(time).map(|()| saved).boxed(),
        }
    }

    fn manifest(&mut self) -> Bytes {
        encode(&self.seen.lock().commands).concat().into()
    }

    fn install(
        &mut self,
        _: StoreId,
        manifest: Bytes,
        mark: Bytes,
    ) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            tokio::time::sleep(Duration::from_secs(3)).await;
            self.seen.lock().installs += 1;
            if self.seen.lock().refuses_installs {
                return Err(io::Error::other("the sender went away"));
            }
            self.save(mark, manifest.clone())?;
            self.seen.lock().commands = decode(manifest).unwrap();
            Ok(())
        })
    }
}

#[derive(Default)]
pub struct Net {
    stores: BTreeMap<StoreId, Consensus>,
    pub cut_off: BTreeSet<usize>,
}

struct Port(Arc<Mutex<Net>>, usize);

impl Transport for Port {
    fn call(
        &self,
        to: StoreId,
        _: Lane,
        request: Pieces,
    ) -> BoxFuture<'static, Result<Bytes, Unreachable>> {
        let net = self.0.lock();
        let is_linked = !net.cut_off.contains(&self.1) && !net.cut_off.contains(&(to.0 as usize));
        let store = net.stores.get(&to).filter(|_| is_linked).cloned();
        drop(net);
        let answer = store.map(|store| store.answer(request.concat().into()));
        Box::pin(async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(answer.ok_or(Unreachable)?.await.concat().into())
        })
    }
}

pub struct Rig {
    pub net: Arc<Mutex<Net>>,
    pub disks: Vec<SimDisk>,
    pub seen: Vec<Arc<Mutex<Seen>>>,
}

pub fn ids(stores: impl IntoIterator<Item = u64>) -> BTreeSet<StoreId> {
    stores.into_iter().map(StoreId).collect()
}

/// Returns the simulated time that it took.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) -> Duration {
    let start = tokio::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    start.elapsed()
}

impl Rig {
    /// The first three stores vote, and store 0 leads.
    pub async fn new(count: usize, seed: u64) -> Self {
        fastrand::seed(seed);
        let mut rig = Self {
            net: Arc::default(),
            disks: (0..count)
                .map(|store| SimDisk::new(seed * 10 + store as u64))
                .collect(),
            seen: vec![Arc::default(); count],
        };
        for store in 0..count {
            rig.start(store).await.unwrap();
        }
        rig.group(0)
            .initialize(ids(0..count.min(3) as u64))
            .await
            .unwrap();
        assert_eq!(rig.leader().await, 0);
        rig
    }

    pub async fn start(&mut self, store: usize) -> Result<(), Error> {
        let (id, disk) = (StoreId(store as u64), self.disks[store].handle());
        let port = Arc::new(Port(self.net.clone(), store));
        let consensus =
            Consensus::open(id, disk.clone(), Runner::inline(), "/data/wal".into(), port).await?;
        let saved = read_file(&*disk, Path::new(STATE), MAGIC).unwrap();
        let saved: Option<Vec<Bytes>> = saved.map(|(_, body)| decode(body).unwrap());
        let commands = saved
            .as_ref()
            .map(|saved| decode(saved[1].clone()).unwrap());
        let seen = Arc::new(Mutex::new(Seen {
            commands: commands.unwrap_or_default(),
            ..Seen::default()
        }));
        self.seen[store] = seen.clone();
        consensus
            .start(
                7,
                Box::new(List { disk, seen }),
                saved.map(|saved| saved[0].clone()),
            )
            .await?;
        self.net.lock().stores.insert(id, consensus);
        Ok(())
    }

    pub fn lose_power(&self, store: usize) {
        self.disks[store].lose_power();
        self.net.lock().stores.remove(&StoreId(store as u64));
    }

    pub fn store(&self, store: usize) -> Consensus {
        self.net.lock().stores[&StoreId(store as u64)].clone()
    }

    pub fn group(&self, store: usize) -> GroupHandle {
        self.store(store).group(7).unwrap()
    }

    pub fn leading(&self) -> Option<usize> {
        let net = self.net.lock();
        let statuses = net.stores.iter().map(|(id, store)| {
            (
                id.0 as usize,
                store.group(7).unwrap().status().borrow().clone(),
            )
        });
        let leaders =
            statuses.filter(|(store, status)| status.leading && !net.cut_off.contains(store));
        leaders
            .max_by_key(|(_, status)| status.term)
            .map(|(store, _)| store)
    }

    pub async fn leader(&self) -> usize {
        until("a leader", || self.leading().is_some()).await;
        self.leading().unwrap()
    }

    pub async fn write(&self, command: &'static str) -> u64 {
        let group = self.group(self.leader().await);
        group.propose(vec![command.into()]).await.unwrap().index
    }

    pub async fn conform(&self, voters: &[u64], replicas: &[u64]) {
        let [voters, replicas] = [voters, replicas].map(|stores| ids(stores.iter().copied()));
        for _ in 0..50 {
            let leader = self.group(self.leader().await);
            if leader.conform(&voters, &replicas).await.is_some() {
                return;
            }
        }
        panic!("the voters never become {voters:?}");
    }

    pub fn commands(&self, store: usize) -> Vec<Bytes> {
        self.seen[store].lock().commands.clone()
    }

    pub async fn all_hold(&self, expected: &[&str]) {
        until("all stores agree", || {
            (0..self.seen.len()).all(|store| self.commands(store) == expected)
        })
        .await;
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.net.lock().stores.clear();
    }
}
