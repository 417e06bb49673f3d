//! Who may come in: turns what a client presents into a [`Principal`].

#[cfg(feature = "network")]
mod accounts;
#[cfg(feature = "network")]
mod gate;
#[cfg(feature = "network")]
mod journal;
#[cfg(feature = "network")]
mod lines;
#[cfg(feature = "network")]
mod password;
#[cfg(all(test, feature = "network"))]
mod tests;
#[cfg(feature = "network")]
mod users;

use std::net::IpAddr;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use trefoil_core::model::{Principal, Refusal};
#[cfg(feature = "network")]
pub use users::{Users, UsersError};

use crate::config::Config;

pub const NO_LOGIN: Refusal = Refusal::BadLogin("this broker needs a user name and a password");
pub const WRONG_LOGIN: Refusal = Refusal::BadLogin("the user name or the password is wrong");
pub const REVOKED: Refusal = Refusal::BadLogin("this user has been removed or changed");

/// What a client presents, in any protocol.
pub struct Login<'a> {
    /// Its name on a broker without users.
    pub label: &'a str,
    pub user: &'a str,
    pub password: &'a [u8],
    /// Where it comes from, unless that is a socket file.
    pub from: Option<IpAddr>,
}

pub struct Access {
    /// A broker without users has none.
    #[cfg(feature = "network")]
    gate: Option<Arc<dyn gate::Checker>>,
}

#[cfg(feature = "network")]
impl Access {
    pub fn new(config: &Config) -> Self {
        let gate = config.users.as_ref().map(|users| (users.open_gate)(users));
        Self { gate }
    }

    /// Whether clients have to log in. It never changes.
    pub fn has_users(&self) -> bool {
        self.gate.is_some()
    }

    /// Checks a login. `Unavailable` says that too many are waiting.
    pub async fn log_in(&self, login: Login<'_>) -> Result<Principal, Refusal> {
        match &self.gate {
            Some(gate) => gate.clone().log_in(login).await,
            None => Ok(Principal::trusted(login.label)),
        }
    }

    /// Likewise for the value of an `Authorization` header.
    pub async fn log_in_basic(
        &self,
        authorization: Option<&[u8]>,
        from: Option<IpAddr>,
    ) -> Result<Principal, Refusal> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let pair = authorization
            .and_then(|value| value.split_at_checked("Basic ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Basic "))
            .and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim_ascii()).ok())
            .unwrap_or_default();
        let mut parts = pair.splitn(2, |&byte| byte == b':');
        let login = Login {
            label: "http",
            user: &String::from_utf8_lossy(parts.next().unwrap_or_default()),
            password: parts.next().unwrap_or_default(),
            from,
        };
        self.log_in(login).await
    }

    /// Who acts for a name that was proved earlier, as for a will or a dead letter: that user
    /// with today's rights, unless it has been removed.
    pub fn principal_of(&self, name: &Arc<str>) -> Result<Principal, Refusal> {
        let Some(gate) = &self.gate else {
            return Ok(Principal::trusted(name.clone()));
        };
        let account = gate.accounts().named(name).ok_or(REVOKED)?;
        Ok(account.principal.clone())
    }

    /// Today's users, if the broker has any to ask for.
    pub fn principals(&self) -> Option<Vec<Principal>> {
        Some(self.gate.as_ref()?.accounts().principals())
    }

    /// What is cancelled once the principal's user is removed or changed, if it is a user.
    pub fn revocation(&self, principal: &Principal) -> Option<CancellationToken> {
        let gate = self.gate.as_ref().filter(|_| principal.is_user())?;
        Some(gate.accounts().revocation(principal))
    }

    pub fn replace(&self, users: &Users) -> Result<(), UsersError> {
        let gate = self.gate.as_ref();
        let gate = gate.ok_or_else(|| UsersError::new("this broker was started without users"))?;
        gate.accounts().replace(users);
        Ok(())
    }
}

/// The lean build has no users.
#[cfg(not(feature = "network"))]
impl Access {
    pub fn new(_: &Config) -> Self {
        Self {}
    }

    pub fn has_users(&self) -> bool {
        false
    }

    pub async fn log_in(&self, login: Login<'_>) -> Result<Principal, Refusal> {
        Ok(Principal::trusted(login.label))
    }

    pub fn principal_of(&self, name: &Arc<str>) -> Result<Principal, Refusal> {
        Ok(Principal::trusted(name.clone()))
    }

    pub fn principals(&self) -> Option<Vec<Principal>> {
        None
    }

    pub fn revocation(&self, _: &Principal) -> Option<CancellationToken> {
        None
    }
}

impl Access {
    /// Refuses a user that has been removed or changed since it logged in.
    pub fn check_current(&self, principal: &Principal) -> Result<(), Refusal> {
        match self.revocation(principal) {
            Some(revocation) if revocation.is_cancelled() => Err(REVOKED),
            _ => Ok(()),
        }
    }

    /// Completes once the principal's user is removed or changed.
    pub fn revoked(&self, principal: &Principal) -> impl Future<Output = ()> + use<> {
        let revocation = self.revocation(principal);
        async {
            match revocation {
                Some(revocation) => revocation.cancelled_owned().await,
                None => std::future::pending().await,
            }
        }
    }
}
