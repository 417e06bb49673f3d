//! Each receiver's share of a batch: a run is encoded once and added to the shares of all that
//! have room for it, and at the end each receiver gets its whole share in one step.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::{Dispatch, Unit};
use crate::model::{BrokerId, ClientId};
use crate::router::arena::{Arena, Share};
use crate::router::gathering::Gathering;
use crate::router::records;
use crate::router::route::{Links, LocalTarget};
use crate::router::sink::Pace;
use crate::router::workspace::Workspace;

/// Past this, the counts of skipped messages become notices, which have a budget.
const MAX_MISSED_TOPICS: usize = 1 << 17;

impl Dispatch<'_> {
    /// Gives the unit to a subscription's sink, or counts it as missed there.
    #[inline]
    pub(super) fn offer(&mut self, target: &LocalTarget, unit: Unit) -> bool {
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
    pub(super) fn encode_for_link(&mut self, unit: Unit, groups: &[u8]) -> Range<usize> {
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
    pub(super) fn link_share(&mut self, peer: BrokerId) -> &mut Share {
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
