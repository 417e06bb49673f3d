//! Reads one mailbox: the messages of its filters, in the log's order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use trefoil_core::model::Refusal;
use trefoil_log::Limits;

use super::Mailboxes;
use super::index::{DueRecord, MailboxProgress, ReaderId, RecordPlace};
use super::records::{self, FIRST_NUMBER, Mail, MailboxRecord, RecordContent};
use crate::cursor::Cursor;
use crate::hub::Pending;

const PAGE: Limits = Limits {
    records: 512,
    bytes: 256 * 1024,
};
/// Records that are no further apart are read together with those between them.
const NEAR: u64 = 16;
const MOVE_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub enum Item {
    /// With its number, which rises.
    Mail(u64, Mail),
    /// So many messages may not have been stored. This has a number too.
    Missed(u64, u64),
    /// So many were dropped by a full filter. The number is for [`MailboxProgress::told`].
    Dropped(u64, u64),
}

pub struct MailboxReader {
    mailboxes: Arc<Mailboxes>,
    id: ReaderId,
    loading: Option<Pending<Vec<Item>>>,
}

impl Mailboxes {
    /// It gives nothing until it can give all before the number `end`.
    pub fn reader(self: &Arc<Self>, progress: MailboxProgress, end: u64) -> MailboxReader {
        MailboxReader {
            id: self
                .index()
                .add_reader(progress, end.saturating_sub(FIRST_NUMBER)),
            mailboxes: self.clone(),
            loading: None,
        }
    }

    #[inline]
    fn item(&self, reader: ReaderId, offset: u64, encoded: Bytes) -> Option<Item> {
        let MailboxRecord {
            number, content, ..
        } = MailboxRecord::parse(offset, encoded)?;
        match content {
            RecordContent::Mail(mail) => Some(Item::Mail(number, mail)),
            RecordContent::Missed(filter, count) if self.index().is_promised(reader, &filter) => {
                Some(Item::Missed(number, count))
            }
            _ => None,
        }
    }

    async fn load(
        self: Arc<Self>,
        reader: ReaderId,
        due: Vec<DueRecord>,
    ) -> Result<Vec<Item>, Refusal> {
        let (topic, mut due, mut items) = (self.existing_topic()?, VecDeque::from(due), Vec::new());
        while let Some(first) = due.pop_front() {
            let (place, number, filter) = match first {
                DueRecord::Recent(offset, encoded) => {
                    items.extend(self.item(reader, offset, encoded));
                    continue;
                }
                DueRecord::OnDisk(place, number, filter) => (place, number, filter),
            };
            let (cursor, limits) = (Cursor::at((0, place.offset)), reach(place, &due));
            let page = self
                .stored
                .read(&topic, cursor, limits, crate::hub::PATIENCE)
                .await?;
            if page.from == place.offset && !page.batches.is_empty() {
                due.push_front(DueRecord::OnDisk(place, number, filter));
                for (offset, encoded) in records::encoded(&page) {
                    if due
                        .pop_front_if(
                            |it| matches!(it, DueRecord::OnDisk(place, ..) if place.offset == offset),
                        )
                        .is_some()
                    {
                        // A slice would keep others' messages alive.
                        items.extend(self.item(reader, offset, Bytes::copy_from_slice(&encoded)));
                    }
                }
                continue;
            }
            let (now, is_promised) = {
                let mut index = self.index();
                index.note_bounds(page.bounds);
                let now = index
                    .filters
                    .get(&filter)
                    .and_then(|it| it.places.get(&number).copied());
                (now, index.is_promised(reader, &filter))
            };
            if now == Some(place) {
                tokio::time::sleep(MOVE_PAUSE).await;
            }
            match now {
                Some(place) => due.push_front(DueRecord::OnDisk(place, number, filter)),
                None => items.extend(is_promised.then_some(Item::Missed(number, 1))),
            }
        }
        Ok(items)
    }
}

/// Limits for a read at `first` that also brings those of the `rest` which follow closely.
fn reach(first: RecordPlace, rest: &VecDeque<DueRecord>) -> Limits {
    let (mut last, mut bytes) = (first.offset, first.bytes as usize);
    for due in rest {
        match due {
            DueRecord::OnDisk(place, ..) if (last + 1..=last + NEAR).contains(&place.offset) => {
                (last, bytes) = (place.offset, bytes + place.bytes as usize);
            }
            _ => break,
        }
    }
    Limits {
        records: (last - first.offset) as usize + 1,
        bytes: bytes * NEAR as usize,
    }
}

impl MailboxReader {
    /// Adds a filter's messages from a number on. Only of one that `is_promised` is a loss told.
    pub fn subscribe(&self, filter: Arc<str>, since: u64, is_promised: bool) {
        self.mailboxes
            .index()
            .subscribe(self.id, filter, since, is_promised);
    }

    /// How many messages it has yet to give.
    pub fn backlog(&self) -> usize {
        self.mailboxes.index().backlog(self.id)
    }

    pub fn unsubscribe(&self, filter: &str) {
        self.mailboxes.index().unsubscribe(self.id, filter);
    }

    /// Adds the next items, of which there may be none.
    pub fn poll_items(
        &mut self,
        cx: &mut Context,
        items: &mut VecDeque<Item>,
    ) -> Poll<Result<(), Refusal>> {
        if let Some(loading) = &mut self.loading {
            let loaded = ready!(loading.poll_unpin(cx));
            self.loading = None;
            return Poll::Ready(loaded.map(|it| items.extend(it)));
        }
        let (mailboxes, id) = (&self.mailboxes, self.id);
        let taken = mailboxes
            .index()
            .take(id, PAGE, cx.waker())
            .ok_or_else(super::gone)?;
        if taken.due.is_empty() && taken.missed.is_none() {
            return Poll::Pending;
        }
        items.extend(taken.missed.map(|(count, told)| Item::Dropped(told, count)));
        let mut due = taken.due.into_iter().peekable();
        while let Some(DueRecord::Recent(offset, encoded)) =
            due.next_if(|it| matches!(it, DueRecord::Recent(..)))
        {
            items.extend(mailboxes.item(id, offset, encoded));
        }
        if due.peek().is_some() {
            self.loading = Some(mailboxes.clone().load(id, due.collect()).boxed());
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for MailboxReader {
    fn drop(&mut self) {
        self.mailboxes.index().remove_reader(self.id);
    }
}
