//! The queue of events from the connection to the program, bounded by bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::{sync::mpsc, time::Instant};
use trefoil_proto::{data::Delivery, frame};

use crate::outbox::ShutOnDrop;
use crate::{Event, Message, Notice, NoticeKind, Topic};

/// How far past its limit the queue grows to reach an awaited answer. This is more than a broker
/// and the sockets hold for one connection.
const OVERDRAFT_BYTES: usize = 32 << 20;
/// How long the program may take nothing from an overdrawn queue before messages are skipped.
const STALL: Duration = Duration::from_secs(2);
/// What an entry is charged beyond its frames.
const ENTRY_BYTES: usize = 256;

enum QueuedEvent {
    /// Whole frames, each of which parses as a delivery.
    Deliveries(Bytes),
    /// Boxed, since every client has room for dozens of entries from its start.
    Event(Box<Event>),
}

/// Everything that the broker pushes, in order.
///
/// When the program falls behind, the client stops reading and the broker makes publishers wait.
/// While a call awaits its answer the client reads on, up to 32 MiB further. If that is not enough
/// and the program takes no event for 2 s, messages are skipped and a [`NoticeKind::Missed`] gives
/// their number. A program that wants no events drops this.
#[derive(derive_more::Debug)]
#[debug("Events {{ .. }}")]
pub struct Events {
    entries: mpsc::UnboundedReceiver<(QueuedEvent, usize)>,
    queued_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
    batch: Bytes,
    position: usize,
    outbox: Arc<ShutOnDrop>,
}

impl Events {
    /// The next event, or `None` once the connection has ended for good. Safe to cancel.
    #[inline]
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(message) = self.next_in_batch() {
                return Some(Event::Message(message));
            }
            self.release_batch();
            let entry = self.entries.recv().await?;
            if let Some(event) = self.open(entry) {
                return Some(event);
            }
        }
    }

    /// The next event, if one is waiting.
    #[inline]
    pub fn try_next(&mut self) -> Option<Event> {
        loop {
            if let Some(message) = self.next_in_batch() {
                return Some(Event::Message(message));
            }
            self.release_batch();
            let entry = self.entries.try_recv().ok()?;
            if let Some(event) = self.open(entry) {
                return Some(event);
            }
        }
    }

    #[inline]
    fn next_in_batch(&mut self) -> Option<Message> {
        let body = frame::peek(&self.batch[self.position..], usize::MAX).ok()??;
        self.position += frame::PREFIX_BYTES + body.len();
        Some(Message::view(&self.batch, &Delivery::parse(body)?))
    }

    /// A finished batch would keep its whole read buffer for as long as nothing else comes.
    fn release_batch(&mut self) {
        (self.batch, self.position) = (Bytes::new(), 0);
    }

    fn open(&mut self, (entry, bytes): (QueuedEvent, usize)) -> Option<Event> {
        if self.queued_bytes.fetch_sub(bytes, Relaxed) >= self.limit_bytes {
            self.outbox.0.wake();
        }
        match entry {
            QueuedEvent::Event(event) => Some(*event),
            QueuedEvent::Deliveries(batch) => {
                (self.batch, self.position) = (batch, 0);
                None
            }
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.entries.close();
        self.outbox.0.wake();
    }
}

/// The connection's end of the queue.
pub(crate) struct EventSink {
    entries: mpsc::UnboundedSender<(QueuedEvent, usize)>,
    queued_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
    /// Since when the overdrawn queue has not shrunk, and its size then.
    stuck: Option<(Instant, usize)>,
    skipping: bool,
    skipped: BTreeMap<String, Notice>,
}

pub(crate) fn queue(limit_bytes: usize, outbox: Arc<ShutOnDrop>) -> (EventSink, Events) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let sink = EventSink {
        entries: sender,
        queued_bytes: queued_bytes.clone(),
        limit_bytes,
        stuck: None,
        skipping: false,
        skipped: BTreeMap::new(),
    };
    let events = Events {
        entries: receiver,
        queued_bytes,
        limit_bytes,
        batch: Bytes::new(),
        position: 0,
        outbox,
    };
    (sink, events)
}

impl EventSink {
    /// Whether to read more from the broker. `awaited` says whether the program awaits an answer.
    pub fn wants_more(&mut self, now: Instant, awaited: impl FnOnce() -> bool) -> bool {
        let queued = self.queued_bytes.load(Relaxed);
        if self.stuck.is_some_and(|(_, size)| queued < size) {
            (self.stuck, self.skipping) = (None, false);
            self.report_skipped();
        }
        if queued < self.limit_bytes || self.is_ignored() {
            return true;
        }
        if !awaited() {
            return false;
        }
        if queued < self.limit_bytes.saturating_add(OVERDRAFT_BYTES) {
            return true;
        }
        let (since, _) = *self.stuck.get_or_insert((now, queued));
        self.skipping = now >= since + STALL;
        self.skipping
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Whether the program has dropped its end.
    pub fn is_ignored(&self) -> bool {
        self.entries.is_closed()
    }

    /// When [`Self::wants_more`] may change its mind with no act of the program.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let (since, _) = self.stuck?;
        Some(since + STALL).filter(|due| *due > now)
    }

    /// Hands over whole frames, each of which parses as a delivery.
    pub fn deliveries(&mut self, frames: Bytes) {
        if self.skipping {
            for delivery in frame::bodies(&frames).filter_map(Delivery::parse) {
                self.skip(&Message::view(&frames, &delivery));
            }
        } else if !frames.is_empty() {
            let bytes = frames.len();
            self.send(QueuedEvent::Deliveries(frames), bytes);
        }
    }

    /// Hands over one message that took `bytes` on the wire.
    pub fn message(&mut self, message: Message, bytes: usize) {
        if self.skipping {
            self.skip(&message);
        } else {
            self.send(QueuedEvent::Event(Event::Message(message).into()), bytes);
        }
    }

    pub fn event(&mut self, event: Event) {
        self.report_skipped();
        self.send(QueuedEvent::Event(event.into()), 0);
    }

    fn skip(&mut self, message: &Message) {
        if let Some(notice) = self.skipped.get_mut(message.topic_id()) {
            notice.missed += 1;
            return;
        }
        let topic = Topic {
            id: message.topic_id().to_owned(),
            name: message.topic_name().to_owned(),
            ..Topic::default()
        };
        let mut notice = Notice::new(NoticeKind::Missed, topic);
        notice.missed = 1;
        self.skipped.insert(notice.topic.id.clone(), notice);
    }

    pub fn report_skipped(&mut self) {
        while let Some((_, notice)) = self.skipped.pop_first() {
            self.send(QueuedEvent::Event(Event::Notice(notice).into()), 0);
        }
    }

    fn send(&self, entry: QueuedEvent, bytes: usize) {
        let bytes = bytes + ENTRY_BYTES;
        self.queued_bytes.fetch_add(bytes, Relaxed);
        if self.entries.send((entry, bytes)).is_err() {
            self.queued_bytes.fetch_sub(bytes, Relaxed);
        }
    }
}
