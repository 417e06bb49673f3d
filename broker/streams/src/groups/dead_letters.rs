//! Copies a work queue's dead messages to its dead-letter topic, or hands them over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use prost::Message as _;
use tokio::sync::{mpsc, oneshot};
use trefoil_core::model::{Refusal, headers};
use trefoil_log::{Append, Limits, Message, Page, RecordsBuilder};
use trefoil_proto::bus::{Header, Headers};

use super::identity::creator_named;
use super::model::{Cause, DeadBatch};
use crate::cursor::Cursor;
use crate::hub::PATIENCE;
use crate::stored::{Right, Stored, StoredTopic};

/// Who chose a dead letter's key. A dead letter is published in another's name, and its key may
/// pick a topic at a later death, so the earlier names travel with it. Anybody can write this
/// header, which does no harm, since each name only adds a check.
pub const KEY_AUTHOR_HEADER: &str = ":keyed-by";
const HEADER_PREFIX: &str = "trefoil-dead-";
const READ_BYTES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What the groups of queues need done at their topic's home.
pub enum DeadLetterRoute {
    /// The messages are settled once the answer is a success, and else handed over again.
    Dead(StoredTopic, Dead, oneshot::Sender<Result<(), Refusal>>),
    /// The last consumer has gone, so the topic is to be deleted.
    Deserted(StoredTopic),
}

/// A batch, and a page that begins with its first message.
pub struct Dead {
    pub batch: DeadBatch,
    page: Page,
}

#[derive(Debug, Clone, Copy)]
pub struct DeadLetter<'a> {
    pub offset: u64,
    pub publisher: &'a Arc<str>,
    pub message: Message<'a>,
    pub tries: u32,
    pub cause: Cause,
}

impl DeadLetter<'_> {
    /// Those in whose names it went before with the same key.
    pub fn earlier_key_authors(&self) -> impl Iterator<Item = &[u8]> {
        let all = headers::iter(self.message.headers);
        all.filter_map(|(name, value)| (name == KEY_AUTHOR_HEADER).then_some(value))
    }

    /// Appends the header that names its publisher, if `sender` would otherwise hide that name.
    pub fn put_key_author(&self, sender: &Arc<str>, out: &mut BytesMut) {
        let name = self.publisher.as_bytes();
        if self.publisher != sender && self.earlier_key_authors().all(|it| it != name) {
            headers::put(KEY_AUTHOR_HEADER, name, out);
        }
    }
}

/// Where dead messages can go.
#[derive(Clone)]
pub struct Outlets {
    pub stored: Arc<Stored>,
    pub routes: mpsc::UnboundedSender<DeadLetterRoute>,
}

/// Keeps trying until the batch's first messages are written, and answers with the offset after them.
pub async fn dead_letter(
    outlets: &Outlets,
    topic: &StoredTopic,
    group: &str,
    batch: &DeadBatch,
) -> u64 {
    let mut has_warned = false;
    loop {
        match attempt(outlets, topic, group, batch).await {
            Ok(end) => return end,
            Err(why) if !std::mem::replace(&mut has_warned, true) => tracing::warn!(
                "group {group:?} of topic {:?} keeps its dead messages until they can be written: {why}",
                topic.id
            ),
            Err(_) => {}
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn attempt(
    outlets: &Outlets,
    topic: &StoredTopic,
    group: &str,
    batch: &DeadBatch,
) -> Result<u64, Refusal> {
    let stored = &outlets.stored;
    let find = |target| {
        let creator = creator_named(&stored.hub, &batch.creator)?;
        creator.may_read(&topic.id)?;
        stored.find(&creator, target, Right::Write)
    };
    let target = batch.target.as_ref().map(find).transpose()?;
    let start = batch.dead.first().map_or(0, |(range, ..)| range.start);
    let end = batch.dead.last().map_or(0, |(range, ..)| range.end);
    let limits = Limits {
        records: (end - start) as usize,
        bytes: READ_BYTES,
    };
    let from = Cursor::at((batch.partition, start));
    let page = (stored.read(topic, from, limits, PATIENCE)).await?;
    if start < page.bounds.earliest {
        tracing::warn!(
            "retention has removed dead messages of group {group:?} of topic {:?} before they were written on",
            topic.id
        );
    }
    let (next, batch) = (page.next, batch.clone());
    let dead = Dead { batch, page };
    if let Some(target) = target {
        copy(stored, (topic, group), &dead, &target).await?;
    } else {
        let (reply, answer) = oneshot::channel();
        drop((outlets.routes).send(DeadLetterRoute::Dead(topic.clone(), dead, reply)));
        answer.await.unwrap_or(Err(Refusal::ShuttingDown))?;
    }
    Ok(next)
}

impl Dead {
    pub fn letters(&self) -> impl Iterator<Item = DeadLetter<'_>> {
        let mut dead = self.batch.dead.iter().peekable();
        let messages = self.page.batches.iter().flat_map(|batch| {
            let numbered = (batch.offset..).zip(batch.records.iter());
            numbered.map(|(offset, message)| (offset, &batch.publisher, message))
        });
        messages.filter_map(move |(offset, publisher, message)| {
            while dead.next_if(|(range, ..)| range.end <= offset).is_some() {}
            let &&(_, tries, cause) = dead.peek().filter(|(range, ..)| range.contains(&offset))?;
            Some(DeadLetter {
                offset,
                publisher,
                message,
                tries,
                cause,
            })
        })
    }
}

async fn copy(
    stored: &Arc<Stored>,
    (topic, group): (&StoredTopic, &str),
    dead: &Dead,
    target: &StoredTopic,
) -> Result<(), Refusal> {
    let (batch, for_keyless) = (&dead.batch, stored.partition_for(target, &[]));
    let mut copies = BTreeMap::<u32, RecordsBuilder>::new();
    for letter in dead.letters() {
        let message = letter.message;
        let reason = match letter.cause {
            Cause::OutOfTries => "max-tries",
            Cause::Rejected => "rejected",
            Cause::Expired => "expired",
            Cause::Overflow => "overflow",
        };
        let facts = [
            ("topic", topic.id.as_str().to_owned()),
            ("group", group.to_owned()),
            ("partition", batch.partition.to_string()),
            ("offset", letter.offset.to_string()),
            ("tries", letter.tries.to_string()),
            ("reason", reason.to_owned()),
        ];
        let mut headers = BytesMut::from(&*with_facts(message.headers, facts));
        if stored.hub.access.has_users() {
            letter.put_key_author(&batch.creator, &mut headers);
        }
        let headers = &headers;
        let partition = match message.key {
            [] => for_keyless,
            key => stored.partition_for(target, key),
        };
        let letter = Message { headers, ..message };
        copies.entry(partition).or_default().push(&letter);
    }

    let append = |(partition, records): (u32, RecordsBuilder)| {
        let append = Append::new(batch.creator.clone(), records.finish(), PATIENCE);
        stored.append(None, target, partition, append)
    };
    for written in copies.into_iter().map(append).collect::<Vec<_>>() {
        written.await?;
    }
    Ok(())
}

/// The facts of an earlier death give way, so that a message that goes round does not grow.
fn with_facts(headers: &[u8], facts: [(&str, String); 6]) -> Vec<u8> {
    let mut headers = Headers::decode(headers).unwrap_or_default();
    (headers.all).retain(|header| !header.name.starts_with(HEADER_PREFIX));
    headers.all.extend(facts.map(|(name, value)| Header {
        name: format!("{HEADER_PREFIX}{name}"),
        value: value.into(),
    }));
    headers.encode_to_vec()
}
