//! Creating and deleting topics.

use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::*;
use crate::MAX_PARTITIONS;

#[tokio::test(start_paused = true)]
async fn every_broker_agrees_as_soon_as_a_change_has_answered() {
    let rig = filled(4).await;
    rig.set_delay(Duration::from_millis(30));
    let everywhere = |ids: &[&str]| rig.brokers().all(|broker| listed(&rig, broker) == ids);
    for broker in rig.brokers() {
        let store = rig.store(broker);
        let (topic, is_new) = store.create("u", settings()).await.unwrap();
        assert!(is_new && everywhere(&["t", "u"]));
        assert_eq!(topic.key, TopicKey(broker as u64 + 2));
        assert_eq!(create(&rig, 0, "u").await, Ok(false));
        let other = settings().partitions(1);
        assert_eq!(store.create("u", other).await, Err(Error::Exists));
        assert_eq!(store.delete(topic.key).await, Ok(()));
        assert!(everywhere(&["t"]));
        assert_eq!(store.delete(topic.key).await, Err(Error::NoSuchTopic));
    }
}

#[tokio::test(start_paused = true)]
async fn many_topics_are_made_at_once_up_to_the_limits() {
    let rig = Rig::new(5, 3, SHARDS).await;
    let with = |partitions| settings().partitions(partitions);
    for partitions in [0, MAX_PARTITIONS + 1] {
        let refusal = rig
            .store(0)
            .create("t", with(partitions))
            .await
            .unwrap_err();
        assert!(
            refusal
                .to_string()
                .ends_with(&format!("1024 partitions, not {partitions}"))
        );
    }
    assert_eq!(rig.store(0).cluster(), None);
    let creates =
        (0..1000).map(|number| rig.store(number % 3).create(&number.to_string(), with(100)));
    assert!(
        try_join_all(creates)
            .await
            .unwrap()
            .iter()
            .all(|(_, is_new)| *is_new)
    );
    assert!(rig.brokers().all(|broker| rig.topics(broker).len() == 1000));
    let refusal = create(&rig, 0, "t").await.unwrap_err().to_string();
    assert!(refusal.contains("more than 100000 partitions"), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn a_returning_broker_is_ready_with_the_present_list_or_else_its_last() {
    let rig = filled(3).await;
    rig.stop(2).await;
    assert_eq!(create(&rig, 0, "u").await, Ok(true));
    rig.store(1).delete(TopicKey(1)).await.unwrap();
    rig.start(2).await.unwrap();
    assert_eq!(listed(&rig, 2), ["t"]);
    rig.store(2).ready().await.unwrap();
    assert_eq!(listed(&rig, 2), ["u"]);
    let newcomer = rig.add().await;
    rig.store(newcomer).ready().await.unwrap();
    assert_eq!(listed(&rig, newcomer), ["u"]);

    sleep(Duration::from_secs(1)).await;
    rig.brokers().for_each(|broker| rig.lose_power(broker));
    rig.start(2).await.unwrap();
    rig.store(2).ready().await.unwrap();
    assert_eq!(listed(&rig, 2), ["u"]);
}
