//! Takes a relay's records from another network's log, once and in order.
//!
//! A table says how far each stream has come. A broker first notes there which records it is about
//! to publish, and then publishes them whether or not the relay stays. If the broker fails, the
//! relay has to offer exactly those again, so that what was stored is known for a repeat.

use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::try_join_all;
use siphasher::sip128::{Hasher128, SipHasher13};
use trefoil_core::model::{
    Batch, BrokerId, Loss, Map, Principal, Refusal, StoredTopic, TOPIC_HEADER, TopicId, Via,
    Wishes, check_sizes, headers,
};
use trefoil_log::codec::{WireReader, WireWriter};
use trefoil_log::{Append, Message, Producer, Records, RecordsBuilder, wire_enum, wire_struct};
use trefoil_proto::bus::{Forward, Forwarded};

use super::Operations;
use crate::client::{Client, Publisher};
use crate::homes::is_passing;
use crate::hub::{PATIENCE, Pending, Service, unreadable};
use crate::retained::{RETAIN, RetainedMessage};
use crate::stored::Stored;
use crate::table::{KeyedTable, Rows};

const SERVICE: Service<Bytes, Bytes> = Service::new("relays", "that broker");
const MAX_TABLE_BYTES: usize = 64 << 20;
const MAX_NAME_BYTES: usize = 255;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// It is stored, under its user and its name.
#[derive(Default)]
struct RelayStream {
    done: Bytes,
    /// The end of the records that may have been published in part.
    unfinished: Bytes,
    /// Who is publishing them, in which attempt.
    worker: Option<(BrokerId, u64)>,
}

enum RelayStep {
    Look,
    /// From where, and to where.
    Begin(Bytes, Bytes),
    /// Whether all is published.
    End(bool),
}

wire_struct!(RelayStream: done, unfinished, worker);
wire_enum!(RelayStep: 0 => Look {}, 1 => Begin { 0: from, 1: to }, 2 => End { 0: is_done });

/// A stream's key, and who takes which step.
type RelayRequest = ((Bytes, (BrokerId, u64)), RelayStep);

pub(super) fn table(stored: &Arc<Stored>) -> KeyedTable {
    KeyedTable::new(stored.clone(), &SERVICE, "relays", "the relays' places")
}

pub(super) fn serve(this: &Arc<Operations>) {
    this.hub.serve(&SERVICE, this, |this, _, request| {
        let alive = this.hub.members().alive();
        this.streams.submit(Box::new(move |rows| {
            take_step(
                rows,
                WireReader::new(request).last().ok_or_else(unreadable)?,
                &alive,
            )
        }))
    });
}

fn take_step(
    rows: &mut Rows,
    ((key, worker), step): RelayRequest,
    alive: &[BrokerId],
) -> Result<Bytes, Refusal> {
    let known = rows.all.get(&key).cloned();
    let mut stream: RelayStream = known
        .clone()
        .and_then(|it| WireReader::new(it).last())
        .unwrap_or_default();
    let is_own = stream.worker == Some(worker);
    match step {
        RelayStep::Begin(..) if known.is_none() && rows.bytes >= MAX_TABLE_BYTES => {
            return Err(Refusal::Full {
                what: "bytes for the relays' places",
                limit: MAX_TABLE_BYTES,
            });
        }
        RelayStep::Begin(..)
            if !is_own
                && stream
                    .worker
                    .is_some_and(|(broker, _)| alive.contains(&broker)) =>
        {
            return Err(Refusal::Invalid(BUSY.into()));
        }
        RelayStep::Begin(from, to)
            if from == stream.done && (stream.unfinished.is_empty() || stream.unfinished == to) =>
        {
            (stream.unfinished, stream.worker) = (to, Some(worker));
        }
        RelayStep::End(true) if is_own => {
            stream = RelayStream {
                done: stream.unfinished,
                ..RelayStream::default()
            }
        }
        RelayStep::End(false) if is_own => stream.worker = None,
        _ => return Ok(WireWriter::default().put(&stream).join()),
    }
    let row = WireWriter::default().put(&stream).join();
    rows.set(&key, Some(Bytes::copy_from_slice(&row)));
    Ok(row)
}

const BUSY: &str = "earlier records of this stream are still being published";

/// One record, as it is published here.
struct RelayedRecord {
    topic: TopicId,
    /// Set unless the topic is live.
    log: Option<StoredTopic>,
    headers: Bytes,
    key: Bytes,
    data: Bytes,
}

impl RelayedRecord {
    fn message(&self) -> Message<'_> {
        Message {
            data: &self.data,
            key: &self.key,
            headers: &self.headers,
        }
    }
}

impl Operations {
    /// `records` stand for those of `forward`, and come from the log of `topic`.
    pub fn forward(
        self: &Arc<Self>,
        principal: Principal,
        topic: TopicId,
        forward: Forward,
        records: Records,
    ) -> Pending<Forwarded> {
        let this = self.clone();
        self.hub.detach(async move {
            let mut answer = Forwarded::default();
            this.advance(&principal, &topic, (&forward, &records), &mut answer)
                .await?;
            answer.cluster = this.stored.cluster_id();
            Ok(answer)
        })
    }

    async fn advance(
        &self,
        principal: &Principal,
        topic: &TopicId,
        (forward, records): (&Forward, &Records),
        answer: &mut Forwarded,
    ) -> Result<(), Refusal> {
        principal.may_write(&TopicId::plain(Loss::RELAY_TOPIC)?)?;
        for part in [forward.stream.as_bytes(), &forward.from, &forward.to] {
            Refusal::check_length("a stream's name or place", part.len(), MAX_NAME_BYTES)?;
        }
        let key = Bytes::from(principal.namespace() + &forward.stream);
        let worker = (self.hub.id, uuid::Uuid::new_v4().as_u64_pair().1);
        let ask = async |step: RelayStep| {
            let request = WireWriter::default()
                .put(&((key.clone(), worker), step))
                .join();
            WireReader::new(self.streams.ask(request, PATIENCE).await?)
                .last::<RelayStream>()
                .ok_or_else(unreadable)
        };
        let first = if forward.to.is_empty() {
            RelayStep::Look
        } else {
            RelayStep::Begin(forward.from.clone(), forward.to.clone())
        };
        let outcome = match ask(first).await {
            Ok(stream) if stream.worker != Some(worker) => {
                (answer.done, answer.unfinished) = (stream.done, stream.unfinished);
                return Ok(());
            }
            Ok(_) => {
                let mut id = SipHasher13::new();
                id.write(&WireWriter::default().put(&key).put(&forward.to).join());
                self.publish_carried(
                    principal,
                    self.unpack(principal, topic, (forward, records), answer),
                    id,
                )
                .await
            }
            Err(Refusal::Invalid(why)) if why == BUSY => return Err(Refusal::Unavailable(why)),
            Err(why) if forward.to.is_empty() => return Err(why),
            // It may have begun all the same.
            Err(why) => Err(why),
        };
        // Nobody else can go on while the table names this broker.
        while ask(RelayStep::End(outcome.is_ok()))
            .await
            .is_err_and(|why| is_passing(&why) || matches!(why, Refusal::Disk(_)))
        {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        answer.done = forward.to.clone();
        outcome
    }

    /// A captured record goes back to its own topic, unless this network has a plain log of the capture's id.
    fn unpack(
        &self,
        principal: &Principal,
        topic: &TopicId,
        (forward, records): (&Forward, &Records),
        answer: &mut Forwarded,
    ) -> Vec<RelayedRecord> {
        let unfolds = forward.is_capture
            && self
                .hub
                .stored_topic(topic)
                .is_none_or(|it| it.is_capturing);
        let unpack = |message: Message| {
            let source = headers::find(message.headers, TOPIC_HEADER).filter(|_| unfolds);
            let topic = source.map_or(Ok(topic.clone()), TopicId::plain)?;
            principal.may_write(&topic)?;
            check_sizes(&message, self.hub.config.max_message_bytes)?;
            let holder = self.hub.holder(&topic);
            if holder.as_ref().is_some_and(|it| it.is_owned()) {
                return Err(Refusal::NotOwner(topic));
            }
            let share = |part: &[u8]| records.bytes().slice_ref(part);
            let mut others = BytesMut::new();
            source.inspect(|_| headers::put_all_but(TOPIC_HEADER, message.headers, &mut others));
            Ok(RelayedRecord {
                log: holder.and_then(|it| it.as_stored(&topic)),
                headers: if source.is_some() {
                    others.freeze()
                } else {
                    share(message.headers)
                },
                // The capture has given it that one.
                key: if source == Some(message.key) {
                    Bytes::new()
                } else {
                    share(message.key)
                },
                data: share(message.data),
                topic,
            })
        };
        let note = |why: Refusal| {
            answer.refused += 1;
            if answer.refusal.is_empty() {
                answer.refusal = why.to_string();
            }
        };
        let (all, refusals): (Vec<_>, Vec<_>) = records.iter().map(unpack).partition(Result::is_ok);
        refusals.into_iter().filter_map(Result::err).for_each(note);
        all.into_iter().flatten().collect()
    }

    /// All that is stored comes first, since only that can be repeated without harm.
    async fn publish_carried(
        &self,
        principal: &Principal,
        all: Vec<RelayedRecord>,
        id: SipHasher13,
    ) -> Result<(), Refusal> {
        let retained = all
            .iter()
            .filter(|it| it.message().asks_retention())
            .map(|it| {
                let mut others = BytesMut::new();
                headers::put_all_but(RETAIN, &it.headers, &mut others);
                RetainedMessage::new(
                    it.topic.clone(),
                    &Message {
                        headers: &others,
                        ..it.message()
                    },
                )
            });
        self.retained.set(retained.collect()).await?;
        for (number, run) in (0_u64..).zip(all.chunk_by(|a, b| a.log == b.log)) {
            let mut id = id;
            id.write(&number.to_le_bytes());
            match &run[0].log {
                Some(topic) => {
                    self.append_carried(principal, topic, run, id.finish128().as_u128())
                        .await?
                }
                None => {
                    let nothing = Bytes::new();
                    let mut batch = Batch::new(&nothing);
                    run.iter().for_each(|it| {
                        batch.push(it.topic.as_bytes(), Wishes::default(), it.message())
                    });
                    self.stored
                        .copy_once(&principal.name, &batch, id.finish128().as_u128())
                        .await?;
                }
            }
        }
        let mut publisher = Publisher::new(Client::publisher(&self.hub, principal.clone()).await?);
        publisher.via = Via::Nothing;
        all.iter()
            .filter(|it| it.log.is_none())
            .for_each(|it| publisher.add_again(it.topic.clone(), &it.message()));
        publisher.flush().await.pop().map_or(Ok(()), Err)
    }

    async fn append_carried(
        &self,
        principal: &Principal,
        topic: &StoredTopic,
        run: &[RelayedRecord],
        id: u128,
    ) -> Result<(), Refusal> {
        let mut shares = Map::<_, RecordsBuilder>::default();
        for carried in run {
            // Those without a key keep their order.
            let partition = if carried.key.is_empty() {
                0
            } else {
                topic.partition_of(&carried.key)
            };
            shares
                .entry(partition)
                .or_default()
                .push(&carried.message());
        }
        let append = |(partition, records): (u32, RecordsBuilder)| {
            let producer = Some(Producer {
                id,
                ..Producer::default()
            });
            self.stored.append(
                None,
                topic,
                partition,
                Append {
                    producer,
                    ..Append::new(principal.name.clone(), records.finish(), PATIENCE)
                },
            )
        };
        try_join_all(shares.into_iter().map(append)).await.map(drop)
    }
}
