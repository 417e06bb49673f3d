//! The cookies that stand for logins to the web console.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::{COOKIE, ORIGIN};
use ring::digest::{SHA256, digest};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use trefoil_adapter::access::Access;
use trefoil_adapter::lock;
use trefoil_adapter::model::{Map, Principal, Refusal};

use crate::{Api, HttpConnection, origin};

/// A further login ends the user's oldest.
const MAX_SESSIONS_PER_USER: usize = 64;
pub const ENDED: Refusal = Refusal::BadLogin("this session has ended; log in again");

/// A token's hash, so that the time a look-up takes says nothing about the token.
type TokenHash = Box<[u8]>;

#[derive(Default)]
pub struct Logins(Mutex<LoginIndex>);

#[derive(Clone)]
pub struct CookieLogin {
    pub principal: Principal,
    ends_at: Instant,
    /// Cancelled when it leaves the table.
    closed: CancellationToken,
}

impl CookieLogin {
    /// Completes at its logout, or when it has grown too old.
    pub async fn ended(self) {
        let _ = timeout_at(self.ends_at, self.closed.cancelled()).await;
    }
}

#[derive(Default)]
struct LoginIndex {
    by_key: Map<TokenHash, (CookieLogin, DropGuard)>,
    /// Oldest first.
    by_user: Map<Arc<str>, VecDeque<TokenHash>>,
}

impl Logins {
    pub fn open(&self, principal: Principal, lifetime: Duration) -> String {
        let token = uuid::Uuid::new_v4().simple().to_string();
        let LoginIndex { by_key, by_user } = &mut *lock(&self.0);
        let keys = by_user.entry(principal.name.clone()).or_default();
        keys.retain(|key| by_key.contains_key(key));
        if keys.len() >= MAX_SESSIONS_PER_USER
            && let Some(oldest) = keys.pop_front()
        {
            by_key.swap_remove(&oldest);
        }
        keys.push_back(key(&token));
        let closed = CancellationToken::new();
        let session = CookieLogin {
            principal,
            ends_at: Instant::now() + lifetime,
            closed: closed.clone(),
        };
        by_key.insert(key(&token), (session, closed.drop_guard()));
        token
    }

    pub fn close(&self, token: Option<&str>) {
        if let Some(token) = token {
            lock(&self.0).by_key.swap_remove(&key(token));
        }
    }

    pub fn find(&self, access: &Access, token: &str) -> Result<CookieLogin, Refusal> {
        let session = (lock(&self.0).by_key.get(&key(token))).map(|(session, _)| session.clone());
        let session = (session.filter(|it| Instant::now() < it.ends_at)).ok_or(ENDED)?;
        access.check_current(&session.principal)?;
        Ok(session)
    }
}

fn key(token: &str) -> TokenHash {
    digest(&SHA256, token.as_bytes()).as_ref().into()
}

/// Browsers keep cookies by host alone, so each port of a host needs a name of its own.
fn cookie_name(api: &Api) -> String {
    let whereabouts = api.hub.whereabouts.get();
    format!(
        "trefoil-{}",
        whereabouts.map_or(0, |it| it.listening.port())
    )
}

/// What the cookie holds. A page that `--allow-origin` lets in has to bring a login of its own.
pub fn token<'a>(api: &Api, headers: &'a HeaderMap) -> Option<&'a str> {
    let lines = headers.get_all(COOKIE).into_iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let mut pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='));
    let (_, token) = pairs.find(|(name, _)| *name == cookie_name(api))?;
    // A proxy may replace the Host, and then only the browser knows that the page is this one.
    let is_same_origin = (headers.get("sec-fetch-site")).is_some_and(|it| it == "same-origin");
    (is_same_origin || origin::is_own(headers)).then_some(token)
}

pub fn cookie(api: &Api, caller: &HttpConnection, asked: &HeaderMap, token: &str) -> String {
    // A proxy may have ended TLS.
    let is_https = (asked.get(ORIGIN)).is_some_and(|it| it.as_bytes().starts_with(b"https://"));
    let secure = if caller.arrival.is_tls || is_https {
        "; Secure"
    } else {
        ""
    };
    let name = cookie_name(api);
    format!("{name}={token}; Path=/; HttpOnly; SameSite=Strict{secure}")
}
