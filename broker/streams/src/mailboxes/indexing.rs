//! Follows the mailboxes' log, and files each record under the filters that take it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use trefoil_core::model::{StoredTopic, TopicId};
use trefoil_log::{Limits, Page};

use super::Mailboxes;
use super::index::{IndexedGap, RecordPlace};
use super::records::{self, MailboxRecord, RecordContent};
use crate::engine::Doubt;

const PAGE: Limits = Limits {
    records: 4096,
    bytes: 1 << 20,
};
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A record and where it lies.
type PlacedRecord = (MailboxRecord, RecordPlace);

fn are_for_same_filters((one, _): &PlacedRecord, (other, _): &PlacedRecord) -> bool {
    matches!((&one.content, &other.content), (RecordContent::Mail(a), RecordContent::Mail(b)) if one.only_for == other.only_for && a.open().0 == b.open().0)
}

impl Mailboxes {
    pub(super) async fn keep_index(self: Arc<Self>) {
        let mut changes = self.stored.watch_definitions();
        loop {
            match self.topic() {
                Some(topic) => self.follow(&topic).await,
                None => drop(changes.changed().await),
            }
        }
    }

    /// Ends with the topic.
    async fn follow(&self, topic: &StoredTopic) {
        loop {
            let next = self.index().next;
            match self.stored.follow(topic, next, PAGE).await {
                Ok(page) => self.add_page(&page).await,
                Err(_) if self.stored.exists(topic) => sleep(RETRY_PAUSE).await,
                Err(_) => return self.index().clear(),
            }
        }
    }

    async fn add_page(&self, page: &Page) {
        let encoded = Vec::from_iter(records::encoded(page));
        let placed = encoded.iter().filter_map(|(offset, bytes)| {
            let place = RecordPlace {
                offset: *offset,
                bytes: bytes.len() as u32,
            };
            Some((MailboxRecord::parse(*offset, bytes.clone())?, place))
        });
        let placed = Vec::from_iter(placed);
        let runs = Vec::from_iter(placed.chunk_by(are_for_same_filters));
        let filters = loop {
            match self.filters_of(&runs) {
                Some(filters) => break filters,
                None => sleep(RETRY_PAUSE).await,
            }
        };
        let mut index = self.index();
        // A replica that is behind gives an empty page from its own end.
        let from = page.from.max(index.next);
        index.resume_at(from, page.bounds);
        for (run, filters) in runs.iter().zip(filters) {
            if let [
                (
                    MailboxRecord {
                        number,
                        content: RecordContent::Gap(filter, overflow),
                        ..
                    },
                    place,
                ),
            ] = run
            {
                index.add_gap(
                    filter,
                    IndexedGap {
                        number: *number,
                        place: *place,
                        overflow: overflow.clone(),
                    },
                );
            }
            for filter in filters {
                index.add(
                    &filter,
                    run.iter().map(|(record, place)| (record.number, *place)),
                );
            }
        }
        if encoded.is_empty() {
            index.forget_recent();
        }
        encoded.into_iter().for_each(|(_, bytes)| index.pass(bytes));
        // A recovery leaves a hole.
        if page.next > index.next {
            index.resume_at(page.next, page.bounds);
        }
        index.note_bounds(page.bounds);
    }

    /// None while this broker may not know of a filter that was bound before they were published.
    fn filters_of(&self, runs: &[&[PlacedRecord]]) -> Option<Vec<Vec<Arc<str>>>> {
        let (mut state, now) = (self.stored.hub.lock(), self.stored.hub.now());
        if !runs.is_empty() && !matches!(state.doubt(now), None | Some(Doubt::Slight)) {
            return None;
        }
        let filters = |run: &&[PlacedRecord]| match &run[0].0 {
            MailboxRecord {
                content: RecordContent::Gap(..),
                ..
            } => Vec::new(),
            MailboxRecord {
                only_for: Some(filter),
                ..
            }
            | MailboxRecord {
                content: RecordContent::Missed(filter, _),
                ..
            } => vec![filter.clone()],
            MailboxRecord {
                content: RecordContent::Mail(mail),
                ..
            } => {
                let id = TopicId::plain(mail.open().0);
                let filters = id
                    .iter()
                    .flat_map(|id| state.node.catalogue().mailbox_filters(id));
                filters.map(TopicId::to_name).collect()
            }
        };
        Some(runs.iter().map(filters).collect())
    }
}
