//! Who may link, register and administer.

use std::path::Path;

use tokio::net::TcpListener;
use tonic::Code;
use trefoil_proto::grpc::GrpcChannel;
use trefoil_proto::mesh::{InitRequest, RetireRequest, StatusRequest, mesh_client::MeshClient};
use trefoil_proto::security::{self, ClusterSecret, Security, Socket, Tls};
use trefoil_proto::tls::Trust;

use super::*;
use crate::client_support::soon;
use crate::harness::{grpc, network_name};

fn pair(listener: &[&str], dialler: &[&str]) -> [Server; 2] {
    let network = network_name();
    let first = Server::broker(&[listener, &["--network", &network]].concat());
    let second =
        Server::broker(&[dialler, &["--network", &network, "-b", &first.address()]].concat());
    [first, second]
}

#[test]
fn brokers_link_by_their_own_chain_an_authority_or_the_secret() {
    let (keys, other) = (Keys::new(), Keys::new());
    let both = keys.tls(&["--tls-ca", &keys.ca]);
    for (listener, dialler) in [
        (keys.tls(&[]), keys.tls(&[])),
        (both.clone(), both.clone()),
        (keys.tls(&keys.secret(&[])), other.tls(&keys.secret(&[]))),
        (keys.secret(&[]), keys.secret(&[])),
    ] {
        pair(&listener, &dialler)[1].stderr.wait_for("linked to");
    }
}

#[test]
fn a_mismatch_is_logged_on_both_sides() {
    let (keys, other) = (Keys::new(), Keys::new());
    let strict = keys.tls(&keys.secret(&["--tls-ca", &keys.ca]));
    for (listener, dialler, heard, told) in [
        (
            keys.secret(&[]),
            other.secret(&[]),
            "not the same",
            "not the same",
        ),
        (
            keys.secret(&[]),
            vec![],
            "does not have the cluster secret",
            "needs the cluster secret",
        ),
        (
            vec![],
            keys.secret(&[]),
            "we have no --cluster-secret-file",
            "has no cluster secret",
        ),
        (
            other.tls(&[]),
            keys.tls(&[]),
            "TLS handshake failed",
            "invalid peer certificate",
        ),
        (
            other.tls(&keys.secret(&[])),
            strict,
            "TLS handshake failed",
            "invalid peer certificate",
        ),
    ] {
        let [first, second] = pair(&listener, &dialler);
        first.stderr.wait_for(heard);
        assert!(second.stderr.wait_for("cannot link").contains(told));
        assert_eq!(first.stderr.count("linked to"), 0);
        assert!(grpc::is_serving(&first));

        let directory = Server::directory(&listener);
        let broker = Server::broker(&[&dialler[..], &["-d", &directory.address()]].concat());
        directory.stderr.wait_for(heard);
        assert!(broker.stderr.wait_for("cannot register").contains(told));
        assert!(directory.brokers().is_empty());
    }
}

#[test]
fn durable_topics_are_replicated_among_brokers_that_a_secured_directory_introduces() {
    let (keys, network) = (Keys::new(), network_name());
    let flags = keys.tls(&keys.secret(&["--network", &network]));
    let directory = Server::directory(&flags);
    let start = |_| Server::broker(&[&flags[..], &["-d", &directory.address()]].concat());
    let mut brokers = [0, 1, 2].map(start);
    crate::harness::eventually("all are linked", || {
        brokers.iter().all(|it| it.stderr.count("linked to") >= 2)
    });
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        use crate::durable::library::{create, read_all, write};
        let (writer, _events) = crate::client_support::connect(&brokers[0], "writer").await;
        create(&writer, "ledger", 3).await;
        write(&writer, "ledger", 0..100).await;
        let (reader, _events) = crate::client_support::connect(&brokers[2], "reader").await;
        assert_eq!(read_all(&reader, "ledger").await.len(), 100);
    });
    brokers[0].kill();
    let mode = std::os::unix::fs::MetadataExt::mode(&brokers[0].data_dir().metadata().unwrap());
    assert_eq!(mode & 0o077, 0, "the data folder is private");
}

#[tokio::test]
async fn a_relay_between_two_tls_sessions_cannot_pass_a_proof_on() {
    let keys = Keys::new();
    let broker = Server::broker(&keys.tls(&keys.secret(&[])));
    let trust = Trust::file(Path::new(&keys.ca)).unwrap();
    let secret = ClusterSecret::load(&keys.secret).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (relay, target) = (
        listener.local_addr().unwrap().into(),
        broker.address().parse().unwrap(),
    );
    let relaying = async {
        let guard = Security::new(Some(Tls::load(&keys.cert, &keys.key, None).unwrap()), None);
        let near = Socket::new(listener.accept().await.unwrap().0).unwrap();
        let mut near = guard.accept_tls(near).await.unwrap();
        let mut far = security::dial(&target, Some(&trust), None).await.unwrap();
        drop(tokio::io::copy_bidirectional(&mut near, &mut far).await);
    };
    let dialling = security::dial(&relay, Some(&trust), Some(&secret));
    let (relayed, ()) = soon(async { tokio::join!(dialling, relaying) }).await;
    assert!(relayed.unwrap_err().to_string().contains("not the same"));
    soon(security::dial(&target, Some(&trust), Some(&secret)))
        .await
        .unwrap();
}

/// The refusals of status, init and retire. `Ok` stands for getting past the guard.
async fn verdicts(address: &str, secret: Option<&str>, login: Option<(&str, &str)>) -> [Code; 3] {
    let (address, secret) = (
        address.parse().unwrap(),
        secret.map(|it| ClusterSecret::load(it).unwrap()),
    );
    let socket = security::dial(&address, None, secret.as_ref())
        .await
        .unwrap();
    let mut channel = GrpcChannel::open(socket, &address).await.unwrap();
    if let Some((user, password)) = login {
        channel = channel.with_login(user, password);
    }
    let mut client = MeshClient::new(channel);
    let faults = [
        soon(client.status(StatusRequest {})).await.err(),
        soon(client.init(InitRequest::default())).await.err(),
        soon(client.retire(RetireRequest::default())).await.err(),
    ];
    faults.map(|fault| match fault.map(|it| it.code()) {
        Some(code @ (Code::Unauthenticated | Code::PermissionDenied)) => code,
        _ => Code::Ok,
    })
}

#[tokio::test]
async fn with_users_the_status_takes_a_login_and_a_change_an_admin() {
    use Code::{Ok, PermissionDenied as Denied, Unauthenticated};
    let keys = Keys::new();
    let broker = Server::broker(&keys.secret(&["--users", &keys.users()]));
    for (secret, login, expected) in [
        (None, None, [Unauthenticated; 3]),
        (None, Some(("root", "wrong")), [Unauthenticated; 3]),
        (None, Some(("ada", "open sesame")), [Ok, Denied, Denied]),
        (None, Some(("root", "open sesame")), [Ok; 3]),
        (Some(&*keys.secret), None, [Ok; 3]),
    ] {
        assert_eq!(
            verdicts(&broker.address(), secret, login).await,
            expected,
            "{login:?}"
        );
    }
}

#[tokio::test]
async fn without_users_a_change_takes_the_secret_or_loopback() {
    use Code::{Ok, PermissionDenied as Denied};
    let keys = Keys::new();
    let near = Server::broker(&keys.secret(&[]));
    assert_eq!(verdicts(&near.address(), None, None).await, [Ok; 3]);
    let Some(ip) = outer_ip() else { return };
    let far = Server::broker(&keys.secret(&["--bind", &ip.to_string()]));
    let address = format!("{ip}:{}", far.port());
    assert_eq!(verdicts(&address, None, None).await, [Ok, Denied, Denied]);
    assert_eq!(verdicts(&address, Some(&keys.secret), None).await, [Ok; 3]);
}
