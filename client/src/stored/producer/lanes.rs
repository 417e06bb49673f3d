//! A producer's state: it picks each message's lane, and bounds them all together.

use bytes::BytesMut;
use tokio::time::Instant;
use trefoil_proto::bus::stored_response::Answer;

use super::lane::{PartitionQueue, ProducerTotals};
use super::{NewRecord, ProducerOptions, Receipt};
use crate::connection::{ClientMachine, LineAnswer};
use crate::terms::{BrokerTerms, within};
use crate::{Error, ErrorCode, Partitioner, Result};

pub(super) struct Accumulator {
    options: ProducerOptions,
    /// One for each partition; never empty.
    lanes: Vec<PartitionQueue>,
    /// How many partitions the topic is known to have.
    partitions: usize,
    partitioner: Partitioner,
    /// Where the next keyless message goes.
    turn: usize,
    totals: ProducerTotals,
    terms: BrokerTerms,
    offline: Option<Error>,
    /// Why nothing more is accepted.
    shut: Option<Error>,
}

impl Accumulator {
    pub fn new(options: ProducerOptions, partitions: u32, partitioner: Partitioner) -> Self {
        let lanes: Vec<_> = (0..partitions.max(1)).map(PartitionQueue::new).collect();
        Self {
            options,
            // Short-lived producers would otherwise all write to the first partition.
            turn: fastrand::usize(..lanes.len()),
            partitions: lanes.len(),
            partitioner,
            lanes,
            totals: ProducerTotals::default(),
            terms: BrokerTerms::of(&Default::default()),
            offline: None,
            shut: None,
        }
    }

    /// Takes a message, unless the buffer is full. `wake` is called if the line has work.
    pub fn add(&mut self, record: &NewRecord, wake: impl FnOnce()) -> Option<Result<Receipt>> {
        if let Err(error) = self.check(record) {
            return Some(Err(error));
        }
        // A key moves to another partition only behind its earlier messages.
        if self.totals.buffered_bytes == 0 {
            self.lanes
                .extend((self.lanes.len() as u32..self.partitions as u32).map(PartitionQueue::new));
        }
        if self.totals.buffered_bytes >= self.options.buffer_bytes
            || self.lanes.len() < self.partitions
        {
            if self.totals.hurried < self.totals.last_batch {
                self.hurry();
                wake();
            }
            return None;
        }
        let index = if record.key.is_empty() {
            self.turn = (self.turn + 1) % self.lanes.len();
            self.turn
        } else {
            self.partitioner
                .partition_of(record.key, self.lanes.len() as u32) as usize
        };
        let limit = self.options.batch_bytes.min(self.terms.max_data_bytes);
        let (receipt, is_news) = self.lanes[index].add(record, limit, &mut self.totals);
        if is_news {
            wake();
        }
        Some(Ok(receipt))
    }

    fn check(&self, record: &NewRecord) -> Result<()> {
        self.shut.clone().map_or(Ok(()), Err)?;
        within(record.data.len(), self.terms.max_data_bytes)?;
        self.terms
            .check_frame(record.encoded_len() + self.options.topic.len())
    }

    /// Ends the linger of every batch, and gives the number of the last.
    pub fn hurry(&mut self) -> u64 {
        self.totals.hurried = self.totals.last_batch;
        self.totals.hurried
    }

    pub fn is_past(&self, batch: u64) -> bool {
        self.lanes.iter().all(|lane| lane.is_past(batch))
    }

    pub fn take_failure(&mut self) -> Result<()> {
        let failure = self.unreported();
        self.totals.failed = None;
        failure.map_or(Ok(()), Err)
    }

    fn abandon(&mut self, reason: Error) {
        for lane in &mut self.lanes {
            lane.abandon(&reason, &mut self.totals);
        }
        self.shut.get_or_insert(reason);
    }
}

impl ClientMachine for Accumulator {
    fn connected(&mut self, terms: BrokerTerms) {
        (self.terms, self.offline) = (terms, None);
    }

    fn disconnected(&mut self, reason: &Error) {
        self.offline = Some(reason.clone());
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.disconnected(reason));
    }

    fn tick(&mut self, now: Instant) -> Option<Instant> {
        let (lanes, offline) = (self.lanes.iter_mut(), self.offline.as_ref());
        lanes
            .filter_map(|lane| lane.expire(&self.options, offline, &mut self.totals, now))
            .min()
    }

    fn fill(&mut self, out: &mut BytesMut, now: Instant) -> Option<Instant> {
        let lanes = self.lanes.iter_mut();
        lanes
            .filter_map(|lane| lane.fill(&self.options, &mut self.totals, out, now))
            .min()
    }

    fn receive(&mut self, id: u64, reply: LineAnswer, now: Instant) {
        let outcome = match reply {
            Ok(Some(Answer::Produced(produced))) => {
                self.partitions = self.partitions.max(produced.partitions as usize);
                Ok(produced.offset)
            }
            Ok(_) => Err(Error::unexpected_answer()),
            // A later topic with this id may have other partitions.
            Err(error) if error.code() == Some(ErrorCode::TopicDoesNotExist) => {
                return self.abandon(error);
            }
            Err(error) => Err(error),
        };
        if let Some(lane) = self.lanes.get_mut(PartitionQueue::of_request(id)) {
            lane.answered(id, outcome, &mut self.totals, now);
        }
    }

    fn close(&mut self) {
        self.shut.get_or_insert(Error::Closed);
        self.hurry();
    }

    fn is_done(&self) -> bool {
        self.shut.is_some() && self.totals.buffered_bytes == 0
    }

    fn end(&mut self, reason: Error) {
        self.abandon(reason);
    }

    fn unreported(&self) -> Option<Error> {
        let (messages, first) = self.totals.failed.clone()?;
        let first = Box::new(first);
        Some(Error::Undelivered { messages, first })
    }
}
