//! Compacted topics: their keys through each interface, and their cleaning.

use std::collections::BTreeMap;
use std::thread;

use serde_json::{Value, json};
use trefoil::{Condition, ConsumerOptions, DurableSettings, ErrorCode, NewRecord, WorkQueue};

use super::format_1::{get, read};
use super::library::until;
use crate::client_support::{connect, soon};
use crate::harness::http::Answer;
use crate::harness::{Network, Server, eventually, eventually_eq};
use crate::web_api::stream::EventStream;

fn create(broker: &Server, partitions: u32) {
    let settings = json!({"compact": true, "partitions": partitions});
    broker
        .http("POST /topics/t", &settings.to_string())
        .expect(201);
}

fn put(broker: &Server, key: &str, value: &str, condition: &[(&str, &str)]) -> Answer {
    let body = json!({ "message": value }).to_string();
    broker.http_with(&format!("PUT /topics/t/keys/{key}"), condition, &body)
}

/// A key's value and its ETag.
fn look(broker: &Server, key: &str) -> Option<(String, String)> {
    let answer = broker.http(&format!("GET /topics/t/keys/{key}"), "");
    let tag = answer.header("etag").map(str::to_owned);
    if answer.status == 404 {
        return None;
    }
    Some((answer.expect(200)["message"].as_str()?.to_owned(), tag?))
}

fn change(stream: &mut EventStream) -> (Value, Value) {
    let event = stream.message();
    (event["key"].clone(), event["message"].clone())
}

#[test]
fn a_key_is_put_got_and_deleted_at_any_broker_and_conditions_hold() {
    let network = Network::start(3);
    create(&network[0], 3);
    assert_eq!(
        get(&network[1], "/t/details")["topic"]["retention"],
        "forever"
    );
    let absent = [("If-None-Match", "*")];
    put(&network[0], "a%2Fb", "x", &[("If-Match", "*")]).expect(412);
    let first = put(&network[0], "a%2Fb", "one", &absent);
    let tag = first.header("etag").unwrap().to_owned();
    assert_eq!(tag, format!("\"{}\"", first.expect(200)["offset"]));
    assert_eq!(
        look(&network[1], "a%2Fb"),
        Some(("one".into(), tag.clone()))
    );
    assert_eq!(
        get(&network[2], "/t/keys/a%2Fb"),
        get(&network[2], "/t")["messages"][0]
    );

    put(&network[1], "a%2Fb", "x", &absent).expect(412);
    put(&network[2], "a%2Fb", "", &[("If-Match", &tag)]).expect(200);
    put(&network[0], "a%2Fb", "x", &[("If-Match", &tag)]).expect(412);
    assert_eq!(
        look(&network[0], "a%2Fb").unwrap().0,
        "",
        "empty is a value"
    );
    let delete = |condition| network[1].http_with("DELETE /topics/t/keys/a%2Fb", condition, "");
    let stale = [("If-Match", &*tag)];
    delete(&stale).expect(412);
    delete(&[]).expect(200);
    assert_eq!(look(&network[2], "a%2Fb"), None);
    put(&network[0], "a%2Fb", "again", &absent).expect(200);
    let all = json!([["one"], [""], [null], ["again"]]);
    assert_eq!(read(&network[0], "/t", &["message"]), all);
}

#[test]
fn a_request_that_cannot_be_kept_names_its_fault_and_writes_nothing() {
    let broker = Server::broker(&[]);
    create(&broker, 1);
    broker.http("POST /topics/plain", "").expect(201);
    let (key, body) = ("PUT /topics/t/keys/k", r#"{"message":"m"}"#);
    for (line, header, body, status, cause) in [
        (key, ("If-Match", "\"1\", \"2\""), body, 400, "one ETag"),
        (key, ("If-None-Match", "\"1\""), body, 400, "one condition"),
        (
            key,
            ("Accept", "*/*"),
            r#"{"message":"m","key":"other"}"#,
            400,
            "path",
        ),
        (key, ("Accept", "*/*"), "{}", 400, "message"),
        (
            "PUT /topics/t/keys/k?acks=leader",
            ("If-Match", "*"),
            body,
            400,
            "quorum",
        ),
        (
            "PUT /topics/plain/keys/k",
            ("Accept", "*/*"),
            body,
            409,
            "not compacted",
        ),
        (
            "GET /topics/plain/events?offset=present",
            ("Accept", "*/*"),
            "",
            409,
            "not compacted",
        ),
        (
            "GET /topics/none/keys/k",
            ("Accept", "*/*"),
            "",
            404,
            "does not exist",
        ),
    ] {
        let error = broker.http_with(line, &[header], body).expect(status)["error"].to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
    assert_eq!(read(&broker, "/t", &[]), json!([]));
}

#[test]
fn null_and_empty_stay_apart_and_a_writers_time_is_kept() {
    let broker = Server::broker(&[]);
    create(&broker, 1);
    let all = json!([
        {"message": null, "key": "", "headers": {"a": null, "b": ""}, "created": -5},
        {"message": "", "key": null, "headers": null, "created": null},
    ]);
    broker.http("POST /topics/t", &all.to_string()).expect(200);
    let expected = json!([[null, "", {"a": null, "b": ""}, -5], ["", null, null, null]]);
    assert_eq!(
        read(&broker, "/t", &["message", "key", "headers", "created"]),
        expected
    );
}

#[test]
fn racing_increments_are_each_counted_once_while_the_topic_grows() {
    let network = Network::start(3);
    create(&network[0], 1);
    put(&network[0], "n", "0", &[]).expect(200);
    let raise = |broker| loop {
        let (count, tag) = look(broker, "n").unwrap();
        let next = (count.parse::<u32>().unwrap() + 1).to_string();
        match put(broker, "n", &next, &[("If-Match", &tag)]) {
            answer if answer.status == 412 => {}
            answer => return answer.expect(200),
        }
    };
    thread::scope(|scope| {
        for broker in &network.brokers {
            scope.spawn(|| (0..30).for_each(|_| drop(raise(broker))));
        }
        for partitions in [2, 3] {
            (0..10).for_each(|_| drop(put(&network[1], "other", "x", &[]).expect(200)));
            let growth = json!({ "partitions": partitions }).to_string();
            network[2].http("PATCH /topics/t", &growth).expect(200);
        }
    });
    assert_eq!(look(&network[1], "n").unwrap().0, "90");
}

#[test]
fn a_key_that_a_growth_has_moved_has_its_last_value_and_is_watched_once() {
    let broker = Server::broker(&[]);
    create(&broker, 1);
    let post = |keys: std::ops::Range<u32>, value: Value| {
        let all =
            Value::from_iter(keys.map(|key| json!({"key": key.to_string(), "message": value})));
        broker.http("POST /topics/t", &all.to_string()).expect(200);
    };
    post(0..30, "old".into());
    broker
        .http("PATCH /topics/t", r#"{"partitions":4}"#)
        .expect(200);
    post(10..20, "new".into());
    post(20..30, Value::Null);
    let expected = |key: usize| ["old", "new"].get(key / 10).map(|it| it.to_string());
    for key in 0..30 {
        assert_eq!(
            look(&broker, &key.to_string()).map(|it| it.0),
            expected(key),
            "{key}"
        );
    }
    let mut watch = EventStream::open(&broker, "/topics/t/events?offset=present");
    let present = BTreeMap::from_iter((0..20).map(|_| change(&mut watch)).map(|(key, value)| {
        (
            key.as_str().unwrap().parse().unwrap(),
            value.as_str().map(String::from),
        )
    }));
    assert_eq!(present, (0..20).map(|key| (key, expected(key))).collect());
    post(3..4, Value::Null);
    assert_eq!(change(&mut watch), (json!("3"), Value::Null));
}

#[test]
fn a_watch_that_resumes_hears_of_what_was_deleted_meanwhile() {
    let broker = Server::broker(&[]);
    create(&broker, 1);
    for (key, value) in [("a", "1"), ("a", "2"), ("b", "1")] {
        put(&broker, key, value, &[]).expect(200);
    }
    let path = "/topics/t/events?offset=present";
    let mut watch = EventStream::open(&broker, path);
    assert_eq!(change(&mut watch), (json!("a"), json!("2")));
    broker.http("DELETE /topics/t/keys/a", "").expect(200);
    let mut watch = EventStream::resume(&broker, path, watch.last_id);
    assert_eq!(change(&mut watch), (json!("b"), json!("1")));
    assert_eq!(change(&mut watch), (json!("a"), Value::Null));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_library_has_keys_and_its_watch_outlives_its_broker() {
    let mut network = Network::start(3);
    let ((writer, _), (watcher, _)) = (
        connect(&network[0], "writer").await,
        connect(&network[1], "watcher").await,
    );
    let settings = DurableSettings::default().partitions(1).compact(true);
    soon(writer.create_durable("t", settings)).await.unwrap();
    let keys = writer.keys("t");
    let first = keys
        .put_if("a", "1", Condition::Absent)
        .await
        .unwrap()
        .offset
        .unwrap();
    let second = NewRecord::new("2").header("h", "v").created(7);
    keys.put_if("a", second, Condition::Offset(first))
        .await
        .unwrap();
    let refusal = keys
        .delete_if("a", Condition::Offset(first))
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::ConditionFailed));
    let record = watcher.keys("t").get("a").await.unwrap().unwrap();
    assert_eq!(
        (record.data(), record.header("h"), record.created()),
        (&b"2"[..], Some(&b"v"[..]), Some(7))
    );

    let mut watch = watcher.keys("t").watch().await.unwrap();
    assert_eq!(soon(watch.next()).await.unwrap().data(), b"2");
    network[1].kill();
    until(async || keys.delete("a").await.is_ok()).await;
    assert!(soon(watch.next()).await.unwrap().is_null());
    assert!(keys.get("a").await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn superseded_records_are_cleaned_away_and_no_reader_takes_the_holes_for_losses() {
    let mut broker = Server::broker(&[]);
    create(&broker, 1);
    let (client, _) = connect(&broker, "c").await;
    let (producer, ballast) = (client.producer("t").await.unwrap(), vec![b'.'; 100_000]);
    for number in 0..250 {
        producer
            .send(NewRecord::new(&ballast).key("ballast"))
            .await
            .unwrap();
        if number % 50 == 0 {
            producer
                .send(NewRecord::new("kept").key(&number.to_string()))
                .await
                .unwrap();
        }
    }
    producer.close().await.unwrap();
    let log = || get(&broker, "/t/details")["partitions"][0].clone();
    eventually("the log is cleaned", || {
        log()["bytes"].as_u64() < Some(9_000_000)
    });
    let kept = Vec::from_iter(
        read(&broker, "/t?limit=1000", &["offset"])
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[0].as_u64().unwrap()),
    );
    assert!(
        kept.starts_with(&[1, 52, 103, 154]) && kept.ends_with(&[254]),
        "{kept:?}"
    );
    assert_eq!(
        (&log()["earliest"], &get(&broker, "/t")["gaps"]),
        (&json!(0), &Value::Null)
    );

    let alone = ConsumerOptions::new("t");
    for options in [
        alone.clone(),
        alone.clone().group("g"),
        alone.group("q").queue(WorkQueue::default()),
    ] {
        let mut consumer = client.consumer(options).await.unwrap();
        for &offset in &kept {
            let record = soon(consumer.next()).await.unwrap();
            assert_eq!(record.offset(), offset);
            if consumer.is_queue() {
                consumer.done(&record).unwrap();
            }
        }
        consumer.close().await.unwrap();
    }
    let lags = || super::format_1::columns(&get(&broker, "/t/groups"), &["lag"]);
    eventually_eq(lags, json!([[0], [0]]));
    broker.restart();
    assert_eq!(
        look(&broker, "100"),
        Some(("kept".into(), "\"103\"".into()))
    );
}
