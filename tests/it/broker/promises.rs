//! Success means everywhere; and each message arrives once and in order.

use std::collections::HashMap;
use std::thread;

use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::request::Payload;
use trefoil_proto::bus::{CommandType, ErrorCode};

use super::{assert_ended, owner, refusal, subscriber};
use crate::harness::{Network, wire};

#[test]
fn a_thousand_rounds_of_create_here_sub_there_and_publish_lose_nothing() {
    let network = Network::start(3);
    let (mut alice, mut bob) = (network[0].client("alice"), network[1].client("bob"));
    for round in 0..1000 {
        let id = format!("t{round}");
        alice.create(&id, "News").unwrap();
        bob.sub(&id).unwrap();
        alice.publish(&id, &id).unwrap();
        assert_eq!(bob.text(), id);
    }
}

#[test]
fn a_third_broker_agrees_as_soon_as_each_command_has_answered() {
    let network = Network::start(3);
    let [mut alice, mut bob, mut witness] = [0, 1, 2].map(|at| network[at].client("client"));
    for _ in 0..100 {
        alice.create("t", "News").unwrap();
        assert_eq!(wire::ids(&witness.list()), ["t"]);
        bob.sub("t").unwrap();
        assert_eq!((witness.subscribers("t"), alice.subscribers("t")), (1, 1));
        bob.unsub("t").unwrap();
        assert_eq!((witness.subscribers("t"), alice.subscribers("t")), (0, 0));
        assert_ended(&mut bob, "t", Kind::Unsubscribed);
        alice.delete("t").unwrap();
        assert_eq!(witness.list(), []);
        assert_eq!(refusal(bob.sub("t")), ErrorCode::TopicDoesNotExist);
    }
}

#[test]
fn of_racing_creates_exactly_one_succeeds_and_everyone_knows_which() {
    let network = Network::start(3);
    let mut racers: Vec<_> = (0..6)
        .map(|racer| network[racer % 3].client(&format!("racer{racer}")))
        .collect();
    for round in 0..200 {
        let id = format!("t{round}");
        let create = wire::command(CommandType::CreateTopics, [wire::named(&id, "News")]);
        racers.rotate_left(1);
        let sent: Vec<_> = (racers.iter_mut())
            .map(|racer| racer.send(Payload::Command(create.clone())))
            .collect();
        let mut winners = Vec::new();
        for (racer, request) in racers.iter_mut().zip(sent) {
            match racer.topics(request) {
                Ok(created) => winners.extend(created),
                Err(error) => assert_eq!(error.code(), ErrorCode::TopicExists),
            }
        }
        assert_eq!(winners.len(), 1, "round {round}: {winners:?}");
        for racer in &mut racers[..3] {
            assert_eq!(racer.on(CommandType::GetTopics, &[&id]).unwrap(), winners);
        }
    }
}

#[test]
fn five_publishers_and_ten_subscribers_at_once_get_everything_once_and_in_order() {
    const MESSAGES: usize = 2000;
    let network = Network::start(3);
    let ids = ["t0", "t1", "t2", "t3", "t4"];
    let mut publishers: Vec<_> = (0..5).map(|at| owner(&network[at % 3], ids[at])).collect();
    let mut subscribers: Vec<_> = (0..10).map(|at| network[at % 3].client("bob")).collect();
    for bob in &mut subscribers {
        bob.on(CommandType::SubTopics, &ids).unwrap();
    }
    thread::scope(|scope| {
        for (alice, id) in publishers.iter_mut().zip(ids) {
            scope.spawn(move || {
                assert_eq!(alice.subscribers(id), 10);
                (0..MESSAGES).for_each(|number| alice.fire(id, number.to_string()));
                alice.assert_quiet();
            });
        }
        for bob in &mut subscribers {
            scope.spawn(move || {
                let mut counts = HashMap::<String, usize>::new();
                let mut last_update = i64::MIN;
                for _ in 0..MESSAGES * ids.len() {
                    let message = bob.message();
                    let count = counts.entry(message.topic.unwrap().id).or_default();
                    assert_eq!(message.data, count.to_string());
                    assert!(message.update_num > last_update);
                    (*count, last_update) = (*count + 1, message.update_num);
                }
                bob.assert_quiet();
            });
        }
    });
}

#[test]
fn what_was_published_before_a_topic_ended_comes_before_the_notice() {
    let network = Network::start(3);
    for (id, end) in [
        ("deleted", Kind::TopicDeleted),
        ("left", Kind::PublisherGone),
    ] {
        let mut alice = owner(&network[0], id);
        let subscribers = [0, 1, 2].map(|at| subscriber(&network[at], id));
        (0..2000).for_each(|number| alice.fire(id, number.to_string()));
        if end == Kind::TopicDeleted {
            alice.delete(id).unwrap();
        }
        drop(alice);
        for mut bob in subscribers {
            (0..2000).for_each(|number| assert_eq!(bob.text(), number.to_string()));
            assert_ended(&mut bob, id, end);
            bob.assert_quiet();
        }
    }
}

#[test]
fn under_traffic_a_subscription_is_a_gapless_run_between_its_reply_and_its_notice() {
    let network = Network::start(2);
    let mut alice = owner(&network[0], "t");
    let mut bob = network[1].client("bob");
    let command = |kind| Payload::Command(wire::command(kind, [wire::topic("t")]));
    thread::scope(|scope| {
        let subscribing = scope.spawn(move || {
            use trefoil_proto::bus::response::Payload::{Data, Notice, Topics};
            for _ in 0..50 {
                let sub = bob.send(command(CommandType::SubTopics));
                assert_eq!(bob.frame().unwrap().id, sub, "the reply comes first");
                let mut last: u64 = bob.text().parse().unwrap();
                bob.send(command(CommandType::UnsubTopics));
                let mut answered = false;
                loop {
                    match bob.frame().unwrap().payload.unwrap() {
                        Data(message) => {
                            last += 1;
                            assert_eq!(message.data, last.to_string());
                        }
                        Topics(_) => answered = true,
                        Notice(notice) if answered && notice.ends_subscription => break,
                        other => panic!("unexpected {other:?}"),
                    }
                }
            }
        });
        for number in (0u64..).take_while(|_| !subscribing.is_finished()) {
            alice.publish("t", number.to_string()).unwrap();
        }
    });
}

#[test]
fn a_subscription_does_not_pass_to_the_next_holder_of_the_id() {
    let network = Network::start(3);
    let mut first = owner(&network[0], "t");
    let mut early = subscriber(&network[2], "t");
    first.delete("t").unwrap();
    let mut second = owner(&network[1], "t");
    assert_eq!(second.subscribers("t"), 0);
    let mut late = subscriber(&network[2], "t");
    second.publish("t", "new").unwrap();
    assert_eq!(late.text(), "new");
    assert_ended(&mut early, "t", Kind::TopicDeleted);
    early.assert_quiet();
    assert_eq!(refusal(first.publish("t", "old")), ErrorCode::NotAPublisher);
}
