//! Appends and tables, while leaders change and majorities are lost.

use bytes::Bytes;
use tokio::time::{Instant, sleep};
use trefoil_log::Producer;

use trefoil_log::Acks;

use super::*;
use crate::Error;

#[tokio::test(start_paused = true)]
async fn pipelined_appends_are_stored_once_and_in_order_while_leaders_die() {
    let (rig, partition) = founded(4).await;
    let replicas = rig.store(0).placement(partition).replicas;
    let outsider = rig
        .brokers()
        .find(|broker| !replicas.contains(&Rig::address(*broker)));
    let store = rig.store(outsider.unwrap());
    rig.set_delay(Duration::from_millis(5));
    let (mut answers, mut victim) = (Vec::new(), 0);
    for number in 0..3000 {
        answers.push(store.append(partition, numbered(number, 8), None));
        sleep(Duration::from_millis(if number % 100 < 50 {
            1
        } else {
            20
        }))
        .await;
        match number % 600 {
            25 => {
                victim = leader(&rig, partition).await;
                rig.lose_power(victim);
            }
            400 => rig.start(victim).await.unwrap(),
            _ => {}
        }
    }
    for (number, answer) in (0..).zip(answers) {
        assert_eq!(answer.await, Ok(Some(number)));
    }
    for broker in rig.brokers() {
        assert!(
            numbers(&rig.store(broker), partition)
                .await
                .into_iter()
                .eq(0..3000)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_s_repeat_gets_its_first_offset_at_another_broker_after_all_restart() {
    let (rig, partition) = founded(3).await;
    let send = |broker, sequence| {
        let producer = Some(Producer {
            id: 5,
            sequence,
            ..Producer::default()
        });
        rig.store(broker).append(
            partition,
            Append {
                producer,
                ..numbered(sequence, 8)
            },
            None,
        )
    };
    for sequence in 0..4 {
        assert_eq!(send(0, sequence).await, Ok(Some(sequence)));
        // Some are in a checkpoint, and the last only in Raft's log.
        sleep(if sequence == 2 {
            30 * SECOND
        } else {
            Duration::ZERO
        })
        .await;
    }
    rig.brokers().for_each(|broker| rig.lose_power(broker));
    for broker in rig.brokers() {
        rig.start(broker).await.unwrap();
    }
    assert_eq!(send(1, 1).await, Ok(Some(1)));
    assert_eq!(send(2, 3).await, Ok(Some(3)));
    assert_eq!(send(2, 5).await, Err(Error::OutOfSequence { expected: 4 }));
    assert_eq!(numbers(&rig.store(0), partition).await, [0, 1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn each_level_waits_for_what_it_promises_and_a_refused_write_never_turns_up() {
    let (rig, partition) = founded(3).await;
    let first = leader(&rig, partition).await;
    let (second, third) = ((first + 1) % 3, (first + 2) % 3);
    let send = |broker, number, acks| {
        rig.store(broker).append(
            partition,
            Append {
                acks,
                ..numbered(number, 8)
            },
            None,
        )
    };
    for (broker, base) in [(first, 0), (second, 4)] {
        assert_eq!(send(broker, base, Acks::Arrival).await, Ok(None));
        assert_eq!(send(broker, base + 1, Acks::Leader).await, Ok(None));
        assert_eq!(
            send(broker, base + 2, Acks::Quorum).await,
            Ok(Some(base + 2))
        );
        assert_eq!(send(broker, base + 3, Acks::All).await, Ok(Some(base + 3)));
    }
    let impatient = Append {
        patience: Duration::ZERO,
        ..numbered(8, 8)
    };
    assert_eq!(
        rig.store(second).append(partition, impatient, None).await,
        Ok(Some(8))
    );

    rig.kill(third);
    let (all, quorum) = (send(second, 9, Acks::All), send(second, 10, Acks::Quorum));
    assert_eq!(quorum.await, Ok(Some(10)));
    assert!(matches!(all.await, Err(Error::Unavailable(_))));

    rig.kill(second);
    sleep(3 * SECOND).await;
    for acks in [Acks::Arrival, Acks::Leader, Acks::Quorum, Acks::All] {
        let began = Instant::now();
        assert!(
            matches!(send(first, 99, acks).await, Err(Error::Unavailable(_))),
            "{acks:?}"
        );
        assert!((8 * SECOND..9 * SECOND).contains(&began.elapsed()));
    }
    rig.start(second).await.unwrap();
    fill(&rig.store(first), partition, 11..12, 8).await;
    assert!(
        numbers(&rig.store(first), partition)
            .await
            .into_iter()
            .eq(0..12)
    );
}

#[tokio::test(start_paused = true)]
async fn a_large_table_passes_to_the_next_home_and_the_former_one_is_fenced() {
    let (rig, partition) = founded(3).await;
    let (topic, first) = (partition.topic, leader(&rig, partition).await);
    let (seen, rows) = rig.store(first).load_table(topic).await.unwrap();
    assert_eq!(rows, []);
    let row = |number| {
        (
            Bytes::from(format!("row {number:020}")),
            Bytes::from("value"),
        )
    };
    let rows: Vec<_> = (0..100_000).map(row).collect();
    let edits = rows.iter().cloned().map(|(key, value)| (key, Some(value)));
    let seen = rig
        .store(first)
        .edit_table(topic, seen, edits.collect())
        .await
        .unwrap();

    rig.isolate(first);
    let removal = vec![(row(0).0, None)];
    let stale = rig.store(first).edit_table(topic, seen, removal.clone());
    let leads = |broker: &usize| *broker != first && rig.store(*broker).epoch(topic).is_some();
    let second = rig.until(10, || rig.brokers().find(leads)).await.unwrap();
    let (later, loaded) = rig.store(second).load_table(topic).await.unwrap();
    assert!(later.epoch > seen.epoch && loaded == rows);
    rig.heal();
    assert_eq!(stale.await, Err(Error::Deposed));
    assert_eq!(
        rig.store(first).edit_table(topic, seen, removal).await,
        Err(Error::Deposed)
    );

    sleep(40 * SECOND).await;
    for broker in rig.brokers() {
        rig.wipe(broker);
        rig.start(broker).await.unwrap();
        sleep(30 * SECOND).await;
    }
    let home = rig.store(leader(&rig, partition).await);
    assert!(home.load_table(topic).await.unwrap().1 == rows);
}
