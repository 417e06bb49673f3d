//! The live network recovers unaided when brokers die, links break and readers stall.

mod bindings;
mod brokers;
mod feed;
mod links;
mod stalled;

use crate::harness::{Console, Server};

const UNREACHABLE: &str = "t1:News: publisher unreachable; unsubscribed";
const RESUBSCRIBED: &str = "t1:News: resubscribed; messages may have been missed";

/// A publisher console that owns `t1`.
#[track_caller]
fn owner(name: &str, broker: &Server) -> Console {
    let mut console = Console::publisher(name, broker);
    assert_eq!(console.ask("create t1 News"), "success");
    console
}

/// A subscriber console that reads `t1`.
#[track_caller]
fn reader(broker: &Server) -> Console {
    let mut console = Console::subscriber("bob", broker);
    assert_eq!(console.ask("sub t1"), "success");
    console
}

/// Checks that alice's next message is the next line of each reader.
#[track_caller]
fn assert_heard(alice: &mut Console, readers: &[&Console]) {
    assert_eq!(alice.ask("publish t1 hello"), "success");
    for reader in readers {
        assert_eq!(reader.stamped(), "t1:News: hello (from alice)");
    }
}
