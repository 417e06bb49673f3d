//! Each command and its answer.

use super::{alice_and_bob, assert_error, script};
use crate::harness::{Console, Network, Process, Server, binary};

#[test]
fn each_console_opens_with_its_commands_and_explains_them() {
    let broker = Server::broker(&[]);
    for (console, opening, words) in [
        (
            "publisher",
            "Please select command: create, publish, show, delete.",
            [
                "create [ID] NAME",
                "publish ID MESSAGE",
                "show [ID|all]",
                "delete ID",
            ],
        ),
        (
            "subscriber",
            "Please select command: list, sub, current, unsub.",
            ["list", "sub ID", "current", "unsub ID"],
        ),
    ] {
        let lines = script(console, &broker, &[], "help\n");
        assert_eq!((lines[0].as_str(), lines.len()), (opening, 7));
        for (line, usage) in lines[1..].iter().zip(words) {
            assert!(line.starts_with(usage), "{line}");
        }
    }
}

#[test]
fn a_message_crosses_the_network_and_every_broker_counts_its_readers() {
    let (network, mut alice, mut bob) = alice_and_bob();
    let mut others = [0, 1].map(|at| Console::subscriber("other", &network[at]));
    for other in &mut others {
        assert_eq!(other.ask("sub t1"), "success");
    }
    assert_eq!(alice.ask("show t1"), "t1 World News 3");
    assert_eq!(alice.ask("publish t1 hello   there"), "success");
    for reader in others.iter().chain([&bob]) {
        assert_eq!(
            reader.stamped(),
            "t1:World News: hello   there (from alice)"
        );
    }
    assert_eq!(bob.ask("unsub t1"), "success");
    assert_eq!(bob.stamped(), "t1:World News: unsubscribed");
    assert_eq!(alice.ask("show t1"), "t1 World News 2");
}

#[test]
fn listings_are_sorted_by_id_and_say_when_they_are_empty() {
    let network = Network::start(3);
    let mut alice = Console::publisher("alice", &network[0]);
    let mut carol = Console::publisher("carol", &network[1]);
    let mut bob = Console::subscriber("bob", &network[2]);
    assert_eq!(alice.ask("show"), "success no topics");
    assert_eq!(bob.ask("list"), "success no topics");
    assert_eq!(alice.ask("create t2 Sport"), "success");
    assert_eq!(alice.ask("create \"a b\" Two Words"), "success");
    assert_eq!(carol.ask("create t1 World News"), "success");
    assert_eq!(bob.ask("current"), "success no topics");
    assert_eq!(bob.ask("sub t2"), "success");
    assert_eq!(bob.ask("sub \"a b\""), "success");
    for list in ["list", "list all"] {
        assert_eq!(
            [bob.ask(list), bob.line(), bob.line()],
            [
                "\"a b\" Two Words alice",
                "t1 World News carol",
                "t2 Sport alice"
            ]
        );
    }
    assert_eq!(
        [bob.ask("current"), bob.line()],
        ["\"a b\" Two Words alice", "t2 Sport alice"]
    );
    for show in ["show", "show all"] {
        assert_eq!(
            [alice.ask(show), alice.line()],
            ["\"a b\" Two Words 1", "t2 Sport 1"]
        );
    }
    assert_eq!(alice.ask("publish \"a b\" hi"), "success");
    assert_eq!(bob.stamped(), "\"a b\":Two Words: hi (from alice)");
}

#[test]
fn a_topic_with_only_a_name_gets_a_uuid() {
    let broker = Server::broker(&[]);
    let mut alice = Console::publisher("alice", &broker);
    let answer = alice.ask("create news");
    let id = answer.strip_prefix("success ").unwrap();
    let shape = id.replace(|digit: char| digit.is_ascii_hexdigit(), "0");
    assert_eq!(shape, "00000000-0000-0000-0000-000000000000");
    assert_eq!(alice.ask(&format!("show {id}")), format!("{id} news 0"));
}

#[test]
fn a_message_has_1_to_100_characters_as_a_reader_counts_them() {
    let (network, mut alice, bob) = alice_and_bob();
    let hundred = "👨‍👩‍👧e\u{301}".repeat(50);
    assert_error(&alice.ask("publish t1   "), "empty");
    assert_eq!(
        alice.ask(&format!("publish t1 {hundred}!")),
        "error the message has 101 characters, and the limit is 100"
    );
    assert_eq!(alice.ask(&format!("publish t1 {hundred}")), "success");
    assert_eq!(
        bob.stamped(),
        format!("t1:World News: {hundred} (from alice)")
    );

    let input = format!(
        "create t2 Long\npublish t2 {0}\npublish t2 {0}x\n",
        "x".repeat(500)
    );
    let lines = script("publisher", &network[1], &["--max-chars", "500"], input);
    assert_eq!(
        lines[1..],
        [
            "success",
            "success",
            "error the message has 501 characters, and the limit is 500"
        ]
    );
}

#[test]
fn only_the_owner_may_use_an_owned_topic_even_under_the_same_name() {
    let (network, mut alice, bob) = alice_and_bob();
    let mut impostor = Console::publisher("alice", &network[1]);
    for command in [
        "publish t1 forged",
        "show t1",
        "delete t1",
        "create t1 Mine",
    ] {
        assert_error(&impostor.ask(command), "t1");
    }
    assert_eq!(alice.ask("publish t1 real"), "success");
    assert_eq!(bob.stamped(), "t1:World News: real (from alice)");
}

#[test]
fn a_missing_topic_is_an_error_and_stays_missing() {
    let (_network, mut alice, mut bob) = alice_and_bob();
    for command in ["publish T1 hi", "show T1", "delete T1"] {
        assert_error(&alice.ask(command), "T1");
    }
    for command in ["sub T1", "unsub T1"] {
        assert_error(&bob.ask(command), "T1");
    }
    assert_eq!(bob.ask("list"), "t1 World News alice");
    assert_eq!(bob.finish().stdout.len(), 5);
}

#[test]
fn subscribing_twice_is_an_error_only_while_the_subscription_lasts() {
    let (_network, mut alice, mut bob) = alice_and_bob();
    assert_eq!(bob.ask("sub t1"), "error already subscribed to t1");
    assert_eq!(alice.ask("delete t1"), "success");
    assert_eq!(
        bob.stamped(),
        "t1:World News: topic deleted by its publisher; unsubscribed"
    );
    assert_eq!(alice.ask("create t1 Again"), "success");
    assert_eq!(bob.ask("sub t1"), "success");
}

#[test]
fn publishing_on_an_open_topic_joins_its_publishers() {
    let (network, mut alice, mut bob) = alice_and_bob();
    let mut sensor = super::start("publisher", &network[1], &["--pipe", "plant/heat"]);
    assert_eq!(bob.ask("sub plant/+"), "success");
    sensor.write("20\n");
    assert_eq!(bob.stamped(), "plant/heat:plant/heat: 20 (from script)");
    assert_eq!(
        [bob.ask("list"), bob.line()],
        ["plant/heat plant/heat -", "t1 World News alice"]
    );
    assert_eq!(alice.ask("publish plant/heat 21"), "success");
    assert_eq!(bob.stamped(), "plant/heat:plant/heat: 21 (from alice)");
    assert_eq!(
        [alice.ask("show"), alice.line()],
        ["plant/heat plant/heat 1", "t1 World News 1"]
    );
    assert_eq!(
        [bob.ask("current"), bob.line()],
        ["plant/+ plant/+ -", "t1 World News alice"]
    );
    assert_error(&bob.ask("sub plant/+"), "already");
    assert_eq!(bob.ask("unsub plant/+"), "success");
    assert_eq!(bob.stamped(), "plant/+:plant/+: unsubscribed");
}

#[test]
fn the_stamp_is_day_month_and_local_time() {
    let (network, mut alice, _bob) = alice_and_bob();
    let mut command = std::process::Command::new(binary("subscriber"));
    let mut far = Process::spawn(
        command
            .args(["far", &network[1].address()])
            .env("TZ", "FAR-13:30"),
    );
    far.write("sub t1\n");
    far.stdout.wait_for("success");
    let before = jiff::Timestamp::now().as_second();
    alice.ask("publish t1 now");
    let line = far.stdout.wait_for("(from alice)");
    let stamp = |second: i64| {
        let shifted = jiff::Timestamp::from_second(second + 13 * 3600 + 1800).unwrap();
        shifted.strftime("%d/%m %H:%M:%S t1:").to_string()
    };
    assert!(
        (before..=jiff::Timestamp::now().as_second())
            .any(|second| line.starts_with(&stamp(second))),
        "{line}"
    );
}

#[test]
fn metrics_print_as_names_and_values() {
    let broker = Server::broker(&[]);
    let mut bob = Console::subscriber("bob", &broker);
    assert_eq!(bob.ask("sub _metrics"), "success");
    let line = bob.stamped();
    assert!(
        line.starts_with("_metrics:_metrics: ") && line.ends_with(')'),
        "{line}"
    );
    assert!(
        line.contains(" num_clients=1 ") && line.contains(" drops=0 "),
        "{line}"
    );
}
