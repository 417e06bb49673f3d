//! Selecting and listing topics, and the ids of connections and consumers.

use serde_json::json;
use trefoil_proto::bus::{CommandType, ErrorCode};

use super::{ADMIN, Site, basic, native};
use crate::harness::{eventually_eq, http, wire};

#[test]
fn names_patterns_and_listings_find_only_what_a_user_may_know_of() {
    let site = Site::start(1, &[("ada", "out/#", "in/#")]);
    let (mut root, mut ada) = (site.native(ADMIN), site.native("ada"));
    for (id, name) in [
        ("in/a", "all"),
        ("out/a", "all"),
        ("hid/a", "all"),
        ("hid/b", "b"),
    ] {
        root.create(id, name).unwrap();
    }
    let mut by_name = |kind, name| ada.command(wire::command(kind, [wire::named("", name)]));
    let described = by_name(CommandType::GetTopics, "all").unwrap();
    assert_eq!(wire::ids(&described), ["in/a", "out/a"]);
    let subscribed = by_name(CommandType::SubTopics, "all").unwrap();
    assert_eq!(wire::ids(&subscribed), ["in/a"]);
    let unknown = by_name(CommandType::SubTopics, "b").unwrap_err();
    assert_eq!(unknown.code(), ErrorCode::TopicDoesNotExist);
    let matched = ada.on(CommandType::GetTopics, &["#"]).unwrap();
    assert_eq!(wire::ids(&matched), ["in/a", "out/a"]);

    use CommandType::{DeleteTopics, GetTopics, SubTopics, UnpubTopics, UnsubTopics};
    for kind in [GetTopics, SubTopics, UnsubTopics, UnpubTopics, DeleteTopics] {
        for id in ["hid/a", "hid/missing"] {
            let code = ada.on(kind, &[id]).unwrap_err().code();
            assert_eq!(code, ErrorCode::NotAllowed, "{kind:?} {id}");
        }
    }
    let page = site.http("ada", "GET /console/api/topics", "").expect(200);
    assert_eq!(page["total"], 2);
}

#[test]
fn an_instance_replaces_only_its_own_users_connection() {
    let site = Site::start(1, &[("ada", "", ""), ("bo", "", "")]);
    let mut ada = native(site.broker(), "ada", "same");
    let _bo = native(site.broker(), "bo", "same");
    ada.ping();
    let _again = native(site.broker(), "ada", "same");
    assert!(ada.last_error().description.contains("replaces"));
}

#[test]
fn a_consumer_is_of_no_use_to_another_user() {
    let site = Site::start(1, &[("ada", "", "t"), ("bo", "", "t")]);
    site.http(ADMIN, "POST /topics/t", "").expect(201);
    let joined = site.http("ada", "POST /subscriptions/t", r#"{"queue":{}}"#);
    let id = joined.expect(200)["consumer"].as_str().unwrap().to_owned();
    let requests = [
        (format!("GET /topics/t?consumer={id}"), ""),
        (format!("PUT /topics/t/ack?consumer={id}"), "{}"),
        (format!("DELETE /subscriptions/t?consumer={id}"), ""),
    ];
    let commit = format!("PUT /topics/t/commit?consumer={id}&partition=0&offset=0");
    site.http("bo", &commit, "").expect(403);
    for (line, body) in &requests {
        site.http("bo", line, body).expect(403);
        site.http("ada", line, body).expect(200);
    }
}

#[test]
fn a_groups_dead_letters_wait_while_its_creator_may_not_write_them() {
    let (before, after) = (("ada", "dead", "t"), ("ada", "", "t"));
    let mut site = Site::start(1, &[before]);
    for topic in ["t", "dead", "other"] {
        let line = format!("POST /topics/{topic}");
        site.http(ADMIN, &line, r#"{"partitions":1}"#).expect(201);
    }
    site.http(ADMIN, "POST /topics/t", r#"{"message":"m"}"#)
        .expect(200);
    let join = |topic| {
        let settings = json!({"queue": {"deadLetterTopic": topic}}).to_string();
        site.http("ada", "POST /subscriptions/t", &settings)
    };
    join("other").expect(403);
    let id = join("dead").expect(200)["consumer"]
        .as_str()
        .unwrap()
        .to_owned();

    site.reload("ada", &[after]);
    site.http("ada", &format!("GET /topics/t?consumer={id}&wait=20s"), "")
        .expect(200);
    let reject = r#"{"reject":[{"partition":0,"offset":0}]}"#;
    // The answer may wait for the dead letter.
    let (address, line) = (
        site.broker().address(),
        format!("PUT /topics/t/ack?consumer={id}"),
    );
    let rejecting = std::thread::spawn(move || {
        http::request(&address, &line, &[("Authorization", &basic("ada"))], reject)
    });
    site.broker().stderr.wait_for("keeps its dead messages");
    let count = |site: &Site| {
        let details = site.http(ADMIN, "GET /topics/dead/details", "").expect(200);
        details["partitions"][0]["latest"].as_u64()
    };
    assert_eq!(count(&site), Some(0));
    site.reload("ada", &[before]);
    eventually_eq(|| count(&site), Some(1));
    drop(rejecting.join().unwrap());
}

#[test]
fn keys_take_the_topics_rights_and_altering_or_trimming_takes_an_admin() {
    let site = Site::start(1, &[("ada", "t", ""), ("bo", "", "t")]);
    site.http(ADMIN, "POST /topics/t", r#"{"compact":true}"#)
        .expect(201);
    for (line, body, statuses) in [
        (
            "PUT /topics/t/keys/k",
            r#"{"message":"m"}"#,
            [200, 403, 200],
        ),
        ("GET /topics/t/keys/k", "", [403, 200, 200]),
        ("DELETE /topics/t/keys/k", "", [200, 403, 200]),
        ("PATCH /topics/t", r#"{"retention":"1h"}"#, [403, 403, 200]),
        ("POST /topics/t/trim", r#"{"offset":1}"#, [403, 403, 200]),
    ] {
        assert_eq!(
            ["ada", "bo", ADMIN].map(|user| site.http(user, line, body).status),
            statuses,
            "{line}"
        );
    }
}
