//! Both consoles over a transport that other processes can reach.

use super::Rig;
use crate::harness::eventually_eq;

pub async fn the_consoles_hold_their_dialogue(rig: Rig) {
    let mut alice = rig.console("publisher", 0, "alice");
    let mut bob = rig.console("subscriber", 2, "bob");
    assert_eq!(alice.ask("create t1 World News"), "success");
    assert_eq!(bob.ask("list"), "t1 World News alice");
    assert_eq!(bob.ask("sub t1"), "success");
    assert_eq!(alice.ask("show t1"), "t1 World News 1");
    assert_eq!(alice.ask("publish t1 hello there"), "success");
    assert_eq!(bob.stamped(), "t1:World News: hello there (from alice)");
    assert_eq!(alice.ask("delete t1"), "success");
    assert_eq!(
        bob.stamped(),
        "t1:World News: topic deleted by its publisher; unsubscribed"
    );
    assert_eq!((alice.finish().code, bob.finish().code), (Some(0), Some(0)));
}

pub async fn a_killed_console_leaves_nothing_behind(rig: Rig) {
    let mut alice = rig.console("publisher", 0, "alice");
    let mut bob = rig.console("subscriber", 1, "bob");
    let mut carol = rig.console("subscriber", 2, "carol");
    assert_eq!(alice.ask("create t1 News"), "success");
    assert_eq!(bob.ask("sub t1"), "success");
    assert_eq!(carol.ask("sub t1"), "success");
    carol.kill();
    eventually_eq(|| alice.ask("show t1"), "t1 News 1");
    alice.kill();
    assert_eq!(
        bob.stamped(),
        "t1:News: topic deleted, its publisher is gone; unsubscribed"
    );
    assert_eq!(bob.ask("list"), "success no topics");
}
