//! A connection's consumers: each has one read under way, as large as its credit allows.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::{AbortHandle, BoxFuture, OptionFuture, abortable};
use futures_util::{FutureExt, TryFutureExt};
use trefoil_adapter::Cursor;
use trefoil_adapter::groups::{
    ConsumerId, Groups, Presence, Reading, Role, consumer_of, group_name,
};
use trefoil_adapter::model::Refusal;
use trefoil_adapter::reading::LoneReader;
use trefoil_adapter::stored::{Pending, RecordSelection, StoredTopic};
use trefoil_log::{Limits, Start};
use trefoil_proto::bus::{self, response::Payload, stored_response::Answer};

use super::budget::Charge;
use super::{RequestEvent, StoredOutcome, StoredRequests, convert};
use crate::responses;

const POLL_WAIT: Duration = Duration::from_secs(20);
/// Without credit, a consumer looks this often whether it has been fenced or its partitions moved.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a read that failed for now.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAGE_RECORDS: u64 = 16 * 1024;

pub struct Consumer {
    id: ConsumerId,
    topic: StoredTopic,
    source: ReadFrom,
    /// The credit that is left.
    records: u64,
    bytes: i64,
    /// As the client was last told.
    partitions: Vec<u32>,
    /// Ends the read or the pause that is under way.
    under_way: Option<AbortHandle>,
    awaits_credit: bool,
    _charge: Charge,
}

enum ReadFrom {
    /// A group, until the member has left it.
    Member(Option<Arc<Groups>>),
    Alone(LoneReader),
}

pub enum ReadEvent {
    Read(Result<Reading, Refusal>),
    PauseOver,
    Cancelled,
}

impl Consumer {
    fn new(id: ConsumerId, topic: StoredTopic, source: ReadFrom, charge: Charge) -> Box<Self> {
        Box::new(Self {
            id,
            topic,
            source,
            records: 0,
            bytes: 0,
            partitions: Vec::new(),
            under_way: None,
            awaits_credit: false,
            _charge: charge,
        })
    }

    fn has_credit(&self) -> bool {
        self.records > 0 && self.bytes > 0
    }

    fn leave(&mut self) -> Option<Pending<()>> {
        self.under_way.iter().for_each(AbortHandle::abort);
        match &mut self.source {
            ReadFrom::Member(groups) => Some(groups.take()?.leave(&self.topic, &self.id)),
            ReadFrom::Alone(_) => None,
        }
    }

    /// Books what was read, and says whether the client has to hear of it.
    fn take_in(&mut self, reading: &Reading) -> bool {
        for batch in reading.deliveries.iter().map(|delivery| &delivery.batch) {
            let bytes: usize = batch.records.iter().map(|message| message.size()).sum();
            self.records = self.records.saturating_sub(batch.records.count() as u64);
            self.bytes -= bytes as i64;
        }
        if let ReadFrom::Alone(reader) = &mut self.source {
            reader.go_on(&reading.next);
        }
        let partitions = reading.next.iter().map(|&(partition, _)| partition);
        let before = std::mem::replace(&mut self.partitions, partitions.collect());
        before != self.partitions || !reading.deliveries.is_empty() || !reading.gaps.is_empty()
    }

    fn begin(&mut self, work: BoxFuture<'static, ReadEvent>) -> BoxFuture<'static, RequestEvent> {
        let (id, (work, handle)) = (self.id.clone(), abortable(work));
        if let Some(earlier) = self.under_way.replace(handle) {
            earlier.abort();
        }
        Box::pin(work.map(|news| RequestEvent::Consumer(id, news.unwrap_or(ReadEvent::Cancelled))))
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        drop(self.leave());
    }
}

impl StoredRequests {
    pub(super) fn join(
        &self,
        topic: StoredTopic,
        join: bus::Join,
    ) -> Result<Pending<StoredOutcome>, Refusal> {
        let settings = join.settings.map(convert::group_settings).transpose()?;
        let charge = self.account.charge_reader()?;
        if join.group.is_empty() {
            let settings = settings.unwrap_or_default();
            if settings.queue.is_some() {
                return Err(Refusal::Invalid("a work queue needs a group".into()));
            }
            let mut reader = convert::reader(
                &topic,
                (&join.from, join.all_partitions),
                settings.start,
                join.partition,
            )?
            .select(RecordSelection {
                key: join.key,
                until: None,
            });
            let stored = &self.services.stored;
            let is_resumed = !join.from.is_empty() || settings.start != Start::Earliest;
            let watch = join.watch.then(|| stored.watch(&topic, is_resumed));
            let found = reader.read(stored, Limits::NOTHING, Duration::ZERO);
            return Ok(Box::pin(async move {
                // "Latest" means as of the answer. An offset stays, so that a gap before it is told.
                for (Cursor { start, .. }, (_, offset)) in
                    reader.from.iter_mut().zip(found.await?.next)
                {
                    if !matches!(start, Start::Offset(_)) {
                        *start = Start::Offset(offset);
                    }
                }
                reader.watch = OptionFuture::from(watch).await.transpose()?;
                let id = uuid::Uuid::new_v4().simple().to_string().into();
                let consumer = Consumer::new(id, topic, ReadFrom::Alone(reader), charge);
                let settings = convert::wire_settings(&settings);
                Ok(StoredOutcome::Joined(consumer, Some(settings)))
            }));
        }
        if join.watch || join.key.is_some() {
            return Err(Refusal::Invalid(
                "a watch or a reader of one key reads on its own, without a group".into(),
            ));
        }
        if !join.from.is_empty() || join.partition.is_some() {
            let why =
                "a group gives its members their partitions and offsets; a Join names neither";
            return Err(Refusal::Invalid(why.into()));
        }
        let (groups, group) = (self.services.groups.clone(), group_name(&join.group)?);
        let presence = (Presence::Connection, Role::Shared);
        let joined = groups.join(&self.principal, &topic, group, settings, presence);
        Ok(Box::pin(joined.map_ok(|joined| {
            let source = ReadFrom::Member(Some(groups));
            let consumer = Consumer::new(joined.consumer, topic, source, charge);
            StoredOutcome::Joined(consumer, Some(convert::wire_settings(&joined.settings)))
        })))
    }

    /// Where those read that have no group.
    pub fn places(&self) -> Vec<(StoredTopic, u32, u64)> {
        let places = self.consumers.values().flat_map(|consumer| {
            let cursors = match &consumer.source {
                ReadFrom::Alone(reader) => &reader.from[..],
                ReadFrom::Member(_) => &[],
            };
            cursors
                .iter()
                .filter_map(|it| Some((consumer.topic.clone(), it.partition, it.offset()?)))
        });
        places.collect()
    }

    pub(super) fn adopt(&mut self, consumer: Consumer) -> ConsumerId {
        let id = consumer.id.clone();
        self.consumers.insert(id.clone(), consumer);
        self.read(&id);
        id
    }

    /// Answers whether there is such a consumer.
    pub(super) fn credit(&mut self, credit: &bus::Credit) -> bool {
        let Some(consumer) = self.consumers.get_mut(&*credit.consumer) else {
            return false;
        };
        consumer.records = consumer.records.saturating_add(credit.records.into());
        consumer.bytes = consumer.bytes.saturating_add(credit.bytes.into());
        if consumer.awaits_credit && consumer.has_credit() {
            self.read(&credit.consumer);
        }
        true
    }

    /// The id of a consumer that may be in a group. The group knows whether it is.
    pub(super) fn member(&self, id: &str) -> Result<ConsumerId, Refusal> {
        match self.consumers.get(id).map(|consumer| &consumer.source) {
            Some(ReadFrom::Alone(_)) => Err(Refusal::Invalid(
                "this consumer reads on its own, and only a group keeps a position".into(),
            )),
            _ => consumer_of(&self.principal, id),
        }
    }

    /// Ends a consumer, with the answer of its group if it has one.
    pub(super) fn leave(&mut self, id: &str) -> Option<Pending<()>> {
        self.consumers.swap_remove(id)?.leave()
    }

    fn read(&mut self, id: &str) {
        let Some(consumer) = self.consumers.get_mut(id) else {
            return;
        };
        let (limits, wait) = if consumer.has_credit() {
            let limits = Limits {
                records: consumer.records.min(MAX_PAGE_RECORDS) as usize,
                bytes: consumer.bytes.min(self.account.page_bytes() as i64) as usize,
            };
            (limits, POLL_WAIT)
        } else {
            (Limits::NOTHING, Duration::ZERO)
        };
        let (services, topic) = (&self.services, &consumer.topic);
        let read = match &consumer.source {
            ReadFrom::Member(_) => services.groups.poll(topic, &consumer.id, limits, wait),
            ReadFrom::Alone(reader) => reader.read(&services.stored, limits, wait),
        };
        consumer.awaits_credit = false;
        self.events
            .push(consumer.begin(read.map(ReadEvent::Read).boxed()));
    }

    pub(super) fn hear(&mut self, id: ConsumerId, news: ReadEvent, out: &mut BytesMut) {
        let Some(consumer) = self.consumers.get_mut(&id) else {
            return;
        };
        let pause = match news {
            ReadEvent::Cancelled => return,
            ReadEvent::PauseOver => return self.read(&id),
            ReadEvent::Read(Ok(mut reading)) => {
                let mut has_more = consumer.take_in(&reading);
                let has_credit = consumer.has_credit();
                consumer.awaits_credit = !has_credit;
                while has_more {
                    self.put_page(0, &id, &mut reading, out);
                    has_more = !reading.deliveries.is_empty();
                }
                if has_credit {
                    return self.read(&id);
                }
                CHECK_INTERVAL
            }
            ReadEvent::Read(Err(
                Refusal::Unavailable(_)
                | Refusal::Deposed
                | Refusal::Unconfirmed
                | Refusal::Disk(_)
                | Refusal::ShuttingDown,
            )) => RETRY_PAUSE,
            ReadEvent::Read(Err(refusal)) => {
                self.consumers.swap_remove(&id);
                let answer = Some(Answer::Page(bus::Page {
                    consumer: id.to_string(),
                    ended: Some(responses::error_of(&refusal)),
                    ..Default::default()
                }));
                return responses::put(0, Payload::Stored(bus::StoredResponse { answer }), out);
            }
        };
        let pause = tokio::time::sleep(pause).map(|()| ReadEvent::PauseOver);
        if let Some(consumer) = self.consumers.get_mut(&id) {
            self.events.push(consumer.begin(pause.boxed()));
        }
    }
}
