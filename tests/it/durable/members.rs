//! Running a storage cluster: brokers that return, are wiped, added and removed, and mistakes.

use std::fs;

use serde_json::{Value, json};
use trefoil_proto::bus::CommandType;
use trefoil_proto::bus::notice::Kind;

use crate::amqp::client::Amqp;
use crate::harness::{Finished, Network, Server, eventually, eventually_eq, free_port, local, run};
use crate::mqtt::client::{Mqtt, Version};

/// One for each shard.
const PARTITIONS: usize = 6;

fn storage(asked: &Server) -> Value {
    let finished = run("trefoil", &["cluster", &asked.address(), "--json"]);
    serde_json::from_str::<Value>(&finished.stdout.concat()).unwrap()["storage"].take()
}

fn store_of(asked: &Server, broker: &Server) -> String {
    let storage = storage(asked);
    let mut members = storage["members"].as_array().unwrap().iter();
    let member = members.find(|member| member["address"] == broker.address());
    member.unwrap()["store"].as_str().unwrap().to_owned()
}

/// How many shards each member keeps and leads, sorted. Empty while any is down or anything moves.
pub(super) fn shares(asked: &Server) -> [Vec<usize>; 2] {
    let storage = storage(asked);
    let list = |name| storage[name].as_array().cloned().unwrap_or_default();
    let (members, shards) = (list("members"), list("shards"));
    if members.iter().any(|it| it["up"] == false) || shards.iter().any(|it| it["moving"] == true) {
        return Default::default();
    }
    ["replicas", "leader"].map(|role| {
        let count = |member: &Value| {
            let store = member["store"].as_str().unwrap();
            shards
                .iter()
                .filter(|shard| shard[role].to_string().contains(store))
                .count()
        };
        let mut counts: Vec<_> = members.iter().map(count).collect();
        counts.sort();
        counts
    })
}

pub(super) fn three_even() -> [Vec<usize>; 2] {
    [vec![6, 6, 6], vec![2, 2, 2]]
}

fn create(broker: &Server, id: &str) {
    let settings = json!({"partitions": PARTITIONS}).to_string();
    broker
        .http(&format!("POST /topics/{id}"), &settings)
        .expect(201);
}

fn write(broker: &Server) {
    let messages = (0..30).map(|key| json!({"message": "hi", "key": key.to_string()}));
    broker
        .http("POST /topics/t", &messages.collect::<Value>().to_string())
        .expect(200);
}

fn count(broker: &Server) -> usize {
    let page = broker.http("GET /topics/t?limit=1000", "").expect(200);
    page["messages"].as_array().unwrap().len()
}

fn cluster(asked: &Server, args: &[&str]) -> Finished {
    run(
        "trefoil",
        &[&["cluster"], args, &["-b", &asked.address()]].concat(),
    )
}

#[track_caller]
fn assert_fails(finished: Finished, cause: &str) {
    assert_eq!(finished.code, Some(1), "{finished:?}");
    assert!(finished.stderr.concat().contains(cause), "{finished:?}");
}

#[test]
fn a_returning_or_wiped_broker_catches_up_and_leads_again() {
    let mut network = Network::start(3);
    assert_eq!(storage(&network[0]), Value::Null);
    assert!(!network[0].data_dir().exists());
    create(&network[0], "t");
    write(&network[1]);
    eventually_eq(|| shares(&network[0]), three_even());

    network[2].kill();
    write(&network[0]);
    create(&network[1], "u");
    network.restart(2);
    assert_eq!(
        network[2].http("GET /topics", "").expect(200),
        json!(["t", "u"])
    );
    assert_eq!(count(&network[2]), 60);
    eventually_eq(|| shares(&network[0]), three_even());

    // In the end no disk is left that the messages were first written to.
    for wiped in 0..3 {
        let other = (wiped + 1) % 3;
        let old = store_of(&network[other], &network[wiped]);
        network[wiped].kill();
        fs::remove_dir_all(network[wiped].data_dir()).unwrap();
        network.restart(wiped);
        eventually("its old self is gone", || {
            !storage(&network[other]).to_string().contains(&old)
        });
        eventually_eq(|| shares(&network[other]), three_even());
    }
    assert_eq!(count(&network[0]), 60);
}

#[test]
fn an_added_broker_takes_a_share_and_a_removed_one_gives_its_own_up() {
    let mut network = Network::start(3);
    assert_fails(
        cluster(&network[0], &["remove", "127.0.0.1:1"]),
        "is in no storage cluster",
    );
    create(&network[0], "t");
    write(&network[0]);
    network.join();
    eventually_eq(|| shares(&network[3]), [vec![4, 4, 5, 5], vec![1, 1, 2, 2]]);
    let table = run("trefoil", &["cluster", &network[3].address()]).stdout;
    assert!(
        table
            .iter()
            .any(|line| line.ends_with(": 4 brokers, 6 shards")),
        "{table:?}"
    );
    assert_fails(
        cluster(&network[0], &["remove", "abc"]),
        "abc is not in the storage cluster",
    );

    let (mut worker, mut reader) = (Amqp::connect(&network[0]), network[0].client("reader"));
    worker.durable_queue("q");
    worker.consume("q", false);
    reader.sub("t").unwrap();
    let mut device = Mqtt::new(&network[0], Version::V5);
    device.subscribe("t", 1);
    let removed = cluster(
        &network[1],
        &["remove", &format!("localhost:{}", network[0].port())],
    );
    assert!(
        removed.stdout.concat().ends_with("is removed."),
        "{removed:?}"
    );
    network[0]
        .stderr
        .wait_for("has been removed from the storage cluster");
    Amqp::connect(&network[1]).publish("", "q", "wakes its poll");
    assert_eq!(worker.reply().unwrap_err().code, 320);
    assert_eq!(reader.notice().kind(), Kind::BrokerLost);
    device.expect_end(0x80);
    eventually_eq(|| shares(&network[1]), three_even());
    eventually_eq(|| network[0].http("GET /topics/t", "").status, 503);
    let refuses_durable_ids = |removed: &Server, id| {
        let mut client = removed.client("late");
        eventually("the id is refused", || {
            let answer = client.on(CommandType::PubTopics, &[id]);
            answer.is_err_and(|error| error.description.contains("has been removed"))
        });
        assert!(client.create(id, "Mine").is_err());
        assert!(client.sub(id).is_err());
        client.sub("#").unwrap();
        assert_eq!(client.notice().kind(), Kind::Missed);
        client.on(CommandType::PubTopics, &["live"]).unwrap();
    };
    refuses_durable_ids(&network[0], "t");
    network.restart(0);
    network[0].http("POST /topics/u", "").expect(503);
    refuses_durable_ids(&network[0], "t");
    create(&network[1], "later");
    refuses_durable_ids(&network[0], "later");

    let dead = store_of(&network[1], &network[2]);
    network[2].kill();
    eventually("it is seen to be down", || {
        shares(&network[1])[0].is_empty()
    });
    assert_fails(
        cluster(&network[1], &["remove", &network[3].address()]),
        "no majority",
    );
    assert_eq!(cluster(&network[1], &["remove", &dead[..8]]).code, Some(0));
    eventually_eq(|| shares(&network[3]), [vec![6, 6], vec![3, 3]]);
    write(&network[3]);
    assert_eq!(count(&network[1]), 60);
}

#[test]
fn brokers_in_empty_folders_name_them_wait_and_harm_nothing() {
    let mut network = Network::start(3);
    create(&network[0], "t");
    write(&network[0]);
    let stores = [1, 2].map(|index| store_of(&network[0], &network[index]));
    let folders = [1, 2].map(|index| {
        let folder = network[index].data_dir().canonicalize().unwrap();
        (index, folder.with_extension("right"), folder)
    });
    for (index, right, folder) in &folders {
        network[*index].kill();
        fs::rename(folder, right).unwrap();
    }
    for (index, _, folder) in &folders {
        network[*index].restart();
        let line = format!("the data folder is {}", folder.display());
        network[*index].stderr.wait_for(&line);
    }
    for broker in &network.brokers {
        (broker.stderr).wait_for("Restart each broker with the data folder that it had before");
    }
    let declared = network[1].client("ann").on(CommandType::PubTopics, &["t"]);
    assert!(declared.unwrap_err().description.contains("is durable"));

    for (index, right, folder) in &folders {
        network[*index].kill();
        fs::remove_dir_all(folder).unwrap();
        fs::rename(right, folder).unwrap();
    }
    for ((index, _, folder), store) in folders.iter().zip(&stores) {
        network[*index].restart();
        let line = format!("the data folder {} holds store {store}", folder.display());
        network[*index].stderr.wait_for(&line);
    }
    eventually_eq(|| shares(&network[0]), three_even());
    assert_eq!(
        [1, 2].map(|index| store_of(&network[0], &network[index])),
        stores
    );
    assert_eq!(count(&network[2]), 30);
}

#[test]
fn a_data_folder_serves_one_broker() {
    let mut first = Server::broker(&[]);
    create(&first, "t");
    write(&first);
    let folder = first.data_dir();
    let args = ["--data-dir", folder.to_str().unwrap()];
    let second = Server::spawn("broker", free_port(), &args).finish();
    assert_fails(second, "is in use by another broker");
    assert!(first.terminate().success());
    assert_eq!(count(&Server::broker(&args)), 30);
}

#[test]
fn init_founds_without_a_majority_and_two_clusters_do_not_merge() {
    let name = crate::harness::network_name();
    let ports = [free_port(), free_port()];
    let start = |own: usize| {
        Server::broker_at(
            ports[own],
            &["--network", &name, "-b", &local(ports[1 - own])],
        )
    };
    let mut brokers = [(0, "ours"), (1, "theirs")].map(|(own, topic)| {
        let mut broker = start(own);
        assert!(cluster(&broker, &["init"]).stdout[0].ends_with("is founded, with 1 broker."));
        assert!(cluster(&broker, &["init"]).stdout[0].contains("already exists"));
        create(&broker, topic);
        broker.terminate();
        broker
    });
    brokers.iter_mut().for_each(Server::restart);
    for (broker, topic) in brokers.iter().zip(["ours", "theirs"]) {
        broker.stderr.wait_for("storage clusters do not merge");
        assert_eq!(broker.http("GET /topics", "").expect(200), json!([topic]));
        eventually_eq(|| shares(broker), [vec![6], vec![6]]);
        assert_eq!(broker.stderr.count("do not merge"), 1);
    }
}

#[test]
fn a_wiped_broker_that_names_no_others_founds_nothing_before_they_call() {
    let mut network = Network::start(1);
    network.join();
    network.join();
    network.wait_for_mesh();
    network[0].http("POST /topics/t", "").expect(201);
    network[0].kill();
    network[1].stderr.wait_for("lost broker");
    fs::remove_dir_all(network[0].data_dir()).unwrap();
    network[0].restart();
    eventually("the create is answered", || {
        let status = network[0].http("POST /topics/t", "").status;
        assert_ne!(status, 201, "a second cluster was founded");
        status == 200
    });
}
