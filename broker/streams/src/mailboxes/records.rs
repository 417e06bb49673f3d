//! What the records of the mailboxes' log mean.

use std::sync::Arc;

use bytes::Bytes;
use trefoil_core::model::headers;
use trefoil_log::codec::WireReader;
use trefoil_log::{Message, Page, StoredBatch};
use trefoil_proto::data::wire::Fields;

use crate::mailbox_notes::{FilterOverflow, Note};

/// A record's number is this and the offset at which it was first stored. Lower numbers are the
/// offsets of migrated messages.
pub const FIRST_NUMBER: u64 = 1 << 48;

/// A message in a mailbox.
#[derive(Debug, Clone)]
pub struct Mail(Bytes);

pub enum RecordContent {
    Mail(Mail),
    Missed(Arc<str>, u64),
    Gap(Arc<str>, FilterOverflow),
}

pub struct MailboxRecord {
    pub number: u64,
    /// Set if it is for this filter, whatever its topic.
    pub only_for: Option<Arc<str>>,
    pub content: RecordContent,
}

impl Mail {
    /// The copies that bindings have made, each with its offset.
    pub fn all(batch: &StoredBatch) -> impl Iterator<Item = (u64, Self)> {
        encoded_of(batch).map(|(offset, encoded)| (offset, Self(encoded)))
    }

    /// Its topic, and the message as it was published there.
    #[inline]
    pub fn open(&self) -> (&[u8], Message<'_>) {
        let mut message = Message::parse(&mut Fields(&self.0)).unwrap_or_default();
        let topic = headers::iter(message.headers).next().unwrap_or_default().1;
        let mut rest = Fields(message.headers.get(1..).unwrap_or_default());
        message.headers = rest.bytes().map_or(&[], |_| rest.0);
        (topic, message)
    }

    /// A part of it, without a copy.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.0.slice_ref(part)
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl MailboxRecord {
    #[inline]
    pub fn parse(offset: u64, encoded: Bytes) -> Option<Self> {
        let (mut number, mut only_for, mut encoded) = (FIRST_NUMBER + offset, None, encoded);
        loop {
            let message = Message::parse(&mut Fields(&encoded))?;
            let content = match message.headers {
                [_, ..] => RecordContent::Mail(Mail(encoded)),
                [] => match WireReader::new(encoded.slice_ref(message.data)).last()? {
                    Note::Missed(filter, count) => RecordContent::Missed(filter, count),
                    Note::Gap(filter, overflow) => RecordContent::Gap(filter, overflow),
                    Note::Moved(first, filter, record) => {
                        (number, only_for, encoded) = (first, filter, record);
                        continue;
                    }
                },
            };
            return Some(Self {
                number,
                only_for,
                content,
            });
        }
    }

    /// The note that stores a record again.
    pub fn moved(offset: u64, encoded: Bytes) -> Note {
        let message = Message::parse(&mut Fields(&encoded)).filter(|it| it.headers.is_empty());
        match message.and_then(|it| WireReader::new(encoded.slice_ref(it.data)).last()) {
            Some(note @ Note::Moved(..)) => note,
            _ => Note::Moved(FIRST_NUMBER + offset, None, encoded),
        }
    }
}

impl FilterOverflow {
    /// At most how many a mailbox has missed that has got so far.
    pub fn missed_from(&self, position: u64) -> u64 {
        let known = &self.counts[..self.counts.partition_point(|(at, _)| *at <= position)];
        known
            .last()
            .filter(|_| position < self.before)
            .map_or(0, |(_, count)| *count)
    }
}

/// The encoded records of a page, each with its offset.
pub fn encoded(page: &Page) -> impl Iterator<Item = (u64, Bytes)> {
    page.batches.iter().flat_map(encoded_of)
}

fn encoded_of(batch: &StoredBatch) -> impl Iterator<Item = (u64, Bytes)> {
    let bytes = batch.records.bytes();
    let mut fields = Fields(bytes);
    (batch.offset..).map_while(move |offset| {
        let start = bytes.len() - fields.0.len();
        Message::parse(&mut fields)?;
        Some((offset, bytes.slice(start..bytes.len() - fields.0.len())))
    })
}
