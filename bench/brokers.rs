//! Broker processes for the benchmarks that are written on the client library.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A broker on a free port, killed when dropped.
pub struct Broker {
    pub process: Child,
    pub address: String,
}

/// `chosen`, or the broker that was built beside this program.
pub fn binary(chosen: Option<PathBuf>) -> Result<PathBuf> {
    chosen.map_or_else(
        || Ok(std::env::current_exe()?.with_file_name("../broker")),
        Ok,
    )
}

impl Broker {
    /// Starts it, and waits until it has said that it listens in so many `ways`.
    pub fn start(binary: &Path, arguments: &[&str], ways: usize) -> Result<Self> {
        let mut command = Command::new(binary);
        command.arg("0").args(arguments).env("TREFOIL_LOG", "info");
        let process = command.stderr(Stdio::piped()).spawn();
        let process = process.with_context(|| format!("cannot start {}", binary.display()))?;
        let address = String::new();
        let mut broker = Self { process, address };
        let log = broker.process.stderr.take().context("there is no log")?;
        let mut lines = BufReader::new(log).lines().map_while(Result::ok);
        let place = |line: String| Some(line.split_once("listening on ")?.1.to_owned());
        let places: Vec<_> = lines.by_ref().filter_map(place).take(ways).collect();
        ensure!(places.len() == ways, "the broker did not start");
        broker.address = places[0].chars().take_while(|c| *c != ' ').collect();
        // A full pipe would block the broker.
        std::thread::spawn(move || lines.count());
        Ok(broker)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
