//! Limits on connections that never become clients, and on file descriptors.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use trefoil_proto::bus::ErrorCode;

use super::assert_flows;
use crate::harness::{
    DEADLINE, Process, RawClient, Server, binary, eventually, free_port, local, wire,
};

#[test]
fn the_time_for_a_handshake_has_a_flag() {
    let broker = Server::broker(&["--handshake-timeout", "0.2"]);
    for first_bytes in [&[][..], &[0, 0], b"PR"] {
        let mut client = RawClient::dial(&broker.address());
        client.write(first_bytes);
        assert_eq!(
            client.last_error().description,
            "no Handshake came within 200ms"
        );
    }
}

#[test]
fn a_grpc_connection_that_makes_no_call_is_closed() {
    let broker = Server::broker(&["--handshake-timeout", "0.2"]);
    for start in [&b"PRI "[..], b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let mut stream = TcpStream::connect(broker.address()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(start).unwrap();
        stream.read_to_end(&mut Vec::new()).expect("it is closed");
    }
}

#[test]
fn out_of_descriptors_a_broker_says_so_still_links_and_recovers() {
    let (port, network) = (free_port(), "few-descriptors");
    let script = format!("ulimit -n 64 && exec \"$0\" {port} --network {network}");
    let broker = Process::spawn(
        Command::new("sh")
            .arg("-c")
            .arg(script)
            .arg(binary("broker")),
    );
    broker.stderr.wait_for("listening on");
    let knock = || {
        let mut client = RawClient::dial(&local(port));
        client
            .shake(wire::handshake("client"))
            .error
            .map_or(Ok(client), Err)
    };
    let mut clients: Vec<_> = std::iter::from_fn(|| knock().ok()).take(64).collect();
    let refusal = knock().err().unwrap();
    assert_eq!(refusal.code(), ErrorCode::LimitExceeded);
    assert!(refusal.description.contains("ulimit -n"), "{refusal:?}");

    let silent: Vec<_> = (0..40)
        .map(|_| TcpStream::connect(local(port)).unwrap())
        .collect();
    broker.stderr.wait_for("cannot accept connections");
    let peer = Server::broker(&["--network", network, "-b", &local(port)]);
    peer.stderr.wait_for("linked to broker");
    clients[0].create("t1", "News").unwrap();
    assert_eq!(super::listed(&peer), ["t1"]);

    drop((clients, silent));
    eventually("a client is taken again", || knock().is_ok());
}

#[test]
fn idle_grpc_connections_make_room_for_a_peer() {
    let first = Server::broker(&["--network", "idle-grpc", "--handshake-timeout", "600"]);
    let mut idle = Vec::new();
    for _ in 0..257 {
        let mut stream = TcpStream::connect(first.address()).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            .unwrap();
        stream.read_exact(&mut [0]).unwrap();
        idle.push(stream);
    }
    idle[0]
        .read_to_end(&mut Vec::new())
        .expect("the oldest is closed");
    let second = Server::broker(&["--network", "idle-grpc", "-b", &first.address()]);
    second.stderr.wait_for("linked to broker");
    assert_flows(&second, &first, "t1");
}
