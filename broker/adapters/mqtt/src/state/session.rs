//! A connection's hold on its client id and its session, from CONNECT until its will is dealt with.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio::time::timeout;
use trefoil_adapter::model::{Principal, Refusal, StoredTopic};
use trefoil_adapter::stored::{Pending, ready};
use trefoil_adapter::{Cursor, PATIENCE};
use trefoil_log::Start;

use super::super::filter::MqttFilter;
use super::super::repeats::{MessageIdentity, Serial, digest};
use super::super::wire::Publish;
use super::bindings::bind;
use super::feed::{self, QueueReader};
use super::presence::ClientSlot;
use super::saver::RowSaver;
use super::wire::{self, Action, Change, Claim, Row, SessionHead};
use super::{Ack, Event, Opening, Sessions};

/// A clean session needs no majority, so it waits only so long for the end of a stored one.
const DISCARD_WAIT: Duration = Duration::from_secs(2);
const DISCARD_PATIENCE: Duration = Duration::from_secs(300);

/// Dropping it says that the connection has ended.
pub struct Session {
    pub(super) sessions: Arc<Sessions>,
    principal: Principal,
    slot: Arc<ClientSlot>,
    ousted: Fuse<BoxFuture<'static, ()>>,
    wants_will: bool,
    is_present: bool,
    received: BTreeSet<u16>,
    pub(super) kept: Option<Box<Persistent>>,
}

/// What only a persistent session has.
pub(super) struct Persistent {
    pub saver: Arc<RowSaver>,
    pub queue: Arc<OnceLock<StoredTopic>>,
    client_id: Arc<str>,
    backlog_end: u64,
    /// Tells this session from others, also of the same client id.
    nonce: u64,
    connection: u64,
    /// How far the client's QoS 2 messages were answered before this connection, and are by now.
    answered_before: Serial,
    answered: Option<Serial>,
    feed: Option<QueueReader>,
    failure: Fuse<Pending<()>>,
    waker: Option<Waker>,
}

impl Sessions {
    /// Ends the client id's earlier connection, wherever it is, and begins or resumes its session.
    pub fn open(self: &Arc<Self>, opening: Opening) -> Pending<Session> {
        let (slot, taking) = self.slot(Claim::from(&opening), opening.is_assigned);
        let mut session = Session {
            sessions: self.clone(),
            principal: opening.principal.clone(),
            ousted: slot.ousted.clone().cancelled_owned().boxed().fuse(),
            slot,
            wants_will: false,
            is_present: false,
            received: BTreeSet::new(),
            kept: None,
        };
        self.backend.hub.detach(async move {
            taking.await?;
            session.restore(&opening).await?;
            session.wants_will = true;
            Ok(session)
        })
    }
}

impl Session {
    async fn restore(&mut self, opening: &Opening) -> Result<(), Refusal> {
        let sessions = self.sessions.clone();
        let is_transient = opening.expiry_s == 0;
        if is_transient && (opening.is_assigned || sessions.rows.topic().is_none()) {
            return Ok(());
        }
        let lease = SessionHead {
            owner: self.slot.owner,
            version: 0,
            expiry_s: opening.expiry_s,
            ended_ms: None,
            queue: uuid::Uuid::new_v4().as_u64_pair().1,
        };
        let change = Change {
            client_id: opening.client_id.to_string(),
            row: Row {
                lease,
                ..Row::default()
            },
            clean_start: opening.clean_start,
        };
        if is_transient && opening.clean_start {
            let action = Action::Discard(change);
            let discarding = async move {
                sessions
                    .rows
                    .ask(action.into_bytes(), DISCARD_PATIENCE)
                    .await
            };
            let _ = timeout(DISCARD_WAIT, self.sessions.backend.hub.detach(discarding)).await;
            return Ok(());
        }
        // Retried any longer, it could land behind its successor's, and take the session back.
        let asking = sessions
            .rows
            .ask(Action::Open(change).into_bytes(), PATIENCE);
        let row = self.slot.ousted.run_until_cancelled(asking).await;
        let row = row.ok_or(Refusal::Replaced)??;
        if row.is_empty() {
            return Ok(());
        }
        let mut row: Row = wire::decode(row)?;
        // The user's rights may have shrunk. What is queued for no subscription is passed over.
        row.subscriptions.retain(|it| {
            let checked =
                MqttFilter::parse_for(&sessions.backend.stored, &self.principal, &it.filter);
            let warn = |why| tracing::warn!("an MQTT session loses a subscription: {why}");
            checked.map_err(warn).is_ok()
        });
        self.is_present = row.lease.version > 0;
        self.received = row.received.iter().map(|&id| id as u16).collect();
        let (lease, answered) = (row.lease, row.answered);
        let saver = RowSaver::start(&sessions, opening.client_id.to_string(), row);
        let kept = self.kept.insert(Box::new(Persistent {
            failure: saver.failure().fuse(),
            saver,
            queue: Arc::default(),
            client_id: opening.client_id.clone(),
            backlog_end: 0,
            nonce: lease.queue,
            connection: lease.version,
            answered_before: answered.unwrap_or_default(),
            answered,
            feed: None,
            waker: None,
        }));
        let stored = &sessions.backend.stored;
        if let Some(queue) = bind(stored, &kept.saver, self.principal.maker()).await? {
            let (partition, start) = (0, Start::Latest);
            let end = stored.locate(&queue, Cursor { partition, start });
            kept.backlog_end = end.await?.next;
            kept.queue.get_or_init(|| queue);
        }
        Ok(())
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn is_present(&self) -> bool {
        self.is_present
    }

    pub fn is_persistent(&self) -> bool {
        self.kept.is_some()
    }

    /// `room` is how many more messages above QoS 0 the client takes. With `None`, only an end is told.
    pub fn poll_event(&mut self, cx: &mut Context, room: Option<usize>) -> Poll<Event> {
        if self.ousted.poll_unpin(cx).is_ready() || self.slot.ousted.is_cancelled() {
            return Poll::Ready(Event::TakenOver);
        }
        let Some(kept) = &mut self.kept else {
            return Poll::Pending;
        };
        match kept.failure.poll_unpin(cx) {
            Poll::Ready(Err(Refusal::Replaced)) => return Poll::Ready(Event::TakenOver),
            Poll::Ready(Err(refusal)) => return Poll::Ready(Event::Failed(refusal)),
            _ => {}
        }
        let Some(queue) = kept.queue.get() else {
            return Poll::Pending;
        };
        let feed = kept.feed.get_or_insert_with(|| {
            let (stored, saver) = (self.sessions.backend.stored.clone(), kept.saver.clone());
            let client = (self.principal.clone(), kept.client_id.clone());
            QueueReader::new(stored, saver, queue.clone(), client, kept.backlog_end)
        });
        feed.flush();
        kept.waker = Some(cx.waker().clone());
        let event = room.map_or(Poll::Pending, |room| feed.poll(cx, room));
        event.map(|event| event.unwrap_or_else(Event::Failed))
    }

    /// How many queued messages the client has been given and has not finished with.
    pub fn in_flight(&self) -> usize {
        let feed = self.kept.as_ref().and_then(|kept| kept.feed.as_ref());
        feed.map_or(0, QueueReader::in_flight)
    }

    pub fn acknowledge(&mut self, packet_id: u16, ack: Ack) {
        if let Some(kept) = &mut self.kept
            && let Some(feed) = &mut kept.feed
        {
            feed.acknowledge(packet_id, ack);
            kept.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Whether the client's QoS 2 message with this id is published, and not yet released.
    pub fn has_received(&self, packet_id: u16) -> bool {
        self.received.contains(&packet_id)
    }

    pub fn receive(&mut self, packet_id: u16) {
        self.received.insert(packet_id);
    }

    pub fn release(&mut self, packet_id: u16) -> bool {
        self.received.remove(&packet_id)
    }

    /// The identity of this connection's QoS 2 message whose receipt has this number.
    pub fn identify(&self, publish: &Publish, number: u64) -> Option<MessageIdentity> {
        let kept = self.kept.as_ref()?;
        let connection = kept.connection;
        Some(MessageIdentity {
            digest: digest(kept.nonce, publish.packet_id, publish.payload),
            serial: Serial { connection, number },
            answered: publish.is_repeated.then_some(kept.answered_before),
        })
    }

    /// The PUBREC with this number goes out after the next [`Self::sync`], as have all before it.
    pub fn answer(&mut self, number: u64) {
        if let Some(kept) = &mut self.kept {
            let connection = kept.connection;
            kept.answered = Some(Serial { connection, number });
        }
    }

    /// Stores what was received and released, which must come before PUBREC and PUBCOMP.
    pub fn sync(&mut self) -> Pending<()> {
        self.copy_received().map_or(ready(Ok(())), RowSaver::save)
    }

    fn copy_received(&self) -> Option<&RowSaver> {
        let kept = self.kept.as_ref()?;
        let mut row = kept.saver.row();
        row.received = self.received.iter().map(|&id| id.into()).collect();
        row.answered = kept.answered;
        Some(&kept.saver)
    }

    /// The client has sent DISCONNECT, perhaps with another session expiry interval.
    pub fn disconnect(&mut self, keeps_will: bool, expiry_s: Option<u32>) {
        self.wants_will = keeps_will;
        if let (Some(kept), Some(expiry_s)) = (&self.kept, expiry_s) {
            kept.saver.row().lease.expiry_s = expiry_s;
            if let Some(will) = &mut self.slot.claim().will {
                will.delay_s = will.delay_s.min(expiry_s);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let closing = self.copy_received().map(RowSaver::close);
        let trim = self.kept.as_ref().and_then(|kept| {
            let finished = feed::finished(&kept.saver.row());
            Some((kept.queue.get()?.clone(), finished)).filter(|_| finished > 0)
        });
        let (sessions, slot) = (self.sessions.clone(), self.slot.clone());
        let wants_will = self.wants_will;
        if closing.is_none() && slot.claim().will.is_none() {
            return sessions.vacate(&slot);
        }
        // A runtime that is being dropped takes no more tasks.
        if tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        self.sessions.backend.hub.spawn(async move {
            let saving = async {
                if let Some(closing) = closing
                    && let Ok(Ok(())) = timeout(PATIENCE, closing).await
                    && let Some((queue, finished)) = trim
                {
                    drop(sessions.backend.stored.trim(&queue, 0, finished));
                }
            };
            tokio::join!(saving, sessions.execute_will(&slot, wants_will));
            sessions.vacate(&slot);
        });
    }
}
