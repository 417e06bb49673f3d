//! Messages on their way to a client: live ones, retained ones and those that its session has stored.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use trefoil_adapter::model::{MISSED_HEADER, Map, Message, TopicId};
use trefoil_adapter::retained::{RetainedMessage, RetainedPage};
use trefoil_adapter::stored::Pending;
use trefoil_adapter::{Delivered, SHARE_BYTES, headers};

use super::common::Common;
use super::dialect::{Dialect, Envelope};
use super::fault::{Fault, code};
use super::figures::{self, SysFigures};
use super::filter::name_of;
use super::marks::{Marks, now_ms};
use super::overlap::Overlap;
use super::repeats::SeenMessages;
use super::state::{Ack, Queued};
use super::subscriptions::{Grant, Subscribed};
use super::window::Window;

/// So much is encoded before it is written.
const FILL_BYTES: usize = 512 * 1024;
/// So much is taken from the core while it cannot be sent, to get at the replies behind it.
const BACKLOG_BYTES: usize = 256 * 1024;
/// What a run and a message in the backlog cost besides their bytes.
const ITEM_BYTES: usize = 64;
/// The retained messages of so many filters are asked for together.
const REPLAY_FILTERS: usize = 1024;

/// The retained messages that new subscriptions are owed.
#[derive(Default)]
struct Replay {
    /// The first may have had those up to `after`.
    owed: VecDeque<Arc<Subscribed>>,
    after: Option<TopicId>,
    page: VecDeque<(Arc<Subscribed>, RetainedMessage)>,
    fetching: Option<Pending<RetainedPage>>,
}

#[derive(Default)]
pub struct Deliverer {
    pub window: Window,
    pub overlap: Option<Box<Overlap>>,
    /// Runs that wait, each with its cost and the time of the turn that took it.
    backlog: VecDeque<(Delivered, (usize, Duration))>,
    pub turn_time: Duration,
    /// What the core was last told of the oldest of them.
    waiting_since: Option<Duration>,
    backlog_bytes: usize,
    replay: Option<Box<Replay>>,
    scratch: BytesMut,
    seen: SeenMessages,
    /// The topics that the client knows by an alias. The first to come get them.
    aliases: Option<Box<Map<Box<[u8]>, u16>>>,
    figures: Option<Box<SysFigures>>,
    /// Messages that this client cannot be sent, and that the core has not been told of.
    drops: u64,
}

impl Deliverer {
    /// How many messages wait for room in the window.
    pub fn queued(&self) -> usize {
        self.backlog.iter().map(|(run, _)| run.count()).sum()
    }

    pub fn new(window: Window) -> Self {
        Self {
            window,
            ..Self::default()
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.backlog_bytes >= BACKLOG_BYTES
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    /// Whether it has something that must go ahead of the session's next messages.
    pub fn comes_first(&self) -> bool {
        self.is_replaying() || (self.overlap.is_some() && self.has_backlog())
    }

    /// The client will read no more.
    pub fn discard(&mut self) {
        self.backlog.clear();
        (self.backlog_bytes, self.replay) = (0, None);
    }

    /// Reports the drops, and gives back what a burst has made grow.
    pub fn tidy(&mut self, common: &Common) {
        if let drops @ 1.. = mem::take(&mut self.drops) {
            common.mqtt.backend.hub.count_drops(drops);
        }
        let since = self.backlog.front().map(|(_, (_, since))| *since);
        if mem::replace(&mut self.waiting_since, since) != since {
            common.client.note_waiting(since);
        }
        if self.scratch.capacity() > 256 {
            self.scratch = BytesMut::new();
        }
        if self.backlog.is_empty() {
            self.backlog.shrink_to(0);
        }
    }

    /// Sends a run, or keeps what has to wait.
    pub fn offer(&mut self, mut run: Delivered, is_held: bool, common: &mut Common) {
        if is_held || self.is_replaying() || self.has_backlog() || !self.send_run(&mut run, common)
        {
            let sizes = run.messages().map(|it| ITEM_BYTES + it.size());
            let cost = ITEM_BYTES + run.topic().len() + sizes.sum::<usize>();
            self.backlog_bytes += cost;
            self.backlog.push_back((run, (cost, self.turn_time)));
        }
    }

    /// Answers whether the backlog has become shorter.
    pub fn send_backlog(&mut self, common: &mut Common) -> bool {
        let before = self.backlog.len();
        while !self.is_replaying()
            && let Some((mut run, cost)) = self.backlog.pop_front()
        {
            if !self.send_run(&mut run, common) {
                self.backlog.push_front((run, cost));
                break;
            }
            self.backlog_bytes -= cost.0;
        }
        self.backlog.len() < before
    }

    /// Takes from `run` as much as can be sent, and answers whether that was all.
    fn send_run(&mut self, run: &mut Delivered, common: &mut Common) -> bool {
        let (Some(name), Ok(topic)) = (name_of(run.topic()), str::from_utf8(run.topic())) else {
            self.drops += run.count() as u64;
            return true;
        };
        let Some(grant) = grant_for(topic, run.group(), false, common) else {
            return true;
        };
        let has_no_local = common.subscriptions.has_no_local();
        let own_grant = has_no_local.then(|| grant_for(topic, run.group(), true, common));
        let (mut room, mut count) = (self.window.room(&common.session), 0);
        if let Some(first) = run
            .messages()
            .next()
            .filter(|it| it.data.len() < SHARE_BYTES)
        {
            let expected = run.count() * (first.data.len() + topic.len() + 8);
            let is_limited = grant.qos > 0 && room < run.count();
            (common.writer.tail()).reserve(if is_limited {
                0
            } else {
                expected.min(FILL_BYTES)
            });
        }
        for message in run.messages() {
            let marks = Marks::of(&message);
            let grant = match &own_grant {
                Some(own_grant) if marks.origin == Some(common.origin) => own_grant.as_ref(),
                _ => Some(&grant),
            };
            if let Some(grant) = grant {
                let envelope = Envelope {
                    topic: name,
                    qos: marks.qos.min(grant.qos),
                    packet_id: 0,
                    retain: marks.retain && grant.retain_as_published,
                    dup: false,
                    subscription_ids: &grant.ids,
                };
                let share = || run.share(message.data);
                let identity = marks.identity.as_ref().filter(|_| envelope.qos == 2);
                if !identity.is_some_and(|it| self.seen.has(topic, it))
                    && !self.send(envelope, &message, &marks, share, &mut room, common)
                {
                    break;
                }
                if let Some(identity) = identity
                    && marks.expires_ms.is_none_or(|at| at > now_ms())
                {
                    self.seen.note(topic, *identity);
                }
                if let (Some(overlap), None) = (&mut self.overlap, run.group()) {
                    overlap.note(topic.as_bytes(), message.data);
                }
            }
            count += 1;
        }
        let is_all = count == run.count();
        if !is_all {
            run.advance(count);
        }
        is_all
    }

    /// Sends or drops a message under one of the window's ids, unless it has to wait.
    #[inline(always)]
    fn send(
        &mut self,
        mut envelope: Envelope,
        message: &Message,
        marks: &Marks,
        share: impl FnOnce() -> Bytes,
        room: &mut usize,
        common: &mut Common,
    ) -> bool {
        if marks.expires_ms.is_some() && marks.expired(now_ms()) {
            return true;
        }
        if (envelope.qos > 0 && *room == 0) || common.writer.tail().len() >= FILL_BYTES {
            return false;
        }
        if envelope.qos > 0 {
            envelope.packet_id = self.window.free_id();
        }
        if self.put(&envelope, message, marks, share, common) && envelope.qos > 0 {
            self.window.sent(envelope.qos);
            *room -= 1;
        }
        true
    }

    /// Answers whether the message was small enough for the client.
    #[inline(always)]
    fn put(
        &mut self,
        envelope: &Envelope,
        message: &Message,
        marks: &Marks,
        share: impl FnOnce() -> Bytes,
        common: &mut Common,
    ) -> bool {
        let out = common.writer.tail();
        let dialect = &common.dialect;
        let fits = dialect.max_aliases > 0
            && self.put_aliased(dialect, envelope, message, marks, out)
            || dialect.put_publish_head(envelope, None, message, marks, &mut self.scratch, out);
        if !fits {
            self.drops += 1;
        } else if message.data.len() < SHARE_BYTES {
            out.extend_from_slice(message.data);
        } else {
            common.writer.push(share());
        }
        fits
    }

    /// Answers false if the topic gets no alias, or the packet would be too large with it.
    fn put_aliased(
        &mut self,
        dialect: &Dialect,
        envelope: &Envelope,
        message: &Message,
        marks: &Marks,
        out: &mut BytesMut,
    ) -> bool {
        let (aliases, mut envelope) = (self.aliases.get_or_insert_default(), *envelope);
        if let Some(&alias) = aliases.get(envelope.topic) {
            envelope.topic = &[];
            return dialect.put_publish_head(
                &envelope,
                Some(alias),
                message,
                marks,
                &mut self.scratch,
                out,
            );
        }
        let next = aliases.len() as u16 + 1;
        next <= dialect.max_aliases
            && dialect.put_publish_head(
                &envelope,
                Some(next),
                message,
                marks,
                &mut self.scratch,
                out,
            )
            && aliases.insert(envelope.topic.into(), next).is_none()
    }

    /// Sends the broker's figures that have changed, to a client that has subscribed to them.
    pub fn send_figures(&mut self, cx: &mut Context, common: &mut Common) {
        if common.subscriptions.of_figures.is_empty() {
            self.figures = None;
            return;
        }
        let hub = &common.mqtt.backend.hub;
        for figure in (self
            .figures
            .get_or_insert_with(|| SysFigures::new(hub).into()))
        .poll(cx, hub)
        {
            let all = common.subscriptions.of_figures.iter();
            let matching =
                Vec::from_iter(all.filter(|it| it.filter.pattern.matches(&figure.topic)));
            if !matching.is_empty() {
                let envelope = Envelope {
                    topic: figure.topic.as_bytes(),
                    qos: 0,
                    packet_id: 0,
                    retain: matching.iter().any(|it| it.asked.retain_as_published),
                    dup: false,
                    subscription_ids: &Vec::from_iter(matching.iter().filter_map(|it| it.asked.id)),
                };
                self.put(
                    &envelope,
                    &figure.message(),
                    &Marks::at(0),
                    || figure.data.clone(),
                    common,
                );
            }
        }
    }

    pub fn send_queued(&mut self, queued: &Queued, common: &mut Common) -> Result<(), Fault> {
        let ((topic, mut message), mut all) = (queued.mail.open(), BytesMut::new());
        if queued.qos == 0
            && self
                .overlap
                .as_mut()
                .is_some_and(|it| it.take(topic, message.data))
        {
            return Ok(());
        }
        if queued.missed > 0 {
            all.extend_from_slice(message.headers);
            headers::put(
                MISSED_HEADER,
                queued.missed.to_string().as_bytes(),
                &mut all,
            );
            message.headers = &all;
        }
        // Version 3 has no property for the count. The next connection gets the message as a repeat.
        if !common.dialect.is_v5
            && !queued.dup
            && headers::find(message.headers, MISSED_HEADER).is_some()
        {
            let reason = "this client's session has missed messages";
            return Err(Fault::new(code::QUOTA_EXCEEDED, reason));
        }
        let name = name_of(topic);
        let envelope = Envelope {
            topic: name.unwrap_or_default(),
            qos: queued.qos,
            packet_id: queued.packet_id,
            retain: queued.retain,
            dup: queued.dup,
            subscription_ids: &queued.subscription_ids,
        };
        let has_name = name.is_some();
        self.drops += u64::from(!has_name);
        let (marks, share) = (Marks::of(&message), || queued.mail.share(message.data));
        if !(has_name && self.put(&envelope, &message, &marks, share, common)) && queued.qos > 0 {
            common.session.acknowledge(queued.packet_id, Ack::Done);
        }
        Ok(())
    }

    /// No other message is sent until these have had their retained ones.
    pub fn start_replay(&mut self, owed: Vec<Arc<Subscribed>>, common: &Common) {
        let mut page = VecDeque::new();
        if !common.subscriptions.of_figures.is_empty() {
            for figure in figures::now(&common.mqtt.backend.hub) {
                let matching = owed
                    .iter()
                    .filter(|it| it.filter.pattern.matches(&figure.topic));
                page.extend(matching.map(|it| (it.clone(), figure.clone())));
            }
        }
        if !owed.is_empty() {
            self.replay = Some(Box::new(Replay {
                owed: owed.into(),
                page,
                ..Replay::default()
            }));
        }
    }

    /// Sends retained messages, and answers whether it got any further.
    pub fn poll_replay(&mut self, cx: &mut Context, common: &mut Common) -> bool {
        let Some(mut replay) = self.replay.take() else {
            return false;
        };
        if replay.owed.is_empty() && replay.page.is_empty() {
            return true;
        }
        let (mut room, before) = (self.window.room(&common.session), replay.page.len());
        while let Some((subscribed, publication)) = replay.page.front() {
            let (message, share) = (publication.message(), || publication.data.clone());
            let marks = Marks::of(&message);
            let name = name_of(publication.topic.as_bytes());
            let is_own = subscribed.asked.no_local && marks.origin == Some(common.origin);
            let envelope = Envelope {
                topic: name.unwrap_or_default(),
                qos: marks.qos.min(subscribed.asked.qos),
                packet_id: 0,
                retain: true,
                dup: false,
                subscription_ids: subscribed.asked.id.as_slice(),
            };
            let has_name = name.is_some();
            self.drops += u64::from(!has_name);
            if has_name
                && !is_own
                && !self.send(envelope, &message, &marks, share, &mut room, common)
            {
                break;
            }
            replay.page.pop_front();
        }
        let has_progressed =
            replay.page.len() < before || (before == 0 && replay.turn_page(cx, common));
        self.replay = Some(replay);
        has_progressed
    }
}

impl Replay {
    fn turn_page(&mut self, cx: &mut Context, common: &Common) -> bool {
        let fetching = self.fetching.get_or_insert_with(|| {
            let filters = self
                .owed
                .iter()
                .take(REPLAY_FILTERS)
                .map(|it| &it.filter.pattern);
            common
                .mqtt
                .backend
                .retained
                .page(&Vec::from_iter(filters), self.after.take())
        });
        match fetching.poll_unpin(cx) {
            Poll::Pending => return false,
            Poll::Ready(Ok(page)) => {
                let with_owner =
                    |(index, message)| Some((self.owed.get(index as usize)?.clone(), message));
                self.page = page.messages.into_iter().filter_map(with_owner).collect();
                self.owed
                    .drain(..self.owed.len().min(page.finished as usize));
                self.after = page.after;
            }
            // Live messages need no majority, so the subscriptions go on without.
            Poll::Ready(Err(why)) => {
                common.log("could not read the retained messages", &why.into());
                self.owed.clear();
            }
        }
        self.fetching = None;
        true
    }
}

/// A subscriber that was promised its messages learns of a loss in the only way there is.
pub fn check_missed(topic: &TopicId, count: u64, common: &Common) -> Result<(), Fault> {
    if count == 0 {
        // Such a notice names the subscription's own filter.
        let found = common.subscriptions.get(topic.as_str());
        if !found.is_some_and(|it| it.is_live && it.asked.qos > 0) {
            return Ok(());
        }
        let reason = format!("this client may have missed messages of {topic:?}");
        return Err(Fault::new(code::UNSPECIFIED, reason));
    }
    let is_promised = |it: &Subscribed| it.asked.qos > 0;
    if (common.subscriptions.grant(topic.as_str(), is_promised)).is_none() {
        return Ok(());
    }
    let reason = format!("this client fell behind, and missed {count} messages of {topic:?}");
    Err(Fault::new(code::QUOTA_EXCEEDED, reason))
}

fn grant_for(topic: &str, group: Option<&[u8]>, is_own: bool, common: &Common) -> Option<Grant> {
    common.subscriptions.grant(topic, |found| {
        found.filter.group.as_deref().map(str::as_bytes) == group
            && (group.is_some() || !(is_own && found.asked.no_local))
    })
}
