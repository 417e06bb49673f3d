//! The lives of queues, and how they look as topics.

use std::thread;

use serde_json::json;

use super::client::{AMQPClass, AMQPValue, Amqp, method, table, text};
use crate::harness::{Network, Server, eventually_eq, run};

impl Server {
    pub(super) fn has_queue(&self, name: &str) -> bool {
        self.has(method!(Queue.queue.Declare { queue: name.into(), passive: true }))
    }

    pub(super) fn has_exchange(&self, name: &str) -> bool {
        self.has(method!(Exchange.exchange.Declare { exchange: name.into(), passive: true }))
    }

    /// Another connection's exclusive queue counts.
    fn has(&self, passive: AMQPClass) -> bool {
        match Amqp::connect(self).call(passive).map_err(|it| it.code) {
            Ok(_) | Err(405) => true,
            Err(404) => false,
            Err(code) => panic!("a passive declaration gave {code}"),
        }
    }
}

#[test]
fn a_queue_is_a_stored_topic_that_is_trimmed_behind_its_consumers() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    client.queue("memory");
    client.durable_queue("disk");
    for queue in ["memory", "disk"] {
        let path = format!("/topics/$queue%2F{queue}");
        for body in ["a", "b", "c"] {
            let message = json!({"message": body}).to_string();
            broker.http(&format!("POST {path}"), &message).expect(200);
        }
        let letter = client.get(queue).unwrap();
        assert_eq!(
            (letter.text(), &*letter.exchange, &*letter.key),
            ("a", "", queue)
        );
        client.ack(letter.tag, false);
        let backlog = || {
            let read = broker.http(&format!("GET {path}"), "").expect(200);
            let messages = read["messages"].as_array().unwrap().iter();
            json!(messages.map(|it| &it["message"]).collect::<Vec<_>>())
        };
        eventually_eq(backlog, json!(["b", "c"]));

        let held = client.get(queue).unwrap();
        let purged = client.call(method!(Queue.queue.Purge { queue: queue.into() }));
        assert_eq!(
            purged,
            Ok(method!(Queue.queue.PurgeOk { message_count: 1 }))
        );
        client.reject(held.tag, true);
        let again = client.get(queue).unwrap();
        assert_eq!((again.text(), again.redelivered), ("b", true));
        assert!(client.get(queue).is_none());
    }
}

#[test]
fn a_queues_group_can_be_joined_but_not_made_moved_or_deleted() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    client.durable_queue("q");
    client.select_confirms();
    client.publish("", "q", "held");
    client.publish("", "q", "done");
    client.await_confirms(2);
    let [_, done] = [(); 2].map(|()| client.get("q").unwrap());
    client.ack(done.tag, false);
    client.close();
    let groups = || broker.http("GET /topics/$queue%2Fq/groups", "").expect(200);
    eventually_eq(|| groups()[0]["members"].clone(), json!([]));
    assert_eq!(groups()[0]["internal"], true);

    let refusal = broker.http("DELETE /topics/$queue%2Fq/groups/queue", "");
    assert!((refusal.expect(403).to_string()).contains("purge or delete the queue"));
    let address = broker.address();
    let reset = [
        "groups", "reset", "$queue/q", "queue", "--to", "oldest", "-b", &address,
    ];
    assert!(
        run("trefoil", &reset)
            .stderr
            .concat()
            .contains("purge or delete the queue")
    );
    let mut client = Amqp::connect(&broker);
    assert_eq!(client.get("q").unwrap().text(), "held");
    assert!(client.get("q").is_none());
    broker
        .http("POST /subscriptions/$queue%2Fq?group=queue", "")
        .expect(200);

    // So a queue's topic looks for a moment while the queue is being declared.
    broker.http("POST /topics/$queue%2Fnew", "").expect(201);
    broker
        .http("POST /subscriptions/$queue%2Fnew?group=queue", "")
        .expect(403);
    broker
        .http("POST /subscriptions/$queue%2Fnew?group=other", "")
        .expect(200);
}

#[test]
fn a_thousand_idle_queues_fit_a_small_budget_and_go_with_their_connection() {
    let broker = Server::broker(&["--max-memory-topics", "4MiB"]);
    let mut client = Amqp::connect(&broker);
    let declare = |_| client.declare(method!(Queue.queue.Declare { exclusive: true }));
    let all: Vec<_> = (0..1000).map(declare).map(Result::unwrap).collect();
    client.publish("", all[999].queue.as_str(), "room");
    assert_eq!(client.get(all[999].queue.as_str()).unwrap().text(), "room");
    client.close();
    eventually_eq(
        || {
            broker
                .http("GET /topics", "")
                .expect(200)
                .to_string()
                .matches("$queue")
                .count()
        },
        0,
    );
}

#[test]
fn amq_topic_routes_keys_that_are_no_topics_id() {
    let broker = Server::broker(&[]);
    let mut client = Amqp::connect(&broker);
    for (queue, pattern) in [("all", "#"), ("pairs", "*.*")] {
        client.queue(queue);
        client.bind(queue, "amq.topic", pattern);
    }
    let keys = [
        "",
        "a.b",
        "a/b",
        "_a.b",
        "$queue.all",
        "+.b",
        "a.#.b",
        "amq.topic",
    ];
    keys.iter()
        .for_each(|key| client.publish("amq.topic", key, "x"));
    let pairs = ["a.b", "_a.b", "$queue.all", "+.b", "amq.topic"];
    for (queue, expected) in [("all", &keys[..]), ("pairs", &pairs[..])] {
        let letters: Vec<_> = std::iter::from_fn(|| client.get(queue)).collect();
        assert!(letters.iter().all(|letter| letter.exchange == "amq.topic"));
        assert_eq!(
            letters.iter().map(|it| &it.key).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn queues_behave_as_one_from_every_broker() {
    let network = Network::start(3);
    let mut clients = [0, 1, 2].map(|at| Amqp::connect(&network[at]));

    // Declared everywhere at once, each is made once.
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| {
                (0..20).for_each(|number| drop(client.queue(&format!("q{number}"))));
                client.durable_queue("morgue");
            });
        }
    });
    let [a, b, c] = &mut clients;

    let alone = || {
        method!(Basic.basic.Consume {
            queue: "q0".into(),
            exclusive: true,
            consumer_tag: "t".into(),
        })
    };
    a.call(alone()).unwrap();
    let refused =
        Amqp::connect(&network[1]).call(method!(Basic.basic.Consume { queue: "q0".into() }));
    assert_eq!(refused.unwrap_err().code, 403);
    a.call(method!(Basic.basic.Cancel { consumer_tag: "t".into() }))
        .unwrap();
    b.call(alone()).unwrap();

    a.declare(method!(Queue.queue.Declare { queue: "brief".into(), auto_delete: true }))
        .unwrap();
    assert!(b.get("brief").is_none() && network[2].has_queue("brief"));
    let tag = c.consume("brief", false);
    c.call(method!(Basic.basic.Cancel { consumer_tag: tag.into() }))
        .unwrap();
    assert!(!network[1].has_queue("brief"));
    a.queue("brief");

    let arguments = table([
        ("x-queue-type", text("quorum")),
        ("x-delivery-limit", AMQPValue::LongInt(2)),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text("morgue")),
    ]);
    a.declare(
        method!(Queue.queue.Declare { queue: "jobs".into(), durable: true, arguments: arguments }),
    )
    .unwrap();
    a.publish("", "jobs", "poison");
    b.consume("jobs", true);
    for redelivered in [false, true, true] {
        let letter = b.letter();
        assert_eq!(letter.redelivered, redelivered);
        b.reject(letter.tag, true);
    }
    c.consume("morgue", false);
    let letter = c.letter();
    assert_eq!(
        (letter.text(), &*letter.exchange, &*letter.key),
        ("poison", "", "morgue")
    );
    let headers = letter.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["x-first-death-reason"], text("delivery_limit"));
    assert_eq!((b.counts("jobs"), b.letters.len()), ((0, 1), 0));
}
