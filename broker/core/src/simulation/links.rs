//! Dials and links: what the gRPC transport does for a real node.
//!
//! A link is four pipes, one for each lane and direction. Each keeps its order and has its own
//! delay, so the lanes overtake each other. Side 0 is the dialler's. A detour's pipes pass through a
//! third broker, whose stops and cuts hold them up.

use std::collections::VecDeque;

use super::{Broker, Event, Millis, World};
use crate::mesh::frames::{Control, Hello, Ordered};
use crate::mesh::{DialFailure, DialTarget, Lane, LinkId};
use crate::model::BrokerId;
use crate::rig::address;

const DIAL_TIMEOUT: Millis = 3000;
/// A packet that was held up for this long may speak for a broker that has since died.
const STALE_AFTER: Millis = 500;
const LANES: [Lane; 2] = [Lane::Ordered, Lane::Control];

#[derive(Debug, Clone, Copy)]
pub struct PipeId {
    link: usize,
    to: usize,
    lane: Lane,
}

#[derive(Debug)]
enum Packet {
    Hello(Hello),
    Attach,
    Ordered(Ordered),
    Control(Control),
    Refusal,
    End,
}

#[derive(Default)]
struct Pipe {
    packets: VecDeque<(Millis, Packet)>,
    longest_delay: Millis,
    is_planned: bool,
}

#[derive(Default)]
struct Side {
    machine: usize,
    /// The accepting side has none until the hello arrives.
    broker: Option<usize>,
    id: Option<LinkId>,
    has_control: bool,
    is_closed: bool,
    is_writing: bool,
    /// By lane, what is on its way here.
    pipes: [Pipe; 2],
}

#[derive(Clone, Copy)]
struct Detour {
    relay: usize,
    /// The dialler, and the broker that it asked for.
    ends: [usize; 2],
    /// The relay has stopped carrying it, and the ends are about to find that out.
    is_broken: bool,
}

pub struct LinkState {
    sides: [Side; 2],
    serial: u64,
    detour: Option<Detour>,
    /// By lane: it is half-open, so nothing passes and nobody is told.
    pub is_mute: [bool; 2],
}

impl LinkState {
    pub fn machines(&self) -> [usize; 2] {
        [self.sides[0].machine, self.sides[1].machine]
    }

    pub fn is_direct(&self) -> bool {
        self.detour.is_none()
    }

    pub fn is_up(&self) -> bool {
        self.sides.iter().all(|side| side.id.is_some())
    }
}

impl World {
    pub(super) fn dial(&mut self, broker: usize, target: &DialTarget, serial: u64) {
        let (target, detour) = match *target {
            DialTarget::Address(ref address) => (usize::from(address.port()) - 1, None),
            DialTarget::Detour { peer, via } => {
                let [peer, relay] = [peer, via].map(|id| self.broker_with(id));
                let detour = Detour {
                    relay,
                    ends: [broker, peer],
                    is_broken: false,
                };
                (self.brokers[peer].machine, Some(detour))
            }
        };
        let (link, machine) = (self.links.len(), self.brokers[broker].machine);
        let mut sides = [machine, target].map(|machine| Side {
            machine,
            ..Side::default()
        });
        sides[0].broker = Some(broker);
        for pipe in sides.iter_mut().flat_map(|side| &mut side.pipes) {
            pipe.longest_delay = [1, 5, 20, 60][self.rng.usize(..4)];
        }
        self.links.push(LinkState {
            sides,
            serial,
            detour,
            is_mute: [false; 2],
        });
        let is_slow = detour.is_none() && self.machines[target].slow_dials_until > self.now();
        let slowness = if is_slow { self.rng.u64(..2000) } else { 0 };
        let hello = Packet::Hello(self.hello(broker, serial));
        self.send_late(
            PipeId {
                link,
                to: 1,
                lane: Lane::Ordered,
            },
            hello,
            slowness,
        );
        self.agenda.after(DIAL_TIMEOUT, Event::DialTimeout(link));
    }

    pub(super) fn broker_with(&self, id: BrokerId) -> usize {
        let mut brokers = self.brokers.iter();
        brokers.position(|broker| broker.id == id).unwrap()
    }

    /// The broker that a link passes through.
    fn via(&self, link: usize) -> Option<BrokerId> {
        Some(self.brokers[self.links[link].detour?.relay].id)
    }

    /// Breaks a detour once one of the two sessions that carry it has ended.
    fn check_detour(&mut self, link: usize) {
        let Some(detour) = self.links[link].detour.filter(|it| !it.is_broken) else {
            return;
        };
        let (relay, ends) = (
            &self.brokers[detour.relay],
            detour.ends.map(|end| &self.brokers[end]),
        );
        let has_relay =
            |end: &&Broker| end.node.mesh().linked_peers().any(|(id, _)| id == relay.id);
        if !(ends.iter().all(has_relay) && relay.node.mesh().relays_between(ends.map(|end| end.id)))
        {
            self.links[link].detour = Some(Detour {
                is_broken: true,
                ..detour
            });
            self.reset(link);
        }
    }

    /// Until when nothing passes on a link.
    fn blocked_until(&self, link: usize) -> Millis {
        let cut = |a: usize, b| self.machines[a].cut_until.get(&b).copied().unwrap_or(0);
        let [a, b] = self.links[link].machines();
        match self.links[link].detour {
            None => cut(a, b),
            Some(detour) if detour.is_broken => 0,
            Some(Detour { relay, .. }) if !self.is_running(relay) => self.now() + 1,
            Some(Detour { relay, .. }) => {
                let middle = self.brokers[relay].machine;
                cut(a, middle).max(cut(middle, b))
            }
        }
    }

    fn hello(&self, broker: usize, serial: u64) -> Hello {
        Hello {
            id: self.brokers[broker].id,
            network: self.config.network.clone(),
            address: address(self.brokers[broker].machine),
            serial,
        }
    }

    fn pipe(&mut self, id: PipeId) -> &mut Pipe {
        &mut self.links[id.link].sides[id.to].pipes[id.lane as usize]
    }

    fn send(&mut self, link: usize, from: usize, lane: Lane, packet: Packet) {
        self.send_late(
            PipeId {
                link,
                to: 1 - from,
                lane,
            },
            packet,
            0,
        );
    }

    fn send_late(&mut self, id: PipeId, packet: Packet, extra: Millis) {
        let longest = self.pipe(id).longest_delay;
        let delay = self.rng.u64(..=longest) + extra;
        let due = self.now() + delay;
        self.pipe(id).packets.push_back((due, packet));
        self.plan_arrival(id, delay);
    }

    fn plan_arrival(&mut self, id: PipeId, delay: Millis) {
        if !std::mem::replace(&mut self.pipe(id).is_planned, true) {
            self.agenda.after(delay, Event::Arrive(id));
        }
    }

    pub(super) fn wake_writer(&mut self, broker: usize, id: LinkId, lane: Lane) {
        let Some(&(link, side)) = self.brokers[broker].links.get(&id) else {
            return;
        };
        if lane == Lane::Control {
            self.write_control(link, side);
        } else if !std::mem::replace(&mut self.links[link].sides[side].is_writing, true) {
            self.agenda
                .after(self.rng.u64(..3), Event::Write(link, side));
        }
    }

    pub(super) fn write_ordered(&mut self, link: usize, side: usize) {
        let Side {
            broker: Some(broker),
            id: Some(id),
            ..
        } = self.links[link].sides[side]
        else {
            return;
        };
        if self.is_alive(broker) && !self.is_running(broker) {
            return self.agenda.after(50, Event::Write(link, side));
        }
        self.links[link].sides[side].is_writing = false;
        while self.is_alive(broker)
            && let Ok(Some(mut ordered)) = self.brokers[broker].node.mesh_mut().next_ordered(id)
        {
            if let Ordered::Numbered(_, frame) = &mut ordered {
                (self.tamper)(frame);
            }
            self.send(link, side, Lane::Ordered, Packet::Ordered(ordered));
        }
    }

    fn write_control(&mut self, link: usize, side: usize) {
        while let Side {
            broker: Some(broker),
            id: Some(id),
            has_control: true,
            ..
        } = self.links[link].sides[side]
            && let Ok(Some(control)) = self.brokers[broker].node.mesh_mut().next_control(id)
        {
            self.send(link, side, Lane::Control, Packet::Control(control));
        }
    }

    pub(super) fn arrive(&mut self, id: PipeId) {
        let now = self.now();
        self.pipe(id).is_planned = false;
        self.check_detour(id.link);
        let link = &self.links[id.link];
        let side = &link.sides[id.to];
        if side.is_closed || side.broker.is_some_and(|broker| !self.is_alive(broker)) {
            return self.pipe(id).packets.clear();
        }
        let (machine, broker) = (&self.machines[side.machine], side.broker);
        if link.is_mute[id.lane as usize] {
            return;
        }
        let thaw = machine
            .broker
            .map_or(0, |broker| self.brokers[broker].frozen_until);
        let mended = self.blocked_until(id.link);
        if machine.is_dark || mended > now {
            // TCP takes its time to try again.
            let delay = mended.saturating_sub(now) + self.rng.u64(1..400);
            return self.plan_arrival(id, delay);
        }
        if thaw > now {
            let delay = thaw - now + self.rng.u64(..20);
            return self.plan_arrival(id, delay);
        }
        if let Some((due, packet)) = self.pipe(id).packets.pop_front_if(|(due, _)| *due <= now) {
            // A heartbeat that passes stuck changes also vouches for a table that is out of date.
            let is_old =
                now > due + STALE_AFTER || self.links[id.link].is_mute[Lane::Ordered as usize];
            if let Some(broker) = broker.filter(|_| is_old) {
                self.model.reach.hear_old_news(broker, now);
            }
            self.receive(id, packet);
        }
        if let Some(&(due, _)) = self.pipe(id).packets.front() {
            self.plan_arrival(id, due.saturating_sub(now));
        }
    }

    fn receive(&mut self, PipeId { link, to, .. }: PipeId, packet: Packet) {
        let [from, here] = [1 - to, to].map(|side| self.links[link].sides[side].machine);
        self.note(format_args!(
            "link {link}, machine {from} to {here}: {packet:?}"
        ));
        let Side { broker, id, .. } = self.links[link].sides[to];
        match (packet, broker.zip(id)) {
            (Packet::Hello(hello), _) if to == 1 => self.greet(link, hello),
            (Packet::Hello(hello), _) => self.take_answer(link, hello),
            (Packet::Refusal, _) => self.fail_dial(link, DialFailure::Refused),
            (Packet::End, None) if to == 0 => {
                self.fail_dial(link, DialFailure::Other("reset".into()))
            }
            (_, None) => self.close(link, to),
            (Packet::Attach, _) => {
                self.links[link].sides[to].has_control = true;
                self.write_control(link, to);
            }
            (Packet::Ordered(frame), Some((broker, id))) => self.visit(broker, |node, now| {
                node.receive_ordered(id, frame, now.uptime)
            }),
            (Packet::Control(frame), Some((broker, id))) => self.visit(broker, |node, now| {
                node.mesh_mut().receive_control(id, frame, now.uptime)
            }),
            (Packet::End, Some((broker, id))) => {
                self.visit(broker, |node, _| node.mesh_mut().closed(id))
            }
        }
    }

    fn greet(&mut self, link: usize, hello: Hello) {
        let [from, here] = self.links[link].machines();
        let machine = &self.machines[here];
        let walled_until = machine.walled_until.get(&from).copied().unwrap_or(0);
        let is_reached = |broker: &usize| match self.links[link].detour {
            None => machine.refusing_until.max(walled_until) <= self.now(),
            Some(detour) => detour.ends[1] == *broker,
        };
        let Some(broker) = machine.broker.filter(is_reached) else {
            self.send(link, 1, Lane::Ordered, Packet::Refusal);
            return self.close(link, 1);
        };
        let via = self.via(link);
        let id = self.visit(broker, |node, _| match via {
            None => node.mesh_mut().greeted(hello),
            Some(via) => node.mesh_mut().greeted_via(via, hello),
        });
        if id.is_some() || via.is_none() {
            self.send(link, 1, Lane::Ordered, Packet::Hello(self.hello(broker, 0)));
        }
        self.join(link, 1, broker, id);
    }

    fn take_answer(&mut self, link: usize, hello: Hello) {
        let LinkState { sides, serial, .. } = &self.links[link];
        let (broker, target, serial) =
            (sides[0].broker.unwrap(), address(sides[1].machine), *serial);
        let via = self.via(link);
        let id = self.visit(broker, |node, now| match via {
            None => node.mesh_mut().answered(&target, serial, hello, now.uptime),
            Some(via) => node.mesh_mut().answered_via(via, serial, hello, now.uptime),
        });
        if id.is_some() {
            self.links[link].sides[0].has_control = true;
            self.send(link, 0, Lane::Control, Packet::Attach);
        }
        self.join(link, 0, broker, id);
    }

    fn join(&mut self, link: usize, side: usize, broker: usize, id: Option<LinkId>) {
        let Some(id) = id else {
            return self.close(link, side);
        };
        self.brokers[broker].links.insert(id, (link, side));
        let side = &mut self.links[link].sides[side];
        (side.broker, side.id) = (Some(broker), Some(id));
    }

    fn fail_dial(&mut self, link: usize, failure: DialFailure) {
        let [dialler, target] = &self.links[link].sides;
        let (broker, target) = (dialler.broker.unwrap(), address(target.machine));
        if self.links[link].is_direct() {
            self.visit(broker, |node, _| {
                node.mesh_mut().dial_failed(&target, failure)
            });
        }
        self.close(link, 0);
    }

    pub(super) fn time_out(&mut self, link: usize) {
        let Side {
            broker: Some(broker),
            id: None,
            is_closed: false,
            ..
        } = self.links[link].sides[0]
        else {
            return;
        };
        if self.is_running(broker) {
            self.fail_dial(link, DialFailure::Other("no answer".into()));
        } else if self.is_alive(broker) {
            self.agenda.after(100, Event::DialTimeout(link));
        }
    }

    /// Closes one side's connections. What it has written still arrives.
    pub(super) fn close(&mut self, link: usize, from: usize) {
        let side = &mut self.links[link].sides[from];
        side.id = None;
        if !std::mem::replace(&mut side.is_closed, true) {
            for &lane in &LANES[..1 + usize::from(side.has_control)] {
                self.send(link, from, lane, Packet::End);
            }
        }
    }

    /// Drops what is on its way, and tells both sides.
    pub(super) fn reset(&mut self, link: usize) {
        self.links[link].is_mute = [false; 2];
        for side in 0..2 {
            for pipe in &mut self.links[link].sides[side].pipes {
                pipe.packets.clear();
            }
            self.send(link, 1 - side, Lane::Ordered, Packet::End);
        }
    }

    pub(super) fn close_links_of(&mut self, broker: usize) {
        for link in 0..self.links.len() {
            for side in 0..2 {
                if self.links[link].sides[side].broker == Some(broker) {
                    self.close(link, side);
                }
            }
        }
    }

    /// A machine that is back knows nothing of its old connections.
    pub(super) fn reset_links_of_the_dead(&mut self, machine: usize) {
        for link in 0..self.links.len() {
            if self.links[link]
                .sides
                .iter()
                .any(|side| side.machine == machine && side.broker.is_some() && !side.is_closed)
            {
                self.reset(link);
            }
        }
    }
}
