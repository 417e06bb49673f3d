//! The course of one run: faults under traffic, healing, fresh traffic, and an empty network.

use super::model::{CONVERGENCE, Promise, Request, Sent, TOPICS, Wanted, ensure};
use super::{Millis, Model, Verdict, World};

const STORM_TIME: Millis = 14_000;
/// Enough for a few round trips on a healthy network.
const MOMENT: Millis = 500;

impl World {
    pub(super) fn run(&mut self) -> Verdict {
        self.boot()?;
        self.storm()?;
        self.heal()?;
        self.race()?;
        self.send_fresh_messages()?;
        self.empty()
    }

    pub(super) fn boot(&mut self) -> Verdict {
        for machine in 0..self.machines.len() {
            self.skew_clock(machine);
            self.start(machine);
        }
        self.pass(MOMENT)
    }

    fn storm(&mut self) -> Verdict {
        let actions_per_fault = [20, 60, 60, 200][self.rng.usize(..4)];
        while self.now() < STORM_TIME {
            self.act();
            self.settle()?;
            if self.rng.u32(..actions_per_fault) == 0 {
                self.strike();
            }
            // Bursts make requests cross.
            let longest = [2, 20, 200][self.rng.usize(..3)];
            let pause = self.rng.u64(..longest);
            self.pass(pause)?;
        }
        Ok(())
    }

    pub(super) fn heal(&mut self) -> Verdict {
        while self.now() < self.healed_at || self.is_any_leaving() {
            self.act();
            self.pass(self.healed_at.saturating_sub(self.now()).clamp(1, 100))?;
        }
        self.note(format_args!("all faults are over"));
        for client in self.connected() {
            self.clients[client].slowness = 0;
            self.read_all(client)?;
        }
        self.pass(CONVERGENCE)?;
        for broker in self.machines.iter().map(|machine| machine.broker.unwrap()) {
            let peers = self.brokers[broker].node.mesh().serving_peers().count();
            ensure!(
                peers == self.machines.len() - 1,
                Promise::Heals,
                "broker {broker} has {peers} peers"
            );
        }
        self.audit(Model::check_converged)?;
        self.check_nothing_owed()
    }

    /// A new client at each broker creates the same id at once.
    fn race(&mut self) -> Verdict {
        let topic = TOPICS.len() - 1;
        let brokers = self.serving().into_iter();
        let racers: Vec<_> = brokers
            .map(|broker| self.connect(broker, 0, false))
            .collect();
        for &racer in &racers {
            self.ask(racer, Request::Create(topic));
            let pause = self.rng.u64(..5);
            self.pass(pause)?;
        }
        self.pass(MOMENT)?;
        let winners = racers
            .iter()
            .flat_map(|&racer| self.model.publications(racer))
            .count();
        ensure!(
            winners == 1,
            Promise::Everywhere,
            "{winners} simultaneous creates succeeded"
        );
        for racer in racers {
            self.ask(racer, Request::Subscribe(Wanted::pattern("#")));
        }
        self.pass(MOMENT)
    }

    fn send_fresh_messages(&mut self) -> Verdict {
        self.model.demand_everything();
        for publisher in self.connected() {
            for (topic, owner) in self.model.publications(publisher) {
                let sent = Sent {
                    publisher,
                    topic,
                    owner,
                    key: "x",
                    is_undeclared: false,
                };
                // A large message may have filled a small budget for a moment.
                let deadline = self.now() + MOMENT;
                while !self.publish(publisher, vec![sent]) {
                    ensure!(
                        self.now() < deadline,
                        Promise::Heals,
                        "client {publisher} is held back"
                    );
                    self.pass(20)?;
                }
                self.settle()?;
            }
        }
        self.pass(MOMENT)?;
        self.model.check_groups_served()?;
        self.check_nothing_owed()
    }

    fn check_nothing_owed(&mut self) -> Verdict {
        let mut clients = self.connected().into_iter();
        clients.try_for_each(|client| self.model.check_nothing_owed(client, true))
    }

    fn empty(&mut self) -> Verdict {
        self.connected()
            .into_iter()
            .for_each(|client| self.disconnect(client));
        self.pass(MOMENT)?;
        for broker in self.serving() {
            let node = &mut self.brokers[broker].node;
            let mut leftovers = crate::rig::leftovers(node);
            leftovers.extend(node.do_chores().then_some("departed clients"));
            ensure!(
                leftovers.is_empty(),
                Promise::NothingLeft,
                "broker {broker} keeps {leftovers:?}"
            );
        }
        Ok(())
    }
}
