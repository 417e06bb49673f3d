//! A connection's hold on its client id and its session, from CONNECT until its will is dealt with.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, Fuse, OptionFuture, join};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::{sleep, timeout};
use trefoil_adapter::mailboxes::FIRST_NUMBER;
use trefoil_adapter::model::{Principal, Refusal};
use trefoil_adapter::stored::{Pending, ready};
use trefoil_adapter::{Doubt, PATIENCE};

use super::super::filter::{MqttFilter, is_shared};
use super::super::marks::origin_of;
use super::super::repeats::{MessageIdentity, Serial, digest};
use super::super::wire::Publish;
use super::feed::Feed;
use super::presence::ClientSlot;
use super::saver::RowSaver;
use super::shares::Shares;
use super::subscribing::{EditFailure, Granted};
use super::survey::former_queue;
use super::wire::{self, Action, Change, Claim, FilterEdit, Opened, Row, SessionHead};
use super::{Ack, Flow, Opening, SHARED_IDS, SessionEvent, Sessions, Subscription, rows};

/// A clean session needs no majority, so it waits only so long for the end of a stored one.
const DISCARD_WAIT: Duration = Duration::from_secs(2);
const DISCARD_PATIENCE: Duration = Duration::from_secs(300);

/// Dropping it says that the connection has ended.
pub struct Session {
    sessions: Arc<Sessions>,
    principal: Principal,
    slot: Arc<ClientSlot>,
    ousted: Fuse<BoxFuture<'static, ()>>,
    wants_will: bool,
    is_present: bool,
    received: BTreeSet<u16>,
    kept: Option<Box<Persistent>>,
    shared: Option<Box<SessionShares>>,
    waker: Option<Waker>,
}

/// What only a session with shares has.
#[derive(Default)]
struct SessionShares {
    shares: Shares,
    /// The filters that a clean session may hold at the home.
    held: BTreeSet<String>,
    /// They take turns with the mailbox.
    goes_first: bool,
}

/// What only a persistent session has.
struct Persistent {
    saver: Arc<RowSaver>,
    /// As they were found, until the connection takes them.
    restored: Vec<Subscription>,
    /// Tells this session from others, also of the same client id.
    nonce: u64,
    connection: u64,
    /// How far the client's QoS 2 messages were answered before this connection, and are by now.
    answered_before: Serial,
    answered: Option<Serial>,
    feed: Feed,
    failure: Fuse<Pending<()>>,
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
            shared: None,
            waker: None,
        };
        self.backend.hub.detach(async move {
            taking.await?;
            let (sessions, slot) = (session.sessions.clone(), session.slot.clone());
            tokio::try_join!(session.restore(&opening), sessions.keep_will(&slot))?;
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
            queue: rows::random(),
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
            let hub = &self.sessions.backend.hub;
            let discarding = hub.detach(discarding);
            if !matches!(hub.doubt(), Some(Doubt::Lasting(_))) {
                let _ = timeout(DISCARD_WAIT, discarding).await;
            }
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
        let Opened { row, subscriptions } = wire::decode(row)?;
        self.is_present = row.lease.version > 0;
        self.received = row.received.iter().map(|&id| id as u16).collect();
        let (lease, answered, progress) = (row.lease, row.answered, row.progress());
        // The user's rights may have shrunk.
        let (allowed, refused): (Vec<_>, Vec<_>) = subscriptions.into_iter().partition(|it| {
            let checked = MqttFilter::parse_for(
                &sessions.backend.stored,
                &self.principal,
                &it.subscription.filter,
            );
            let warn = |why| tracing::warn!("an MQTT session loses a subscription: {why}");
            checked.map_err(warn).is_ok()
        });
        let saver = RowSaver::start(&sessions, opening.client_id.to_string(), row);
        self.kept = Some(Box::new(Persistent {
            failure: saver.failure().fuse(),
            feed: Feed::new(
                saver.clone(),
                self.principal.clone(),
                origin_of(&opening.client_id),
            ),
            saver,
            restored: allowed.iter().map(|it| (&it.subscription).into()).collect(),
            nonce: lease.queue,
            connection: lease.version,
            answered_before: answered.unwrap_or_default(),
            answered,
        }));
        if !refused.is_empty() {
            let remove = refused
                .into_iter()
                .map(|it| it.subscription.filter)
                .collect();
            sessions.store_edit(self.edit(Vec::new(), remove)).await?;
        }
        let (mailboxes, mut granted) = (&sessions.mailboxes, Granted::default());
        if allowed.iter().any(|it| it.subscription.since.is_some()) {
            granted.mailbox_end = Some(mailboxes.end().await?);
        }
        granted.added = sessions
            .route(allowed, self.principal.maker(), false)
            .await?;
        if granted.mailbox_end.is_some() && progress.from < FIRST_NUMBER {
            mailboxes
                .migrate(&former_queue(lease.queue), progress)
                .await?;
            granted.mailbox_end = Some(mailboxes.end().await?);
        }
        self.take_up(granted);
        Ok(())
    }

    /// The subscriptions of a session that was present, once.
    pub fn take_restored(&mut self) -> Vec<Subscription> {
        self.kept
            .as_mut()
            .map(|it| std::mem::take(&mut it.restored))
            .unwrap_or_default()
    }

    /// Whether its unshared subscriptions go through its mailbox, or will once it has these too.
    pub fn uses_mailbox<'a>(&self, mut more: impl Iterator<Item = &'a Subscription>) -> bool {
        self.kept.as_ref().is_some_and(|it| {
            it.feed.has_mailbox() || more.any(|it| it.qos > 0 && !is_shared(&it.filter))
        })
    }

    /// Whether a shared subscription's messages come from a queue.
    pub fn is_queued_share(&self, subscription: &Subscription) -> bool {
        subscription.qos > 0
            && is_shared(&subscription.filter)
            && self.sessions.backend.stored.has_folder()
    }

    /// Stores a change of subscriptions. Once it is answered, every broker queues their messages,
    /// and the client's earlier acknowledgements are stored.
    pub fn change(
        &mut self,
        mut add: Vec<Subscription>,
        mut remove: Vec<String>,
    ) -> Pending<Granted> {
        let uses_mailbox = self.uses_mailbox(add.iter());
        if !self.is_persistent() {
            remove.extend(
                add.extract_if(.., |it| !self.is_queued_share(it))
                    .filter(|it| is_shared(&it.filter))
                    .map(|it| it.filter.to_string()),
            );
            remove.retain(|filter| {
                self.shared
                    .as_ref()
                    .is_some_and(|it| it.held.contains(filter))
            });
            for it in &add {
                self.shared
                    .get_or_insert_default()
                    .held
                    .insert(it.filter.to_string());
            }
        }
        if add.is_empty() && remove.is_empty() {
            return ready(Ok(Granted::default()));
        }
        let (edit, saver) = (
            self.edit(add.iter().map(Into::into).collect(), remove),
            self.kept.as_ref().map(|it| it.saver.clone()),
        );
        let editing = self
            .sessions
            .clone()
            .edit(edit, self.principal.maker(), uses_mailbox);
        let acks = OptionFuture::from(self.kept.as_mut().map(|it| it.feed.save_acks()));
        // A save that fails ends the connection by itself.
        let editing = join(editing, acks).map(|(edited, _)| edited);
        self.sessions
            .backend
            .hub
            .detach(editing.map_err(|EditFailure { why, is_in_doubt }| {
                saver
                    .filter(|_| is_in_doubt)
                    .inspect(|it| it.fail(why.clone()));
                why
            }))
    }

    fn edit(&self, add: Vec<wire::Subscription>, remove: Vec<String>) -> FilterEdit {
        let (client_id, queue) = (
            self.slot.claim().client_id.clone(),
            self.kept.as_ref().map(|it| it.nonce),
        );
        FilterEdit {
            client_id,
            owner: self.slot.owner,
            queue,
            remove,
            add,
        }
    }

    /// Begins and ends taking messages, as a change calls for.
    pub fn take_up(&mut self, granted: Granted) {
        let mut feed = self.kept.as_mut().map(|it| &mut it.feed);
        if let (Some(feed), Some(end)) = (&mut feed, granted.mailbox_end) {
            feed.open(&self.sessions.mailboxes, end);
        }
        for filter in &granted.removed {
            feed.iter_mut().for_each(|it| it.unsubscribe(filter));
            if let Some(shared) = &mut self.shared {
                shared.shares.unsubscribe(filter);
                shared.held.remove(filter);
            }
        }
        for (subscription, membership) in granted.added {
            match (membership, &mut self.shared) {
                (Some(it), shared) => shared
                    .get_or_insert_default()
                    .shares
                    .subscribe((&subscription).into(), it),
                (None, Some(shared)) if is_shared(&subscription.filter) => {
                    shared.shares.unsubscribe(&subscription.filter)
                }
                (None, _) => feed
                    .iter_mut()
                    .for_each(|it| it.subscribe(subscription.clone())),
            }
        }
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

    pub fn poll_event(&mut self, cx: &mut Context, flow: Flow) -> Poll<SessionEvent> {
        if self.ousted.poll_unpin(cx).is_ready() || self.slot.ousted.is_cancelled() {
            return Poll::Ready(SessionEvent::TakenOver);
        }
        if self.kept.is_none() && self.shared.is_none() {
            return Poll::Pending;
        }
        self.waker = Some(cx.waker().clone());
        self.poll_stored(cx, flow).map(|event| match event {
            Ok(event) => event,
            Err(Refusal::Replaced) => SessionEvent::TakenOver,
            Err(why) => SessionEvent::Failed(why),
        })
    }

    fn poll_stored(
        &mut self,
        cx: &mut Context,
        mut flow: Flow,
    ) -> Poll<Result<SessionEvent, Refusal>> {
        if let Some(kept) = &mut self.kept {
            let _ = kept.failure.poll_unpin(cx)?;
        }
        let in_flight = self.in_flight();
        let turns = match &mut self.shared {
            Some(shared) => {
                shared.goes_first = !shared.goes_first;
                &[shared.goes_first, !shared.goes_first][..]
            }
            None => &[false],
        };
        let room = if let Flow::Open(room) = flow {
            Some(room)
        } else {
            None
        };
        for &is_shares_turn in turns {
            if let Some(room) = room {
                flow = Flow::Open((room + in_flight).saturating_sub(self.in_flight()));
            }
            let feed = self.kept.as_mut().map(|it| &mut it.feed);
            let polled = match (self.shared.as_mut().filter(|_| is_shares_turn), feed) {
                (Some(shared), None) => shared.shares.poll(cx, flow, |_| false),
                (Some(shared), Some(feed)) => {
                    match shared.shares.poll(cx, flow, |id| feed.has_flight(id)) {
                        Poll::Ready(Ok(SessionEvent::Publish(all))) => {
                            feed.pass(all);
                            cx.waker().wake_by_ref();
                            feed.poll(cx, Flow::Draining)
                        }
                        polled => polled,
                    }
                }
                (None, Some(feed)) => feed.poll(cx, flow),
                (None, None) => Poll::Pending,
            };
            if polled.is_ready() {
                return polled;
            }
        }
        Poll::Pending
    }

    /// How many messages wait in its mailbox.
    pub fn queued(&self) -> usize {
        self.kept.as_ref().map_or(0, |it| it.feed.queued())
    }

    pub fn in_flight(&self) -> usize {
        let shared = self.shared.as_ref().map_or(0, |it| it.shares.in_flight());
        shared + self.kept.as_ref().map_or(0, |it| it.feed.in_flight())
    }

    pub fn acknowledge(&mut self, packet_id: u16, ack: Ack) {
        let is_shared = SHARED_IDS.contains(&packet_id);
        if let Some(shared) = self.shared.as_mut().filter(|_| is_shared) {
            shared.shares.acknowledge(packet_id, ack);
        }
        if let Some(kept) = self
            .kept
            .as_mut()
            .filter(|_| !is_shared || matches!(ack, Ack::Done))
        {
            kept.feed.acknowledge(packet_id, ack);
        }
        self.waker.take().into_iter().for_each(Waker::wake);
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
        self.kept.iter_mut().for_each(|it| it.feed.close());
        let closing = self.copy_received().map(RowSaver::close);
        let held = self.shared.take().map(|it| it.held).unwrap_or_default();
        let leaving = (!held.is_empty()).then(|| self.edit(Vec::new(), held.into_iter().collect()));
        let (sessions, slot) = (self.sessions.clone(), self.slot.clone());
        let wants_will = self.wants_will;
        if closing.is_none() && leaving.is_none() && slot.claim().will.is_none() {
            return sessions.vacate(&slot);
        }
        // A runtime that is being dropped takes no more tasks.
        if tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        if let Some(edit) = leaving {
            let sessions = sessions.clone();
            self.sessions.backend.hub.spawn(async move {
                // Nothing else ends a clean session's hold while its broker lives.
                while sessions.store_edit(edit.clone()).await.is_err() {
                    sleep(PATIENCE).await;
                }
            });
        }
        self.sessions.backend.hub.spawn(async move {
            let saving = timeout(PATIENCE, OptionFuture::from(closing));
            let _ = tokio::join!(saving, sessions.execute_will(&slot, wants_will));
            sessions.vacate(&slot);
        });
    }
}
