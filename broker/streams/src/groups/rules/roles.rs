//! Which members count as consumers: who may join them, who is served, and what follows when the last has gone.

use std::cmp::Reverse;
use std::time::Duration;

use trefoil_core::model::Refusal;

use super::group::GroupState;
use super::{NOT_SHARED, ring_by};
use crate::groups::{ConsumerId, Role};

impl GroupState {
    pub fn consumers(&self) -> impl Iterator<Item = Role> {
        let roles = self.members.values().map(|member| member.role);
        roles.filter(|role| *role != Role::Standby)
    }

    /// Those in the line who may be dealt messages now. One that stands by always may.
    pub fn takers(&mut self, now: Duration) -> Vec<ConsumerId> {
        let single = self.queue.as_ref().filter(|it| it.settings.single_consumer);
        let consumers = || {
            self.members
                .iter()
                .filter(|(_, it)| it.role != Role::Standby)
        };
        let mut line = Vec::from(self.line.clone());
        let stands_by = |id: &ConsumerId| self.members[id].role == Role::Standby;
        if let Some(queue) = single {
            let first = consumers().max_by_key(|(_, it)| (it.priority, Reverse(it.seniority)));
            // It takes over only once its predecessor has settled everything.
            let active = first
                .map(|(id, _)| id)
                .filter(|first| consumers().all(|(id, _)| id == *first || queue.held_by(id) == 0));
            line.retain(|id| Some(id) == active || stands_by(id));
        } else if self.has_priorities {
            let able = consumers().filter(|(_, it)| it.waiter.is_some() || now < it.expected_until);
            if let Some((_, first)) = able.max_by_key(|(_, it)| it.priority) {
                line.retain(|id| self.members[id].priority == first.priority || stands_by(id));
                ring_by(
                    &mut self.stir_at,
                    Some(first.expected_until).filter(|it| now < *it),
                );
            }
        }
        line
    }

    pub fn check_room_for(&self, role: Role) -> Result<(), Refusal> {
        // A sole consumer is the only one, so the first tells.
        match (role, self.consumers().next()) {
            (Role::Sole, Some(_)) | (Role::Shared, Some(Role::Sole)) => {
                Err(Refusal::GroupConflict {
                    group: self.name.to_string(),
                    why: NOT_SHARED,
                })
            }
            _ => Ok(()),
        }
    }

    pub fn note_consumer(&mut self, role: Role) {
        if self.settings.ends_topic && role != Role::Standby && !self.had_consumer {
            self.had_consumer = true;
            self.is_changed = true;
        }
    }

    pub fn stand_by(&mut self, id: &ConsumerId) {
        if let Some(member) = self.members.get_mut(id) {
            member.role = Role::Standby;
            self.changed_members.insert(id.clone());
        }
    }

    /// Whether the topic ends with its last consumer, and that has gone. Nobody can join then.
    pub fn is_deserted(&self) -> bool {
        self.had_consumer && self.consumers().next().is_none()
    }
}
