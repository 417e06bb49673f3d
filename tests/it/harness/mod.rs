//! Starts brokers, directories and consoles for the tests, and talks to them.
//!
//! Every wait has a deadline, and every process dies with the value that holds it. When a test
//! fails, the last output of each of its processes is printed.

mod client;
mod console;
pub mod grpc;
pub mod http;
mod network;
mod ports;
mod process;
mod proxy;
mod server;
pub mod wire;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use client::RawClient;
pub use console::Console;
pub use network::Network;
pub use ports::{free_port, local};
pub use process::{Finished, Output, Process, Signal, binary, run};
pub use proxy::Proxy;
pub use server::{Server, network_name};

/// How long any one wait may take. Only a failing test ever waits so long.
pub const DEADLINE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

/// Waits until `holds` is true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(&mut holds), "gave up waiting until {what}");
}

/// Waits until `observe` returns `expected`, and shows its last value if it never does.
#[track_caller]
pub fn eventually_eq<T, E>(mut observe: impl FnMut() -> T, expected: E)
where
    T: PartialEq<E> + Debug,
    E: Debug,
{
    if !poll(&mut || observe() == expected) {
        assert_eq!(observe(), expected, "gave up waiting");
    }
}

fn poll(holds: &mut dyn FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > DEADLINE {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}
