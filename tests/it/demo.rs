//! `trefoil demo`: the showing, the commands that it prints, and how it stops.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Process, Signal, binary, eventually, http, run};

const LAST_LINE: &str = "Press Ctrl-C";

/// What follows `marker` on each line that has it.
fn after<'a>(lines: &'a [String], marker: &str) -> Vec<&'a str> {
    let rests = lines.iter().filter_map(|line| line.split_once(marker));
    rests.map(|(_, rest)| rest).collect()
}

/// Runs a printed command in a shell, as if it were pasted there.
fn paste(command: &str, path: &Path) -> Process {
    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("exec {command}"));
    let console = Process::spawn(shell.current_dir("/").env("PATH", path));
    console.stdout.wait_for("Please select command");
    console
}

/// Follows the demo's invitation, and returns the publisher's command.
fn join_in(trefoil: &Path, path: &Path) -> String {
    let demo = Process::spawn(Command::new(trefoil).arg("demo").env("PATH", path));
    let command = demo.stdout.wait_for("publisher dave");
    let mut dave = paste(&command, path);
    let mut erin = paste(&demo.stdout.wait_for("subscriber erin"), path);
    dave.write("create t1 Chat\n");
    dave.stdout.wait_for("success");
    erin.write("sub t1\n");
    erin.stdout.wait_for("success");
    dave.write("publish t1 hello\n");
    erin.stdout.wait_for("t1:Chat: hello (from dave)");
    command.trim().to_owned()
}

#[test]
fn every_message_reaches_both_other_brokers_in_order() {
    let demo = run("trefoil", &["demo", "--once"]);
    assert_eq!(demo.code, Some(0), "{demo:?}");
    assert!(demo.stderr.is_empty(), "{demo:?}");
    let published = after(&demo.stdout, "alice publishes: ");
    assert_eq!(published.len(), 3);
    let expected: Vec<_> = published
        .iter()
        .map(|text| format!("{text} (from alice)"))
        .collect();
    assert_eq!(
        after(&demo.stdout, "bob, on broker 2,   receives: "),
        expected
    );
    assert_eq!(
        after(&demo.stdout, "carol, on broker 3, receives: "),
        expected
    );
}

#[test]
fn installed_consoles_are_offered_by_name() {
    let trefoil = binary("trefoil");
    let command = join_in(&trefoil, trefoil.parent().unwrap());
    assert!(command.starts_with("publisher dave "), "{command}");
}

#[test]
fn the_printed_commands_work_when_no_other_binary_was_built() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let awkward = folder.path().join("dave's $HOME");
    fs::create_dir(&awkward).unwrap();
    // A fresh copy can be "busy" while other tests fork, and a link cannot.
    let alone = awkward.join("trefoil");
    fs::hard_link(binary("trefoil"), &alone).unwrap();
    let command = join_in(&alone, folder.path());
    assert!(command.contains("/trefoil' publisher dave "), "{command}");
}

#[test]
fn the_printed_console_has_traffic_of_every_kind_and_the_terminal_stays_quiet() {
    let mut demo = Process::start("trefoil", &["demo"]);
    let url = demo.stdout.wait_for("http://");
    let address = url.trim().trim_start_matches("http://").trim_matches('/');
    let is_above = |path: &str, pointer: &str, least: u64| {
        let line = format!("GET /console/api/{path}");
        let list = http::request(address, &line, &[], "").unwrap().expect(200);
        list["items"][0].pointer(pointer).and_then(Value::as_u64) > Some(least)
    };
    for (path, pointer, least) in [
        ("topics?search=sensors", "/messages", 0),
        ("topics?id=ticker", "/messages", 0),
        ("topics?id=ticker", "/subscribers", 1),
        ("stored?search=orders", "/groups/0/lag", 2),
        ("queues", "/messages", 1),
        ("queues", "/consumers", 0),
    ] {
        eventually(&format!("{path} {pointer}"), || {
            is_above(path, pointer, least)
        });
    }
    demo.signal(Signal::INT);
    let demo = demo.finish();
    assert_eq!(demo.code, Some(0), "{demo:?}");
    assert!(demo.stderr.is_empty(), "{demo:?}");
    assert!(
        demo.stdout.last().unwrap().starts_with(LAST_LINE),
        "{demo:?}"
    );
}

#[test]
fn either_signal_stops_the_demo_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut demo = Process::start("trefoil", &["demo"]);
        demo.stdout.wait_for(LAST_LINE);
        demo.signal(signal);
        let demo = demo.finish();
        assert_eq!(demo.code, Some(0), "{demo:?}");
        assert!(demo.stderr.is_empty(), "{demo:?}");
    }
}

#[test]
fn the_tool_explains_itself() {
    let version = format!("trefoil {}", env!("CARGO_PKG_VERSION"));
    assert_eq!(run("trefoil", &["--version"]).stdout, [version]);
    let help = run("trefoil", &["--help"]).stdout.join("\n");
    assert!(help.contains("trefoil demo --once"), "{help}");
    let mistyped = run("trefoil", &["dmeo"]);
    assert_eq!(mistyped.code, Some(2));
    assert!(
        mistyped.stderr.join("\n").contains("'demo'"),
        "{mistyped:?}"
    );
}
