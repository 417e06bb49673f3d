//! Ordinary subscriptions to durable topics.

use trefoil_proto::bus::request::Payload as Ask;
use trefoil_proto::bus::response::Payload as Answer;
use trefoil_proto::bus::stored_request::Action;
use trefoil_proto::bus::{Command, CommandType, DurableSettings, MemoryLimits, notice::Kind};

use super::plain::{ask, create, describe, message, store};
use crate::harness::{Network, RawClient, Server, eventually, wire};

fn subscriber(broker: &Server, id: &str, options: impl FnOnce(&mut Command)) -> RawClient {
    let mut client = broker.client("subscriber");
    let mut command = wire::command(CommandType::SubTopics, [wire::topic(id)]);
    options(&mut command);
    client.command(command).unwrap();
    client
}

fn texts(client: &mut RawClient, count: usize) -> Vec<String> {
    (0..count).map(|_| client.text()).collect()
}

#[test]
fn every_kind_of_subscription_gets_each_new_message_once() {
    let network = Network::start(3);
    let mut writer = network[0].client("writer");
    let mut early = subscriber(&network[1], "shop/+", |_| {});
    create(&mut writer, "shop/orders", 1).unwrap();
    store(&mut writer, "shop/orders", "a", "old");

    let mut direct = subscriber(&network[0], "shop/orders", |it| it.lossy = true);
    let mut both = subscriber(&network[1], "#", |_| {});
    both.sub("shop/orders").unwrap();
    let mut oldest = subscriber(&network[2], "shop/orders", |it| it.from_oldest = true);
    let mut keyed = subscriber(&network[2], "shop/#", |it| it.key_filter = Some("b".into()));
    for (key, text) in [("a", "one"), ("b", "two"), ("", "three"), ("b", "four")] {
        store(&mut writer, "shop/orders", key, text);
    }
    for client in [&mut early, &mut oldest] {
        assert_eq!(client.text(), "old");
    }
    for client in [&mut early, &mut oldest, &mut direct, &mut both] {
        assert_eq!(texts(client, 4), ["one", "two", "three", "four"]);
        client.assert_quiet();
    }
    assert_eq!(texts(&mut keyed, 2), ["two", "four"]);

    direct.unsub("shop/orders").unwrap();
    assert_eq!(direct.notice().kind(), Kind::Unsubscribed);
    both.unsub("#").unwrap();
    assert_eq!(both.notice().kind(), Kind::Unsubscribed);
    store(&mut writer, "shop/orders", "", "five");
    assert_eq!(both.message().publisher, "writer");
    direct.assert_quiet();

    let metrics = wire::command(CommandType::GetMetrics, []);
    let Answer::Metrics(metrics) = writer.call(Ask::Command(metrics)) else {
        panic!("expected Metrics");
    };
    let metric = |name| metrics.all.iter().find(|it| it.name == name).unwrap().value;
    assert_eq!(
        (metric("num_msgs.received"), metric("num_msgs.sent")),
        (6.0, 4.0)
    );

    // A live group shares a stored topic of either kind.
    create(&mut writer, "jobs/disk", 3).unwrap();
    let mut declare = wire::command(CommandType::PubTopics, [wire::named("", "jobs/memory")]);
    declare.memory = Some(MemoryLimits::default());
    writer.command(declare).unwrap();
    for id in ["jobs/disk", "jobs/memory"] {
        let places = [(0, "jobs/#"), (1, id), (1, id)];
        let mut members =
            places.map(|(at, text)| subscriber(&network[at], text, |it| it.group = id.into()));
        (0..27).for_each(|number| {
            writer.write(&wire::request(0, message(id, "", format!("{number:02}"))))
        });
        let mut all: Vec<_> = members
            .iter_mut()
            .flat_map(|member| texts(member, 9))
            .collect();
        all.sort();
        assert!(
            all.iter()
                .map(|text| text.parse::<u32>().unwrap())
                .eq(0..27),
            "{all:?}"
        );
        members[0].unsub("jobs/#").unwrap();
    }
}

#[test]
fn a_subscriber_misses_nothing_when_the_leader_dies_and_gets_nothing_old_after_catching_up() {
    let mut network = Network::start(3);
    create(&mut network[0].client("c"), "orders", 1).unwrap();
    let mut leader = None;
    eventually("there is a leader", || {
        let address = describe(&mut network[0].client("c"), "orders")
            .partitions
            .remove(0)
            .leader;
        leader = (0..3).find(|&at| network[at].address() == address);
        leader.is_some()
    });
    let leader = leader.unwrap();
    let mut writer = network[(leader + 1) % 3].client("writer");
    let mut reader = subscriber(&network[(leader + 2) % 3], "orders", |_| {});
    for number in 0..200 {
        writer.write(&wire::request(0, message("orders", "", number.to_string())));
        match number {
            50 => writer.ping(),
            100 => network[leader].kill(),
            _ => {}
        }
    }
    writer.assert_quiet();
    assert!(
        texts(&mut reader, 200)
            .into_iter()
            .eq((0..200).map(|n| n.to_string()))
    );

    create(&mut writer, "meanwhile", 1).unwrap();
    store(&mut writer, "meanwhile", "", "old");
    network[leader].restart();
    let mut late = subscriber(&network[leader], "#", |_| {});
    for id in ["orders", "meanwhile"] {
        store(&mut writer, id, "", "new");
        assert_eq!(late.text(), "new");
    }
    assert_eq!(reader.text(), "new");
}

#[test]
fn a_reader_that_stops_holds_nobody_and_is_told_what_retention_took() {
    const COUNT: u64 = 600;
    let broker = Server::broker(&[]);
    let mut writer = broker.client("writer");
    create(&mut writer, "kept", 3).unwrap();
    let short = DurableSettings {
        partitions: 1,
        retention_bytes: 1 << 20,
        ..DurableSettings::default()
    };
    ask(&mut writer, "short", Action::Create(short)).unwrap();
    let [mut stopped, mut quick, mut overtaken] =
        ["kept", "kept", "short"].map(|id| subscriber(&broker, id, |_| {}));
    for number in 0..COUNT {
        let data = number.to_le_bytes().repeat(6000);
        writer.write(&wire::request(0, message("kept", "", &data)));
        writer.write(&wire::request(0, message("short", "", &data)));
    }
    writer.assert_quiet();
    let number_of = |data: &[u8]| u64::from_le_bytes(*data.first_chunk().unwrap());
    for reader in [&mut quick, &mut stopped] {
        let mut next = [0, 1, 2];
        for _ in 0..COUNT {
            let number = number_of(&reader.message().data);
            assert_eq!(number, next[number as usize % 3]);
            next[number as usize % 3] += 3;
        }
    }

    eventually("retention has struck", || {
        describe(&mut writer, "short").partitions[0].earliest > COUNT / 2
    });
    store(&mut writer, "short", "", COUNT.to_le_bytes());
    let (mut next, mut missed) = (0, 0);
    while next + missed <= COUNT {
        match overtaken.pushed() {
            Answer::Notice(notice) if notice.kind() == Kind::Missed => missed += notice.missed,
            Answer::Data(message) => {
                assert_eq!(number_of(&message.data), next + missed);
                next += 1;
            }
            other => panic!("expected a message or MISSED, got {other:?}"),
        }
    }
    assert!(missed > 0);
}
