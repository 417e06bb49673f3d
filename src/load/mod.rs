//! What `trefoil bench` and the benchmarks share: their messages, their pace and their figures.

mod payload;
mod window;

use std::time::Instant;

use anyhow::{Context, Result, bail};
use tokio::task::JoinSet;

pub use payload::{OrderCheck, Payload, STAMP_BYTES, Sequence, now_ns};
pub use window::{ReceiveWindow, RunSizes};

use crate::{Client, Event, Events, Message};

/// How many calls are under way at once.
const PIPELINE: usize = 2000;

/// Makes one call for each topic, pipelined.
pub async fn for_each_topic<T: Send + 'static, F>(
    client: &Client,
    ids: impl IntoIterator<Item = String>,
    call: impl Fn(Client, String) -> F,
) -> Result<()>
where
    F: Future<Output = crate::Result<T>> + Send + 'static,
{
    let mut calls = ids.into_iter().map(|id| call(client.clone(), id));
    let mut running: JoinSet<_> = calls.by_ref().take(PIPELINE).collect();
    while let Some(answer) = running.join_next().await {
        answer??;
        running.extend(calls.next());
    }
    Ok(())
}

/// The next event, which has to be a message.
pub async fn next_message(events: &mut Events) -> Result<Message> {
    match events.next().await {
        Some(Event::Message(message)) => Ok(message),
        other => bail!("expected a message, got {other:?}"),
    }
}

/// The value at this share of the way through `values`, by nearest rank. There must be one.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
}

/// The sum of a field of Linux's `/proc/PID/status`, such as `VmRSS`.
pub fn memory_kib(pids: impl IntoIterator<Item = u32>, field: &str) -> Result<f64> {
    let of_one = |pid| {
        let missing = || format!("process {pid} has no {field}");
        let status =
            std::fs::read_to_string(format!("/proc/{pid}/status")).with_context(missing)?;
        let mut words = status.split_whitespace();
        words.find(|word| word.strip_suffix(':') == Some(field));
        Ok(words.next().with_context(missing)?.parse::<f64>()?)
    };
    pids.into_iter().map(of_one).sum()
}

/// Passes numbered messages from one client to another until `end`, checks them, and counts them.
pub async fn flood(
    (publisher, events): (&Client, &mut Events),
    topic: &str,
    bytes: usize,
    end: Instant,
) -> Result<u64> {
    /// The clock is read once for this many messages.
    const BURST: u64 = 64;
    let sending = async {
        let (mut payload, mut sent) = (Payload::new(bytes), 0_u64);
        while !sent.is_multiple_of(BURST) || Instant::now() < end {
            publisher.publish(topic, payload.stamp(sent, 0)).await?;
            sent += 1;
        }
        publisher.publish(topic, []).await?;
        anyhow::Ok(sent)
    };
    let receiving = async {
        let (payload, mut checker) = (Payload::new(bytes), OrderCheck::new(1));
        loop {
            match next_message(events).await?.data() {
                [] => return Ok(checker.received),
                data => checker.check(payload.read(data, false)?.number)?,
            };
        }
    };
    let (sent, received) = tokio::try_join!(sending, receiving)?;
    anyhow::ensure!(
        sent == received,
        "sent {sent} messages, received {received}"
    );
    Ok(received)
}
