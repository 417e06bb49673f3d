//! One batch's way through the router: each run is encoded once and offered to its receivers, and
//! at the end each receiver gets its whole share in one step.

use std::ops::Range;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::arena::{Arena, Share};
use super::bound::Pick;
use super::draft::Draft;
use super::gathering::Gathering;
use super::groups::Eligibility;
use super::records;
use super::route::{Audience, Links, LocalTarget, NextHop, Route};
use super::sink::Pace;
use super::sinks::Sinks;
use super::subscriptions::Subscriptions;
use super::workspace::Workspace;
use crate::catalogue::Catalogue;
use crate::model::{Acked, Batch, BrokerId, ClientId, Group, Loss, Message, Origin};

/// Past this, the counts of skipped messages become notices, which have a budget.
const MAX_MISSED_TOPICS: usize = 1 << 17;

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

    /// Gives the unit to a subscription's sink, or counts it as missed there.
    #[inline]
    fn offer(&mut self, target: &LocalTarget, unit: Unit) -> bool {
        let budget = self.sinks.budget;
        let Some(sink) = self.sinks.all.get_mut(target.sink) else {
            return false;
        };
        if !(target.since..target.until).contains(&self.context.source.applied)
            || sink.closing.is_some()
            || sink.offered == unit.number
        {
            return false;
        }
        sink.offered = unit.number;
        if target.since != 0 {
            sink.start_early(target.subscription);
        }
        let shares = &self.workspace.shares;
        let backlog = sink.outbox.backlog() + sink.share.map_or(0, |index| shares[index].1.bytes);
        let limit = match (target.lossy, sink.is_lossy()) {
            // It leaves room, or it would make the publishers of the sink's other subscriptions wait.
            (true, _) => budget / 2,
            (false, true) => budget,
            (false, false) => usize::MAX,
        };
        if backlog >= limit.min(self.fair_share)
            && !target.paced
            && (backlog >= self.fair_share || sink.beside_large(backlog) >= limit)
        {
            self.skip(target, unit, backlog);
            return true;
        }
        if sink.arrears.is_some() {
            self.report_missed(target.sink);
        }

        let sink = &mut self.sinks.all[target.sink];
        let Workspace {
            formats,
            shares,
            staged,
            counters,
            ..
        } = &mut *self.workspace;
        let format = &mut formats[sink.encoding.0];
        if format.last.0 != unit.number {
            if !format.arena.is_open() {
                format.arena.open_for(self.batch);
                format.encoding.begin(self.context.origin);
            }
            if let Some(group) = unit.group {
                format.encoding.name_group(group);
            }
            let start = format.arena.position();
            format
                .encoding
                .encode(unit.route, unit.number, unit.messages, &mut format.arena);
            format.last = (unit.number, start..format.arena.position());
        }
        let index = *sink.share.get_or_insert_with(|| {
            if *staged == shares.len() {
                shares.push(Default::default());
            }
            shares[*staged].0 = target.sink;
            *staged += 1;
            *staged - 1
        });
        let share = &mut shares[index].1;
        share.add(format.last.1.clone());
        share.messages += unit.messages.len() as u64;
        counters.sent += unit.messages.len() as u64;
        let bytes = format.last.1.len();
        if bytes >= budget / 4 && unit.messages.len() == 1 {
            let start = sink.outbox.written() + backlog as u64;
            sink.large = start..start + bytes as u64;
        }
        if backlog + bytes >= budget && limit == usize::MAX && !target.paced {
            self.fill(target);
        }
        true
    }

    /// Tells a sink of what it has missed, behind what it has of this batch so far.
    #[cold]
    fn report_missed(&mut self, id: ClientId) {
        let sink = &mut self.sinks.all[id];
        if sink.arrears.as_ref().is_none_or(|it| it.missed.is_empty()) {
            return;
        }
        if let Some(index) = sink.share {
            let arena = &mut self.workspace.formats[sink.encoding.0].arena;
            let share = &mut self.workspace.shares[index].1;
            arena.seal();
            sink.outbox.copy_in(arena, share);
            let batch = self.sinks.batches.open(self.context.now, 0, 0);
            self.sinks.mark(id, batch, share.messages, share.bytes);
            share.clear();
        }
        self.sinks.talk(id, |sink| sink.report_missed());
    }

    /// Makes the publishers of a sink that is over its budget wait.
    #[cold]
    fn fill(&mut self, target: &LocalTarget) {
        let sink = &self.sinks.all[target.sink];
        if !sink.is_full() {
            let (since, written) = (self.context.now, sink.outbox.written());
            (self.sinks).set_pace(target.sink, Pace::Full { since, written });
        }
        if let Some(peer) = self.context.source.peer
            && let Some(subscription) = self.subscriptions.get(target.subscription)
        {
            (self.sinks).pause(target.sink, peer, &subscription.interest.selector);
        }
    }

    #[cold]
    fn skip(&mut self, target: &LocalTarget, unit: Unit, backlog: usize) {
        let (id, count) = (&unit.route.id, unit.messages.len() as u64);
        self.workspace.counters.drops += count;
        let sink = &mut self.sinks.all[target.sink];
        let missed = &mut sink.arrears.get_or_insert_default().missed;
        missed
            .entry(id.clone())
            .or_insert_with(|| (self.context.catalogue.describe_or_bare(id), 0))
            .1 += count;
        let is_crowded = missed.len() >= MAX_MISSED_TOPICS;
        if sink.pace != Pace::Lossy && (!target.lossy || backlog >= self.fair_share) {
            let behind_at = self.context.now;
            (self.sinks).set_pace(target.sink, Pace::Stalled { behind_at });
        }
        if is_crowded && self.sinks.all[target.sink].share.is_none() {
            self.sinks.talk(target.sink, |sink| sink.report_missed());
        }
    }

    #[inline]
    fn encode_for_link(&mut self, unit: Unit, groups: &[u8]) -> Range<usize> {
        let arena = &mut self.workspace.link_arena;
        if !arena.is_open() {
            arena.open_for(self.batch);
        }
        let start = arena.position();
        let (id, incarnation) = (&unit.route.id, unit.route.incarnation);
        records::encode(id, incarnation, self.acked, groups, unit.messages, arena);
        start..arena.position()
    }

    #[inline]
    fn link_share(&mut self, peer: BrokerId) -> &mut Share {
        let shares = &mut self.workspace.link_shares;
        let index = shares.iter().position(|(other, _)| *other == peer);
        let index = index.unwrap_or_else(|| {
            shares.push((peer, Share::default()));
            shares.len() - 1
        });
        &mut shares[index].1
    }

    /// Queues every sink's share, and hands each peer's to `links`.
    pub fn finish(self, links: &mut impl Links) {
        let Workspace {
            formats,
            shares,
            staged,
            link_arena,
            link_shares,
            ..
        } = self.workspace;
        formats.iter_mut().for_each(|format| format.arena.seal());
        let shared_bytes = formats.iter().map(|format| format.arena.position()).sum();
        let mut opened = None;
        let is_spread_thin = Gathering::is_spread_thin(self.batch.messages.len(), *staged);
        for (id, share) in &mut shares[..std::mem::take(staged)] {
            let sink = &mut self.sinks.all[*id];
            sink.share = None;
            if sink.closing.is_none() {
                let batch = *opened.get_or_insert_with(|| {
                    self.sinks
                        .batches
                        .open(self.context.now, self.delivered, shared_bytes)
                });
                let arena = &formats[sink.encoding.0].arena;
                let copies = share.is_better_copied(sink.outbox.backlog());
                if copies {
                    sink.outbox.copy_in(arena, share)
                } else {
                    sink.outbox.share_in(arena, share)
                }
                let backlog = sink.outbox.backlog();
                (self.sinks).mark(
                    *id,
                    batch,
                    share.messages,
                    share.bytes * usize::from(copies),
                );
                if !self.sinks.gathering.holds(*id, backlog, is_spread_thin) {
                    self.sinks.wake(*id);
                }
            }
            share.clear();
        }
        formats.iter_mut().for_each(|format| format.arena.close());
        self.sinks.enforce_total();

        link_arena.seal();
        link_shares.retain(|(_, share)| share.bytes > 0);
        for (peer, share) in link_shares {
            links.forward(*peer, self.context.origin, pieces(link_arena, share));
            share.clear();
        }
        link_arena.close();
    }
}

fn pieces(arena: &Arena, share: &Share) -> Vec<Bytes> {
    if share.is_better_copied(0) {
        let mut copy = BytesMut::with_capacity(share.bytes);
        arena.copy(&share.ranges, &mut copy);
        return vec![copy.freeze()];
    }
    arena
        .slices(&share.ranges)
        .map(|(piece, range)| piece.slice(range))
        .collect()
}
