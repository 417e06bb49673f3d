//! The directory on its own, with the test in the brokers' place.

use std::process::Command;
use std::thread;

use tonic::{Code, Status};
use trefoil_proto::bus::request::Payload;
use trefoil_proto::bus::{ErrorCode, Handshake, Ping, Shakehand};
use trefoil_proto::directory::Registration;
use trefoil_proto::directory::directory_client::DirectoryClient;

use crate::harness::{
    Process, RawClient, Server, binary, eventually, free_port, grpc, local, wire,
};

fn broker(id: u64, network: &str, clients: u32) -> Registration {
    Registration {
        id,
        network: network.into(),
        address: format!("broker-{id}.test:7000"),
        clients,
    }
}

fn register(directory: &Server, broker: Registration) -> Result<Vec<Registration>, Status> {
    grpc::with_channel(directory, async |channel| {
        let answer = DirectoryClient::new(channel).register(broker).await?;
        Ok(answer.into_inner().all)
    })
}

fn ask(directory: &Server, handshake: Handshake) -> Shakehand {
    let mut client = RawClient::dial(&directory.address());
    let answer = client.shake(handshake);
    assert_eq!(answer.client_id, None);
    assert_eq!(client.frame(), None, "the connection closes");
    answer
}

#[test]
fn with_no_broker_a_client_is_told_so() {
    let answer = ask(&Server::directory(&[]), wire::handshake("bob"));
    let error = answer.error.unwrap();
    assert_eq!(error.code(), ErrorCode::Unavailable);
    assert!(error.description.contains("no broker is registered"));
    assert!(answer.brokers.is_empty());
}

#[test]
fn a_client_is_referred_to_the_least_loaded_broker_first() {
    let directory = Server::directory(&[]);
    for (id, clients) in [(1, 50), (2, 3), (3, 20)] {
        register(&directory, broker(id, "default", clients)).unwrap();
    }
    let answer = ask(&directory, wire::handshake("bob"));
    assert_eq!(answer.error.unwrap().code(), ErrorCode::UseABroker);
    let best_first = [2, 3, 1].map(|id| broker(id, "", 0).address);
    assert_eq!(answer.brokers, best_first);
}

#[test]
fn a_burst_of_clients_is_spread_evenly() {
    let directory = Server::directory(&[]);
    for id in 1..=3 {
        register(&directory, broker(id, "default", 0)).unwrap();
    }
    let firsts = thread::scope(|scope| {
        let clients = [(); 30].map(|()| scope.spawn(|| directory.brokers().remove(0)));
        clients.map(|client| client.join().unwrap())
    });
    for id in 1..=3 {
        let address = broker(id, "", 0).address;
        assert_eq!(firsts.iter().filter(|&first| *first == address).count(), 10);
    }
}

#[test]
fn brokers_see_their_own_network_and_clients_see_the_directorys() {
    let directory = Server::directory(&["--network", "plant"]);
    let [lab, plant, second_lab] = [
        broker(1, "lab", 0),
        broker(2, "plant", 0),
        broker(3, "lab", 1),
    ];
    register(&directory, lab.clone()).unwrap();
    let seen = register(&directory, plant.clone()).unwrap();
    assert_eq!(seen, std::slice::from_ref(&plant));
    let seen = register(&directory, second_lab.clone()).unwrap();
    assert_eq!(seen, [lab, second_lab]);
    assert_eq!(directory.brokers(), [plant.address]);
}

#[test]
fn a_lease_ends_on_leaving_or_when_it_is_not_renewed() {
    let directory = Server::directory(&[]);
    let [silent, leaving] = [1, 2].map(|id| broker(id, "default", 0));
    register(&directory, silent.clone()).unwrap();
    register(&directory, leaving.clone()).unwrap();
    grpc::with_channel(&directory, async |channel| {
        DirectoryClient::new(channel).leave(leaving).await.unwrap();
    });
    assert_eq!(directory.brokers(), [silent.address]);
    eventually("the lease ends", || directory.brokers().is_empty());
}

#[test]
fn a_registration_that_nobody_could_use_is_refused() {
    let directory = Server::directory(&[]);
    let at = |address: &str| Registration {
        address: address.into(),
        ..broker(1, "default", 0)
    };
    for (registration, cause) in [
        (at("0.0.0.0:7000"), "wildcard"),
        (at("[::]:7000"), "wildcard"),
        (at("[::ffff:0.0.0.0]:7000"), "wildcard"),
        (at("plant"), "no port"),
        (at("a\x1b[2J:7000"), "not a host"),
        (broker(1, &"n".repeat(256), 0), "at most 255 bytes"),
    ] {
        let status = register(&directory, registration).unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert!(status.message().contains(cause), "{status}");
    }
    assert!(directory.brokers().is_empty());
}

#[test]
fn a_networks_name_stays_text_in_the_log() {
    let directory = Server::directory(&[]);
    register(&directory, broker(1, "a\n\x1b[2J", 0)).unwrap();
    let line = directory.stderr.wait_for("registered broker");
    assert!(line.ends_with(r#""a\n\u{1b}[2J""#), "{line}");
}

#[test]
fn a_handshake_with_a_bad_version_is_refused() {
    let directory = Server::directory(&[]);
    let code = |handshake| ask(&directory, handshake).error.unwrap().code();
    let (mut future, mut nameless) = (wire::handshake("bob"), wire::handshake("bob"));
    future.proto_version = 2;
    nameless.client_version.clear();
    assert_eq!(code(future), ErrorCode::BadProtoVersion);
    assert_eq!(code(nameless), ErrorCode::BadPeerVersion);
}

#[test]
fn a_bad_first_frame_gets_an_error_that_names_the_cause() {
    let directory = Server::directory(&[]);
    let ping = wire::request(1, Payload::Ping(Ping {}));
    for (bytes, code, cause) in [
        (ping, ErrorCode::BadRequest, "Handshake"),
        (wire::frame(&[0xff; 9]), ErrorCode::BadRequest, "no Request"),
        (vec![0, 1, 0, 0], ErrorCode::LimitExceeded, "65536 bytes"),
    ] {
        let mut client = RawClient::dial(&directory.address());
        client.write(&bytes);
        let error = client.last_error();
        assert_eq!(error.code(), code);
        assert!(error.description.contains(cause), "{error:?}");
    }
}

#[test]
fn silent_connections_that_use_up_every_descriptor_are_closed_and_service_resumes() {
    let port = free_port();
    let directory = Process::spawn(
        Command::new("sh")
            .args(["-c", r#"ulimit -n 32 && exec "$0" "$1""#])
            .arg(binary("directory"))
            .arg(port.to_string()),
    );
    directory.stderr.wait_for("listening on");
    let mut silent = [(); 32].map(|()| RawClient::dial(&local(port)));
    directory.stderr.wait_for("cannot accept connections");
    let answer = RawClient::dial(&local(port)).shake(wire::handshake("bob"));
    assert_eq!(answer.error.unwrap().code(), ErrorCode::Unavailable);
    assert_eq!(silent[0].frame(), None);
}

#[test]
fn it_serves_grpc_health_and_reflection() {
    let directory = Server::directory(&[]);
    assert!(grpc::is_serving(&directory));
    let services = grpc::services(&directory);
    assert!(services.contains(&"trefoil.directory.v1.Directory".to_owned()));
    assert!(!services.iter().any(|name| name.contains("mesh")));
}
