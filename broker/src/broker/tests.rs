//! Definitions across real brokers, with their links and their stores.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use trefoil_core::model::*;
use trefoil_log::{Limits, Start};
use trefoil_streams::hub::NodeLock;
use trefoil_streams::stored::{Right, Stored};

use super::{Broker, Config, Listen};

const DEADLINE: Duration = Duration::from_secs(120);

async fn start(folder: &Path) -> (Vec<Broker>, Vec<SocketAddr>) {
    let (mut brokers, mut addresses) = (Vec::new(), Vec::<SocketAddr>::new());
    for number in 0..3 {
        let (broker, mut listen) = (Broker::start(Config::default()), Listen::port(0));
        broker
            .store_in(folder.join(number.to_string()))
            .await
            .unwrap();
        listen.brokers = addresses
            .iter()
            .map(|it| it.to_string().parse().unwrap())
            .collect();
        addresses.push(broker.listen(listen).await.unwrap());
        brokers.push(broker);
    }
    let is_linked = |it: &Broker| it.admission.hub.lock().node.mesh().serving_peers().count() == 2;
    until(|| brokers.iter().all(is_linked)).await;
    join_all(brokers.iter().map(Broker::ready)).await;
    (brokers, addresses)
}

async fn until(is_so: impl Fn() -> bool) {
    while !is_so() {
        sleep(Duration::from_millis(10)).await;
    }
}

fn tester() -> Principal {
    Principal::trusted("tester")
}

fn set(subject: Subject, is_durable: bool) -> Edit {
    Edit::Set(Definition {
        subject,
        value: "v".into(),
        is_durable,
    })
}

fn binding(source: &str, filter: Filter, target: &str) -> Subject {
    Subject::Binding(Arc::new(Binding {
        target: id(target),
        source: id(source),
        filter,
        label: Bytes::new(),
        maker: None,
    }))
}

async fn post(address: SocketAddr, topic: &str) {
    let body = r#"{"message":"hi"}"#;
    let request = format!(
        "POST /topics/{topic} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

async fn length(stored: &Stored, name: &str) -> u64 {
    let topic = stored.find(&tester(), &id(name), Right::Read).unwrap();
    let (partition, start) = (0, Start::Latest);
    let from = trefoil_adapter::Cursor { partition, start };
    let page = stored.read(&topic, from, Limits::NOTHING, Duration::ZERO);
    page.await.unwrap().next
}

async fn transient_definitions(all: &[&Stored; 3], me: &Principal) {
    let limits = MemoryLimits {
        retention: Duration::MAX,
        max_bytes: 1 << 20,
    };
    let creates = all.map(|it| it.create_memory(me, &id("memory"), limits, "v".into()));
    let outcomes = join_all(creates).await.into_iter().map(Result::unwrap);
    assert_eq!(outcomes.filter(|is_new| *is_new).count(), 1);
    for (number, stored) in all.iter().enumerate() {
        let (pin, news) = (Subject::Pin(id("passing")), stored.watch_definitions());
        let edits = vec![
            set(pin.clone(), false),
            set(binding(&number.to_string(), Filter::All, "memory"), false),
        ];
        stored.define(me, edits).await.unwrap();
        assert!(news.has_changed().unwrap());
        assert!(
            all.iter()
                .all(|it| it.pins().len() == 1 && it.bindings().len() == number + 1)
        );
        let removal = all[(number + 1) % 3].define(me, vec![Edit::Remove(pin)]);
        removal.await.unwrap();
        assert!(
            all.iter()
                .all(|it| it.pins().is_empty() && it.all_attributes().len() == 1)
        );
    }
    let missing = all[0].define(me, vec![set(Subject::Attributes(id("none")), false)]);
    assert_eq!(missing.await, Err(Refusal::NoSuchTopic(id("none"))));
}

async fn durable_definitions(all: &[&Stored; 3], me: &Principal) {
    let pin = all[0].define(me, vec![set(Subject::Pin(id("ex")), true)]);
    pin.await.unwrap();
    let settings = DurableSettings::default().partitions(1);
    for name in ["log", "queue"] {
        all[1].create(me, &id(name), settings).await.unwrap();
    }
    let keyed = (0..10_000).map(|key| binding("ex", Filter::Key(key.to_string().into()), "log"));
    let plain = [("ex", "queue"), ("log", "queue"), ("log", "memory")];
    let plain = plain.map(|(source, target)| binding(source, Filter::All, target));
    let edits = keyed.chain(plain).map(|subject| set(subject, false));
    all[2].define(me, edits.collect()).await.unwrap();
    assert!(
        all.iter()
            .all(|it| it.bindings_from(&id("ex")).len() == 10_001)
    );
}

#[tokio::test]
async fn definitions_hold_on_every_broker_and_the_durable_ones_survive_a_restart_of_all() {
    let (folder, me) = (tempfile::tempdir().unwrap(), &tester());
    let scenario = async {
        let (brokers, addresses) = start(folder.path()).await;
        let all = [0, 1, 2].map(|at| &*brokers[at].admission.stored);
        transient_definitions(&all, me).await;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        durable_definitions(&all, me).await;
        post(addresses[0], "ex").await;
        assert_eq!(length(all[1], "queue").await, 1);
        post(addresses[1], "log").await;
        assert_eq!(length(all[2], "queue").await, 2);
        assert_eq!(length(all[2], "memory").await, 1);
        all[0].delete(me, &id("log")).await.unwrap();
        join_all(brokers.into_iter().map(Broker::shutdown)).await;

        let (brokers, addresses) = start(folder.path()).await;
        let all = [0, 1, 2].map(|at| &*brokers[at].admission.stored);
        until(|| all.iter().all(|it| it.bindings().len() == 2)).await;
        assert!(all.iter().all(|it| it.pins()[0].is_durable));
        post(addresses[2], "ex").await;
        assert_eq!(length(all[0], "queue").await, 3);
        join_all(brokers.into_iter().map(Broker::shutdown)).await;
    };
    timeout(DEADLINE, Box::pin(scenario)).await.unwrap();
}

fn id(text: &str) -> trefoil_core::model::TopicId {
    trefoil_core::model::TopicId::or_pattern(text.as_bytes()).unwrap()
}
