//! The REST API as HTTP: errors, bodies, origins, limits and its description.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use serde_json::{Value, json};
use trefoil_proto::bus::CommandType;

use crate::harness::{DEADLINE, Server, eventually, http, run};

#[test]
fn every_mistake_gets_a_json_error_that_names_it() {
    let broker = Server::broker(&["--max-message", "1000"]);
    broker.http("POST /topics/t", "").expect(201);
    let long = json!([{"message": ""}, {"message": "x".repeat(1001)}]).to_string();
    let huge = " ".repeat(9 << 20);
    for (line, body, status, cause) in [
        ("GET /nothing", "", 404, "/nothing"),
        ("GET /topics/a/b", "", 404, "%2F"),
        ("GET /topics/none", "", 404, "none"),
        ("POST /subscriptions/none", "", 404, "none"),
        ("PUT /topics/t", "{}", 405, "PUT"),
        ("GET /topics/%FF", "", 400, "UTF-8"),
        ("POST /topics/%23", "", 400, "pattern"),
        ("POST /topics/_own", "", 403, "reserved"),
        ("GET /topics?detail=perhaps", "", 400, "detail"),
        ("GET /topics/t?ofset=1", "", 400, "ofset"),
        ("GET /topics/t?offset=-1", "", 400, "offset"),
        ("GET /topics/t?limit=many", "", 400, "limit"),
        ("GET /topics/t?partition=3", "", 400, "partition 3"),
        ("GET /topics/t?wait=long", "", 400, "wait"),
        ("GET /topics/t?since=1700000000", "", 400, "nanoseconds"),
        ("GET /topics/t?consumer=nobody", "", 404, "consumer"),
        ("DELETE /topics/t?consumer=c", "", 400, "consumer"),
        ("PUT /topics/t/commit", "", 400, "offset"),
        ("POST /topics/t?acks=some", "{}", 400, "quorum"),
        ("POST /topics/t?acks=all", "", 400, "message"),
        ("POST /topics/t", "{\"message\"", 400, "not JSON"),
        ("POST /topics/t", "7", 400, "message"),
        ("POST /topics/t", r#"{"mesage":"x"}"#, 400, "mesage"),
        ("POST /topics/t", r#"{"key":"k"}"#, 400, "message"),
        ("POST /topics/t", r#"{"message":{}}"#, 400, "text"),
        ("POST /topics/u", r#"{"partitions":0}"#, 400, "partitions"),
        ("POST /topics/u", r#"{"retention":30}"#, 400, "duration"),
        ("POST /topics/t", &long, 413, "[1]"),
        ("POST /topics/t", &huge, 413, "body"),
    ] {
        let answer = broker.http(line, body);
        assert_eq!(answer.header("content-type"), Some("application/json"));
        let (given, json) = (answer.status, answer.json);
        let is_named = json["error"].as_str().unwrap().contains(cause);
        assert!(given == status && is_named, "{line}: {given} {json}");
        assert_eq!(json["ok"], false);
    }
    let answer = broker.http("PUT /topics/t/", "");
    assert_eq!(answer.header("allow"), Some("GET,HEAD,POST,PATCH,DELETE"));
    assert_eq!(broker.http("GET /topics", "").json, json!(["t"]));
    assert_eq!(broker.http("GET /topics/t", "").json["messages"], json!([]));
}

#[test]
fn a_body_may_be_chunked_and_wait_to_be_asked_for() {
    let broker = Server::broker(&[]);
    let mut client = broker.client("al");
    client.on(CommandType::PubTopics, &["t"]).unwrap();
    client.sub("t").unwrap();
    let mut stream = TcpStream::connect(broker.address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let head = "POST /topics/t HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
        Content-Type: image/png\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n";
    stream.write_all(head.as_bytes()).unwrap();
    let mut asked = [0; 25];
    stream.read_exact(&mut asked).unwrap();
    assert_eq!(&asked, b"HTTP/1.1 100 Continue\r\n\r\n");
    let chunks = b"5\r\n{\"mes\r\nb\r\nsage\":\"hi\"}\r\n0\r\n\r\n";
    stream.write_all(chunks).unwrap();
    http::answer(stream).unwrap().expect(200);
    assert_eq!(client.text(), "hi");
}

#[test]
fn only_pages_of_the_brokers_own_origin_and_of_named_ones_are_served() {
    const NAMED: &str = "https://app.test";
    let origins = [
        "--allow-origin",
        "http://a.test:80/",
        "--allow-origin",
        NAMED,
    ];
    let broker = Server::broker(&origins);
    let own = format!("http://{}", broker.address());
    for (headers, status) in [
        (&[("Origin", own.as_str())][..], 200),
        (&[("Origin", NAMED)], 200),
        (&[("Origin", "http://a.test")], 200),
        (&[("Host", "localhost:1")], 200),
        (&[("Host", "[::1]:1")], 200),
        (&[("Host", "app.test")], 200),
        (&[("Origin", "http://app.test")], 403),
        (&[("Origin", "https://app.test.other.test")], 403),
        (&[("Origin", "http://127.0.0.1:1")], 403),
        (&[("Origin", "null")], 403),
        (&[("Host", "localhost.other.test")], 403),
        (&[("Host", "b.test"), ("Origin", "http://b.test")], 403),
        (&[("Sec-Fetch-Site", "cross-site")], 403),
    ] {
        let answer = broker.http_with("GET /topics", headers, "");
        assert_eq!(answer.status, status, "{headers:?}");
        let shared = (status == 200 && headers[0].0 == "Origin").then_some(headers[0].1);
        assert_eq!(answer.header("access-control-allow-origin"), shared);
    }
    let foreign = [("Origin", "http://b.test")];
    broker.http_with("POST /topics/t", &foreign, "").expect(403);
    assert_eq!(broker.http("GET /topics", "").json, json!([]));

    let asking = [
        ("Origin", NAMED),
        ("Access-Control-Request-Method", "PUT"),
        ("Access-Control-Request-Headers", "idempotency-key"),
    ];
    let answer = broker.http_with("OPTIONS /topics/t/commit", &asking, "");
    assert_eq!(answer.status, 204);
    let allowed = |what| answer.header(&format!("access-control-allow-{what}"));
    assert_eq!(allowed("origin"), Some(NAMED));
    assert_eq!(allowed("headers"), Some("idempotency-key"));
    assert!(allowed("methods").unwrap().contains("PUT"));

    let wrong = run("broker", &["0", "--allow-origin", "app.test"]);
    assert!(wrong.stderr.concat().contains("SCHEME://HOST"));
}

#[test]
fn http_counts_against_the_connection_limit_and_ends_with_the_broker() {
    let mut broker = Server::broker(&["--max-connections", "1"]);
    let has = |status, line| broker.http(line, "").status == status;
    eventually("the topic is made", || has(201, "POST /topics/t"));
    let address = broker.address();
    let waiting = thread::spawn(move || {
        loop {
            let answer = http::request(&address, "GET /topics/t?wait=25s", &[], "").unwrap();
            let error = answer.expect(503)["error"].to_string();
            if !error.contains("--max-connections") {
                return error;
            }
        }
    });
    // The last request's seat can outlast its answer, but not for so many more.
    eventually("the read has the only seat", || {
        (0..50).all(|_| has(503, "GET /topics"))
    });
    assert!(broker.terminate().success());
    assert!(waiting.join().unwrap().contains("shutting down"));
}

#[test]
fn the_description_is_complete_and_all_that_it_names_is_served() {
    fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
        found.extend(value["$ref"].as_str());
        let inner = value.as_object().into_iter().flat_map(|it| it.values());
        let inner = inner.chain(value.as_array().into_iter().flatten());
        inner.for_each(|value| references(value, found));
    }
    let broker = Server::broker(&[]);
    let description = broker.http("GET /openapi.json", "").expect(200);
    let mut found = Vec::new();
    references(&description, &mut found);
    assert!(found.contains(&"#/components/schemas/NewMessage"));
    for reference in found {
        let target = description.pointer(&reference[1..]);
        assert!(target.is_some(), "{reference}");
    }
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 17);
    for (path, operations) in paths {
        let line = format!("TRACE {}", path.replace(['{', '}'], ""));
        let answer = broker.http(&line, "");
        let served = answer.header("allow").unwrap().to_lowercase();
        let mut served: Vec<_> = served.split(',').filter(|it| *it != "head").collect();
        served.sort_unstable();
        let mut described: Vec<_> = operations.as_object().unwrap().keys().collect();
        described.sort_unstable();
        assert_eq!(described, served, "{path}");
    }
}
