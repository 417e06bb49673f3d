//! Checks logins, so that guessing is slow and costs others little.
//!
//! Each address has one login checked at a time, and a failure holds its line for a moment. Only a
//! user that has come from there before, with the password that is known to be right, passes by.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::accounts::Accounts;
use super::journal::Journal;
use super::lines::{Line, Lines, Source};
use super::password::{Hash, MAX_PASSWORD_BYTES};
use super::users::{MAX_NAME_BYTES, Users};
use super::{Login, NO_LOGIN, WRONG_LOGIN};
use crate::model::{Principal, Refusal};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HASHERS: usize = 4;

pub trait Checker: Send + Sync {
    fn accounts(&self) -> &Accounts;
    fn log_in(self: Arc<Self>, login: Login<'_>) -> BoxFuture<'_, Result<Principal, Refusal>>;
}

pub struct Gate {
    accounts: Accounts,
    lines: Lines,
    journal: Journal,
    /// Each takes a thread, and the memory that its hash asks for.
    hashers: Semaphore,
    /// Addresses with failures wait here first, so that all of them are one in the others' way.
    suspects: Semaphore,
}

struct Attempt {
    user: String,
    password: Vec<u8>,
    from: Option<IpAddr>,
    line: Arc<Line>,
}

impl Checker for Gate {
    fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    fn log_in(self: Arc<Self>, login: Login<'_>) -> BoxFuture<'_, Result<Principal, Refusal>> {
        Box::pin(async move { self.check(login).await })
    }
}

impl Gate {
    pub fn open(users: &Users) -> Arc<dyn Checker> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let accounts = Accounts::default();
        accounts.replace(users);
        Arc::new(Self {
            accounts,
            lines: Lines::default(),
            journal: Journal::default(),
            hashers: Semaphore::new((cores / 2).clamp(1, MAX_HASHERS)),
            suspects: Semaphore::new(1),
        })
    }

    async fn check(self: &Arc<Self>, login: Login<'_>) -> Result<Principal, Refusal> {
        if login.user.is_empty() {
            return Err(NO_LOGIN);
        }
        let source = Source::of(login.from);
        if let Some(account) = self.accounts.named(login.user)
            && account.has_come_from(source)
            && account.remembers(login.password)
        {
            return Ok(account.principal.clone());
        }
        let checked = timeout(PATIENCE, self.take_turn(&login, source)).await;
        checked.ok().flatten().unwrap_or_else(|| {
            self.journal.turned_away();
            let why = "too many logins are waiting to be checked; try again";
            Err(Refusal::Unavailable(why.into()))
        })
    }

    async fn take_turn(
        self: &Arc<Self>,
        login: &Login<'_>,
        source: Source,
    ) -> Option<Result<Principal, Refusal>> {
        let line = self.lines.join(source)?;
        let front = line.reach_front().await?;
        // What is too long stays too long, and so wrong.
        let user = &login.user[..login.user.ceil_char_boundary(MAX_NAME_BYTES + 1)];
        let password = login.password.iter().take(MAX_PASSWORD_BYTES + 1);
        let attempt = Attempt {
            user: user.to_owned(),
            password: password.copied().collect(),
            from: login.from,
            line,
        };
        // A task of its own, so that hanging up spares a guesser neither the count nor the pause.
        let gate = self.clone();
        let judging = tokio::spawn(async move {
            let _front = front;
            gate.judge(attempt).await
        });
        judging.await.ok()
    }

    async fn judge(&self, attempt: Attempt) -> Result<Principal, Refusal> {
        if let Some(principal) = self.identify(&attempt).await {
            return Ok(principal);
        }
        let pause = attempt.line.fail();
        (self.journal).failed(&attempt.user, attempt.from, attempt.line.failures());
        sleep(pause).await;
        Err(WRONG_LOGIN)
    }

    async fn identify(&self, attempt: &Attempt) -> Option<Principal> {
        let Some(account) = self.accounts.named(&attempt.user) else {
            let decoy = self.accounts.decoy(&attempt.user)?;
            self.matches(decoy, attempt).await;
            return None;
        };
        let is_right = account.remembers(&attempt.password)
            || self.matches(account.hash().clone(), attempt).await;
        is_right.then(|| {
            account.remember(&attempt.password, Source::of(attempt.from));
            account.principal.clone()
        })
    }

    async fn matches(&self, hash: Hash, attempt: &Attempt) -> bool {
        let _suspect = match attempt.line.failures() {
            0 => None,
            _ => Some(self.suspects.acquire().await),
        };
        let _hasher = self.hashers.acquire().await;
        let password = attempt.password.clone();
        let hashing = move || password.len() <= MAX_PASSWORD_BYTES && hash.matches(&password);
        spawn_blocking(hashing).await.unwrap_or(false)
    }
}
