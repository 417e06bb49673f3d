//! Delayed exchanges. Their messages wait in a queue of their own, and are routed when they are due.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use trefoil_core::model::{Message, Principal, Refusal, TopicId, Via, headers};
use trefoil_log::Limits;
use trefoil_proto::data::attributes::DELAY;
use trefoil_proto::queues as pb;

use super::host::delay_topic;
use super::queue::Queue;
use super::{
    ConsumeOptions, Consumer, Delivery, Error, Exchange, Queues, Verdict, parse_ttl, the_broker,
};
use crate::client::{Client, Publisher};
use crate::groups::Role;

/// The milliseconds for which a publisher asks a delayed exchange to hold a message.
pub const ASKED_HEADER: &str = "x-delay";
/// Those for which one has held it. It is not held again.
pub const WAITED_HEADER: &str = ":waited";
const AT_ONCE: Limits = Limits {
    records: 4096,
    bytes: 1 << 20,
};
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Exchange {
    /// For how many decimal milliseconds it holds a message with these headers, if it does.
    pub(super) fn delay_of<'a>(&self, all: &'a [u8]) -> Option<&'a [u8]> {
        let is_due = self.settings.delayed && headers::find(all, WAITED_HEADER).is_none();
        let asked = is_due.then(|| headers::find(all, ASKED_HEADER))??;
        parse_ttl(asked)
            .is_some_and(|it| !it.is_zero())
            .then_some(asked)
    }

    /// Completes the headers of one of its messages, which are those from `start` on.
    pub fn put_delay(&self, all: &mut BytesMut, start: usize) {
        if let Some(delay) = self.delay_of(&all[start..]).map(<[u8]>::to_vec) {
            headers::put(DELAY, &delay, all);
        }
    }
}

impl Queues {
    pub(super) async fn make_delay_queue(&self, exchange: &TopicId) -> Result<(), Error> {
        let id = delay_topic(exchange)?;
        if self.queue_at(&id).is_none() {
            let asked = pb::Queue {
                durable: self.stored.has_folder(),
                ..pb::Queue::default()
            };
            self.declare_queue(&the_broker(), &id, &asked).await?;
        }
        Ok(())
    }

    /// Publishes the messages of `waiting` on `exchange` as they come due. It stops only between
    /// two batches, so that a change of home repeats as few as it can.
    pub(super) async fn release(
        self: Arc<Self>,
        waiting: Queue,
        exchange: TopicId,
        stop: CancellationToken,
    ) {
        let options = ConsumeOptions {
            acknowledges: true,
            ..ConsumeOptions::default()
        };
        let mut has_warned = false;
        while !stop.is_cancelled() {
            let releasing = async {
                let consumer = self
                    .join(&the_broker(), waiting.clone(), Role::Shared, options)
                    .await?;
                while let Some(due) = stop.run_until_cancelled(consumer.next(AT_ONCE)).await {
                    self.release_due(&consumer, &exchange, &due?).await?;
                }
                Ok::<_, Error>(())
            };
            if let Err(why) = releasing.await
                && !matches!(why, Error::NotFound(_))
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(
                    "exchange {exchange:?} keeps its delayed messages until they can be routed: {why}"
                );
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn release_due(
        &self,
        consumer: &Consumer,
        exchange: &TopicId,
        due: &[Delivery],
    ) -> Result<(), Error> {
        // A restart ends a transient exchange, and its client will declare it again.
        self.exchange_at(exchange)
            .ok_or_else(|| Error::missing("exchange", exchange.as_str()))?;
        let (hub, mut encoded) = (&self.stored.hub, BytesMut::new());
        for run in due.chunk_by(|a, b| a.batch.publisher == b.batch.publisher) {
            // Its rights were checked when it published.
            let sender = Principal::trusted(run[0].batch.publisher.clone());
            let mut publisher = Publisher::new(Client::publisher(hub, sender).await?);
            (
                publisher.awaits_peers,
                publisher.requires_subscriber,
                publisher.via,
            ) = (true, true, Via::Exchange);
            for message in run.iter().flat_map(|it| it.batch.records.iter()) {
                encoded.clear();
                for (name, value) in headers::iter(message.headers) {
                    headers::put(
                        if name == DELAY { WAITED_HEADER } else { name },
                        value,
                        &mut encoded,
                    );
                }
                publisher.add_again(
                    exchange.clone(),
                    &Message {
                        headers: &encoded,
                        ..message
                    },
                );
            }
            let mut refusals = publisher.flush().await.into_iter();
            if let Some(why) = refusals.find(|it| !matches!(it, Refusal::NoSubscribers(_))) {
                return Err(why.into());
            }
            let offsets = run.iter().map(|it| it.batch.offset..it.batch.end());
            drop(consumer.settle(Verdict::Ack, offsets.collect()));
            self.count_unroutable("delayed messages", exchange, publisher.unrouted.len());
        }
        Ok(())
    }
}
