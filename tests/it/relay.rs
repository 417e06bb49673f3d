//! `trefoil relay` between separate networks.

use serde_json::{Value, json};
use trefoil_client::{Client, Event, Events, NoticeKind, Publish, Subscription, Topic};

use crate::client_support::{connect, event, message, notice, soon};
use crate::harness::{Network, Process, Proxy, Server, Signal, eventually, free_port, local, run};

/// All of these have one name, as networks do that nobody has named.
fn network() -> Server {
    Server::broker(&["--network", "default"])
}

fn start(from: &str, to: &str, rest: &[&str]) -> Process {
    Process::start("trefoil", &[&["relay", from, to], rest].concat())
}

fn relay(from: &Server, to: &Server, rest: &[&str]) -> Process {
    let relay = start(&from.address(), &to.address(), rest);
    let directions = 1 + usize::from(rest.contains(&"--both"));
    eventually("it relays", || {
        relay.stderr.count(": relaying") == directions
    });
    relay
}

async fn listen(server: &Server, patterns: &[&str]) -> (Client, Events) {
    let (client, events) = connect(server, "listener").await;
    for pattern in patterns {
        client
            .subscribe(Subscription::new(*pattern).wait())
            .await
            .unwrap();
    }
    (client, events)
}

async fn say(client: &Client, topic: &str, text: &str) {
    let message = Publish::new(topic, text).undeclared();
    soon(client.send_acked(&message)).await.unwrap();
}

async fn hear(events: &mut Events) -> String {
    String::from_utf8(message(events).await.data().to_vec()).unwrap()
}

/// The next event says that messages of this subscription may have been missed.
async fn hear_of_loss(events: &mut Events, pattern: &str) {
    let notice = notice(events).await;
    assert_eq!(
        (notice.kind, &*notice.topic.id),
        (NoticeKind::Missed, pattern)
    );
}

/// Each speaks in turn, three times round. A copy too many would arrive ahead of a later turn.
async fn all_hear_each_other_once(servers: &[&Server]) {
    let mut all = Vec::new();
    for server in servers {
        all.push(listen(server, &["t/#"]).await);
    }
    for turn in 0..3 * all.len() {
        say(&all[turn % all.len()].0, "t/x", &turn.to_string()).await;
        for (_, events) in &mut all {
            assert_eq!(hear(events).await, turn.to_string());
        }
    }
}

/// A relay that is back reports its outage, ahead of the next message that it carries.
async fn hear_past_reports(servers: &[&Server]) {
    let mut all = Vec::new();
    for server in servers {
        all.push(listen(server, &["t/#"]).await);
    }
    for turn in 0..all.len() {
        say(&all[turn].0, "t/x", "back").await;
        for (_, events) in &mut all {
            loop {
                match event(events).await {
                    Event::Notice(notice) => assert_eq!(notice.kind, NoticeKind::Missed),
                    Event::Message(message) => break assert_eq!(message.data(), b"back"),
                    other => panic!("expected a message or a notice, got {other:?}"),
                }
            }
        }
    }
}

async fn wait_for_relays_to_leave(client: &Client) {
    let is_mark = |topic: &Topic| topic.id.starts_with("$relay/mark/");
    soon(async { while client.list().await.unwrap().iter().any(is_mark) {} }).await;
}

fn totals(relay: &mut Process, signal: Signal) -> String {
    relay.signal(signal);
    assert_eq!(relay.wait().code(), Some(0));
    relay.stderr.wait_for("in all")
}

#[tokio::test]
async fn matching_messages_cross_one_way_and_refusals_are_counted() {
    let (a, b) = (network(), Server::broker(&["--max-message", "1KiB"]));
    let mut relay = relay(&a, &b, &["t/#", "t/+", "alarm"]);
    let (near, mut near_events) = listen(&a, &["t/back", "t/end"]).await;
    let (far, mut events) = listen(&b, &["#"]).await;
    far.create("t/taken", "Taken").await.unwrap();
    say(&far, "t/back", "stays").await;
    assert_eq!(hear(&mut events).await, "stays");

    near.create("t/owned", "Owned").await.unwrap();
    let full = Publish::new("t/owned", b"\xff\0").key("k");
    near.send(&full.header("h", "1").header("h", "2"))
        .await
        .unwrap();
    let arrived = message(&mut events).await;
    assert_eq!(
        (arrived.topic_id(), arrived.data(), arrived.key()),
        ("t/owned", &b"\xff\0"[..], &b"k"[..])
    );
    let headers: Vec<_> = arrived.headers().collect();
    assert!(
        matches!(headers[..], [("h", b"1"), ("h", b"2"), (":via", _)]),
        "{headers:?}"
    );

    say(&near, "other", "unmatched").await;
    say(&near, "t/taken", "refused").await;
    relay.stderr.wait_for("belongs to another publisher");
    say(&near, "t/large", &"x".repeat(2000)).await;
    relay.stderr.wait_for("over the broker's limit of 1024");
    say(&near, "alarm", "plain id").await;
    say(&near, "t/end", "end").await;
    hear_of_loss(&mut events, "#").await;
    assert_eq!(
        [hear(&mut events).await, hear(&mut events).await],
        ["plain id", "end"]
    );
    assert_eq!(hear(&mut near_events).await, "end");

    let totals = totals(&mut relay, Signal::TERM);
    assert!(
        totals.ends_with("3 carried, 2 refused, 0 left, 0 missed, and 0 gaps of unknown size"),
        "{totals}"
    );
}

#[tokio::test]
async fn nothing_returns_through_both_ways_or_opposite_relays_at_other_brokers() {
    let (a, mut b) = (Network::start(2), network());
    let both = relay(&a[0], &b, &["#", "--both"]);
    all_hear_each_other_once(&[&a[1], &b]).await;
    drop(both);

    let (there, back) = (relay(&a[0], &b, &["#"]), relay(&b, &a[1], &["#"]));
    all_hear_each_other_once(&[&a[0], &a[1], &b]).await;
    b.restart();
    there.stderr.wait_for("the destination is back");
    back.stderr.wait_for("the source is back");
    hear_past_reports(&[&a[0], &a[1], &b]).await;
    all_hear_each_other_once(&[&a[0], &a[1], &b]).await;
}

#[tokio::test]
async fn a_ring_and_a_triangle_of_one_hop_deliver_once() {
    let (a, b, c) = (network(), network(), network());
    let pairs = [(&a, &b), (&b, &c), (&c, &a)];
    for options in [&["#"][..], &["#", "--both", "--max-hops", "1"]] {
        let mut relays = pairs.map(|(from, to)| relay(from, to, options));
        all_hear_each_other_once(&[&a, &b, &c]).await;
        for relay in &mut relays {
            totals(relay, Signal::INT);
        }
    }
}

#[tokio::test]
async fn a_backlog_does_not_return_when_its_relay_has_lost_the_source() {
    let (a, b) = (network(), network());
    let (from_a, to_b) = (Proxy::to(a.port()), Proxy::to(b.port()));
    let _back = relay(&b, &a, &["t/#"]);
    let there = start(&from_a.address(), &to_b.address(), &["t/#"]);
    there.stderr.wait_for(": relaying");
    let ((near, mut near_events), (far, mut far_events)) =
        (listen(&a, &["t/#"]).await, listen(&b, &["t/#"]).await);

    to_b.refuse();
    there.stderr.wait_for("the destination is away");
    let before = from_a.bytes();
    let late = "late".repeat(500);
    say(&near, "t/x", &late).await;
    eventually("the relay has it", || from_a.bytes() > before + late.len());
    from_a.refuse();
    wait_for_relays_to_leave(&near).await;
    to_b.heal();

    assert_eq!(hear(&mut far_events).await, late);
    say(&far, "t/x", "answer").await;
    assert_eq!(
        [hear(&mut near_events).await, hear(&mut near_events).await],
        [&late, "answer"]
    );
}

#[tokio::test]
async fn a_backlog_does_not_return_through_a_relay_that_starts_after_the_source_was_lost() {
    let (mut a, b) = (Network::start(2), network());
    let (from_a, to_b) = (Proxy::to(a[0].port()), Proxy::to(b.port()));
    let there = start(&from_a.address(), &to_b.address(), &["t/#"]);
    there.stderr.wait_for(": relaying");
    let ((near, mut near_events), (far, mut far_events)) =
        (listen(&a[1], &["t/#"]).await, listen(&b, &["t/#"]).await);

    to_b.refuse();
    there.stderr.wait_for("the destination is away");
    let before = from_a.bytes();
    let late = "late".repeat(500);
    say(&near, "t/x", &late).await;
    eventually("the relay has it", || from_a.bytes() > before + late.len());
    assert_eq!(hear(&mut near_events).await, late);
    a[0].kill();
    wait_for_relays_to_leave(&near).await;
    hear_of_loss(&mut near_events, "t/#").await;
    let _back = relay(&b, &a[1], &["t/#"]);
    to_b.heal();

    assert_eq!(hear(&mut far_events).await, late);
    say(&far, "t/x", "answer").await;
    assert_eq!(hear(&mut near_events).await, "answer");
}

#[tokio::test]
async fn relays_that_come_and_go_leave_one_topic_behind() {
    let (a, b) = (network(), network());
    for _ in 0..3 {
        totals(&mut relay(&a, &b, &["t"]), Signal::TERM);
    }
    let (near, _) = connect(&a, "near").await;
    wait_for_relays_to_leave(&near).await;
    let topics = near.list().await.unwrap();
    let marks = topics.iter().filter(|it| it.id.starts_with("$relay/"));
    assert_eq!(marks.count(), 1);

    for number in 1..1024 {
        let id = format!("$relay/network/{number}");
        near.declare(&id).await.unwrap();
    }
    let refusal = near.declare("$relay/network/more").await.unwrap_err();
    assert!(refusal.to_string().contains("1024"), "{refusal}");
    relay(&a, &b, &["t"]);
}

#[tokio::test]
async fn one_network_on_both_sides_is_noticed_also_when_two_merge() {
    let (a, b) = (network(), network());
    let mut early = relay(&a, &b, &["t/#", "--both"]);
    let _joiner = Server::broker(&["--network", "default", "-b", &a.address(), &b.address()]);
    eventually("it notices", || early.stderr.count("the same network") == 2);
    let mut late = start(&a.address(), &b.address(), &["t/#"]);
    late.stderr.wait_for("both sides are the same network");
    all_hear_each_other_once(&[&a, &b]).await;
    for relay in [&mut early, &mut late] {
        assert!(totals(relay, Signal::TERM).contains("in all 0 carried"));
    }
}

#[tokio::test]
async fn it_starts_before_both_sides_outlasts_them_and_says_what_it_may_have_missed() {
    let (from, to) = (free_port(), free_port());
    let proxy = Proxy::to(to);
    let mut relay = start(&local(from), &proxy.address(), &["t/#"]);
    proxy.refuse();
    relay.stderr.wait_for("cannot reach a broker");
    let mut a = Server::broker_at(from, &[]);
    relay.stderr.wait_for("subscribed");
    say(&connect(&a, "early").await.0, "t/x", "waited").await;
    let mut b = Server::broker_at(to, &[]);
    let (_far, mut events) = listen(&b, &["t/#", "$relay/missed"]).await;
    proxy.heal();
    assert_eq!(hear(&mut events).await, "waited");

    a.restart();
    for why in ["the source is away", "the source was away"] {
        let report: Value = serde_json::from_str(&hear(&mut events).await).unwrap();
        assert_eq!(report, json!({"topic": "t/#", "missed": null, "why": why}));
        hear_of_loss(&mut events, "t/#").await;
    }
    relay
        .stderr
        .wait_for("may have missed messages of [\"t/#\"]");
    relay.stderr.wait_for("the source is back");
    say(&connect(&a, "late").await.0, "t/x", "again").await;
    assert_eq!(hear(&mut events).await, "again");

    a.kill();
    b.kill();
    relay.stderr.wait_for("the destination is away");
    assert!(totals(&mut relay, Signal::TERM).contains("2 carried"));
}

#[tokio::test]
async fn a_slow_reader_slows_the_publisher_and_a_stuck_destination_is_accounted_for() {
    const COUNT: u32 = 1500;
    let small = ["--max-outbound", "1MiB"];
    let (a, b) = (Server::broker(&small), Server::broker(&small));
    let proxy = Proxy::to(b.port());
    let relay = start(&a.address(), &proxy.address(), &["t"]);
    relay.stderr.wait_for(": relaying");
    let (near, _) = connect(&a, "publisher").await;
    let (_far, mut events) = listen(&b, &["t", "$relay/missed"]).await;
    let flood = async || {
        let mut data = vec![0; 96 << 10];
        for number in 0..COUNT {
            data[..4].copy_from_slice(&number.to_be_bytes());
            near.send(&Publish::new("t", &data).undeclared())
                .await
                .unwrap();
        }
        near.flush().await.unwrap();
    };

    // This is many times what all the buffers on the way hold.
    let reading = async {
        for number in 0..COUNT {
            assert_eq!(message(&mut events).await.data()[..4], number.to_be_bytes());
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
    };
    tokio::join!(flood(), reading);

    proxy.refuse();
    relay.stderr.wait_for("the destination is away");
    soon(flood()).await;
    proxy.heal();
    let (mut arrived, mut missed) = (0, 0);
    while arrived + missed < u64::from(COUNT) {
        match event(&mut events).await {
            Event::Message(message) if message.topic_id() == "t" => arrived += 1,
            Event::Message(report) => {
                let report: Value = serde_json::from_slice(report.data()).unwrap();
                missed += report["missed"].as_u64().unwrap_or(0);
            }
            Event::Notice(notice) if notice.kind == NoticeKind::Missed => {}
            other => panic!("unexpected {other:?}"),
        }
    }
    assert!(
        arrived > 0 && missed > 0 && arrived + missed == u64::from(COUNT),
        "{arrived} arrived, {missed} missed"
    );
    relay.stderr.wait_for("the source could not deliver them");
}

#[tokio::test]
async fn far_subscribers_are_told_once_of_the_time_in_which_a_relay_did_not_run() {
    let (a, b) = (network(), network());
    let _back = relay(&b, &a, &["t/#"]);
    let (near, mut near_events) = listen(&a, &["t/#"]).await;
    let (far, mut events) = listen(&b, &["t/#"]).await;
    relay(&a, &b, &["t/#"]).kill();
    let _forth = relay(&a, &b, &["t/#"]);
    hear_of_loss(&mut events, "t/#").await;
    // The relay that reads the far side must not take the notice back.
    for (speaker, text) in [(&far, "back"), (&near, "forth")] {
        say(speaker, "t/x", text).await;
        assert_eq!(
            [hear(&mut events).await, hear(&mut near_events).await],
            [text; 2]
        );
    }
}

#[tokio::test]
async fn it_moves_to_the_next_broker_of_a_side() {
    let (mut a, b) = (Network::start(2), network());
    let relay = start(
        &format!("{},{}", a[0].address(), a[1].address()),
        &b.address(),
        &["t/#", "--both"],
    );
    eventually("it relays", || relay.stderr.count(": relaying") == 2);
    assert!(a.brokers[0].terminate().success());
    eventually("it has moved", || relay.stderr.count("is back") == 2);
    all_hear_each_other_once(&[&a[1], &b]).await;
}

#[test]
fn a_directory_is_named_as_the_wrong_kind_of_side() {
    let directory = Server::directory(&[]);
    let _network = Network::through(&directory, 1);
    let mut relay = start(&directory.address(), &local(free_port()), &["t"]);
    relay.stderr.wait_for("this is a directory");
    assert!(totals(&mut relay, Signal::INT).contains("0 carried"));
}

#[test]
fn a_wrong_command_line_is_named_before_anything_is_dialled() {
    let side = local(free_port());
    for (rest, cause) in [
        (&[&side[..]][..], "<PATTERN>"),
        (&["nowhere", "t"], "has no port"),
        (&[&side, "a/#/b"], "# must be the last level"),
        (&[&side, "_metrics"], "each broker's own"),
        (&[&side, "t", "--max-hops", "0"], "--max-hops"),
    ] {
        let finished = run("trefoil", &[&["relay", &side], rest].concat());
        assert_eq!(finished.code, Some(2));
        assert!(finished.stderr.concat().contains(cause), "{finished:?}");
    }
}
