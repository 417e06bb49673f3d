//! Reads at every kind of broker.

use tokio::time::{Instant, sleep};

use super::*;
use crate::Error;

#[tokio::test(start_paused = true)]
async fn what_is_acknowledged_is_read_at_once_at_any_broker() {
    let (rig, partition) = founded(4).await;
    rig.set_delay(Duration::from_millis(30));
    for number in 0..32 {
        fill(
            &rig.store(number as usize % 4),
            partition,
            number..number + 1,
            8,
        )
        .await;
        let reader = rig.store(number as usize / 4 % 4);
        let start = [Start::Offset(number), Start::Latest][number as usize / 16];
        let page = reader
            .read(partition, start, ALL, Duration::ZERO)
            .await
            .unwrap();
        assert_eq!(page.next, number + 1);
    }
    rig.store(1).trim(partition, 30).await.unwrap();
    for broker in rig.brokers() {
        assert_eq!(numbers(&rig.store(broker), partition).await, [30, 31]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_ends_with_a_message_its_time_or_its_topic() {
    let (rig, partition) = founded(4).await;
    let poll = |wait| -> Vec<_> {
        let poll =
            |broker| tokio::spawn(rig.store(broker).read(partition, Start::Latest, ALL, wait));
        rig.brokers().map(poll).collect()
    };
    let (began, polls) = (Instant::now(), poll(60 * SECOND));
    sleep(12 * SECOND).await;
    fill(&rig.store(0), partition, 0..1, 8).await;
    for poll in polls {
        assert_eq!(poll.await.unwrap().unwrap().batches.len(), 1);
    }
    assert!(began.elapsed() < 13 * SECOND);

    let began = Instant::now();
    for poll in poll(7 * SECOND) {
        let page = poll.await.unwrap().unwrap();
        assert_eq!((page.batches.len(), page.next), (0, 1));
        assert!((7 * SECOND..8 * SECOND).contains(&began.elapsed()));
    }

    let polls = poll(60 * SECOND);
    sleep(SECOND).await;
    rig.store(0).delete(partition.topic).await.unwrap();
    for poll in polls {
        assert_eq!(poll.await.unwrap(), Err(Error::NoSuchTopic));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_leader_a_replica_serves_what_it_has_and_sends_no_reader_back() {
    let (rig, partition) = founded(3).await;
    fill(&rig.store(0), partition, 0..3, 8).await;
    sleep(SECOND).await;
    rig.isolate(2);
    fill(&rig.store(0), partition, 3..5, 8).await;
    let began = Instant::now();
    for _ in 0..3 {
        assert_eq!(numbers(&rig.store(2), partition).await, [0, 1, 2]);
    }
    assert!(began.elapsed() < 10 * SECOND);
    let ahead = rig
        .store(2)
        .read(partition, Start::Offset(5), ALL, Duration::ZERO);
    assert_eq!(ahead.await.unwrap().next, 5);
}
