//! `/metrics`, `/healthz` and `/readyz`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::json;

use crate::harness::{DEADLINE, Network, Server, eventually, eventually_eq};

/// The whole answer.
fn scrape(broker: &Server, accept: &str) -> String {
    let mut socket = TcpStream::connect(broker.address()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    let headers = format!("Host: localhost\r\nAccept: {accept}\r\nConnection: close");
    let request = format!("GET /metrics HTTP/1.1\r\n{headers}\r\n\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[track_caller]
pub fn figure(broker: &Server, series: &str) -> f64 {
    let answer = scrape(broker, "*/*");
    let mut samples = answer.lines().filter_map(|line| line.split_once(' '));
    let sample = samples.find(|(name, _)| *name == series);
    sample.expect(&answer).1.parse().unwrap()
}

#[test]
fn each_broker_gives_its_own_figures() {
    let mut network = Network::start(2);
    let mut publisher = network[0].client("publisher");
    publisher.create("t", "t").unwrap();
    let mut readers = ["a", "b"].map(|name| network[1].client(name));
    (readers.iter_mut()).for_each(|reader| drop(reader.sub("t").unwrap()));
    for data in ["1", "2", "3"] {
        publisher.publish("t", data).unwrap();
        (readers.iter_mut()).for_each(|reader| assert_eq!(reader.text(), data));
    }
    let peers = r#"peers{state="serving"}"#;
    for (series, values) in [
        ("messages_received_total", [3, 0]),
        ("messages_sent_total", [0, 6]),
        ("drops_total", [0, 0]),
        ("clients", [1, 2]),
        ("subscriptions", [0, 2]),
        ("topics", [1, 1]),
        ("ready", [1, 1]),
        (r#"fanout{stat="max"}"#, [2, 2]),
        (r#"fanin{stat="mean"}"#, [1, 1]),
        (peers, [1, 1]),
    ] {
        let series = format!("trefoil_{series}");
        let figures = || (&series, [0, 1].map(|at| figure(&network[at], &series)));
        eventually_eq(figures, (&series, values.map(f64::from)));
    }
    network[1].kill();
    eventually_eq(|| figure(&network[0], &format!("trefoil_{peers}")), 0.0);
    eventually_eq(|| figure(&network[0], "trefoil_unreachable_brokers"), 1.0);
}

#[test]
fn the_format_is_the_one_that_is_asked_for_and_the_manual_has_every_name() {
    let broker = Server::broker(&[]);
    let open = scrape(
        &broker,
        "application/openmetrics-text;version=1.0.0,*/*;q=0.1",
    );
    assert!(open.contains("Content-Type: application/openmetrics-text; version=1.0.0"));
    assert!(open.contains("# TYPE trefoil_drops counter\ntrefoil_drops_total 0\n"));
    assert!(open.ends_with("# EOF\n"));
    let plain = scrape(&broker, "*/*");
    assert!(plain.contains("Content-Type: text/plain; version=0.0.4"));
    assert!(plain.contains("# TYPE trefoil_drops_total counter\ntrefoil_drops_total 0\n"));

    let manual = include_str!("../../../docs/reference/metrics.md");
    for line in plain.lines().filter_map(|it| it.strip_prefix("# TYPE ")) {
        let (name, _) = line.split_once(' ').unwrap();
        assert!(manual.contains(&format!("`{name}")), "{name}");
    }
}

#[test]
fn a_joining_broker_is_healthy_and_not_ready() {
    // It takes the broker's call, and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    // Joining ends by itself, so on a slow machine it can be over before we have looked.
    eventually("a broker has been seen joining", || {
        let broker = Server::broker(&["-b", &silent]);
        let health = broker.http("GET /healthz", "").expect(200);
        assert_eq!(health, json!({"ok": true}));
        let ready = figure(&broker, "trefoil_ready");
        let answer = broker.http("GET /readyz", "");
        if answer.status == 200 {
            return false;
        }
        assert!(answer.expect(503)["error"].to_string().contains("joining"));
        assert_eq!(ready, 0.0);
        // Any other request waits.
        broker.http("GET /topics", "").expect(200);
        assert_eq!(broker.http("GET /readyz", "").expect(200)["ok"], true);
        true
    });
}

#[test]
fn a_full_broker_can_be_monitored_and_is_not_ready() {
    let broker = Server::broker(&["--max-connections", "1"]);
    let _client = crate::harness::RawClient::connect(&broker.address(), "only");
    broker.http("GET /healthz", "").expect(200);
    assert_eq!(figure(&broker, "trefoil_clients"), 1.0);
    broker.http("GET /readyz", "").expect(503);
    broker.http("GET /topics", "").expect(503);
}
