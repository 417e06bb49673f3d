//! The users file. Its errors give a line's number and never its text, which may hold a secret.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use trefoil_core::model::{Rights, TopicId};

use super::gate::{Checker, Gate};
use super::password::{self, Hash};

const MAX_FILE_BYTES: usize = 64 << 20;
pub const MAX_NAME_BYTES: usize = 64;
const LAYOUT: &str = "each user is a table that starts with [users.NAME]";

/// Who may log in, and what each may do: the contents of a users file.
///
/// ```
/// # use trefoil_streams::{access::Users, config::Config};
/// let hash = Users::hash_password(b"correct horse")?;
/// let text = format!("[users.oven]\npassword = {hash:?}\npublish = ['oven/#']");
/// let mut config = Config::default();
/// config.users = Some(Users::parse(&text)?);
/// # Ok::<_, trefoil_streams::access::UsersError>(())
/// ```
#[derive(Clone)]
pub struct Users {
    pub(super) all: Arc<[User]>,
    /// The only way to the hashing, so that a program without users links none of it.
    pub(super) open_gate: fn(&Self) -> Arc<dyn Checker>,
}

#[derive(Clone, PartialEq)]
pub(super) struct User {
    pub name: Arc<str>,
    pub hash: Hash,
    pub rights: Rights,
}

/// Why users cannot be read or set. It holds no password and no hash.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub struct UsersError {
    /// The file, if there is one.
    pub path: Option<PathBuf>,
    /// The line, counted from 1, if the fault is in one.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

/// An offset in the text, and what is wrong there.
type Fault = (usize, String);

impl Users {
    /// Reads a users file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, UsersError> {
        let path = path.as_ref();
        Self::read_file(path).map_err(|error| UsersError {
            path: Some(path.into()),
            ..error
        })
    }

    fn read_file(path: &Path) -> Result<Self, UsersError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| UsersError::new(format!("the users cannot be read: {cause}")))?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(UsersError::new("a users file has at most 64 MiB"));
        }
        Self::parse(str::from_utf8(&bytes).map_err(|error| {
            let cause = "this is not UTF-8; save the file as UTF-8";
            UsersError::at(&bytes, (error.valid_up_to(), cause.into()))
        })?)
    }

    /// Reads the text of a users file.
    pub fn parse(text: &str) -> Result<Self, UsersError> {
        let users = users(text).map_err(|fault| UsersError::at(text.as_bytes(), fault))?;
        Ok(Self {
            all: users.into(),
            open_gate: Gate::open,
        })
    }

    /// What a users file holds as `password`. This takes tens of milliseconds.
    pub fn hash_password(password: &[u8]) -> Result<String, UsersError> {
        password::hash(password).map_err(UsersError::new)
    }
}

fn users(text: &str) -> Result<Vec<User>, Fault> {
    let top = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        (offset, format!("this is not TOML: {}", error.message()))
    })?;
    let mut users = Vec::new();
    for (key, value) in top.get_ref() {
        let table = value.get_ref().as_table();
        let table = table.filter(|_| key.get_ref() == "users");
        for (name, fields) in table.ok_or_else(|| fault(key, LAYOUT))? {
            check_name(name.get_ref()).map_err(|why| fault(name, why))?;
            let fields = fields.get_ref().as_table();
            let fields = fields.ok_or_else(|| fault(name, LAYOUT))?;
            users.push(user(name, fields)?);
        }
    }
    Ok(users)
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        Err("a user's name has 1 to 64 bytes")
    } else if name.contains(|c: char| c == ':' || c.is_control()) || name.trim() != name {
        // HTTP's login ends the name at a colon.
        Err("a user's name has no colon, no control character and no space at either end")
    } else {
        Ok(())
    }
}

fn user(name: &Spanned<impl AsRef<str>>, fields: &DeTable) -> Result<User, Fault> {
    let (mut hash, mut rights) = (None, Rights::default());
    for (key, value) in fields {
        match (&**key.get_ref(), value.get_ref()) {
            ("password", password) => {
                let parsed = Hash::parse(password.as_str().unwrap_or_default().trim());
                hash = Some(parsed.map_err(|why| fault(key, why))?);
            }
            ("publish", _) => rights.publish = patterns(value)?,
            ("subscribe", _) => rights.subscribe = patterns(value)?,
            ("admin", DeValue::Boolean(is_admin)) => rights.admin = *is_admin,
            ("admin", _) => return Err(fault(key, "admin is true or false, without quotes")),
            (_, DeValue::Table(_)) => {
                let why = "a name with a dot goes in quotes, as in [users.\"ada.l\"]";
                return Err(fault(key, why));
            }
            _ => {
                let why = "a user's keys are password, publish, subscribe and admin";
                return Err(fault(key, why));
            }
        }
    }
    Ok(User {
        name: name.get_ref().as_ref().into(),
        hash: hash.ok_or_else(|| fault(name, "this user has no password"))?,
        rights,
    })
}

fn patterns(list: &Spanned<DeValue>) -> Result<Vec<TopicId>, Fault> {
    const FORM: &str = "rights are a list of patterns in quotes, such as [\"oven/#\"]";
    let items = list.get_ref().as_array().ok_or_else(|| fault(list, FORM))?;
    let pattern = |item: &Spanned<DeValue>| {
        let text = item.get_ref().as_str().ok_or_else(|| fault(item, FORM))?;
        TopicId::or_pattern(text.as_bytes()).map_err(|why| fault(item, why))
    };
    items.iter().map(pattern).collect()
}

fn fault<T>(place: &Spanned<T>, why: impl ToString) -> Fault {
    (place.span().start, why.to_string())
}

impl UsersError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self {
            path: None,
            line: None,
            cause: cause.into(),
        }
    }

    fn at(text: &[u8], (offset, cause): Fault) -> Self {
        let before = text.iter().take(offset);
        Self {
            line: Some(1 + before.filter(|&&byte| byte == b'\n').count()),
            ..Self::new(cause)
        }
    }
}

impl fmt::Display for UsersError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)
    }
}

impl fmt::Debug for Users {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.all.iter().map(|user| &user.name);
        f.debug_set().entries(names).finish()
    }
}
