//! Putting other users in force.

use super::Hub;
use crate::access::{Sources, Users, UsersError};

impl Hub {
    /// Takes another users file.
    pub fn replace_users(&self, users: &Users) -> Result<(), UsersError> {
        let changed = self.change_users(|it| users.put_in(it));
        changed.ok_or_else(|| UsersError::new("this broker was started without users"))
    }

    /// Disconnects those that are removed or changed. None if the broker has no users.
    pub(crate) fn change_users(&self, change: impl FnOnce(&mut Sources)) -> Option<()> {
        let accounts = &self.access.gate()?.accounts;
        // Under the lock, so that nothing is copied by the old rights once the new ones are logged.
        self.visit(|engine| {
            accounts.change(change);
            engine.node.set_users(accounts.principals());
            engine
                .node
                .dismiss(|principal| self.access.check_current(principal));
        });
        Some(())
    }
}
