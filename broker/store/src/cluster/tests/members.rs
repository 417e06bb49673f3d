//! Brokers that come, go and return.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::*;
use crate::cluster::roster::Roster;
use crate::simulation::SimHost;

#[tokio::test(start_paused = true)]
async fn a_wiped_broker_replaces_its_old_self_so_that_each_can_be_wiped_in_turn() {
    let rig = filled(3).await;
    for broker in rig.brokers() {
        let other = (broker + 1) % 3;
        let old = id_of(&rig, other, broker);
        rig.wipe(broker);
        rig.start(broker).await.unwrap();
        write(&rig, other, broker as u64 + 1).await;
        settle(&rig, other, 3).await;
        assert_ne!(id_of(&rig, other, broker), old);
    }
    assert_holds(&rig, 0, 4).await;
}

#[tokio::test(start_paused = true)]
async fn leaders_are_handed_on_at_a_stop_and_spread_again_at_a_return() {
    let rig = filled(3).await;
    for broker in rig.brokers() {
        settle(&rig, broker, 3).await;
        sleep(Duration::from_secs(1)).await;
        let (start, other) = (Instant::now(), (broker + 1) % 3);
        rig.stop(broker).await;
        write(&rig, other, broker as u64 + 1).await;
        assert_eq!(create(&rig, other, "t").await, Ok(false));
        assert!(
            start.elapsed() < Duration::from_millis(700),
            "{:?}",
            start.elapsed()
        );
        rig.start(broker).await.unwrap();
    }
    rig.kill(0);
    write(&rig, 1, 4).await;
    rig.start(0).await.unwrap();
    settle(&rig, 1, 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_cluster_grows_from_one_to_six_and_shrinks_to_another_one() {
    let rig = filled(1).await;
    for members in 2..=6 {
        rig.add().await;
        settle(&rig, 0, members).await;
    }
    let replicas = |broker| {
        let files = rig.disk(broker).files();
        let folders = files
            .iter()
            .filter_map(|(path, _)| path.iter().nth(2)?.to_str());
        let shards = folders.filter(|name| name.starts_with("shard-"));
        shards.collect::<std::collections::BTreeSet<_>>().len()
    };
    assert!(
        rig.until(30, || (replicas(0) <= 3).then_some(()))
            .await
            .is_some()
    );
    for broker in 0..5 {
        // A broker can be asked to retire itself, too.
        let asked = if broker % 2 == 0 { 5 } else { broker };
        rig.store(asked)
            .retire(id_of(&rig, 5, broker))
            .await
            .unwrap();
        settle(&rig, 5, 5 - broker).await;
        write(&rig, 5, broker as u64 + 1).await;
    }
    let refusal = rig.store(5).retire(id_of(&rig, 5, 5)).await.unwrap_err();
    assert!(refusal.to_string().contains("the last broker"), "{refusal}");
    (0..5).for_each(|broker| rig.kill(broker));
    assert_holds(&rig, 5, 6).await;
    assert_eq!(create(&rig, 5, "u").await, Ok(true));
}

#[tokio::test(start_paused = true)]
async fn a_retired_broker_stays_out_until_it_is_wiped() {
    let rig = filled(3).await;
    let (up, down) = (id_of(&rig, 0, 1), id_of(&rig, 0, 2));
    rig.kill(2);
    let refusal = rig.store(0).retire(up).await.unwrap_err().to_string();
    assert!(refusal.contains("no majority"), "{refusal}");
    let refusal = rig
        .store(0)
        .retire(StoreId(7))
        .await
        .unwrap_err()
        .to_string();
    assert!(
        refusal.contains("0000000000000007 is not a member"),
        "{refusal}"
    );
    rig.store(0).retire(down).await.unwrap();

    for _ in 0..2 {
        rig.start(2).await.unwrap();
        sleep(Duration::from_secs(5)).await;
        let refusal = create(&rig, 2, "u").await.unwrap_err().to_string();
        assert!(refusal.contains("has been removed"), "{refusal}");
        assert_eq!(rig.topics(2), []);
        settle(&rig, 0, 2).await;
        rig.kill(2);
    }
    rig.wipe(2);
    rig.start(2).await.unwrap();
    settle(&rig, 0, 3).await;
    assert_holds(&rig, 2, 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_lone_survivor_waits_for_the_others() {
    let rig = filled(3).await;
    let gone = id_of(&rig, 0, 1);
    (1..3).for_each(|broker| rig.kill(broker));
    sleep(Duration::from_secs(60)).await;
    let refusal = "no majority of the storage cluster answers: 1 of its 3 brokers can be reached";
    let refusal = Error::Unavailable(refusal.into());
    assert_eq!(create(&rig, 0, "u").await, Err(refusal.clone()));
    assert_eq!(rig.store(0).retire(gone).await, Err(refusal.clone()));
    assert_eq!(rig.store(0).init().await, Err(refusal));
    rig.start(1).await.unwrap();
    write(&rig, 0, 1).await;
}

#[test]
fn a_view_that_is_held_keeps_no_change_waiting() {
    let roster = Arc::new(Roster::new(Arc::new(SimHost::alone())));
    let (held, editor) = (roster.view(), roster.clone());
    let (done, edited) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        editor.edit_card(|card| card.store = 7);
        done.send(())
    });
    edited.recv_timeout(Duration::from_secs(30)).unwrap();
    assert_eq!((held.me.store, roster.reachable()[0].0), (0, StoreId(7)));
}
