//! The socket files of `--unix` and `--shm`, and a broker with no socket at all.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use trefoil::broker::{Broker, Config, Listen};
use trefoil::{Client, Event, Options};

use crate::client_support::{ids, message, next_is, soon};
use crate::harness::{Console, Process, run};

#[cfg(target_os = "linux")]
const OPTIONS: [&str; 2] = ["--unix", "--shm"];
#[cfg(not(target_os = "linux"))]
const OPTIONS: [&str; 1] = ["--unix"];

/// A path in a fresh folder.
pub fn socket_path() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("{}/broker.sock", folder.path().display());
    (folder, path)
}

/// A broker with this one socket and no port.
pub fn broker(option: &str, path: &str) -> Process {
    let broker = Process::start("broker", &[option, path]);
    broker.stderr.wait_for("listening on");
    broker
}

#[track_caller]
pub fn assert_fails(binary: &str, args: &[&str], code: i32, cause: &str) {
    let finished = run(binary, args);
    assert_eq!(finished.code, Some(code), "{finished:?}");
    assert!(finished.stderr.concat().contains(cause), "{finished:?}");
}

#[test]
fn a_stale_socket_is_replaced_and_its_clients_return() {
    for option in OPTIONS {
        let (_folder, path) = socket_path();
        let mut first = broker(option, &path);
        let mut alice = Console::start("publisher", &["alice", option, &path]);
        assert_eq!(alice.ask("create t1 News"), "success");
        first.kill();
        assert!(Path::new(&path).exists());
        let mut second = broker(option, &path);
        assert_eq!(alice.ask("show"), "t1 News 0");
        assert!(second.terminate().success());
        assert!(!Path::new(&path).exists());
    }
}

#[test]
fn a_live_socket_is_left_to_its_broker() {
    for option in OPTIONS {
        let (_folder, path) = socket_path();
        let _first = broker(option, &path);
        assert_fails(
            "broker",
            &[option, &path],
            1,
            "a running program is listening there",
        );
        let mut bob = Console::start("subscriber", &["bob", option, &path]);
        assert_eq!(bob.ask("list"), "success no topics");
    }
}

#[test]
fn a_path_that_cannot_be_a_socket_is_named_and_left_alone() {
    for option in OPTIONS {
        let (_folder, path) = socket_path();
        assert_fails(
            "broker",
            &[option, &format!("{path}/x")],
            1,
            "folder does not exist",
        );
        let long = format!("{path}{}", "x".repeat(120));
        assert_fails("broker", &[option, &long], 1, "at most about 100 bytes");
        assert_fails("subscriber", &["bob", option, &path], 1, &path);
        fs::write(&path, "precious").unwrap();
        assert_fails("broker", &[option, &path], 1, "is not a socket");
        assert_eq!(fs::read(&path).unwrap(), b"precious");
    }
}

#[test]
fn a_stopping_broker_spares_a_file_that_took_its_sockets_place() {
    let (_folder, path) = socket_path();
    let mut broker = broker("--unix", &path);
    fs::remove_file(&path).unwrap();
    fs::write(&path, "precious").unwrap();
    assert!(broker.terminate().success());
    assert_eq!(fs::read(&path).unwrap(), b"precious");
}

#[test]
fn a_broker_that_cannot_start_leaves_no_socket() {
    let (_folder, path) = socket_path();
    assert_fails(
        "broker",
        &["--unix", &path, "--shm", &path],
        1,
        "shared memory",
    );
    assert!(!Path::new(&path).exists());
}

#[test]
fn options_that_contradict_each_other_are_bad_usage() {
    let (_folder, path) = socket_path();
    let both = ["bob", "--unix", &path, "--shm", &path];
    assert_fails("subscriber", &both, 2, "cannot be used with");
    let with_host = ["alice", "127.0.0.1:1", "--unix", &path];
    assert_fails("publisher", &with_host, 2, "cannot be used with");
    assert_fails(
        "broker",
        &["--unix", &path, "--bind", "127.0.0.1"],
        2,
        "PORT",
    );
}

#[tokio::test]
async fn an_embedded_broker_serves_its_own_process_and_later_a_port() {
    let broker = Broker::start(Config::default());
    let (alice, _) = broker.connect("alice").await.unwrap();
    alice.create("t1", "News").await.unwrap();
    let address = broker.listen(Listen::port(0)).await.unwrap().to_string();
    let (bob, mut events) = Client::connect(&address, "bob").await.unwrap();
    assert_eq!(ids(bob.subscribe("t1").await), ["t1"]);
    alice.publish("t1", "hello").await.unwrap();
    assert_eq!(message(&mut events).await.data(), b"hello");
}

#[tokio::test]
async fn a_dropped_broker_ends_its_clients_and_removes_its_socket() {
    let (_folder, path) = socket_path();
    let broker = Broker::start(Config::default());
    broker.listen_unix(&path).await.unwrap();
    let (_alice, mut events) = broker.connect("alice").await.unwrap();
    let late = Options::new("bob").endpoint(broker.endpoint());
    drop(broker);
    assert!(!Path::new(&path).exists());
    next_is!(&mut events, Event::ConnectionLost { .. });
    next_is!(&mut events, Event::Closed(_));
    let error = soon(late.connect()).await.unwrap_err().to_string();
    assert!(error.ends_with("it has stopped"), "{error}");
}
