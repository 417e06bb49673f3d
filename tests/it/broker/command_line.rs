//! The command lines of both servers: help, mistakes and signals.

use crate::harness::{RawClient, Server, Signal, eventually, free_port, run};

const SERVERS: [&str; 2] = ["broker", "directory"];

#[test]
fn help_and_version_describe_each_server() {
    let broker = [
        "-b",
        "-d",
        "--bind",
        "--advertise",
        "--network",
        "--max-message",
    ];
    for (server, options) in [
        ("broker", &broker[..]),
        ("directory", &["--bind", "--network"]),
    ] {
        let help = run(server, &["--help"]);
        assert_eq!(help.code, Some(0));
        let text = help.stdout.join("\n");
        for option in options {
            assert!(text.contains(option), "{server} --help lacks {option}");
        }
        let version = format!("{server} {}", env!("CARGO_PKG_VERSION"));
        assert_eq!(run(server, &["--version"]).stdout, [version]);
    }
}

#[test]
fn bad_usage_exits_with_2_and_names_the_cause() {
    let port = &free_port().to_string();
    for (server, args, cause) in [
        ("directory", &[][..], "PORT"),
        ("directory", &["70000"], "70000"),
        ("directory", &[port, "--bind", "a b"], "a b"),
        ("broker", &[], "PORT"),
        ("broker", &["70000"], "70000"),
        ("broker", &[port, "--bind", "a b"], "a b"),
        ("broker", &[port, "-b", "127.0.0.1"], "no port"),
        ("broker", &[port, "-d", "127.0.0.1:x"], "not a port"),
        ("broker", &[port, "--max-message", "lots"], "lots"),
    ] {
        let finished = run(server, args);
        assert_eq!(finished.code, Some(2), "{server} {args:?}");
        assert!(finished.stderr.join("\n").contains(cause), "{finished:?}");
        assert!(finished.stdout.is_empty());
    }
}

#[test]
fn a_broker_refuses_to_advertise_the_wildcard() {
    let port = free_port().to_string();
    let finished = run(
        "broker",
        &[&port, "--advertise", &format!("0.0.0.0:{port}")],
    );
    assert!(matches!(finished.code, Some(1 | 2)), "{finished:?}");
    assert!(finished.stderr[0].contains("0.0.0.0"), "{finished:?}");
}

#[test]
fn a_taken_port_gives_one_clear_line() {
    let holder = Server::directory(&[]);
    for server in SERVERS {
        let finished = run(server, &[&holder.port().to_string()]);
        assert_eq!((finished.code, finished.stderr.len()), (Some(1), 1));
        let line = &finished.stderr[0];
        assert!(
            line.contains(&holder.address()) && line.contains("in use"),
            "{line}"
        );
    }
}

#[test]
fn by_default_a_server_listens_on_loopback_and_says_so() {
    for server in [Server::broker(&["-b"]), Server::directory(&[])] {
        let line = server.stderr.wait_for("listening on");
        assert!(line.contains(&server.address()), "{line}");
    }
}

#[test]
fn sigint_and_sigterm_stop_a_server_cleanly_and_free_its_port() {
    for mut server in [Server::broker(&[]), Server::directory(&[])] {
        for signal in [Signal::INT, Signal::TERM] {
            let mut waiting = RawClient::dial(&server.address());
            server.brokers();
            server.signal(signal);
            let finished = server.finish();
            assert_eq!(finished.code, Some(0));
            assert!(finished.stdout.is_empty());
            assert_eq!(server.stderr.count("panicked"), 0);
            eventually("the connection closes", || waiting.frame().is_none());
            server.restart();
        }
    }
}
