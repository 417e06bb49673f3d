//! Reads a persistent session's queue for its client.
//!
//! A packet id is stored before its PUBLISH is sent, and a PUBREC before its PUBREL, so that the
//! next broker repeats exactly what the client may have seen.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use tracing::warn;
use trefoil_adapter::model::wildcards::matches;
use trefoil_adapter::model::{
    MISSED_HEADER, Principal, Refusal, StoredTopic, TOPIC_HEADER, TopicId,
};
use trefoil_adapter::stored::{Pending, Stored};
use trefoil_adapter::{Cursor, headers};
use trefoil_log::{Limits, Message, Page};

use super::super::filter::is_shared;
use super::super::marks::{Marks, now_ms, origin_of};
use super::super::repeats::Seen;
use super::saver::RowSaver;
use super::wire::{self, Flight, Row};
use super::{Ack, Event, LAST_QUEUED_ID, Publication, Queued};

const MAX_FLIGHTS: usize = 512;
const PAGE: Limits = Limits {
    records: 512,
    bytes: 256 * 1024,
};
const READ_WAIT: Duration = Duration::from_secs(60);
/// The queue is trimmed once the client is done with so many messages.
const TRIM_MESSAGES: u64 = 256;
/// So many finished messages stay in the queue, from which the next connection learns their identities.
const LOOKBACK_MESSAGES: u64 = 1024;

pub struct QueueReader {
    stored: Arc<Stored>,
    saver: Arc<RowSaver>,
    queue: StoredTopic,
    principal: Principal,
    client_id: Arc<str>,
    /// What lies before this came while the client was away.
    backlog_end: u64,
    cursor: Cursor,
    reading: Option<Pending<Page>>,
    unsent: VecDeque<(u64, wire::Publication)>,
    /// What may be sent once its save is done, with the offset below which all is then finished.
    staged: VecDeque<(Pending<()>, Event, u64)>,
    releases: Vec<u16>,
    has_acks: bool,
    /// Flights of an earlier connection that this one has not repeated yet.
    owed: Vec<u32>,
    sendable: VecDeque<Queued>,
    /// Flights that are staged or sendable.
    held: usize,
    last_packet_id: u32,
    trimmed: u64,
    missed: u64,
    seen: Seen,
}

/// The offset before which the session needs nothing more.
pub fn finished(row: &Row) -> u64 {
    let unreceived = row.flights.iter().find(|flight| !flight.is_received);
    let delivered = unreceived.map_or(row.next, |flight| flight.offset);
    let lookback = delivered.saturating_sub(LOOKBACK_MESSAGES);
    match row.last_identified {
        Some(offset) if offset >= lookback => lookback,
        _ => delivered,
    }
}

pub fn is_queued(subscription: &wire::Subscription) -> bool {
    subscription.qos > 0 && !is_shared(&subscription.filter)
}

impl QueueReader {
    pub fn new(
        stored: Arc<Stored>,
        saver: Arc<RowSaver>,
        queue: StoredTopic,
        (principal, client_id): (Principal, Arc<str>),
        backlog_end: u64,
    ) -> Self {
        let row = saver.row().clone();
        let ids = |is_received: bool| {
            let some = (row.flights.iter()).filter(move |it| it.is_received == is_received);
            some.map(|flight| flight.packet_id)
        };
        Self {
            stored,
            saver,
            queue,
            principal,
            client_id,
            backlog_end,
            cursor: Cursor::at((0, finished(&row))),
            reading: None,
            unsent: VecDeque::new(),
            staged: VecDeque::new(),
            releases: ids(true).map(|id| id as u16).collect(),
            has_acks: false,
            owed: ids(false).collect(),
            sendable: VecDeque::new(),
            held: 0,
            last_packet_id: row.flights.last().map_or(0, |flight| flight.packet_id),
            trimmed: finished(&row),
            missed: 0,
            seen: Seen::default(),
        }
    }

    /// How many messages this connection has been given and not finished with.
    pub fn in_flight(&self) -> usize {
        (self.saver.row().flights.len()).saturating_sub(self.owed.len() + self.held)
    }

    pub fn acknowledge(&mut self, packet_id: u16, ack: Ack) {
        let (flights, id) = (&mut self.saver.row().flights, u32::from(packet_id));
        let at = flights.iter().position(|flight| flight.packet_id == id);
        self.owed.retain(|&owed| owed != id);
        match (ack, at) {
            (Ack::Done, Some(at)) => {
                flights.remove(at);
                self.has_acks = true;
            }
            (Ack::Done, None) => {}
            (Ack::Received, at) => {
                if let Some(flight) = at.and_then(|at| flights.get_mut(at)) {
                    flight.is_received = true;
                }
                if !self.releases.contains(&packet_id) {
                    self.releases.push(packet_id);
                }
            }
        }
    }

    /// Starts to store the acknowledgements so far.
    pub fn flush(&mut self) {
        if !self.releases.is_empty() && self.staged.len() < MAX_FLIGHTS {
            let releases = std::mem::take(&mut self.releases);
            self.stage(Event::Release(releases));
        } else if self.has_acks {
            self.saver.touch();
        }
        self.has_acks = false;
    }

    pub fn poll(&mut self, cx: &mut Context, room: usize) -> Poll<Result<Event, Refusal>> {
        loop {
            while let Some((saving, ..)) = self.staged.front_mut()
                && saving.poll_unpin(cx)?.is_ready()
                && let Some((_, event, finished)) = self.staged.pop_front()
            {
                if finished >= self.trimmed + TRIM_MESSAGES {
                    self.trimmed = finished;
                    drop(self.stored.trim(&self.queue, 0, finished));
                }
                match event {
                    Event::Publish(all) => self.sendable.extend(all),
                    event => return Poll::Ready(Ok(event)),
                }
            }
            let (mut left, mut all) = (room, Vec::new());
            while let Some(next) = self.sendable.pop_front_if(|it| it.qos == 0 || left > 0) {
                left -= usize::from(next.qos > 0);
                all.push(next);
            }
            if !all.is_empty() {
                self.held -= room - left;
                return Poll::Ready(Ok(Event::Publish(all)));
            }
            if !self.staged.is_empty() || !self.sendable.is_empty() {
                return Poll::Pending;
            }
            if self.unsent.is_empty() {
                ready!(self.poll_read(cx))?;
            } else if !self.deal(room) {
                return Poll::Pending;
            }
        }
    }

    fn stage(&mut self, event: Event) {
        let finished = finished(&self.saver.row());
        (self.staged).push_back((self.saver.save(), event, finished));
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<Result<(), Refusal>> {
        let read = || self.stored.read(&self.queue, self.cursor, PAGE, READ_WAIT);
        let page = ready!(self.reading.get_or_insert_with(read).poll_unpin(cx));
        self.reading = None;
        let mut page = page?;
        if let Some(gap) = self.cursor.advance(&mut page) {
            self.note_loss(gap.earliest);
        }
        for batch in &page.batches {
            let publication = |message| publication_of(batch.records.bytes(), message);
            (self.unsent).extend((batch.offset..).zip(batch.records.iter().map(publication)));
        }
        Poll::Ready(Ok(()))
    }

    /// The queue's bound has removed what lay before `first`.
    fn note_loss(&mut self, first: u64) {
        let mut row = self.saver.row();
        let is_lost = |it: &mut Flight| it.offset < first && self.owed.contains(&it.packet_id);
        let lost: Vec<_> = row.flights.extract_if(.., is_lost).collect();
        (self.owed).retain(|&id| lost.iter().all(|flight| flight.packet_id != id));
        let count = lost.len() as u64 + first.saturating_sub(row.next);
        row.next = row.next.max(first);
        self.missed += count;
        if count > 0 {
            let client = &self.client_id;
            warn!("the full queue of MQTT client {client:?} has dropped {count} messages");
        }
    }

    /// Stages as many unsent messages as there is room for, and says whether any was dealt with.
    fn deal(&mut self, mut room: usize) -> bool {
        let (saver, before) = (self.saver.clone(), self.unsent.len());
        let (mut row, mut all) = (saver.row(), Vec::new());
        let (me, now) = (origin_of(&self.client_id), now_ms());
        while let Some((offset, publication)) = self.unsent.pop_front() {
            let marks = publication.marks();
            let (mut qos, retain, subscription_ids) = terms(&row, &publication.topic, &marks, me);
            let is_repeat = offset < row.next;
            let mut packet_id = 0;
            let identity = (marks.identity).filter(|_| qos == Some(2) && !marks.expired(now));
            if is_repeat {
                let is_owed = |it: &&Flight| it.offset == offset && !it.is_received;
                let flight = row.flights.iter().find(is_owed);
                packet_id = flight.map_or(0, |flight| flight.packet_id);
                qos = flight.map(|flight| flight.qos as u8);
                if qos.is_some() && !self.may_read(&publication.topic) {
                    row.flights.retain(|flight| flight.packet_id != packet_id);
                    self.owed.retain(|&owed| owed != packet_id);
                    qos = None;
                }
            } else if marks.expired(now)
                || (qos == Some(0) && offset < self.backlog_end)
                || identity.is_some_and(|it| self.seen.has(&publication.topic, &it))
            {
                qos = None;
            }
            if let Some(qos @ 1..) = qos {
                if room == 0 || (!is_repeat && row.flights.len() >= MAX_FLIGHTS) {
                    self.unsent.push_front((offset, publication));
                    break;
                }
                room -= 1;
                self.held += 1;
                self.owed.retain(|&owed| owed != packet_id);
                if !is_repeat {
                    packet_id = self.free_packet_id(&row);
                    row.flights.push(Flight {
                        offset,
                        packet_id,
                        qos: qos.into(),
                        is_received: false,
                    });
                }
            }
            row.next = row.next.max(offset + 1);
            if let Some(identity) = identity {
                self.seen.note(&publication.topic, identity);
                row.last_identified = row.last_identified.max(Some(offset));
            }
            // The count must not go with a message that is skipped.
            if qos.is_none() && !is_repeat {
                let count = headers::find(&publication.headers, MISSED_HEADER);
                let count = count.and_then(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
                self.missed = self.missed.saturating_add(count.unwrap_or(0));
            }
            if let Some(qos) = qos
                && let Ok(publication) = Publication::try_from(self.with_missed(publication))
            {
                all.push(Queued {
                    publication,
                    qos,
                    packet_id: packet_id as u16,
                    dup: is_repeat,
                    retain,
                    subscription_ids,
                });
            }
        }
        drop(row);
        let has_dealt = self.unsent.len() < before;
        if has_dealt {
            self.stage(Event::Publish(all));
        }
        has_dealt
    }

    fn may_read(&self, topic: &str) -> bool {
        TopicId::plain(topic.as_bytes()).is_ok_and(|id| self.principal.may_read(&id).is_ok())
    }

    fn with_missed(&mut self, mut publication: wire::Publication) -> wire::Publication {
        if self.missed > 0 {
            let count = std::mem::take(&mut self.missed).to_string();
            let mut all = BytesMut::from(&publication.headers[..]);
            headers::put(MISSED_HEADER, count.as_bytes(), &mut all);
            publication.headers = all.freeze();
        }
        publication
    }

    fn free_packet_id(&mut self, row: &Row) -> u32 {
        loop {
            self.last_packet_id = self.last_packet_id % u32::from(LAST_QUEUED_ID) + 1;
            if (row.flights.iter()).all(|flight| flight.packet_id != self.last_packet_id) {
                return self.last_packet_id;
            }
        }
    }
}

/// The QoS, retain flag and identifiers that the subscriptions give a message. No QoS: none takes it.
fn terms(row: &Row, topic: &str, marks: &Marks, me: u64) -> (Option<u8>, bool, Vec<NonZeroU32>) {
    let (mut qos, mut retain, mut ids) = (None, false, Vec::new());
    let matching = (row.subscriptions.iter()).filter(|it| matches(&it.filter, topic));
    for it in matching.filter(|it| !(it.no_local && marks.origin == Some(me))) {
        if !is_shared(&it.filter) {
            qos = qos.max(Some(marks.qos.min(it.qos as u8)));
            retain |= marks.retain && it.retain_as_published;
            ids.extend(NonZeroU32::new(it.id));
        }
    }
    (qos, retain, ids)
}

/// A bound copy as it was published: without the header that names its topic.
fn publication_of(source: &Bytes, message: Message) -> wire::Publication {
    let (mut topic, mut rest) = (String::new(), BytesMut::new());
    for (name, value) in headers::iter(message.headers) {
        match name {
            TOPIC_HEADER => topic = String::from_utf8_lossy(value).into_owned(),
            _ => headers::put(name, value, &mut rest),
        }
    }
    wire::Publication {
        topic,
        headers: rest.freeze(),
        payload: source.slice_ref(message.data),
    }
}
