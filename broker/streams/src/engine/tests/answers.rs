//! The one answer of a message that waits for disks and peers.

use std::time::Duration;

use super::Rig;
use super::bindings::{Queues, binding};
use crate::engine::{Job, JobResult};
use trefoil_core::catalogue::Durable;
use trefoil_core::model::*;
use trefoil_core::rig::*;

fn confirmed(requests: &[u64]) -> Heard {
    Heard::Reply(Reply::Confirmed(requests.into()))
}

fn add_durable(rig: &mut Rig, name: &str, key: u64) -> StoredTopic {
    let durable = Durable {
        incarnation: Incarnation(key),
        settings: DurableSettings::default().partitions(1),
        former_partitions: Vec::new(),
        capture: Default::default(),
    };
    rig.nodes[0].set_durable(&id(name), Some(durable));
    rig.nodes[0].node.catalogue().stored(&id(name)).unwrap()
}

fn finish(rig: &mut Rig, topic: &StoredTopic, outcome: Result<u64, Refusal>) {
    let node = &mut rig.nodes[0];
    let receipt = node.waiting.iter_mut().find_map(|job| match job {
        Job::Append(_, all) => all.extract_if(.., |it| it.targets[0].0 == *topic).next(),
        _ => None,
    });
    node.waiting
        .retain(|job| !matches!(job, Job::Append(_, all) if all.is_empty()));
    node.finish_job(
        JobResult::Appended(receipt.unwrap(), outcome),
        rig.now.uptime,
    );
}

#[test]
fn a_message_is_answered_once_when_all_of_its_appends_have_ended() {
    let mut rig = Rig::new();
    let [log, good, bad] =
        [("log", 1), ("$good", 2), ("$bad", 3)].map(|(name, key)| add_durable(&mut rig, name, key));
    rig.nodes[0].define_durably(&binding("#", Filter::All, &good));
    rig.nodes[0].define_durably(&binding("#", Filter::Key("b".into()), &bad));
    let client = rig.connect(0);
    let sent = [
        ("log", "a"),
        ("log", "b"),
        ("_no", "a"),
        ("ex", "a"),
        ("ex", "b"),
    ];
    let published = rig.send(client, UNDECLARED, false, &sent);
    assert_eq!(published.deferred, [0..2, 3..5]);

    let full = Refusal::Disk("full".into());
    finish(&mut rig, &log, Ok(7));
    finish(&mut rig, &bad, Err(full.clone()));
    assert_eq!(rig.read(client), []);
    finish(&mut rig, &good, Ok(0));
    let stored = Reply::Stored {
        partition: 0,
        offset: 7,
        requests: vec![1, 0],
    };
    let refused = Heard::Reply(Reply::Refused(full));
    assert_eq!(
        rig.read(client),
        [
            Heard::Reply(stored),
            refused.clone(),
            refused,
            confirmed(&[4])
        ]
    );
    assert!(rig.nodes[0].is_idle(client.1) && rig.nodes[0].waiting.is_empty());
}

#[test]
fn an_answer_waits_for_the_peers_that_were_sent_the_message_and_for_no_others() {
    let mut rig = Rig::new();
    let client = rig.connect(0);
    let queue = rig.queue(2, "q", 1 << 20);
    rig.define(2, [binding("ex", Filter::All, &queue)]);
    rig.client(0, &subscribe("here/#"));
    rig.client(1, &subscribe("there/#"));
    assert_eq!(
        rig.send(client, UNDECLARED, true, &[("here", "")]).deferred,
        []
    );
    assert_eq!(
        rig.send(client, UNDECLARED, false, &[("there", "")])
            .deferred,
        []
    );

    rig.cut.push([0, 2]);
    rig.send(client, UNDECLARED, true, &[("there", ""), ("there", "")]);
    assert_eq!(rig.read(client), []);
    rig.flow();
    assert_eq!(rig.read(client), [confirmed(&[1, 2])]);

    rig.send(client, UNDECLARED, true, &[("ex", "")]);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.read(client), []);
    rig.kill(2);
    let refusal = Refusal::Unavailable(
        "the broker that holds a memory topic or a queue for this message was lost".into(),
    );
    assert_eq!(rig.read(client), [Heard::Reply(Reply::Refused(refusal))]);

    // A subscriber is told by its own broker, so its loss is no reason to refuse.
    rig.cut.push([0, 1]);
    rig.send(client, UNDECLARED, true, &[("there", "")]);
    rig.kill(1);
    assert_eq!(rig.read(client), [confirmed(&[1])]);
}

#[test]
fn a_durable_topic_refuses_a_client_that_has_given_it_up() {
    let mut rig = Rig::new();
    let log = add_durable(&mut rig, "log", 1);
    let client = rig.client(0, &declare("log"));
    assert_eq!(rig.offer(client, "log", "", "stored").refused, []);
    finish(&mut rig, &log, Ok(0));
    rig.start(client, &Command::Undeclare(by_id("log")));
    rig.flow();
    let refused = rig.offer(client, "log", "", "refused").refused;
    assert_eq!(refused, [(0..1, Refusal::NotDeclared(id("log")))]);
}
