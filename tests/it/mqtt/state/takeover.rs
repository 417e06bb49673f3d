//! One connection for each client id, and one will for each connection.

use std::thread;

use super::super::client::{Mqtt, Packet, Version, hello, message, v5, will};
use super::{TAKEN_OVER, anonymous, join, put, reader, returning};
use crate::harness::{Network, Proxy, Server};

fn mortal(client_id: &str, text: &str) -> v5::Connect {
    v5::Connect {
        last_will: Some(will("wills", text)),
        ..hello(client_id)
    }
}

fn delayed(client_id: &str, seconds: u32) -> v5::Connect {
    let mut will = will("wills", client_id);
    will.will_delay_interval_sec = Some(seconds);
    v5::Connect {
        last_will: Some(will),
        ..returning(client_id)
    }
}

/// A message from each broker arrives behind any will that it has published.
#[track_caller]
fn assert_no_more_wills(watcher: &mut Mqtt, brokers: &[Server]) {
    for broker in brokers {
        put(&mut anonymous(broker), message("wills", "end", 1));
        assert_eq!(watcher.text(), "end");
    }
}

#[test]
fn a_client_id_has_one_connection_and_needs_no_storage() {
    let mut network = Network::start(3);
    let mut watcher = reader(&network[2], "wills");
    for next in [1, 0] {
        let mut first = join(&network[0], mortal("meter", "gone"), false);
        let second = join(&network[next], mortal("meter", "never"), false);
        first.expect_end(TAKEN_OVER);
        assert_eq!(watcher.text(), "gone");
        second.disconnect();
    }
    assert_no_more_wills(&mut watcher, &network.brokers);

    for round in 0..20 {
        let mut rivals = [0, 1, 2].map(|at| Mqtt::dial(&network[at], Version::V5));
        for rival in &mut rivals {
            rival.send(hello(&format!("twin{round}")).into());
        }
        let accepted = rivals.each_mut().map(|rival| match rival.next() {
            Some(Packet::ConnectAck(answer)) => u8::from(answer.reason_code) == 0,
            other => panic!("expected CONNACK, got {other:?}"),
        });
        let survivors = (rivals.into_iter().zip(accepted)).filter_map(|(mut rival, accepted)| {
            accepted.then(|| rival.send(Packet::PingRequest))?;
            (rival.next()? == Packet::PingResponse).then_some(())
        });
        assert_eq!(survivors.count(), 1, "round {round}");
    }

    let mut crowd: Vec<_> = (0..600)
        .map(|at| Mqtt::dial(&network[at % 3], Version::V3))
        .collect();
    for (number, sensor) in crowd.iter_mut().enumerate() {
        sensor.send(mortal(&format!("sensor{number}"), "sensor").into());
    }
    for sensor in &mut crowd {
        assert!(matches!(sensor.next(), Some(Packet::ConnectAck(_))));
        sensor.ping();
    }
    drop(crowd);
    (0..600).for_each(|_| assert_eq!(watcher.text(), "sensor"));
    assert_no_more_wills(&mut watcher, &network.brokers);

    network[0].freeze();
    network[1].kill();
    join(&network[2], hello("meter"), false).ping();
    assert!(network.brokers.iter().all(|it| !it.data_dir().exists()));
}

#[test]
fn a_delayed_will_is_dropped_by_a_return_and_hastened_by_a_clean_start() {
    let network = Network::start(3);
    let mut watcher = reader(&network[2], "wills");
    let mut moved = join(&network[0], delayed("moved", 1), false);
    let _moved = join(&network[1], returning("moved"), true);
    moved.expect_end(TAKEN_OVER);
    drop(join(&network[0], delayed("back", 3000), false));
    let _back = join(&network[1], returning("back"), true);
    // The session that would have ended with it is now ended, and no will is left.
    join(&network[0], hello("back"), false).disconnect();

    drop(join(&network[0], delayed("reset", 3000), false));
    let _reset = join(&network[1], hello("reset"), false);
    assert_eq!(watcher.text(), "reset");

    let mut last = delayed("late", 2);
    last.last_will.as_mut().unwrap().retain = true;
    drop(join(&network[0], last, false));
    assert_eq!(watcher.text(), "late");
    assert_no_more_wills(&mut watcher, &network.brokers);
    let retained = reader(&network[1], "wills").delivery();
    assert_eq!(
        (&retained.payload[..], retained.retain),
        (&b"late"[..], true)
    );
}

#[test]
fn one_survivor_publishes_the_wills_of_a_killed_broker() {
    let mut network = Network::start(3);
    let mut watcher = reader(&network[2], "wills");
    let _lost = join(&network[0], mortal("lost", "lost"), false);
    let _back = join(&network[0], mortal("back", "back"), false);
    join(&network[0], mortal("polite", "polite"), false).disconnect();
    // Its broker's peers hear of this connection after the end of the one before.
    let _barrier = join(&network[0], hello("polite"), false);
    network[0].kill();
    let _back = join(&network[1], hello("back"), false);
    assert_eq!(watcher.text(), "lost");

    // This will falls due after the other survivor's turn for the first.
    let _next = join(&network[1], mortal("next", "next"), false);
    network[1].kill();
    assert_eq!(watcher.text(), "next");
    assert_no_more_wills(&mut watcher, &network.brokers[2..]);
    assert!(!network[2].data_dir().exists());
}

#[test]
fn a_healed_split_leaves_the_later_connection_and_repeats_no_will() {
    let network = Network::proxied(2);
    let mut watcher = reader(&network[1], "wills");
    let mut before = join(&network[0], mortal("roamer", "roamer"), false);
    network.proxies.iter().for_each(Proxy::blackhole);
    assert_eq!(watcher.text(), "roamer");
    let mut after = join(&network[1], hello("roamer"), false);
    let mut earlier = join(&network[1], mortal("twin", "twin"), false);
    // The two brokers' clocks agree only to within a link's delay.
    thread::sleep(std::time::Duration::from_secs(1));
    let mut later = join(&network[0], hello("twin"), false);

    network.proxies.iter().for_each(Proxy::heal);
    before.expect_end(TAKEN_OVER);
    earlier.expect_end(TAKEN_OVER);
    assert_eq!(watcher.text(), "twin");
    after.ping();
    later.ping();
    network.wait_for_mesh();
    assert_no_more_wills(&mut watcher, &network.brokers);
}

#[test]
fn a_will_that_finds_no_room_to_wait_is_published_at_once() {
    let broker = Server::broker(&[]);
    let mut watcher = reader(&broker, "wills");
    let text = "w".repeat(65_000);
    // A thousand of them fit.
    for number in 0..1010 {
        let mut hello = delayed(&number.to_string(), 3000);
        hello.last_will.as_mut().unwrap().message = text.clone().into();
        drop(join(&broker, hello, false));
    }
    assert_eq!(watcher.text(), text);
}

#[test]
fn wills_outlast_a_stop_and_a_power_cut_of_every_broker() {
    let stops: [fn(&mut Server); 2] = [|it| it.kill(), |it| _ = it.terminate()];
    for stop in stops {
        let mut network = Network::start(3);
        let mut watcher = join(&network[0], returning("watcher"), false);
        watcher.subscribe("wills", 1);
        watcher.disconnect();
        let assured = |client_id| {
            let mut hello = mortal(client_id, client_id);
            hello.last_will.as_mut().unwrap().qos = v5::QoS::AtLeastOnce;
            hello
        };
        join(&network[0], assured("polite"), false).disconnect();
        let _devices =
            [(0, "a"), (1, "b"), (2, "c")].map(|(at, id)| join(&network[at], assured(id), false));
        network.brokers.iter_mut().for_each(stop);
        network.brokers.iter_mut().for_each(Server::restart);
        network.wait_for_mesh();
        let mut watcher = join(&network[1], returning("watcher"), true);
        let mut wills = std::collections::BTreeSet::new();
        while wills.len() < 3 {
            wills.insert(watcher.text());
        }
        assert_eq!(Vec::from_iter(wills), ["a", "b", "c"]);
    }
}
