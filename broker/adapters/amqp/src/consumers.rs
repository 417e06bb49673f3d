//! A channel's consumers: their prefetch credit, their deliveries and what the client says of them.

use std::mem;
use std::ops::Range;
use std::task::{Context, Poll};

use amq_protocol::types::ShortString;
use trefoil_adapter::model::Map;
use trefoil_adapter::queues::{Consumer, Delivery, Error, Got, Outcome, REPLY_TO, Verdict};
use trefoil_log::Limits;

use super::content::{DeliveryHead, FRAMING_BYTES, FrameWriter, Occasion};
use super::exception::{CONNECTION_FORCED, Exception};
use super::frame::{Settle, method, put_method};
use super::unacked::{Serial, Unacked};

const VERDICTS: [Verdict; 3] = [Verdict::Ack, Verdict::Requeue, Verdict::Reject];

/// What messages have come through: a `basic.consume`, or the `basic.get`s on one queue.
struct Supplier {
    consumer: Consumer,
    acknowledges: bool,
    is_getter: bool,
    unacked: usize,
    /// What the queue has not been told yet, in the order of `VERDICTS`.
    settled: [Vec<Range<u64>>; 3],
}

/// A `basic.consume` that is in force.
struct ActiveConsume {
    tag: ShortString,
    holder: Serial,
    /// 0 is no limit.
    prefetch: usize,
    /// The request for more, and how many it may bring.
    next: Option<(usize, Outcome<Vec<Delivery>>)>,
}

#[derive(Default)]
pub struct Consumers {
    /// Dropped before the holders, so that no request outlives its consumer.
    subscriptions: Vec<ActiveConsume>,
    held: Holders,
    /// For each consumer that starts from now on, and for all together. 0 is no limit.
    pub prefetch: u16,
    pub shared_prefetch: u16,
    pub is_paused: bool,
    /// The holders that have something to tell their queues.
    untold: Vec<Serial>,
    /// The last `basic.get`'s holder is kept for the next, even with nothing unacknowledged.
    last_getter: Serial,
    /// What a transaction settles once it is committed, each with its first tag.
    staged: Vec<(Verdict, Serial, u64, Range<u64>)>,
}

#[derive(Default)]
struct Holders {
    holders: Map<Serial, Supplier>,
    last_serial: Serial,
    last_tag: u64,
    unacked: Unacked,
    /// How many count against the shared prefetch.
    pushed: usize,
}

/// What the connection can take from each consumer now.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// With 0, no more is asked for.
    pub bytes: usize,
    pub takes_cancels: bool,
}

impl Consumers {
    pub fn count(&self) -> usize {
        self.subscriptions.len()
    }

    pub fn has_tag(&self, tag: &ShortString) -> bool {
        self.subscriptions.iter().any(|it| it.tag == *tag)
    }

    /// Where replies reach this channel's consumer of them, if it has one.
    pub fn reply_address(&self) -> Option<&str> {
        let holders = self
            .subscriptions
            .iter()
            .filter_map(|it| self.held.holders.get(&it.holder));
        holders
            .map(|it| &**it.consumer.queue())
            .find(|name| name.starts_with(REPLY_TO))
    }

    /// Gives the consumers that there are the prefetch of those that start from now on.
    pub fn revise_prefetch(&mut self) {
        self.subscriptions
            .iter_mut()
            .for_each(|it| it.prefetch = self.prefetch.into());
    }

    pub fn has_unacked(&self) -> bool {
        !self.held.unacked.is_empty()
    }

    pub fn add(&mut self, tag: ShortString, consumer: Consumer, acknowledges: bool) {
        self.subscriptions.push(ActiveConsume {
            tag,
            holder: self.held.add(consumer, acknowledges, false),
            prefetch: self.prefetch.into(),
            next: None,
        });
    }

    /// What was delivered can still be acknowledged.
    pub fn cancel(&mut self, tag: &ShortString) -> Option<Outcome<()>> {
        let index = self.subscriptions.iter().position(|it| it.tag == *tag)?;
        let serial = self.subscriptions.remove(index).holder;
        let cancelled = self.held.holders.get(&serial)?.consumer.cancel();
        self.forget_if_unused(serial);
        Some(cancelled)
    }

    /// Gives back all that is unacknowledged, whether or not the answers are awaited.
    pub fn close(&mut self) -> Vec<Outcome<()>> {
        self.tell_queues();
        self.subscriptions.clear();
        let holders = mem::take(&mut self.held).holders.into_values();
        holders.map(|holder| holder.consumer.close()).collect()
    }

    /// The consumer of earlier `basic.get`s like this one.
    pub fn getter(&self, queue: &str, acknowledges: bool) -> Option<Consumer> {
        let mut getters = self.held.holders.values().filter(|it| it.is_getter);
        let found =
            getters.find(|it| it.acknowledges == acknowledges && **it.consumer.queue() == *queue);
        found.map(|holder| holder.consumer.clone())
    }

    pub fn deliver_got(
        &mut self,
        channel: u16,
        got: Got,
        acknowledges: bool,
        out: &mut FrameWriter,
    ) {
        let held = &mut self.held;
        let known = (held.holders.iter()).find(|(_, it)| it.consumer.is_same(&got.consumer));
        let serial = (known.map(|(&serial, _)| serial))
            .unwrap_or_else(|| held.add(got.consumer, acknowledges, true));
        let occasion = Occasion::Get { left: got.left };
        held.deliver(channel, serial, occasion, &got.delivery, out);
        let earlier = mem::replace(&mut self.last_getter, serial);
        self.forget_if_unused(earlier);
    }

    /// Answers false for an unknown tag. [`Self::tell_queues`] must follow.
    pub fn settle(&mut self, settle: Settle) -> bool {
        let Holders {
            unacked,
            holders,
            pushed,
            ..
        } = &mut self.held;
        unacked.remove(settle.tag, settle.multiple, |serial, _, offsets| {
            if let Some(holder) = holders.get_mut(&serial) {
                self.untold
                    .extend(holder.settled.iter().all(Vec::is_empty).then_some(serial));
                *pushed -= holder.settle(settle.verdict, offsets);
            }
        })
    }

    /// Likewise in a transaction, where it takes effect with the commit.
    pub fn stage(
        &mut self,
        Settle {
            tag,
            multiple,
            verdict,
        }: Settle,
    ) -> bool {
        (self.held.unacked).remove(tag, multiple, |serial, tag, offsets| {
            self.staged.push((verdict, serial, tag, offsets))
        })
    }

    pub fn roll_back(&mut self) {
        for (_, serial, tag, offsets) in self.staged.drain(..) {
            self.held.unacked.add(serial, tag, offsets);
        }
    }

    /// Gives the queues' answers.
    pub fn commit(&mut self) -> Vec<Outcome<()>> {
        for (verdict, serial, _, offsets) in self.staged.drain(..) {
            if let Some(holder) = self.held.holders.get_mut(&serial) {
                self.untold
                    .extend(holder.settled.iter().all(Vec::is_empty).then_some(serial));
                self.held.pushed -= holder.settle(verdict, offsets);
            }
        }
        let mut answers = Vec::new();
        self.tell_queues_with(|answer| answers.push(answer));
        answers
    }

    /// AMQP has no answer to these: what is not settled is delivered again.
    pub fn tell_queues(&mut self) {
        self.tell_queues_with(drop);
    }

    fn tell_queues_with(&mut self, mut keep: impl FnMut(Outcome<()>)) {
        while let Some(serial) = self.untold.pop() {
            let Some(holder) = self.held.holders.get_mut(&serial) else {
                continue;
            };
            for (verdict, offsets) in VERDICTS.into_iter().zip(mem::take(&mut holder.settled)) {
                if !offsets.is_empty() {
                    keep(holder.consumer.settle(verdict, offsets));
                }
            }
            self.forget_if_unused(serial);
        }
    }

    fn forget_if_unused(&mut self, serial: Serial) {
        let is_done = |it: &Supplier| it.unacked == 0 && it.settled.iter().all(Vec::is_empty);
        if self.held.holders.get(&serial).is_some_and(is_done)
            && serial != self.last_getter
            && !self.subscriptions.iter().any(|it| it.holder == serial)
        {
            self.held.holders.swap_remove(&serial);
        }
    }

    /// Writes what has come, and asks for more. Answers whether to poll again.
    ///
    /// Clients take a cancel as final, but reconnect. So only the end of its queue cancels a
    /// consumer, and whatever else stops one closes the connection.
    pub fn poll(
        &mut self,
        cx: &mut Context,
        channel: u16,
        room: Allowance,
        out: &mut FrameWriter,
    ) -> Result<bool, Exception> {
        let (mut first_served, mut ended) = (None, Vec::new());
        for (index, subscription) in self.subscriptions.iter_mut().enumerate() {
            let Some(holder) = self.held.holders.get(&subscription.holder) else {
                continue;
            };
            let left = |limit: usize, used| match limit {
                _ if self.is_paused => 0,
                1.. if holder.acknowledges => limit.saturating_sub(used),
                _ => usize::MAX,
            };
            let credit = left(subscription.prefetch, holder.unacked)
                .min(left(self.shared_prefetch.into(), self.held.pushed));
            // Each asks for all the shared credit, since its queue may be the only busy one.
            subscription.next.take_if(|(asked, _)| *asked > credit);
            let records = credit.min(room.bytes / FRAMING_BYTES);
            if subscription.next.is_none() && records > 0 {
                let bytes = room.bytes;
                let next = holder.consumer.next(Limits { records, bytes });
                subscription.next = Some((records, next));
            }
            let polled = (subscription.next.as_mut()).map(|(_, next)| next.as_mut().poll(cx));
            let Some(Poll::Ready(outcome)) = polled else {
                continue;
            };
            subscription.next = None;
            first_served.get_or_insert(index);
            let consumer_tag = subscription.tag.as_str();
            match outcome {
                Ok(deliveries) => deliveries.iter().for_each(|delivery| {
                    let occasion = Occasion::Deliver { consumer_tag };
                    (self.held).deliver(channel, subscription.holder, occasion, delivery, out);
                }),
                Err(Error::NotFound(why)) => {
                    tracing::debug!("cancelling the AMQP consumer {consumer_tag:?}: {why}");
                    ended.push(subscription.tag.clone());
                }
                Err(why) => return Err(CONNECTION_FORCED.because(why)),
            }
        }
        if let Some(index) = first_served {
            // The others have the first claim on the next credit.
            self.subscriptions.rotate_left(index + 1);
        }
        for consumer_tag in ended {
            drop(self.cancel(&consumer_tag));
            if room.takes_cancels {
                let nowait = true;
                let cancel = method!(Basic.basic.Cancel { consumer_tag, nowait });
                put_method(channel, cancel, out.tail());
            }
        }
        Ok(first_served.is_some())
    }
}

impl Supplier {
    /// Answers how many of them counted against the shared prefetch.
    fn settle(&mut self, verdict: Verdict, offsets: Range<u64>) -> usize {
        let count = (offsets.end - offsets.start) as usize;
        self.unacked -= count;
        let settled = &mut self.settled[verdict as usize];
        match settled.last_mut() {
            Some(last) if last.end == offsets.start => last.end = offsets.end,
            _ => settled.push(offsets),
        }
        if self.is_getter { 0 } else { count }
    }
}

impl Holders {
    fn add(&mut self, consumer: Consumer, acknowledges: bool, is_getter: bool) -> Serial {
        self.last_serial += 1;
        let holder = Supplier {
            consumer,
            acknowledges,
            is_getter,
            unacked: 0,
            settled: Default::default(),
        };
        self.holders.insert(self.last_serial, holder);
        self.last_serial
    }

    fn deliver(
        &mut self,
        channel: u16,
        serial: Serial,
        occasion: Occasion,
        Delivery { batch, tries, .. }: &Delivery,
        out: &mut FrameWriter,
    ) {
        let (count, Some(holder)) = (batch.records.count(), self.holders.get_mut(&serial)) else {
            return;
        };
        let envelope = DeliveryHead {
            channel,
            occasion,
            first_tag: self.last_tag + 1,
            redelivered: *tries > 1,
            returns: if holder.consumer.counts_deliveries() {
                tries.saturating_sub(1)
            } else {
                0
            },
        };
        self.last_tag += count as u64;
        if holder.acknowledges && count > 0 {
            let offsets = batch.offset..batch.offset + count as u64;
            self.unacked.add(serial, envelope.first_tag, offsets);
            holder.unacked += count;
            self.pushed += if holder.is_getter { 0 } else { count };
        }
        out.put_deliveries(&envelope, &batch.records, |topic, key| {
            holder.consumer.address(topic, key)
        });
    }
}
