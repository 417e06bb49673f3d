//! A seeded simulation of a network of production nodes, in one thread and in virtual time.
//!
//! `script` says what a run does. `brokers`, `links` and `clients` stand in for the edge, `faults`
//! harms them, and `model` judges what the clients hear.

mod agenda;
mod brokers;
mod clients;
mod detour_scenes;
mod faults;
mod links;
mod model;
mod scenes;
mod script;
mod tests;
mod trace;
mod workload;

use agenda::{Agenda, Event, Millis};
use brokers::{Broker, Machine};
use clients::Client;
use fastrand::Rng;
use links::LinkState;
use model::{Model, Verdict};
use trace::Trace;

use crate::NodeLimits;
use crate::mesh::frames::SessionFrame;

/// Changes a frame on its way, to show that the model notices.
type Tamper = fn(&mut SessionFrame);

/// Brokers, links and clients are known by their positions here, and stay when they have ended.
struct World {
    rng: Rng,
    agenda: Agenda,
    config: NodeLimits,
    machines: Vec<Machine>,
    brokers: Vec<Broker>,
    links: Vec<LinkState>,
    clients: Vec<Client>,
    model: Model,
    trace: Trace,
    tamper: Tamper,
    /// The brokers that have been fed since their outputs were last carried out.
    visited: Vec<usize>,
    /// Whether a command has been answered since the listings were last checked.
    is_audit_due: bool,
    /// When the last fault so far is over.
    healed_at: Millis,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = NodeLimits {
            outbound_bytes: [1 << 10, 1 << 12, 1 << 20][rng.usize(..3)],
            ..NodeLimits::default()
        };
        let machines = [2, 3, 3, 3, 4][rng.usize(..5)];
        Self {
            rng,
            agenda: Agenda::default(),
            config,
            machines: vec![Machine::default(); machines],
            brokers: Vec::new(),
            links: Vec::new(),
            clients: Vec::new(),
            model: Model::default(),
            trace: Trace::Off,
            tamper: |_| {},
            visited: Vec::new(),
            is_audit_due: false,
            healed_at: 0,
        }
    }

    fn now(&self) -> Millis {
        self.agenda.now()
    }

    fn note(&mut self, what: std::fmt::Arguments) {
        self.trace.note(self.agenda.now(), what);
    }

    fn pass(&mut self, time: Millis) -> Verdict {
        let end = self.now() + time;
        self.settle()?;
        while let Some(event) = self.agenda.next_until(end) {
            self.model.now = self.now();
            self.handle(event)?;
            self.settle()?;
        }
        self.model.now = end;
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Verdict {
        match event {
            Event::Tick(broker) => self.tick(broker),
            Event::Start(machine) => self.start(machine),
            Event::Exit(broker) => return self.exit(broker),
            Event::Write(link, side) => self.write_ordered(link, side),
            Event::Arrive(pipe) => self.arrive(pipe),
            Event::DialTimeout(link) => self.time_out(link),
            Event::Reset(link) => self.reset(link),
            Event::Read(client) => return self.read_late(client),
            Event::Deadline(client, request) => return self.check_deadline(client, request),
        }
        Ok(())
    }

    /// Does what the nodes ask of the edge, until they ask no more.
    fn settle(&mut self) -> Verdict {
        while let Some(broker) = self.visited.pop() {
            self.run_errands(broker)?;
        }
        if std::mem::take(&mut self.is_audit_due) {
            self.audit(Model::check_listing)?;
        }
        Ok(())
    }
}
