//! Machines, and the lives of the brokers on them: what the hub does for a real node.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Event, Millis, Model, Verdict, World};
use crate::mesh::{LinkId, MeshOutput};
use crate::model::{BrokerId, ClientId, Command, Now, Principal, Reply, TopicInfo};
use crate::node::{NewClient, Node, Stage, TICK};
use crate::rig::{Plain, Runner, address};
use crate::router::{EncodingId, SinkOutput};

const EPOCH_NS: i64 = 1_800_000_000_000_000_000;

/// What outlives a broker's restart.
#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub broker: Option<usize>,
    /// It is without power, so nothing tells its peers that its broker is gone.
    pub is_dark: bool,
    pub skew_ns: i64,
    pub slow_dials_until: Millis,
    pub refusing_until: Millis,
    /// By the other machine.
    pub cut_until: BTreeMap<usize, Millis>,
    /// By the other machine: a firewall between them refuses every dial.
    pub walled_until: BTreeMap<usize, Millis>,
}

pub struct Broker {
    pub id: BrokerId,
    pub machine: usize,
    pub node: Node,
    pub encoding: EncodingId,
    pub frozen_until: Millis,
    /// Which link, and which side of it, each of the node's links is.
    pub links: BTreeMap<LinkId, (usize, usize)>,
    pub clients: BTreeMap<ClientId, usize>,
    started_at: Millis,
    /// The client through which the model looks at this broker.
    probe: ClientId,
    is_exiting: bool,
}

pub fn new_client(name: String, encoding: EncodingId, lossy: bool) -> NewClient {
    NewClient {
        principal: Principal::trusted(name),
        instance: Vec::new(),
        encoding,
        lossy,
    }
}

impl World {
    pub(super) fn start(&mut self, machine: usize) {
        let (index, id) = (self.brokers.len(), BrokerId(self.rng.u64(..)));
        self.note(format_args!(
            "broker {index} starts on machine {machine} as {id:?}"
        ));
        let mut node = Node::new(id, self.config.clone(), self.clocks(machine, self.now()));
        let encoding = node.router().add_encoding(Box::new(Plain));
        let probe = node.connect(new_client("probe".into(), encoding, false));
        self.brokers.push(Broker {
            id,
            machine,
            node,
            encoding,
            frozen_until: 0,
            links: BTreeMap::new(),
            clients: BTreeMap::new(),
            started_at: self.now(),
            probe: probe.unwrap(),
            is_exiting: false,
        });
        self.machines[machine].broker = Some(index);
        self.model
            .reach
            .start(machine, self.machines.len(), self.now());
        if std::mem::take(&mut self.machines[machine].is_dark) {
            self.reset_links_of_the_dead(machine);
        }
        let addresses = (0..self.machines.len()).map(address);
        self.visit(index, |node, now| {
            node.start_joining(false, now.uptime);
            node.mesh_mut().name(addresses);
        });
        self.agenda.after(self.rng.u64(1..100), Event::Tick(index));
    }

    fn clocks(&self, machine: usize, started_at: Millis) -> Now {
        Now {
            uptime: Duration::from_millis(self.now() - started_at),
            unix_ns: EPOCH_NS + self.now() as i64 * 1_000_000 + self.machines[machine].skew_ns,
        }
    }

    pub(super) fn is_alive(&self, broker: usize) -> bool {
        self.machines[self.brokers[broker].machine].broker == Some(broker)
    }

    pub(super) fn is_running(&self, broker: usize) -> bool {
        self.is_alive(broker) && self.brokers[broker].frozen_until <= self.now()
    }

    pub(super) fn is_any_leaving(&self) -> bool {
        let mut alive = self.machines.iter().filter_map(|machine| machine.broker);
        alive.any(|broker| self.model.reach.has_ended(broker))
    }

    pub(super) fn serving(&self) -> Vec<usize> {
        let alive = self.machines.iter().filter_map(|machine| machine.broker);
        alive
            .filter(|&broker| {
                self.is_running(broker) && self.brokers[broker].node.stage() == Stage::Serving
            })
            .collect()
    }

    pub(super) fn visit<R>(&mut self, broker: usize, visit: impl FnOnce(&mut Node, Now) -> R) -> R {
        let now = self.clocks(
            self.brokers[broker].machine,
            self.brokers[broker].started_at,
        );
        let node = &mut self.brokers[broker].node;
        let result = visit(node, now);
        node.conclude(now.uptime);
        if !self.visited.contains(&broker) {
            self.visited.push(broker);
        }
        result
    }

    pub(super) fn tick(&mut self, broker: usize) {
        if self.is_running(broker) {
            self.visit(broker, |node, now| {
                node.tick(now);
                node.sinks_mut().end_gathering();
                node.do_chores();
            });
        }
        if self.is_alive(broker) {
            self.agenda
                .after(TICK.as_millis() as Millis, Event::Tick(broker));
        }
    }

    pub(super) fn run_errands(&mut self, broker: usize) -> Verdict {
        if !self.is_alive(broker) {
            return Ok(());
        }
        for output in std::mem::take(&mut self.brokers[broker].node.mesh_mut().outputs) {
            match output {
                MeshOutput::Dial(target, serial) => self.dial(broker, &target, serial),
                MeshOutput::Attach(..) | MeshOutput::EndCalls(_) => {}
                MeshOutput::Write(link, lane) => self.wake_writer(broker, link, lane),
                MeshOutput::Close(link) => {
                    if let Some((link, side)) = self.brokers[broker].links.remove(&link) {
                        self.close(link, side);
                    }
                }
            }
        }
        for id in std::mem::take(&mut self.brokers[broker].node.sinks_mut().woken) {
            if let Some(&client) = self.brokers[broker].clients.get(&id) {
                self.wake_reader(client)?;
            }
        }
        let Broker {
            node, is_exiting, ..
        } = &mut self.brokers[broker];
        if node.stage() == Stage::Left && !std::mem::replace(is_exiting, true) {
            self.agenda.after(self.rng.u64(..50), Event::Exit(broker));
        }
        Ok(())
    }

    pub(super) fn exit(&mut self, broker: usize) -> Verdict {
        if self.is_alive(broker) {
            for client in self.brokers[broker].clients.clone().into_values() {
                self.read_all(client)?;
            }
            self.end_process(broker);
        }
        Ok(())
    }

    /// Ends a broker with all its connections, and plans the next one on its machine.
    pub(super) fn end_process(&mut self, broker: usize) {
        self.note(format_args!("broker {broker} is gone"));
        let machine = self.brokers[broker].machine;
        self.machines[machine].broker = None;
        self.model.reach.end(broker, self.now());
        for client in std::mem::take(&mut self.brokers[broker].clients).into_values() {
            self.model.client_gone(client);
        }
        if !self.machines[machine].is_dark {
            self.close_links_of(broker);
        }
        let longest = [100, 2000, 8000][self.rng.usize(..3)];
        let pause = self.rng.u64(1..longest);
        self.healed_at = self.healed_at.max(self.now() + pause);
        self.agenda.after(pause, Event::Start(machine));
    }

    /// Has `check` judge what each serving broker lists.
    pub(super) fn audit(&mut self, check: fn(&Model, usize, &[TopicInfo]) -> Verdict) -> Verdict {
        for broker in self.serving() {
            let probe = self.brokers[broker].probe;
            let mut load = Vec::new();
            self.visit(broker, |node, now| {
                assert!(node.command(probe, 0, &Command::ListTopics, now.uptime));
                node.sinks_mut()
                    .take_load(probe, now.uptime, &mut load)
                    .unwrap();
            });
            let [SinkOutput::Reply(_, reply)] = &load[..] else {
                panic!("a listing got {load:?}");
            };
            let Reply::Listing(topics) = &**reply else {
                panic!("a listing got {reply:?}");
            };
            check(&self.model, broker, topics)?;
        }
        Ok(())
    }
}
