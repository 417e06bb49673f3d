//! Shared subscriptions that lose nothing.

use std::collections::BTreeSet;

use super::super::client::{Mqtt, Packet};
use super::{anonymous, join, put, returning};
use crate::harness::{Network, Server, eventually};
use crate::mqtt::client::message;

const SHARE: &str = "$share/workers/jobs/+";

/// Takes and acknowledges what has come, up to the answer to a ping.
fn drain(client: &mut Mqtt, into: &mut Vec<String>) {
    client.send(Packet::PingRequest);
    while let Some(Packet::Publish(it)) = client.next() {
        client.acknowledge(&it);
        into.push(String::from_utf8_lossy(&it.payload).into());
    }
}

#[test]
fn what_a_member_had_in_flight_goes_to_another() {
    let mut network = Network::start(3);
    let mut writer = anonymous(&network[2]);
    let [mut leaving, mut dying] = [1, 0].map(|at| anonymous(&network[at]));
    leaving.subscribe(SHARE, 1);
    put(&mut writer, message("jobs/a", "job", 1));
    assert_eq!(leaving.delivery().payload, "job");
    dying.subscribe(SHARE, 1);
    drop(leaving);
    assert_eq!(dying.delivery().payload, "job");
    let mut last = anonymous(&network[2]);
    last.subscribe(SHARE, 1);
    network[0].kill();
    let job = last.delivery();
    assert_eq!((&*job.topic, &job.payload[..]), ("jobs/a", &b"job"[..]));
}

#[test]
fn messages_wait_for_persistent_members_through_a_power_cut() {
    let mut network = Network::start(3);
    let mut member = join(&network[0], returning("member"), false);
    member.subscribe(SHARE, 2);
    member.disconnect();
    let mut writer = anonymous(&network[1]);
    (0..20).for_each(|number| put(&mut writer, message("jobs/a", number.to_string(), 1)));
    network.brokers.iter_mut().for_each(|it| it.kill());
    network.brokers.iter_mut().for_each(Server::restart);
    network.wait_for_mesh();
    let mut member = join(&network[2], returning("member"), true);
    (0..20).for_each(|number| assert_eq!(member.text(), number.to_string()));
}

#[test]
fn members_at_either_qos_are_one_group() {
    let network = Network::start(2);
    let mut members = [0, 1].map(|qos| {
        let mut member = anonymous(&network[usize::from(qos)]);
        member.subscribe(SHARE, qos);
        (member, Vec::new())
    });
    let mut writer = anonymous(&network[0]);
    (0..40).for_each(|number| put(&mut writer, message("jobs/a", number.to_string(), 1)));
    eventually("all have come", || {
        members
            .iter_mut()
            .for_each(|(member, got)| drain(member, got));
        members.iter().map(|(_, got)| got.len()).sum::<usize>() >= 40
    });
    let [(_, live), (_, stored)] = members;
    assert!(!live.is_empty() && !stored.is_empty());
    assert_eq!(live.len() + stored.len(), 40);
    assert_eq!(BTreeSet::from_iter(live.iter().chain(&stored)).len(), 40);
}

#[test]
fn a_live_group_on_a_durable_topic_neither_skips_nor_repeats_as_members_join() {
    let network = Network::start(3);
    network[0].http("POST /topics/jobs%2Fa", "").expect(201);
    let (mut writer, mut members, mut got) = (anonymous(&network[0]), Vec::new(), Vec::new());
    for number in 0..300 {
        if number % 50 == 0 {
            let mut member = anonymous(&network[members.len() % 3]);
            member.subscribe(SHARE, 0);
            members.push(member);
        }
        put(&mut writer, message("jobs/a", format!("{number:03}"), 1));
    }
    eventually("all have come", || {
        members
            .iter_mut()
            .for_each(|member| drain(member, &mut got));
        got.len() >= 300
    });
    got.sort();
    assert_eq!(got, Vec::from_iter((0..300).map(|it| format!("{it:03}"))));
}
