//! Durable topics among the others, and the folder that keeps them.

use trefoil_proto::bus::{CommandType, ErrorCode, notice::Kind};

use super::plain::{create, fetch, store};
use crate::harness::{Console, Network, Server, eventually_eq, free_port, run, wire};

#[test]
fn a_durable_topic_holds_its_id_at_every_broker_until_it_is_deleted() {
    let mut network = Network::start(3);
    let [mut first, mut second, mut third] = [0, 1, 2].map(|at| network[at].client("c"));
    first.create("owned", "Owned").unwrap();
    first.on(CommandType::PubTopics, &["open"]).unwrap();
    for id in ["owned", "open"] {
        let refused = create(&mut second, id, 2).unwrap_err();
        assert_eq!(refused.code(), ErrorCode::TopicExists);
    }
    create(&mut first, "orders", 2).unwrap();
    for client in [&mut first, &mut second, &mut third] {
        let topics = client.list();
        assert_eq!(wire::ids(&topics), ["open", "orders", "owned"]);
        assert_eq!(topics[1].durable.as_ref().unwrap().partitions, 2);
        let refused = client.create("orders", "Mine").unwrap_err();
        assert_eq!(refused.code(), ErrorCode::TopicExists);
    }

    second.on(CommandType::PubTopics, &["orders"]).unwrap();
    third.sub("orders").unwrap();
    network[0].kill();
    eventually_eq(|| wire::ids(&second.list()), ["orders"]);
    second.publish("orders", "still here").unwrap();
    assert_eq!(third.text(), "still here");

    let mut deleter = network[2].client("deleter");
    deleter.delete("orders").unwrap();
    for (client, ends_subscription) in [(&mut second, false), (&mut third, true)] {
        let notice = client.notice();
        assert_eq!(notice.kind(), Kind::TopicDeleted);
        assert_eq!(notice.ends_subscription, ends_subscription);
    }
    assert_eq!(second.list(), []);
    create(&mut second, "orders", 1).unwrap();
    assert_eq!(store(&mut third, "orders", "", "anew"), (0, 0));
}

#[cfg(unix)]
#[test]
fn a_folder_that_was_there_is_made_private_at_first_use() {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    let broker = Server::broker(&[]);
    let folder = broker.data_dir();
    fs::create_dir_all(&folder).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    create(&mut broker.client("c"), "orders", 1).unwrap();
    let mode = fs::metadata(folder).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}

#[test]
fn the_folder_is_made_at_first_use_is_locked_and_outlasts_a_stop() {
    let mut broker = Server::broker(&[]);
    let mut client = broker.client("c");
    assert!(!broker.data_dir().exists());
    create(&mut client, "orders", 1).unwrap();
    store(&mut client, "orders", "", "kept");

    let (port, folder) = (free_port().to_string(), broker.data_dir());
    let second = run("broker", &[&port, "--data-dir", folder.to_str().unwrap()]);
    assert_eq!(second.code, Some(1));
    let complaint = second.stderr.concat();
    assert!(
        complaint.contains("cannot use the data folder"),
        "{complaint}"
    );

    drop(client);
    assert!(broker.terminate().success());
    broker.restart();
    assert_eq!(fetch(&mut broker.client("c"), "orders")[0].data, "kept");
}

#[test]
fn the_consoles_publish_subscribe_and_delete() {
    let broker = Server::broker(&[]);
    let mut client = broker.client("c");
    create(&mut client, "orders", 3).unwrap();
    let mut alice = Console::publisher("alice", &broker);
    let mut bob = Console::subscriber("bob", &broker);
    assert_eq!(bob.ask("sub orders"), "success");
    assert_eq!(alice.ask("publish orders two teas"), "success");
    assert_eq!(bob.stamped(), "orders:orders: two teas (from alice)");
    assert_eq!(fetch(&mut client, "orders")[0].publisher, "alice");
    // As one of its publishers, she is told of the end too.
    let lines = [alice.ask("delete orders"), alice.line()];
    assert!(lines.contains(&"success".to_owned()), "{lines:?}");
    assert!(bob.stamped().contains("topic deleted"));
    assert_eq!(client.list(), []);
}
