//! The less obvious ways to a topic that a user has no right on. The plain ones are a table in
//! `tests/interop`.

mod amqp;
mod bindings;
mod hop;
mod mqtt;
mod replies;
mod topics;
mod websocket;

use std::fs;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;
use trefoil_proto::bus::Handshake;

use crate::harness::http::Answer;
use crate::harness::{Process, RawClient, Server, Signal, eventually_eq, network_name, wire};

const PASSWORD: &str = "sesame";
const ADMIN: &str = "root";

/// The line of a users file that holds the password.
static HASH_LINE: LazyLock<String> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("users.toml");
    let args = ["user", "add", ADMIN, "--file", file.to_str().unwrap()];
    let mut adding = Process::start("trefoil", &args);
    adding.write(format!("{PASSWORD}\n"));
    adding.close_input();
    assert!(adding.wait().success());
    let text = fs::read_to_string(file).unwrap();
    let line = text.lines().find(|line| line.starts_with("password"));
    line.unwrap().to_owned()
});

/// A name, and the patterns to publish and to subscribe, with blanks between them.
type User<'a> = (&'a str, &'a str, &'a str);

/// Brokers with some users, and an admin.
struct Site {
    network: Vec<Server>,
    folder: TempDir,
}

fn write_users(folder: &TempDir, users: &[User]) {
    let mut text = format!("[users.{ADMIN}]\n{}\nadmin = true\n", *HASH_LINE);
    for (name, publish, subscribe) in users {
        let [publish, subscribe] =
            [publish, subscribe].map(|it| Vec::from_iter(it.split_whitespace()));
        text += &format!("[users.{name}]\n{}\n", *HASH_LINE);
        text += &format!("publish = {publish:?}\nsubscribe = {subscribe:?}\n");
    }
    fs::write(folder.path().join("users.toml"), text).unwrap();
}

impl Site {
    fn start(size: usize, users: &[User]) -> Self {
        Self::start_with(size, users, &[])
    }

    fn start_with(size: usize, users: &[User], flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_users(&folder, users);
        let path = |name| folder.path().join(name).to_str().unwrap().to_owned();
        let (users, secret) = (path("users.toml"), path("secret"));
        fs::write(&secret, "0123456789abcdef".repeat(4)).unwrap();
        let args = [
            "--hop",
            "0",
            "--users",
            &users,
            "--cluster-secret-file",
            &secret,
        ];
        let (name, mut network) = (network_name(), Vec::<Server>::new());
        for _ in 0..size {
            let (first, mut args) = (network.first().map(Server::address), args.to_vec());
            args.extend(["--network", &name]);
            args.extend(flags);
            args.extend(first.iter().flat_map(|address| ["-b", address]));
            network.push(Server::broker(&args));
        }
        for broker in &network {
            eventually_eq(|| serving_brokers(broker), size);
        }
        Self { network, folder }
    }

    /// Replaces the users, and waits until every broker has dismissed the one that has `changed`.
    fn reload(&mut self, changed: &str, users: &[User]) {
        write_users(&self.folder, users);
        for broker in &mut self.network {
            let mut witness = native(broker, changed, "");
            broker.signal(Signal::HUP);
            while witness.frame().is_some() {}
        }
    }

    fn broker(&self) -> &Server {
        &self.network[0]
    }

    fn native(&self, user: &str) -> RawClient {
        native(self.broker(), user, "")
    }

    fn http(&self, user: &str, line: &str, body: &str) -> Answer {
        (self.broker()).http_with(line, &[("Authorization", &basic(user))], body)
    }
}

fn serving_brokers(broker: &Server) -> usize {
    let login = [("Authorization", &*basic(ADMIN))];
    let overview = broker
        .http_with("GET /console/api/overview", &login, "")
        .json;
    let all = overview["brokers"].as_array().into_iter().flatten();
    all.filter(|it| it["state"] == "serving").count()
}

fn basic(user: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{PASSWORD}"))
    )
}

fn native(broker: &Server, user: &str, instance: &'static str) -> RawClient {
    let handshake = Handshake {
        user: user.into(),
        password: PASSWORD.into(),
        instance: instance.into(),
        ..wire::handshake(user)
    };
    RawClient::connect_with(&broker.address(), handshake)
}

#[test]
fn a_printed_handshake_has_no_password() {
    let handshake = Handshake {
        user: "ada".into(),
        password: PASSWORD.into(),
        ..Handshake::default()
    };
    let printed = format!("{handshake:?}");
    assert!(
        printed.contains("ada") && !printed.contains(PASSWORD),
        "{printed}"
    );
}
