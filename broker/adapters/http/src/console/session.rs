//! Logging in to the web console, and the cookie that then stands for the login.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use trefoil_adapter::access::{Access, Login};
use trefoil_adapter::lock;
use trefoil_adapter::model::{Map, Principal, Refusal};

use crate::failure::{Answer, DEADLINE, DONE, Failure};
use crate::{Api, Caller, login, origin};

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
/// A further login ends the user's oldest.
const MAX_SESSIONS_PER_USER: usize = 64;
const MAX_BODY_BYTES: usize = 8 * 1024;
pub const ENDED: Refusal = Refusal::BadLogin("this session has ended; log in again");

/// A token's hash, so that the time a look-up takes says nothing about the token.
type Key = Box<[u8]>;

#[derive(Default)]
pub struct Sessions(Mutex<Table>);

#[derive(Clone)]
pub struct Session {
    pub principal: Principal,
    ends_at: Instant,
    /// Cancelled when it leaves the table.
    closed: CancellationToken,
}

impl Session {
    /// Completes at its logout, or when it has grown too old.
    pub async fn ended(self) {
        let _ = timeout_at(self.ends_at, self.closed.cancelled()).await;
    }
}

#[derive(Default)]
struct Table {
    by_key: Map<Key, (Session, DropGuard)>,
    /// Oldest first.
    by_user: Map<Arc<str>, VecDeque<Key>>,
}

impl Sessions {
    fn lock(&self) -> MutexGuard<'_, Table> {
        lock(&self.0)
    }

    fn open(&self, principal: Principal) -> String {
        let token = uuid::Uuid::new_v4().simple().to_string();
        let Table { by_key, by_user } = &mut *self.lock();
        let keys = by_user.entry(principal.name.clone()).or_default();
        keys.retain(|key| by_key.contains_key(key));
        if keys.len() >= MAX_SESSIONS_PER_USER
            && let Some(oldest) = keys.pop_front()
        {
            by_key.swap_remove(&oldest);
        }
        keys.push_back(key(&token));
        let closed = CancellationToken::new();
        let session = Session {
            principal,
            ends_at: Instant::now() + LIFETIME,
            closed: closed.clone(),
        };
        by_key.insert(key(&token), (session, closed.drop_guard()));
        token
    }

    fn close(&self, token: Option<&str>) {
        if let Some(token) = token {
            self.lock().by_key.swap_remove(&key(token));
        }
    }

    pub fn find(&self, access: &Access, token: &str) -> Result<Session, Refusal> {
        let session = (self.lock().by_key.get(&key(token))).map(|(session, _)| session.clone());
        let session = (session.filter(|it| Instant::now() < it.ends_at)).ok_or(ENDED)?;
        access.check_current(&session.principal)?;
        Ok(session)
    }
}

fn key(token: &str) -> Key {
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
    origin::is_own(headers).then_some(token)
}

fn cookie(api: &Api, caller: &Caller, token: &str) -> String {
    let secure = if caller.is_tls { "; Secure" } else { "" };
    let name = cookie_name(api);
    format!("{name}={token}; Path=/; HttpOnly; SameSite=Strict{secure}")
}

#[derive(Serialize)]
pub struct Standing {
    login_required: bool,
    user: Option<String>,
    admin: bool,
}

fn standing(api: &Api, principal: Option<&Principal>) -> Json<Standing> {
    let user = principal.filter(|principal| principal.is_user());
    Json(Standing {
        login_required: api.hub.access.has_users(),
        user: user.map(|user| user.name.to_string()),
        admin: principal.is_some_and(|principal| principal.may_administer("").is_ok()),
    })
}

pub async fn show(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    headers: HeaderMap,
) -> Json<Standing> {
    let identity = login::identify(&api, &caller, &headers).await.ok();
    standing(&api, identity.as_ref().map(|it| &it.principal))
}

#[derive(Deserialize)]
struct Credentials {
    user: String,
    password: String,
}

pub async fn log_in(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Answer<Response> {
    let replaced = token(&api, request.headers()).map(str::to_owned);
    // Anyone can send this, so it is small, and takes nothing from the budget of those who are in.
    let body = timeout(DEADLINE, to_bytes(request.into_body(), MAX_BODY_BYTES)).await;
    let read = (body.ok().and_then(Result::ok)).and_then(|body| serde_json::from_slice(&body).ok());
    let Credentials { user, password } =
        read.ok_or_else(|| Failure::bad("the body is JSON with the strings user and password"))?;
    let login = Login {
        label: "http",
        user: &user,
        password: password.as_bytes(),
        from: caller.remote.map(|address| address.ip()),
    };
    let principal = api.hub.access.log_in(login).await?;
    // The browser is about to lose its cookie, and could then never log it out.
    api.sessions.close(replaced.as_deref());
    let standing = standing(&api, Some(&principal));
    let token = principal.is_user().then(|| api.sessions.open(principal));
    let cookie = token.map(|token| [(SET_COOKIE, cookie(&api, &caller, &token))]);
    Ok((cookie, standing).into_response())
}

pub async fn log_out(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    headers: HeaderMap,
) -> Response {
    api.sessions.close(token(&api, &headers));
    let cookie = cookie(&api, &caller, "") + "; Max-Age=0";
    ([(SET_COOKIE, cookie)], DONE).into_response()
}
