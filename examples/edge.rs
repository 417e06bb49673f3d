//! A small edge device in one process, with no socket: 200 sensors feed a memory topic, and three
//! enrichment modules read all of it, each at its own pace. One of them publishes its result onward.
//!
//! Run it with `cargo run --release --example edge`.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{interval, sleep};
use trefoil::broker::{Broker, Config};
use trefoil::{Client, Event, Events, Message, NewTopic, Options, Publish, Result};

const SENSORS: usize = 200;
const READINGS_PER_SENSOR: usize = 100;
const READINGS: usize = SENSORS * READINGS_PER_SENSOR;
const SENSOR_PERIOD: Duration = Duration::from_millis(20);
/// The `averages` module publishes the mean of this many readings of a sensor.
const WINDOW: usize = 10;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let broker = Broker::start(Config::default());
    let (gateway, averages) = broker.connect("gateway").await?;
    // When the slowest module is this far behind, the sensors wait.
    let readings = NewTopic::memory("readings", Duration::from_millis(100), 256 << 10);
    gateway.add_topic(readings).await?;
    gateway.declare("averages").await?;
    gateway.subscribe("averages").await?;

    let mut tasks = JoinSet::new();
    tasks.spawn(count_averages(averages));
    tasks.spawn(raise_alarms(module(&broker, "alarms").await?));
    tasks.spawn(average(module(&broker, "averages").await?));
    tasks.spawn(classify(module(&broker, "classifier").await?));
    for number in 0..SENSORS {
        let (client, _) = broker.connect(&format!("sensor-{number}")).await?;
        tasks.spawn(sense(client, number));
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;

    if let Some(peak) = peak_memory() {
        println!("peak resident memory: {peak}");
    }
    Ok(())
}

async fn module(broker: &Broker, name: &str) -> Result<(Client, Events)> {
    // A small buffer leaves a slow module's backlog in the topic, where all modules share it.
    let options = Options::new(name)
        .endpoint(broker.endpoint())
        .event_buffer_bytes(32 << 10);
    let (client, events) = options.connect().await?;
    client.subscribe("readings").await?;
    Ok((client, events))
}

async fn sense(client: Client, number: usize) -> Result<()> {
    client.declare("readings").await?;
    let key = [number as u8];
    let mut period = interval(SENSOR_PERIOD);
    for step in 0..READINGS_PER_SENSOR {
        period.tick().await;
        let celsius = 60.0 + 25.0 * ((number + step) as f32 / 9.0).sin();
        client
            .send(&Publish::new("readings", &celsius.to_le_bytes()).key(&key))
            .await?;
    }
    client.close().await
}

/// The fast module.
async fn raise_alarms((_client, mut events): (Client, Events)) -> Result<()> {
    let mut alarms = 0;
    for _ in 0..READINGS {
        alarms += usize::from(celsius(&next_message(&mut events).await) > 84.0);
    }
    println!("alarms read {READINGS} readings and raised {alarms}");
    Ok(())
}

/// The middling module, whose results go onward.
async fn average((client, mut events): (Client, Events)) -> Result<()> {
    client.declare("averages").await?;
    let mut windows = [(0, 0.0); SENSORS];
    for count in 1..=READINGS {
        let reading = next_message(&mut events).await;
        let (length, sum) = &mut windows[usize::from(reading.key()[0])];
        (*length, *sum) = (*length + 1, *sum + celsius(&reading));
        if *length == WINDOW {
            let average = (*sum / WINDOW as f32).to_le_bytes();
            let publish = Publish::new("averages", &average).key(reading.key());
            client.send(&publish).await?;
            (*length, *sum) = (0, 0.0);
        }
        work(count, 500).await;
    }
    println!("averages read {READINGS} readings");
    client.close().await
}

/// The slow module, which cannot keep up with the sensors.
async fn classify((_client, mut events): (Client, Events)) -> Result<()> {
    let mut warm = 0;
    for count in 1..=READINGS {
        warm += usize::from(celsius(&next_message(&mut events).await) > 60.0);
        work(count, 50).await;
    }
    println!("classifier read {READINGS} readings and found {warm} warm");
    Ok(())
}

async fn count_averages(mut events: Events) -> Result<()> {
    let mut sum = 0.0;
    for _ in 0..READINGS / WINDOW {
        sum += celsius(&next_message(&mut events).await);
    }
    let (count, mean) = (READINGS / WINDOW, sum / (READINGS / WINDOW) as f32);
    println!("gateway got {count} averages, with a mean of {mean:.1} °C");
    Ok(())
}

/// Stands for a module's computation: 10 ms for every `per` readings.
async fn work(count: usize, per: usize) {
    if count.is_multiple_of(per) {
        sleep(Duration::from_millis(10)).await;
    }
}

async fn next_message(events: &mut Events) -> Message {
    match events.next().await {
        Some(Event::Message(message)) => message,
        other => panic!("expected a message, got {other:?}"),
    }
}

fn celsius(message: &Message) -> f32 {
    message
        .data()
        .try_into()
        .map_or(f32::NAN, f32::from_le_bytes)
}

/// Only Linux says.
fn peak_memory() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix("VmHWM:")?.trim().to_owned()))
}
