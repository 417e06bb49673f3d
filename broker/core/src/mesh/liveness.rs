//! Heartbeats, and giving a peer up.

use std::time::Duration;

use tracing::{info, warn};

use super::frames::{Control, Heartbeat, MessageCounts};
use super::{Lane, LinkId, Mesh, MeshEvent, MeshOutput};
use crate::model::BrokerId;

const BEAT_INTERVAL: Duration = Duration::from_millis(300);
const LOST_AFTER: Duration = Duration::from_secs(5);
/// A longer time between ticks means that this broker itself stood still.
const LONGEST_TICK: Duration = Duration::from_millis(500);

impl Mesh {
    /// Lets time pass. `clients` and `messages` are this broker's, for its heartbeats.
    pub fn tick(&mut self, now: Duration, clients: u32, messages: MessageCounts) {
        self.awake += now
            .saturating_sub(std::mem::replace(&mut self.ticked_at, now))
            .min(LONGEST_TICK);
        let awake = self.awake;
        let mut lost = Vec::new();
        for (&id, peer) in &mut self.peers {
            let progress_at = peer.session.as_mut().map_or(awake, |session| {
                session.tick(awake);
                session.progress_at
            });
            if awake >= peer.heard_at.min(progress_at) + LOST_AFTER {
                lost.push(id);
            }
        }
        lost.into_iter()
            .for_each(|id| self.lose(id, "it has not answered for 5 s"));

        self.lose_refusing();

        let unopened = self.links.iter().filter(|(_, link)| !link.is_open);
        let overdue = unopened.filter(|(_, link)| awake >= link.greeted_at + LOST_AFTER);
        for id in overdue.map(|(id, _)| id).collect::<Vec<_>>() {
            self.closed(id);
        }

        if awake >= self.beat_at + BEAT_INTERVAL {
            self.beat_at = awake;
            self.beat(now, clients, messages);
        }
        self.dial();
    }

    fn beat(&mut self, now: Duration, clients: u32, messages: MessageCounts) {
        let brokers = self.brokers();
        for peer in self.peers.values() {
            if let (Some(id), Some(session)) = (peer.link, &peer.session)
                && let Some(link) = self.links.get_mut(id).filter(|link| link.is_open)
            {
                link.control.push_back(Control::Heartbeat(Heartbeat {
                    received: session.received,
                    queued: session.queued(),
                    version: self.version,
                    time: self.clock.read(now),
                    sent_at: now,
                    echo: session.echo,
                    clients,
                    messages,
                    brokers: brokers.clone(),
                }));
                self.outputs.push(MeshOutput::Write(id, Lane::Control));
            }
        }
    }

    pub(super) fn heard_beat(
        &mut self,
        id: LinkId,
        broker: BrokerId,
        beat: Heartbeat,
        now: Duration,
    ) {
        self.clock.observe(beat.time, now);
        self.reported(broker, beat.received);
        if let Some(peer) = self.peers.get_mut(&broker) {
            if let Some(session) = &mut peer.session {
                session.hear_beat(&beat, self.awake);
            }
            (peer.clients, peer.messages) = (beat.clients, beat.messages);
            peer.linked_to = beat.brokers.iter().map(|(id, _)| *id).collect();
            if peer.session.as_ref().is_some_and(|session| {
                session.received == beat.queued && session.version < beat.version
            }) {
                self.news.push_back(MeshEvent::OutOfStep(broker));
            }
        }
        self.learn_from(id, &beat.brokers);
    }

    /// Gives up the peers that refuse our dials, once no other reaches them either.
    pub(super) fn lose_refusing(&mut self) {
        let refusing = self.peers.iter().filter(|(_, peer)| peer.is_refusing);
        for broker in refusing.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.lose_if_gone(broker);
        }
    }

    pub(super) fn lose_if_gone(&mut self, broker: BrokerId) {
        // A firewall refuses a dial just as the machine of a dead broker does.
        let has_detour = self.ways_round().any(|(_, far)| far.id == broker);
        let Some(peer) = self.peers.get_mut(&broker) else {
            return;
        };
        peer.is_refusing = peer.link.is_none() && self.book.is_gone(broker);
        if peer.is_refusing && (peer.is_displaced || !has_detour) {
            self.lose(broker, "it no longer listens");
        }
    }

    /// Ends the link and the session. A later link starts afresh.
    pub fn lose(&mut self, broker: BrokerId, why: &str) {
        self.end_session(broker, why);
        if let Some(link) = self.peers.remove(&broker).and_then(|peer| peer.link) {
            self.remove_link(link);
        }
    }

    pub(super) fn end_session(&mut self, broker: BrokerId, why: &str) {
        let Some(peer) = self.peers.get_mut(&broker) else {
            return;
        };
        if let Some(session) = peer.session.take() {
            match (session.version > 0, session.leaving) {
                (true, true) => info!("lost broker {broker} at {}: it has stopped", peer.address),
                (true, false) => warn!("lost broker {broker} at {}: {why}", peer.address),
                (false, _) => {}
            }
            self.outputs.push(MeshOutput::EndCalls(broker));
            self.news.extend([
                MeshEvent::Lost(broker, session.end()),
                MeshEvent::Room(broker),
            ]);
        }
    }
}
