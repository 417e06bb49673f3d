//! Checks logins, so that guessing is slow and costs others little.
//!
//! Each address has one login checked at a time, and a failure holds its line for a moment. A user
//! that has come from there before has a line of its own, which only guesses at its password hold.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use trefoil_core::model::{Principal, Refusal};
use trefoil_proto::certificate::Certificate;

use super::accounts::{Account, AccountRegistry};
use super::lines::{LoginQueue, LoginQueues, LoginSource};
use super::password::{Hash, MAX_PASSWORD_BYTES};
use super::user::{MAX_NAME_BYTES, User};
use crate::access::Quota;
use crate::access::{Checker, Login, NO_LOGIN, WRONG_LOGIN};
use crate::journal::Journal;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HASHERS: usize = 4;

pub struct Gate {
    pub accounts: AccountRegistry,
    lines: LoginQueues,
    journal: Journal,
    /// Keyed, so that memory does not hold wrong passwords either.
    digests: RandomState,
    /// Each takes a thread, and the memory that its hash asks for.
    hashers: Semaphore,
    /// Addresses with failures wait here first, so that all of them are one in the others' way.
    suspects: Semaphore,
    /// Whether the users that the network stores have yet to arrive, as on a new disk.
    is_incomplete: AtomicBool,
}

struct Attempt {
    user: String,
    account: Option<Arc<Account>>,
    password: Vec<u8>,
    from: Option<IpAddr>,
}

impl Checker for Gate {
    fn principal_of(&self, name: &str) -> Option<Principal> {
        Some(self.accounts.named(name)?.widest.clone())
    }

    fn quota_of(&self, name: &str) -> Option<Arc<Quota>> {
        self.accounts.quota_of(name)
    }

    fn principals(&self) -> Vec<Principal> {
        self.accounts.principals()
    }

    fn revocation(&self, principal: &Principal) -> CancellationToken {
        self.accounts.revocation(principal)
    }

    fn log_in(self: Arc<Self>, login: Login<'_>) -> BoxFuture<'_, Result<Principal, Refusal>> {
        Box::pin(async move {
            // Read first, because the users may arrive while a refusal waits out its pause.
            let is_incomplete = self.is_incomplete.load(SeqCst);
            match self.check(login).await {
                // Clients give up for good on a wrong password, and this one may be right.
                Err(refusal @ Refusal::BadLogin(_)) if is_incomplete && refusal != NO_LOGIN => {
                    let why = "this broker has not learnt the network's users yet; try again";
                    Err(Refusal::Unavailable(why.into()))
                }
                outcome => outcome,
            }
        })
    }
}

impl Gate {
    pub fn open(users: Arc<[User]>) -> Arc<dyn Checker> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let accounts = AccountRegistry::default();
        accounts.change(|it| it.set_file(users));
        Arc::new(Self {
            accounts,
            lines: LoginQueues::default(),
            journal: Journal::new("logins failed or were turned away"),
            digests: RandomState::new(),
            hashers: Semaphore::new((cores / 2).clamp(1, MAX_HASHERS)),
            suspects: Semaphore::new(1),
            is_incomplete: false.into(),
        })
    }

    pub fn set_incomplete(&self, is_incomplete: bool) {
        self.is_incomplete.store(is_incomplete, SeqCst);
    }

    async fn check(self: &Arc<Self>, login: Login<'_>) -> Result<Principal, Refusal> {
        if let Some(certificate) = login.certificate.filter(|_| login.password.is_empty()) {
            return self.check_certificate(certificate, &login);
        }
        if login.user.is_empty() {
            return Err(NO_LOGIN);
        }
        let checked = timeout(PATIENCE, self.take_turn(&login)).await;
        let account = checked.ok().flatten().unwrap_or_else(|| {
            self.journal.count(false);
            let why = "too many logins are waiting to be checked; try again";
            Err(Refusal::Unavailable(why.into()))
        })?;
        Ok(account.principal(login.client_id, None))
    }

    /// It logs in the user of its common name, or else that of its organization.
    fn check_certificate(
        &self,
        certificate: &Certificate,
        login: &Login<'_>,
    ) -> Result<Principal, Refusal> {
        let Certificate {
            name,
            organization,
            serial,
            ..
        } = certificate;
        let names = name
            .iter()
            .filter(|it| !it.contains(char::is_control))
            .flat_map(|it| [it].into_iter().chain(organization));
        let why = match names.filter_map(|it| self.accounts.named(it)).next() {
            _ if self.accounts.is_revoked(serial) => "this certificate has been revoked",
            Some(account) => return Ok(account.principal(login.client_id, Some(certificate))),
            None => "neither the common name nor the organization of this certificate is a user",
        };
        if self.journal.count(true) {
            tracing::warn!(
                "failed login by the certificate {serial} of {:?}: {why}",
                name.as_deref().unwrap_or_default()
            );
        }
        Err(Refusal::BadLogin(why))
    }

    async fn take_turn(
        self: &Arc<Self>,
        login: &Login<'_>,
    ) -> Option<Result<Arc<Account>, Refusal>> {
        let source = LoginSource::of(login.from);
        let own = (self.accounts.named(login.user)).and_then(|account| account.line_at(source));
        let line = own.or_else(|| self.lines.join(source))?;
        // Nothing may depend on the password before this, or a guess would be tested out of turn.
        let front = line.reach_front().await?;
        let account = self.accounts.named(login.user);
        if let Some(account) = account.as_ref().filter(|it| it.remembers(login.password)) {
            account.remember_source(source);
            return Some(Ok(account.clone()));
        }
        // What is too long stays too long, and so wrong.
        let user = &login.user[..login.user.ceil_char_boundary(MAX_NAME_BYTES + 1)];
        let password = login.password.iter().take(MAX_PASSWORD_BYTES + 1);
        let attempt = Attempt {
            user: user.to_owned(),
            account,
            password: password.copied().collect(),
            from: login.from,
        };
        let serial = attempt.account.as_ref().map(|account| account.serial);
        let digest = self.digests.hash_one((user, serial, &attempt.password));
        if front.line.has_refused(digest) {
            // A repeat, as of a device with an old password, tests nothing, and so holds nobody up.
            let pause = self.count_failure(&attempt, &front.line);
            drop((attempt, front));
            sleep(pause).await;
            return Some(Err(WRONG_LOGIN));
        }
        // A task of its own, so that hanging up spares a guesser neither the count nor the pause.
        let gate = self.clone();
        let judging = tokio::spawn(async move {
            if let Some(account) = gate.identify(&attempt, &front.line).await {
                return Ok(account);
            }
            front.line.refuse(digest);
            let pause = gate.count_failure(&attempt, &front.line);
            drop(attempt);
            sleep(pause).await;
            drop(front);
            Err(WRONG_LOGIN)
        });
        judging.await.ok()
    }

    /// Answers how long its refusal waits.
    fn count_failure(&self, attempt: &Attempt, line: &LoginQueue) -> Duration {
        let pause = line.fail();
        let user = attempt.account.as_ref().map(|_| &*attempt.user);
        log_failure(&self.journal, user, attempt.from, line.failures());
        pause
    }

    async fn identify(&self, attempt: &Attempt, line: &LoginQueue) -> Option<Arc<Account>> {
        let Some((account, hash)) = attempt
            .account
            .as_ref()
            .and_then(|it| Some((it, it.hash()?)))
        else {
            let decoy = self.accounts.decoy(&attempt.user)?;
            self.matches(decoy, attempt, line).await;
            return None;
        };
        let is_right = self.matches(hash.clone(), attempt, line).await;
        is_right.then(|| {
            account.remember(&attempt.password);
            account.remember_source(LoginSource::of(attempt.from));
            account.clone()
        })
    }

    async fn matches(&self, hash: Hash, attempt: &Attempt, line: &LoginQueue) -> bool {
        let _suspect = match line.failures() {
            0 => None,
            _ => Some(self.suspects.acquire().await),
        };
        let _hasher = self.hashers.acquire().await;
        let password = attempt.password.clone();
        let hashing = move || password.len() <= MAX_PASSWORD_BYTES && hash.matches(&password);
        spawn_blocking(hashing).await.unwrap_or(false)
    }
}

/// `user` is given only if there is one of that name: any other may be a password typed in the
/// wrong place. `failures` counts those of this address.
fn log_failure(journal: &Journal, user: Option<&str>, from: Option<IpAddr>, failures: u32) {
    /// Beyond so many failures of one address only a few are logged, which leaves room for others'.
    const LINES_PER_ADDRESS: u32 = 10;
    if journal.count(failures <= LINES_PER_ADDRESS || failures.is_multiple_of(100)) {
        let user = user.map_or("an unknown user".into(), |name| format!("{name:?}"));
        let from = from.map_or("a socket file".into(), |ip| ip.to_canonical().to_string());
        tracing::warn!("failed login as {user} from {from} (failure {failures} from there)");
    }
}
