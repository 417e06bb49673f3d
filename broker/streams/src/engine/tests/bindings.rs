//! Definitions in the tables, and the copies that bindings make in memory topics.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use trefoil_log::{Limits, Start};
use trefoil_proto::bus::{Header, Headers};

use super::Rig;
use trefoil_core::model::*;
use trefoil_core::rig::*;

pub fn binding(source: &str, filter: Filter, target: &StoredTopic) -> Statement {
    let subject = Subject::Binding(Arc::new(Binding {
        target: target.id.clone(),
        source: id(source),
        filter,
        label: Bytes::new(),
        maker: None,
    }));
    Statement::new(&subject, target.incarnation, Some(b"")).unwrap()
}

pub trait Queues {
    fn queue(&mut self, home: usize, name: &str, max_bytes: usize) -> StoredTopic;
    fn define(&mut self, keeper: usize, statements: impl Into<Vec<Statement>>);
    /// Each message of a log as its headers and data.
    fn stored(&mut self, home: usize, topic: &StoredTopic) -> Vec<String>;
}

impl Queues for Rig {
    fn queue(&mut self, home: usize, name: &str, max_bytes: usize) -> StoredTopic {
        let limits = MemoryLimits {
            retention: Duration::MAX,
            max_bytes,
        };
        let claimed = self.nodes[home].claim_kept_log(&id(name), limits, b"x", self.now.uptime);
        assert!(claimed.unwrap().is_some());
        self.flow();
        self.nodes[0].node.catalogue().stored(&id(name)).unwrap()
    }

    fn define(&mut self, keeper: usize, statements: impl Into<Vec<Statement>>) {
        self.nodes[keeper]
            .node
            .definitions()
            .define(statements.into())
            .unwrap();
        self.flow();
    }

    fn stored(&mut self, home: usize, topic: &StoredTopic) -> Vec<String> {
        self.flow();
        let limits = Limits {
            records: 1000,
            bytes: 1 << 20,
        };
        let log = self.nodes[home].logs.get(topic).unwrap();
        let page = log.read(Start::Earliest, limits, self.now.uptime);
        let messages = page.batches.iter().flat_map(|batch| batch.records.iter());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let show = |message: Message| {
            let headers = Headers::decode(message.headers).unwrap().all.into_iter();
            let headers = headers.map(|it| format!("{}={} ", it.name, text(&it.value)));
            headers.chain([text(message.data)]).collect()
        };
        messages.map(show).collect()
    }
}

#[test]
fn each_filter_copies_a_message_once_and_in_order_from_any_broker() {
    for from in 0..3 {
        let mut rig = Rig::new();
        let [all, keys, levels] = ["$all", "$keys", "$levels"].map(|it| rig.queue(1, it, 1 << 20));
        let bindings = [
            binding("ex", Filter::All, &all),
            binding("+", Filter::Key("a".into()), &all),
            binding("ex", Filter::Key("a.b".into()), &keys),
            binding("ex", Filter::KeyWords("*.b.#".into()), &keys),
            binding("#", Filter::TopicWords("#.heat".into()), &levels),
            binding("$all", Filter::All, &levels),
            binding("$keys", Filter::All, &keys),
        ];
        rig.define(1, bindings);
        let client = rig.connect(from);
        let sent = [
            ("ex", "a"),
            ("ex", "a.b"),
            ("$keys", "direct"),
            ("ex", "c.b.d"),
            ("oven/heat", "1"),
            ("other", "b"),
        ];
        let published = rig.send(client, UNDECLARED, false, &sent);
        assert_eq!(
            (published.count, published.refused, published.deferred),
            (6, vec![], vec![])
        );
        assert_eq!(
            rig.stored(1, &all),
            [":topic=ex a", ":topic=ex a.b", ":topic=ex c.b.d"]
        );
        assert_eq!(
            rig.stored(1, &keys),
            [":topic=ex a.b", "direct", ":topic=ex c.b.d"]
        );
        assert_eq!(rig.stored(1, &levels), [":topic=oven/heat 1"]);

        rig.define(1, [binding("ex", Filter::All, &all).removal()]);
        rig.send(client, UNDECLARED, false, &[("ex", "z"), ("ex", "a")]);
        assert_eq!(rig.stored(1, &all)[3..], [":topic=ex a"]);
    }
}

#[test]
fn a_copy_keeps_its_headers_but_not_a_forged_source() {
    let mut rig = Rig::new();
    let queue = rig.queue(0, "q", 1 << 20);
    rig.define(0, [binding("#", Filter::All, &queue)]);
    let all = [("a", "1"), (TOPIC_HEADER, "forged"), ("b", "2")].map(|(name, value)| Header {
        name: name.into(),
        value: value.into(),
    });
    let source = Bytes::from(Headers { all: all.into() }.encode_to_vec());
    let (mut batch, topic, client) = (Batch::new(&source), "t".repeat(200), rig.connect(0));
    let message = Message {
        headers: &source,
        ..Message::default()
    };
    batch.push(topic.as_bytes(), UNDECLARED, message);
    rig.nodes[0].publish(client.1, &batch, rig.now);
    assert_eq!(rig.stored(0, &queue), [format!(":topic={topic} a=1 b=2 ")]);
}

#[test]
fn only_the_messages_that_nothing_takes_are_refused() {
    let mut rig = Rig::new();
    let queue = rig.queue(1, "q", 1 << 20);
    let many = (0..10_000).map(|key| binding("ex", Filter::Key(key.to_string().into()), &queue));
    rig.define(1, many.collect::<Vec<_>>());
    let options = SubscribeOptions {
        wait: true,
        filter: Some("heard".into()),
        ..Default::default()
    };
    let (client, refusal) = (rig.connect(0), Refusal::NoSubscribers(id("ex")));
    let mandatory = Wishes {
        require_subscriber: true,
        ..UNDECLARED
    };
    let sent = ["x", "9999", "y", "heard", "0"].map(|key| ("ex", key));
    let refused = rig.send(client, mandatory, false, &sent).refused;
    assert_eq!(refused, [(0..1, refusal.clone()), (2..4, refusal.clone())]);
    rig.client(2, &Command::Subscribe(by_id("ex"), options));
    let refused = rig.send(client, mandatory, false, &sent).refused;
    assert_eq!(refused, [(0..1, refusal.clone()), (2..3, refusal)]);
}

#[test]
fn a_full_target_holds_only_those_that_feed_it_until_it_is_trimmed() {
    for from in 0..2 {
        let mut rig = Rig::new();
        let queue = rig.queue(1, "q", 1);
        rig.define(1, [binding("ex", Filter::Key("a".into()), &queue)]);
        let (client, other) = (rig.connect(from), rig.connect(from));
        assert_eq!(rig.send(client, UNDECLARED, false, &[("ex", "a")]).count, 1);
        rig.flow();
        assert_eq!(rig.send(client, UNDECLARED, false, &[("ex", "a")]).count, 0);
        assert_eq!(rig.send(other, UNDECLARED, false, &[("ex", "b")]).count, 1);
        let home = &mut rig.nodes[1].engine;
        home.logs
            .get(&queue)
            .unwrap()
            .trim(&mut home.node, 1, rig.now.uptime);
        rig.flow();
        assert_eq!(rig.send(client, UNDECLARED, false, &[("ex", "a")]).count, 1);
    }
}

#[test]
fn a_queue_stays_while_unused_and_takes_its_definitions_with_it() {
    let mut rig = Rig::new();
    let queue = rig.queue(1, "q", 1 << 20);
    rig.define(1, [binding("ex", Filter::All, &queue)]);
    rig.pass(Duration::from_secs(70));
    let catalogue = rig.nodes[2].node.catalogue();
    assert_eq!(catalogue.all_attributes()[0].value, "x");
    assert_eq!(catalogue.bindings_from(&id("ex")), catalogue.bindings());
    assert_eq!(catalogue.bindings_to(&queue.id).len(), 1);

    rig.nodes[1].delete_log(&queue, rig.now.uptime).unwrap();
    rig.flow();
    for node in &rig.nodes {
        assert!(!node.node.catalogue().has_bindings() && leftovers(&node.node).is_empty());
    }
    let late = vec![binding("ex", Filter::All, &queue)];
    assert_eq!(
        rig.nodes[1].node.definitions().define(late),
        Err(Refusal::NoSuchTopic(queue.id))
    );
}

#[test]
fn a_pin_outlives_its_broker_and_a_queues_bindings_do_not() {
    let mut rig = Rig::new();
    let pin = Statement::new(&Subject::Pin(id("ex")), Incarnation::OPEN, Some(b"fanout")).unwrap();
    let queue = rig.queue(0, "q", 1 << 20);
    rig.define(0, [pin.clone(), binding("ex", Filter::All, &queue)]);
    rig.kill(0);
    for node in &rig.nodes[1..] {
        assert_eq!(node.node.catalogue().pins()[0].value, "fanout");
        assert!(node.node.catalogue().describe(&id("ex")).is_some());
        assert!(!node.node.catalogue().has_bindings());
    }
    (1..3).for_each(|keeper| rig.define(keeper, [pin.removal()]));
    assert!(
        rig.nodes[1..]
            .iter()
            .all(|it| leftovers(&it.node).is_empty())
    );
}

#[test]
fn every_broker_learns_that_a_queue_missed_what_it_was_bound_to() {
    let mut rig = Rig::new();
    let queues = ["$fed", "$idle"].map(|name| rig.queue(1, name, 1 << 20));
    let [fed, idle] = &queues;
    let bindings = [("ex", fed), ("other", idle)].map(|(id, to)| binding(id, Filter::All, to));
    rig.define(1, bindings);
    rig.cut = vec![[0, 1], [0, 2]];
    rig.pass(Duration::from_secs(7));
    let client = rig.connect(0);
    rig.send(client, UNDECLARED, true, &[("ex", "x")]);
    rig.cut.clear();
    rig.pass(Duration::from_secs(2));
    for node in &mut rig.nodes {
        assert_eq!(queues.each_ref().map(|it| node.gaps.tell(&it.id)), [1, 0]);
    }
}
