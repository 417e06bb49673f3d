//! The console's files, and the headers that they come with.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use crate::harness::{DEADLINE, Server};

struct File {
    status: String,
    /// By their names in lower case.
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
}

fn fetch(broker: &Server, path: &str, header: &str) -> File {
    let mut stream = TcpStream::connect(broker.address()).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{header}\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let end = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    let head = str::from_utf8(&answer[..end]).unwrap();
    let headers = head.lines().filter_map(|line| line.split_once(": "));
    File {
        status: head.split(' ').nth(1).unwrap().to_owned(),
        headers: (headers.map(|(name, value)| (name.to_lowercase(), value.to_owned()))).collect(),
        body: answer[end + 4..].to_vec(),
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let within = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => vec![path],
    };
    paths.flat_map(within).collect()
}

#[test]
fn every_file_is_served_as_it_is_with_its_type() {
    let broker = Server::broker(&[]);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("broker/adapters/http/web");
    let paths = files_in(&folder);
    assert!(paths.contains(&folder.join("index.html")));
    for path in paths {
        let name = path.strip_prefix(&folder).unwrap().display();
        let file = fetch(&broker, &format!("/console/{name}"), "");
        assert!(file.body == fs::read(&path).unwrap(), "{name}");
        let expected = match path.extension().unwrap().to_str().unwrap() {
            "html" => "text/html; charset=utf-8",
            "js" => "text/javascript; charset=utf-8",
            "css" => "text/css; charset=utf-8",
            "webmanifest" => "application/manifest+json",
            "svg" => "image/svg+xml",
            "png" => "image/png",
            _ => panic!("no type is expected of {name}"),
        };
        assert_eq!(file.headers["content-type"], expected);
        assert_eq!(file.headers["x-content-type-options"], "nosniff");
    }
}

#[test]
fn the_page_has_a_strict_policy_and_is_sent_only_if_it_has_changed() {
    let broker = Server::broker(&[]);
    let page = fetch(&broker, "/?from=anywhere", "");
    assert_eq!(page.body, fetch(&broker, "/console/index.html", "").body);
    let policy = &page.headers["content-security-policy"];
    for rule in [
        "default-src 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ] {
        assert!(policy.contains(rule), "{policy}");
    }
    assert!(!policy.contains("unsafe"), "{policy}");
    assert_eq!(page.headers["cache-control"], "no-cache");

    let tag = &page.headers["etag"];
    let same = fetch(&broker, "/", &format!("If-None-Match: \"x\", W/{tag}\r\n"));
    assert_eq!((&*same.status, same.body.len()), ("304", 0));
    let other = fetch(&broker, "/", "If-None-Match: \"x\"\r\n");
    assert_eq!((&*other.status, other.body), ("200", page.body));
}

#[test]
fn nothing_else_is_served() {
    let broker = Server::broker(&[]);
    for path in ["no.js", "../Cargo.toml", "..%2Fbuild.rs", "api/no", ""] {
        broker.http(&format!("GET /console/{path}"), "").expect(404);
    }
    broker.http("POST /", "").expect(405);
    let foreign = [("Origin", "http://elsewhere.example")];
    for line in ["GET /console/api/clients", "PUT /console/api/queues/q"] {
        broker.http_with(line, &foreign, "").expect(403);
    }
}
