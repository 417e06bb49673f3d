//! Topics that capture others, and reading one key or one stretch of time.

use serde_json::{Value, json};
use trefoil::{DurableSettings, Fetch, Start};

use super::format_1::{get, read};
use crate::amqp::client::Amqp;
use crate::client_support::connect;
use crate::harness::{Network, Server, eventually_eq};
use crate::mqtt::client::{Mqtt, Version};
use crate::web_api::stream::EventStream;

fn post(broker: &Server, topic: &str, body: Value) -> u16 {
    broker
        .http(&format!("POST /topics/{topic}"), &body.to_string())
        .status
}

#[test]
fn a_capture_has_what_every_protocol_was_told_is_stored_and_outlasts_a_restart() {
    let mut network = Network::start(3);
    let settings = json!({"capture": ["plant/#", "plant/+/heat"], "partitions": 1});
    assert_eq!(post(&network[0], "archive", settings.clone()), 201);
    assert_eq!(post(&network[1], "archive", settings), 200);
    assert_eq!(post(&network[1], "archive", json!({"partitions": 1})), 409);
    assert_eq!(post(&network[0], "plant%2Flog", json!({})), 201);
    let mut events = EventStream::open(&network[2], "/topics/archive/events");

    let mut sensor = Mqtt::new(&network[1], Version::V5);
    assert_eq!(sensor.publish("plant/oven/heat", "mqtt", 1), 0);
    sensor.publish("office/heat", "not matched", 1);
    let mut writer = Amqp::connect(&network[2]);
    writer.select_confirms();
    writer.publish("amq.topic", "plant.pump", "amqp");
    writer.await_confirms(1);
    assert_eq!(
        post(
            &network[0],
            "plant%2Fundeclared",
            json!({"message": "http", "key": "own"})
        ),
        200
    );
    assert_eq!(
        post(&network[0], "plant%2Flog", json!({"message": "durable"})),
        200
    );
    assert_eq!(
        post(&network[0], "office%2Fundeclared", json!({"message": "m"})),
        404
    );
    assert_eq!(events.message()["topic"], "plant/oven/heat");

    let mut expected = vec![
        json!(["plant/oven/heat", "plant/oven/heat", "mqtt"]),
        json!(["plant/pump", "plant.pump", "amqp"]),
        json!(["plant/undeclared", "own", "http"]),
        json!(["plant/log", "plant/log", "durable"]),
    ];
    let kept = |broker: &Server| read(broker, "/archive", &["topic", "key", "message"]);
    assert_eq!(kept(&network[2]), json!(expected));
    assert_eq!(
        get(&network[0], "/archive")["messages"][3]["headers"],
        Value::Null
    );
    network.restart(1);
    eventually_eq(
        || post(&network[1], "plant%2Flater", json!({"message": "again"})),
        200,
    );
    expected.push(json!(["plant/later", "plant/later", "again"]));
    assert_eq!(kept(&network[0]), json!(expected));
}

#[test]
fn a_compacted_capture_has_each_topics_last_value_and_can_be_altered_and_ended() {
    let broker = Server::broker(&[]);
    assert_eq!(
        post(
            &broker,
            "last",
            json!({"capture": ["a/#"], "compact": true})
        ),
        201
    );
    assert_eq!(post(&broker, "all", json!({"capture": ["#"]})), 201);
    let mut sensor = Mqtt::new(&broker, Version::V5);
    let alter = |body: Value| broker.http("PATCH /topics/last", &body.to_string());
    for (topic, value) in [("a/x", "1"), ("a/x", "2"), ("b/x", "missed")] {
        sensor.publish(topic, value, 1);
    }
    assert_eq!(
        alter(json!({"capture": ["b/#"]})).expect(200)["topic"]["capture"],
        json!(["b/#"])
    );
    alter(json!({"partitions": 4})).expect(200);
    ["a/x", "b/x"]
        .iter()
        .for_each(|topic| _ = sensor.publish(topic, "3", 1));
    alter(json!({"capture": ["b/#/c"]})).expect(400);
    alter(json!({"capture": []})).expect(200);
    sensor.publish("b/x", "4", 1);
    for (key, value) in [("a%2Fx", "2"), ("b%2Fx", "3")] {
        assert_eq!(get(&broker, &format!("/last/keys/{key}"))["message"], value);
    }
    assert_eq!(
        read(&broker, "/all", &[]).as_array().unwrap().len(),
        6,
        "copies are not captured"
    );

    broker.http("DELETE /topics/all", "").expect(200);
    assert_eq!(post(&broker, "all", json!({})), 201);
    sensor.publish("b/x", "5", 1);
    assert_eq!(read(&broker, "/all", &[]), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_gives_one_keys_messages_between_two_times_however_much_lies_between() {
    let broker = Server::broker(&[]);
    let (client, _) = connect(&broker, "c").await;
    client
        .create_capture("t", DurableSettings::default(), ["s/#"])
        .await
        .unwrap();
    // These two keys share a partition.
    let (wanted, noise) = (
        "s/1",
        Value::from_iter((0..9000).map(|_| json!({"key": "s/5", "message": "noise"}))),
    );
    for number in 0..5 {
        assert_eq!(
            post(&broker, "s%2F1", json!({"message": number.to_string()})),
            200
        );
        (0..2).for_each(|_| assert_eq!(post(&broker, "t", noise.clone()), 200));
    }
    let page = get(&broker, "/t?key=s/1");
    assert_eq!(
        page["next"].as_str().unwrap().matches('_').count(),
        1,
        "one partition is read"
    );
    let time = |index: usize| page["messages"][index]["timestamp"].as_i64().unwrap();
    let between = format!("/t?key=s/1&since={}&until={}", time(1), time(4));
    assert_eq!(
        read(&broker, &between, &["message"]),
        json!([["1"], ["2"], ["3"]])
    );
    let next = get(&broker, &format!("{between}&limit=2"))["next"]
        .as_str()
        .unwrap()
        .to_owned();
    let rest = format!("/t?key=s/1&offset={next}&until={}&wait=30s", time(4));
    assert_eq!(read(&broker, &rest, &["message"]), json!([["3"]]));
    assert_eq!(
        read(&broker, &format!("/t?until={}", time(0) + 1), &["message"]),
        json!([["0"]])
    );

    let fetch = Fetch::start(Start::Oldest).key(wanted);
    let page = client.fetch("t", fetch).await.unwrap();
    assert!(
        page.records
            .iter()
            .map(|it| it.topic())
            .eq([Some(wanted); 5])
    );
    let mut events = EventStream::open(&broker, "/topics/t/events?key=s/1");
    assert_eq!(
        [
            post(&broker, "t", noise),
            post(&broker, "s%2F1", json!({"message": "5"}))
        ],
        [200; 2]
    );
    assert_eq!(events.message()["message"], "5");
}

#[test]
fn a_post_that_is_repeated_under_its_key_is_copied_once_at_any_broker() {
    let network = Network::start(3);
    assert_eq!(post(&network[0], "orders", json!({})), 201);
    assert_eq!(
        post(&network[0], "archive", json!({"capture": ["orders"]})),
        201
    );
    for key in ["first", "second"] {
        for broker in &network.brokers {
            let body = r#"[{"message":"m"},{"message":"m"}]"#;
            broker
                .http_with("POST /topics/orders", &[("Idempotency-Key", key)], body)
                .expect(200);
        }
    }
    assert_eq!(
        read(&network[1], "/archive", &["message"]),
        json!(vec![["m"]; 4])
    );
}

#[test]
fn one_connections_keyless_publishes_stay_in_one_partition() {
    let network = Network::start(1);
    assert_eq!(post(&network[0], "readings", json!({"partitions": 5})), 201);
    let mut sensor = Mqtt::new(&network[0], Version::V5);
    for number in 0..20 {
        assert_eq!(sensor.publish("readings", number.to_string(), 1), 0);
    }
    let offsets = Vec::from_iter((0..20).map(|offset| [offset]));
    assert_eq!(read(&network[0], "/readings", &["offset"]), json!(offsets));
}
