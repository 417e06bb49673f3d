//! Edits a users file in place, keeping its comments and its line ends.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};
use trefoil::broker::Users;
use trefoil_proto::admin::user_edit::Action;
use trefoil_proto::admin::{User, UserEdit};
use trefoil_streams::access::check_user;

#[derive(Default)]
pub struct UsersFile {
    document: DocumentMut,
    has_crlf: bool,
}

impl UsersFile {
    /// In the file's order.
    pub fn users(path: &Path) -> Result<Vec<User>> {
        let (users, document) = (Users::read(path)?, Self::read(path)?.document);
        let mut by_name = HashMap::<_, _>::from_iter(users.entries().map(|it| (&*it.name, it)));
        let names = document
            .get("users")
            .and_then(Item::as_table_like)
            .into_iter()
            .flat_map(TableLike::iter);
        Ok(names
            .filter_map(|(name, _)| by_name.remove(name).cloned())
            .collect())
    }

    /// Answers whether it has added a user.
    pub fn apply(path: &Path, edit: &UserEdit) -> Result<bool> {
        let name = &edit.name;
        Self::edit(path, |file| {
            let known = match &edit.action {
                // These two also mend an entry that a broker would refuse.
                Some(Action::Set(_)) => None,
                Some(Action::Remove(_)) if file.remove(name) => return Ok(false),
                _ => {
                    let known = Self::users(path)?.into_iter().find(|it| it.name == *name);
                    Some(
                        known
                            .with_context(|| format!("{} has no user {name:?}", path.display()))?,
                    )
                }
            };
            let user = edit
                .apply(known)
                .map_err(|why| anyhow!(why))?
                .unwrap_or_default();
            check_user(&user).map_err(|why| anyhow!(why))?;
            file.set(user)
        })
    }

    /// A file that does not exist has no users.
    fn read(path: &Path) -> Result<Self> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some(String::new()),
            read => read.ok(),
        };
        let file = text.and_then(|text| {
            Some(Self {
                document: text.parse().ok()?,
                has_crlf: text.contains("\r\n"),
            })
        });
        // The editor's own error would quote the line.
        file.ok_or_else(|| match Users::read(path) {
            Err(error) => error.into(),
            Ok(_) => anyhow!("{} cannot be read", path.display()),
        })
    }

    /// Writes the file anew if `change` succeeds and a broker would take the result.
    fn edit<T>(given: &Path, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let failed = || format!("cannot write {}", given.display());
        // A link stays a link.
        let path = fs::canonicalize(given).or_else(|_| std::path::absolute(given))?;
        let folder = path.parent().unwrap_or(&path);
        // Two edits at once would lose one. Not every system can lock a folder.
        let lock = File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let mut file = Self::read(given)?;
        let outcome = change(&mut file)?;
        let text = file.text();
        if let Err(error) = Users::parse(&text) {
            // The line's number is of use only in the file as it stands.
            return Err(Users::read(given).err().unwrap_or(error).into());
        }
        replace(&path, folder, &text).with_context(failed)?;
        if let Ok(folder) = lock {
            folder.sync_all().with_context(failed)?;
        }
        Ok(outcome)
    }

    fn text(&self) -> String {
        let text = self.document.to_string();
        match self.has_crlf {
            true => text.replace("\r\n", "\n").replace('\n', "\r\n"),
            false => text,
        }
    }

    /// Answers whether the user is new.
    fn set(
        &mut self,
        User {
            name,
            password,
            rights,
            limits,
        }: User,
    ) -> Result<bool> {
        let (name, rights, limits) = (
            &*name,
            rights.unwrap_or_default(),
            limits.unwrap_or_default(),
        );
        const LAYOUT: &str = "each user must be a table that starts with [users.NAME]";
        // The comments of a file without users would otherwise end up below the first.
        let heading = self.document.trailing().as_str().unwrap_or_default();
        let heading = (self.document.is_empty()).then(|| heading.to_owned());
        let mut table = Table::new();
        if let Some(heading) = heading {
            table.decor_mut().set_prefix(heading);
            self.document.set_trailing("");
        }
        let users = self.document.entry("users").or_insert_with(|| {
            let mut users = Table::new();
            users.set_implicit(true);
            users.into()
        });
        let is_new = users.get(name).is_none();
        if is_new {
            let user = match users.is_inline_table() {
                true => table.into_inline_table().into(),
                false => table.into(),
            };
            (users.as_table_like_mut().context(LAYOUT)?).insert(name, user);
        }
        let user = users.get_mut(name).and_then(Item::as_table_like_mut);
        let user = user.context(LAYOUT)?;
        let list = |all: &[String]| (!all.is_empty()).then(|| Array::from_iter(all).into());
        put(
            user,
            "password",
            Some(password.map_or(false.into(), Value::from)),
        );
        put(user, "publish", list(&rights.publish));
        put(user, "subscribe", list(&rights.subscribe));
        put(user, "admin", rights.admin.then(|| true.into()));
        for (key, limit) in [
            ("max-connections", limits.connections),
            ("max-rate", limits.rate),
            ("max-stored", limits.stored_bytes),
        ] {
            put(
                user,
                key,
                limit.map(|it| i64::try_from(it).unwrap_or(i64::MAX).into()),
            );
        }
        Ok(is_new)
    }

    /// Answers whether there was such a user. The comments above it stay, since they may be the
    /// file's own heading.
    fn remove(&mut self, name: &str) -> bool {
        let users = self.document.get_mut("users");
        let Some(users) = users.and_then(Item::as_table_like_mut) else {
            return false;
        };
        let Some(removed) = users.remove(name) else {
            return false;
        };
        let above = |table: &Table| {
            let prefix = table.decor().prefix().and_then(|prefix| prefix.as_str());
            prefix.unwrap_or_default().to_owned()
        };
        if let Some(removed) = removed.as_table().filter(|it| above(it).contains('#')) {
            let mut tables = users.iter_mut().filter_map(|(_, it)| it.as_table_mut());
            let next = tables.find(|table| table.position() > removed.position());
            if let Some(next) = next {
                let both = above(removed) + &above(next);
                next.decor_mut().set_prefix(both);
            } else {
                drop(tables);
                let trailing = self.document.trailing().as_str().unwrap_or_default();
                self.document.set_trailing(above(removed) + trailing);
            }
        }
        true
    }
}

fn put(user: &mut dyn TableLike, key: &str, value: Option<Value>) {
    match (value, user.get_mut(key).and_then(Item::as_value_mut)) {
        (Some(mut value), Some(old)) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        (Some(value), None) => drop(user.insert(key, value.into())),
        (None, _) => drop(user.remove(key)),
    }
}

/// A broker that reads meanwhile finds the old file or the new one, whole. Only its owner can.
fn replace(path: &Path, folder: &Path, text: &str) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    // After an edit by root, the broker's account must still be able to read it.
    #[cfg(unix)]
    if let Ok(old) = fs::metadata(path) {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(new.as_file(), Some(old.uid()), None)?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}
