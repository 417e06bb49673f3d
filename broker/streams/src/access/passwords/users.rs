//! The users file. Its errors give a line's number and never its text, which may hold a secret.

use std::any::Any;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use trefoil_proto::admin;

use super::file::{SyntaxError, users};
use super::gate::Gate;
use super::password;
use super::sources::Sources;
use super::user::User;
use crate::access::{Access, Checker};

const MAX_FILE_BYTES: usize = 64 << 20;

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
    open_gate: fn(Arc<[User]>) -> Arc<dyn Checker>,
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

    /// As they are written.
    #[doc(hidden)]
    pub fn entries(&self) -> impl Iterator<Item = &admin::User> {
        self.all.iter().map(|it| &it.entry)
    }

    pub(crate) fn put_in(&self, sources: &mut Sources) {
        sources.set_file(self.all.clone());
    }

    pub(crate) fn access(&self) -> Access {
        Access::new(Some((self.open_gate)(self.all.clone())))
    }

    /// What a users file holds as `password`. This takes tens of milliseconds.
    pub fn hash_password(password: &[u8]) -> Result<String, UsersError> {
        password::hash(password).map_err(UsersError::new)
    }
}

impl Access {
    pub(crate) fn gate(&self) -> Option<&Gate> {
        (self.checker.as_deref()? as &dyn Any).downcast_ref()
    }
}

/// Refuses a user that a broker would.
pub fn check_user(user: &admin::User) -> Result<(), String> {
    User::new(user.clone()).map(drop)
}

impl UsersError {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self {
            path: None,
            line: None,
            cause: cause.into(),
        }
    }

    fn at(text: &[u8], (offset, cause): SyntaxError) -> Self {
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
