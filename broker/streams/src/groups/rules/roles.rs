//! Which members count as consumers: who may join them, and what follows when the last has gone.

use trefoil_core::model::Refusal;

use super::NOT_SHARED;
use super::group::GroupState;
use crate::groups::{ConsumerId, Role};

impl GroupState {
    pub fn consumers(&self) -> impl Iterator<Item = Role> {
        let roles = self.members.values().map(|member| member.role);
        roles.filter(|role| *role != Role::Standby)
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
