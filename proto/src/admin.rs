//! What operators ask of a broker, and what an edit makes of a user.

pub use generated::*;

use self::user_edit::Action;

#[allow(missing_docs, clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/trefoil.admin.v1.rs"));
}

impl UserEdit {
    /// The user after this edit, in a file or in a network alike.
    pub fn apply(&self, user: Option<User>) -> Result<Option<User>, String> {
        let name = &self.name;
        let action = self
            .action
            .as_ref()
            .ok_or("the edit is of an unknown kind")?;
        let mut user = match action {
            Action::Set(new) => User {
                name: name.clone(),
                ..new.clone()
            },
            _ => user.ok_or_else(|| format!("there is no user {name:?}"))?,
        };
        let (rights, limits) = (
            user.rights.get_or_insert_default(),
            user.limits.get_or_insert_default(),
        );
        match action {
            Action::Set(_) => {}
            Action::Remove(_) => return Ok(None),
            Action::Password(hash) => user.password = Some(hash.clone()),
            Action::Grant(more) => rights.grant(more),
            Action::Revoke(less) => rights
                .revoke(less)
                .map_err(|what| format!("user {name:?} does not have {what}"))?,
            Action::Limit(new) => {
                limits.connections = new.connections.or(limits.connections);
                limits.rate = new.rate.or(limits.rate);
                limits.stored_bytes = new.stored_bytes.or(limits.stored_bytes);
            }
        }
        for limit in [
            &mut limits.connections,
            &mut limits.rate,
            &mut limits.stored_bytes,
        ] {
            limit.take_if(|it| *it == 0);
        }
        Ok(Some(user))
    }
}

impl Rights {
    /// Adds those that it lacks.
    pub fn grant(&mut self, more: &Self) {
        self.admin |= more.admin;
        for (own, more) in [
            (&mut self.publish, &more.publish),
            (&mut self.subscribe, &more.subscribe),
        ] {
            for pattern in more {
                if !own.contains(pattern) {
                    own.push(pattern.clone());
                }
            }
        }
    }

    /// Fails with a right that is not there, which a wider one may still cover.
    fn revoke(&mut self, less: &Self) -> Result<(), String> {
        if less.admin && !std::mem::take(&mut self.admin) {
            return Err("the right admin".into());
        }
        for (verb, own, less) in [
            ("publish", &mut self.publish, &less.publish),
            ("subscribe", &mut self.subscribe, &less.subscribe),
        ] {
            if let Some(pattern) = less.iter().find(|it| !own.contains(it)) {
                return Err(format!(
                    "the right to {verb} to {pattern:?}, spelt just so; it has {own:?}"
                ));
            }
            own.retain(|it| !less.contains(it));
        }
        Ok(())
    }
}

impl Backlog {
    /// Messages of all three kinds.
    pub fn total(&self) -> u64 {
        self.unacknowledged + self.queued + self.lag
    }
}

impl std::ops::AddAssign for Backlog {
    fn add_assign(&mut self, other: Self) {
        self.unacknowledged += other.unacknowledged;
        self.queued += other.queued;
        self.lag += other.lag;
    }
}
