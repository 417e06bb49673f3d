//! Produce and InitProducerId. Every level of acknowledgement waits for a majority's sync.

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, TryFutureExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProduceResponse};
use trefoil_adapter::PATIENCE;
use trefoil_adapter::model::{Refusal, stable_hash};
use trefoil_adapter::stored::Right;
use trefoil_log::{Append, Producer};

use super::ConnectionState;
use super::batches::{self, BatchLimits};
use super::errors::{self, Fault};
use super::requests::{KafkaReply, Started};
use super::wire::{Request, SliceReader, malformed, text};

/// Of one request.
const MAX_PARTITIONS: usize = 20_000;
/// All its batches together may be decompressed to so many times what one may.
const REQUEST_BATCHES: usize = 4;
/// Earlier ones are advertised, or librdkafka would not compress, but have another record format.
const FIRST_VERSION: i16 = 3;

type PartitionBatch<'a> = (i32, &'a [u8]);

pub struct Asked<'a> {
    acks: i16,
    topics: Vec<(&'a str, Vec<PartitionBatch<'a>>)>,
}

fn partition<'a>(rest: &mut SliceReader<'a>) -> Option<PartitionBatch<'a>> {
    let (index, length) = (rest.i32()?, rest.i32()?);
    Some((index, rest.nullable(length.into())?.unwrap_or_default()))
}

pub fn parse(body: &[u8]) -> Option<Asked<'_>> {
    let (mut rest, mut room) = (SliceReader::new(body), MAX_PARTITIONS);
    let (_transaction, acks, _timeout) = (rest.string()?, rest.i16()?, rest.i32()?);
    let mut count = |rest: &mut SliceReader| {
        let count = usize::try_from(rest.i32()?).ok()?;
        room = room.checked_sub(count)?;
        Some(count)
    };

    let mut topics = Vec::new();
    for _ in 0..count(&mut rest)? {
        let name = rest.string()??;
        topics.push((
            name,
            (0..count(&mut rest)?)
                .map(|_| partition(&mut rest))
                .collect::<Option<_>>()?,
        ));
    }
    Some(Asked { acks, topics })
}

/// What one request has brought so far.
struct ProduceTotals {
    bytes: usize,
    /// Whether it has a producer's first batch for a partition.
    begins: bool,
}

impl ConnectionState {
    /// The appends are queued before this returns, and so keep the order of the requests.
    pub fn produce(self: &std::sync::Arc<Self>, request: &Request) -> Result<Started, Refusal> {
        if request.version < FIRST_VERSION {
            return Err(Refusal::Invalid(
                "producers from before Kafka 0.11 are not supported".into(),
            ));
        }
        let Asked { acks, topics } =
            parse(&request.body).ok_or_else(|| malformed("a Produce request"))?;
        let mut tally = ProduceTotals {
            bytes: 0,
            begins: false,
        };
        let mut start = |name: &str, (index, batch)| {
            let started = match acks {
                -1..=1 => self.append(name, index, batch, &mut tally),
                _ => Err(Fault::new(
                    ResponseError::InvalidRequiredAcks,
                    "acks is 0, 1 or all",
                )),
            };
            async move { (index, async { started?.await }.await) }
        };
        let topics = topics.into_iter().map(|(name, all)| {
            let (appends, name) = (
                Vec::from_iter(all.into_iter().map(|it| start(name, it))),
                text(name),
            );
            join_all(appends).map(|outcomes| (name, outcomes))
        });
        let appending = join_all(Vec::from_iter(topics));
        let (this, request) = (
            self.clone(),
            Request {
                body: Default::default(),
                client_id: Default::default(),
                ..*request
            },
        );
        let answering = async move {
            let (mut response, mut ending) = (ProduceResponse::default(), None);
            for (name, outcomes) in appending.await {
                let mut topic = TopicProduceResponse::default().with_name(name.into());
                for (index, outcome) in outcomes {
                    if let Err(fault) = &outcome {
                        this.log("refused Kafka messages", &fault.cause);
                        // Without an answer, only closing can tell. And a producer that the log has
                        // not met may begin anywhere, so its later batches must not follow this.
                        if acks == 0 || tally.begins && fault.error.is_retriable() {
                            ending = Some(Refusal::Unavailable(fault.cause.clone()));
                        }
                    }
                    let answer = PartitionProduceResponse::default()
                        .with_index(index)
                        .with_error_code(errors::code(&outcome))
                        .with_error_message(errors::cause(&outcome));
                    topic
                        .partition_responses
                        .push(answer.with_base_offset(outcome.unwrap_or(-1)));
                }
                response.responses.push(topic);
            }
            let frame = if acks == 0 {
                Default::default()
            } else {
                request.answer(&response)?
            };
            Ok(KafkaReply { frame, ending })
        };
        Ok(Started {
            answer: answering.boxed(),
            bytes: tally.bytes,
            is_barrier: tally.begins,
            is_write: true,
        })
    }

    fn append(
        &self,
        name: &str,
        index: i32,
        batch: &[u8],
        tally: &mut ProduceTotals,
    ) -> Result<BoxFuture<'static, Result<i64, Fault>>, Fault> {
        tally.begins |= batches::begins_sequence(batch);
        let (topic, partition) = self.partition(name, index, Right::Write)?;
        let most = self.kafka.max_request_bytes();
        let limits = BatchLimits {
            message_bytes: self.backend().hub.config.max_message_bytes,
            batch_bytes: most.min((REQUEST_BATCHES * most).saturating_sub(tally.bytes)),
        };
        // A batch that fails may have cost all that it was allowed.
        let produced = batches::read(batch, limits).inspect_err(|fault| {
            if fault.error != ResponseError::CorruptMessage {
                tally.bytes += limits.batch_bytes.min(batch.len().saturating_mul(1 << 16));
            }
        })?;
        tally.bytes += produced.records.bytes().len();
        if topic.is_compacted && !produced.records.iter().all(|it| it.has_key()) {
            return Err(Fault::new(
                ResponseError::InvalidRecord,
                "a compacted topic takes only messages with a key",
            ));
        }
        let producer = produced.producer.map(|(id, epoch, sequence)| {
            let user = stable_hash(self.principal.namespace().as_bytes());
            Producer {
                id: u128::from(user) << 64 | id as u128,
                sequence: sequence.max(0) as u64,
                epoch: epoch.max(0) as u32,
                counts_messages: true,
            }
        });
        let append = Append {
            producer,
            ..Append::new(self.principal.name.clone(), produced.records, PATIENCE)
        };
        let stored = self
            .backend()
            .stored
            .append(None, &topic, partition, append);
        let stored = stored.map_ok(|offset| offset.map_or(-1, |it| it as i64));
        Ok(stored
            .map_err(Fault::or_invalid(ResponseError::InvalidRecord))
            .boxed())
    }

    /// A random id needs no storage, and each partition remembers its own producers.
    pub fn init_producer_id(&self, asked: &InitProducerIdRequest) -> InitProducerIdResponse {
        let response = InitProducerIdResponse::default();
        match asked.transactional_id.as_ref().filter(|it| !it.is_empty()) {
            Some(_) => {
                response.with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
            }
            None => response
                .with_producer_id(((uuid::Uuid::new_v4().as_u64_pair().1 >> 1) as i64).into())
                .with_producer_epoch(0),
        }
    }
}
