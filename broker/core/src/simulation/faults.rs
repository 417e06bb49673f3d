//! What goes wrong with brokers, links and clocks. Each fault ends by itself.

use super::{Event, Millis, World};

const HOUR_NS: i64 = 3_600_000_000_000;
/// A half-open connection is reset in the end.
const MUTE_TIME: Millis = 4000;
/// A broker that leaves is gone after this.
const LEAVE_TIME: Millis = 4200;

impl World {
    pub(super) fn skew_clock(&mut self, machine: usize) {
        self.machines[machine].skew_ns = self.rng.i64(-24 * HOUR_NS..24 * HOUR_NS);
    }

    pub(super) fn strike(&mut self) {
        let count = self.machines.len();
        let machine = self.rng.usize(..count);
        let other = (machine + self.rng.usize(1..count)) % count;
        // Some end just as the peers are being given up.
        let (least, most) = [(100, 2000), (2000, 9000), (4500, 5600)][self.rng.usize(..3)];
        let time = self.rng.u64(least..most);
        let until = self.now() + time;
        let broker = self.machines[machine]
            .broker
            .filter(|&broker| self.is_running(broker));
        match (self.rng.u8(..13), broker) {
            (0 | 1, _) => self.break_link(None),
            (2, _) => {
                let lanes = [[true, true], [true, false], [false, true]][self.rng.usize(..3)];
                self.break_link(Some(lanes));
            }
            (3, _) => self.cut(machine, other, time),
            (4, _) if count < 3 || self.rng.bool() => self.cut(machine, other, time),
            (4, _) => self.wall(machine, other, time),
            (5, _) => self
                .others(machine)
                .for_each(|other| self.cut(machine, other, time)),
            (6, _) => {
                self.note(format_args!(
                    "dials of machine {machine} are slow for {time} ms"
                ));
                self.machines[machine].slow_dials_until = until;
                self.disturb_all(machine, time + 2000);
            }
            (7, _) => {
                self.note(format_args!(
                    "machine {machine} refuses dials for {time} ms"
                ));
                self.machines[machine].refusing_until = until;
                self.disturb_all(machine, time);
                (self.others(machine)).for_each(|other| self.model.reach.hide([machine, other]));
            }
            (8, Some(broker)) => self.freeze(broker, time),
            (9 | 10, Some(broker)) => {
                self.machines[machine].is_dark = self.rng.bool();
                self.model.reach.crash(broker);
                self.end_process(broker);
            }
            (11, Some(broker)) => {
                self.note(format_args!("broker {broker} leaves"));
                self.disturb_all(machine, 0);
                self.healed_at = self.healed_at.max(self.now() + LEAVE_TIME);
                self.model.reach.end(broker, self.now());
                self.visit(broker, |node, now| node.leave(now.uptime));
            }
            _ => self.skew_clock(machine),
        }
    }

    pub(super) fn freeze(&mut self, broker: usize, time: Millis) {
        self.note(format_args!("broker {broker} freezes for {time} ms"));
        self.brokers[broker].frozen_until = self.now() + time;
        self.model.reach.hear_old_news(broker, self.now() + time);
        self.disturb_all(self.brokers[broker].machine, time);
    }

    pub(super) fn cut(&mut self, a: usize, b: usize, time: Millis) {
        self.note(format_args!("machines {a} and {b} are cut for {time} ms"));
        for (here, there) in [(a, b), (b, a)] {
            let until = self.machines[here].cut_until.entry(there).or_default();
            *until = (*until).max(self.agenda.now() + time);
        }
        self.part([a, b], time, false);
    }

    /// Resets the connections between two machines, and refuses new ones.
    pub(super) fn wall(&mut self, a: usize, b: usize, time: Millis) {
        self.note(format_args!(
            "machines {a} and {b} refuse each other for {time} ms"
        ));
        for (here, there) in [(a, b), (b, a)] {
            let until = self.machines[here].walled_until.entry(there).or_default();
            *until = (*until).max(self.agenda.now() + time);
        }
        for link in 0..self.links.len() {
            let machines = self.links[link].machines();
            if self.links[link].is_direct() && (machines == [a, b] || machines == [b, a]) {
                self.reset(link);
            }
        }
        self.part([a, b], time, true);
    }

    /// A fault keeps two machines apart, which on its own must not part brokers that have a third.
    fn part(&mut self, machines: [usize; 2], time: Millis, is_abrupt: bool) {
        let (count, now) = (self.machines.len(), self.now());
        self.healed_at = self.healed_at.max(now + time);
        let has_third = count > 2 && self.serving().len() == count;
        match has_third && self.model.reach.is_undisturbed(now) {
            true => self.model.reach.bypass(machines, now, time),
            // To a broker that has no detour, a refusal means that its peer is dead.
            false if is_abrupt => self.model.reach.sever(machines, now, time),
            false => self.model.reach.disturb(machines, now, time),
        }
    }

    /// Resets a link, or makes these of its lanes half-open.
    fn break_link(&mut self, mute: Option<[bool; 2]>) {
        let up: Vec<_> = (0..self.links.len())
            .filter(|&link| self.links[link].is_up())
            .collect();
        let Some(link) = self.rng.choice(up) else {
            return;
        };
        self.note(format_args!("link {link} breaks, mute: {mute:?}"));
        let machines = self.links[link].machines();
        self.disturb(machines, 0);
        let Some(lanes) = mute else {
            return self.reset(link);
        };
        self.links[link].is_mute = lanes;
        self.agenda.after(MUTE_TIME, Event::Reset(link));
        self.healed_at = self.healed_at.max(self.now() + MUTE_TIME);
        self.model.reach.prolong(machines, self.now() + MUTE_TIME);
    }

    fn others(&self, machine: usize) -> impl Iterator<Item = usize> + use<> {
        (0..self.machines.len()).filter(move |&other| other != machine)
    }

    fn disturb_all(&mut self, machine: usize, time: Millis) {
        self.others(machine)
            .for_each(|other| self.disturb([machine, other], time));
    }

    fn disturb(&mut self, machines: [usize; 2], time: Millis) {
        self.healed_at = self.healed_at.max(self.now() + time);
        self.model.reach.disturb(machines, self.now(), time);
    }
}
