//! The table of topics: pages, searches and the counters for rates.

use serde_json::json;
use trefoil_proto::bus::{CommandType, Topic};

use super::{each, get, only};
use crate::harness::{Network, Server, eventually_eq, wire};

#[test]
fn a_hundred_thousand_topics_are_paged_and_searched() {
    let broker = Server::broker(&[]);
    let mut owners = Vec::new();
    for owner in 0..10 {
        let mut client = broker.client(&format!("Owner {owner}"));
        for thousand in 0..10 {
            let topics = (0..1000).map(|unit| Topic {
                id: format!("t/{unit:03}{thousand}{owner}"),
                name: format!("Été {thousand}"),
                ..Topic::default()
            });
            let create = wire::command(CommandType::CreateTopics, topics);
            client.command(create).unwrap();
        }
        owners.push(client);
    }
    let ids = |query: &str| each(&broker, &format!("topics?{query}"), "id");
    assert_eq!(ids("").len(), 50);
    assert_eq!(ids("offset=54321&limit=2"), ["t/54321", "t/54322"]);
    assert_eq!(ids("reverse=true&offset=1&limit=1"), ["t/99998"]);
    assert_eq!(ids("offset=99999"), ["t/99999"]);
    assert_eq!(ids("search=T%2F1234&offset=8"), ["t/12348", "t/12349"]);
    for (search, matched) in [("owner+3", 10_000), ("%C3%A9T%C3%89+7", 10_000), ("x", 0)] {
        let page = get(&broker, &format!("topics?search={search}"));
        assert_eq!([&page["total"], &page["matched"]], [100_000, matched]);
    }
    assert_eq!(
        only(&broker, "topics?id=t%2F00012"),
        json!({"id": "t/00012", "name": "Été 1", "storage": "live", "publisher": "Owner 2",
            "subscribers": 0, "messages": 0,
            "may": {"read": true, "publish": false, "change": false}})
    );
    assert_eq!(get(&broker, "overview")["metrics"]["fanin.mean"], 1.0);
}

#[test]
fn every_broker_counts_a_topics_messages_wherever_they_are_published() {
    let network = Network::start(3);
    let mut alice = network[0].client("alice");
    alice.create("live", "live").unwrap();
    network[1].http("POST /topics/durable", "").expect(201);
    let memory = "PUT /console/api/memory-topics/memory";
    network[1].http(memory, r#"{"retention":"1h"}"#).expect(200);
    network[0].http(memory, "").expect(409);
    for storage in ["durable", "live", "memory"] {
        let path = format!("topics?storage={storage}");
        eventually_eq(|| each(&network[2], &path, "id"), [storage]);
    }
    let counts = |at: usize| each(&network[at], "topics", "messages");
    eventually_eq(|| counts(2), [0, 0, 0]);

    // Nobody subscribes, so no message reaches the third broker.
    (0..3).for_each(|_| alice.fire("live", "x"));
    let post = |line, body| network[0].http(line, body).expect(200);
    post(
        "POST /topics/durable",
        r#"[{"message":"a"},{"message":"b"}]"#,
    );
    post("POST /topics/memory", r#"{"message":"a"}"#);
    eventually_eq(|| counts(2), [2, 3, 1]);

    // A subscription makes the router forget its route, and its copies are no new messages.
    let mut bob = network[1].client("bob");
    bob.sub("live").unwrap();
    alice.publish("live", "x").unwrap();
    bob.message();
    for at in 0..3 {
        eventually_eq(|| counts(at), [2, 4, 1]);
    }
}

#[test]
fn stored_topics_come_with_their_leaders_and_lag() {
    let broker = Server::broker(&[]);
    let orders = |body| broker.http("POST /topics/orders", body);
    orders(r#"{"partitions":1}"#).expect(201);
    orders(r#"[{"message":"a"},{"message":"b"},{"message":"c"}]"#).expect(200);
    let commit = "PUT /topics/orders/commit?group=billing&offset=1";
    broker.http(commit, "").expect(200);
    broker.http("PUT /console/api/queues/q", "").expect(200);
    let mut alice = broker.client("alice");
    alice.create("live", "live").unwrap();

    let stored = only(&broker, "stored");
    assert_eq!(stored["topic"]["id"], "orders");
    assert_eq!(stored["partitions"][0]["leader"], broker.address());
    assert_eq!(stored["groups"][0]["name"], "billing");
    assert_eq!(stored["groups"][0]["lag"], 2);
    assert!(stored["error"].is_null());
}

#[test]
fn a_wrong_query_is_told_why() {
    let broker = Server::broker(&[]);
    for (path, cause) in [
        ("topics?limit=0", "limit"),
        ("topics?limit=1001", "limit"),
        ("topics?offset=-1", "offset"),
        ("topics?storage=tape", "storage"),
        ("topics?reverse=1", "reverse"),
        ("tree?open=plant", "slash"),
        ("clients?sort=name", "sort"),
    ] {
        let answer = broker.http(&format!("GET /console/api/{path}"), "");
        let failure = answer.expect(400);
        assert!(failure["error"].to_string().contains(cause), "{failure}");
    }
}
