//! What is said to a topic's home and what it answers, as the protobuf of `mesh.proto`.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use trefoil_core::model::{Incarnation, Refusal, Statement, TopicId};
use trefoil_log::{Acks, Append, Batch, Bounds, Limits, Page, Producer, Records, Start};
use trefoil_proto::mesh::home_request::{self as asked, read};
use trefoil_proto::mesh::{Define, HomeAnswer, HomeRequest, HomeTopic, home_answer as said};

use super::StoredTopic;

/// With its heads, a page stays well within what a link carries.
const MAX_PAGE: Limits = Limits {
    records: 1 << 15,
    bytes: 32 << 20,
};

#[derive(Debug)]
pub enum Request {
    Append(Append),
    Read(Start, Limits, Duration),
    Trim(u64),
    Delete,
}

#[derive(Debug)]
pub enum Answer {
    Offset(u64),
    Page(Page),
    Done,
}

impl Answer {
    pub fn offset(self) -> Result<u64, Refusal> {
        match self {
            Self::Offset(offset) => Ok(offset),
            _ => Err(unreadable()),
        }
    }

    pub fn page(self) -> Result<Page, Refusal> {
        match self {
            Self::Page(page) => Ok(page),
            _ => Err(unreadable()),
        }
    }
}

fn unreadable() -> Refusal {
    Refusal::Unavailable("two brokers do not understand each other".into())
}

fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

/// The front of a request to a topic's home.
pub fn put_topic(topic: &StoredTopic) -> Bytes {
    let (id, incarnation) = (topic.id.as_str().to_owned(), topic.incarnation.0);
    let topic = HomeTopic { id, incarnation };
    topic.encode_length_delimited_to_vec().into()
}

pub fn take_topic(body: &mut Bytes) -> Result<(TopicId, Incarnation), Refusal> {
    let topic = HomeTopic::decode_length_delimited(body).map_err(|_| unreadable())?;
    Ok((
        TopicId::plain(topic.id.as_bytes())?,
        Incarnation(topic.incarnation),
    ))
}

pub fn put_request(request: Request) -> Bytes {
    let request = match request {
        Request::Append(append) => asked::Request::Append(asked::Append {
            publisher: append.publisher.to_string(),
            records: append.records.bytes().clone(),
            producer: (append.producer.iter().flat_map(|it| it.id.to_le_bytes())).collect(),
            sequence: append.producer.map_or(0, |it| it.sequence),
            patience_ms: millis(append.patience),
        }),
        Request::Read(start, limits, wait) => asked::Request::Read(asked::Read {
            start: match start {
                Start::Earliest => None,
                Start::Latest => Some(read::Start::Latest(true)),
                Start::Offset(offset) => Some(read::Start::Offset(offset)),
                Start::Time(time) => Some(read::Start::Time(time)),
            },
            records: limits.records as u64,
            bytes: limits.bytes as u64,
            wait_ms: millis(wait),
        }),
        Request::Trim(offset) => asked::Request::Trim(offset),
        Request::Delete => asked::Request::Delete(true),
    };
    let request = Some(request);
    HomeRequest { request }.encode_to_vec().into()
}

pub fn put_define(statements: &[Statement]) -> Bytes {
    let all = statements.iter().map(Statement::to_wire).collect();
    Define { all }.encode_to_vec().into()
}

pub fn parse_define(body: Bytes) -> Result<Vec<Statement>, Refusal> {
    let Define { all } = Define::decode(body).map_err(|_| unreadable())?;
    let all: Option<_> = all.iter().map(Statement::from_wire).collect();
    all.ok_or_else(unreadable)
}

pub fn parse_request(body: Bytes) -> Result<Request, Refusal> {
    let whole = HomeRequest::decode(body).map_err(|_| unreadable())?;
    Ok(match whole.request.ok_or_else(unreadable)? {
        asked::Request::Append(append) => Request::Append(Append {
            publisher: append.publisher.into(),
            records: Records::parse(append.records).ok_or_else(unreadable)?,
            acks: Acks::Quorum,
            producer: append.producer[..].try_into().ok().map(|id| Producer {
                id: u128::from_le_bytes(id),
                sequence: append.sequence,
            }),
            patience: Duration::from_millis(append.patience_ms),
        }),
        asked::Request::Read(read) => {
            let start = match read.start {
                None => Start::Earliest,
                Some(read::Start::Latest(_)) => Start::Latest,
                Some(read::Start::Offset(offset)) => Start::Offset(offset),
                Some(read::Start::Time(time)) => Start::Time(time),
            };
            let limits = Limits {
                records: read.records.min(MAX_PAGE.records as u64) as usize,
                bytes: read.bytes.min(MAX_PAGE.bytes as u64) as usize,
            };
            Request::Read(start, limits, Duration::from_millis(read.wait_ms))
        }
        asked::Request::Trim(offset) => Request::Trim(offset),
        asked::Request::Delete(_) => Request::Delete,
    })
}

pub fn put_answer(answer: Answer) -> Bytes {
    let answer = match answer {
        Answer::Offset(offset) => Some(said::Answer::Offset(offset)),
        Answer::Page(page) => Some(said::Answer::Page(said::Page {
            batches: page.batches.iter().map(put_batch).collect(),
            next: page.next,
            earliest: page.bounds.earliest,
            latest: page.bounds.latest,
            bytes: page.bounds.bytes,
        })),
        Answer::Done => None,
    };
    HomeAnswer { answer }.encode_to_vec().into()
}

pub fn parse_answer(body: Bytes) -> Result<Answer, Refusal> {
    let whole = HomeAnswer::decode(body).map_err(|_| unreadable())?;
    Ok(match whole.answer {
        None => Answer::Done,
        Some(said::Answer::Offset(offset)) => Answer::Offset(offset),
        Some(said::Answer::Page(page)) => {
            let batches: Option<_> = page.batches.into_iter().map(parse_batch).collect();
            Answer::Page(Page {
                batches: batches.ok_or_else(unreadable)?,
                next: page.next,
                bounds: Bounds {
                    earliest: page.earliest,
                    latest: page.latest,
                    bytes: page.bytes,
                },
            })
        }
    })
}

fn put_batch(batch: &Batch) -> said::Stored {
    said::Stored {
        offset: batch.offset,
        timestamp: batch.timestamp,
        publisher: batch.publisher.to_string(),
        records: batch.records.bytes().clone(),
    }
}

fn parse_batch(batch: said::Stored) -> Option<Batch> {
    let records = Records::parse(batch.records).filter(|records| records.count() > 0)?;
    batch.offset.checked_add(records.count() as u64)?;
    Some(Batch {
        offset: batch.offset,
        timestamp: batch.timestamp,
        publisher: batch.publisher.into(),
        records,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_home_calls() {
        let topic = StoredTopic {
            id: TopicId::plain(b"a/b").unwrap(),
            incarnation: Incarnation(7),
            partitions: 1,
            is_durable: false,
        };
        let records = Records::of(&[Default::default()]);
        let append = Append {
            publisher: "p".into(),
            records: records.clone(),
            acks: Acks::Quorum,
            producer: Some(Producer { id: 1, sequence: 2 }),
            patience: Duration::from_secs(1),
        };
        let page = Page {
            batches: vec![Batch {
                offset: 3,
                timestamp: 4,
                publisher: "p".into(),
                records,
            }],
            ..Page::default()
        };
        let pin = Statement {
            subject: trefoil_core::model::Subject::Pin(topic.id.clone()),
            incarnation: Incarnation::OPEN,
            value: Some("fanout".into()),
        };
        let samples = [
            put_topic(&topic),
            put_request(Request::Append(append)),
            put_request(Request::Read(Start::Time(5), MAX_PAGE, Duration::MAX)),
            put_define(&[pin]),
            put_answer(Answer::Page(page)),
        ];
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples.map(Vec::from), |input| {
            let input = Bytes::copy_from_slice(input);
            let outcomes = [
                reads_back(&input, parse_request, put_request),
                reads_back(&input, parse_define, |all| put_define(&all)),
                reads_back(&input, parse_answer, put_answer),
                take_topic(&mut input.clone()).is_ok(),
            ];
            outcomes.contains(&true)
        });
    }

    /// Answers whether the input can be read at all.
    fn reads_back<T: std::fmt::Debug>(
        input: &Bytes,
        parse: fn(Bytes) -> Result<T, Refusal>,
        put: fn(T) -> Bytes,
    ) -> bool {
        parse(input.clone()).is_ok_and(|value| {
            let before = format!("{value:?}");
            assert_eq!(format!("{:?}", parse(put(value)).unwrap()), before);
            true
        })
    }
}
