//! Copies a work queue's dead messages to its dead-letter topic, or hands them to the keeper.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
use prost::Message as _;
use trefoil_core::model::Refusal;
use trefoil_log::{Acks, Append, Limits, Message, Page, RecordsBuilder, Start};
use trefoil_proto::bus::{Header, Headers};

use super::homes::Homes;
use super::rules::{Burial, Cause};
use super::{DeadLetter, PATIENCE, creator_named};
use crate::stored::{Access, Stored, StoredTopic};

const HEADER_PREFIX: &str = "trefoil-dead-";
const READ_BYTES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Keeps trying until the burial's first messages are written, and answers with the offset after them.
pub async fn bury(homes: &Homes, topic: &StoredTopic, group: &str, burial: &Burial) -> u64 {
    let mut has_warned = false;
    loop {
        match attempt(homes, topic, group, burial).await {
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
    homes: &Homes,
    topic: &StoredTopic,
    group: &str,
    burial: &Burial,
) -> Result<u64, Refusal> {
    let stored = &homes.stored;
    let find = |target| {
        let creator = creator_named(&stored.hub, &burial.creator)?;
        creator.may_read(&topic.id)?;
        stored.find(&creator, target, Access::Write)
    };
    let target = burial.target.as_ref().map(find).transpose()?;
    let start = burial.dead.first().map_or(0, |(range, ..)| range.start);
    let end = burial.dead.last().map_or(0, |(range, ..)| range.end);
    let limits = Limits {
        records: (end - start) as usize,
        bytes: READ_BYTES,
    };
    let from = Start::Offset(start);
    let page = (stored.read(topic, burial.partition, from, limits, PATIENCE)).await?;
    if start < page.bounds.earliest {
        tracing::warn!(
            "retention has removed dead messages of group {group:?} of topic {:?} before they were written on",
            topic.id
        );
    }
    let dead = pick_dead(&page, burial);
    if let Some(target) = target {
        copy(stored, (topic, group), burial, &dead, &target).await?;
    } else {
        let keeper = homes.keeper().ok_or(Refusal::ShuttingDown)?;
        keeper.take_dead(&burial.creator, topic, &dead).await?;
    }
    Ok(page.next)
}

fn pick_dead<'a>(page: &'a Page, burial: &Burial) -> Vec<DeadLetter<'a>> {
    let mut letters = Vec::new();
    let mut dead = burial.dead.iter().peekable();
    let messages = page.batches.iter().flat_map(|batch| {
        let numbered = (batch.offset..).zip(batch.records.iter());
        numbered.map(|(offset, message)| (offset, &batch.publisher, message))
    });
    for (offset, publisher, message) in messages {
        while dead.next_if(|(range, ..)| range.end <= offset).is_some() {}
        if let Some(&&(_, tries, cause)) = dead.peek().filter(|(range, ..)| range.contains(&offset))
        {
            letters.push(DeadLetter {
                offset,
                publisher,
                message,
                tries,
                cause,
            });
        }
    }
    letters
}

async fn copy(
    stored: &Stored,
    (topic, group): (&StoredTopic, &str),
    burial: &Burial,
    dead: &[DeadLetter<'_>],
    target: &StoredTopic,
) -> Result<(), Refusal> {
    let for_keyless = stored.partition_for(target, &[]);
    let mut letters = BTreeMap::<u32, RecordsBuilder>::new();
    for letter in dead {
        let &DeadLetter {
            offset,
            message,
            tries,
            cause,
            ..
        } = letter;
        let reason = match cause {
            Cause::OutOfTries => "max-tries",
            Cause::Rejected => "rejected",
            Cause::Expired => "expired",
        };
        let facts = [
            ("topic", topic.id.as_str().to_owned()),
            ("group", group.to_owned()),
            ("partition", burial.partition.to_string()),
            ("offset", offset.to_string()),
            ("tries", tries.to_string()),
            ("reason", reason.to_owned()),
        ];
        let mut headers = BytesMut::from(&*with_facts(message.headers, facts));
        if stored.hub.access.has_users() {
            letter.put_key_author(&burial.creator, &mut headers);
        }
        let headers = &headers;
        let partition = match message.key {
            [] => for_keyless,
            key => stored.partition_for(target, key),
        };
        let letter = Message { headers, ..message };
        letters.entry(partition).or_default().push(&letter);
    }

    let append = |(partition, letters): (u32, RecordsBuilder)| {
        let append = Append {
            publisher: burial.creator.clone(),
            records: letters.finish(),
            acks: Acks::Quorum,
            producer: None,
            patience: PATIENCE,
        };
        stored.append(None, target, partition, append)
    };
    for written in letters.into_iter().map(append).collect::<Vec<_>>() {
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
