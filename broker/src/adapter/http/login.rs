//! Who sends a request to a broker with users: by HTTP Basic, or by the web console's cookie.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::console::session;
use super::failure::Failure;
use super::{Api, Caller, body};
use crate::access::REVOKED;
use crate::model::{Principal, Refusal};

const CHALLENGE: &str = "Basic realm=\"Trefoil\", charset=\"UTF-8\"";

/// Stands before every route of a broker with users, and ends the requests of one who is removed.
pub async fn guard(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    mut request: Request,
    next: Next,
) -> Response {
    if is_public(request.uri().path()) {
        return next.run(request).await;
    }
    let is_from_page = is_from_page(&api, &request);
    let refusal = match identify(&api, &caller, request.headers()).await {
        Ok(principal) => {
            let revoked = api.hub.access.revoked(&principal);
            request.extensions_mut().insert(principal);
            tokio::select! {
                biased;
                () = revoked => REVOKED,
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
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Principal, Refusal> {
    let authorization = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
    match session::token(api, headers) {
        Some(token) if authorization.is_none() => api.sessions.find(&api.hub.access, token),
        _ => {
            let from = caller.remote.map(|address| address.ip());
            api.hub.access.log_in_basic(authorization, from).await
        }
    }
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
        || session::token(api, headers).is_some()
        || headers.contains_key("x-requested-with")
        || (headers.get("sec-fetch-mode")).is_some_and(|mode| mode != "navigate")
}
