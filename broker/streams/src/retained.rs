//! Retained messages: the one that a topic keeps for later subscribers, as a row under its id.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use prost::Message as _;
use trefoil_core::model::wildcards::search;
use trefoil_core::model::{Message, Principal, Refusal, TopicId, headers};
use trefoil_log::codec::{WireReader, WireWriter};
use trefoil_log::{wire_enum, wire_struct};

pub use trefoil_proto::data::attributes::RETAIN;

use crate::engine::Doubt;
use crate::hub::{PATIENCE, Pending, Service, ready, unreadable};
use crate::outline::{Outline, Sample};
use crate::stored::{Stored, after};
use crate::table::{KeyedTable, Rows};

/// The header of MQTT's own facts about a message, which are separated by commas.
pub const MQTT_HEADER: &str = ":mqtt";

/// The name of their table.
pub const TABLE: &str = "mqtt/retained";
/// The gauge of its size.
pub const RETAINED_BYTES: &str = "retained_bytes";
const SERVICE: Service<Bytes, Bytes> = Service::new("retained", "that broker");
/// Spans an election. A subscriber's deliveries wait this long at most.
const SCAN_PATIENCE: Duration = Duration::from_secs(4);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const PAGE_MESSAGES: usize = 512;
const PAGE_BYTES: usize = 256 * 1024;
/// So many rows are looked at for one page, or by one sweep.
const PAGE_ROWS: usize = 16 * 1024;
/// A sample has so much of each message.
const EXCERPT_BYTES: usize = 120;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RetainedMessage {
    pub topic: TopicId,
    pub key: Bytes,
    pub headers: Bytes,
    /// Without any, it clears the topic's.
    pub data: Bytes,
}

#[derive(Default)]
pub struct RetainedPage {
    /// Each with the position of the filter that it matches. A filter's are sorted by topic.
    pub messages: Vec<(u32, RetainedMessage)>,
    /// How many of the filters have had all of theirs.
    pub finished: u32,
    /// Where the next of them goes on.
    pub after: Option<TopicId>,
}

#[derive(prost::Message)]
struct RetainedRow {
    #[prost(bytes = "bytes", tag = "2")]
    headers: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    key: Bytes,
}

enum RetainedRequest {
    Set(Vec<RetainedMessage>),
    Scan(Vec<Arc<str>>, Option<TopicId>),
    Sample(Outline),
}

wire_struct!(RetainedMessage: topic, key, headers, data);
wire_struct!(RetainedPage: messages, finished, after);
wire_enum!(RetainedRequest: 0 => Set { 0: all }, 1 => Scan { 0: filters, 1: after }, 2 => Sample { 0: outline });

impl RetainedMessage {
    /// A copy, which keeps no larger buffer alive.
    pub fn new(topic: TopicId, message: &Message) -> Self {
        let [key, headers, data] =
            [message.key, message.headers, message.data].map(Bytes::copy_from_slice);
        Self {
            topic,
            key,
            headers,
            data,
        }
    }

    pub fn message(&self) -> Message<'_> {
        Message {
            data: &self.data,
            key: &self.key,
            headers: &self.headers,
        }
    }
}

pub struct Retained {
    stored: Arc<Stored>,
    table: KeyedTable,
    /// Whether the last request has found no majority.
    has_failed: AtomicBool,
}

impl Retained {
    pub fn new(stored: Arc<Stored>) -> Arc<Self> {
        let table = KeyedTable::new(stored.clone(), &SERVICE, TABLE, "retained messages");
        let this = Arc::new(Self {
            stored,
            table,
            has_failed: false.into(),
        });
        this.stored.hub.serve(&SERVICE, &this, |this, _, request| {
            let (limit, now_ms) = (this.stored.hub.config.total_retained_bytes, this.now_ms());
            this.table
                .submit(Box::new(move |rows| answer(rows, request, limit, now_ms)))
        });
        this.stored.hub.spawn(this.clone().sweep());
        this
    }

    /// Refuses a topic on which the principal could not publish.
    pub fn check(&self, principal: &Principal, topic: &TopicId) -> Result<(), Refusal> {
        principal.may_write(topic)?;
        match self
            .stored
            .hub
            .holder(topic)
            .is_some_and(|it| it.is_owned())
        {
            true => Err(Refusal::Invalid(format!(
                "topic {topic:?} ends with its owner, and so retains no message"
            ))),
            false => Ok(()),
        }
    }

    /// Sets and clears [checked](Self::check) topics' messages in order, all or none.
    ///
    /// Publish them only after this, so that a new subscriber cannot miss both copies.
    pub fn set(self: &Arc<Self>, all: Vec<RetainedMessage>) -> Pending<()> {
        if all.is_empty()
            || (all.iter().all(|it| it.data.is_empty()) && self.table.topic().is_none())
        {
            return ready(Ok(()));
        }
        self.stored.hub.detach(
            self.ask(&RetainedRequest::Set(all), PATIENCE)
                .map(|it| it.map(drop)),
        )
    }

    /// One page of those that match some filters, of which the first goes on `after` a topic.
    pub fn page(
        self: &Arc<Self>,
        filters: &[&TopicId],
        after: Option<TopicId>,
    ) -> Pending<RetainedPage> {
        if self.table.topic().is_none() {
            return ready(Ok(RetainedPage {
                finished: filters.len() as u32,
                ..RetainedPage::default()
            }));
        }
        let request = RetainedRequest::Scan(filters.iter().map(|it| it.to_name()).collect(), after);
        let page = self.ask(&request, SCAN_PATIENCE);
        Box::pin(page.map(|page| WireReader::new(page?).last().ok_or_else(unreadable)))
    }

    /// All that match some filters, a page at a time. It ends after a failure.
    pub fn pages(
        self: &Arc<Self>,
        filters: Vec<TopicId>,
    ) -> BoxStream<'static, Result<Vec<RetainedMessage>, Refusal>> {
        let start = (self.clone(), filters, None);
        let pages = stream::try_unfold(start, async |(this, mut filters, after)| {
            if filters.is_empty() {
                return Ok(None);
            }
            let next = Vec::from_iter(filters.iter().take(PAGE_MESSAGES));
            let page = this.page(&next, after).await?;
            filters.drain(..filters.len().min(page.finished as usize));
            let messages = page.messages.into_iter().map(|(_, it)| it).collect();
            Ok(Some((messages, (this, filters, page.after))))
        });
        pages.boxed()
    }

    /// Enough topics to show some levels of their tree, each with the beginning of its message.
    pub fn samples(self: &Arc<Self>, outline: &Outline) -> Pending<Vec<Sample>> {
        if self.table.topic().is_none() {
            return ready(Ok(Vec::new()));
        }
        let samples = self.ask(&RetainedRequest::Sample(outline.clone()), SCAN_PATIENCE);
        Box::pin(samples.map(|it| WireReader::new(it?).last().ok_or_else(unreadable)))
    }

    /// While storage is known to be out of reach it fails at once, so that nothing waits behind it.
    fn ask(self: &Arc<Self>, request: &RetainedRequest, patience: Duration) -> Pending<Bytes> {
        let checked = match self.stored.hub.doubt() {
            Some(Doubt::Lasting(why)) => Err(why),
            Some(_) if self.has_failed.load(Relaxed) => Err(Refusal::Unavailable(
                "retained messages are unavailable: a majority of the brokers cannot be reached"
                    .into(),
            )),
            _ => Ok(()),
        };
        let (this, request) = (self.clone(), WireWriter::default().put(request).join());
        after(checked, |()| {
            Box::pin(async move {
                let answer = this.table.ask(request, patience).await;
                this.has_failed
                    .store(matches!(answer, Err(Refusal::Unavailable(_))), Relaxed);
                answer
            })
        })
    }

    fn now_ms(&self) -> u64 {
        (self.stored.hub.now().unix_ns / 1_000_000).cast_unsigned()
    }

    /// At the home: removes those that have expired, among some rows at a time.
    async fn sweep(self: Arc<Self>) {
        let mut start = Bytes::new();
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let (from, now_ms) = (std::mem::take(&mut start), self.now_ms());
            let sweeping = self.table.run(move |rows| {
                let mut range = rows.all.range(from..);
                let expired = range
                    .by_ref()
                    .take(PAGE_ROWS)
                    .filter(|(_, row)| unexpired(row, now_ms).is_none());
                let expired = Vec::from_iter(expired.map(|(topic, _)| topic.clone()));
                let next = range.next().map(|(topic, _)| topic.clone());
                expired.iter().for_each(|topic| rows.set(topic, None));
                (next.unwrap_or_default(), rows.bytes)
            });
            if let Ok((next, bytes)) = sweeping.await {
                start = next;
                self.stored.hub.set_gauge(RETAINED_BYTES, bytes as u64);
            }
        }
    }
}

fn answer(rows: &mut Rows, request: Bytes, limit: usize, now_ms: u64) -> Result<Bytes, Refusal> {
    match WireReader::new(request).last().ok_or_else(unreadable)? {
        RetainedRequest::Set(all) => set(rows, all, limit).map(|()| Bytes::new()),
        RetainedRequest::Scan(filters, after) => Ok(WireWriter::default()
            .put(&scan(rows, &filters, after, now_ms))
            .join()),
        RetainedRequest::Sample(outline) => {
            let excerpt = |row: &Bytes| {
                unexpired(row, now_ms).map(|it| it.data.slice(..it.data.len().min(EXCERPT_BYTES)))
            };
            Ok(WireWriter::default()
                .put(&outline.samples(&rows.all, excerpt))
                .join())
        }
    }
}

fn set(rows: &mut Rows, all: Vec<RetainedMessage>, limit: usize) -> Result<(), Refusal> {
    let last = BTreeMap::from_iter(all.into_iter().map(
        |RetainedMessage {
             topic,
             key,
             headers,
             data,
         }| {
            (
                topic,
                (!data.is_empty())
                    .then(|| Bytes::from(RetainedRow { headers, data, key }.encode_to_vec())),
            )
        },
    ));
    let mut bytes = rows.bytes;
    for (topic, row) in &last {
        bytes += row
            .as_ref()
            .map_or(0, |row| Rows::cost(topic.as_bytes(), row));
        bytes -= rows.cost_of(topic.as_bytes());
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
        if rows.all.get(topic.as_bytes()) != row.as_ref() {
            rows.set(topic.as_bytes(), row);
        }
    }
    Ok(())
}

fn scan(
    rows: &Rows,
    filters: &[Arc<str>],
    mut after: Option<TopicId>,
    now_ms: u64,
) -> RetainedPage {
    let (mut page, mut seen, mut bytes) = (RetainedPage::default(), 0, 0);
    for filter in filters {
        let after = after.take();
        for (topic, row) in search(filter, &rows.all, after.as_ref().map(TopicId::as_bytes)) {
            if let Some(row) = row
                && let (Ok(topic), Some(RetainedRow { headers, data, key })) =
                    (TopicId::plain(topic), unexpired(row, now_ms))
            {
                bytes += row.len();
                page.messages.push((
                    page.finished,
                    RetainedMessage {
                        topic,
                        key,
                        headers,
                        data,
                    },
                ));
            }
            seen += 1;
            if seen >= PAGE_ROWS || bytes >= PAGE_BYTES || page.messages.len() >= PAGE_MESSAGES {
                page.after = TopicId::plain(topic).ok();
                return page;
            }
        }
        page.finished += 1;
    }
    page
}

/// Only MQTT gives a message an expiry.
fn unexpired(row: &Bytes, now_ms: u64) -> Option<RetainedRow> {
    let row = RetainedRow::decode(row.clone()).ok()?;
    let facts = headers::find(&row.headers, MQTT_HEADER).and_then(|it| str::from_utf8(it).ok());
    let expiry = facts.and_then(|it| {
        it.split(',')
            .find_map(|it| it.strip_prefix('e')?.parse::<u64>().ok())
    });
    expiry.is_none_or(|at| at > now_ms).then_some(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_retained_requests() {
        let id = |text: &str| TopicId::plain(text.as_bytes()).unwrap();
        let message = RetainedMessage::new(
            id("a/b"),
            &Message {
                data: b"on",
                ..Message::default()
            },
        );
        let samples = [
            RetainedRequest::Set(vec![message]),
            RetainedRequest::Scan(vec!["a/#".into()], Some(id("a"))),
            RetainedRequest::Sample(Outline {
                parents: vec!["".into(), "a/".into()],
                search: "b".into(),
                is_exhaustive: false,
            }),
        ];
        let samples = samples.map(|it| WireWriter::default().put(&it).join().to_vec());
        trefoil_fuzz::run(trefoil_fuzz::Shape::Raw, &samples, |input| {
            let mut rows = Rows::default();
            answer(&mut rows, samples[0].clone().into(), 1 << 20, 0).unwrap();
            let answered = answer(&mut rows, input.to_vec().into(), 1 << 20, 0);
            let costs = rows.all.iter().map(|(key, row)| Rows::cost(key, row));
            assert_eq!(rows.bytes, costs.sum::<usize>());
            let request = WireReader::new(input.to_vec().into()).last();
            let said = answered.clone().ok().filter(|it| !it.is_empty());
            assert!(said.map(WireReader::new).is_none_or(|it| match request {
                Some(RetainedRequest::Sample(_)) => it.last::<Vec<Sample>>().is_some(),
                _ => it.last::<RetainedPage>().is_some(),
            }));
            answered.is_ok()
        });
    }
}
