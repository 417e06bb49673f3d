//! Today's users, each with what its logins have proved so far.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ring::hmac;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use trefoil_core::locking::lock;
use trefoil_core::model::Device;
use trefoil_core::model::{Map, Principal};
use trefoil_proto::certificate::Certificate;

use super::lines::{LoginQueue, LoginSource};
use super::password::Hash;
use super::sources::Sources;
use super::user::User;
use crate::access::Quota;

/// A user that comes from more places takes its turn again at the oldest.
const MAX_KNOWN_SOURCES: usize = 256;

#[derive(Default)]
pub struct AccountRegistry {
    all: Mutex<Map<Arc<str>, Arc<Account>>>,
    sources: Mutex<Sources>,
    /// Whether any has a quota, so that a write need not look for its own.
    has_quotas: AtomicBool,
}

/// It lasts for as long as its user stays the same.
pub struct Account {
    user: User,
    /// With the rights of a client that has no id.
    principal: Principal,
    /// With those of all its clients together, for what is done in its name while it is away.
    pub widest: Principal,
    pub quota: Option<Arc<Quota>>,
    /// What ends the logins of each certificate, by its serial number.
    certificates: Mutex<Map<String, CancellationToken>>,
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

impl AccountRegistry {
    pub fn named(&self, name: &str) -> Option<Arc<Account>> {
        lock(&self.all).get(name).cloned()
    }

    pub fn principals(&self) -> Vec<Principal> {
        let all = lock(&self.all);
        all.values().map(|it| it.widest.clone()).collect()
    }

    pub fn sources(&self) -> Sources {
        lock(&self.sources).clone()
    }

    pub fn is_revoked(&self, serial: &str) -> bool {
        lock(&self.sources).stored.revoked.contains(serial)
    }

    pub fn quota_of(&self, name: &str) -> Option<Arc<Quota>> {
        self.has_quotas
            .load(Relaxed)
            .then(|| self.named(name)?.quota.clone())?
    }

    pub fn quotas(&self) -> Vec<(Principal, Arc<Quota>)> {
        let all = self.has_quotas.load(Relaxed).then(|| lock(&self.all));
        let accounts = all.iter().flat_map(|it| it.values());
        accounts
            .filter_map(|it| Some((it.widest.clone(), it.quota.clone()?)))
            .collect()
    }

    /// Some user's hash, always the same, so that an unknown name takes as long as a known one.
    pub fn decoy(&self, name: &str) -> Option<Hash> {
        let all = lock(&self.all);
        let index = (all.hasher().hash_one(name) as usize).checked_rem(all.len())?;
        all.values()
            .skip(index)
            .chain(all.values())
            .find_map(|it| it.user.hash.clone())
    }

    pub fn revocation(&self, principal: &Principal) -> CancellationToken {
        let serial = principal.device().and_then(|it| it.certificate.as_ref());
        // Held, so that a revocation finds the token or is seen here.
        let sources = lock(&self.sources);
        let account = self
            .named(&principal.name)
            .filter(|it| it.principal.is_same_login(principal));
        match (account, serial) {
            (Some(account), None) => account.revocation.clone(),
            (Some(account), Some(serial)) if !sources.stored.revoked.contains(serial) => {
                let mut tokens = lock(&account.certificates);
                tokens
                    .entry(serial.clone())
                    .or_insert_with(|| account.revocation.child_token())
                    .clone()
            }
            _ => {
                let revocation = CancellationToken::new();
                revocation.cancel();
                revocation
            }
        }
    }

    /// Changes where the users come from, and ends the logins that no longer hold.
    pub fn change(&self, change: impl FnOnce(&mut Sources)) {
        let mut sources = lock(&self.sources);
        change(&mut sources);
        let users = Vec::from_iter(sources.in_force().into_values().map(|(user, _)| user));
        let mut all = lock(&self.all);
        let mut old: Map<_, _> = all.drain(..).collect();
        for &user in &users {
            let is_same = (old.get(&user.name)).is_some_and(|account| account.user == *user);
            let kept = is_same.then(|| old.swap_remove(&user.name)).flatten();
            let account = kept.unwrap_or_else(|| Account::new(user.clone()));
            for (_, token) in lock(&account.certificates)
                .iter()
                .filter(|(it, _)| sources.stored.revoked.contains(*it))
            {
                token.cancel();
            }
            all.insert(user.name.clone(), account);
        }
        self.has_quotas
            .store(all.values().any(|it| it.quota.is_some()), Relaxed);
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
        let principal = Principal::user(user.name.clone(), Arc::new(user.rights(None)));
        let any_device = || Device {
            rights: Some(user.widest_rights()),
            name: None,
            certificate: None,
        };
        Arc::new(Self {
            widest: match user.has_client_rights() {
                true => principal.clone().on(any_device()),
                false => principal.clone(),
            },
            principal,
            quota: Quota::new(user.name.clone(), user.entry.limits.unwrap_or_default()),
            certificates: Mutex::default(),
            user,
            revocation: CancellationToken::new(),
            key: hmac::Key::new(hmac::HMAC_SHA256, uuid::Uuid::new_v4().as_bytes()),
            proved: Mutex::default(),
            serial: uuid::Uuid::new_v4().as_u64_pair().1,
        })
    }

    pub fn hash(&self) -> Option<&Hash> {
        self.user.hash.as_ref()
    }

    /// Who acts on a new connection. A certificate that names a device also says which client it is.
    pub fn principal(
        &self,
        client_id: Option<&str>,
        certificate: Option<&Certificate>,
    ) -> Principal {
        let name = certificate
            .and_then(|it| it.name.clone())
            .filter(|it| **it != *self.user.name);
        let client = name
            .as_deref()
            .or(client_id)
            .filter(|_| self.user.has_client_rights());
        let (rights, principal) = (
            client.map(|it| self.user.rights(Some(it))),
            self.principal.clone().logged_in(),
        );
        match (&rights, certificate.map(|it| it.serial.clone())) {
            (None, None) => principal,
            (_, certificate) => principal.on(Device {
                rights,
                name,
                certificate,
            }),
        }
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
