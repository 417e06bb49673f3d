//! Measures time and memory per client, topic, broker and stored byte at two scales. It needs
//! Linux, `ulimit -n` above 10,000, and 11 GB of disk in the temporary folder.
//!
//! `cargo build --release --bin broker --example scale && target/release/examples/scale`

mod brokers;
mod storage;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tokio::time::{sleep, timeout};
use trefoil::load::{for_each_topic, memory_kib, next_message};
use trefoil::{Client, DurableSettings, Events, Fetch, NewRecord, Start};

use brokers::Broker;

const PATIENCE: Duration = Duration::from_secs(600);

/// Time and memory per client, topic, broker and stored byte, and the pause when a large publisher dies.
#[derive(Parser)]
struct Arguments {
    /// The broker to start [default: the one built beside this program]
    #[arg(long, value_name = "PATH")]
    broker: Option<PathBuf>,
    /// Measure what replicas write and what compaction costs instead
    #[arg(long)]
    storage: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let binary = &brokers::binary(arguments.broker)?;
    let all = async {
        if arguments.storage {
            for (size, window) in [(50_000, 256), (50_000, 1), (1000, 256)] {
                storage::written(binary, size, window).await?;
            }
            for count in [1_000_000, 10_000_000] {
                storage::compacted(binary, count).await?;
            }
            return Ok(());
        }
        for count in [1_000, 10_000] {
            clients(binary, count).await?;
        }
        for count in [10_000, 100_000] {
            topics(binary, count).await?;
        }
        for count in [1, 3, 10] {
            many_brokers(binary, count).await?;
        }
        death(binary, 50_000).await?;
        for gigabytes in [1, 10] {
            stored(binary, gigabytes).await?;
        }
        Ok(())
    };
    timeout(PATIENCE, all)
        .await
        .context("the measurements have hung")?
}

async fn clients(binary: &Path, count: usize) -> Result<()> {
    let network = network(binary, 3).await?;
    let (publisher, _) = connect(&network[0]).await?;
    publisher.create("all", "").await?;
    let (before, start) = (resident_kib(&network)?, Instant::now());
    let mut subscribers = Vec::new();
    for broker in network.iter().cycle().take(count) {
        let (client, events) = connect(broker).await?;
        client.subscribe("all").await?;
        subscribers.push(events);
    }
    let joining = micros_each(start, count);
    let kib = (resident_kib(&network)? - before) / count as f64;
    let start = Instant::now();
    publisher.publish("all", "hello").await?;
    for events in &mut subscribers {
        next_message(events).await?;
    }
    let delivering = micros_each(start, count);
    println!(
        "{count} clients, each: {joining:.0} µs to connect and subscribe, {delivering:.1} µs to be reached, {kib:.1} KiB"
    );
    Ok(())
}

async fn topics(binary: &Path, count: usize) -> Result<()> {
    let network = network(binary, 3).await?;
    let ((publisher, _), (subscriber, mut events)) =
        (connect(&network[0]).await?, connect(&network[1]).await?);
    let (before, start) = (resident_kib(&network)?, Instant::now());
    create(&publisher, count).await?;
    let (creating, seconds) = (micros_each(start, count), start.elapsed().as_secs_f64());
    let start = Instant::now();
    subscribe(&subscriber, count).await?;
    let (subscribing, start) = (micros_each(start, count), Instant::now());
    let publishing = async {
        for number in 0..count {
            publisher.publish(&id(number), "hello").await?;
        }
        anyhow::Ok(())
    };
    let receiving = async {
        for _ in 0..count {
            next_message(&mut events).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(publishing, receiving)?;
    let delivering = micros_each(start, count);
    let kib = (resident_kib(&network)? - before) / 3.0 / count as f64;
    println!(
        "{count} topics, each: {creating:.1} µs to create ({seconds:.2} s in all), {subscribing:.1} µs to subscribe, \
         {delivering:.1} µs for its first message, {kib:.2} KiB a broker"
    );
    Ok(())
}

async fn many_brokers(binary: &Path, count: usize) -> Result<()> {
    const TOPICS: usize = 10_000;
    let network = network(binary, count).await?;
    let mib = resident_kib(&network)? / 1024.0 / count as f64;
    let (publisher, _) = connect(&network[0]).await?;
    let start = Instant::now();
    create(&publisher, TOPICS).await?;
    let creating = micros_each(start, TOPICS * count);
    for broker in &network {
        let (subscriber, mut events) = connect(broker).await?;
        subscriber.subscribe(id(0)).await?;
        publisher.publish(&id(0), "hello").await?;
        next_message(&mut events).await?;
    }
    println!("{count} brokers, each: {mib:.1} MiB at rest, {creating:.1} µs for a create");
    Ok(())
}

/// The longest trip of others' messages, before and while a publisher's topics are removed.
async fn death(binary: &Path, count: usize) -> Result<()> {
    let network = network(binary, 3).await?;
    let ((doomed, _), (reader, mut notices)) =
        (connect(&network[0]).await?, connect(&network[1]).await?);
    create(&doomed, count).await?;
    subscribe(&reader, count).await?;
    let addresses = [0, 1].map(|index| network[index].address.clone());
    let usual = longest_trip_ms(addresses.clone(), sleep(Duration::from_millis(500))).await?;
    let mut seconds = 0.0;
    let going = async {
        sleep(Duration::from_millis(100)).await;
        let start = Instant::now();
        drop(doomed);
        for _ in 0..count {
            notices.next().await;
        }
        seconds = start.elapsed().as_secs_f64();
    };
    let longest = longest_trip_ms(addresses, going).await?;
    println!(
        "a publisher with {count} topics goes: all told in {seconds:.2} s; others' longest trip {longest:.1} ms, before {usual:.1} ms"
    );
    Ok(())
}

/// Sends one message at a time across, on a thread of its own, while `meanwhile` runs.
async fn longest_trip_ms(
    addresses: [String; 2],
    meanwhile: impl Future<Output = ()>,
) -> Result<f64> {
    #[tokio::main(flavor = "current_thread")]
    async fn probe([from, to]: [String; 2], going_on: Weak<()>) -> Result<f64> {
        let ((publisher, _), (subscriber, mut events)) = (
            Client::connect(&from, "probe").await?,
            Client::connect(&to, "probe").await?,
        );
        let topic = publisher.create("", "probe").await?;
        subscriber.subscribe(&topic).await?;
        let mut longest = Duration::ZERO;
        while going_on.strong_count() > 0 {
            let start = Instant::now();
            publisher.publish(&topic.id, "hello").await?;
            next_message(&mut events).await?;
            longest = longest.max(start.elapsed());
        }
        Ok(longest.as_secs_f64() * 1e3)
    }
    let going_on = Arc::new(());
    let watching = Arc::downgrade(&going_on);
    let probing = tokio::task::spawn_blocking(|| probe(addresses, watching));
    meanwhile.await;
    drop(going_on);
    probing.await?
}

/// Fills one broker with messages of 1 KB, kills it at the last answer, and starts it again.
async fn stored(binary: &Path, gigabytes: u64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().to_str().context("the folder is not UTF-8")?;
    let start_broker = || Broker::start(binary, &["--data-dir", path], 1).map(|broker| [broker]);
    let (count, data) = (gigabytes * 1_000_000, vec![b'x'; 1000]);
    let network = start_broker()?;
    let (client, _) = connect(&network[0]).await?;
    client
        .create_durable("stored", DurableSettings::default())
        .await?;
    let producer = client.producer("stored").await?;
    for _ in 0..count {
        producer.send(NewRecord::new(&data)).await?;
    }
    producer.close().await?;
    let writing = resident_kib(&network)? / 1024.0;
    drop((client, network));

    let start = Instant::now();
    let network = start_broker()?;
    let (client, _) = connect(&network[0]).await?;
    // A read at the end waits until the log has been applied.
    let ends = client.fetch("stored", Fetch::start(Start::Latest)).await?;
    let seconds = start.elapsed().as_secs_f64();
    let found: u64 = ends.next.iter().map(|end| end.offset).sum();
    ensure!(found == count, "{found} of {count} messages are left");
    let restarted = resident_kib(&network)? / 1024.0;
    println!(
        "{gigabytes} GB stored: {writing:.0} MiB while writing; after a kill, {seconds:.2} s to the first read, and {restarted:.0} MiB"
    );
    Ok(())
}

async fn network(binary: &Path, count: usize) -> Result<Vec<Broker>> {
    let mut network = vec![Broker::start(binary, &[], 1)?];
    for _ in 1..count {
        let broker = Broker::start(binary, &["-b", &network[0].address], 1)?;
        // It answers once it is linked to all the others.
        connect(&broker).await?;
        network.push(broker);
    }
    sleep(Duration::from_millis(500)).await;
    Ok(network)
}

async fn connect(broker: &Broker) -> Result<(Client, Events)> {
    Ok(Client::connect(&broker.address, "scale").await?)
}

fn id(number: usize) -> String {
    format!("plant/sensor-{number}")
}

async fn create(client: &Client, count: usize) -> Result<()> {
    let create = |client: Client, id: String| async move { client.create(&id, "").await };
    for_each_topic(client, (0..count).map(id), create).await
}

async fn subscribe(client: &Client, count: usize) -> Result<()> {
    let subscribe = |client: Client, id| async move { client.subscribe(id).await };
    for_each_topic(client, (0..count).map(id), subscribe).await
}

fn micros_each(start: Instant, count: usize) -> f64 {
    start.elapsed().as_secs_f64() * 1e6 / count as f64
}

fn resident_kib(network: &[Broker]) -> Result<f64> {
    memory_kib(network.iter().map(|broker| broker.process.id()), "VmRSS")
}
