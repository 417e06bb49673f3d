//! A producer against a model of a broker that loses, delays and refuses at random.

use std::collections::HashMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message;
use tokio::time::Instant;
use trefoil_proto::bus::{self, request::Payload, stored_request::Action, stored_response::Answer};
use trefoil_proto::frame;

use super::{Accumulator, NewRecord, ProducerOptions};
use crate::connection::{ClientMachine, LineAnswer};
use crate::terms::BrokerTerms;
use crate::{Error, ErrorCode};

#[derive(Default)]
struct PartitionQueue {
    log: Vec<Bytes>,
    /// Each producer's first offsets, by sequence.
    producers: HashMap<Bytes, Vec<u64>>,
}

impl PartitionQueue {
    fn append(&mut self, produce: bus::Produce) -> LineAnswer {
        let offsets = self.producers.entry(produce.producer).or_default();
        let sequence = produce.sequence as usize;
        if sequence == offsets.len() {
            offsets.push(self.log.len() as u64);
            self.log
                .extend(produce.records.into_iter().map(|record| record.data));
        }
        let offset = offsets
            .get(sequence)
            .filter(|_| offsets.len() - sequence <= 16)
            .copied();
        let produced = offset.map(|_| {
            Some(Answer::Produced(bus::Produced {
                partition: 0,
                partitions: 1,
                offset,
            }))
        });
        produced.ok_or(Error::with_code(ErrorCode::OutOfSequence, "missing"))
    }
}

fn requests(lanes: &mut Accumulator, now: Instant) -> Vec<(u64, bus::Produce)> {
    let mut out = BytesMut::new();
    lanes.tick(now);
    lanes.fill(&mut out, now);
    let produce = |body| {
        let request = bus::Request::decode(body).unwrap();
        match request.payload {
            Some(Payload::Stored(bus::StoredRequest {
                action: Some(Action::Produce(produce)),
                ..
            })) => (request.id, produce),
            other => panic!("{other:?}"),
        }
    };
    std::iter::from_fn(|| frame::take(&mut out, usize::MAX).unwrap())
        .map(produce)
        .collect()
}

#[tokio::test]
async fn whatever_fails_a_message_is_stored_once_at_its_receipts_offset_or_reported() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The clock below runs ahead, so with the short timeout later batches expire early.
        let patience = Duration::from_secs(if seed % 2 == 0 { 3600 } else { 3 });
        let options = ProducerOptions::new("t")
            .batch_bytes(20)
            .delivery_timeout(patience);
        let (mut lanes, mut partition) = (
            Accumulator::new(options, 1, Default::default()),
            PartitionQueue::default(),
        );
        let (mut receipts, mut replies, mut now) = (Vec::new(), Vec::new(), Instant::now());
        while !lanes.is_done() {
            for _ in 0..random.usize(..6) {
                let text = receipts.len().to_string();
                receipts.extend(lanes.add(&NewRecord::new(&text), || ()).unwrap());
            }
            if receipts.len() >= 200 {
                lanes.close();
            }
            now += Duration::from_millis(40);
            for (id, produce) in requests(&mut lanes, now) {
                let unavailable = Err(Error::with_code(ErrorCode::Unavailable, "no leader"));
                replies.push(match random.u8(..40) {
                    0 | 1 => (id, unavailable),
                    2 | 3 => (id, partition.append(produce).and(unavailable)),
                    4 if !partition.log.contains(&produce.records[0].data) => {
                        (id, Err(Error::with_code(ErrorCode::BadRequest, "refused")))
                    }
                    _ => (id, partition.append(produce)),
                });
            }
            if random.u8(..20) == 0 {
                replies.clear();
                lanes.disconnected(&Error::Closed);
                lanes.connected(BrokerTerms::of(&Default::default()));
            }
            random.shuffle(&mut replies);
            for (id, reply) in replies.split_off(random.usize(..=replies.len())) {
                lanes.receive(id, reply, now);
            }
        }

        let number = |data: &Bytes| str::from_utf8(data).unwrap().parse().unwrap();
        let log: Vec<usize> = partition.log.iter().map(number).collect();
        assert!(log.is_sorted_by(|a, b| a < b), "seed {seed}: {log:?}");
        let mut failed = 0;
        for (number, receipt) in receipts.into_iter().enumerate() {
            let outcome = receipt.await;
            failed += u64::from(outcome.is_err());
            match outcome {
                Ok(written) => assert_eq!(log[written.offset.unwrap() as usize], number),
                Err(Error::DeliveryTimedOut {
                    may_be_stored: true,
                    ..
                }) => assert_eq!(seed % 2, 1),
                Err(_) => assert!(!log.contains(&number), "seed {seed}: {number}"),
            }
        }
        match lanes.take_failure() {
            Err(Error::Undelivered { messages, .. }) => assert_eq!(messages, failed),
            other => assert_eq!((other, failed), (Ok(()), 0)),
        }
    }
}

#[tokio::test]
async fn a_refused_reconnection_does_not_call_what_was_sent_refused() {
    let mut lanes = Accumulator::new(ProducerOptions::new("t"), 1, Default::default());
    let add = |lanes: &mut Accumulator| lanes.add(&NewRecord::new("m"), || ()).unwrap().unwrap();
    let sent = add(&mut lanes);
    let later = Instant::now() + Duration::from_secs(1);
    assert_eq!(requests(&mut lanes, later).len(), 1);
    lanes.disconnected(&Error::Closed);
    let unsent = add(&mut lanes);
    let refusal = Error::with_code(ErrorCode::NotAllowed, "the password is wrong");
    lanes.end(refusal.clone());
    assert_eq!(sent.await.err(), Some(Error::Interrupted));
    assert_eq!(unsent.await.err(), Some(refusal));
}
