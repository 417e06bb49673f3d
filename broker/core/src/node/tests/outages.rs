//! Who is told what when a peer dies, stops, or is out of reach for a time.

use std::time::Duration;

use super::Rig;
use crate::mesh::DialFailure;
use crate::mesh::frames::SessionFrame;
use crate::model::*;
use crate::rig::*;

pub const MISSED: Heard = Heard::Notice(NoticeKind::Missed(0), false);
pub const AT_RISK: Heard = Heard::Notice(NoticeKind::AtRisk, false);

impl Rig {
    /// Nothing passes to or from the first broker.
    fn isolate(&mut self, seconds: u64) {
        self.cut = vec![[0, 1], [0, 2]];
        self.pass(Duration::from_secs(seconds));
    }

    fn heal(&mut self) {
        self.cut.clear();
        self.pass(Duration::from_secs(2));
    }

    /// The others find that the first broker's process has ended.
    fn bury(&mut self) {
        self.isolate(0);
        for (node, link) in self.links.clone().into_iter().flatten() {
            let mesh = self.nodes[node].mesh_mut();
            if node != 0 && mesh.link_to(hello(0, 0).id) == Some(link) {
                mesh.closed(link);
            }
        }
        for node in &mut self.nodes[1..] {
            node.mesh_mut()
                .dial_failed(&address(0), DialFailure::Refused);
        }
        self.isolate(1);
    }

    /// Publishes at the first broker, as MQTT does at QoS 1 if it `awaits_peers`.
    fn write(&mut self, topic: &str, awaits_peers: bool) {
        let client = self.connect(0);
        self.send(client, UNDECLARED, awaits_peers, &[(topic, "x")]);
        for peer in [1, 2].into_iter().filter(|_| awaits_peers) {
            self.nodes[0]
                .mesh_mut()
                .send(hello(peer, 0).id, SessionFrame::Report);
        }
        self.flow();
    }

    fn readers<const N: usize>(&mut self, patterns: [&str; N]) -> [Client; N] {
        patterns.map(|it| self.client(1, &subscribe(it)))
    }
}

#[test]
fn a_killed_broker_has_cost_only_those_whose_publishers_did_not_wait_for_their_brokers() {
    let mut rig = Rig::new();
    let [awaited, hasty, declared, unfed] = rig.readers(["a/#", "h/#", "d/#", "u/#"]);
    rig.client(0, &declare("d"));
    rig.write("a", true);
    rig.write("h", false);
    rig.pass(Duration::from_secs(10));
    rig.bury();
    assert_eq!(rig.read(awaited), [data("x"), AT_RISK]);
    assert_eq!(rig.read(hasty), [data("x"), MISSED]);
    assert_eq!(rig.read(declared), [MISSED]);
    assert_eq!(rig.read(unfed), [AT_RISK]);
    let [later] = rig.readers(["a/#"]);
    rig.isolate(40);
    assert_eq!([rig.read(unfed), rig.read(later)], [[], []]);
}

#[test]
fn a_broker_that_stops_in_order_costs_nobody_anything() {
    let mut rig = Rig::new();
    let [reader] = rig.readers(["#"]);
    rig.client(0, &declare("d"));
    rig.write("h", false);
    rig.nodes[0].leave(rig.now.uptime);
    rig.flow();
    rig.bury();
    assert_eq!(rig.read(reader), [data("x")]);
}

#[test]
fn a_broker_that_may_have_given_us_up_before_it_died_may_have_cost_anyone() {
    for (silence, earlier) in [(4, &[][..]), (7, &[AT_RISK])] {
        let mut rig = Rig::new();
        let [reader] = rig.readers(["a/#"]);
        rig.isolate(silence);
        assert_eq!(rig.read(reader), earlier);
        rig.bury();
        assert_eq!(rig.read(reader), [MISSED]);
    }
}

#[test]
fn after_a_split_those_have_missed_messages_whose_topics_were_written_while_they_subscribed() {
    let mut rig = Rig::new();
    rig.write("idle", true);
    let [fed, under_way, written, idle] = rig.readers(["f/#", "u/#", "w/#", "idle/#"]);
    rig.write("f", true);
    rig.isolate(1);
    rig.write("u", true);
    rig.isolate(6);
    assert_eq!(rig.read(fed), [data("x"), MISSED]);
    assert_eq!(rig.nodes[0].router().counters().drops, 1);

    rig.write("w", true);
    rig.write("before", true);
    rig.isolate(1);
    let [early, late] = ["after/#", "before/#"].map(|pattern| {
        let client = rig.connect(1);
        rig.start(client, &subscribe(pattern));
        rig.flow();
        assert!(matches!(rig.read(client)[..], [Heard::Reply(_), AT_RISK]));
        client
    });
    rig.write("after", true);
    rig.heal();
    rig.write("w", true);
    assert_eq!(rig.read(under_way), [AT_RISK, MISSED]);
    assert_eq!(rig.read(written), [AT_RISK, MISSED, data("x")]);
    assert_eq!(rig.read(idle), [AT_RISK, AT_RISK]);
    assert_eq!([rig.read(early), rig.read(late)], [[MISSED], [AT_RISK]]);
    rig.pass(Duration::from_secs(40));
    assert_eq!(rig.read(idle), []);
}

#[test]
fn a_broker_that_stays_silent_is_taken_to_have_cost_everyone_once() {
    let mut rig = Rig::new();
    let [reader] = rig.readers(["a/#"]);
    rig.isolate(30);
    assert_eq!(rig.read(reader), [AT_RISK]);
    rig.isolate(60);
    assert_eq!(rig.read(reader), [MISSED]);
}

#[test]
fn a_broker_that_was_away_is_told_that_another_has_ended_meanwhile() {
    let mut rig = Rig::new();
    let reader = rig.client(0, &subscribe("a/#"));
    rig.isolate(7);
    rig.nodes[2].leave(rig.now.uptime);
    rig.flow();
    rig.cut = vec![[0, 1], [0, 2], [1, 2]];
    rig.pass(Duration::from_secs(7));
    rig.read(reader);
    rig.cut.remove(0);
    rig.pass(Duration::from_secs(2));
    assert_eq!(rig.read(reader), [MISSED]);
}
