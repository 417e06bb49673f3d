//! One broker as a state machine: the catalogue, the router and the mesh's rules, joined up.
//!
//! It has no socket, clock or random source. Whoever runs it feeds it, calls [`Node::settle`], acts
//! on each [`StorageEvent`], and then carries out each [`NodeOutput`].
//!
//! It keeps no messages. Of a stored topic it knows the id and the home, and it hands what is
//! published there to the layer above.

mod clients;
mod commands;
mod definitions;
mod departures;
mod losses;
pub mod metrics;
mod outages;
mod output;
mod owning;
mod peers;
mod publications;
mod requests;
mod selecting;
mod state;
pub mod status;
mod subscribing;
mod suspects;
#[cfg(test)]
mod tests;

use std::mem::take;
use std::time::Duration;

pub use clients::{Activity, Clients, Contact, Identity, NewClient};
use commands::PendingCommands;
pub use commands::Ticket;
pub use definitions::LocalDefinitions;
use departures::Departures;
use losses::Losses;
use metrics::{Fans, Figures, Metrics};
use outages::Outages;
pub use output::{NodeOutput, Stage, StorageEvent};
pub use requests::PublishContext;
use state::NodeState;
use status::Status;
pub use suspects::Suspects;

use crate::NodeLimits;
use crate::catalogue::{Catalogue, Durable};
use crate::mesh::Mesh;
use crate::mesh::frames::Control;
use crate::model::{
    BrokerId, ClientId, Ending, Loss, NoticeKind, Now, Patterns, Principal, Refusal, Set, TopicId,
};
use crate::router::{Router, Sinks, Subscriptions};

/// How often [`Node::tick`] is called.
pub const TICK: Duration = Duration::from_millis(100);
/// Clients wait no longer than this for a starting broker, or a stopping one for its peers.
const STAGE_LIMIT: Duration = Duration::from_secs(4);

pub struct Node {
    state: NodeState,
    commands: PendingCommands,
    departures: Departures,
    outages: Outages,
    losses: Losses,
    metrics: Metrics,
    /// The last stage that was given out.
    told_stage: Stage,
}

impl Node {
    pub fn new(me: BrokerId, limits: NodeLimits, now: Now) -> Self {
        Self {
            state: NodeState::new(me, limits, now),
            commands: PendingCommands::default(),
            departures: Departures::default(),
            outages: Outages::default(),
            losses: Losses::default(),
            metrics: Metrics::default(),
            told_stage: Stage::Serving,
        }
    }

    pub fn id(&self) -> BrokerId {
        self.state.me
    }

    pub fn stage(&self) -> Stage {
        self.state.stage
    }

    /// The clocks at the last tick.
    pub fn clock(&self) -> Now {
        self.state.clock
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.state.catalogue
    }

    pub fn clients(&self) -> &Clients {
        &self.state.clients
    }

    pub fn clients_mut(&mut self) -> &mut Clients {
        &mut self.state.clients
    }

    pub fn mesh(&self) -> &Mesh {
        &self.state.mesh
    }

    /// For the links, which feed it what they hear and take what it has to send.
    pub fn mesh_mut(&mut self) -> &mut Mesh {
        &mut self.state.mesh
    }

    pub fn router(&mut self) -> &mut Router {
        &mut self.state.router
    }

    pub fn sinks(&self) -> &Sinks {
        &self.state.router.sinks
    }

    pub fn sinks_mut(&mut self) -> &mut Sinks {
        &mut self.state.router.sinks
    }

    pub fn subscriptions(&self) -> &Subscriptions {
        self.state.router.subscriptions()
    }

    pub fn definitions(&mut self) -> LocalDefinitions<'_> {
        LocalDefinitions(&mut self.state)
    }

    pub fn status(&self) -> Status {
        Status::of(&self.state)
    }

    /// Empty fans, if the metrics need them counted anew. A caller can do that in slices.
    pub fn outdated_fans(&self) -> Option<Fans> {
        self.metrics.outdated_fans(&self.state)
    }

    pub fn metrics(&mut self, counted: Option<Fans>) -> Figures {
        self.metrics.with_fans(&self.state, counted)
    }

    /// Takes today's users, by whose rights their bindings copy.
    pub fn set_users(&mut self, users: Vec<Principal>) {
        self.state.catalogue.set_users(users);
        self.state.router.forget_routes();
    }

    /// Lists a durable topic, which takes the id from any other holder, or with none removes it.
    /// The subscribers of one that is removed are told `ending`, if that is given.
    pub fn set_durable(&mut self, id: &TopicId, durable: Option<Durable>, ending: Option<Ending>) {
        let state = &mut self.state;
        state.router.forget_route(id);
        match id.is_mailboxes() {
            // See `Catalogue::target_of`.
            true => state.router.forget_routes(),
            false => state.outdate_bindings_to(id),
        }
        state.has_definition_news = true;
        if let Some(mut ended) = state.catalogue.set_durable(id, durable) {
            ended.ending = ending.unwrap_or(ended.ending);
            state.end_topic(&ended);
        }
    }

    /// Refuses these ids, which are durable at other brokers but cannot be stored from here.
    pub fn set_unavailable(&mut self, ids: Set<TopicId>, why: &str) {
        let mut fresh = Patterns::default();
        for id in self.state.catalogue.set_unavailable(ids, why) {
            fresh.edit(id.as_str(), |list| list.push(()));
            self.state.router.forget_route(&id);
        }
        if !fresh.is_empty() {
            self.state.tell_each(|_, _, it| {
                let (text, mut kind) = (it.interest.selector.text.as_str(), None);
                fresh.overlapping(text, |()| kind = Some(NoticeKind::Missed(0)));
                kind
            });
        }
    }

    /// Sends one client a notice about a topic or a pattern.
    pub fn tell(&mut self, client: ClientId, id: &TopicId, kind: NoticeKind) {
        self.state.tell(client, id, kind);
    }

    /// Has the subscribers told, here and at every peer.
    pub fn report_loss(&mut self, loss: Loss) {
        self.losses.add(loss);
    }

    /// Whether a peer that has lately fallen silent had claimed a memory topic with this id.
    pub fn is_at_absent_peer(&self, id: &TopicId, now: Duration) -> bool {
        self.outages.is_at_absent_peer(id, now)
    }

    /// Makes new clients wait until the mesh has tried every address that it is about to be given.
    pub fn start_joining(&mut self, asking_directory: bool, now: Duration) {
        if self.stage() == Stage::Serving {
            self.state.stage = Stage::Joining {
                until: now + STAGE_LIMIT,
                asking_directory,
            };
        }
    }

    /// The directory has answered, or failed to.
    pub fn directory_tried(&mut self) {
        if let Stage::Joining {
            asking_directory, ..
        } = &mut self.state.stage
        {
            *asking_directory = false;
        }
    }

    /// Whether a joining broker has yet to hear from the directory or to try an address.
    pub fn is_looking_for_peers(&self) -> bool {
        matches!(self.stage(), Stage::Joining { asking_directory, .. } if asking_directory || !self.mesh().has_tried_all())
    }

    /// Stops in order: what was accepted here or sent by a peer is still delivered.
    pub fn leave(&mut self, now: Duration) {
        if !self.stage().is_stopping() {
            let until = now + STAGE_LIMIT;
            self.state.stage = Stage::Leaving { until };
            self.state.mesh.leave();
        }
    }

    /// Ends joining or leaving, unless the peers are still awaited. [`Self::tick`] ends both in time.
    pub fn advance_stage(&mut self) {
        match self.stage() {
            Stage::Joining { .. } if !self.is_looking_for_peers() => {
                self.state.stage = Stage::Serving
            }
            Stage::Leaving { .. } if self.mesh().confirmed() == self.mesh().version() => {
                self.close_all()
            }
            _ => {}
        }
    }

    pub fn tick(&mut self, now: Now) {
        let state = &mut self.state;
        state.clock = now;
        (state.mesh).tick(now.uptime, state.clients.count(), state.messages());
        self.hear_news(now.uptime);
        let state = &mut self.state;
        state.router.tick(now.uptime);
        self.outages.review(state, now.uptime);
        self.losses.tick();
        self.commands.expire(state, &self.outages, now.uptime);
        self.metrics.tick(state, now);
        self.departures.tick();
        match state.stage {
            Stage::Joining { until, .. } if now.uptime >= until => state.stage = Stage::Serving,
            Stage::Leaving { until } if now.uptime >= until => self.close_all(),
            _ => {}
        }
    }

    /// Draws the consequences of whatever was fed in last.
    pub fn settle(&mut self, now: Duration) {
        self.hear_news(now);
        let state = &mut self.state;
        self.commands.complete(state, &self.outages);
        state.report_counts();
        self.losses.report_due(state);
        for (peer, flow) in state.router.sinks.flow.drain(..) {
            state.mesh.send_control(peer, Control::Flow(flow));
        }
    }

    /// Call this after [`Self::settle`], until there is none.
    #[inline]
    pub fn next_event(&mut self) -> Option<StorageEvent> {
        let state = &mut self.state;
        (state.events.pop_front())
            .or_else(|| state.router.sinks.drained.pop().map(StorageEvent::Drained))
    }

    /// Call this last.
    #[inline]
    pub fn drain_outputs(&mut self, mut act: impl FnMut(NodeOutput)) {
        let state = &mut self.state;
        (state.mesh.outputs.drain(..)).for_each(|output| act(NodeOutput::Link(output)));
        (state.router.sinks.woken.drain(..)).for_each(|client| act(NodeOutput::Wake(client)));
        if take(&mut state.has_peer_news) {
            act(NodeOutput::PeersChanged);
        }
        if take(&mut state.has_definition_news) {
            act(NodeOutput::DefinitionsChanged);
        }
        if !state.router.sinks.gathering.is_empty() {
            act(NodeOutput::Gathering);
        }
        if self.departures.is_due(state) {
            act(NodeOutput::Chores);
        }
        if self.told_stage != state.stage {
            self.told_stage = state.stage;
            act(NodeOutput::Stage(state.stage));
        }
    }

    fn close_all(&mut self) {
        let state = &mut self.state;
        state.stage = Stage::Left;
        self.commands.expire(state, &self.outages, Duration::MAX);
        for id in state.router.sinks.ids() {
            state.router.sinks.close(id, Refusal::ShuttingDown);
        }
    }
}
