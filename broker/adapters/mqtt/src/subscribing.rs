//! SUBSCRIBE or UNSUBSCRIBE packets under way: first in the session, then in the core.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use trefoil_adapter::model::{Command, Refusal, Reply, Set};
use trefoil_adapter::stored::Pending;

use super::common::Common;
use super::fault::{Fault, code};
use super::filter::MqttFilter;
use super::requests::RetainHandling;
use super::state::{Granted, Subscription};
use super::subscriptions::Subscribed;
use super::wire::kind;

/// Requests from this one up are commands, by their filter's position. Those below are publishes.
pub const FIRST_COMMAND: u64 = 1 << 63;
const MAX_PERSISTENT_SUBSCRIPTIONS: usize = 200_000;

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
    /// Each packet's id, and how many entries it has. Any further entries are the broker's own.
    packets: Vec<(u16, usize)>,
    entries: Vec<FilterEntry>,
    storing: Option<Pending<Granted>>,
    /// Whether live subscriptions at QoS 0 move to the session's mailbox.
    pub moves_to_mailbox: bool,
    /// How many entries have been put to the core, and how many of those it has yet to answer.
    asked: usize,
    unanswered: usize,
    /// Filters that the session took and the core did not.
    refused: Vec<String>,
    failure: Option<Fault>,
    /// The subscriptions that are owed retained messages.
    pub replays: Vec<Arc<Subscribed>>,
}

impl FilterChange {
    fn new<T>(answer: u8, packets: &[(u16, Vec<T>)]) -> Box<Self> {
        let packets = packets.iter().map(|(id, all)| (*id, all.len())).collect();
        Box::new(Self {
            answer,
            packets,
            ..Self::default()
        })
    }

    pub fn subscribe(
        packets: Vec<(u16, Vec<(Subscription, RetainHandling)>)>,
        common: &mut Common,
    ) -> Box<Self> {
        let (mut change, mut valid) = (Self::new(kind::SUBACK, &packets), Vec::new());
        let mut count = common.subscriptions.all().len();
        for (index, (mut asked, handling)) in
            packets.into_iter().flat_map(|(_, all)| all).enumerate()
        {
            asked.no_local |= common.dialect.is_bridge;
            asked.retain_as_published |= common.dialect.is_bridge;
            change.entries.push(FilterEntry {
                subscribed: None,
                handling,
                code: asked.qos,
            });
            let is_new =
                common.session.is_persistent() && common.subscriptions.get(&asked.filter).is_none();
            match parse(&asked, common) {
                Ok(_) if is_new && count >= MAX_PERSISTENT_SUBSCRIPTIONS => {
                    let what = "subscriptions of a persistent session";
                    change.refuse(
                        index,
                        Refusal::Full {
                            what,
                            limit: MAX_PERSISTENT_SUBSCRIPTIONS,
                        },
                    );
                }
                Ok(filter) => {
                    count += usize::from(is_new);
                    valid.push((index, asked, filter));
                }
                Err(refusal) => change.refuse(index, refusal),
            }
        }
        let uses_mailbox = common
            .session
            .uses_mailbox(valid.iter().map(|(_, asked, _)| asked));
        if uses_mailbox && !common.session.uses_mailbox([].into_iter()) {
            let named = Set::from_iter(valid.iter().map(|(_, asked, _)| asked.filter.clone()));
            for old in common
                .subscriptions
                .all()
                .filter(|it| it.filter.group.is_none())
            {
                change.moves_to_mailbox = true;
                if !named.contains(&old.asked.filter) {
                    valid.push((change.entries.len(), old.asked.clone(), old.filter.clone()));
                    change.entries.push(FilterEntry {
                        subscribed: None,
                        handling: RetainHandling::NoAtSubscribe,
                        code: 0,
                    });
                }
            }
        }
        let add = valid.iter().map(|(_, asked, _)| asked.clone()).collect();
        for (index, asked, filter) in valid {
            change.entries[index].subscribed = Some(resolve(asked, filter, uses_mailbox, common));
        }
        change.storing = Some(common.session.change(add, Vec::new()));
        change
    }

    pub fn unsubscribe(packets: Vec<(u16, Vec<Arc<str>>)>, common: &mut Common) -> Box<Self> {
        let mut change = Self::new(kind::UNSUBACK, &packets);
        let entries = packets
            .iter()
            .flat_map(|(_, all)| all)
            .map(|filter| FilterEntry {
                subscribed: common.subscriptions.get(filter).cloned(),
                handling: RetainHandling::NoAtSubscribe,
                code: code::NO_SUBSCRIPTION_EXISTED,
            });
        change.entries = entries.collect();
        let known = change
            .entries
            .iter()
            .filter_map(|it| Some(it.subscribed.as_ref()?.asked.filter.to_string()));
        change.storing = Some(common.session.change(Vec::new(), known.collect()));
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
        ready!(self.poll_storing(cx, common));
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
                .change(Vec::new(), std::mem::take(&mut self.refused));
            // Those that succeeded stand, whatever becomes of this.
            self.storing = Some(undoing.map(|it| Ok(it.unwrap_or_default())).boxed());
            ready!(self.poll_storing(cx, common));
        }
        let can_refuse = common.dialect.is_v5 || self.answer == kind::SUBACK;
        if let Some(fault) = self.failure.take_if(|_| !can_refuse) {
            return Poll::Ready(Err(fault));
        }
        if let Some(fault) = &self.failure {
            common.log("refused an MQTT filter", fault);
        }
        let mut all = self.entries.iter().map(|entry| entry.code);
        for &(packet_id, count) in &self.packets {
            let codes = Vec::from_iter(all.by_ref().take(count));
            let failure = self
                .failure
                .as_ref()
                .filter(|_| codes.iter().any(|it| *it >= code::UNSPECIFIED));
            let reason = failure.map(|fault| &*fault.reason);
            (common.dialect).put_codes(
                self.answer,
                packet_id,
                &codes,
                reason,
                common.writer.tail(),
            );
        }
        Poll::Ready(Ok(()))
    }

    fn poll_storing(&mut self, cx: &mut Context, common: &mut Common) -> Poll<()> {
        if let Some(storing) = &mut self.storing {
            let stored = ready!(storing.poll_unpin(cx));
            self.storing = None;
            match stored {
                Ok(granted) => common.session.take_up(granted),
                Err(refusal) => {
                    for index in 0..self.entries.len() {
                        if self.entries[index].subscribed.is_some() {
                            self.refuse(index, refusal.clone());
                        }
                    }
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
                self.refused.push(subscribed.asked.filter.to_string());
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

fn parse(asked: &Subscription, common: &Common) -> Result<MqttFilter, Refusal> {
    MqttFilter::parse_for(
        &common.mqtt.backend.stored,
        common.session.principal(),
        &asked.filter,
    )
}

fn resolve(
    asked: Subscription,
    filter: MqttFilter,
    uses_mailbox: bool,
    common: &Common,
) -> Arc<Subscribed> {
    let is_queued = match filter.group {
        Some(_) => common.session.is_queued_share(&asked),
        None => uses_mailbox,
    };
    Arc::new(Subscribed {
        asked,
        filter,
        is_live: !is_queued,
    })
}

/// Puts the subscriptions of a session that was present in force.
pub async fn restore(common: &mut Common<'_>) -> Result<(), Refusal> {
    let (mut commands, mut unshared, mut options) = (Vec::new(), Vec::new(), None);
    let uses_mailbox = common.session.uses_mailbox([].into_iter());
    for asked in common.session.take_restored() {
        let filter = parse(&asked, common)?;
        let subscribed = resolve(asked, filter, uses_mailbox, common);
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
