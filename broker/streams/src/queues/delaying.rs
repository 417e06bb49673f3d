//! Delayed exchanges. Their messages wait in a queue of their own, and are routed when they are due.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use trefoil_core::model::{Message, Principal, Refusal, TopicId, Via, headers};
use trefoil_log::Limits;
use trefoil_proto::data::attributes::{DELAY, delay_text};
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
/// When a message is due that has been stored again, in decimal Unix milliseconds.
const DUE_HEADER: &str = ":due";
/// A log is freed only from its start, so a message that has waited this long moves to the end.
const LONGEST_STAY: Duration = Duration::from_secs(3600);
const AT_ONCE: Limits = Limits {
    records: 4096,
    bytes: 1 << 20,
};
const RETRY_PAUSE: Duration = Duration::from_millis(500);

fn put_stay(left: Duration, out: &mut BytesMut) {
    headers::put(DELAY, delay_text(left.min(LONGEST_STAY)).as_bytes(), out);
}

/// Appends the headers with which a message goes on after a stay, and answers whether it is due.
fn put_next(given: &[u8], stored_ns: i64, now_ns: i64, out: &mut BytesMut) -> bool {
    let millis = |name| {
        str::from_utf8(headers::find(given, name)?)
            .ok()?
            .parse::<i64>()
            .ok()
    };
    let asked = millis(ASKED_HEADER).unwrap_or(0);
    let due = millis(DUE_HEADER).unwrap_or((stored_ns / 1_000_000).saturating_add(asked));
    let others = headers::iter(given).filter(|(name, _)| ![DELAY, DUE_HEADER].contains(name));
    others.for_each(|(name, value)| headers::put(name, value, out));
    let left = due.saturating_sub(now_ns / 1_000_000);
    if left > 0 {
        headers::put(DUE_HEADER, due.to_string().as_bytes(), out);
        put_stay(Duration::from_millis(left as u64), out);
    } else {
        headers::put(WAITED_HEADER, asked.to_string().as_bytes(), out);
    }
    left <= 0
}

impl Exchange {
    /// For how long it holds a message with these headers, if it does.
    pub(super) fn delay_of(&self, all: &[u8]) -> Option<Duration> {
        let is_due = self.settings.delayed && headers::find(all, WAITED_HEADER).is_none();
        let asked = is_due.then(|| headers::find(all, ASKED_HEADER))??;
        parse_ttl(asked).filter(|it| !it.is_zero())
    }

    /// Completes the headers of one of its messages, which are those from `start` on.
    pub fn put_delay(&self, all: &mut BytesMut, start: usize) {
        if let Some(delay) = self.delay_of(&all[start..]) {
            put_stay(delay, all);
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
            let now_ns = hub.now().unix_ns;
            for Delivery { batch, .. } in run {
                for message in batch.records.iter() {
                    encoded.clear();
                    let topic = if put_next(message.headers, batch.timestamp, now_ns, &mut encoded)
                    {
                        exchange
                    } else {
                        consumer.topic()
                    };
                    publisher.add_again(
                        topic.clone(),
                        &Message {
                            headers: &encoded,
                            ..message
                        },
                    );
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_delay_is_waited_in_stays_that_add_up_to_it() {
        let (mut given, mut now_ms, mut stays) = (BytesMut::new(), 0, Vec::new());
        headers::put(ASKED_HEADER, b"9000000", &mut given);
        put_stay(Duration::from_secs(9000), &mut given);
        while let Some(stay) = headers::find(&given, DELAY).and_then(parse_ttl) {
            let stored_ms = now_ms;
            // Each is released a second late.
            now_ms += stay.as_millis() as i64 + 1000;
            stays.push(stay.as_secs());
            put_next(
                &given.split(),
                stored_ms * 1_000_000,
                now_ms * 1_000_000,
                &mut given,
            );
        }
        assert_eq!(stays, [3600, 3600, 1798]);
        assert_eq!(headers::find(&given, WAITED_HEADER), Some(&b"9000000"[..]));
    }
}
