//! What flows through the sessions: messages, table changes, their acknowledgements, and pauses.

use std::time::Duration;

use bytes::Bytes;
use tracing::info;

use super::frames::{Control, Ordered, SessionFrame};
use super::{Lane, LinkId, Mesh, MeshEvent, MeshOutput, PeerSession};
use crate::catalogue::Change;
use crate::model::{BrokerId, Loss, Origin, TopicId, insert_sorted, remove_sorted};
use crate::router::{FlowRequest, Links};

/// So many losses go in one frame.
const FRAME_LOSSES: usize = 512;

/// The link has been closed.
#[derive(Debug)]
pub struct Closed;

impl Mesh {
    /// The version of our own table.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The version of our table that every peer has applied.
    pub fn confirmed(&self) -> u64 {
        let sessions = self.peers.values().filter_map(|peer| peer.session.as_ref());
        sessions
            .map(|session| session.applied)
            .fold(self.version, u64::min)
    }

    pub fn applied_by(&self, peer: BrokerId) -> u64 {
        self.session(peer).map_or(0, |session| session.applied)
    }

    /// Whether we have the peer's whole table.
    pub fn has_table_of(&self, peer: BrokerId) -> bool {
        self.session(peer)
            .is_some_and(|session| session.version > 0)
    }

    /// Tells every peer of a change of our table.
    pub fn gossip(&mut self, change: &Change) {
        self.new_version(|session, version| session.push_change(change.clone(), version));
    }

    /// Makes a version with no change, which a peer confirms once it has acted on all earlier frames.
    pub fn fence(&mut self) {
        self.new_version(PeerSession::push_version);
    }

    pub fn send_losses(&mut self, peer: BrokerId, losses: &[Loss]) {
        for some in losses.chunks(FRAME_LOSSES) {
            self.send(peer, SessionFrame::Losses(some.to_vec()));
        }
    }

    /// Tells every peer that our table is empty for good.
    pub fn leave(&mut self) {
        self.new_version(|session, version| session.push(SessionFrame::Leaving(version)));
        self.leaving = true;
    }

    fn new_version(&mut self, tell: impl Fn(&mut PeerSession, u64)) {
        if self.leaving {
            return;
        }
        self.version += 1;
        for peer in self.peers.values_mut() {
            if let Some(session) = peer.session.as_mut().filter(|session| session.table_sent) {
                tell(session, self.version);
                self.outputs
                    .extend(peer.link.map(|link| MeshOutput::Write(link, Lane::Ordered)));
            }
        }
    }

    pub fn send_table(&mut self, peer: BrokerId, table: impl Iterator<Item = Change>) {
        let version = self.version;
        self.write(peer, |session| session.push_table(table, version));
    }

    pub fn send(&mut self, peer: BrokerId, frame: SessionFrame) {
        self.write(peer, |session| session.push(frame));
    }

    /// The number of the last frame made for each peer.
    pub fn queued(&self) -> impl Iterator<Item = (BrokerId, u64)> {
        let peers = self.peers.iter();
        peers.filter_map(|(&id, peer)| Some((id, peer.session.as_ref()?.queued())))
    }

    /// The number of the last frame that a peer is known to have received.
    pub fn received_by(&self, peer: BrokerId) -> u64 {
        self.session(peer).map_or(0, PeerSession::reported)
    }

    /// We have applied this version of the peer's table, which may be its last.
    pub fn acknowledge(&mut self, broker: BrokerId, version: u64, leaving: bool) {
        if !self.has_table_of(broker)
            && let Some(peer) = self.peers.get(&broker)
        {
            info!("linked to broker {broker} at {}", peer.address);
            self.news.push_back(MeshEvent::Room(broker));
        }
        self.write(broker, |session| {
            (session.version, session.leaving) = (version, leaving);
            session.push(SessionFrame::Applied(version));
        });
    }

    fn write(&mut self, peer: BrokerId, write: impl FnOnce(&mut PeerSession)) {
        if let Some(peer) = self.peers.get_mut(&peer)
            && let Some(session) = &mut peer.session
        {
            write(session);
            self.outputs
                .extend(peer.link.map(|link| MeshOutput::Write(link, Lane::Ordered)));
        }
    }

    /// Without an open link this is dropped, since the next one starts from the state of then.
    pub fn send_control(&mut self, peer: BrokerId, control: Control) {
        if let Some(id) = self.peers.get(&peer).and_then(|peer| peer.link)
            && let Some(link) = self.links.get_mut(id).filter(|link| link.is_open)
        {
            link.control.push_back(control);
            self.outputs.push(MeshOutput::Write(id, Lane::Control));
        }
    }

    pub fn next_ordered(&mut self, id: LinkId) -> Result<Option<Ordered>, Closed> {
        let link = self.links.get_mut(id).ok_or(Closed)?;
        if let Some(open) = link.open_to_send.take() {
            return Ok(Some(Ordered::Open(open)));
        }
        let (is_open, peer) = (link.is_open, link.peer);
        let next = self
            .session_mut(peer)
            .filter(|_| is_open)
            .and_then(PeerSession::next);
        Ok(next.map(|(number, frame)| Ordered::Numbered(number, frame)))
    }

    pub fn next_control(&mut self, id: LinkId) -> Result<Option<Control>, Closed> {
        Ok(self.links.get_mut(id).ok_or(Closed)?.control.pop_front())
    }

    /// Takes a frame from a link, and passes on one that the rest of the core must act on.
    pub fn receive_ordered(
        &mut self,
        id: LinkId,
        ordered: Ordered,
        now: Duration,
    ) -> Option<(BrokerId, SessionFrame)> {
        let link = self.links.get(id)?;
        let (is_open, peer) = (link.is_open, link.peer);
        let (number, frame) = match ordered {
            Ordered::Numbered(number, frame) => (number, frame),
            Ordered::Open(open) => {
                self.opened(id, open, now);
                return None;
            }
        };
        let Some(session) = self
            .session_mut(peer)
            .filter(|session| is_open && number == session.received + 1)
        else {
            self.closed(id);
            return None;
        };
        if let SessionFrame::Applied(version) = frame {
            session.applied = session.applied.max(version);
        }
        if session.receive(&frame) {
            self.send_control(peer, Control::Received(number));
        }
        Some((peer, frame))
    }

    pub fn receive_control(&mut self, id: LinkId, control: Control, now: Duration) {
        let Some(link) = self.links.get_mut(id) else {
            return;
        };
        let broker = link.peer;
        link.heard_at = self.awake;
        if let Some(peer) = self.peers.get_mut(&broker).filter(|_| link.is_open) {
            peer.heard_at = self.awake;
        }
        match control {
            // These can overtake the peer's Open, which travels on the other connection.
            Control::Flow(FlowRequest::Pause(selector)) => {
                link.paused.edit(selector.text.as_str(), |list| {
                    insert_sorted(list, selector.scope)
                })
            }
            Control::Flow(FlowRequest::Resume(selector)) => {
                link.paused.edit(selector.text.as_str(), |list| {
                    remove_sorted(list, &selector.scope)
                });
                self.news.push_back(MeshEvent::Room(broker));
            }
            Control::Neighbours(neighbours) => {
                link.neighbours = Some(neighbours);
                self.lose_refusing();
            }
            _ if !link.is_open => {}
            Control::Received(number) => self.reported(broker, number),
            Control::Heartbeat(beat) => self.heard_beat(id, broker, beat, now),
        }
    }

    pub(super) fn reported(&mut self, peer: BrokerId, number: u64) {
        let awake = self.awake;
        if let Some(session) = self.session_mut(peer) {
            let was_full = session.is_full();
            session.report(number, awake);
            if was_full && !session.is_full() {
                self.news.push_back(MeshEvent::Room(peer));
            }
        }
    }
}

impl Links for Mesh {
    fn any_holds(&self) -> bool {
        self.peers
            .values()
            .any(|peer| peer.session.as_ref().is_some_and(PeerSession::holds))
            || self.links.values().any(|link| !link.paused.is_empty())
    }

    fn holds(&self, peer: BrokerId, id: &TopicId) -> bool {
        self.peers.get(&peer).is_some_and(|peer| {
            let link = peer.link.and_then(|link| self.links.get(link));
            peer.session.as_ref().is_some_and(PeerSession::holds)
                || link.is_some_and(|link| link.paused.matches(id.as_str()))
        })
    }

    fn forward(&mut self, peer: BrokerId, origin: &Origin, pieces: Vec<Bytes>) {
        self.send(peer, SessionFrame::Batch(origin.clone(), pieces));
    }
}
