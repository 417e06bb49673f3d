//! The client library.

use tokio::time::timeout;
use trefoil::{
    ConsumerOptions, DurableSettings, Endpoint, Error, ErrorCode, Event, Events, NewRecord,
    Options, Trust,
};

use super::{Site, password_of};
use crate::harness::{DEADLINE, Server, Signal, eventually_eq, free_port};

async fn until<T>(events: &mut Events, mut wanted: impl FnMut(Event) -> Option<T>) -> T {
    loop {
        let event = timeout(DEADLINE, events.next()).await.unwrap();
        if let Some(found) = wanted(event.expect("another event")) {
            return found;
        }
    }
}

async fn unreachable(options: Options) -> String {
    match options.connect().await.map(drop) {
        Err(Error::Unreachable(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn large_messages_producers_and_consumers_go_by_tls_as_the_user() {
    let site = Site::new();
    site.add_user("ada", &["--publish", "#", "--subscribe", "#"]);
    let broker = site.broker(&[]);
    // With no heartbeats, nothing would push out what a missing flush leaves behind.
    let options = site.options("ada", &broker).timeout(Default::default());
    assert!(!format!("{options:?}").contains(&password_of("ada")));
    let (client, mut events) = options.connect().await.unwrap();
    client.create("t1", "News").await.unwrap();
    client.subscribe("t1").await.unwrap();
    let large = vec![7; client.max_data_bytes()];
    client.publish("t1", &large).await.unwrap();
    let Some(Event::Message(message)) = timeout(DEADLINE, events.next()).await.unwrap() else {
        panic!("the message comes first");
    };
    assert!(message.data() == large);
    assert_eq!(message.publisher(), "ada");

    client
        .create_durable("orders", DurableSettings::default())
        .await
        .unwrap();
    let producer = client.producer("orders").await.unwrap();
    let reading = ConsumerOptions::new("orders").start(trefoil::Start::Oldest);
    let mut consumer = client.consumer(reading).await.unwrap();
    producer
        .send(NewRecord::new("pump"))
        .await
        .unwrap()
        .await
        .unwrap();
    let record = timeout(DEADLINE, consumer.next()).await.unwrap().unwrap();
    assert_eq!(record.data(), b"pump");
}

#[tokio::test]
async fn it_moves_to_a_learned_broker_and_ends_when_its_user_is_removed() {
    let site = Site::new();
    site.add_user("ada", &["--admin"]);
    site.add_user("bob", &[]);
    let network = crate::harness::network_name();
    let mut first = site.broker(&["--network", &network]);
    let mut second = site.broker(&["--network", &network, "-b", &first.address()]);
    first.stderr.wait_for("linked");
    let options = site
        .options("ada", &first)
        .give_up_after(std::time::Duration::MAX);
    let (client, mut events) = options.connect().await.unwrap();
    first.terminate();
    let restored = |event| match event {
        Event::ConnectionRestored { broker, .. } => Some(broker),
        _ => None,
    };
    assert_eq!(until(&mut events, restored).await, second.address());

    site.remove_user("ada");
    second.signal(Signal::HUP);
    let closed = |event| match event {
        Event::Closed(why) => Some(why.code()),
        _ => None,
    };
    assert_eq!(
        until(&mut events, closed).await,
        Some(ErrorCode::NotAllowed)
    );
    assert_eq!(
        client.list().await.unwrap_err().code(),
        Some(ErrorCode::NotAllowed)
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_name_of_a_broker_that_a_directory_names_is_checked() {
    let site = Site::new();
    site.add_user("ada", &[]);
    let directory = site.directory();
    let port = free_port();
    let unnamed = format!("127.0.0.2:{port}");
    let mut flags = site.server_flags();
    flags.extend(["--bind=127.0.0.2".into(), format!("--advertise={unnamed}")]);
    flags.extend(["-d".into(), directory.address()]);
    let _stranger = Server::broker_at(port, &flags.iter().map(String::as_str).collect::<Vec<_>>());
    eventually_eq(|| directory.brokers(), [unnamed]);
    let why = unreachable(site.options("ada", &directory)).await;
    assert!(
        why.contains("its certificate is not for the name 127.0.0.2"),
        "{why}"
    );
    assert!(why.contains("(localhost, 127.0.0.1, "), "{why}");
}

#[tokio::test]
async fn nothing_falls_back_to_plaintext() {
    let (site, plain) = (Site::new(), Server::broker(&[]));
    let why = unreachable(site.options("ada", &plain)).await;
    assert!(why.contains("it does not answer in TLS"), "{why}");
    let udp = Endpoint::udp(plain.address().parse().unwrap());
    let trust = Trust::file(site.file("ca.pem")).unwrap();
    let why = unreachable(Options::new("ada").endpoint(udp).tls(trust)).await;
    assert!(why.contains("this transport has no TLS"), "{why}");
}
