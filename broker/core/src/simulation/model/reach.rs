//! Which brokers must count as linked, judged from the faults alone.
//!
//! One short fault must not part two brokers. A long one may, and so may two that overlap.
//! A cut between two that have a third must not part them, however long, while nothing else goes wrong.

use std::collections::BTreeMap;

use super::Millis;

/// Brokers agree again this soon after a fault.
pub const CONVERGENCE: Millis = 3000;
/// What belonged to the dead is gone this soon.
pub const CLEAN_UP: Millis = 6000;
const SHORT_FAULT: Millis = 2000;

#[derive(Default, Clone, Copy)]
struct Pair {
    disturbed_until: Millis,
    parted_until: Millis,
    /// The latest fault is a cut that a detour gets around.
    is_bypassed: bool,
    /// The disturbance that lasts until then.
    outage: Outage,
}

#[derive(Default, Clone, Copy)]
pub struct Outage {
    pub began_at: Millis,
    /// A broker has started in it or refused dials, so the other may not know that it is running.
    pub is_hidden: bool,
}

#[derive(Default)]
struct Life {
    machine: usize,
    /// Until then it was frozen, or heard of the past as if it were the present.
    behind_until: Millis,
    /// When it stopped serving.
    ended_at: Option<Millis>,
    has_crashed: bool,
}

#[derive(Default)]
pub struct Reach {
    pairs: BTreeMap<[usize; 2], Pair>,
    lives: Vec<Life>,
}

fn sorted([a, b]: [usize; 2]) -> [usize; 2] {
    [a.min(b), a.max(b)]
}

impl Reach {
    pub fn start(&mut self, machine: usize, machines: usize, now: Millis) {
        self.lives.push(Life {
            machine,
            ..Life::default()
        });
        for other in (0..machines).filter(|&other| other != machine && now > 0) {
            self.disturb([machine, other], now, 0);
            self.hide([machine, other]);
        }
    }

    pub fn disturb(&mut self, machines: [usize; 2], now: Millis, time: Millis) {
        self.endanger_detours(now);
        let pair = self.pairs.entry(sorted(machines)).or_default();
        if now >= pair.disturbed_until {
            pair.outage = Outage {
                began_at: now,
                is_hidden: false,
            };
        }
        let may_part = time > SHORT_FAULT || now < pair.disturbed_until;
        pair.disturbed_until = pair.disturbed_until.max(now + time + CONVERGENCE);
        if may_part {
            pair.parted_until = pair.disturbed_until;
        }
    }

    /// A fault that may part two brokers, however short it is.
    pub fn sever(&mut self, machines: [usize; 2], now: Millis, time: Millis) {
        self.disturb(machines, now, time);
        let pair = self.pairs.entry(sorted(machines)).or_default();
        pair.parted_until = pair.disturbed_until;
    }

    /// A cut that a third broker has to get around.
    pub fn bypass(&mut self, machines: [usize; 2], now: Millis, time: Millis) {
        let pair = self.pairs.entry(sorted(machines)).or_default();
        (pair.disturbed_until, pair.is_bypassed) = (now + time + CONVERGENCE, true);
    }

    pub fn is_undisturbed(&self, now: Millis) -> bool {
        self.pairs.values().all(|pair| pair.disturbed_until <= now)
    }

    /// Any further fault may be one of a detour.
    fn endanger_detours(&mut self, now: Millis) {
        for pair in self.pairs.values_mut() {
            if std::mem::take(&mut pair.is_bypassed) && now < pair.disturbed_until {
                pair.parted_until = pair.disturbed_until;
            }
        }
    }

    /// The latest fault lasts until then, although the brokers should get around it sooner.
    pub fn prolong(&mut self, machines: [usize; 2], until: Millis) {
        let pair = self.pairs.entry(sorted(machines)).or_default();
        let may_part = pair.parted_until == pair.disturbed_until;
        pair.disturbed_until = pair.disturbed_until.max(until + CONVERGENCE);
        if may_part {
            pair.parted_until = pair.disturbed_until;
        }
    }

    /// The latest fault can make a broker that runs look like one that does not.
    pub fn hide(&mut self, machines: [usize; 2]) {
        let pair = self.pairs.entry(sorted(machines)).or_default();
        pair.outage.is_hidden = true;
    }

    /// What disturbs two brokers now, if anything does.
    pub fn outage(&self, a: usize, b: usize, now: Millis) -> Option<Outage> {
        let machines = sorted([self.lives[a].machine, self.lives[b].machine]);
        let pair = self.pairs.get(&machines)?;
        (now < pair.disturbed_until).then_some(pair.outage)
    }

    pub fn hear_old_news(&mut self, broker: usize, until: Millis) {
        self.lives[broker].behind_until = until;
    }

    pub fn crash(&mut self, broker: usize) {
        self.lives[broker].has_crashed = true;
    }

    /// The broker serves no more.
    pub fn end(&mut self, broker: usize, now: Millis) {
        self.lives[broker].ended_at = Some(now);
        self.endanger_detours(now);
    }

    pub fn has_crashed(&self, broker: usize) -> bool {
        self.lives[broker].has_crashed
    }

    pub fn has_ended(&self, broker: usize) -> bool {
        self.lives[broker].ended_at.is_some()
    }

    /// Whether nothing may have parted two brokers since then, short of the end of one.
    pub fn is_whole(&self, a: usize, b: usize, since: Millis) -> bool {
        let machines = sorted([self.lives[a].machine, self.lives[b].machine]);
        a == b
            || (machines[0] != machines[1]
                && self
                    .pairs
                    .get(&machines)
                    .is_none_or(|pair| pair.parted_until <= since))
    }

    /// Whether all brokers have seen the same tables since then.
    pub fn is_calm(&self, since: Millis) -> bool {
        self.pairs.values().all(|pair| pair.parted_until <= since)
            && self
                .lives
                .iter()
                .all(|life| life.ended_at.is_none_or(|at| at + CLEAN_UP <= since))
    }

    /// Whether a broker has had the time to drop what ended then, wherever that was.
    pub fn must_have_dropped(&self, broker: usize, ended_at: Millis, now: Millis) -> bool {
        now >= ended_at.max(self.lives[broker].behind_until) + CLEAN_UP
    }
}
