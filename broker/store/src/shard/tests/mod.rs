//! Tests of the shards' formats, and of whole stores on simulated disks.

mod disks;
mod formats;
mod reads;
mod writes;

use std::time::Duration;

use trefoil_log::{Append, Limits, Message, Records, Start};

use crate::simulation::Rig;
use crate::{Partition, Settings, Store};

const SECOND: Duration = Duration::from_secs(1);
const ALL: Limits = Limits {
    records: usize::MAX,
    bytes: usize::MAX,
};

fn for_ever() -> Settings {
    Settings::default().partitions(1).retention(None)
}

/// Brokers with one shard, and a topic of one partition that has a leader.
async fn founded(brokers: usize) -> (Rig, Partition) {
    let rig = Rig::new(1, brokers, 1).await;
    let partition = create(&rig, "t", for_ever()).await;
    tokio::time::sleep(5 * SECOND).await;
    (rig, partition)
}

async fn create(rig: &Rig, id: &str, settings: Settings) -> Partition {
    let (topic, _) = rig.store(0).create(id, settings).await.unwrap();
    Partition {
        topic: topic.key,
        number: 0,
    }
}

async fn leader(rig: &Rig, partition: Partition) -> usize {
    let leads = |broker: &usize| {
        rig.try_store(*broker)
            .is_some_and(|store| store.epoch(partition.topic).is_some())
    };
    rig.until(30, || rig.brokers().find(leads))
        .await
        .expect("a leader")
}

/// One message of at least `bytes`, which begins with `number`.
fn numbered(number: u64, bytes: usize) -> Append {
    let mut data = number.to_le_bytes().to_vec();
    data.resize(bytes.max(8), b'.');
    Append::new(
        "test".into(),
        Records::of(&[Message {
            data: &data,
            ..Message::default()
        }]),
        8 * SECOND,
    )
}

/// Appends messages whose numbers must turn out to be their offsets.
async fn fill(store: &Store, partition: Partition, numbers: std::ops::Range<u64>, bytes: usize) {
    for number in numbers {
        assert_eq!(
            store.append(partition, numbered(number, bytes), None).await,
            Ok(Some(number))
        );
    }
}

/// The numbers of all messages.
async fn numbers(store: &Store, partition: Partition) -> Vec<u64> {
    let (mut numbers, mut start) = (Vec::new(), Start::Earliest);
    loop {
        let page = store
            .read(partition, start, ALL, Duration::ZERO)
            .await
            .unwrap();
        let messages = page.batches.iter().flat_map(|batch| batch.records.iter());
        numbers.extend(
            messages.map(|message| u64::from_le_bytes(*message.data.first_chunk().unwrap())),
        );
        if page.next >= page.bounds.latest {
            return numbers;
        }
        start = Start::Offset(page.next);
    }
}

/// What a broker has by itself.
async fn numbers_alone(rig: &Rig, broker: usize, partition: Partition) -> Vec<u64> {
    rig.isolate(broker);
    let numbers = numbers(&rig.store(broker), partition).await;
    rig.heal();
    numbers
}
