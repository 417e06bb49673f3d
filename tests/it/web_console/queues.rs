//! Seeing, making and deleting exchanges, queues and bindings.

use serde_json::json;

use super::{each, get, only};
use crate::amqp::client::Amqp;
use crate::harness::{Network, Server, eventually_eq};

const BUILT_IN: [&str; 6] = [
    "",
    "amq.direct",
    "amq.fanout",
    "amq.headers",
    "amq.match",
    "amq.topic",
];

#[test]
fn what_an_amqp_client_has_declared_is_shown_at_another_broker() {
    let network = Network::start(2);
    let mut amqp = Amqp::connect(&network[0]);
    amqp.exchange("logs", "fanout");
    amqp.queue("jobs");
    amqp.bind("jobs", "logs", "ignored");
    amqp.bind("jobs", "amq.topic", "eu.*");
    (0..3).for_each(|_| amqp.publish("logs", "", "x"));
    amqp.prefetch(1, false);
    amqp.consume("jobs", true);
    amqp.letter();

    let other = &network[1];
    assert_eq!(
        only(other, "exchanges?search=LOG"),
        json!({"name": "logs", "type": "fanout", "durable": false, "autoDelete": false,
            "internal": false, "builtIn": false, "topic": "logs", "bindings": 1, "host": "/",
            "delayed": false, "may": {"publish": true, "delete": true}})
    );
    assert_eq!(each(other, "exchanges", "bindings"), [0, 0, 0, 0, 0, 1, 1]);
    eventually_eq(
        || only(other, "queues"),
        json!({"name": "jobs", "topic": "$queue/jobs", "durable": false, "exclusive": false,
            "autoDelete": false, "deadLetterExchange": null, "ready": 2, "unacked": 1,
            "consumers": 1, "messages": 3, "bindings": 2, "delayed": 0,
            "may": {"publish": true, "delete": true}}),
    );
    assert_eq!(
        get(other, "bindings?queue=jobs")["items"],
        json!([
            {"exchange": "amq.topic", "queue": "jobs", "key": "eu.*", "may": {"delete": true}},
            {"exchange": "logs", "queue": "jobs", "key": "ignored", "may": {"delete": true}},
        ])
    );
    assert_eq!(only(other, "topics?storage=memory")["retention"], "forever");
    assert_eq!(only(other, "bindings?exchange=logs")["key"], "ignored");
}

#[test]
fn what_the_console_makes_routes_messages_until_it_is_deleted() {
    let broker = Server::broker(&[]);
    let change = |method: &str, path: &str, body: &str| {
        broker.http(&format!("{method} /console/api/{path}"), body)
    };
    let binding = r#"{"exchange":"a/b","queue":"jobs","key":"eu.*"}"#;
    change("POST", "bindings", binding).expect(404);
    change("PUT", "exchanges/a%2Fb", r#"{"type":"topic"}"#).expect(200);
    change("PUT", "exchanges/a%2Fb", r#"{"type":"fanout"}"#).expect(409);
    change("PUT", "exchanges/c", r#"{"type":"other"}"#).expect(400);
    change("DELETE", "exchanges/amq.topic", "").expect(403);
    change("PUT", "queues/jobs", "").expect(200);
    change("POST", "bindings", binding).expect(200);

    for (topic, key) in [("a%2Fb", "us.x"), ("a%2Fb", "eu.x"), ("$queue%2Fjobs", "")] {
        let body = json!({"message": key, "key": key}).to_string();
        let line = format!("POST /topics/{topic}");
        broker.http(&line, &body).expect(200);
    }
    assert_eq!(only(&broker, "queues")["ready"], 2);
    assert_eq!(Amqp::connect(&broker).get("jobs").unwrap().key, "eu.x");

    change("DELETE", "bindings?exchange=a%2Fb&queue=jobs&key=eu.*", "").expect(200);
    assert_eq!(get(&broker, "bindings")["total"], 0);
    change("DELETE", "queues/jobs", "").expect(200);
    change("DELETE", "exchanges/a%2Fb", "").expect(200);
    assert_eq!(get(&broker, "queues")["total"], 0);
    assert_eq!(each(&broker, "exchanges", "name"), BUILT_IN);
}
