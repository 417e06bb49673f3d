//! HTTP Basic, and the web console's cookie.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::UsersFile;
use crate::harness::{DEADLINE, Server, http};

/// `ada:ada:secret`
const ADA: (&str, &str) = ("Authorization", "Basic YWRhOmFkYTpzZWNyZXQ=");
const ADA_FORM: &str = r#"{"user":"ada","password":"ada:secret"}"#;
/// `ada:no`
const WRONG: (&str, &str) = ("Authorization", "Basic YWRhOm5v");

fn log_in(broker: &Server) -> String {
    let answer = broker.http("POST /console/login", ADA_FORM);
    let (cookie, attributes) = answer
        .header("set-cookie")
        .unwrap()
        .split_once("; ")
        .unwrap();
    assert_eq!(attributes, "Path=/; HttpOnly; SameSite=Strict");
    cookie.to_owned()
}

#[test]
fn all_but_a_few_paths_need_a_login() {
    let users = UsersFile::of(&["ada"]);
    let broker = users.broker(&[]);
    for path in [
        "/topics",
        "/topics/",
        "/metrics",
        "/console/api/overview",
        "/nothing",
    ] {
        broker.http(&format!("GET {path}"), "").expect(401);
    }
    for (path, status) in [
        ("/healthz", 200),
        ("/openapi.json", 200),
        ("/ws", 426),
        ("/", 200),
    ] {
        broker.http(&format!("HEAD {path}"), "").expect(status);
    }
    broker.http_with("GET /topics", &[ADA], "").expect(200);
    for header in [WRONG, ("Authorization", "Basic !"), ("Authorization", "B")] {
        let refused = broker.http_with("GET /topics", &[header], "");
        assert!(
            refused
                .header("www-authenticate")
                .unwrap()
                .starts_with("Basic ")
        );
        refused.expect(401);
    }
    let of_page = broker.http_with("GET /topics", &[("X-Requested-With", "trefoil")], "");
    assert_eq!(
        (of_page.status, of_page.header("www-authenticate")),
        (401, None)
    );
}

#[test]
fn a_cookie_lasts_until_the_logout_or_its_users_removal() {
    let users = UsersFile::of(&["ada"]);
    let mut broker = users.broker(&["--allow-origin", "*"]);
    let may = |it| json!({"publish": it, "subscribe": it, "declareQueues": it, "bind": it});
    let nobody = json!({"login_required": true, "user": null, "admin": false, "may": may(false)});
    assert_eq!(broker.http("GET /console/session", "").expect(200), nobody);
    (broker.http("POST /console/login", r#"{"user":"ada","password":"no"}"#)).expect(401);

    let (first, second) = (log_in(&broker), log_in(&broker));
    let (first, second) = (("Cookie", &*first), ("Cookie", &*second));
    let session = broker.http_with("GET /console/session", &[first], "").json;
    assert_eq!(
        session,
        json!({"login_required": true, "user": "ada", "admin": true, "may": may(true)})
    );
    let foreign = ("Origin", "http://127.0.0.1:1");
    (broker.http_with("GET /topics", &[first, foreign], "")).expect(401);
    (broker.http_with("POST /console/logout", &[first], "")).expect(200);
    broker.http_with("GET /topics", &[first], "").expect(401);
    broker.http_with("GET /topics", &[second], "").expect(200);
    users.remove("ada", &mut broker);
    broker.http_with("GET /topics", &[second], "").expect(401);
}

/// Opens a long poll and two event streams with `login`, all of which `end` has to end.
fn check_readers_end(
    broker: &mut Server,
    login: (&str, &str),
    end: impl FnOnce(&mut Server),
    why: &str,
) {
    broker
        .http_with("POST /topics/kept", &[ADA], "")
        .expect(201);
    let ask = |path: &str| {
        let mut socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_read_timeout(Some(DEADLINE / 3)).unwrap();
        let headers = format!(
            "Host: localhost\r\nConnection: close\r\n{}: {}",
            login.0, login.1
        );
        write!(socket, "GET {path} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        socket
    };
    let poll = ask("/topics/kept?wait=60s");
    let streams = ["kept", "live"].map(|topic| {
        let mut stream = BufReader::new(ask(&format!("/topics/{topic}/events")));
        assert!(stream.fill_buf().unwrap().starts_with(b"HTTP/1.1 200"));
        stream
    });
    end(broker);
    http::answer(poll).unwrap().expect(401);
    for mut stream in streams {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        assert!(text.contains(why), "{text}");
    }
}

#[test]
fn a_removed_users_event_streams_and_long_polls_end() {
    let users = UsersFile::of(&["ada"]);
    let remove = |broker: &mut Server| users.remove("ada", broker);
    check_readers_end(&mut users.broker(&[]), ADA, remove, "has been removed");
}

#[test]
fn a_sessions_event_streams_and_long_polls_end_with_it() {
    let users = UsersFile::of(&["ada"]);
    for (line, body) in [
        ("POST /console/logout", ""),
        ("POST /console/login", ADA_FORM),
    ] {
        let mut broker = users.broker(&[]);
        let cookie = log_in(&broker);
        let cookie = ("Cookie", &*cookie);
        let end = |broker: &mut Server| drop(broker.http_with(line, &[cookie], body).expect(200));
        check_readers_end(&mut broker, cookie, end, "session has ended");
    }
}
