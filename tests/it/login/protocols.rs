//! The login of each stream protocol, and the end of a removed user's connections.

use std::fs;

use trefoil::broker::{Broker, Config, Users};
use trefoil::{Endpoint, Options};
use trefoil_proto::bus::ErrorCode;

use super::{UsersFile, handshake, native};
use crate::amqp::client::Amqp;
use crate::harness::{RawClient, Server, Signal, run};
use crate::hop::client::Hop;
use crate::mqtt::client::{Mqtt, Version, hello, v5};

const WRONG: [(&str, &str); 3] = [("", ""), ("ada", "bob:secret"), ("eve", "ada:secret")];

#[test]
fn native_clients_log_in_and_go_by_the_users_name() {
    let users = UsersFile::of(&["ada", "bob"]);
    let mut broker = users.broker(&[]);
    for (user, password) in WRONG {
        let mut client = RawClient::dial(&broker.address());
        let error = client.shake(handshake(user, password)).error.unwrap();
        assert_eq!(error.code(), ErrorCode::NotAllowed);
        assert_eq!(client.frame(), None);
    }
    let (mut ada, mut bob) = (native(&broker, "ada"), native(&broker, "bob"));
    ada.create("t", "T").unwrap();
    assert!(format!("{:?}", bob.list()).contains("\"ada\""));

    users.remove("ada", &mut broker);
    assert_eq!(ada.last_error().code(), ErrorCode::NotAllowed);
    assert_eq!(bob.list(), []);
    let again = RawClient::dial(&broker.address()).shake(handshake("ada", "ada:secret"));
    assert!(again.error.is_some());
}

#[test]
fn mqtt_clients_log_in() {
    let users = UsersFile::of(&["ada"]);
    let mut broker = users.broker(&[]);
    let login = |user: &str, password: &str| v5::Connect {
        username: Some(user.into()),
        password: Some(password.to_owned().into()),
        ..hello("ada")
    };
    for (user, password) in WRONG {
        let answer = Mqtt::dial(&broker, Version::V5).shake(login(user, password));
        assert_eq!(u8::from(answer.reason_code), 0x87);
    }
    let (mut ada, _) = Mqtt::connect(&broker, Version::V5, login("ada", "ada:secret"));
    users.remove("ada", &mut broker);
    ada.expect_end(0x87);
}

#[test]
fn amqp_clients_log_in_by_either_mechanism() {
    let users = UsersFile::of(&["ada"]);
    let mut broker = users.broker(&[]);
    let dial = || Amqp::dial(&broker.address());
    for (user, password) in WRONG {
        let refused = dial().log_in("PLAIN", format!("\0{user}\0{password}").as_bytes());
        assert_eq!(refused.unwrap_err().code, 403);
    }
    let table = b"\x05LOGINS\0\0\0\x03ada\x08PASSWORDS\0\0\0\x0aada:secret";
    dial().log_in("AMQPLAIN", table).unwrap();
    let mut ada = dial();
    ada.log_in("PLAIN", b"\0ada\0ada:secret").unwrap();
    ada.tune("/", 131_072, 0).unwrap();
    users.remove("ada", &mut broker);
    let closed = ada.reply().unwrap_err();
    assert_eq!((closed.channel, closed.code), (0, 320));
}

#[test]
fn hop_clients_log_in_with_their_first_form() {
    let users = UsersFile::of(&["ada"]);
    let mut broker = users.broker(&["--hop", "0"]);
    for (first, why) in [
        ("(unsubscribe x)", "first form"),
        ("(login ada no)", "wrong"),
    ] {
        let mut hop = Hop::dial(&broker);
        hop.send(first);
        hop.error(why);
        assert_eq!(hop.next_form(), None);
    }
    let mut ada = Hop::dial(&broker);
    ada.write(" (3:hop0:)\n(5:login 3:ada 10:ada:secret) (9:subscribe2:me0:0:2:me1:k)");
    ada.expect("(login-ok ada)");
    ada.expect(r#"(post k (subscribe-ok me) "")"#);
    users.remove("ada", &mut broker);
    ada.error("removed");
    assert_eq!(ada.next_form(), None);

    let open = Server::broker(&["--hop", "0"]);
    let mut anyone = Hop::dial(&open);
    anyone.send("(login eve any)");
    anyone.expect("(login-ok eve)");
}

#[tokio::test]
async fn a_socket_file_needs_a_login_and_the_brokers_own_process_does_not() {
    let users = UsersFile::of(&["ada"]);
    let mut config = Config::default();
    config.users = Some(Users::read(users.path()).unwrap());
    let (broker, socket) = (Broker::start(config), users.beside("socket"));
    broker.listen_unix(&socket).await.unwrap();
    let (own, _) = broker.connect("own").await.unwrap();
    let options = || Options::new("local").endpoint(Endpoint::unix(&socket));
    assert!(options().connect().await.is_err());
    assert!(options().login("ada", "ada:secret").connect().await.is_ok());

    let nobody = Users::parse("").unwrap();
    broker.replace_users(&nobody).unwrap();
    own.create("t", "T").await.unwrap();
    assert!(
        Broker::start(Config::default())
            .replace_users(&nobody)
            .is_err()
    );
}

#[test]
fn a_failure_is_logged_without_the_password_even_if_that_was_given_as_the_name() {
    let users = UsersFile::of(&["ada"]);
    let broker = users.broker(&[]);
    for (user, password, logged) in [
        ("ada", "hunter2", "\"ada\""),
        ("hunter2", "ada", "an unknown user"),
    ] {
        RawClient::dial(&broker.address()).shake(handshake(user, password));
        (broker.stderr).wait_for(&format!("failed login as {logged} from 127.0.0.1"));
    }
    assert_eq!(broker.stderr.count("hunter2"), 0);
}

#[test]
fn a_bad_file_stops_a_start_but_not_a_running_broker() {
    let users = UsersFile::of(&["ada"]);
    let mut broker = users.broker(&[]);
    fs::write(users.path(), "[users.ada]\npassword = 'hunter2'").unwrap();
    broker.signal(Signal::HUP);
    assert!((broker.stderr.wait_for("stay as they were")).contains("users.toml:2: "));
    native(&broker, "ada").ping();

    let refused = run("broker", &["0", "--users", &users.path()]);
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.concat().contains("users.toml:2: "));
}
