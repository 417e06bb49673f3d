//! Today's users, each with what its logins have proved so far.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use ring::hmac;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use trefoil_core::locking::lock;
use trefoil_core::model::{Map, Principal};

use super::file::User;
use super::lines::{LoginQueue, LoginSource};
use super::password::Hash;

/// A user that comes from more places takes its turn again at the oldest.
const MAX_KNOWN_SOURCES: usize = 256;

#[derive(Default)]
pub struct Accounts(Mutex<Map<Arc<str>, Arc<Account>>>);

/// It lasts for as long as the file says the same of its user.
pub struct Account {
    user: User,
    pub principal: Principal,
    revocation: CancellationToken,
    /// Signs the password, so that memory does not hold it.
    key: hmac::Key,
    proved: Mutex<Proved>,
    /// Tells it from the accounts that the user has had before.
    pub serial: u64,
}

#[derive(Default)]
struct Proved {
    password: Option<hmac::Tag>,
    /// Where it has logged in from, each with the line in which its logins from there now wait.
    sources: VecDeque<(LoginSource, Arc<LoginQueue>)>,
}

impl Accounts {
    pub fn named(&self, name: &str) -> Option<Arc<Account>> {
        lock(&self.0).get(name).cloned()
    }

    pub fn principals(&self) -> Vec<Principal> {
        let all = lock(&self.0);
        all.values().map(|it| it.principal.clone()).collect()
    }

    /// Some user's hash, always the same, so that an unknown name takes as long as a known one.
    pub fn decoy(&self, name: &str) -> Option<Hash> {
        let all = lock(&self.0);
        let index = (all.hasher().hash_one(name) as usize).checked_rem(all.len())?;
        Some(all.get_index(index)?.1.user.hash.clone())
    }

    pub fn revocation(&self, principal: &Principal) -> CancellationToken {
        let account = self.named(&principal.name);
        match account.filter(|account| account.principal.is_same_login(principal)) {
            Some(account) => account.revocation.clone(),
            None => {
                let revocation = CancellationToken::new();
                revocation.cancel();
                revocation
            }
        }
    }

    pub fn replace(&self, users: &[User]) {
        let mut all = lock(&self.0);
        let mut old: Map<_, _> = all.drain(..).collect();
        for user in users {
            let is_same = (old.get(&user.name)).is_some_and(|account| account.user == *user);
            let kept = is_same.then(|| old.swap_remove(&user.name)).flatten();
            let account = kept.unwrap_or_else(|| Account::new(user.clone()));
            all.insert(user.name.clone(), account);
        }
        drop(all);
        old.values().for_each(|account| account.revocation.cancel());
        match (users.len(), old.len()) {
            (count, 0) => info!("users: {count}"),
            (count, gone) => info!("users: {count}; disconnecting {gone} removed or changed"),
        }
        if users.is_empty() {
            warn!("there are no users, so nobody can log in");
        }
    }
}

impl Account {
    fn new(user: User) -> Arc<Self> {
        Arc::new(Self {
            principal: Principal::user(user.name.clone(), Arc::new(user.rights.clone())),
            user,
            revocation: CancellationToken::new(),
            key: hmac::Key::new(hmac::HMAC_SHA256, uuid::Uuid::new_v4().as_bytes()),
            proved: Mutex::default(),
            serial: uuid::Uuid::new_v4().as_u64_pair().1,
        })
    }

    pub fn hash(&self) -> &Hash {
        &self.user.hash
    }

    /// Whether this password has been found right before.
    pub fn remembers(&self, password: &[u8]) -> bool {
        let tag = lock(&self.proved).password;
        tag.is_some_and(|tag| hmac::verify(&self.key, password, tag.as_ref()).is_ok())
    }

    /// The user's own line at a place from which it has logged in before.
    pub fn line_at(&self, source: LoginSource) -> Option<Arc<LoginQueue>> {
        let sources = &lock(&self.proved).sources;
        let (_, line) = sources.iter().find(|(known, _)| *known == source)?;
        Some(line.clone())
    }

    pub fn remember(&self, password: &[u8]) {
        lock(&self.proved).password = Some(hmac::sign(&self.key, password));
    }

    pub fn remember_source(&self, source: LoginSource) {
        let mut proved = lock(&self.proved);
        if proved.sources.iter().all(|(known, _)| *known != source) {
            proved.sources.truncate(MAX_KNOWN_SOURCES - 1);
            proved.sources.push_front((source, LoginQueue::new()));
        }
    }
}
