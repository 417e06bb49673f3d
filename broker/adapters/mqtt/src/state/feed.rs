//! Reads a persistent session's mailbox for its client.
//!
//! A packet id is stored before its PUBLISH is sent, and a PUBREC before its PUBREL, so that the
//! next broker repeats what the client may have seen. A dense stream has its ids
//! [reserved](super::reservation) ahead.

use std::collections::VecDeque;
use std::mem::{replace, take};
use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Sleep, sleep};
use trefoil_adapter::mailboxes::{FIRST_NUMBER, Item, Mail, MailboxReader, Mailboxes};
use trefoil_adapter::model::{Patterns, Principal, Refusal, TopicId};
use trefoil_adapter::stored::{Pending, ready};

use super::super::filter::id_of;
use super::super::marks::{Marks, now_ms};
use super::super::repeats::SeenMessages;
use super::flights::Flights;
use super::reservation::Reservation;
use super::saver::RowSaver;
use super::survey::former_queue;
use super::wire::{self, Flight, LOOKBACK_MESSAGES};
use super::{Ack, Flow, Queued, SessionEvent};

const MAX_FLIGHTS: usize = 512;
/// So many events wait for their saves before no more messages are dealt.
const MAX_STAGED: usize = 2;
/// Messages that leave nothing in flight are not worth a save until they come to this.
const UNSAVED_BYTES: usize = 256 * 1024;
/// What nothing waits for, such as an acknowledgement, is saved after this long.
const SAVE_DELAY: Duration = Duration::from_millis(10);

pub struct Feed {
    saver: Arc<RowSaver>,
    principal: Principal,
    /// What marks the client's own messages.
    origin: u64,
    /// None while no subscription has needed it.
    reader: Option<MailboxReader>,
    subscriptions: Patterns<wire::Subscription>,
    /// What lies before this came while the client was away.
    backlog_end: u64,
    next: u64,
    unsent: VecDeque<Item>,
    flights: Flights,
    /// What may be sent once its save is done.
    staged: VecDeque<(Pending<()>, SessionEvent)>,
    releases: Vec<u16>,
    /// Acknowledgements that the row lacks.
    has_acks: bool,
    /// Those that it has, and that no save has taken yet.
    has_unsaved_acks: bool,
    reservation: Reservation,
    /// Runs until the next save that nothing waits for.
    save_timer: Option<Pin<Box<Sleep>>>,
    unsaved_bytes: usize,
    missed: u64,
    told: u64,
    seen: SeenMessages,
    /// How many messages it has had, and the latest with an identity: each one's count and number.
    count: u64,
    identified: VecDeque<(u64, u64)>,
}

/// What the subscriptions give a message.
#[derive(Default)]
struct DeliveryOptions {
    /// None if none takes it.
    qos: Option<u8>,
    retain: bool,
    ids: Vec<NonZeroU32>,
}

impl Feed {
    pub fn new(saver: Arc<RowSaver>, principal: Principal, origin: u64) -> Self {
        let row = saver.row().clone();
        let (flights, progress) = (Flights::restore(&row), row.progress());
        Self {
            saver,
            principal,
            origin,
            reader: None,
            subscriptions: Patterns::default(),
            backlog_end: 0,
            next: row.next,
            unsent: VecDeque::new(),
            releases: flights.received(),
            flights,
            staged: VecDeque::new(),
            has_acks: false,
            has_unsaved_acks: false,
            reservation: Reservation::restore(row.reserved),
            save_timer: None,
            unsaved_bytes: 0,
            missed: row.missed(),
            told: row.told(),
            seen: SeenMessages::default(),
            count: 0,
            identified: (progress.from < progress.unread)
                .then_some((0, progress.from))
                .into_iter()
                .collect(),
        }
    }

    pub fn has_mailbox(&self) -> bool {
        self.reader.is_some()
    }

    /// Opens the mailbox, unless it is open. `end` is where it ended when the client came.
    pub fn open(&mut self, mailboxes: &Arc<Mailboxes>, end: u64) {
        if self.reader.is_none() {
            let row = self.saver.row();
            let reader = self.reader.insert(mailboxes.reader(row.progress(), end));
            if row.progress().from < FIRST_NUMBER {
                reader.subscribe(former_queue(row.lease.queue).to_name(), 0, true);
            }
            self.backlog_end = end;
            self.reservation.note_end(end);
        }
    }

    pub fn subscribe(&mut self, subscription: wire::Subscription) {
        if let (Some(reader), Some(since)) = (&self.reader, subscription.since) {
            let (filter, is_kept) = (
                Arc::<str>::from(String::from_utf8_lossy(&id_of(
                    subscription.filter.as_bytes(),
                ))),
                subscription.is_kept(),
            );
            self.subscriptions
                .edit(&filter, |list| *list = vec![subscription]);
            reader.subscribe(
                filter,
                if is_kept {
                    since
                } else {
                    since.max(self.backlog_end)
                },
                is_kept,
            );
        }
    }

    pub fn unsubscribe(&mut self, filter: &str) {
        if let Some(reader) = &self.reader {
            let pattern = String::from_utf8_lossy(&id_of(filter.as_bytes())).into_owned();
            self.subscriptions.edit(&pattern, Vec::clear);
            reader.unsubscribe(&pattern);
        }
    }

    /// How many messages this connection has been dealt and not finished with.
    pub fn queued(&self) -> usize {
        self.unsent.len() + self.reader.as_ref().map_or(0, MailboxReader::backlog)
    }

    pub fn in_flight(&self) -> usize {
        self.flights.sent()
    }

    pub fn has_flight(&self, packet_id: u16) -> bool {
        self.flights.has(packet_id)
    }

    pub fn acknowledge(&mut self, packet_id: u16, ack: Ack) {
        match ack {
            Ack::Done => self.has_acks |= self.flights.finish(packet_id),
            Ack::Received => {
                self.flights.receive(packet_id);
                if !self.releases.contains(&packet_id) {
                    self.releases.push(packet_id);
                }
            }
        }
    }

    /// Sends a share's messages in their turn. The next connection releases their ids at QoS 2,
    /// since a client that still held one would drop the next message with it.
    pub fn pass(&mut self, all: Vec<Queued>) {
        let before = self.flights.count();
        for it in all.iter().filter(|it| it.qos == 2) {
            self.flights.add(Flight {
                packet_id: it.packet_id.into(),
                qos: 2,
                is_received: true,
                ..Flight::default()
            });
        }
        self.stage(SessionEvent::Publish(all), self.flights.count() > before);
    }

    /// Brings the row up to date, for the connection's last save.
    pub fn close(&mut self) {
        self.reservation.give_back();
        self.write_row();
    }

    /// Completes once every acknowledgement so far is stored.
    pub fn save_acks(&mut self) -> Pending<()> {
        let mut version = self.saver.row().lease.version;
        if self.has_acks || self.has_unsaved_acks || self.saver.stored() < version {
            version = self.save();
        }
        self.saver.until_saved(version)
    }

    /// Starts a save, and answers with its version.
    fn save(&mut self) -> u64 {
        self.write_row();
        self.has_unsaved_acks = false;
        let version = self.saver.touch();
        self.reservation.note_saving(version);
        version
    }

    fn write_row(&mut self) {
        let mut row = self.saver.row();
        row.reserved = self.reservation.row(self.flights.last_id());
        (row.next, row.flights) = (self.next, self.flights.runs());
        (row.last_identified, row.first_identified) =
            (None, self.identified.front().map(|(_, number)| *number));
        [row.told, row.missed] = [self.told, self.missed].map(|it| Some(it).filter(|it| *it > 0));
        (self.has_acks, self.unsaved_bytes) = (false, 0);
    }

    pub fn poll(&mut self, cx: &mut Context, flow: Flow) -> Poll<Result<SessionEvent, Refusal>> {
        if !self.releases.is_empty() && self.staged.len() < MAX_FLIGHTS {
            let releases = take(&mut self.releases);
            self.stage(SessionEvent::Release(releases), true);
        }
        let polled = self.poll_staged(cx, flow);
        self.has_unsaved_acks |= self.has_acks;
        let is_due = self.save_timer.take_if(|it| it.poll_unpin(cx).is_ready());
        if (is_due.is_some() && (self.reservation.review() || self.has_unsaved_acks))
            || self.reservation.runs_low()
            || self.unsaved_bytes >= UNSAVED_BYTES
        {
            self.save();
        }
        if self.save_timer.is_none() && (self.has_unsaved_acks || self.reservation.needs_review()) {
            self.save_timer = Some(Box::pin(sleep(SAVE_DELAY)));
            // It has yet to be polled.
            cx.waker().wake_by_ref();
        }
        if self.has_acks {
            // So that they go along with any other save.
            self.write_row();
        }
        polled
    }

    fn poll_staged(&mut self, cx: &mut Context, flow: Flow) -> Poll<Result<SessionEvent, Refusal>> {
        let sent = self.flights.sent();
        loop {
            if flow != Flow::Stopped
                && let Some((saving, _)) = self.staged.front_mut()
                && saving.poll_unpin(cx)?.is_ready()
                && let Some((_, event)) = self.staged.pop_front()
            {
                return Poll::Ready(Ok(event));
            }
            let (Flow::Open(room), Some(reader), ..MAX_STAGED) =
                (flow, &mut self.reader, self.staged.len())
            else {
                return Poll::Pending;
            };
            if self.unsent.is_empty() {
                ready!(reader.poll_items(cx, &mut self.unsent))?;
            } else if !self.deal((room + sent).saturating_sub(self.flights.sent())) {
                return Poll::Pending;
            }
        }
    }

    fn stage(&mut self, event: SessionEvent, needs_save: bool) {
        let saving = needs_save
            .then(|| self.save())
            .map(|it| self.saver.until_saved(it));
        self.staged
            .push_back((saving.unwrap_or_else(|| ready(Ok(()))), event));
    }

    /// Stages as many unsent messages as there is room for, and says whether any was dealt with.
    fn deal(&mut self, room: usize) -> bool {
        let (before, now) = (
            (self.unsent.len(), self.flights.sent(), self.missed),
            now_ms(),
        );
        let (mut all, mut last_id) = (
            Vec::with_capacity(self.unsent.len().min(room)),
            self.flights.last_id(),
        );
        while let Some(item) = self.unsent.pop_front() {
            match item {
                Item::Dropped(told, count) => {
                    (self.told, self.missed) = (told, self.missed.saturating_add(count))
                }
                Item::Missed(number, count) if number >= self.next => {
                    (self.next, self.missed) = (number + 1, self.missed.saturating_add(count))
                }
                Item::Missed(..) => {}
                Item::Mail(number, mail) => {
                    let has_room = self.flights.sent() < before.1 + room;
                    if let Err(mail) = self.deal_one((number, mail), has_room, now, &mut all) {
                        self.unsent.push_front(Item::Mail(number, mail));
                        break;
                    }
                }
            }
        }
        let is_covered = self.reservation.covers_all(self.saver.stored());
        let is_reserved = |it: &Queued| {
            let follows = it.qos == 0 || it.packet_id == replace(&mut last_id, it.packet_id) + 1;
            it.missed == 0 && (it.qos == 0 || (it.qos == 1 && is_covered && follows))
        };
        let needs_save = self.missed != before.2 || !all.iter().all(is_reserved);
        if needs_save || !all.is_empty() || !self.releases.is_empty() {
            self.stage(SessionEvent::Publish(all), needs_save);
        }
        self.unsent.len() < before.0
    }

    /// Gives the message back if it has to wait.
    fn deal_one(
        &mut self,
        (number, mail): (u64, Mail),
        has_room: bool,
        now_ms: u64,
        all: &mut Vec<Queued>,
    ) -> Result<(), Mail> {
        let (topic, message) = mail.open();
        let (topic, marks) = (
            str::from_utf8(topic).unwrap_or_default(),
            Marks::of(&message),
        );
        let DeliveryOptions {
            mut qos,
            retain,
            ids,
        } = self.terms(number, topic, &marks);
        let identity = (marks.identity).filter(|_| qos == Some(2) && !marks.expired(now_ms));
        let owed = self.owed_at(number, topic);
        if number < self.next {
            qos = owed.map(|flight| flight.qos as u8);
        } else if marks.expired(now_ms)
            || (qos == Some(0) && number < self.backlog_end)
            || identity.is_some_and(|it| self.seen.has(topic, &it))
        {
            qos = None;
        }
        if qos > Some(0) && !(has_room && (owed.is_some() || self.flights.count() < MAX_FLIGHTS)) {
            return Err(mail);
        }
        self.next = self.next.max(number + 1);
        self.unsaved_bytes += mail.size();
        self.count += 1;
        self.identified
            .pop_front_if(|(count, _)| *count + LOOKBACK_MESSAGES < self.count);
        if let Some(identity) = identity {
            self.seen.note(topic, identity);
            self.identified.push_back((self.count, number));
        }
        let Some(qos) = qos else {
            return Ok(());
        };
        let (mut packet_id, missed) = (
            0,
            owed.map_or_else(|| take(&mut self.missed), |it| it.missed()),
        );
        let mut dup = owed.is_some();
        if let Some(flight) = owed {
            self.flights.note_repeated();
            packet_id = flight.packet_id as u16;
        } else if qos > 0 {
            packet_id = self.flights.free_id();
            dup = self.reservation.deal(number, qos);
            let missed = (missed > 0).then_some(missed);
            self.flights.add(Flight {
                offset: number,
                packet_id: packet_id.into(),
                qos: qos.into(),
                missed,
                ..Flight::default()
            });
        }
        all.push(Queued {
            mail,
            missed,
            qos,
            packet_id,
            dup,
            retain,
            subscription_ids: ids,
        });
        Ok(())
    }

    /// The flight that this message is to repeat. It ends those that cannot be repeated any more:
    /// their messages were dropped or unsubscribed from, or the user may no longer read them.
    fn owed_at(&mut self, number: u64, topic: &str) -> Option<Flight> {
        while let Some(flight) = self.flights.first_owed().filter(|it| it.offset <= number) {
            let may_read = || {
                TopicId::plain(topic.as_bytes())
                    .is_ok_and(|id| self.principal.may_read(&id).is_ok())
            };
            if flight.offset == number && may_read() {
                return Some(flight);
            }
            // A client that still held the id would drop the next message with it.
            self.acknowledge(
                flight.packet_id as u16,
                if flight.qos == 2 {
                    Ack::Received
                } else {
                    Ack::Done
                },
            );
        }
        None
    }

    fn terms(&self, number: u64, topic: &str, marks: &Marks) -> DeliveryOptions {
        let mut terms = DeliveryOptions::default();
        self.subscriptions.matching(topic, |it| {
            if it.since() <= number && !(it.no_local && marks.origin == Some(self.origin)) {
                terms.qos = terms.qos.max(Some(marks.qos.min(it.qos as u8)));
                terms.retain |= marks.retain && it.retain_as_published;
                terms.ids.extend(NonZeroU32::new(it.id));
            }
        });
        terms
    }
}
