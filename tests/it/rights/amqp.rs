//! Bindings, dead letters and queues that need no right.

use serde_json::json;
use trefoil_proto::bus::ErrorCode;

use super::{ADMIN, PASSWORD, Site};
use crate::amqp::client::{AMQPClass, Amqp, method, table, text};
use crate::harness::eventually_eq;

const REFUSED: u16 = 403;

impl Site {
    pub(super) fn amqp(&self, user: &str) -> Amqp {
        let mut client = Amqp::dial(&self.broker().address());
        let login = format!("\0{user}\0{PASSWORD}");
        client.log_in("PLAIN", login.as_bytes()).unwrap();
        client.tune("/", 131_072, 0).unwrap();
        client.open(1);
        client
    }

    #[track_caller]
    fn refuses(&self, user: &str, method: AMQPClass) {
        let answer = self.amqp(user).call(method.clone());
        assert_eq!(answer.map_err(|it| it.code), Err(REFUSED), "{method:?}");
    }

    #[track_caller]
    fn passes_only_the_open_letter(&self, root: &mut Amqp) {
        eventually_eq(|| root.counts("open").0, 1);
        assert!(root.get("secret").is_none());
        self.broker().stderr.wait_for("has dropped dead letters");
    }
}

impl Amqp {
    fn reject_two(&mut self, queue: &str) {
        eventually_eq(|| self.counts(queue).0, 2);
        for _ in 0..2 {
            let tag = self.get(queue).unwrap().tag;
            self.reject(tag, false);
        }
    }
}

pub fn bind(queue: &str, exchange: &str, key: &str) -> AMQPClass {
    method!(Queue.queue.Bind { queue: queue.into(), exchange: exchange.into(), routing_key: key.into() })
}

fn with_dead_letters(queue: &str, exchange: &str) -> AMQPClass {
    let arguments = table([("x-dead-letter-exchange", text(exchange))]);
    method!(Queue.queue.Declare { queue: queue.into(), arguments: arguments })
}

#[test]
fn a_binding_to_amq_topic_takes_no_topic_that_only_its_words_fit() {
    let site = Site::start(1, &[("ada", "", "room/#")]);
    let (mut root, mut ada) = (site.amqp(ADMIN), site.amqp("ada"));
    let queue = ada.queue("");
    ada.bind(&queue, "amq.topic", "room.#");
    root.exchange("room.secret", "fanout");
    root.select_confirms();
    root.publish("room.secret", "", "the topic room.secret");
    root.publish("amq.topic", "room.a/b", "the topic $amq.topic");
    root.publish("amq.topic", "room.1", "the topic room/1");
    root.await_confirms(3);
    assert_eq!(ada.get(&queue).unwrap().text(), "the topic room/1");
    for key in ["#", "*.1", "#.room", "room/1", "$queue.#", "_metrics"] {
        site.refuses("ada", bind(&queue, "amq.topic", key));
    }
    let unbind = method!(Queue.queue.Unbind { queue: queue.as_str().into(), exchange: "amq.topic".into(), routing_key: "room.#".into() });
    ada.call(unbind).unwrap();
    root.publish("amq.topic", "room.1", "unbound");
    root.await_confirms(4);
    assert!(ada.get(&queue).is_none());
}

#[test]
fn a_forbidden_queue_or_exchange_is_refused_alike_whether_or_not_it_exists() {
    let site = Site::start(1, &[("ada", "", "")]);
    let mut root = site.amqp(ADMIN);
    root.queue("there");
    root.exchange("there", "fanout");
    let own = site.amqp("ada").queue("");
    for name in ["there", "missing"] {
        for method in [
            method!(Queue.queue.Declare { queue: name.into(), passive: true }),
            method!(Queue.queue.Declare { queue: name.into(), exclusive: true }),
            method!(Queue.queue.Delete { queue: name.into() }),
            method!(Exchange.exchange.Declare { exchange: name.into(), passive: true }),
            method!(Exchange.exchange.Delete { exchange: name.into() }),
            bind(&own, name, ""),
            with_dead_letters("", name),
        ] {
            site.refuses("ada", method);
        }
        for (exchange, key) in [(name, ""), ("", name)] {
            let mut ada = site.amqp("ada");
            ada.publish(exchange, key, "m");
            assert_eq!(ada.reply().unwrap_err().code, REFUSED);
        }
    }
}

#[test]
fn a_queue_that_the_broker_names_can_be_replied_to_and_is_read_by_its_user_alone() {
    let site = Site::start(1, &[("ada", "", ""), ("bo", "$queue/amq.gen/#", "#")]);
    let mut ada = site.amqp("ada");
    let queue = ada.queue("");
    let mut bo = site.amqp("bo");
    bo.select_confirms();
    bo.publish("", &queue, "reply");
    bo.await_confirms(1);
    site.refuses(
        "bo",
        method!(Basic.basic.Get { queue: queue.as_str().into() }),
    );
    site.refuses(
        "bo",
        method!(Queue.queue.Delete { queue: queue.as_str().into() }),
    );
    let (mut bo, topic) = (site.native("bo"), format!("$queue/{queue}"));
    for outcome in [bo.sub(&topic), bo.sub("$queue/#"), bo.delete(&topic)] {
        assert_eq!(outcome.unwrap_err().code(), ErrorCode::NotAllowed);
    }
    assert_eq!(ada.get(&queue).unwrap().text(), "reply");
}

#[test]
fn dead_letters_neither_read_a_queue_nor_write_a_topic_beyond_the_declarers_rights() {
    let users = [
        ("writer", "$queue/jobs dead", "dead"),
        ("ada", "ok", "$queue/jobs"),
    ];
    let site = Site::start(1, &users);
    site.refuses("writer", with_dead_letters("jobs", "dead"));

    let (mut root, mut ada) = (site.amqp(ADMIN), site.amqp("ada"));
    ada.declare(with_dead_letters("jobs", "amq.topic")).unwrap();
    root.exchange("source", "fanout");
    root.bind("jobs", "source", "");
    root.queue("all");
    for key in ["forbidden", "ok"] {
        root.bind("all", "amq.topic", key);
        root.publish("source", key, key);
    }
    eventually_eq(|| root.counts("jobs").0, 2);
    for _ in 0..2 {
        let tag = ada.get("jobs").unwrap().tag;
        ada.reject(tag, false);
    }
    root.consume("all", false);
    assert_eq!(root.letter().text(), "ok");
    site.broker().stderr.wait_for("has dropped dead letters");
}

#[test]
fn a_dead_letter_picks_no_topic_beyond_its_publishers_rights() {
    for exchange in ["amq.topic", ""] {
        let site = Site::start(1, &[("ada", "source open $queue/open", "")]);
        let (mut root, mut ada) = (site.amqp(ADMIN), site.amqp("ada"));
        root.declare(with_dead_letters("work", exchange)).unwrap();
        root.exchange("source", "fanout");
        root.bind("work", "source", "");
        for key in ["secret", "open"] {
            root.queue(key);
            root.bind(key, "amq.topic", key);
            ada.publish("source", key, key);
        }
        root.reject_two("work");
        site.passes_only_the_open_letter(&mut root);
    }
}

#[test]
fn a_dead_letter_gains_no_right_by_dying_twice() {
    let site = Site::start(1, &[("ada", "source open", "")]);
    let (mut root, mut ada) = (site.amqp(ADMIN), site.amqp("ada"));
    for (exchange, queue, next) in [("source", "work", "dead"), ("dead", "retry", "amq.topic")] {
        root.exchange(exchange, "fanout");
        root.declare(with_dead_letters(queue, next)).unwrap();
        root.bind(queue, exchange, "");
    }
    for key in ["secret", "open"] {
        root.queue(key);
        root.bind(key, "amq.topic", key);
        ada.publish("source", key, key);
    }
    root.reject_two("work");
    root.reject_two("retry");
    site.passes_only_the_open_letter(&mut root);
}

#[test]
fn a_dead_letter_gains_no_right_by_dying_in_a_group_first() {
    let site = Site::start(1, &[("ada", "source open", "")]);
    let mut root = site.amqp(ADMIN);
    for topic in ["source", "dead"] {
        let create = format!("POST /topics/{topic}");
        site.http(ADMIN, &create, r#"{"partitions":1}"#).expect(201);
    }
    root.exchange("dead", "fanout");
    root.declare(with_dead_letters("retry", "amq.topic"))
        .unwrap();
    root.bind("retry", "dead", "");
    for key in ["secret", "open"] {
        root.queue(key);
        root.bind(key, "amq.topic", key);
        let message = json!({"message": key, "key": key}).to_string();
        site.http("ada", "POST /topics/source", &message)
            .expect(200);
    }
    let settings = json!({"queue": {"deadLetterTopic": "dead", "maxTries": 1}}).to_string();
    let joined = site.http(ADMIN, "POST /subscriptions/source?group=g", &settings);
    let consumer = joined.expect(200)["consumer"].as_str().unwrap().to_owned();
    let read = format!("GET /topics/source?consumer={consumer}&wait=5s");
    let taken = site.http(ADMIN, &read, "").expect(200);
    assert_eq!(taken["messages"].as_array().unwrap().len(), 2);
    let leave = format!("DELETE /subscriptions/source?consumer={consumer}");
    site.http(ADMIN, &leave, "").expect(200);
    root.reject_two("retry");
    site.passes_only_the_open_letter(&mut root);
}

#[test]
fn a_reader_may_declare_only_an_exchange_that_exists() {
    let site = Site::start(1, &[("ada", "", "news")]);
    site.refuses(
        "ada",
        method!(Exchange.exchange.Declare { exchange: "news".into(), kind: "fanout".into() }),
    );
    site.amqp(ADMIN).exchange("news", "fanout");
    site.amqp("ada").exchange("news", "fanout");
}

#[test]
fn a_virtual_host_takes_a_right_in_it_and_gives_no_other() {
    let shop = "$vhost/shop/#";
    let site = Site::start(1, &[("ada", shop, shop), ("bo", "#", "#")]);
    let enter = |user: &str, host| {
        let mut client = Amqp::dial(&site.broker().address());
        client
            .log_in("PLAIN", format!("\0{user}\0{PASSWORD}").as_bytes())
            .unwrap();
        client.tune(host, 131_072, 0).map_err(|it| it.code)?;
        client.open(1);
        Ok::<_, u16>(client)
    };
    assert_eq!(enter("bo", "shop").err(), Some(530));
    assert_eq!(enter("ada", "other").err(), Some(530));
    site.broker()
        .stderr
        .wait_for("access to vhost \"other\" refused for user \"ada\"");
    site.refuses("ada", method!(Queue.queue.Declare { queue: "jobs".into() }));

    let mut ada = enter("ada", "shop").unwrap();
    let queue = ada.queue("");
    ada.bind(&queue, "amq.topic", "#");
    ada.publish("amq.topic", "a.b", "x");
    assert_eq!(ada.get(&queue).unwrap().text(), "x");
}

#[test]
fn an_exchange_is_bound_to_another_by_the_rights_to_read_one_and_write_the_other() {
    let site = Site::start(1, &[("ada", "mine", "open")]);
    let mut root = site.amqp(ADMIN);
    for name in ["mine", "open", "secret"] {
        root.exchange(name, "fanout");
    }
    let link = |source: &str, destination: &str| method!(Exchange.exchange.Bind { source: source.into(), destination: destination.into() });
    for (source, destination) in [
        ("secret", "mine"),
        ("amq.topic", "mine"),
        ("open", "secret"),
        ("open", "amq.topic"),
    ] {
        site.refuses("ada", link(source, destination));
    }
    assert!(site.amqp("ada").call(link("open", "mine")).is_ok());
}
