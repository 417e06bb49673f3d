//! Addresses, options, signals and exit statuses.

use std::process::Command;

use super::start;
use crate::harness::{
    Console, Network, Process, Server, Signal, binary, eventually_eq, free_port, local, run,
};

const CONSOLES: [&str; 2] = ["publisher", "subscriber"];

#[test]
fn every_form_of_address_reaches_the_network() {
    let directory = Server::directory(&[]);
    let network = Network::through(&directory, 3);
    let mut alice = Console::start("publisher", &["alice", "-d", &directory.address()]);
    assert_eq!(alice.ask("create t1 News"), "success");
    let (port, directory_port) = (network[1].port().to_string(), directory.port().to_string());
    let mapped = format!("[::ffff:127.0.0.1]:{port}");
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let ipv4: [&[&str]; 4] = [
        &[&network[0].address()],
        &["localhost", &port],
        &["127.0.0.1", &directory_port],
        &[&local(free_port()), "-d", &directory.address()],
    ];
    let ipv6: [&[&str]; 2] = [&["::ffff:127.0.0.1", &port], &[&mapped]];
    for place in ipv4
        .into_iter()
        .chain(ipv6.into_iter().filter(|_| has_ipv6))
    {
        let mut bob = Console::start("subscriber", &[&["bob"], place].concat());
        assert_eq!(bob.ask("list"), "t1 News alice", "{place:?}");
    }
}

#[test]
fn options_come_from_the_environment_too() {
    let broker = Server::broker(&[]);
    let variables = [
        ("TREFOIL_BROKER", &*broker.address()),
        ("TREFOIL_MAX_CHARS", "2"),
        ("TREFOIL_JSON", "1"),
    ];
    let mut alice = Process::spawn(
        Command::new(binary("publisher"))
            .arg("alice")
            .envs(variables),
    );
    alice.write("publish t1 abc\n");
    assert_eq!(
        alice.finish().stdout,
        [r#"{"type":"error","text":"the message has 3 characters, and the limit is 2"}"#]
    );
}

#[test]
fn a_bad_address_or_an_absent_broker_is_one_line_and_a_status() {
    let absent = local(free_port());
    for console in CONSOLES {
        for (args, status, cause) in [
            (&["x", &absent][..], 1, absent.as_str()),
            (&["x", "-d", &absent], 1, &absent),
            (&["x"], 2, "HOST PORT"),
            (&["x", "127.0.0.1"], 2, "no port"),
            (&["x", "127.0.0.1", "70000"], 2, "\"70000\" is not a port"),
            (&["x", "no host", "7000"], 2, "not a host"),
            (&["x", "-d", "9000"], 2, "no host"),
        ] {
            let ended = run(console, args);
            assert_eq!(
                (ended.code, ended.stdout.len(), ended.stderr.len()),
                (Some(status), 0, 1),
                "{ended:?}"
            );
            assert!(ended.stderr[0].contains(cause), "{ended:?}");
        }
    }
}

#[test]
fn help_and_version_need_no_broker() {
    for console in CONSOLES {
        assert_eq!(
            run(console, &["--version"]).stdout,
            [format!("{console} {}", env!("CARGO_PKG_VERSION"))]
        );
        let help = run(console, &["--help"]);
        assert_eq!(help.code, Some(0));
        assert!(help.stdout.iter().any(|line| line == "Examples:"));
        assert_eq!(run(console, &["--no-such-option"]).code, Some(2));
    }
}

#[test]
fn a_signal_is_a_clean_stop() {
    let broker = Server::broker(&[]);
    let mut observer = broker.client("observer");
    for signal in [Signal::INT, Signal::TERM] {
        let mut alice = Console::publisher("alice", &broker);
        assert_eq!(alice.ask("create t1 News"), "success");
        for console in [&mut *alice, &mut super::follower(&broker, &[], &["t1"])] {
            console.signal(signal);
            assert_eq!(console.wait().code(), Some(0));
            assert_eq!(console.stderr.all(), [""; 0]);
        }
        eventually_eq(|| observer.list().len(), 0);
    }
}

#[test]
fn a_console_that_finds_no_broker_again_exits_with_1() {
    let mut broker = Server::broker(&[]);
    let mut bob = start("subscriber", &broker, &["--give-up-after", "1"]);
    bob.stdout.next_line();
    broker.kill();
    assert_eq!(bob.wait().code(), Some(1));
    assert!(bob.stderr.all().last().unwrap().contains(&broker.address()));
}
