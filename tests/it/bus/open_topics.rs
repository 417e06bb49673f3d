//! Topics that anyone may declare and write.

use std::collections::BTreeMap;

use trefoil_proto::bus::CommandType::*;
use trefoil_proto::bus::notice::Kind;
use trefoil_proto::bus::{Header, Headers};

use super::*;
use crate::harness::{Network, Process, Server, eventually_eq};

#[test]
fn an_open_topic_has_its_name_as_its_id_and_no_owner() {
    let network = Network::start(3);
    let mut alice = network[0].client("alice");
    let expected = Ok(vec![wire::named("plant/heat", "plant/heat")]);
    for _ in 0..2 {
        assert_eq!(alice.command(by_name(PubTopics, "plant/heat")), expected);
    }
    assert_eq!(alice.on(GetPublications, &[]), expected);
    assert_eq!(network[2].client("bob").on(GetAllTopics, &[]), expected);
}

#[test]
fn six_publishers_on_three_brokers_reach_every_subscriber_once_and_in_order() {
    const COUNT: usize = 1000;
    let network = Network::start(3);
    let mut publishers: Vec<_> = (0..6)
        .map(|number| network[number % 3].client(&format!("p{number}")))
        .collect();
    for publisher in &mut publishers {
        publisher.command(by_name(PubTopics, "t")).unwrap();
    }
    let subscribers = [0, 1, 2].map(|at| client(&network[at], command(SubTopics, "t")));
    for number in 0..COUNT {
        for publisher in &mut publishers {
            publisher.fire("t", number.to_string());
        }
    }
    for mut subscriber in subscribers {
        let (mut counts, mut last_update) = (BTreeMap::<_, usize>::new(), 0);
        for _ in 0..6 * COUNT {
            let message = subscriber.message();
            let count = counts.entry(message.publisher).or_default();
            assert_eq!(message.data, count.to_string());
            assert!(message.update_num > last_update);
            (*count, last_update) = (*count + 1, message.update_num);
        }
        assert!(counts.into_values().eq([COUNT; 6]));
        subscriber.assert_quiet();
    }
}

#[test]
fn an_open_topic_lasts_while_it_has_a_publisher_or_a_direct_subscriber() {
    let network = Network::start(3);
    let mut watcher = client(&network[2], command(SubTopics, "#"));
    let mut first = publisher(&network[0], "t");
    let mut bob = client(&network[1], command(SubTopics, "t"));
    assert_eq!(ids(first.on(UnpubTopics, &["t"])), ["t"]);
    assert_eq!(code(first.publish("t", "x")), ErrorCode::NotAPublisher);
    assert_eq!(wire::ids(&watcher.list()), ["t"]);

    let mut second = publisher(&network[2], "t");
    second.publish("t", "still here").unwrap();
    assert_eq!([bob.text(), watcher.text()], ["still here"; 2]);
    bob.unsub("t").unwrap();
    assert_eq!(wire::ids(&first.list()), ["t"]);
    drop(second);
    eventually_eq(|| first.list().len(), 0);
    watcher.assert_quiet();
}

#[test]
fn simultaneous_declarations_all_succeed() {
    let network = Network::start(3);
    let mut clients = [0, 1, 2].map(|at| network[at].client("tester"));
    for round in 0..100 {
        let id = format!("t{round}");
        let declare = || Ask::Command(by_name(PubTopics, &id));
        let asked = clients.each_mut().map(|client| client.send(declare()));
        for (client, request) in clients.iter_mut().zip(asked) {
            assert_eq!(ids(client.topics(request)), [id.as_str()]);
        }
    }
    for client in &mut clients {
        assert_eq!(client.list().len(), 100);
        assert_eq!(measure(client, ["fanin.min", "fanin.max"]), [3.0; 2]);
    }
}

#[test]
fn an_id_is_either_open_or_owned() {
    let network = Network::start(3);
    let mut alice = client(&network[0], command(CreateTopics, "owned"));
    let mut bob = publisher(&network[1], "open");
    for client in [&mut alice, &mut bob] {
        let both = client.on(PubTopics, &["new", "owned"]);
        assert_eq!(code(both), ErrorCode::TopicExists);
        assert_eq!(code(client.create("open", "")), ErrorCode::TopicExists);
    }
    assert_eq!(wire::ids(&alice.list()), ["open", "owned"]);
}

#[test]
fn of_a_racing_create_and_declaration_exactly_one_succeeds() {
    let network = Network::start(3);
    let [mut alice, mut bob, mut carol] = [0, 1, 2].map(|at| network[at].client("tester"));
    for round in 0..100 {
        let id = format!("t{round}");
        let declaring = bob.send(Ask::Command(by_name(PubTopics, &id)));
        let creating = alice.send(Ask::Command(command(CreateTopics, &id)));
        let (winner, loser) = match (alice.topics(creating), bob.topics(declaring)) {
            (Ok(won), lost) | (lost, Ok(won)) => (won, lost),
            neither => panic!("{neither:?}"),
        };
        assert_eq!(code(loser), ErrorCode::TopicExists);
        assert_eq!(carol.on(GetTopics, &[&id]), Ok(winner));
    }
}

#[test]
fn an_undeclared_message_makes_no_topic_and_cannot_enter_an_owned_one() {
    let network = Network::start(3);
    let _owner = client(&network[1], command(CreateTopics, "owned"));
    let mut bob = client(&network[2], command(SubTopics, "#"));
    let mut alice = network[0].client("alice");
    let intruding = send(&mut alice, undeclared("owned", "no"));
    assert_eq!(code(intruding), ErrorCode::NotAPublisher);
    send(&mut alice, undeclared("passing", "yes")).unwrap();
    assert_eq!(bob.text(), "yes");
    assert_eq!(wire::ids(&bob.list()), ["owned"]);
    let plain = alice.publish("passing", "no");
    assert_eq!(code(plain), ErrorCode::TopicDoesNotExist);
}

#[test]
fn headers_arrive_as_they_were_sent_however_the_topic_is_given() {
    let network = Network::start(3);
    let mut alice = publisher(&network[0], "t");
    let mut readers = [0, 2].map(|at| client(&network[at], awaiting("t")));
    let all = [
        ("z", &b"1"[..]),
        ("é", b"\0\xff"),
        ("z", b""),
        ("", b""),
        ("long", &[7; 50_000]),
    ];
    let all = all.map(|(name, value)| Header {
        name: name.into(),
        value: value.into(),
    });
    let headers = Some(Headers { all: all.into() });
    for (id, name) in [("t", ""), ("", "t"), ("t", "t")] {
        let message = PubData {
            topic: Some(wire::named(id, name)),
            headers: headers.clone(),
            key: "k".into(),
            ..PubData::default()
        };
        send(&mut alice, message).unwrap();
        alice.publish("t", "bare").unwrap();
        for reader in &mut readers {
            let got = reader.message();
            assert_eq!((&got.headers, &got.key[..]), (&headers, &b"k"[..]));
            assert_eq!(reader.message().headers, None);
        }
    }
}

#[test]
fn the_death_of_one_publishers_broker_is_told_and_the_topic_goes_on() {
    let mut network = Network::start(3);
    let _lost = publisher(&network[0], "t");
    let mut alice = publisher(&network[1], "t");
    let mut bob = client(&network[2], command(SubTopics, "t"));
    network[0].kill();
    let notice = bob.notice();
    assert_eq!((notice.kind(), notice.missed), (Kind::Missed, 0));
    assert!(!notice.ends_subscription);
    alice.publish("t", "on we go").unwrap();
    assert_eq!(bob.text(), "on we go");
}

#[test]
fn pipes_at_three_brokers_feed_one_follower() {
    let network = Network::start(3);
    let mut sensor = publisher(&network[0], "log");
    let follow = ["bob", &network[2].address(), "--follow", "log"];
    let bob = Process::start("subscriber", &follow);
    eventually_eq(|| sensor.subscribers("log"), 1);
    let pipes = [0, 1, 2].map(|at| {
        let args = [&format!("p{at}"), &network[at].address(), "--pipe", "log"];
        let mut pipe = Process::start("publisher", &args);
        pipe.write("one\ntwo\n");
        pipe
    });
    for mut pipe in pipes {
        assert_eq!(pipe.finish().code, Some(0));
    }
    let lines = [(); 6].map(|()| bob.stdout.next_line());
    for at in 0..3 {
        let suffix = format!(" (from p{at})");
        let own = lines.iter().filter_map(|line| line.strip_suffix(&suffix));
        let words = own.filter_map(|line| line.rsplit(' ').next());
        assert!(words.eq(["one", "two"]), "{lines:?}");
    }
}

#[test]
fn a_pipe_waits_for_a_broker_as_long_as_it_was_told_to() {
    let mut broker = Server::broker(&[]);
    let mut reader = broker.client("reader");
    reader.sub("#").unwrap();
    let address = broker.address();
    let args = ["p", &address, "--pipe", "log", "--give-up-after", "8"];
    let mut pipe = Process::start("publisher", &args);
    pipe.write("first\n");
    assert_eq!(reader.text(), "first");
    broker.kill();
    pipe.stderr.wait_for("reconnecting");
    pipe.write("second\n");
    assert_eq!(pipe.finish().code, Some(1));
    // A single call gives up sooner, in these words.
    assert_eq!(pipe.stderr.count("try again"), 0);
    assert_eq!(pipe.stderr.count("error: "), 1);
}
