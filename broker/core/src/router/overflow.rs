//! Queues that refuse what is beyond their limits. Only a queue's home knows its room, so the
//! publisher asks there, and brings the answer with its batch.

use super::bound::Pick;
use super::route::Route;
use crate::model::{Map, Message, Room, TopicId};

#[derive(Debug, Default)]
pub struct Overflow {
    /// The queues whose room the first message that is left has to know.
    pub unknown: Vec<TopicId>,
    /// Each message that a queue has refused, by its position.
    pub refused: Vec<(usize, TopicId)>,
    used: Map<TopicId, Room>,
}

pub(super) enum QueueVerdict {
    Granted,
    /// Some bound queues are left out.
    Partial,
    /// The topic itself is the full queue.
    Refused,
    Unknown,
}

impl Overflow {
    /// Takes room for a run, and removes the picks that have none. Given any `rooms`, a run is one message.
    #[cold]
    pub(super) fn admit(
        &mut self,
        rooms: &[(TopicId, Room)],
        route: &Route,
        (position, message): (usize, &Message),
        picks: &mut Vec<Pick>,
    ) -> QueueVerdict {
        let own = Some(&route.id).filter(|_| route.is_guarded);
        let guarded = |(target, _): &Pick| {
            let bound = route
                .bound
                .as_ref()
                .filter(|it| it.guarded.contains(target))?;
            Some(&bound.target(*target).0.id)
        };
        let room_of = |id: &TopicId| {
            rooms
                .iter()
                .find(|(other, _)| other == id)
                .map(|(_, room)| *room)
        };
        let all = picks.iter().filter_map(guarded).chain(own);
        self.unknown = all.filter(|id| room_of(id).is_none()).cloned().collect();
        if !self.unknown.is_empty() {
            return QueueVerdict::Unknown;
        }
        let mut takes = |id: &TopicId| {
            let (room, used) = (
                room_of(id).unwrap_or_default(),
                self.used.entry(id.clone()).or_default(),
            );
            let (messages, bytes) = (used.messages + 1, used.bytes + message.data.len() as u64);
            let fits = messages <= room.messages && bytes <= room.bytes;
            match fits {
                true => *used = Room { messages, bytes },
                false => self.refused.push((position, id.clone())),
            }
            fits
        };
        if !own.is_none_or(&mut takes) {
            return QueueVerdict::Refused;
        }
        let before = picks.len();
        picks.retain(|pick| guarded(pick).is_none_or(&mut takes));
        match picks.len() < before {
            true => QueueVerdict::Partial,
            false => QueueVerdict::Granted,
        }
    }
}
