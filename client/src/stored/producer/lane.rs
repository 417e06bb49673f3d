//! One partition's batches, from the first message to the answer.
//!
//! A batch keeps its producer id and sequence through every retry, which is what makes a retry
//! harmless. It gets new ones only when the broker has shown that it can never be stored under the old.

use std::collections::VecDeque;
use std::{mem, sync::Arc};

use bytes::{Bytes, BytesMut};
use tokio::time::Instant;
use trefoil_proto::bus;
use uuid::Uuid;

use super::encoding::put_produce;
use super::receipt::Fate;
use super::{NewRecord, ProducerOptions, Receipt};
use crate::stored::RETRY_PAUSE;
use crate::{Error, ErrorCode, Result};

/// Batches under way. A broker remembers the offsets of twice as many.
const WINDOW: usize = 8;
const MAX_BATCH_RECORDS: u64 = 4096;
/// What a batch is charged beyond its records.
const BATCH_OVERHEAD_BYTES: usize = 256;

/// What all lanes account for together.
#[derive(Default)]
pub(super) struct ProducerTotals {
    pub buffered_bytes: usize,
    pub last_batch: u64,
    /// Batches up to this one do not linger.
    pub hurried: u64,
    last_request: u32,
    /// How many messages have failed since the last flush, and why the first did.
    pub failed: Option<(u64, Error)>,
}

struct ProducerBatch {
    number: u64,
    records: BytesMut,
    count: u64,
    opened_at: Instant,
    /// Its records are final.
    was_sent: bool,
    sequence: Option<u64>,
    request: Option<SentBatch>,
    /// `None` once it is decided. It then stays until it is the oldest, to hold the window.
    fate: Option<Arc<Fate>>,
}

#[derive(Clone, Copy)]
struct SentBatch {
    id: u64,
    /// Every earlier batch was decided when this went out.
    was_oldest: bool,
}

impl ProducerBatch {
    fn decide(&mut self, outcome: Result<Option<u64>>, totals: &mut ProducerTotals) {
        let Some(fate) = self.fate.take() else {
            return;
        };
        totals.buffered_bytes -= mem::take(&mut self.records).len() + BATCH_OVERHEAD_BYTES;
        self.request = None;
        if let Err(error) = &outcome {
            totals.failed.get_or_insert_with(|| (0, error.clone())).0 += self.count;
        }
        fate.decide(outcome);
    }

    fn deadline(&self, options: &ProducerOptions) -> Instant {
        self.opened_at + options.linger + options.delivery_timeout
    }
}

pub(super) struct PartitionQueue {
    partition: u32,
    producer: Uuid,
    next_sequence: u64,
    batches: VecDeque<ProducerBatch>,
    /// After a failure nothing goes out until then, and until all that is under way is answered.
    retry_at: Option<Instant>,
    obstacle: Option<Error>,
}

impl PartitionQueue {
    pub fn new(partition: u32) -> Self {
        Self {
            partition,
            producer: Uuid::new_v4(),
            next_sequence: 0,
            batches: VecDeque::new(),
            retry_at: None,
            obstacle: None,
        }
    }

    /// The lane that made a request.
    pub fn of_request(id: u64) -> usize {
        ((id >> 32) as usize).wrapping_sub(1)
    }

    /// Also answers whether a batch was opened or filled.
    pub fn add(
        &mut self,
        record: &NewRecord,
        limit: usize,
        totals: &mut ProducerTotals,
    ) -> (Receipt, bool) {
        let bytes = record.encoded_len();
        totals.buffered_bytes += bytes;
        if let Some(batch) = self.batches.back_mut()
            && let Some(fate) = &batch.fate
            && !batch.was_sent
            && batch.count < MAX_BATCH_RECORDS
            && batch.records.len() + bytes <= limit
        {
            let receipt = fate.receipt(self.partition, batch.count);
            record.put(&mut batch.records);
            batch.count += 1;
            return (receipt, batch.records.len() == limit);
        }
        totals.buffered_bytes += BATCH_OVERHEAD_BYTES;
        totals.last_batch += 1;
        let (fate, mut records) = (Arc::new(Fate::default()), BytesMut::new());
        let receipt = fate.receipt(self.partition, 0);
        record.put(&mut records);
        self.batches.push_back(ProducerBatch {
            number: totals.last_batch,
            records,
            count: 1,
            opened_at: Instant::now(),
            was_sent: false,
            sequence: None,
            request: None,
            fate: Some(fate),
        });
        (receipt, true)
    }

    /// Whether every batch up to this number is decided.
    pub fn is_past(&self, number: u64) -> bool {
        self.batches
            .front()
            .is_none_or(|batch| batch.number > number)
    }

    /// Sends what is ready, and says when more will be.
    pub fn fill(
        &mut self,
        options: &ProducerOptions,
        totals: &mut ProducerTotals,
        out: &mut BytesMut,
        now: Instant,
    ) -> Option<Instant> {
        if let Some(retry_at) = self.retry_at {
            if self
                .batches
                .iter()
                .take(WINDOW)
                .any(|batch| batch.request.is_some())
            {
                return None;
            } else if now < retry_at {
                return Some(retry_at);
            }
            self.retry_at = None;
        }
        let length = self.batches.len();
        for (index, batch) in self.batches.iter_mut().enumerate().take(WINDOW) {
            if batch.fate.is_none() || batch.request.is_some() {
                continue;
            }
            let is_open =
                index + 1 == length && !batch.was_sent && batch.records.len() < options.batch_bytes;
            let due = batch.opened_at + options.linger;
            if is_open && batch.number > totals.hurried && now < due {
                return Some(due);
            }
            let mut produce = bus::Produce {
                partition: Some(self.partition),
                acks: bus::Acks::from(options.acks).into(),
                ..Default::default()
            };
            // The lower levels answer before a sequence is checked, so one lost batch would
            // silently doom all that follow.
            if options.acks.promises_storage() {
                produce.producer = Bytes::copy_from_slice(self.producer.as_bytes());
                produce.sequence = *batch.sequence.get_or_insert_with(|| {
                    self.next_sequence += 1;
                    self.next_sequence - 1
                });
            }
            totals.last_request = totals.last_request.wrapping_add(1);
            let id = (u64::from(self.partition) + 1) << 32 | u64::from(totals.last_request);
            put_produce(id, &options.topic, &produce, &batch.records, out);
            batch.was_sent = true;
            batch.request = Some(SentBatch {
                id,
                was_oldest: index == 0,
            });
        }
        None
    }

    pub fn answered(
        &mut self,
        id: u64,
        outcome: Result<Option<u64>>,
        totals: &mut ProducerTotals,
        now: Instant,
    ) {
        let mut window = self.batches.iter_mut().take(WINDOW);
        let Some((request, batch)) = window
            .find_map(|batch| Some((batch.request.take_if(|request| request.id == id)?, batch)))
        else {
            return;
        };
        match outcome {
            Err(error) if error.code() == Some(ErrorCode::OutOfSequence) => {
                self.retry_at.get_or_insert(now + RETRY_PAUSE);
                // Its predecessor was refused or is forgotten, so nothing from here on is stored.
                if request.was_oldest {
                    self.start_afresh();
                }
                self.obstacle.get_or_insert(error);
            }
            Err(error) if error.is_transient() => {
                self.retry_at = Some(now + RETRY_PAUSE);
                self.obstacle = Some(error);
            }
            outcome => {
                batch.decide(outcome, totals);
                self.obstacle = None;
                self.drop_decided();
            }
        }
    }

    pub fn disconnected(&mut self, reason: &Error) {
        self.obstacle = Some(reason.clone());
        self.batches
            .iter_mut()
            .for_each(|batch| batch.request = None);
    }

    /// Gives up on what is overdue, and says when the next batch will be. `offline` is why there
    /// is no connection.
    pub fn expire(
        &mut self,
        options: &ProducerOptions,
        offline: Option<&Error>,
        totals: &mut ProducerTotals,
        now: Instant,
    ) -> Option<Instant> {
        let deadline = self.batches.front()?.deadline(options);
        if now < deadline {
            return Some(deadline);
        }
        let cause = offline.or(self.obstacle.as_ref());
        let cause = cause.map_or("the broker has not answered".to_owned(), Error::to_string);
        // Whatever was sent behind it may be stored too, so it cannot go out again under a new id.
        let is_lost = |batch: &&mut ProducerBatch| batch.was_sent || batch.deadline(options) <= now;
        for batch in self.batches.iter_mut().take_while(is_lost) {
            let (may_be_stored, cause) = (batch.was_sent, cause.clone());
            let error = Error::DeliveryTimedOut {
                may_be_stored,
                cause,
            };
            batch.decide(Err(error), totals);
        }
        self.drop_decided();
        self.start_afresh();
        Some(self.batches.front()?.deadline(options))
    }

    pub fn abandon(&mut self, reason: &Error, totals: &mut ProducerTotals) {
        for mut batch in self.batches.drain(..) {
            // Any other refusal is of a later connection, and says nothing of what was sent.
            let is_unknown = batch.was_sent && reason.code() != Some(ErrorCode::TopicDoesNotExist);
            let error = if is_unknown {
                Error::Interrupted
            } else {
                reason.clone()
            };
            batch.decide(Err(error), totals);
        }
    }

    fn start_afresh(&mut self) {
        (self.producer, self.next_sequence) = (Uuid::new_v4(), 0);
        self.batches
            .iter_mut()
            .for_each(|batch| batch.sequence = None);
    }

    fn drop_decided(&mut self) {
        while self
            .batches
            .pop_front_if(|batch| batch.fate.is_none())
            .is_some()
        {}
    }
}
