//! One broker or directory process, which can be restarted in place.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::{Process, RawClient, free_port, local};

/// A `--network` name that no other test has, so that stray dials never link two tests.
pub fn network_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("test-{}-{count}", std::process::id())
}

/// A broker or a directory. It dereferences to its [`Process`].
pub struct Server {
    binary: &'static str,
    port: u16,
    args: Vec<String>,
    process: Process,
    /// Its working folder, which outlasts restarts.
    folder: TempDir,
}

impl Server {
    /// Starts a broker on a free port, in a network of its own unless `args` names one, and waits
    /// until it listens.
    #[track_caller]
    pub fn broker(args: &[&str]) -> Self {
        Self::broker_at(free_port(), args)
    }

    /// As [`Server::broker`], on a given port.
    #[track_caller]
    pub fn broker_at(port: u16, args: &[&str]) -> Self {
        let name = network_name();
        let mut args = args.to_vec();
        if !args.contains(&"--network") {
            args.extend(["--network", &name]);
        }
        Self::spawn("broker", port, &args).listening()
    }

    /// Starts a directory on a free port, and waits until it listens.
    #[track_caller]
    pub fn directory(args: &[&str]) -> Self {
        Self::spawn("directory", free_port(), args).listening()
    }

    /// Starts `binary PORT ARGS...` without waiting for it.
    pub fn spawn(binary: &'static str, port: u16, args: &[&str]) -> Self {
        let mut all = vec![port.to_string()];
        all.extend(args.iter().map(ToString::to_string));
        let folder = tempfile::tempdir().expect("a temporary folder");
        Self {
            process: start_in(&folder, binary, &all),
            folder,
            binary,
            port,
            args: all,
        }
    }

    /// Waits until it listens.
    #[track_caller]
    pub fn listening(self) -> Self {
        self.stderr.wait_for("listening on");
        self
    }

    /// Kills it if it still runs, starts it as before, and waits until it listens.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.process = start_in(&self.folder, self.binary, &self.args);
        self.stderr.wait_for("listening on");
    }

    /// A broker's default data folder, which exists once it has been used.
    pub fn data_dir(&self) -> PathBuf {
        let relative = format!("trefoil-data/{}", self.port);
        self.folder.path().join(relative)
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        local(self.port)
    }

    /// A client that it has accepted.
    #[track_caller]
    pub fn client(&self, name: &str) -> RawClient {
        RawClient::connect(&self.address(), name)
    }

    /// The brokers that it names in answer to a Handshake, in its order.
    #[track_caller]
    pub fn brokers(&self) -> Vec<String> {
        let mut client = RawClient::dial(&self.address());
        client.shake(super::wire::handshake("probe")).brokers
    }
}

fn start_in(folder: &TempDir, binary: &str, args: &[String]) -> Process {
    let mut command = Command::new(super::binary(binary));
    Process::spawn(command.args(args).current_dir(folder))
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
