//! Measures how an embedded broker gains from threads, and how long they hold its one lock.
//!
//! `cargo run --release --example cores`

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use trefoil::broker::{Broker, Config};
use trefoil::load::{self, quantile};

const SAMPLE_PAUSE: Duration = Duration::from_micros(500);
const PREDICTED_CORES: [f64; 2] = [8.0, 32.0];

/// Each thread has a publisher and a subscriber on a topic of their own, with no socket between.
#[derive(Parser)]
struct Arguments {
    /// The threads that are compared with one
    #[arg(long, default_value = "2")]
    threads: NonZeroUsize,
    /// The size of a message
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(16..=1 << 20))]
    bytes: u32,
    /// How often the two take turns; the medians are printed
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (threads, bytes) = (arguments.threads.get(), arguments.bytes as usize);
    let mut figures = [const { Vec::new() }; 4];
    for _ in 0..arguments.rounds.get() {
        let ((one, share), (all, _)) = (measure(1, bytes)?, measure(threads, bytes)?);
        for (rounds, figure) in figures.iter_mut().zip([one, all, all / one, share]) {
            rounds.push(figure);
        }
    }
    let [lowest, highest] = [0.0, 1.0].map(|share| quantile(&mut figures[2], share));
    let [one, all, gain, share] = figures.map(|mut rounds| quantile(&mut rounds, 0.5));
    println!(
        "1 thread: {one:.0} messages a second, {:.1}% of the time under the lock",
        100.0 * share
    );
    println!(
        "{threads} threads: {all:.0}, or {gain:.2} times as many ({lowest:.2} to {highest:.2})"
    );
    for cores in PREDICTED_CORES {
        let gain = 1.0 / (share + (1.0 - share) / cores);
        println!("predicted by Amdahl's law for {cores} cores: {gain:.1} times");
    }
    Ok(())
}

/// Messages a second, and the share of samples that found the lock held.
fn measure(threads: usize, bytes: usize) -> Result<(f64, f64)> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .enable_all()
        .build()?;
    let broker = runtime.block_on(async { Broker::start(Config::default()) });
    let mut pairs = Vec::new();
    for number in 0..threads {
        let (publisher, _) = runtime.block_on(broker.connect(&format!("publisher-{number}")))?;
        let subscriber = runtime.block_on(broker.connect(&format!("subscriber-{number}")))?;
        pairs.push((number.to_string(), publisher, subscriber));
    }
    let start = Instant::now();
    let floods = pairs
        .into_iter()
        .map(|(topic, publisher, (subscriber, mut events))| {
            runtime.spawn(async move {
                publisher.declare(&topic).await?;
                subscriber.subscribe(&topic).await?;
                load::flood(
                    (&publisher, &mut events),
                    &topic,
                    bytes,
                    start + Duration::from_secs(1),
                )
                .await
            })
        });
    let floods = Vec::from_iter(floods);
    let (mut samples, mut locked) = (0_u32, 0_u32);
    while !floods.iter().all(|it| it.is_finished()) {
        std::thread::sleep(SAMPLE_PAUSE);
        (samples, locked) = (samples + 1, locked + u32::from(broker.is_locked()));
    }
    let (seconds, mut count) = (start.elapsed().as_secs_f64(), 0);
    for flood in floods {
        count += runtime.block_on(flood)??;
    }
    runtime.block_on(broker.shutdown());
    Ok((
        count as f64 / seconds,
        f64::from(locked) / f64::from(samples),
    ))
}
