//! One user, as a file or the network has it, and the rights that its name and a client id fill in.

use std::sync::Arc;

use prost::Message;
use ring::digest::{SHA256, digest};
use trefoil_core::model::{Rights, TopicId};
use trefoil_proto::admin;

use super::password::Hash;

pub const MAX_NAME_BYTES: usize = 64;
const USER: &str = "{user}";
const CLIENT: &str = "{client}";

#[derive(Clone, PartialEq)]
pub struct User {
    pub name: Arc<str>,
    /// Without one, only a certificate logs it in.
    pub hash: Option<Hash>,
    /// As it was written.
    pub entry: admin::User,
}

impl User {
    pub fn new(mut entry: admin::User) -> Result<Self, String> {
        check_name(&entry.name)?;
        entry.limits.get_or_insert_default();
        let rights = entry.rights.get_or_insert_default();
        rights
            .publish
            .iter()
            .chain(&rights.subscribe)
            .try_for_each(|it| check_right(it))?;
        Ok(Self {
            name: entry.name.as_str().into(),
            hash: entry.password.as_deref().map(Hash::parse).transpose()?,
            entry,
        })
    }

    pub fn digest(&self) -> Vec<u8> {
        digest(&SHA256, &self.entry.encode_to_vec()).as_ref().into()
    }

    pub fn is_admin(&self) -> bool {
        self.entry.rights.as_ref().is_some_and(|it| it.admin)
    }

    pub fn has_client_rights(&self) -> bool {
        let mut all = self
            .entry
            .rights
            .iter()
            .flat_map(|it| it.publish.iter().chain(&it.subscribe));
        all.any(|it| it.contains(CLIENT))
    }

    /// Those of a client with this id, or with none.
    pub fn rights(&self, client: Option<&str>) -> Rights {
        self.rights_with(client.filter(|it| is_one_level(it)))
    }

    /// What any of its clients may do.
    pub fn widest_rights(&self) -> Rights {
        self.rights_with(Some("+"))
    }

    fn rights_with(&self, client: Option<&str>) -> Rights {
        let user = Some(&*self.name).filter(|it| is_one_level(it));
        let fill = |right: &String| {
            let levels = right.split('/').map(|level| match level {
                CLIENT => client.map(str::to_owned),
                _ if level.contains(USER) => user.map(|name| level.replace(USER, name)),
                _ => Some(level.to_owned()),
            });
            let text = levels.collect::<Option<Vec<_>>>()?.join("/");
            // A name at the start must not lead to queues, other hosts or the broker's own topics.
            let escapes = right.starts_with('{') && text.starts_with(['$', '_']);
            TopicId::or_pattern(text.as_bytes())
                .ok()
                .filter(|_| !escapes)
        };
        let given = self.entry.rights.clone().unwrap_or_default();
        Rights {
            publish: given.publish.iter().filter_map(fill).collect(),
            subscribe: given.subscribe.iter().filter_map(fill).collect(),
            admin: given.admin,
        }
    }
}

/// Any other name would widen the right that it is put in, which therefore does not hold.
fn is_one_level(name: &str) -> bool {
    !name.is_empty() && !name.contains(['/', '+', '#'])
}

pub fn check_name(name: &str) -> Result<(), &'static str> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        Err("a user's name has 1 to 64 bytes")
    } else if name.contains(|c: char| c == ':' || c.is_control()) || name.trim() != name {
        // HTTP's login ends the name at a colon.
        Err("a user's name has no colon, no control character and no space at either end")
    } else {
        Ok(())
    }
}

pub fn check_right(right: &str) -> Result<(), String> {
    if right
        .split('/')
        .any(|level| level != CLIENT && level.contains(CLIENT))
    {
        return Err(format!("in {right:?}, {CLIENT} has to be a whole level"));
    }
    TopicId::or_pattern(right.as_bytes())
        .map(drop)
        .map_err(|why| why.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fills_a_right_in_and_never_widens_it() {
        let granted = |name: &str, client| {
            let publish = ["{user}/#", "plant/{client}/#", "q/{user}-jobs"]
                .map(String::from)
                .into();
            let rights = Some(admin::Rights {
                publish,
                ..Default::default()
            });
            let user = User::new(admin::User {
                name: name.into(),
                rights,
                ..Default::default()
            })
            .unwrap();
            Vec::from_iter(
                user.rights(client)
                    .publish
                    .iter()
                    .map(|it| it.as_str().to_owned()),
            )
        };
        assert_eq!(
            granted("ada", Some("oven")),
            ["ada/#", "plant/oven/#", "q/ada-jobs"]
        );
        for client in [None, Some("+"), Some("#"), Some("a/b"), Some("")] {
            assert_eq!(granted("ada", client), ["ada/#", "q/ada-jobs"]);
        }
        assert_eq!(granted("+", Some("{user}")), ["plant/{user}/#"]);
        assert_eq!(granted("$queue", None), ["q/$queue-jobs"]);
    }
}
