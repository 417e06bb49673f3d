//! Who may come in: turns what a client presents into a [`Principal`].

#[cfg(feature = "network")]
mod passwords;
mod quota;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
#[cfg(feature = "network")]
pub(crate) use passwords::{Gate, Sources, StoredUsers};
#[cfg(feature = "network")]
pub use passwords::{Users, UsersError, check_user};
pub use quota::{Quota, Usage};
use tokio_util::sync::CancellationToken;
use trefoil_core::model::{Principal, Refusal};
pub use trefoil_proto::certificate::Certificate;

pub const NO_LOGIN: Refusal = Refusal::BadLogin("this broker needs a user name and a password");
pub const WRONG_LOGIN: Refusal = Refusal::BadLogin("the user name or the password is wrong");
pub const REVOKED: Refusal =
    Refusal::BadLogin("this user has been removed or changed, or its certificate revoked");

/// What a client presents, in any protocol.
pub struct Login<'a> {
    /// Its name on a broker without users.
    pub label: &'a str,
    pub user: &'a str,
    pub password: &'a [u8],
    /// Where it comes from, unless that is a socket file.
    pub from: Option<IpAddr>,
    /// What TLS has verified. It counts unless there is a password.
    pub certificate: Option<&'a Certificate>,
    /// MQTT's, which rights can hold.
    pub client_id: Option<&'a str>,
}

/// A trait, so that a program without users links none of the hashing.
pub(crate) trait Checker: std::any::Any + Send + Sync {
    fn log_in(self: Arc<Self>, login: Login<'_>) -> BoxFuture<'_, Result<Principal, Refusal>>;
    fn principal_of(&self, name: &str) -> Option<Principal>;
    fn principals(&self) -> Vec<Principal>;
    fn quota_of(&self, name: &str) -> Option<Arc<Quota>>;
    fn revocation(&self, principal: &Principal) -> CancellationToken;
}

/// A broker without users has no checker.
pub struct Access {
    checker: Option<Arc<dyn Checker>>,
    pub(crate) failed_logins: AtomicU64,
}

impl Access {
    pub(crate) fn new(checker: Option<Arc<dyn Checker>>) -> Self {
        Self {
            checker,
            failed_logins: 0.into(),
        }
    }

    /// That of the user of this name, if it has limits.
    pub(crate) fn quota_of(&self, name: &str) -> Option<Arc<Quota>> {
        self.checker.as_ref()?.quota_of(name)
    }

    /// Whether clients have to log in. It never changes.
    pub fn has_users(&self) -> bool {
        self.checker.is_some()
    }

    /// Checks a login. `Unavailable` says that too many are waiting, or that users are missing.
    pub async fn log_in(&self, login: Login<'_>) -> Result<Principal, Refusal> {
        match &self.checker {
            Some(gate) => gate
                .clone()
                .log_in(login)
                .await
                .inspect_err(|_| _ = self.failed_logins.fetch_add(1, Relaxed)),
            None => Ok(Principal::trusted(login.label)),
        }
    }

    /// Likewise for the value of an `Authorization` header.
    #[cfg(feature = "network")]
    pub async fn log_in_basic(
        &self,
        authorization: Option<&[u8]>,
        from: Option<IpAddr>,
        certificate: Option<&Certificate>,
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
            certificate,
            client_id: None,
        };
        self.log_in(login).await
    }

    /// Who acts for a name that was proved earlier, as for a will or a dead letter: that user
    /// with today's rights, unless it has been removed.
    pub fn principal_of(&self, name: &Arc<str>) -> Result<Principal, Refusal> {
        match &self.checker {
            Some(gate) => gate.principal_of(name).ok_or(REVOKED),
            None => Ok(Principal::trusted(name.clone())),
        }
    }

    /// Today's users, if the broker has any to ask for.
    pub fn principals(&self) -> Option<Vec<Principal>> {
        Some(self.checker.as_ref()?.principals())
    }

    /// What is cancelled once the principal's user is removed or changed, if it is a user.
    pub fn revocation(&self, principal: &Principal) -> Option<CancellationToken> {
        let gate = self.checker.as_ref().filter(|_| principal.is_user())?;
        Some(gate.revocation(principal))
    }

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
