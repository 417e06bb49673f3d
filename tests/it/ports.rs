//! Which protocols a broker serves on which ports, and the limits that they share.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use trefoil::broker::{Broker, Config, Listen};

use crate::harness::{DEADLINE, Process, RawClient, Server, binary, free_port, http, local, run};

/// Version 3.1.1, with a clean session and no id.
pub const MQTT_CONNECT: &[u8] = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0";
pub const MQTT_ACCEPTED: [u8; 4] = [0x20, 2, 0, 0];
const AMQP_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
/// The header, Start-Ok, Tune-Ok and Open.
const AMQP_HANDSHAKE: [&[u8]; 4] = [
    AMQP_HEADER,
    b"\x01\0\0\0\0\0\x1c\0\x0a\0\x0b\0\0\0\0\x05PLAIN\0\0\0\x04\0a\0b\x05en_US\xce",
    b"\x01\0\0\0\0\0\x0c\0\x0a\0\x1f\0\x01\0\x02\0\0\0\0\xce",
    b"\x01\0\0\0\0\0\x08\0\x0a\0\x28\x01/\0\0\xce",
];

fn dial(address: &str, first: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_nodelay(true).unwrap();
    for byte in first {
        stream.write_all(&[*byte]).unwrap();
    }
    stream
}

fn read<const N: usize>(stream: &mut TcpStream) -> [u8; N] {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

fn rest(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn every_port_serves_every_protocol() {
    let [bare, named, numbered] = [(); 3].map(|()| free_port());
    let list = format!("localhost:{named},{}", local(numbered));
    let broker = Server::broker(&["--listen", &bare.to_string(), "--listen", &list]);
    for port in [broker.port(), bare, named, numbered] {
        let address = local(port);
        RawClient::connect(&address, "native");
        assert_eq!(read(&mut dial(&address, MQTT_CONNECT)), MQTT_ACCEPTED);
        let start: [u8; 11] = read(&mut dial(&address, AMQP_HEADER));
        assert_eq!((start[0], &start[7..]), (1, &[0, 10, 0, 10][..]));
        let asked = dial(
            &address,
            b"GET /topics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n",
        );
        assert_eq!(http::answer(asked).unwrap().status, 200);
        assert_eq!(run("trefoil", &["cluster", &address]).code, Some(0));
    }
}

#[test]
fn further_ports_come_from_the_environment_or_a_file_and_faults_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, third, hop] = [(); 4].map(|()| free_port());
    let settings = format!("listen = [{first}, \"{}\"]\nhop = {hop}\n", local(second));
    std::fs::write(folder.path().join("broker.toml"), settings).unwrap();
    let mut command = Command::new(binary("broker"));
    command
        .args(["0", "--config", "broker.toml"])
        .current_dir(&folder);

    let filed = Process::spawn(&mut command);
    filed
        .stderr
        .wait_for(&format!("serving Hop on {}", local(hop)));
    for port in [first, second] {
        RawClient::connect(&local(port), "native");
    }
    for (flag, port) in [("--listen", first), ("--hop", hop)] {
        let taken = run("broker", &["0", flag, &port.to_string()]);
        assert_eq!(taken.code, Some(1));
        assert!(
            taken
                .stderr
                .concat()
                .contains(&format!("cannot listen on {}", local(port)))
        );
    }
    drop(filed);

    let overridden = Process::spawn(command.env("TREFOIL_BROKER_LISTEN", format!("{third},0")));
    overridden.stderr.wait_for("serving Hop on");
    assert_eq!(overridden.stderr.count("also listening on"), 2);
    RawClient::connect(&local(third), "native");

    for wrong in ["localhost", "70000", "::1", "a b:1"] {
        let finished = run("broker", &["0", "--listen", wrong]);
        assert_eq!(finished.code, Some(2), "{finished:?}");
    }
}

#[tokio::test]
async fn an_embedded_broker_tells_the_further_ports_that_it_took() {
    let (broker, mut listen) = (Broker::start(Config::default()), Listen::port(0));
    listen.also = vec!["127.0.0.1:0".parse().unwrap()];
    listen.hop = Some(0);
    let own = broker.listen(listen).await.unwrap();
    let (further, hop) = (broker.further_addresses()[0], broker.hop_address().unwrap());
    assert!(own != further && further != hop && hop.ip().is_loopback());
    trefoil::Client::connect(&further.to_string(), "native")
        .await
        .unwrap();
    tokio::net::TcpStream::connect(hop).await.unwrap();
}

#[test]
fn protocols_share_the_connection_limit_and_each_is_refused_in_its_own_words() {
    let mut broker = Server::broker(&["--max-connections", "1"]);
    let mut seated = dial(&broker.address(), MQTT_CONNECT);
    assert_eq!(read(&mut seated), MQTT_ACCEPTED);

    assert_eq!(rest(dial(&broker.address(), MQTT_CONNECT)), [0x20, 2, 0, 3]);
    let refused = dial(&broker.address(), &AMQP_HANDSHAKE.concat());
    let said = String::from_utf8_lossy(&rest(refused)).into_owned();
    assert!(said.contains("--max-connections"), "{said:?}");
    assert_eq!(broker.http("GET /topics", "").status, 503);

    assert!(broker.terminate().success());
    assert_eq!(rest(seated), b"");
}

#[test]
fn a_handshake_that_is_never_finished_ends_the_connection() {
    let broker = Server::broker(&["--handshake-timeout", "1s"]);
    let begun = [
        &MQTT_CONNECT[..3],
        &AMQP_HEADER[..2],
        &AMQP_HEADER[..5],
        AMQP_HEADER,
    ];
    for stream in begun.map(|first| dial(&broker.address(), first)) {
        rest(stream);
    }
    broker.client("later");
}
