//! The publisher and subscriber consoles, as people and scripts use them.

mod command_line;
mod dialogue;
mod input;
#[cfg(target_os = "linux")]
mod login;
mod notices;
mod pty;
mod scripting;
mod terminal;

use crate::harness::{Console, Finished, Network, Process, Server};

const STAMP_BYTES: usize = "25/12 14:03:07 ".len();

/// Three brokers, with alice owning `t1` at the first and bob subscribed to it at the last.
fn alice_and_bob() -> (Network, Console, Console) {
    let network = Network::start(3);
    let mut alice = Console::publisher("alice", &network[0]);
    let mut bob = Console::subscriber("bob", &network[2]);
    assert_eq!(alice.ask("create t1 World News"), "success");
    assert_eq!(bob.ask("sub t1"), "success");
    (network, alice, bob)
}

/// Starts `binary` under the name `script`, with further arguments.
fn start(binary: &str, broker: &Server, more: &[&str]) -> Process {
    Process::start(binary, &[&["script", &broker.address()], more].concat())
}

/// Runs a console on the whole of `input`, which must end it with status 0.
#[track_caller]
fn script(binary: &str, broker: &Server, more: &[&str], input: impl AsRef<[u8]>) -> Vec<String> {
    let mut console = start(binary, broker, more);
    console.write(input);
    let Finished {
        code,
        stdout,
        stderr,
    } = console.finish();
    assert_eq!((code, stderr), (Some(0), vec![]));
    stdout
}

/// Starts `subscriber --follow` and waits until it has subscribed to every id, network-wide.
fn follower(broker: &Server, options: &[&str], ids: &[&str]) -> Process {
    // It subscribes in order, so a report on the last topic shows that the others are in force.
    let follower = start(
        "subscriber",
        broker,
        &[options, &["--follow"], ids, &["_metrics"]].concat(),
    );
    follower.stdout.next_line();
    follower
}

/// A follower's next line that is not one of the broker's reports.
fn followed(follower: &Process) -> String {
    let mut lines = std::iter::repeat_with(|| follower.stdout.next_line());
    let deadline = std::time::Instant::now() + crate::harness::DEADLINE;
    let found =
        lines.find(|line| !line.contains("_metrics") || std::time::Instant::now() > deadline);
    found.expect("the iterator is endless")
}

#[track_caller]
fn assert_error(line: &str, cause: &str) {
    assert!(
        line.starts_with("error ") && line.contains(cause),
        "{line:?} is no error about {cause:?}"
    );
}
