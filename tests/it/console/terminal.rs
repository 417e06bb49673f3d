//! What a person at a terminal sees.

use super::alice_and_bob;
use super::pty::{COLUMNS, Pty};
use crate::harness::{Server, Signal, eventually};

const LEFT: &str = "\x1b[D";
const UP: &str = "\x1b[A";
const BACKSPACE: &str = "\x7f";
const CTRL_A: &str = "\x01";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_R: &str = "\x12";

#[test]
fn a_line_can_be_edited_and_recalled() {
    let broker = Server::broker(&[]);
    let mut tty = Pty::start("publisher", &broker);
    tty.press(&format!(
        "reate t1 Nxws{LEFT}{LEFT}{BACKSPACE}e{CTRL_A}c\rshow\r{UP}{UP}"
    ));
    tty.shows(&[
        "> create t1 News",
        "success",
        "> show",
        "t1 News 0",
        "> create t1 News",
    ]);
}

#[test]
fn tab_completes_commands_and_the_ids_of_the_moment() {
    let (network, mut alice, _bob) = alice_and_bob();
    let mut tty = Pty::start("subscriber", &network[1]);
    assert_eq!(alice.ask("create \"my id\" Mine"), "success");
    tty.press("s\tm\t\run\t\t");
    tty.shows(&["> sub \"my id\"", "success", "> unsub \"my id\""]);
}

#[test]
fn a_paste_of_many_lines_runs_them_all() {
    let (network, _alice, mut bob) = alice_and_bob();
    let mut tty = Pty::start("publisher", &network[1]);
    assert_eq!(bob.ask("sub p/#"), "success");
    let lines: String = (0..300)
        .map(|number| format!("publish\tp/1\tline {number}\r"))
        .collect();
    tty.press(&format!("create p/1 Pasted\r{lines}"));
    tty.press("\x1b[200~publish p/1 line 300\rpublish p/1 line 301\x1b[201~\r");
    for number in 0..302 {
        assert_eq!(
            bob.stamped(),
            format!("p/1:Pasted: line {number} (from tty)")
        );
    }
}

#[test]
fn a_message_prints_above_the_typed_line_and_leaves_its_cursor() {
    let (network, mut alice, _bob) = alice_and_bob();
    let mut tty = Pty::start("subscriber", &network[1]);
    tty.press(&format!("sub t1\rcurent{LEFT}{LEFT}{LEFT}"));
    tty.shows(&["> sub t1", "success", "> curent"]);
    alice.ask("publish t1 hello");
    let above = ["> sub t1", "success", "t1:World News: hello (from alice)"];
    tty.shows(&[&above[..], &["> curent"]].concat());
    tty.press("r\r");
    tty.shows(&[&above[..], &["> current", "t1 World News alice", ">"]].concat());
}

#[test]
fn a_message_prints_above_a_wrapped_line_and_during_a_history_search() {
    let (network, mut alice, _bob) = alice_and_bob();
    let mut tty = Pty::start("subscriber", &network[1]);
    let full_row = format!("> {}", "x".repeat(usize::from(COLUMNS) - 2));
    tty.press(&format!("sub t1\r{}yz", &full_row[2..]));
    tty.shows(&["> sub t1", "success", &full_row, "yz"]);
    alice.ask("publish t1 one");
    let above = [
        "> sub t1",
        "success",
        "t1:World News: one (from alice)",
        &full_row,
        "yz",
    ];
    tty.shows(&above);
    // As in a shell, Ctrl-C also drops the keys that are already waiting.
    tty.press(CTRL_C);
    tty.shows(&[&above[..], &[">"]].concat());
    tty.press(&format!("{CTRL_R}su"));
    let search = "(reverse-i-search)`su': sub t1";
    tty.shows(&[&above[..], &[search]].concat());
    alice.ask("publish t1 two");
    tty.shows(&[&above[..], &["t1:World News: two (from alice)", search]].concat());
}

#[test]
fn every_way_out_restores_the_terminal() {
    let broker = Server::broker(&[]);
    for keys in [CTRL_D, CTRL_C, "quit\r", &format!("list\r{CTRL_D}")] {
        let mut tty = Pty::start("subscriber", &broker);
        tty.press(keys);
        tty.exits_cleanly();
    }
    for signal in [Signal::INT, Signal::TERM] {
        let mut tty = Pty::start("publisher", &broker);
        tty.press("half typed");
        tty.shows(&["> half typed"]);
        tty.signal(signal);
        tty.exits_cleanly();
    }
}

#[test]
fn editing_goes_on_after_a_suspension() {
    let broker = Server::broker(&[]);
    let mut tty = Pty::start("subscriber", &broker);
    tty.press("li");
    tty.shows(&["> li"]);
    tty.signal(Signal::STOP);
    tty.reset_modes();
    tty.signal(Signal::CONT);
    eventually("the editor has the terminal", || tty.reads_single_keys());
    tty.press("\t");
    tty.shows(&["> list"]);
}
