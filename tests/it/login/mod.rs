//! Logging in to a broker with users, and keeping their file.

mod command;
mod protocols;
mod web;

use std::fs;

use tempfile::TempDir;
use trefoil_proto::bus::Handshake;

use crate::harness::{Finished, Process, RawClient, Server, Signal, wire};

/// A users file. Each user's password is its name and `:secret`.
struct UsersFile(TempDir);

impl UsersFile {
    fn of(admins: &[&str]) -> Self {
        let file = Self(tempfile::tempdir().unwrap());
        for name in admins {
            let added = file.edit(&["add", name, "--admin"], &format!("{name}:secret\n"));
            assert_eq!(added.code, Some(0), "{added:?}");
        }
        file
    }

    fn beside(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn path(&self) -> String {
        self.beside("users.toml")
    }

    fn edit(&self, args: &[&str], input: &str) -> Finished {
        let path = self.path();
        let mut command =
            Process::start("trefoil", &[&["user"], args, &["--file", &path]].concat());
        command.write(input);
        command.finish()
    }

    fn broker(&self, more: &[&str]) -> Server {
        let (path, secret) = (self.path(), self.beside("secret"));
        fs::write(&secret, "what only the brokers know").unwrap();
        let args = ["--users", &path, "--cluster-secret-file", &secret];
        Server::broker(&[&args, more].concat())
    }

    fn remove(&self, name: &str, broker: &mut Server) {
        assert_eq!(self.edit(&["remove", name], "").code, Some(0));
        broker.signal(Signal::HUP);
        broker.stderr.wait_for("disconnecting 1");
    }
}

fn handshake(user: &str, password: &str) -> Handshake {
    Handshake {
        user: user.into(),
        password: password.into(),
        ..wire::handshake("somebody else")
    }
}

#[track_caller]
fn native(broker: &Server, user: &str) -> RawClient {
    RawClient::connect_with(
        &broker.address(),
        handshake(user, &format!("{user}:secret")),
    )
}
