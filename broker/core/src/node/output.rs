//! What the node asks of whoever runs it.

use std::mem::take;

use super::{Job, Node, Stage};
use crate::mesh::Errand;
use crate::model::{ClientId, TopicId};

#[derive(Debug)]
pub enum Output {
    Link(Errand),
    /// The client has something to write, or may offer again what had to wait.
    Wake(ClientId),
    /// A watched memory topic has grown or ended.
    LogChanged(TopicId),
    /// Call [`Node::take_jobs`] soon.
    Jobs,
    /// Call [`Node::do_chores`] soon.
    Chores,
    /// A session with a peer has begun or ended.
    PeersChanged,
    /// A definition or a stored topic has come, changed or gone.
    DefinitionsChanged,
    /// A stored topic's log has been found to lack messages.
    Gap,
    Stage(Stage),
}

impl Node {
    /// Call this after [`Self::settle`].
    #[inline]
    pub fn drain_outputs(&mut self, mut act: impl FnMut(Output)) {
        (self.mesh.errands.drain(..)).for_each(|errand| act(Output::Link(errand)));
        (self.router.sinks.woken.drain(..)).for_each(|client| act(Output::Wake(client)));
        (self.homes.changed.drain(..)).for_each(|id| act(Output::LogChanged(id)));
        if !self.jobs.is_empty() {
            act(Output::Jobs);
        }
        if take(&mut self.has_peer_news) {
            act(Output::PeersChanged);
        }
        if take(&mut self.has_definition_news) {
            act(Output::DefinitionsChanged);
        }
        if take(&mut self.has_gap_news) {
            act(Output::Gap);
        }
        if self.has_chores() {
            act(Output::Chores);
        }
        if self.told_stage != self.stage {
            self.told_stage = self.stage;
            act(Output::Stage(self.stage));
        }
    }

    /// What the store is to do, in order.
    pub fn take_jobs(&mut self) -> Vec<Job> {
        take(&mut self.jobs)
    }
}
