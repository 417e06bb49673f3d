//! Counts of subscribers, pushed to the publishers that ask for them.

use trefoil_proto::bus::CommandType::*;
use trefoil_proto::bus::notice::Kind;

use super::*;
use crate::harness::{Network, eventually_eq};

fn watching(kind: CommandType, id: &str) -> Command {
    Command {
        watch_subscribers: true,
        ..command(kind, id)
    }
}

#[track_caller]
fn next_count(sensor: &mut RawClient) -> u32 {
    let notice = sensor.notice();
    assert_eq!(notice.kind(), Kind::Subscribers);
    notice.topic.unwrap().subscribers
}

#[test]
fn every_change_of_the_count_is_pushed_whatever_its_cause() {
    for kind in [CreateTopics, PubTopics] {
        let mut network = Network::start(3);
        let _early = client(&network[2], command(SubTopics, "a/#"));
        let mut sensor = network[0].client("sensor");
        assert_eq!(
            sensor.command(watching(kind, "a/b")).unwrap()[0].subscribers,
            1
        );
        let _elsewhere = client(&network[1], command(SubTopics, "b/#"));
        let mut direct = client(&network[1], command(SubTopics, "a/b"));
        assert_eq!(next_count(&mut sensor), 2);
        let by_pattern = client(&network[0], command(SubTopics, "+/b"));
        assert_eq!(next_count(&mut sensor), 3);
        direct.unsub("a/b").unwrap();
        assert_eq!(next_count(&mut sensor), 2);
        drop(by_pattern);
        assert_eq!(next_count(&mut sensor), 1);
        network[2].kill();
        assert_eq!(next_count(&mut sensor), 0);
        sensor.assert_quiet();
    }
}

#[test]
fn only_the_publisher_that_asked_is_told() {
    let network = Network::start(3);
    let mut sensor = client(&network[0], watching(PubTopics, "t"));
    let mut other = publisher(&network[0], "t");
    let _bob = client(&network[1], awaiting("t"));
    assert_eq!(next_count(&mut sensor), 1);
    other.assert_quiet();
}

#[test]
fn a_sensor_that_wakes_on_the_count_reaches_a_subscriber_that_still_awaits_its_reply() {
    let mut network = Network::start(3);
    let mut sensor = client(&network[0], watching(PubTopics, "t"));
    let mut bob = network[1].client("bob");
    network[2].freeze();
    let request = bob.send(Ask::Command(command(SubTopics, "t")));
    assert_eq!(next_count(&mut sensor), 1);
    sensor.publish("t", "first reading").unwrap();
    let mut meter = network[1].client("meter");
    eventually_eq(|| measure(&mut meter, ["num_msgs.sent"]), [1.0]);
    network[2].thaw();
    assert_eq!(bob.frame().unwrap().id, request);
    assert_eq!(bob.text(), "first reading");
}
