//! Retained messages: one row for each topic, in the table of `_mqtt/retained`.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use trefoil_adapter::PATIENCE;
use trefoil_adapter::model::wildcards::matches;
use trefoil_adapter::model::{Refusal, TopicId};
use trefoil_adapter::stored::{Pending, ready};
use trefoil_adapter::table::Rows;

use super::super::marks::now_ms;
use super::wire::{self, Action, Publications, Scan};
use super::{Publication, Sessions};

/// Spans an election. A subscriber's deliveries wait this long at most.
const SCAN_PATIENCE: Duration = Duration::from_secs(4);
const PAGE_MESSAGES: usize = 512;
const PAGE_BYTES: usize = 256 * 1024;
/// So many rows are looked at for one page, or removed by one sweep.
const PAGE_ROWS: usize = 16 * 1024;

#[derive(Default)]
pub struct RetainedPage {
    pub publications: Vec<Publication>,
    /// What to pass as `after` for the next page, if there may be one.
    pub next: Option<TopicId>,
}

impl Sessions {
    /// Sets the topics' retained messages in order, all or none. An empty payload clears one.
    ///
    /// They are published only after this, so that a new subscriber cannot miss both copies.
    pub fn retain(self: &Arc<Self>, publications: Vec<Publication>) -> Pending<()> {
        self.retain_all(publications.into_iter().map(Into::into).collect())
    }

    pub(super) fn retain_all(self: &Arc<Self>, mut all: Vec<wire::Publication>) -> Pending<()> {
        for publication in &all {
            let id = TopicId::plain(publication.topic.as_bytes());
            if let Err(refusal) = id.and_then(|id| refuse_reserved(&id)) {
                return ready(Err(refusal));
            }
        }
        // The core is going to refuse a publish on a topic that has an owner.
        all.retain(|publication| {
            let id = TopicId::plain(publication.topic.as_bytes()).ok();
            let holder = id.and_then(|id| self.backend.hub.holder(&id));
            !holder.is_some_and(|it| it.is_owned())
        });
        if all.iter().all(|it| it.payload.is_empty()) && self.retained.topic().is_none() {
            return ready(Ok(()));
        }
        let (this, action) = (
            self.clone(),
            Action::Retain(Publications { all, next: None }),
        );
        let asking = async move {
            this.retained
                .ask(action.into_bytes(), PATIENCE)
                .await
                .map(drop)
        };
        self.backend.hub.detach(asking)
    }

    /// One page of the retained messages that match `filter`, by topic.
    pub fn retained(
        self: &Arc<Self>,
        filter: &TopicId,
        after: Option<TopicId>,
    ) -> Pending<RetainedPage> {
        if self.retained.topic().is_none() {
            return ready(Ok(RetainedPage::default()));
        }
        let scan = Action::Scan(Scan {
            filter: filter.as_str().to_owned(),
            after: after.map(|id| id.as_str().to_owned()),
        });
        let this = self.clone();
        Box::pin(async move {
            let page: Publications =
                wire::decode(this.retained.ask(scan.into_bytes(), SCAN_PATIENCE).await?)?;
            let publications = page.all.into_iter().map(Publication::try_from);
            Ok(RetainedPage {
                publications: publications.collect::<Result<_, _>>()?,
                next: (page.next.map(|id| TopicId::plain(id.as_bytes()))).transpose()?,
            })
        })
    }
}

fn refuse_reserved(id: &TopicId) -> Result<(), Refusal> {
    match id.is_reserved() {
        true => Err(Refusal::Reserved(id.clone())),
        false => Ok(()),
    }
}

pub fn put(rows: &mut Rows, publications: Publications, limit: usize) -> Result<Bytes, Refusal> {
    let mut last = BTreeMap::new();
    for mut publication in publications.all {
        let topic = std::mem::take(&mut publication.topic).into_bytes();
        let row = (!publication.payload.is_empty()).then(|| wire::encode(&publication));
        last.insert(topic, row);
    }
    let mut bytes = rows.bytes;
    for (topic, row) in &last {
        bytes += row.as_ref().map_or(0, |row| Rows::cost(topic, row));
        bytes -= rows.cost_of(topic);
    }
    let more = bytes.saturating_sub(rows.bytes);
    Refusal::check_room(
        rows.bytes,
        more,
        limit,
        "bytes of retained messages",
        "--max-retained",
    )?;
    for (topic, row) in last {
        if rows.all.get(&topic[..]) != row.as_ref() {
            rows.set(&topic, row);
        }
    }
    Ok(Bytes::new())
}

pub fn scan(rows: &Rows, Scan { filter, after }: &Scan) -> Bytes {
    // `a/#` also matches `a`, so the prefix ends before the slash.
    let fixed = (filter.split('/')).take_while(|level| !matches!(*level, "+" | "#"));
    let prefix = fixed.collect::<Vec<_>>().join("/");
    let start = match after {
        Some(after) => Bound::Excluded(after.as_bytes()),
        None => Bound::Included(prefix.as_bytes()),
    };
    let range = rows.all.range::<[u8], _>((start, Bound::Unbounded));
    let candidates = range.take_while(|(topic, _)| match prefix == *filter {
        true => topic[..] == *prefix.as_bytes(),
        false => topic.starts_with(prefix.as_bytes()),
    });
    let (mut page, mut bytes, now) = (Publications::default(), 0, now_ms());
    for (seen, (topic, row)) in candidates.enumerate() {
        let topic = String::from_utf8_lossy(topic);
        if matches(filter, &topic)
            && let Some(mut publication) = unexpired(row, now)
        {
            publication.topic = topic.to_string();
            bytes += row.len();
            page.all.push(publication);
        }
        if seen >= PAGE_ROWS || bytes >= PAGE_BYTES || page.all.len() >= PAGE_MESSAGES {
            page.next = Some(topic.into_owned());
            break;
        }
    }
    wire::encode(&page)
}

/// Removes the expired among some rows from `start` on, and answers where to go on next time.
pub fn sweep(rows: &mut Rows, start: Bytes) -> Bytes {
    let (mut range, now) = (rows.all.range(start..), now_ms());
    let some = range.by_ref().take(PAGE_ROWS);
    let expired = some.filter(|(_, row)| unexpired(row, now).is_none());
    let expired: Vec<_> = expired.map(|(topic, _)| topic.clone()).collect();
    let next = range.next().map(|(topic, _)| topic.clone());
    expired.iter().for_each(|topic| rows.set(topic, None));
    next.unwrap_or_default()
}

fn unexpired(row: &Bytes, now_ms: u64) -> Option<wire::Publication> {
    let publication = wire::decode::<wire::Publication>(row.clone()).ok();
    publication.filter(|publication| !publication.marks().expired(now_ms))
}
