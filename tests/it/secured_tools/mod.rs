//! The Rust client and the commands, against brokers with TLS and users.

mod cert;
mod client;
mod commands;
mod relay;

use std::process::Command;

use tempfile::TempDir;
use trefoil::{Endpoint, Options, Trust};

use crate::harness::{Finished, Process, Server, binary, run};

/// The certificates, the secret and the users of one network.
pub struct Site(TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        succeeds(run("trefoil", &["cert", "--out", &site.file("")]));
        site
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn add_user(&self, name: &str, rights: &[&str]) {
        let file = self.file("users.toml");
        let args = [&["user", "add", name, "--file", &file], rights].concat();
        let mut adding = Process::start("trefoil", &args);
        adding.write(password_of(name) + "\n");
        succeeds(adding.finish());
    }

    fn remove_user(&self, name: &str) {
        let file = self.file("users.toml");
        succeeds(run("trefoil", &["user", "remove", name, "--file", &file]));
    }

    fn server_flags(&self) -> Vec<String> {
        let flags = [
            ("tls-cert", "localhost.pem"),
            ("tls-key", "localhost.key"),
            ("cluster-secret-file", "cluster.secret"),
        ];
        flags
            .map(|(flag, name)| format!("--{flag}={}", self.file(name)))
            .into()
    }

    pub fn broker(&self, more: &[&str]) -> Server {
        let mut flags = self.server_flags();
        flags.push(format!("--users={}", self.file("users.toml")));
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        Server::broker(&[&flags, more].concat())
    }

    fn directory(&self) -> Server {
        let flags = self.server_flags();
        Server::directory(&flags.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn options(&self, user: &str, server: &Server) -> Options {
        Options::new("label")
            .endpoint(server.address().parse::<Endpoint>().unwrap())
            .tls(Trust::file(self.file("ca.pem")).unwrap())
            .login(user, password_of(user))
    }

    /// Starts a command by TLS, with the user's password in its environment.
    fn start(&self, user: &str, name: &str, args: &[&str]) -> Process {
        let mut command = Command::new(binary(name));
        command
            .args(args)
            .args(["--tls-ca", &self.file("ca.pem"), "--user", user]);
        Process::spawn(command.env("TREFOIL_PASSWORD", password_of(user)))
    }
}

pub fn password_of(user: &str) -> String {
    format!("the password of {user}")
}

/// Gives its output.
#[track_caller]
fn succeeds(ended: Finished) -> String {
    assert_eq!(ended.code, Some(0), "{ended:?}");
    ended.stdout.join("\n")
}

#[track_caller]
fn fails(ended: Finished, code: i32, words: &str) {
    assert_eq!(ended.code, Some(code), "{ended:?}");
    assert!(
        ended.stderr.concat().contains(words),
        "{ended:?} lacks {words:?}"
    );
}
