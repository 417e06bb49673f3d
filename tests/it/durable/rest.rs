//! The REST API's topics, messages and groups.

use std::collections::BTreeSet;
use std::thread;

use serde_json::{Value, json};
use trefoil_proto::bus::{CommandType, MemoryLimits};

use crate::harness::{Network, Server, eventually, eventually_eq, wire};

/// The `message` or another field of each message of a page.
fn each(page: &Value, field: &str) -> Vec<Value> {
    let messages = page["messages"].as_array().expect("messages");
    messages.iter().map(|it| it[field].clone()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().expect("text")
}

fn get(broker: &Server, path: &str) -> Value {
    broker.http(&format!("GET {path}"), "").expect(200)
}

fn post(broker: &Server, path: &str, body: Value) -> Value {
    let answer = broker.http(&format!("POST {path}"), &body.to_string());
    answer.expect(200)
}

fn numbered(count: usize) -> Value {
    let messages = (0..count).map(|n| json!({"message": n.to_string()}));
    messages.collect()
}

#[test]
fn a_topic_is_created_written_read_and_deleted() {
    let broker = Server::broker(&[]);
    let ok = json!({"ok": true});
    assert_eq!(broker.http("POST /topics/a%2Fb", "").expect(201), ok);
    for same in ["{}", "\u{feff} {\"partitions\":3,\"retention\":\"30d\"}\n"] {
        assert_eq!(broker.http("POST /topics/a%2Fb/", same).expect(200), ok);
    }
    let other = broker.http("POST /topics/a%2Fb", r#"{"partitions":1}"#);
    assert_eq!(other.expect(409)["ok"], false);
    assert_eq!(get(&broker, "/topics/"), json!(["a/b"]));
    let listed = &get(&broker, "/topics?detail=true")[0];
    assert_eq!(listed["partitions"], 3);
    assert_eq!(listed["retention"], "30d");

    let path = "/topics/a%2Fb";
    let first = json!({"message": "hi", "key": "k", "retryCount": 2, "headers": {"h": [255]}});
    let partition = post(&broker, path, first)["partition"].clone();
    assert_eq!(
        post(&broker, path, json!({"message": [0, 255], "key": "k"})),
        json!({"ok": true, "partition": partition, "offset": 1})
    );
    let page = get(&broker, "/topics/a%2Fb?limit=100&offset=0");
    assert_eq!(each(&page, "message"), [json!("hi"), json!([0, 255])]);
    assert_eq!(each(&page, "key"), ["k", "k"]);
    assert_eq!(each(&page, "headers"), [json!({"h": [255]}), Value::Null]);
    let since = format!("{path}?since={}", page["messages"][1]["timestamp"]);
    assert_eq!(each(&get(&broker, &since), "offset"), [1]);
    let details = get(&broker, "/topics/a%2Fb/details");
    let at = partition.as_u64().unwrap() as usize;
    assert_eq!(details["partitions"][at]["latest"], 2);

    let onward = format!("{path}?wait=25s&offset={}", text(&page["next"]));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| get(&broker, &onward));
        let late = broker.http("POST /topics/a%2Fb?acks=leader", r#"{"message":"late"}"#);
        assert_eq!(late.expect(202)["offset"], Value::Null);
        assert_eq!(each(&waiting.join().unwrap(), "message"), ["late"]);
    });

    let bad_batch = r#"[{"message":"good"},{"message":[256]}]"#;
    let refused = broker.http("POST /topics/a%2Fb", bad_batch).expect(400);
    assert!(text(&refused["error"]).starts_with("[1].message"));
    assert_eq!(each(&get(&broker, path), "offset").len(), 3);

    assert_eq!(broker.http("DELETE /topics/a%2Fb", "").expect(200), ok);
    broker.http("DELETE /topics/a%2Fb", "").expect(404);
    broker.http("POST /topics/a%2Fb", "").expect(201);
    broker.http(&format!("GET {onward}"), "").expect(400);
}

#[test]
fn pages_come_in_the_order_of_time_and_skip_nothing() {
    let broker = Server::broker(&[]);
    broker.http("POST /topics/t", "").expect(201);
    // The oldest messages are all in one partition.
    for n in 0..30 {
        let key = if n < 12 { 0 } else { n }.to_string();
        let message = json!({"message": n.to_string(), "key": key});
        post(&broker, "/topics/t", message);
    }
    let (mut offset, mut read) = ("0".to_owned(), Vec::new());
    for count in [7, 7, 7, 7, 2, 0] {
        let page = get(&broker, &format!("/topics/t?limit=7&offset={offset}"));
        assert_eq!(each(&page, "message").len(), count);
        read.extend(each(&page, "message"));
        offset = text(&page["next"]).to_owned();
    }
    assert_eq!(read, (0..30).map(|n| n.to_string()).collect::<Vec<_>>());

    let results = post(&broker, "/topics/t", numbered(8))["results"].clone();
    for (n, result) in results.as_array().unwrap().iter().enumerate() {
        let (partition, offset) = (&result["partition"], &result["offset"]);
        let path = format!("/topics/t?partition={partition}&offset={offset}&limit=1");
        assert_eq!(each(&get(&broker, &path), "message"), [n.to_string()]);
    }
}

#[test]
fn any_broker_gives_a_repeat_its_first_answer_and_a_minority_refuses_writes() {
    let mut network = Network::start(3);
    network[0].http("POST /topics/t", "").expect(201);
    for (key, body) in [("one", json!({"message": "x"})), ("many", numbered(7))] {
        let headers = [("Idempotency-Key", key)];
        let send = |at: usize| network[at].http_with("POST /topics/t", &headers, &body.to_string());
        let first = send(1).expect(200);
        for at in [2, 0, 1] {
            assert_eq!(send(at).expect(200), first);
        }
    }
    let joined = post(&network[0], "/subscriptions/t?group=g", json!({}));
    let consumer = text(&joined["consumer"]);
    let page = get(&network[1], &format!("/topics/t?consumer={consumer}"));
    assert_eq!(each(&page, "offset").len(), 8);
    let next = text(&page["next"]);
    let commit = format!("PUT /topics/t/commit?offset={next}&consumer={consumer}");
    network[2].http(&commit, "").expect(200);

    network[1].kill();
    network[2].kill();
    let refused = network[0].http("POST /topics/t", r#"{"message":"x","retryCount":0}"#);
    assert_eq!(refused.expect(503)["ok"], false);
}

#[test]
fn a_group_goes_on_from_its_commits_and_fences_who_has_left() {
    let broker = Server::broker(&[]);
    let put = |query: &str| broker.http(&format!("PUT /topics/t/commit?{query}"), "");
    let join =
        || text(&post(&broker, "/subscriptions/t?group=g", json!({}))["consumer"]).to_owned();
    let read = |query: &str| get(&broker, &format!("/topics/t?{query}"));
    broker.http("POST /topics/t", "").expect(201);
    post(&broker, "/topics/t", numbered(9));

    let first = join();
    let head = broker.http(&format!("HEAD /topics/t?consumer={first}"), "");
    assert_eq!(head.expect(200), Value::Null);
    let page = read(&format!("consumer={first}&limit=4"));
    let (next, rest) = (text(&page["next"]), read(&format!("consumer={first}")));
    let all = [each(&page, "message"), each(&rest, "message")].concat();
    let distinct: BTreeSet<_> = all.iter().map(text).collect();
    assert_eq!((all.len(), distinct.len()), (9, 9));
    // A member that has lost an answer asks again from its last `next`.
    assert_eq!(read(&format!("consumer={first}&offset={next}")), rest);
    put(&format!("offset={next}&consumer={first}")).expect(200);
    let outsider = put("offset=0&partition=1&group=g").expect(409);
    assert_eq!(outsider["refused"], json!([1]));
    let group = &get(&broker, "/topics/t/groups")[0];
    assert_eq!(group["lag"], 5);
    assert_eq!(group["members"][0]["partitions"], json!([0, 1, 2]));

    let leave = format!("DELETE /subscriptions/t?consumer={first}");
    broker.http(&leave, "").expect(200);
    put(&format!("offset={next}&consumer={first}")).expect(409);
    let gone = broker.http(&format!("GET /topics/t?consumer={first}"), "");
    assert_eq!(gone.status, 404);
    assert_eq!(read("group=g"), rest);
    assert_eq!(read(&format!("consumer={}", join())), rest);

    assert_eq!(each(&read("group=default"), "offset").len(), 9);
    put("offset=2").expect(400);
    put("offset=2&partition=0").expect(200);
    assert_eq!(each(&read("group=default&partition=0"), "offset"), [2]);
    broker.http("DELETE /topics/t/groups/g", "").expect(409);
    let deleted = broker.http("DELETE /topics/t/groups/default", "");
    assert_eq!(deleted.status, 200);
}

#[test]
fn a_work_queue_gives_again_what_is_retried() {
    let broker = Server::broker(&[]);
    let settings = r#"{"partitions":1}"#;
    broker.http("POST /topics/t", settings).expect(201);
    post(&broker, "/topics/t", numbered(2));
    let queue = json!({"queue": {"ackTimeout": "10m", "maxTries": 5}});
    let joined = post(&broker, "/subscriptions/t", queue);
    let member = format!("consumer={}", text(&joined["consumer"]));
    let read = || get(&broker, &format!("/topics/t?wait=25s&{member}"));
    let ack = |body: Value| broker.http(&format!("PUT /topics/t/ack?{member}"), &body.to_string());

    let jobs = read()["messages"].clone();
    ack(json!({"done": [jobs[0]], "retry": [jobs[1]]})).expect(200);
    let again = read();
    assert_eq!(each(&again, "message"), ["1"]);
    assert_eq!(each(&again, "tries"), [2]);
    ack(json!({"done": again["messages"]})).expect(200);
    assert_eq!(get(&broker, "/topics/t/groups")[0]["lag"], 0);
}

#[test]
fn a_work_queue_gives_delayed_messages_by_their_time() {
    let broker = Server::broker(&[]);
    broker
        .http("POST /topics/t", r#"{"partitions":1}"#)
        .expect(201);
    let started = std::time::Instant::now();
    for (message, delay) in [
        ("never", "1d"),
        ("late", "1.5s"),
        ("soon", "700ms"),
        ("now", "0s"),
    ] {
        post(
            &broker,
            "/topics/t",
            json!({"message": message, "delay": delay}),
        );
    }
    let joined = post(&broker, "/subscriptions/t", json!({"queue": {}}));
    let path = format!(
        "/topics/t?wait=25s&limit=1&consumer={}",
        text(&joined["consumer"])
    );
    for message in ["now", "soon", "late"] {
        assert_eq!(each(&get(&broker, &path), "message"), [message]);
    }
    assert!(started.elapsed().as_millis() >= 1500);
    for wrong in ["soon", "-1s", "4000d"] {
        let body = json!({"message": "x", "delay": wrong}).to_string();
        let refusal = broker.http("POST /topics/t", &body).expect(400);
        assert!(
            text(&refusal["error"]).contains("a delay is a duration"),
            "{refusal}"
        );
    }
}

#[test]
fn what_retention_has_removed_is_reported_as_a_gap() {
    let broker = Server::broker(&[]);
    let settings = r#"{"partitions":1,"retention":"100ms"}"#;
    broker.http("POST /topics/t", settings).expect(201);
    post(&broker, "/topics/t", numbered(3));
    eventually_eq(
        || get(&broker, "/topics/t?offset=1")["gaps"].clone(),
        json!([{"partition": 0, "asked": 1, "earliest": 3, "latest": 3}]),
    );
    assert_eq!(get(&broker, "/topics/t")["gaps"], Value::Null);
}

#[test]
fn open_live_topics_and_memory_topics_take_posts_and_owned_ones_do_not() {
    let network = Network::start(2);
    let (broker, mut client) = (&network[0], network[1].client("al"));
    let hi = r#"{"message":"hi"}"#;
    broker.http("POST /topics/open", hi).expect(404);
    client.on(CommandType::PubTopics, &["open"]).unwrap();
    client.sub("open").unwrap();
    for _ in 0..2 {
        let answer = broker.http_with("POST /topics/open", &[("Idempotency-Key", "k")], hi);
        assert_eq!(answer.expect(200), json!({"ok": true}));
    }
    post(broker, "/topics/open", numbered(1500));
    assert_eq!(client.text(), "hi");
    (0..1500).for_each(|n| assert_eq!(client.text(), n.to_string()));
    broker.http("GET /topics/open", "").expect(409);
    broker.http("POST /topics/open", "").expect(409);

    client.create("owned", "").unwrap();
    broker.http("POST /topics/owned", hi).expect(403);

    let mut declare = wire::command(CommandType::PubTopics, [wire::topic("m")]);
    declare.memory = Some(MemoryLimits {
        retention_ms: 600_000,
        max_bytes: 0,
    });
    client.command(declare).unwrap();
    assert_eq!(broker.http("POST /topics/m", hi).expect(200)["offset"], 0);
    eventually("the message can be read", || {
        each(&get(broker, "/topics/m"), "message") == ["hi"]
    });
}
