//! One batch's way through the router: which sinks and peers each of its runs goes to.

mod shares;

use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;

use super::bound::Pick;
use super::draft::Draft;
use super::groups::Eligibility;
use super::records;
use super::route::{Audience, LocalTarget, NextHop, Route};
use super::sinks::Sinks;
use super::subscriptions::Subscriptions;
use super::workspace::Workspace;
use crate::catalogue::Catalogue;
use crate::model::{Acked, Batch, BrokerId, Group, Loss, Message, Origin};

/// Where a batch comes from.
#[derive(Debug, Clone, Copy)]
pub struct Source {
    /// The peer that forwarded it or the home that fed it, if any. Then it is never passed on.
    pub peer: Option<BrokerId>,
    /// The version of our table that its first broker had applied.
    pub applied: u64,
}

/// What a batch is routed with.
#[derive(Clone, Copy)]
pub struct RouteContext<'a> {
    pub catalogue: &'a Catalogue,
    pub origin: &'a Origin,
    pub source: Source,
    pub now: Duration,
}

impl<'a> RouteContext<'a> {
    /// For a batch that is published here, while our table has the version `applied`.
    pub fn here(catalogue: &'a Catalogue, origin: &'a Origin, applied: u64, now: Duration) -> Self {
        Self {
            catalogue,
            origin,
            source: Source {
                peer: None,
                applied,
            },
            now,
        }
    }
}

pub(super) struct Dispatch<'a> {
    workspace: &'a mut Workspace,
    pub sinks: &'a mut Sinks,
    subscriptions: &'a Subscriptions,
    context: RouteContext<'a>,
    batch: &'a Batch<'a>,
    /// Of a batch that is published here.
    acked: Acked,
    fair_share: usize,
    /// Those that have been drawn and not used yet.
    numbers: Range<u64>,
    /// Messages that count in the metrics and went to a sink.
    delivered: u64,
    /// The bound targets whose turn in a group it was, each with a position in the batch.
    pub turns: Vec<Pick>,
    /// Of the next message, for those.
    pub position: usize,
}

/// Messages that go to the same places, and the update number of the first.
#[derive(Clone, Copy)]
struct Unit<'a> {
    route: &'a Route,
    messages: &'a [Message<'a>],
    number: u64,
    /// The group that this copy is for, if the encoding names it.
    group: Option<&'a Group>,
}

/// Memory that the messages of one run use in turn.
#[derive(Default)]
struct Choices<'r> {
    /// The peers that a message goes to, each with a group whose turn it has.
    peers: Vec<(BrokerId, Option<&'r Group>)>,
    names: BytesMut,
}

impl<'a> Dispatch<'a> {
    pub fn new(
        workspace: &'a mut Workspace,
        sinks: &'a mut Sinks,
        subscriptions: &'a Subscriptions,
        context: RouteContext<'a>,
        batch: &'a Batch<'a>,
    ) -> Self {
        Self {
            fair_share: sinks.fair_share(),
            workspace,
            sinks,
            subscriptions,
            context,
            batch,
            acked: batch.acked(),
            numbers: 0..0,
            delivered: 0,
            turns: Vec::new(),
            position: 0,
        }
    }

    /// Routes one run. `groups` are those that the peer chose this broker for.
    /// Answers whether any subscription took the last message.
    #[inline]
    pub fn run(&mut self, route: &Route, groups: &[u8], messages: &[Message]) -> bool {
        let sent = self.workspace.counters.sent;
        let taken = if route.is_selective() || !groups.is_empty() {
            let mut choices = Choices::default();
            messages.chunks(1).fold(false, |_, message| {
                self.select(route, groups, message, &mut choices)
            })
        } else if let Some(draft) = self.workspace.draft.take_if(|it| it.is_for(messages)) {
            self.broadcast_draft(route, messages, draft)
        } else {
            let unit = self.unit(route, messages);
            self.broadcast(unit, None)
        };
        if self.context.source.peer.is_none() {
            let index = usize::from(self.acked > Acked::Never);
            self.workspace.written[index].note_once(&route.id, &route.noted[index]);
        }
        if route.id.is_reserved() {
            self.workspace.counters.sent = sent;
        } else {
            let count = messages.len() as u64;
            self.delivered += count * u64::from(self.workspace.counters.sent > sent);
            if self.context.source.peer.is_none() {
                self.workspace.counters.received += count;
                if let Some(tally) = &route.tally {
                    tally.add(count);
                }
            }
        }
        taken
    }

    #[inline]
    fn unit<'u>(&mut self, route: &'u Route, messages: &'u [Message<'u>]) -> Unit<'u> {
        let count = messages.len() as u64;
        if self.numbers.end - self.numbers.start < count {
            self.numbers = self.workspace.numbers.take(self.batch.messages.len());
        }
        let number = self.numbers.start;
        self.numbers.start += count;
        Unit {
            route,
            messages,
            number,
            group: None,
        }
    }

    #[inline(never)]
    fn broadcast_draft(
        &mut self,
        route: &Route,
        messages: &[Message],
        mut draft: Box<Draft>,
    ) -> bool {
        let run = (route, self.context.origin);
        let (unit, for_link) = match draft.hand_over(run, self.sinks, self.workspace) {
            Some((number, for_link)) => (
                Unit {
                    route,
                    messages,
                    number,
                    group: None,
                },
                for_link,
            ),
            None => (self.unit(route, messages), None),
        };
        draft.learn(run, self.workspace, self.sinks);
        self.workspace.draft = Some(draft);
        self.broadcast(unit, for_link)
    }

    /// `for_link` is where the unit is in the arena for links, if it is there already.
    #[inline(always)]
    fn broadcast(&mut self, unit: Unit, for_link: Option<Range<usize>>) -> bool {
        let (route, mut taken) = (unit.route, false);
        for target in &route.everyone.targets {
            taken |= self.offer(target, unit);
        }
        if self.context.source.peer.is_none() && !route.everyone.peers.is_empty() {
            let range = for_link.unwrap_or_else(|| self.encode_for_link(unit, &[]));
            for &peer in &route.everyone.peers {
                self.link_share(peer).add(range.clone());
            }
            taken = true;
        }
        taken
    }

    /// Routes one message by its key and the turns of its groups.
    fn select<'r>(
        &mut self,
        route: &'r Route,
        groups: &[u8],
        message: &[Message],
        choices: &mut Choices<'r>,
    ) -> bool {
        let unit = self.unit(route, message);
        let position = self.position;
        self.position += 1;
        let key = message.first().map_or(&[][..], |message| message.key);
        let audiences: &[_] = match route.by_key.get(key) {
            Some(keyed) => &[&route.everyone, keyed],
            None => &[&route.everyone],
        };
        let mut taken = false;
        for lossy in [false, true] {
            for target in audiences.iter().flat_map(|audience| &audience.targets) {
                taken |= target.lossy == lossy && self.offer(target, unit);
            }
        }

        if self.context.source.peer.is_some() {
            for name in records::groups(groups) {
                match self.pick(audiences, name, Eligibility::Here) {
                    Some((NextHop::Here(target), group)) => {
                        taken |= self.offer_to_member(&target, group, unit)
                    }
                    _ => self.note_unserved(route, name),
                }
            }
            return taken;
        }

        let Choices { peers, names } = choices;
        peers.clear();
        for (rank, audience) in audiences.iter().enumerate() {
            for name in audience.groups.iter().map(|it| it.group.as_bytes()) {
                if audiences[..rank]
                    .iter()
                    .any(|earlier| earlier.group(name).is_some())
                {
                    continue;
                }
                match self.pick(audiences, name, Eligibility::Anywhere) {
                    Some((NextHop::Here(target), group)) => {
                        taken |= self.offer_to_member(&target, group, unit)
                    }
                    Some((NextHop::Peer(peer), group)) => peers.push((peer, Some(group))),
                    Some((NextHop::Bound(target), _)) => {
                        self.turns.push((target, position..position + 1));
                        taken = true;
                    }
                    None => {}
                }
            }
        }
        peers.extend(
            audiences
                .iter()
                .flat_map(|it| &it.peers)
                .map(|&peer| (peer, None)),
        );
        peers.sort_unstable();
        for chosen in peers.chunk_by(|a, b| a.0 == b.0) {
            names.clear();
            for name in chosen.iter().filter_map(|(_, group)| *group) {
                records::put_counted(name.as_bytes(), names);
            }
            let range = self.encode_for_link(unit, names);
            self.link_share(chosen[0].0).add(range);
        }
        taken || !peers.is_empty()
    }

    /// Whose turn it is in one group, which may have members with a key filter and without.
    fn pick<'r>(
        &mut self,
        audiences: &[&'r Audience],
        name: &[u8],
        reach: Eligibility,
    ) -> Option<(NextHop, &'r Group)> {
        let mut parts = audiences.iter().filter_map(|audience| audience.group(name));
        let first = parts.next()?;
        let parts: &[_] = match parts.next() {
            Some(second) => &[first, second],
            None => &[first],
        };
        let place = self.workspace.turns.pick(parts, reach, |target| {
            (target.since..target.until).contains(&self.context.source.applied)
                && self.sinks.is_open(target.sink)
        });
        Some((place?, &first.group))
    }

    /// The last member here of this group went while the message was on its way.
    #[cold]
    fn note_unserved(&mut self, route: &Route, group: &[u8]) {
        self.workspace.counters.drops += 1;
        let group = String::from_utf8_lossy(group).into();
        (self.workspace.unserved).insert(Loss::Share(route.id.clone(), group));
    }

    fn offer_to_member(&mut self, target: &LocalTarget, group: &Group, unit: Unit) -> bool {
        let encoding = self.sinks.all[target.sink].encoding;
        if !self.workspace.formats[encoding.0].encoding.names_groups() {
            return self.offer(target, unit);
        }
        let own_copy = Unit {
            group: Some(group),
            ..self.unit(unit.route, unit.messages)
        };
        self.offer(target, own_copy)
    }
}
