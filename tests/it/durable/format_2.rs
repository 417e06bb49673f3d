//! A data folder in format 2 opens with all that it held. The fixture's README lists that.

use serde_json::json;

use super::format_1::{columns, get, open, read};
use crate::harness::Server;
use crate::mqtt::client::{Mqtt, Version};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2/data");

fn check_all(broker: &Server) {
    let fields = ["id", "partitions", "retention", "compact", "partitioner"];
    let topics = json!([
        ["config", 1, "forever", true, null],
        ["large", 1, "forever", null, null],
        ["plant", 2, "forever", true, "murmur2"],
    ]);
    assert_eq!(columns(&get(broker, "?detail=true"), &fields), topics);
    let config = json!([
        [2, null, "no key", null, null],
        [3, "a", "early", null, null],
        [4, "b", null, null, null],
        [5, "", "", {"none": null}, 7],
        [23, "ballast", "small", null, null],
        [24, "c", "late", null, null],
    ]);
    assert_eq!(
        read(
            broker,
            "/config",
            &["offset", "key", "message", "headers", "created"]
        ),
        config
    );
    for (path, value) in [
        ("/config/keys/a", "early"),
        ("/config/keys/c", "late"),
        ("/plant/keys/21", "old"),
        ("/plant/keys/abc", "moved"),
    ] {
        assert_eq!(get(broker, path)["message"], value);
    }
    broker.http("GET /topics/config/keys/b", "").expect(404);

    for (key, offset) in [("early", 1), ("late", 2)] {
        let repeat = broker.http_with(
            "POST /topics/large",
            &[("Idempotency-Key", key)],
            r#"{"message":""}"#,
        );
        assert_eq!(repeat.expect(200)["offset"], offset);
    }
    let large = json!([[1, "early".repeat(8000)], [2, "late".repeat(10_000)]]);
    assert!(read(broker, "/large", &["offset", "message"]) == large);
    assert_eq!(
        columns(&get(broker, "/large/groups"), &["name", "lag"]),
        json!([["early", 1], ["late", 0]])
    );

    let mut reader = Mqtt::new(broker, Version::V5);
    reader.subscribe("kept/#", 0);
    assert_eq!([reader.text(), reader.text()], ["early", "late"]);
    reader.ping();
}

#[test]
fn a_folder_in_format_2_opens_with_all_that_it_held_and_takes_more() {
    let (_folder, mut broker) = open(FIXTURE);
    check_all(&broker);
    broker
        .http("PUT /topics/plant/keys/new", r#"{"message":"new"}"#)
        .expect(200);
    for is_orderly in [false, true] {
        if is_orderly {
            assert!(broker.terminate().success());
        }
        broker.restart();
        check_all(&broker);
        assert_eq!(get(&broker, "/plant/keys/new")["message"], "new");
    }
}
