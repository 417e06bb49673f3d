//! One broker as a state machine: the catalogue, the router and the mesh's rules, joined up.
//!
//! It has no socket, clock or random source. The edge feeds it, calls [`Node::settle`], and then
//! carries out each [`Output`] of [`Node::drain_outputs`].

mod answering;
mod appending;
mod changes;
mod clients;
mod commands;
mod consumers;
mod copying;
mod defining;
mod durable;
mod feeding;
mod following;
mod homes;
mod inspecting;
mod lease;
mod logs;
mod losses;
pub mod metrics;
mod missed;
mod outages;
mod outlets;
mod output;
mod outsider;
mod owning;
mod peers;
mod pending;
mod publications;
mod publishing;
mod selecting;
pub mod status;
mod subscribing;
mod tails;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use answering::Answers;
use clients::Client;
pub use clients::NewClient;
use consumers::Consumers;
pub use durable::{Done, Job};
use homes::Homes;
pub use inspecting::{Activity, Contact, Identity};
use lease::LeaseState;
pub use lease::{LEASE_PATIENCE, Lease};
use losses::Losses;
use metrics::Metrics;
use missed::Missed;
use outages::Outages;
pub use output::Output;
use outsider::Outsider;
use pending::Pending;
use publications::Publications;
use slotmap::SecondaryMap;
pub use tails::Spot;
use tails::Tails;

use crate::Limits;
use crate::catalogue::Catalogue;
use crate::mesh::Mesh;
use crate::mesh::frames::Control;
use crate::model::{BrokerId, ClientId, Ending, Map, Now, Refusal, TopicId};
use crate::router::Router;

/// How often the edge calls [`Node::tick`].
pub const TICK: Duration = Duration::from_millis(100);
/// Clients wait no longer than this for a starting broker, or a stopping one for its peers.
const STAGE_LIMIT: Duration = Duration::from_secs(4);

/// Where a broker is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It serves the mesh, while new clients wait. A directory may still have addresses to add.
    Joining {
        until: Duration,
        asking_directory: bool,
    },
    Serving,
    /// It takes no more requests, and waits for the last messages of its peers.
    Leaving {
        until: Duration,
    },
    /// Its connections are being closed.
    Left,
}

impl Stage {
    pub fn is_stopping(&self) -> bool {
        matches!(self, Self::Leaving { .. } | Self::Left)
    }
}

pub struct Node {
    me: BrokerId,
    config: Limits,
    catalogue: Catalogue,
    pub(crate) router: Router,
    pub(crate) mesh: Mesh,
    stage: Stage,
    /// The last that was given out.
    told_stage: Stage,
    clients: SecondaryMap<ClientId, Client>,
    instances: Map<Vec<u8>, ClientId>,
    /// Clients that have gone, and whose topics and subscriptions are still being removed.
    departed: VecDeque<(ClientId, Ending)>,
    /// For how many ticks there have been such clients.
    reaping_ticks: u32,
    publications: Publications,
    homes: Homes,
    consumers: Consumers,
    /// Commands that wait for the peers, by the version of our table that they wait for.
    pending: VecDeque<Pending>,
    /// Peers' deletes that have taken effect here: the version that they wait for, and who asked with which ticket.
    deletes: VecDeque<(u64, BrokerId, u64)>,
    last_ticket: u64,
    metrics: Metrics,
    /// The clocks at the last tick.
    clock: Now,
    tails: Tails,
    /// The partition that each durable topic's next keyless message goes to.
    turns: Map<TopicId, u32>,
    /// What clients have published on durable topics, and is not stored yet.
    unstored_bytes: usize,
    answers: Answers,
    lease: LeaseState,
    missed: Missed,
    outages: Outages,
    outsider: Outsider,
    losses: Losses,
    pub(crate) jobs: Vec<Job>,
    awaits_store: bool,
    /// Set when a session with a peer begins or ends.
    has_peer_news: bool,
    /// Set when a definition or a stored topic comes, changes or goes.
    has_definition_news: bool,
    /// Set when a stored topic's log is found to lack messages.
    has_gap_news: bool,
}

impl Node {
    pub fn new(me: BrokerId, config: Limits, now: Now) -> Self {
        Self {
            me,
            catalogue: Catalogue::default(),
            router: Router::new(me, &config),
            mesh: Mesh::new(me, config.network.clone(), now),
            config,
            stage: Stage::Serving,
            told_stage: Stage::Serving,
            clients: SecondaryMap::new(),
            instances: Map::default(),
            departed: VecDeque::new(),
            reaping_ticks: 0,
            publications: Publications::default(),
            homes: Homes::default(),
            consumers: Consumers::default(),
            deletes: VecDeque::new(),
            last_ticket: 0,
            pending: VecDeque::new(),
            metrics: Metrics::default(),
            clock: now,
            tails: Tails::default(),
            turns: Map::default(),
            unstored_bytes: 0,
            answers: Answers::default(),
            lease: LeaseState::default(),
            missed: Missed::default(),
            outages: Outages::default(),
            outsider: Outsider::default(),
            losses: Losses::default(),
            jobs: Vec::new(),
            awaits_store: false,
            has_peer_news: false,
            has_definition_news: false,
            has_gap_news: false,
        }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// For the links, which feed it what they hear and take what it has to send.
    pub fn mesh_mut(&mut self) -> &mut Mesh {
        &mut self.mesh
    }

    pub fn router(&mut self) -> &mut Router {
        &mut self.router
    }

    /// Whether a joining broker's clients also wait for it to learn of the durable topics.
    pub fn set_awaits_store(&mut self, awaits: bool) {
        self.awaits_store = awaits;
    }

    /// Whether a joining broker has yet to hear from the directory or to try an address.
    pub fn is_looking_for_peers(&self) -> bool {
        matches!(self.stage, Stage::Joining { asking_directory, .. } if asking_directory || !self.mesh.has_tried_all())
    }

    /// Makes new clients wait until the mesh has tried every address that it is about to be given.
    pub fn start_joining(&mut self, asking_directory: bool, now: Duration) {
        if self.stage == Stage::Serving {
            self.stage = Stage::Joining {
                until: now + STAGE_LIMIT,
                asking_directory,
            };
        }
    }

    /// The directory has answered, or failed to.
    pub fn directory_tried(&mut self) {
        if let Stage::Joining {
            asking_directory, ..
        } = &mut self.stage
        {
            *asking_directory = false;
        }
    }

    /// Stops in order: what was accepted here or sent by a peer is still delivered.
    pub fn leave(&mut self, now: Duration) {
        if !self.is_stopping() {
            self.stage = Stage::Leaving {
                until: now + STAGE_LIMIT,
            };
            self.flush_logs(None, now);
            self.mesh.leave();
        }
    }

    fn is_stopping(&self) -> bool {
        self.stage.is_stopping()
    }

    pub fn tick(&mut self, now: Now) {
        self.clock = now;
        self.mesh.messages = self.messages();
        self.mesh.tick(now.uptime, self.client_count());
        self.hear_news(now.uptime);
        self.router.tick(now.uptime);
        self.review_outages(now.uptime);
        self.tick_losses(now.uptime);
        self.expire_pending(now.uptime);
        self.collect(now.uptime);
        self.tick_metrics(now);
        self.tick_lease(now);
        self.reaping_ticks = if self.departed.is_empty() {
            0
        } else {
            self.reaping_ticks + 1
        };
        match self.stage {
            Stage::Joining { until, .. } if now.uptime >= until => self.stage = Stage::Serving,
            Stage::Leaving { until } if now.uptime >= until => self.close_all(),
            _ => {}
        }
    }

    /// Draws the consequences of whatever was fed in last.
    pub fn settle(&mut self, now: Duration) {
        self.hear_news(now);
        self.complete_pending();
        self.note_receptions();
        while self.replenish_consumers() || self.feed_consumers(now) {}
        self.report_counts();
        self.report_shares();
        for (peer, flow) in self.router.sinks.flow.drain(..) {
            self.mesh.send_control(peer, Control::Flow(flow));
        }
        match self.stage {
            Stage::Joining { .. } if !self.awaits_store && !self.is_looking_for_peers() => {
                self.stage = Stage::Serving
            }
            Stage::Leaving { .. }
                if self.mesh.confirmed() == self.mesh.version()
                    && self.unstored_bytes == 0
                    && self.answers.is_empty() =>
            {
                self.close_all()
            }
            _ => {}
        }
    }

    fn close_all(&mut self) {
        self.stage = Stage::Left;
        self.expire_pending(Duration::MAX);
        for id in self.router.sinks.ids() {
            self.router.sinks.close(id, Refusal::ShuttingDown);
        }
    }
}
