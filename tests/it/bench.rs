//! `trefoil bench` across brokers, interrupted, and where it cannot run.

use serde_json::{Value, json};

use crate::harness::{Network, Process, Server, Signal, eventually_eq, free_port, local, run};

fn json_of(args: &[&str]) -> Value {
    let finished = run("trefoil", args);
    let ending = (finished.code, finished.stderr.len());
    assert_eq!(ending, (Some(0), 0), "{finished:?}");
    serde_json::from_str(&finished.stdout.concat()).unwrap()
}

fn topics_owned_at(broker: &Server) -> Value {
    json_of(&["cluster", &broker.address(), "--json"])["brokers"][0]["topics"].clone()
}

#[test]
fn every_subscriber_gets_every_message_across_brokers() {
    let network = Network::start(2);
    let (first, second) = (network[0].address(), network[1].address());
    let bench = |options: &str| {
        let line = format!("bench {first} --sub {first} --sub {second} --json {options}");
        json_of(&Vec::from_iter(line.split(' ')))
    };
    let rate = bench("--count 5000 --size 1000 --topics 7 --subscribers 3");
    assert_eq!(rate["deliveries"], 15_000);
    assert!(rate["p50_us"].is_null(), "{rate}");
    let latency = bench("--count 20 --latency");
    assert_eq!(latency["deliveries"], 40);
    assert!(latency["p99_us"].is_f64(), "{latency}");
}

#[test]
fn bench_and_cluster_take_their_broker_with_b_too_but_only_once() {
    let broker = Server::broker(&[]);
    let address = broker.address();
    let rate = json_of(&["bench", "-b", &address, "--count", "10", "--json"]);
    assert_eq!(rate["deliveries"], 10);
    let status = json_of(&["cluster", "-b", &address, "--json"]);
    assert_eq!(status["brokers"][0]["address"], address);
    for command in ["bench", "cluster"] {
        let twice = run("trefoil", &[command, &address, "-b", &address]);
        assert_eq!(twice.code, Some(2), "{twice:?}");
    }
}

#[test]
fn an_interrupted_run_leaves_no_topic() {
    let broker = Server::broker(&[]);
    let line = format!(
        "bench {} --latency --count 9999999 --topics 3",
        broker.address()
    );
    let mut bench = Process::start("trefoil", &Vec::from_iter(line.split(' ')));
    eventually_eq(|| topics_owned_at(&broker), json!(3));
    bench.signal(Signal::INT);
    let finished = bench.finish();
    assert_eq!(finished.code, Some(1));
    assert_eq!(finished.stderr, ["trefoil: interrupted"]);
    eventually_eq(|| topics_owned_at(&broker), json!(0));
}

#[test]
fn a_run_that_cannot_start_says_why_in_one_line() {
    let (broker, stranger) = (Server::broker(&[]), Server::broker(&[]));
    for (option, value, cause) in [
        ("--sub", local(free_port()), "cannot reach a broker"),
        ("--sub", stranger.address(), "in the publisher's network?"),
        ("--size", "4000000000".to_owned(), "over the broker's limit"),
    ] {
        let finished = run("trefoil", &["bench", &broker.address(), option, &value]);
        let ending = (finished.code, finished.stdout.len(), finished.stderr.len());
        assert_eq!(ending, (Some(1), 0, 1), "{finished:?}");
        assert!(finished.stderr[0].contains(cause), "{finished:?}");
    }
}
