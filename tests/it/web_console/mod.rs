//! What the broker gives its web console. `tests/interop` tests the page itself, in a browser.

mod clients;
mod files;
mod network;
mod queues;
mod topics;

use serde_json::Value;

use crate::harness::Server;

#[track_caller]
fn get(broker: &Server, path: &str) -> Value {
    let answer = broker.http(&format!("GET /console/api/{path}"), "");
    answer.expect(200)
}

/// One field of each item of a list.
#[track_caller]
fn each(broker: &Server, path: &str, field: &str) -> Vec<Value> {
    let list = get(broker, path);
    let items = list["items"].as_array().expect("items");
    items.iter().map(|item| item[field].clone()).collect()
}

/// The one item of a list.
#[track_caller]
fn only(broker: &Server, path: &str) -> Value {
    let list = get(broker, path);
    assert_eq!(list["matched"], 1, "{list}");
    list["items"][0].clone()
}
