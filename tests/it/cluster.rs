//! `trefoil cluster` on a sound network, on a failing one, and where there is no broker.

use serde_json::{Value, json};

use crate::harness::{Network, Server, eventually, eventually_eq, free_port, local, run};

fn status(asked: &Server) -> Value {
    let finished = run("trefoil", &["cluster", &asked.address(), "--json"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    serde_json::from_str(&finished.stdout.concat()).unwrap()
}

/// What `asked` says of `about`; null if it does not list it.
fn row(asked: &Server, about: &Server) -> Value {
    let status = status(asked);
    let mut rows = status["brokers"].as_array().unwrap().iter();
    let found = rows.find(|row| row["address"] == about.address());
    found.cloned().unwrap_or_default()
}

fn refusal(address: &str) -> String {
    let finished = run("trefoil", &["cluster", address]);
    assert_eq!(
        (finished.code, finished.stdout.len(), finished.stderr.len()),
        (Some(1), 0, 1),
        "{finished:?}"
    );
    finished.stderr.concat()
}

#[test]
fn every_broker_shows_every_brokers_load_and_links() {
    let network = Network::start(3);
    let (mut alice, mut bob) = (network[0].client("alice"), network[1].client("bob"));
    alice.create("t1", "News").unwrap();
    bob.sub("t1").unwrap();
    for text in ["one", "two"] {
        alice.publish("t1", text).unwrap();
        assert_eq!(bob.text(), text);
    }
    let load = |row: Value| {
        json!(
            [
                "clients",
                "topics",
                "subscriptions",
                "messages_in",
                "messages_out"
            ]
            .map(|name| &row[name])
        )
    };
    for asked in &network.brokers {
        eventually_eq(|| load(row(asked, &network[0])), json!([1, 1, 0, 2, 0]));
        eventually_eq(|| load(row(asked, &network[1])), json!([1, 0, 1, 0, 2]));
    }

    let table = || {
        run(
            "trefoil",
            &["cluster", "127.0.0.1", &network[2].port().to_string()],
        )
        .stdout
    };
    eventually_eq(
        || {
            table()
                .iter()
                .filter(|line| line.ends_with("  all"))
                .count()
        },
        3,
    );
    let table = table();
    assert_eq!(
        table[0],
        format!("Network \"{}\": 3 brokers", network.name())
    );
    let this = table.iter().find(|line| line.contains("this one")).unwrap();
    assert!(this.contains(&network[2].address()), "{table:?}");
}

#[test]
fn a_frozen_broker_is_relinking_then_not_answering_and_then_back() {
    let mut network = Network::start(3);
    network[2].freeze();
    eventually_eq(
        || row(&network[0], &network[2])["state"].take(),
        "relinking",
    );
    assert!(refusal(&network[2].address()).contains("no answer from"));
    let unreachable =
        |cause, network: &Network| json!([{"address": network[2].address(), "cause": cause}]);
    eventually_eq(
        || status(&network[0])["unreachable"].take(),
        unreachable("no answer", &network),
    );
    assert_eq!(row(&network[0], &network[2]), Value::Null);

    network[2].thaw();
    eventually("it is linked again", || {
        row(&network[0], &network[2])["state"] == "linked"
    });
    assert_eq!(status(&network[0])["unreachable"], json!([]));
    network[2].kill();
    eventually_eq(
        || status(&network[0])["unreachable"].take(),
        unreachable("nothing listens there", &network),
    );
}

#[test]
fn a_broker_of_another_network_is_named_as_such() {
    let stranger = Server::broker(&[]);
    let broker = Server::broker(&["-b", &stranger.address()]);
    eventually("the cause is given", || {
        let status = status(&broker);
        let cause = status["unreachable"][0]["cause"].as_str();
        cause.is_some_and(|cause| cause.starts_with("its network is \"test-"))
    });
}

#[test]
fn where_no_broker_is_one_line_says_what_is() {
    let nowhere = local(free_port());
    assert!(refusal(&nowhere).contains(&format!("no broker answers at {nowhere}")));
    let directory = Server::directory(&[]);
    assert!(refusal(&directory.address()).contains("is a directory, and names no broker"));
    let network = Network::through(&directory, 1);
    let advice = format!(
        "is a directory; ask a broker, such as {}",
        network[0].address()
    );
    assert!(refusal(&directory.address()).ends_with(&advice));
    assert_eq!(run("trefoil", &["cluster", "localhost"]).code, Some(2));
}
