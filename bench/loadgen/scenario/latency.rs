//! One message in flight, all on one thread, so that no hand-over inside the generator is timed.
//!
//! A sample runs from the send to the last subscriber's delivery.

use anyhow::Result;

use super::Clients;
use crate::cli::RunArgs;
use crate::payload;
use crate::report::Report;

/// The first tenth of the samples is discarded as warm-up.
const WARM_UP_DIVISOR: usize = 10;

pub(super) fn run(args: &RunArgs, clients: &mut Clients, report: &mut Report) -> Result<()> {
    let mut samples = (0..args.count.get())
        .map(|seq| sample(clients, seq))
        .collect::<Result<Vec<_>>>()?;
    samples.drain(..samples.len() / WARM_UP_DIVISOR);
    samples.sort_unstable();
    for (key, per_mille) in [("p50_us", 500), ("p99_us", 990), ("p999_us", 999)] {
        report.number(key, samples[samples.len() * per_mille / 1000] as f64 / 1e3);
    }
    Ok(())
}

/// Sends message `seq` and returns its latency in nanoseconds.
fn sample(clients: &mut Clients, seq: u64) -> Result<u64> {
    let sent_at = payload::now();
    clients
        .publisher
        .publish(clients.payload.stamp(seq, sent_at));
    clients.publisher.flush()?;
    let mut latency = 0;
    for subscriber in &mut clients.subscribers {
        while subscriber.checker.received <= seq {
            subscriber.receive()?;
        }
        latency = payload::now().saturating_sub(subscriber.checker.last_sent_at);
    }
    Ok(latency)
}
