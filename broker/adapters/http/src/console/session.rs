//! Logging in to the web console, and out.

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header::SET_COOKIE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use trefoil_adapter::model::Principal;

use super::rights::GeneralRights;
use crate::cookies::{cookie, token};
use crate::failure::{DEADLINE, DONE, Failure, HttpResult};
use crate::{Api, HttpConnection, login};

const MAX_BODY_BYTES: usize = 8 * 1024;

fn standing(api: &Api, principal: Option<&Principal>) -> Json<Value> {
    let user = principal.filter(|principal| principal.is_user());
    Json(json!({
        "login_required": api.hub.access.has_users(),
        "user": user.map(|user| user.name.to_string()),
        "admin": principal.is_some_and(|principal| principal.may_administer("").is_ok()),
        "may": principal.map(GeneralRights::of).unwrap_or_default(),
    }))
}

pub async fn show(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<HttpConnection>>,
    headers: HeaderMap,
) -> Json<Value> {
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
    Extension(caller): Extension<Arc<HttpConnection>>,
    request: Request,
) -> HttpResult<Response> {
    let (Parts { headers, .. }, body) = request.into_parts();
    // Anyone can send this, so it is small, and takes nothing from the budget of those who are in.
    let body = timeout(DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await;
    let read = (body.ok().and_then(Result::ok)).and_then(|body| serde_json::from_slice(&body).ok());
    let Credentials { user, password } =
        read.ok_or_else(|| Failure::bad("the body is JSON with the strings user and password"))?;
    let login = caller.arrival.login("http", &user, password.as_bytes());
    let principal = api.hub.access.log_in(login).await?;
    // The browser is about to lose its cookie, and could then never log it out.
    api.sessions.close(token(&api, &headers));
    let standing = standing(&api, Some(&principal));
    let lifetime = api.hub.config.console_login_time;
    let token = principal
        .is_user()
        .then(|| api.sessions.open(principal, lifetime));
    let cookie = token.map(|token| [(SET_COOKIE, cookie(&api, &caller, &headers, &token))]);
    Ok((cookie, standing).into_response())
}

pub async fn log_out(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<HttpConnection>>,
    headers: HeaderMap,
) -> Response {
    api.sessions.close(token(&api, &headers));
    let cookie = cookie(&api, &caller, &headers, "") + "; Max-Age=0";
    ([(SET_COOKIE, cookie)], DONE).into_response()
}
