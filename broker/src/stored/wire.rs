//! What is said to a topic's home and what it answers, as the protobuf of `mesh.proto`.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use trefoil_log::{Acks, Append, Batch, Bounds, Limits, Page, Producer, Records, Start};
use trefoil_proto::mesh::home_request::{self as asked, read};
use trefoil_proto::mesh::{HomeAnswer, HomeRequest, home_answer as said};

use super::{StoredTopic, refusals};
use crate::model::{Incarnation, Refusal, Statement, TopicId};

/// The field `groups` of a `HomeAnswer`.
const GROUPS_FIELD: u32 = 3;
/// With its heads, a page stays well within what a link carries.
const MAX_PAGE: Limits = Limits {
    records: 1 << 15,
    bytes: 32 << 20,
};

#[derive(Debug)]
pub enum Request {
    Groups(Bytes),
    Append(Append),
    Read(Start, Limits, Duration),
    Trim(u64),
    Delete,
    /// For the broker's own table, whatever the topic.
    Define(Vec<Statement>),
}

#[derive(Debug)]
pub enum Answer {
    Groups(Vec<Bytes>),
    Offset(u64),
    Page(Page),
    Done,
}

impl Answer {
    pub fn groups(self) -> Result<Bytes, Refusal> {
        match self {
            Self::Groups(mut pieces) if pieces.len() == 1 => Ok(pieces.remove(0)),
            Self::Groups(pieces) => Ok(pieces.concat().into()),
            _ => Err(unreadable()),
        }
    }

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

pub fn put_request(topic: &StoredTopic, request: Request) -> Vec<Bytes> {
    let request = match request {
        Request::Groups(body) => asked::Request::Groups(body),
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
        Request::Define(statements) => return put_define(&statements),
    };
    let request = HomeRequest {
        id: topic.id.as_str().to_owned(),
        incarnation: topic.incarnation.0,
        request: Some(request),
    };
    vec![request.encode_to_vec().into()]
}

pub fn put_define(statements: &[Statement]) -> Vec<Bytes> {
    let all = statements.iter().map(Statement::to_wire).collect();
    let request = HomeRequest {
        request: Some(asked::Request::Define(asked::Define { all })),
        ..HomeRequest::default()
    };
    vec![request.encode_to_vec().into()]
}

pub fn parse_request(body: Bytes) -> Result<(TopicId, Incarnation, Request), Refusal> {
    let whole = HomeRequest::decode(body).map_err(|_| unreadable())?;
    let request = match whole.request.ok_or_else(unreadable)? {
        asked::Request::Groups(body) => Request::Groups(body),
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
        asked::Request::Define(asked::Define { all }) => {
            let all: Option<_> = all.iter().map(Statement::from_wire).collect();
            let request = Request::Define(all.ok_or_else(unreadable)?);
            return Ok((TopicId::default(), Incarnation::OPEN, request));
        }
    };
    let id = TopicId::plain(whole.id.as_bytes())?;
    Ok((id, Incarnation(whole.incarnation), request))
}

pub fn put_answer(answer: Result<Answer, Refusal>) -> Vec<Bytes> {
    let answer = match answer {
        Ok(Answer::Groups(mut pieces)) => {
            let mut head = BytesMut::new();
            encode_key(GROUPS_FIELD, WireType::LengthDelimited, &mut head);
            encode_varint(pieces.iter().map(|it| it.len() as u64).sum(), &mut head);
            pieces.insert(0, head.freeze());
            return pieces;
        }
        Ok(Answer::Offset(offset)) => Some(said::Answer::Offset(offset)),
        Ok(Answer::Page(page)) => Some(said::Answer::Page(said::Page {
            batches: page.batches.iter().map(put_batch).collect(),
            next: page.next,
            earliest: page.bounds.earliest,
            latest: page.bounds.latest,
            bytes: page.bounds.bytes,
        })),
        Ok(Answer::Done) => None,
        Err(refusal) => Some(said::Answer::Refusal(refusals::to_wire(&refusal))),
    };
    vec![HomeAnswer { answer }.encode_to_vec().into()]
}

pub fn parse_answer(body: Bytes) -> Result<Answer, Refusal> {
    let whole = HomeAnswer::decode(body).map_err(|_| unreadable())?;
    Ok(match whole.answer {
        None => Answer::Done,
        Some(said::Answer::Refusal(refusal)) => return Err(refusals::from_wire(refusal)),
        Some(said::Answer::Groups(body)) => Answer::Groups(vec![body]),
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
        let samples = [
            put_request(&topic, Request::Append(append)),
            put_request(
                &topic,
                Request::Read(Start::Time(5), MAX_PAGE, Duration::MAX),
            ),
            put_define(&[Statement {
                subject: crate::model::Subject::Pin(topic.id.clone()),
                incarnation: Incarnation::OPEN,
                value: Some("fanout".into()),
            }]),
            put_answer(Ok(Answer::Page(page))),
            put_answer(Ok(Answer::Groups(vec!["a".into(), "b".into()]))),
            put_answer(Err(Refusal::NoSuchGroup(topic.id.clone(), "g".into()))),
        ];
        let samples = samples.map(|pieces| pieces.concat());
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            let input = Bytes::copy_from_slice(input);
            if let Ok((.., request)) = parse_request(input.clone()) {
                let before = format!("{request:?}");
                let again = parse_request(put_request(&topic, request).concat().into());
                assert_eq!(format!("{:?}", again.unwrap().2), before);
                return true;
            }
            let answer = parse_answer(input);
            let (before, is_read) = (
                format!("{answer:?}"),
                answer.as_ref().err() != Some(&unreadable()),
            );
            let again = parse_answer(put_answer(answer).concat().into());
            assert_eq!(format!("{again:?}"), before);
            is_read
        });
    }
}
