//! What three replicas write for each byte, and what a compacted topic costs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::time::sleep;
use trefoil::load::memory_kib;
use trefoil::{Client, Condition, DurableSettings, NewRecord};

use super::brokers::Broker;
use super::{connect, longest_trip_ms, micros_each};

const TOPIC: &str = "stored";
/// Long enough for a checkpoint.
const SETTLING: Duration = Duration::from_secs(15);
const CALLS: usize = 2000;

/// The brokers go before their folder.
async fn cluster(
    binary: &Path,
    settings: DurableSettings,
) -> Result<(Vec<Broker>, TempDir, Client)> {
    let (folder, mut network) = (tempfile::tempdir()?, Vec::<Broker>::new());
    for name in ["a", "b", "c"] {
        let path = folder.path().join(name);
        let mut arguments = vec![
            "--data-dir",
            path.to_str().context("the folder is not UTF-8")?,
        ];
        arguments.extend(
            network
                .first()
                .into_iter()
                .flat_map(|it| ["-b", &it.address]),
        );
        let broker = Broker::start(binary, &arguments, 1)?;
        connect(&broker).await?;
        network.push(broker);
    }
    let (client, _) = connect(&network[0]).await?;
    client.create_durable(TOPIC, settings).await?;
    sleep(Duration::from_secs(3)).await;
    Ok((network, folder, client))
}

fn written_bytes(network: &[Broker]) -> Result<f64> {
    let of = |broker: &Broker| {
        let text = std::fs::read_to_string(format!("/proc/{}/io", broker.process.id()))?;
        let count = text
            .lines()
            .find_map(|line| line.strip_prefix("write_bytes: "));
        Ok(count
            .context("the kernel does not count writes")?
            .parse::<f64>()?)
    };
    network.iter().map(of).sum()
}

/// Sends messages of one size, with up to `window` unacknowledged.
pub async fn written(binary: &Path, size: usize, window: usize) -> Result<()> {
    let (network, _folder, client) = cluster(binary, DurableSettings::default()).await?;
    let (producer, data) = (client.producer(TOPIC).await?, vec![b'x'; size]);
    let (before, count) = (
        written_bytes(&network)?,
        (500_000_000 / size).min(window * 2000),
    );
    for number in 1..=count {
        producer.send(NewRecord::new(&data)).await?;
        if number % window == 0 {
            producer.flush().await?;
        }
    }
    producer.close().await?;
    sleep(SETTLING).await;
    let each = (written_bytes(&network)? - before) / (3 * count * size) as f64;
    println!(
        "{count} messages of {size} B, {window} at a time: a replica writes {each:.2} bytes for each byte"
    );
    Ok(())
}

/// Writes so many keys twice into one partition, and then uses them.
pub async fn compacted(binary: &Path, count: usize) -> Result<()> {
    let (network, _folder, client) = cluster(
        binary,
        DurableSettings::default().partitions(1).compact(true),
    )
    .await?;
    let (producer, key) = (client.producer(TOPIC).await?, |number: usize| {
        format!("sensor-{number}")
    });
    let start = Instant::now();
    for number in 0..2 * count {
        producer
            .send(NewRecord::new(&[7; 50]).key(&key(number % count)))
            .await?;
    }
    producer.close().await?;
    let (writing, start) = (micros_each(start, 2 * count), Instant::now());
    // Each message takes about 70 bytes, and a cleaning may have begun before the last came.
    let cleaning = async {
        for broker in &network {
            let (client, _) = connect(broker).await?;
            while client.details(TOPIC).await?.partitions[0].bytes > 110 * count as u64 {
                sleep(Duration::from_millis(200)).await;
            }
        }
        anyhow::Ok(())
    };
    let mut cleaned = Ok(());
    let addresses = [0, 1].map(|index| network[index].address.clone());
    let longest = longest_trip_ms(addresses, async { cleaned = cleaning.await }).await?;
    let seconds = cleaned.map(|()| start.elapsed().as_secs_f64())?;
    let peak = memory_kib(network.iter().map(|it| it.process.id()), "VmHWM")? / 3072.0;
    println!(
        "{count} keys: {writing:.2} µs a write; cleaned everywhere {seconds:.0} s after the last, with {peak:.0} MiB a broker at most and others' longest trip {longest:.1} ms"
    );

    sleep(SETTLING).await;
    let (keys, mut offsets) = (client.keys(TOPIC), Vec::new());
    let spread = || (0..CALLS).map(|number| key(number * (count / CALLS)));
    let start = Instant::now();
    for key in spread() {
        offsets.push(keys.get(key).await?.context("a key is lost")?.offset());
    }
    let (get, start) = (micros_each(start, CALLS), Instant::now());
    for (key, offset) in spread().zip(offsets) {
        ensure!(offset >= count as u64, "{key} has its first value");
        keys.put_if(key, "new", Condition::Offset(offset)).await?;
    }
    let (put_if, start) = (micros_each(start, CALLS), Instant::now());
    for key in spread() {
        keys.put(key, "newer").await?;
    }
    let (put, start) = (micros_each(start, CALLS), Instant::now());
    let mut watch = keys.watch().await?;
    for _ in 0..count {
        watch.next().await?;
    }
    let watched = micros_each(start, count);
    println!(
        "{count} keys, one call at a time: {get:.0} µs a get, {put:.0} µs a put, {put_if:.0} µs with a condition; a watch takes {watched:.2} µs a key"
    );
    Ok(())
}
