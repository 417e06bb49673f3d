//! Measures each way to a broker process on this machine, through the client library.
//!
//! `cargo build --release --bin broker --example transports && target/release/examples/transports`

mod brokers;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use trefoil::load::{flood, next_message, quantile};
use trefoil::{Endpoint, Options};

use brokers::Broker;

const TOPIC: &str = "bench";
const WARM_UP_TRIPS: usize = 200;
/// A measurement that overruns by this much has hung.
const PATIENCE: Duration = Duration::from_secs(30);

/// Rate and round-trip latency over TCP, a unix socket and shared memory. Every delivery is checked.
#[derive(Parser)]
struct Arguments {
    /// The size of a message
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(16..=1 << 20))]
    bytes: u32,
    /// How long each measurement runs
    #[arg(long, default_value_t = 1000)]
    milliseconds: u32,
    /// How often the transports take turns; the medians are printed
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// The broker to start [default: the one built beside this program]
    #[arg(long, value_name = "PATH")]
    broker: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let binary = brokers::binary(arguments.broker)?;
    let folder = tempfile::tempdir()?;
    let (_broker, transports) = start_broker(&binary, folder.path())?;
    let bytes = arguments.bytes as usize;
    let span = Duration::from_millis(arguments.milliseconds.into());

    let mut figures = vec![[const { Vec::new() }; 3]; transports.len()];
    for _ in 0..arguments.rounds.get() {
        for ((name, endpoint), [rates, medians, tails]) in transports.iter().zip(&mut figures) {
            let measured =
                tokio::time::timeout(2 * span + PATIENCE, measure(endpoint, bytes, span));
            let (rate, mut trips_us) = measured.await.context(*name)?.context(*name)?;
            rates.push(rate);
            medians.push(quantile(&mut trips_us, 0.5));
            tails.push(quantile(&mut trips_us, 0.99));
        }
    }

    println!("| Transport | Messages/s of {bytes} B | Round trip, median | 99th percentile |");
    println!("|---|---|---|---|");
    for ((name, _), figures) in transports.iter().zip(figures) {
        let [rate, median, tail] = figures.map(|mut rounds| quantile(&mut rounds, 0.5));
        println!("| {name} | {rate:.0} | {median:.1} µs | {tail:.1} µs |");
    }
    Ok(())
}

/// The rate from one client to another, and the times of single messages between them in µs.
async fn measure(endpoint: &Endpoint, bytes: usize, span: Duration) -> Result<(f64, Vec<f64>)> {
    let connect = |name| Options::new(name).endpoint(endpoint.clone()).connect();
    let (publisher, _) = connect("publisher").await?;
    let (subscriber, mut events) = connect("subscriber").await?;
    publisher.declare(TOPIC).await?;
    subscriber.subscribe(TOPIC).await?;

    let start = Instant::now();
    let received = flood((&publisher, &mut events), TOPIC, bytes, start + span).await?;
    let rate = received as f64 / start.elapsed().as_secs_f64();

    let (data, mut trips_us) = (vec![0; bytes], Vec::new());
    let end = Instant::now() + span;
    while trips_us.len() <= WARM_UP_TRIPS || Instant::now() < end {
        let start = Instant::now();
        publisher.publish(TOPIC, &data).await?;
        let message = next_message(&mut events).await?;
        trips_us.push(start.elapsed().as_secs_f64() * 1e6);
        ensure!(message.data() == data, "a message changed on its way");
    }
    publisher.close().await?;
    subscriber.close().await?;
    Ok((rate, trips_us.split_off(WARM_UP_TRIPS)))
}

type Transports = Vec<(&'static str, Endpoint)>;

fn start_broker(binary: &Path, folder: &Path) -> Result<(Broker, Transports)> {
    let [unix, shm] = ["unix", "shm"].map(|name| folder.join(name).display().to_string());
    let mut arguments = vec!["--unix", &unix];
    let mut transports = vec![("Unix socket", Endpoint::unix(&unix))];
    #[cfg(target_os = "linux")]
    {
        arguments.extend(["--shm", &shm]);
        transports.push(("Shared memory", Endpoint::shm(&shm)));
    }
    let broker = Broker::start(binary, &arguments, 1 + transports.len())?;
    transports.insert(0, ("TCP", broker.address.parse()?));
    Ok((broker, transports))
}
