//! No broker holds a lease while it lacks a change that has been answered.

use tokio::time::{Instant, sleep};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_change_waits_out_the_lease_of_a_broker_that_is_cut_off_be_it_the_leader() {
    let rig = filled(3).await;
    for victim in rig.brokers() {
        let all_hold = || rig.brokers().all(|it| rig.has_lease(it)).then_some(());
        assert!(rig.until(10, all_hold).await.is_some());
        rig.isolate(victim);
        let (id, asked) = (format!("u{victim}"), (victim + 1) % 3);
        assert_eq!(create(&rig, asked, &id).await, Ok(true));
        assert!(!rig.has_lease(victim) && rig.has_lease(asked));

        // That lease is waited out once.
        let began = Instant::now();
        assert_eq!(create(&rig, asked, &format!("v{victim}")).await, Ok(true));
        assert!(began.elapsed() < Duration::from_millis(500));

        rig.heal();
        let known = || rig.has_lease(victim).then(|| listed(&rig, victim));
        assert!(rig.until(10, known).await.unwrap().contains(&id));
    }
}

#[tokio::test(start_paused = true)]
async fn one_who_finds_a_change_made_waits_as_its_maker_does() {
    let rig = filled(3).await;
    sleep(Duration::from_secs(5)).await;
    rig.isolate(2);
    drop(rig.store(0).create("u", settings()));
    let is_listed = || (listed(&rig, 1) == ["t", "u"]).then_some(());
    assert!(rig.until(10, is_listed).await.is_some() && rig.has_lease(2));
    rig.store(1).enforce().await;
    assert!(!rig.has_lease(2));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_starts_alone_has_no_lease_unless_nothing_is_founded() {
    let rig = Rig::new(1, 3, SHARDS).await;
    sleep(Duration::from_secs(10)).await;
    assert!(rig.brokers().all(|it| rig.has_lease(it)));
    assert_eq!(create(&rig, 0, "t").await, Ok(true));
    rig.brokers().for_each(|it| rig.lose_power(it));
    rig.start(0).await.unwrap();
    assert_eq!(rig.until(20, || rig.has_lease(0).then_some(())).await, None);
    rig.start(1).await.unwrap();
    assert!(
        rig.until(10, || rig.has_lease(0).then_some(()))
            .await
            .is_some()
    );
}
