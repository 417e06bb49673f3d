//! The brokers, their links and the metrics.

use serde_json::{Value, json};

use super::get;
use crate::harness::{Network, eventually, eventually_eq};

fn find(list: &Value, field: &str, wanted: &Value) -> Value {
    let mut all = list.as_array().unwrap().iter();
    all.find(|it| it[field] == *wanted).unwrap().clone()
}

#[test]
fn the_overview_counts_what_each_broker_and_link_carries() {
    let mut network = Network::start(3);
    let ids = [0, 1, 2].map(|at| get(&network[at], "overview")["self"].clone());
    let (mut alice, mut bob) = (network[0].client("alice"), network[1].client("bob"));
    alice.create("t", "t").unwrap();
    bob.sub("t").unwrap();
    for _ in 0..5 {
        alice.publish("t", [b'x'; 1000]).unwrap();
        bob.message();
    }

    let broker = |at: usize| find(&get(&network[0], "overview")["brokers"], "id", &ids[at]);
    eventually_eq(|| broker(1)["sent"].clone(), 5);
    eventually_eq(|| broker(2)["linkedTo"].as_array().unwrap().len(), 2);
    assert_eq!(broker(0)["received"], 5);
    assert_eq!(broker(1)["address"], network[1].address());
    assert_eq!(broker(1)["state"], "serving");

    let overview = get(&network[0], "overview");
    let sent = &find(&overview["links"], "peer", &ids[1])["sentBytes"];
    assert!((5000..6000).contains(&sent.as_u64().unwrap()), "{sent}");
    assert_eq!(find(&overview["links"], "peer", &ids[2])["sentBytes"], 0);
    let other_end = find(&get(&network[1], "overview")["links"], "peer", &ids[0]);
    assert_eq!(other_end["receivedBytes"], *sent);
    assert_eq!(overview["metrics"].as_object().unwrap().len(), 13);
    assert_eq!(overview["metrics"]["fanout.max"], json!(1.0));

    drop(network.brokers.pop());
    eventually("the third broker has gone", || {
        let brokers = &get(&network[0], "overview")["brokers"];
        brokers.as_array().unwrap().len() == 2
    });
}
