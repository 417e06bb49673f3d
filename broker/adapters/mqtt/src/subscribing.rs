//! A SUBSCRIBE or an UNSUBSCRIBE under way: first in the session, then in the core.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use trefoil_adapter::model::{Command, Refusal, Reply};
use trefoil_adapter::stored::Pending;

use super::common::Common;
use super::fault::{Fault, code};
use super::filter::MqttFilter;
use super::requests::RetainHandling;
use super::state::Subscription;
use super::subscriptions::Subscribed;
use super::wire::kind;

/// Requests from this one up are commands, by their filter's position. Those below are publishes.
pub const FIRST_COMMAND: u64 = 1 << 63;

struct FilterEntry {
    /// `None` if nothing is to be done for it.
    subscribed: Option<Arc<Subscribed>>,
    handling: RetainHandling,
    code: u8,
}

#[derive(Default)]
pub struct FilterChange {
    /// SUBACK or UNSUBACK.
    answer: u8,
    packet_id: u16,
    entries: Vec<FilterEntry>,
    storing: Option<Pending<()>>,
    /// How many entries have been put to the core, and how many of those it has yet to answer.
    asked: usize,
    unanswered: usize,
    /// Filters that the session took and the core did not.
    refused: Vec<Arc<str>>,
    failure: Option<Fault>,
    /// The subscriptions that are owed retained messages.
    pub replays: Vec<Arc<Subscribed>>,
}

impl FilterChange {
    fn new(answer: u8, packet_id: u16) -> Box<Self> {
        Box::new(Self {
            answer,
            packet_id,
            ..Self::default()
        })
    }

    pub fn subscribe(
        packet_id: u16,
        wanted: Vec<(Subscription, RetainHandling)>,
        common: &mut Common,
    ) -> Box<Self> {
        let (mut change, mut valid) = (Self::new(kind::SUBACK, packet_id), Vec::new());
        for (index, (asked, handling)) in wanted.into_iter().enumerate() {
            change.entries.push(FilterEntry {
                subscribed: None,
                handling,
                code: asked.qos,
            });
            match resolve(asked, common) {
                Ok(subscribed) => {
                    valid.push(subscribed.asked.clone());
                    change.entries[index].subscribed = Some(subscribed);
                }
                Err(refusal) => change.refuse(index, refusal),
            }
        }
        change.storing = Some(common.session.subscribe(valid));
        change
    }

    pub fn unsubscribe(packet_id: u16, filters: Vec<Arc<str>>, common: &mut Common) -> Box<Self> {
        let mut change = Self::new(kind::UNSUBACK, packet_id);
        let entries = filters.iter().map(|filter| FilterEntry {
            subscribed: common.subscriptions.get(filter).cloned(),
            handling: RetainHandling::NoAtSubscribe,
            code: code::NO_SUBSCRIPTION_EXISTED,
        });
        change.entries = entries.collect();
        change.storing = Some(common.session.unsubscribe(filters));
        change
    }

    /// Whether retained messages will have to go ahead of the deliveries that come now.
    pub fn owes_replays(&self) -> bool {
        !self.replays.is_empty()
    }

    /// Whether it cannot end unless the core's events are taken.
    pub fn needs_events(&self) -> bool {
        self.unanswered > 0 || self.asked < self.entries.len()
    }

    /// Goes as far as it can, and at the end writes the answer.
    pub fn poll(&mut self, cx: &mut Context, common: &mut Common) -> Poll<Result<(), Fault>> {
        ready!(self.poll_storing(cx));
        while let Some(entry) = self.entries.get(self.asked) {
            let request = FIRST_COMMAND + self.asked as u64;
            match (entry.subscribed.as_deref()).and_then(|it| self.command(it, common)) {
                None => self.apply(self.asked, common),
                Some(command) if common.client.command(request, &command) => self.unanswered += 1,
                Some(_) => return Poll::Pending,
            }
            self.asked += 1;
        }
        if self.unanswered > 0 {
            return Poll::Pending;
        }
        if !self.refused.is_empty() {
            let undoing = common
                .session
                .unsubscribe(std::mem::take(&mut self.refused));
            // Those that succeeded stand, whatever becomes of this.
            self.storing = Some(undoing.map(|_| Ok(())).boxed());
            ready!(self.poll_storing(cx));
        }
        let can_refuse = common.dialect.is_v5 || self.answer == kind::SUBACK;
        if let Some(fault) = self.failure.take_if(|_| !can_refuse) {
            return Poll::Ready(Err(fault));
        }
        let codes: Vec<_> = self.entries.iter().map(|entry| entry.code).collect();
        let (reason, out) = (self.failure.as_ref(), common.writer.tail());
        let reason = reason.map(|fault| &*fault.reason);
        (common.dialect).put_codes(self.answer, self.packet_id, &codes, reason, out);
        Poll::Ready(Ok(()))
    }

    fn poll_storing(&mut self, cx: &mut Context) -> Poll<()> {
        if let Some(storing) = &mut self.storing {
            let stored = ready!(storing.poll_unpin(cx));
            self.storing = None;
            for index in 0..self.entries.len() {
                if let (Err(refusal), Some(_)) = (&stored, &self.entries[index].subscribed) {
                    self.refuse(index, refusal.clone());
                }
            }
        }
        Poll::Ready(())
    }

    fn command(&self, subscribed: &Subscribed, common: &Common) -> Option<Command> {
        let old = common.subscriptions.get(&subscribed.asked.filter);
        let was_live = old.is_some_and(|old| old.is_live);
        match (was_live, subscribed.is_live && self.answer == kind::SUBACK) {
            (false, true) => Some(subscribed.subscribe()),
            (true, false) => Some(subscribed.unsubscribe()),
            _ => None,
        }
    }

    /// Takes the core's answer to one of its commands.
    pub fn hear(&mut self, request: u64, reply: Reply, common: &mut Common) {
        let index = (request - FIRST_COMMAND) as usize;
        let Some(Some(subscribed)) = self.entries.get(index).map(|it| &it.subscribed) else {
            return;
        };
        self.unanswered -= 1;
        match reply {
            // An unsubscription holds here even if a peer has not confirmed it.
            Reply::Refused(refusal) if subscribed.is_live && self.answer == kind::SUBACK => {
                self.refused.push(subscribed.asked.filter.clone());
                common.subscriptions.remove(&subscribed.asked.filter);
                self.refuse(index, refusal);
            }
            _ => self.apply(index, common),
        }
    }

    fn apply(&mut self, index: usize, common: &mut Common) {
        let entry = &mut self.entries[index];
        let Some(subscribed) = entry.subscribed.take() else {
            return;
        };
        if self.answer == kind::UNSUBACK {
            if common.subscriptions.remove(&subscribed.asked.filter) {
                entry.code = code::SUCCESS;
            }
            return;
        }
        let replaces = common.subscriptions.insert(subscribed.clone());
        let wants_retained = match entry.handling {
            RetainHandling::AtSubscribe => true,
            RetainHandling::AtSubscribeNew => !replaces,
            RetainHandling::NoAtSubscribe => false,
        };
        if wants_retained && subscribed.filter.group.is_none() {
            self.replays.push(subscribed);
        }
    }

    fn refuse(&mut self, index: usize, refusal: Refusal) {
        let (fault, entry) = (Fault::from(refusal), &mut self.entries[index]);
        entry.subscribed = None;
        entry.code = match fault.code {
            code::BAD_TOPIC | code::TOO_LARGE => code::BAD_FILTER,
            code::QUOTA_EXCEEDED if self.answer == kind::SUBACK => code::QUOTA_EXCEEDED,
            _ => fault.code_among(&[code::NOT_AUTHORIZED], code::UNSPECIFIED),
        };
        self.failure.get_or_insert(fault);
    }
}

fn resolve(asked: Subscription, common: &Common) -> Result<Arc<Subscribed>, Refusal> {
    let (stored, principal) = (&common.mqtt.backend.stored, common.session.principal());
    Ok(Arc::new(Subscribed {
        filter: MqttFilter::parse_for(stored, principal, &asked.filter)?,
        is_live: !common.session.is_queued(&asked),
        asked,
    }))
}

/// Puts the subscriptions of a session that was present in force.
pub async fn restore(common: &mut Common<'_>) -> Result<(), Refusal> {
    let (mut commands, mut unshared, mut options) = (Vec::new(), Vec::new(), None);
    for asked in common.session.subscriptions() {
        let subscribed = resolve(asked, common)?;
        if subscribed.is_live && subscribed.filter.group.is_some() {
            commands.push(subscribed.subscribe());
        } else if subscribed.is_live {
            unshared.push(subscribed.selection());
            options = Some(subscribed.options());
        }
        common.subscriptions.insert(subscribed);
    }
    commands.extend(options.map(|options| Command::Subscribe(unshared, options)));
    for command in commands {
        common.client.ask(&command).await?;
    }
    Ok(())
}
