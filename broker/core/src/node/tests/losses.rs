//! Losses that subscribers at other brokers are told of: a member's share, and a relay's.

use std::sync::Arc;

use super::Rig;
use super::outages::{AT_RISK, MISSED};
use crate::model::*;
use crate::node::NewClient;
use crate::rig::*;

fn join(text: &str, group: &str) -> Command {
    let options = SubscribeOptions {
        wait: true,
        group: Some(group.into()),
        ..SubscribeOptions::default()
    };
    Command::Subscribe(by_id(text), options)
}

#[test]
fn a_group_is_told_when_a_member_goes_with_its_share() {
    for (says_goodbye, has_read, is_under_way) in [
        (true, true, false),
        (true, false, false),
        (false, true, false),
        (true, true, true),
    ] {
        let mut rig = Rig::new();
        let publisher = rig.connect(0);
        let [going, staying] = [1, 2].map(|node| rig.client(node, &join("jobs", "g")));
        let others = [join("other", "g"), join("idle", "h")].map(|it| rig.client(2, &it));
        rig.send(publisher, UNDECLARED, false, &[("jobs", "x"); 2]);
        if !is_under_way {
            rig.flow();
        }
        if has_read {
            rig.read(going);
        }
        if says_goodbye {
            rig.nodes[1].clients_mut().note_goodbye(going.1);
        }
        rig.nodes[1].disconnect(going.1);
        rig.flow();
        let is_told = !says_goodbye || !has_read || is_under_way;
        let expected = [data("x")].into_iter().chain(is_told.then_some(AT_RISK));
        assert_eq!(rig.read(staying), Vec::from_iter(expected));
        assert_eq!(others.map(|it| rig.read(it)), [[], []]);
    }
}

#[test]
fn a_relays_report_is_a_notice_in_its_place_for_all_but_relays() {
    let mut rig = Rig::new();
    let [reader, other, relay] = ["+/1", "b/#", "a/#"].map(|it| rig.client(1, &subscribe(it)));
    rig.ask(relay, &declare("$relay/mark/1"));
    let rights = Rights {
        publish: vec![id("a/#"), id("$relay/#")],
        ..Rights::default()
    };
    let new = NewClient {
        principal: Principal::user("relay", Arc::new(rights)),
        instance: Vec::new(),
        encoding: Default::default(),
        lossy: false,
    };
    let reporter = Client(0, rig.nodes[0].connect(new).unwrap());
    let sent = [
        ("a/1", "before"),
        ("$relay/missed", "a/#"),
        ("$relay/missed", "b/#"),
        ("a/1", "after"),
    ];
    assert_eq!(rig.send(reporter, UNDECLARED, false, &sent).count, 4);
    rig.flow();
    assert_eq!(rig.read(reader), [data("before"), MISSED, data("after")]);
    assert_eq!(rig.read(relay), [data("before"), data("after")]);
    assert_eq!(rig.read(other), []);
}
