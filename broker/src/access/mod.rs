//! Who may come in: turns what a client presents into a [`Principal`].

use std::net::IpAddr;
use std::sync::Arc;

use crate::model::{Principal, Refusal};

/// What a client presents, in any protocol.
pub struct Login<'a> {
    /// Its name on a broker without users.
    pub label: &'a str,
    pub user: &'a str,
    pub password: &'a [u8],
    /// Where it comes from, unless that is a socket file.
    pub from: Option<IpAddr>,
}

#[derive(Default)]
pub struct Access {}

impl Access {
    /// Whether clients have to log in.
    pub fn has_users(&self) -> bool {
        false
    }

    /// Checks a login.
    pub async fn log_in(&self, login: Login<'_>) -> Result<Principal, Refusal> {
        Ok(Principal::trusted(login.label))
    }

    /// Who acts for a name that was proved earlier, as for a will or a dead letter: that user
    /// with today's rights, unless it has been removed.
    pub fn principal_of(&self, name: &Arc<str>) -> Result<Principal, Refusal> {
        Ok(Principal::trusted(name.clone()))
    }
}
