//! Retained messages, set and read through every protocol but MQTT, whose tests are its own.

use serde_json::{Value, json};
use trefoil::{ErrorCode, Publish, Subscription};

use crate::amqp::client::{Amqp, Properties, text};
use crate::amqp::verbs::publish;
use crate::client_support::{code, connect, message, notice};
use crate::harness::{Console, Network, Server, eventually_eq};
use crate::hop::client::Hop;
use crate::mqtt::client::{Mqtt, Version};
use crate::web_api::stream::EventStream;

fn values(broker: &Server, filter: &str) -> Value {
    let page = broker
        .http(&format!("GET /retained/{filter}"), "")
        .expect(200);
    let all = page["messages"].as_array().unwrap().iter();
    Value::Object(
        all.map(|it| (it["topic"].as_str().unwrap().into(), it["message"].clone()))
            .collect(),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn every_protocol_sets_and_clears_one_and_publishes_it() {
    let network = Network::with_args(3, &["--hop", "0"]);
    network[0].http("POST /topics/by%2Fdurable", "").expect(201);
    let mut watcher = Mqtt::new(&network[0], Version::V5);
    watcher.subscribe("by/#", 0);
    let (native, _events) = connect(&network[1], "native").await;
    let port = network[1].port().to_string();
    let mut console = Console::start("publisher", &["console", "127.0.0.1", &port, "--retain"]);
    let (mut amqp, mut hop) = (Amqp::connect(&network[2]), Hop::named(&network[0], "hop"));
    amqp.select_confirms();
    let header = std::collections::BTreeMap::from([(":retain".into(), text(""))]);
    let retaining = Properties::default().with_headers(header.into());
    let ways = ["amqp", "console", "durable", "hop", "http", "native"];
    for (round, value) in [(1, "on"), (2, "")] {
        amqp.publish_with(publish("amq.topic", "by.amqp"), &retaining, value);
        assert_eq!(amqp.confirm(), (round, true));
        assert_eq!(
            console.ask(&format!("publish by/console {value}")),
            "success"
        );
        hop.write(format!(
            "(4:post6:by/hop(6:retain0:{}:{value}0:)0:)",
            value.len()
        ));
        hop.sync();
        match value {
            "" => network[2].http("DELETE /retained/by/http", ""),
            _ => network[2].http("PUT /retained/by%2Fhttp", r#"{"message":"on"}"#),
        }
        .expect(200);
        for topic in ["by/native", "by/durable"] {
            native
                .send_acked(&Publish::new(topic, value).retain())
                .await
                .unwrap();
        }
        let kept = ways
            .iter()
            .filter(|_| round == 1)
            .map(|it| (format!("by/{it}"), json!(value)));
        assert_eq!(values(&network[0], "by/%23"), Value::Object(kept.collect()));
        assert_eq!(ways.map(|_| watcher.text()), [value; 6]);
    }
}

#[test]
fn they_are_listed_in_pages() {
    let broker = Server::broker(&[]);
    assert_eq!(
        broker.http("GET /retained/%23", "").expect(200),
        json!({"messages": []})
    );
    let mut writer = Mqtt::new(&broker, Version::V3);
    let all = Vec::from_iter((0..1200).map(|number| format!("a/{number:04}")));
    for topic in all.iter().map(String::as_str).chain(["b"]) {
        let mut kept = crate::mqtt::client::message(topic, [0xff], 0);
        kept.retain = true;
        writer.fire(kept);
    }
    writer.ping();
    assert_eq!(values(&broker, "b"), json!({"b": [255]}));
    for limit in [500, 5000] {
        let (mut topics, mut after) = (Vec::new(), Some(String::new()));
        while let Some(query) = after {
            let page = broker
                .http(&format!("GET /retained/a/+?limit={limit}{query}"), "")
                .expect(200);
            let messages = page["messages"].as_array().unwrap();
            assert!(messages.len() <= limit);
            topics.extend(
                messages
                    .iter()
                    .map(|it| it["topic"].as_str().unwrap().to_owned()),
            );
            after = page["next"].as_str().map(|it| format!("&after={it}"));
        }
        assert_eq!(topics, all);
    }
    broker.http("DELETE /retained/a/%23", "").expect(400);
    broker
        .http("PUT /retained/_metrics", r#"{"message":"m"}"#)
        .expect(403);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_gets_them_first_and_then_every_change() {
    const LAST: u32 = 300;
    let network = Network::start(3);
    let (writer, _events) = connect(&network[0], "writer").await;
    let set = async |topic: &str, number: u32| {
        let text = number.to_string();
        writer
            .send_acked(&Publish::new(topic, &text).key("k").retain())
            .await
            .unwrap();
    };
    set("count", 0).await;
    let reading = async |at: usize| {
        let (client, mut events) = connect(&network[at % 3], "reader").await;
        client
            .subscribe(Subscription::new("count").retained())
            .await
            .unwrap();
        let number =
            |it: &trefoil::Message| str::from_utf8(it.data()).unwrap().parse::<u32>().unwrap();
        let first = message(&mut events).await;
        assert!(first.is_retained() && first.key() == b"k");
        let mut seen = number(&first);
        while seen < LAST {
            let next = message(&mut events).await;
            assert!(!next.is_retained() && number(&next) <= seen + 1);
            seen = number(&next);
        }
    };
    let writing = async {
        for number in 1..=LAST {
            set("count", number).await;
        }
    };
    tokio::join!(writing, reading(0), reading(1), reading(2));

    let mut stream = EventStream::open(&network[1], "/topics/count/events?retained=true");
    let first = json!({"topic": "count", "message": "300", "key": "k", "retained": true});
    assert_eq!(stream.message(), first);
    set("count", 301).await;
    let next = stream.message();
    assert_eq!(
        (&next["message"], &next["retained"]),
        (&json!("301"), &Value::Null)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_retained_is_refused_and_the_rest_keeps_its_order() {
    let mut network = Network::start(3);
    let (client, mut events) = connect(&network[0], "client").await;
    client.create("owned", "Owned").await.unwrap();
    let owned = Publish::new("owned", "m").retain();
    assert_eq!(code(client.send_acked(&owned).await), ErrorCode::BadRequest);
    let grouped = Subscription::new("a").retained().group("g");
    assert_eq!(code(client.subscribe(grouped).await), ErrorCode::BadRequest);
    client.subscribe("mixed/#").await.unwrap();
    for number in 0..200_u8 {
        let data = [number];
        let plain = Publish::new("mixed", &data).undeclared();
        client
            .send(&if number % 5 < 2 {
                plain.retain()
            } else {
                plain
            })
            .await
            .unwrap();
    }
    for number in 0..200 {
        assert_eq!(message(&mut events).await.data(), [number]);
    }
    assert_eq!(values(&network[1], "%23"), json!({"mixed": [196]}));

    (1..3).for_each(|at| network[at].kill());
    eventually_eq(|| network[0].http("GET /retained/mixed", "").status, 503);
    let (client, mut events) = connect(&network[0], "late").await;
    let refused = client
        .send_acked(&Publish::new("mixed", "m").retain())
        .await;
    assert_eq!(code(refused), ErrorCode::Unavailable);
    client
        .subscribe(Subscription::new("mixed").retained())
        .await
        .unwrap();
    assert_eq!(notice(&mut events).await.kind, trefoil::NoticeKind::Missed);
}
