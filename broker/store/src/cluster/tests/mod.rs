//! Whole clusters in virtual time.

mod folders;
mod founding;
mod fuzz;
mod lease;
mod members;
mod topics;

use std::time::Duration;

use trefoil_log::{Append, Limits, Message, Records, Start};

use super::Local;
use crate::schema::{Change, Place};
use crate::simulation::Rig;
use crate::{Cluster, Error, Partition, Settings, StoreId, TopicKey};

const SHARDS: u32 = 6;

/// One partition in each shard.
fn settings() -> Settings {
    Settings::default().partitions(SHARDS).retention(None)
}

async fn create(rig: &Rig, broker: usize, id: &str) -> Result<bool, Error> {
    let created = rig.store(broker).create(id, settings());
    Ok(created.await?.1)
}

fn listed(rig: &Rig, broker: usize) -> Vec<String> {
    let topics = rig.topics(broker);
    topics.iter().map(|topic| topic.id.to_string()).collect()
}

fn cluster(rig: &Rig, broker: usize) -> Cluster {
    rig.store(broker).cluster().expect("a member")
}

fn id_of(rig: &Rig, asked: usize, broker: usize) -> StoreId {
    let mut members = cluster(rig, asked).members.into_iter();
    let found = members.rfind(|member| member.address == Rig::address(broker));
    found.expect("a member at the address").id
}

/// A cluster with the topic `t`, which has one message in each partition.
async fn filled(brokers: usize) -> Rig {
    let rig = Rig::new(1, brokers, SHARDS).await;
    assert_eq!(create(&rig, 0, "t").await, Ok(true));
    write(&rig, 0, 0).await;
    rig
}

fn partitions() -> impl Iterator<Item = Partition> {
    let topic = TopicKey(1);
    (0..SHARDS).map(move |number| Partition { topic, number })
}

async fn write(rig: &Rig, broker: usize, offset: u64) {
    for partition in partitions() {
        let append = Append::new(
            "p".into(),
            Records::of(&[Message::default()]),
            Duration::from_secs(8),
        );
        let stored = rig.store(broker).append(partition, append, None);
        assert_eq!(stored.await, Ok(Some(offset)), "{partition:?}");
    }
}

async fn assert_holds(rig: &Rig, broker: usize, count: usize) {
    let (records, bytes) = (100, 1 << 20);
    for partition in partitions() {
        let limits = Limits { records, bytes };
        let page = (rig.store(broker)).read(partition, Start::Earliest, limits, Duration::ZERO);
        let batches = page.await.unwrap().batches;
        assert_eq!(
            batches.iter().map(|it| it.records.count()).sum::<usize>(),
            count
        );
    }
}

/// Waits until `asked` sees just so many members, with replicas and leaders spread evenly.
async fn settle(rig: &Rig, asked: usize, members: usize) {
    let is_even = |cluster: &Cluster| {
        let spread = |count: &dyn Fn(StoreId) -> usize| {
            let counts = || cluster.members.iter().map(|member| count(member.id));
            counts().max().unwrap() - counts().min().unwrap()
        };
        let shards = || cluster.shards.iter();
        cluster.members.len() == members
            && cluster.members.iter().all(|it| it.is_up && !it.is_leaving)
            && shards().all(|it| !it.is_moving && it.leader.is_some())
            && shards().all(|it| it.replicas.len() == members.min(3))
            && spread(&|id| shards().filter(|it| it.replicas.contains(&id)).count()) <= 1
            && spread(&|id| shards().filter(|it| it.leader == Some(id)).count()) <= 1
    };
    let even = rig.until(30, || rig.store(asked).cluster().filter(is_even));
    assert!(even.await.is_some(), "{:?}", rig.store(asked).cluster());
}

impl Local {
    pub async fn place(&self, shard: u32, replicas: Vec<StoreId>) -> Result<(), Error> {
        let replicas = replicas.iter().map(|store| store.0).collect();
        let change = Change::Place(Place { shard, replicas });
        self.member()?.change(change).await.map(drop)
    }
}
