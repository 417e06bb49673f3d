//! Writing to a stored topic, in batches and exactly once.

mod encoding;
mod lane;
mod lanes;
mod options;
mod receipt;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use encoding::NewRecord;
pub use options::{Acks, ProducerOptions};
pub use receipt::{Receipt, Written};

use self::lanes::Accumulator;
use super::saturated;
use crate::connection::Shared;
use crate::{Client, Result};

/// Writes to one stored topic, over a connection of its own. Clones share it.
///
/// It retries until the delivery timeout, through changes of leader and of broker. At
/// [`Acks::Quorum`] and [`Acks::All`] a retry writes once, and a partition's order is kept.
///
/// ```no_run
/// # use trefoil_client::{Client, NewRecord};
/// # async fn run(client: Client) -> trefoil_client::Result<()> {
/// let producer = client.producer("orders").await?;
/// producer.send("no key").await?;
/// let receipt = producer.send(NewRecord::new("2 pumps").key("ada")).await?;
/// println!("it is at {:?}", receipt.await?);
/// producer.close().await
/// # }
/// ```
///
/// When the last clone is dropped, what is buffered still goes out while the runtime lives.
/// [`Client::close`] waits for that, and reports a failure.
#[derive(Clone, derive_more::Debug)]
#[debug("Producer {{ .. }}")]
pub struct Producer(Arc<AccumulatorGuard>);

struct AccumulatorGuard(Arc<Shared<Accumulator>>);

impl Drop for AccumulatorGuard {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Client {
    /// Makes a producer for a stored topic that exists.
    pub async fn producer(&self, options: impl Into<ProducerOptions>) -> Result<Producer> {
        let (options, origin) = (options.into(), &self.handle.origin);
        let details = self.details(&options.topic).await?;
        let (partitions, settings) = (
            saturated(details.partitions.len()),
            details.topic.durable.unwrap_or_default(),
        );
        let patience = origin.options.give_up_after.max(options.delivery_timeout);
        let shared = Shared::open(
            origin,
            Accumulator::new(options, partitions, settings.partitioner),
            patience,
        )
        .await?;
        Ok(Producer(Arc::new(AccumulatorGuard(shared))))
    }
}

impl Producer {
    /// Adds a message to its partition's batch. It waits while the buffer is full, and once for it to
    /// drain when the topic has grown; if it fails or is cancelled, nothing is sent.
    pub async fn send<'a>(&self, record: impl Into<NewRecord<'a>>) -> Result<Receipt> {
        let (record, shared) = (record.into(), self.shared());
        shared
            .until(|lanes| lanes.add(&record, || shared.wake()))
            .await
    }

    /// Sends what is buffered at once, and waits until each of those messages is written or has
    /// failed. Failures since the last flush give [`Error::Undelivered`](crate::Error::Undelivered).
    pub async fn flush(&self) -> Result<()> {
        let shared = self.shared();
        let last = shared.lock().hurry();
        shared.wake();
        shared
            .until(|lanes| lanes.is_past(last).then(|| lanes.take_failure()))
            .await
    }

    /// Flushes, and ends the producer for every clone.
    pub async fn close(&self) -> Result<()> {
        self.shared().close();
        self.flush().await
    }

    fn shared(&self) -> &Shared<Accumulator> {
        &self.0.0
    }
}
