//! Clients at a port with TLS.

use std::io::{Read, Write};
use std::net::UdpSocket;

use trefoil::broker::Tls;
use trefoil_proto::security::Security;

use super::*;
use crate::harness::{Signal, local};
use crate::ports::{MQTT_ACCEPTED, MQTT_CONNECT};

const HEALTH: &[u8] = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";

#[test]
fn every_protocol_is_recognised_inside_tls_and_beside_it_on_loopback() {
    let keys = Keys::new();
    let broker = Server::broker(&keys.tls(&["--hop", "0"]));
    let (main, hop) = (broker.address(), local(hop_port(&broker)));
    let cases: [(&str, &[u8], &[u8]); 5] = [
        (&main, &handshake(), b"key-filter"),
        (&main, HEALTH, b"200 OK"),
        (&main, MQTT_CONNECT, &MQTT_ACCEPTED),
        (&main, b"AMQP\0\0\x09\x01", b"PLAIN"),
        (&hop, b"", b"(3:hop0:)"),
    ];
    for (address, words, expected) in cases {
        exchange(&mut plain(address), words, expected);
        let mut stream = keys.dial(address, &[]).unwrap();
        // Each byte is a record of its own.
        words
            .iter()
            .for_each(|byte| stream.write_all(&[*byte]).unwrap());
        exchange(&mut stream, b"", expected);
    }
}

#[test]
fn alpn_suits_browsers_grpc_and_mqtt() {
    let keys = Keys::new();
    let broker = Server::broker(&keys.tls(&[]));
    for (offered, agreed) in [
        (&["h2", "http/1.1"][..], Some("http/1.1")),
        (&["grpc-exp", "h2"], Some("h2")),
        (&["mqtt"], Some("mqtt")),
        (&[], None),
    ] {
        let stream = keys.dial(&broker.address(), offered).unwrap();
        assert_eq!(stream.conn.alpn_protocol(), agreed.map(str::as_bytes));
    }
}

#[test]
fn plaintext_from_another_machine_is_refused_in_its_own_protocol() {
    let keys = Keys::new();
    let guard = Security::new(Some(Tls::load(&keys.cert, &keys.key, None).unwrap()), None);
    for (ip, is_admitted) in [
        ("::ffff:127.0.0.2", true),
        ("::1", true),
        ("192.0.2.7", false),
    ] {
        assert_eq!(guard.admits_plaintext(ip.parse().unwrap()), is_admitted);
    }
    let Some(ip) = outer_ip() else { return };
    let bind = ip.to_string();
    let broker = Server::broker(&keys.tls(&["--bind", &bind, "--hop", "0"]));
    let directory = Server::directory(&keys.tls(&["--bind", &bind]));
    let [main, hop, directory] =
        [broker.port(), hop_port(&broker), directory.port()].map(|port| format!("{ip}:{port}"));
    let cases: [(&str, &[u8], &[u8]); 5] = [
        (&main, &handshake(), b"use TLS"),
        (&main, HEALTH, b"use TLS"),
        (&main, MQTT_CONNECT, &[0x20, 2, 0, 5]),
        (&hop, b"(3:hop0:)", b"use TLS"),
        (&directory, &handshake(), b"use TLS"),
    ];
    for (address, words, expected) in cases {
        exchange(&mut plain(address), words, expected);
    }
    let mut amqp = crate::amqp::client::Amqp::dial(&main);
    amqp.log_in("PLAIN", b"\0guest\0guest").unwrap();
    assert!(
        amqp.tune("/", 131_072, 0)
            .unwrap_err()
            .text
            .contains("use TLS")
    );
    for more in [vec![], keys.secret(&[])] {
        let peer = Server::broker(
            &[&["--bind", &bind, "-b", &main, "-d", &directory], &more[..]].concat(),
        );
        assert!(peer.stderr.wait_for("cannot link").contains("use TLS"));
        assert!(peer.stderr.wait_for("cannot register").contains("use TLS"));
    }
    exchange(&mut keys.dial(&main, &[]).unwrap(), HEALTH, b"200 OK");
    broker.stderr.wait_for("may read and write every topic");
}

#[test]
fn an_unfinished_handshake_is_ended() {
    let keys = Keys::new();
    for server in [
        Server::broker(&keys.tls(&[])),
        Server::directory(&keys.tls(&[])),
    ] {
        let mut stream = plain(&server.address());
        stream.write_all(b"\x16\x03\x01").unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_reload_keeps_connections_and_a_bad_file_keeps_the_old_certificate() {
    for start in [Server::broker, Server::directory] {
        let (old, new) = (Keys::new(), Keys::new());
        let mut server = start(&old.tls(&[]));
        std::fs::copy(&new.cert, &old.cert).unwrap();
        server.signal(Signal::HUP);
        assert!(
            server
                .stderr
                .wait_for("keeping the old")
                .contains("not the key of")
        );

        let mut earlier = old.dial(&server.address(), &[]).unwrap();
        std::fs::copy(&new.key, &old.key).unwrap();
        server.signal(Signal::HUP);
        server.stderr.wait_for("reloaded the certificate");
        exchange(
            &mut earlier,
            &handshake(),
            env!("CARGO_PKG_VERSION").as_bytes(),
        );
        assert!(new.dial(&server.address(), &[]).is_ok());
        assert!(old.dial(&server.address(), &[]).is_err());
    }
}

#[test]
fn udp_is_off_with_tls_or_users_unless_it_is_asked_for() {
    let keys = Keys::new();
    let users = keys.users();
    for (flags, is_on) in [
        (keys.secret(&[]), true),
        (keys.tls(&[]), false),
        (keys.secret(&["--users", &users]), false),
        (keys.tls(&["--udp"]), true),
    ] {
        let broker = Server::broker(&flags);
        assert_eq!(
            UdpSocket::bind(broker.address()).is_err(),
            is_on,
            "{flags:?}"
        );
    }
}
