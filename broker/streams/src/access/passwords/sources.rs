//! Where users come from: the broker's file, and the rows that the network stores.
//!
//! A row that changes a user of the file notes which entry it has changed, and holds only while the
//! file has that entry. So whichever was changed last is in force.
//!
//! ```text
//! 'u' name      StoredUser
//! 'c' serial    nothing: the certificate is revoked
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use ring::digest::{Context, SHA256};
use trefoil_core::model::Refusal;
use trefoil_log::RowEdit;
use trefoil_proto::admin::{self, StoredUser};
use trefoil_proto::certificate::serial_number;

use super::user::User;

const USER_ROW: &str = "u";
const CERTIFICATE_ROW: &str = "c";

#[derive(Clone, Default)]
pub struct Sources {
    file: Arc<[User]>,
    /// Alike for files that have the same users, in any order.
    pub file_digest: Bytes,
    pub stored: Arc<StoredUsers>,
}

#[derive(Default)]
pub struct StoredUsers {
    /// Each with the digest of the entry that it replaces.
    by_name: BTreeMap<Arc<str>, (Option<User>, Bytes)>,
    pub revoked: BTreeSet<String>,
}

impl StoredUsers {
    pub fn parse(rows: &[(Bytes, Bytes)]) -> Self {
        let mut all = Self::default();
        for (key, value) in rows {
            let key = String::from_utf8_lossy(key);
            if let Some(serial) = key.strip_prefix(CERTIFICATE_ROW) {
                all.revoked.insert(serial.into());
            } else if let (Some(name), Ok(row)) =
                (key.strip_prefix(USER_ROW), StoredUser::decode(&value[..]))
            {
                let user = row.user.and_then(|it| User::new(it).ok());
                all.by_name.insert(name.into(), (user, row.replaces));
            }
        }
        all
    }

    pub fn user_count(&self) -> usize {
        self.by_name
            .values()
            .filter(|(user, _)| user.is_some())
            .count()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty() && self.revoked.is_empty()
    }
}

impl Sources {
    /// By name, each with whether it is as the file has it.
    pub fn in_force(&self) -> BTreeMap<&str, (&User, bool)> {
        let mut all = BTreeMap::from_iter(self.file.iter().map(|it| (&*it.name, (it, true))));
        for (name, (user, replaces)) in &self.stored.by_name {
            if all
                .get(&**name)
                .map(|(it, _)| it.digest())
                .unwrap_or_default()
                == *replaces
            {
                match user {
                    Some(user) => all.insert(name, (user, false)),
                    None => all.remove(&**name),
                };
            }
        }
        all
    }

    pub fn set_file(&mut self, users: Arc<[User]>) {
        let mut sum = Context::new(&SHA256);
        BTreeSet::from_iter(users.iter().map(User::digest))
            .iter()
            .for_each(|it| sum.update(it));
        (self.file, self.file_digest) = (users, Bytes::copy_from_slice(sum.finish().as_ref()));
    }

    pub fn list(&self) -> admin::Users {
        let listed = |(user, is_from_file): (&User, bool)| {
            let mut user = user.entry.clone();
            user.password = user
                .password
                .map(|it| it.split('$').nth(1).unwrap_or_default().into());
            admin::ListedUser {
                user: Some(user),
                is_from_file,
            }
        };
        admin::Users {
            all: self.in_force().into_values().map(listed).collect(),
            revoked_certificates: self.stored.revoked.iter().cloned().collect(),
        }
    }

    /// The rows that carry these edits out, and how many users they add.
    pub fn rows_for(&self, edits: &admin::UserEdits) -> Result<(Vec<RowEdit>, u64), Refusal> {
        let (before, mut changed) = (self.in_force(), BTreeMap::<&str, Option<User>>::new());
        for edit in &edits.all {
            let name = &*edit.name;
            let user = changed
                .remove(name)
                .unwrap_or_else(|| before.get(name).map(|(it, _)| (*it).clone()));
            let user = edit
                .apply(user.map(|it| it.entry))
                .and_then(|it| it.map(User::new).transpose());
            changed.insert(name, user.map_err(Refusal::Invalid)?);
        }
        let kept = before
            .iter()
            .filter(|(name, _)| !changed.contains_key(*name))
            .map(|(_, (it, _))| *it);
        if before.values().any(|(it, _)| it.is_admin())
            && !kept.chain(changed.values().flatten()).any(User::is_admin)
        {
            return Err(Refusal::Invalid(
                "that would leave no admin; make another user one first".into(),
            ));
        }
        let added = changed
            .iter()
            .filter(|(name, it)| it.is_some() && !before.contains_key(*name))
            .count();
        let in_file = BTreeMap::from_iter(self.file.iter().map(|it| (&*it.name, it)));
        let users = changed.into_iter().map(|(name, user)| {
            let replaces = in_file
                .get(name)
                .map(|it| it.digest())
                .unwrap_or_default()
                .into();
            let row = StoredUser {
                user: user.map(|it| it.entry),
                replaces,
            }
            .encode_to_vec();
            Ok((
                format!("{USER_ROW}{name}").into(),
                (!row.is_empty()).then(|| row.into()),
            ))
        });
        let certificates = edits.revoked_certificates.iter().map(|text| {
            let wrong = || {
                Refusal::Invalid(format!(
                    "{:?} is no serial number",
                    Refusal::excerpt(text.as_bytes())
                ))
            };
            Ok((
                format!(
                    "{CERTIFICATE_ROW}{}",
                    serial_number(text).ok_or_else(wrong)?
                )
                .into(),
                Some(Bytes::new()),
            ))
        });
        Ok((
            users.chain(certificates).collect::<Result<_, Refusal>>()?,
            added as u64,
        ))
    }
}
