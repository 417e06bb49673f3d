//! Who sends a request to a broker with users: by HTTP Basic, or by the web console's cookie.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::future::OptionFuture;
use trefoil_adapter::access::{Access, REVOKED};
use trefoil_adapter::model::{Principal, Refusal};

use super::cookies::{self, CookieLogin, ENDED};
use super::failure::Failure;
use super::{Api, HttpConnection, body};

const CHALLENGE: &str = "Basic realm=\"Trefoil\", charset=\"UTF-8\"";

/// Who has sent a request, and by which session.
#[derive(Clone)]
pub struct Authenticated {
    pub principal: Principal,
    session: Option<CookieLogin>,
}

impl Authenticated {
    /// Completes, with the reason, once the login no longer holds.
    pub fn lapsed(&self, access: &Access) -> impl Future<Output = Refusal> + use<> {
        let (revoked, session) = (access.revoked(&self.principal), self.session.clone());
        async {
            tokio::select! {
                () = revoked => REVOKED,
                Some(()) = OptionFuture::from(session.map(CookieLogin::ended)) => ENDED,
            }
        }
    }
}

/// Stands before every route of a broker with users, and ends the requests whose login lapses.
pub async fn guard(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<HttpConnection>>,
    mut request: Request,
    next: Next,
) -> Response {
    if is_public(request.uri().path()) {
        return next.run(request).await;
    }
    if !request.uri().path().starts_with("/metrics") {
        // Only then does it know the users that the network stores.
        api.hub
            .reach(|stage| !matches!(stage, trefoil_adapter::Stage::Joining { .. }))
            .await;
    }
    let is_from_page = is_from_page(&api, &request);
    let refusal = match identify(&api, &caller, request.headers()).await {
        Ok(identity) => {
            let lapsed = identity.lapsed(&api.hub.access);
            request.extensions_mut().insert(identity);
            tokio::select! {
                biased;
                why = lapsed => why,
                response = next.run(request) => return response,
            }
        }
        Err(refusal) => {
            body::discard(request).await;
            refusal
        }
    };
    let mut response = Failure::from(refusal).into_response();
    if response.status() == StatusCode::UNAUTHORIZED && !is_from_page {
        let challenge = HeaderValue::from_static(CHALLENGE);
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

pub async fn identify(
    api: &Api,
    caller: &HttpConnection,
    headers: &HeaderMap,
) -> Result<Authenticated, Refusal> {
    let authorization = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
    let (access, from) = (&api.hub.access, caller.arrival.remote_ip());
    let (principal, session) = match cookies::token(api, headers) {
        Some(token) if authorization.is_none() => {
            let session = api.sessions.find(access, token)?;
            (session.principal.clone(), Some(session))
        }
        _ => (
            access
                .log_in_basic(authorization, from, caller.arrival.certificate.as_deref())
                .await?,
            None,
        ),
    };
    Ok(Authenticated { principal, session })
}

/// The two WebSockets log in inside their protocols.
fn is_public(path: &str) -> bool {
    let bare = path.strip_suffix('/').unwrap_or(path);
    ["", "/healthz", "/readyz", "/openapi.json", "/ws", "/mqtt"].contains(&bare)
        || (path.starts_with("/console/") && !path.starts_with("/console/api/"))
}

/// A challenge to a page's own request would open the browser's dialog over the page.
fn is_from_page(api: &Api, request: &Request) -> bool {
    let headers = request.headers();
    request.uri().path().starts_with("/console/")
        || cookies::token(api, headers).is_some()
        || headers.contains_key("x-requested-with")
        || (headers.get("sec-fetch-mode")).is_some_and(|mode| mode != "navigate")
}
