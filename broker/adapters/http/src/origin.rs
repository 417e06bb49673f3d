//! Which web pages may use the API: those of its own origin, and those that the broker was told of.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use trefoil_adapter::model::Refusal;

use super::failure::{Failure, HttpResult};
use super::{Api, HttpConnection, body};

const PREFLIGHT: [(HeaderName, &str); 2] = [
    (
        header::ACCESS_CONTROL_ALLOW_METHODS,
        "GET, HEAD, POST, PUT, PATCH, DELETE",
    ),
    (header::ACCESS_CONTROL_MAX_AGE, "600"),
];

/// Stands before every route.
pub async fn guard(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<HttpConnection>>,
    request: Request,
    next: Next,
) -> Response {
    let (headers, allowed) = (request.headers(), &api.hub.config.allowed_origins);
    let checked = check_host(&api, &caller, headers).and_then(|()| check_origin(allowed, headers));
    let origin = checked
        .is_ok()
        .then(|| headers.get(header::ORIGIN).cloned());
    let is_preflight = request.method() == Method::OPTIONS
        && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
    let mut response = match checked {
        Err(failure) => {
            body::discard(request).await;
            failure.into_response()
        }
        Ok(()) if is_preflight => preflight(headers),
        Ok(()) => next.run(request).await,
    };
    let headers = response.headers_mut();
    if let Some(origin) = origin.flatten() {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        if headers.contains_key(header::ETAG) {
            headers.insert(
                header::ACCESS_CONTROL_EXPOSE_HEADERS,
                HeaderValue::from_static("ETag"),
            );
        }
    }
    headers.append(header::VARY, HeaderValue::from_static("Origin"));
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        let value = HeaderValue::from_static(value);
        headers.entry(name).or_insert(value);
    }
    response
}

fn preflight(asked: &HeaderMap) -> Response {
    let mut response = (StatusCode::NO_CONTENT, PREFLIGHT).into_response();
    if let Some(names) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    response
}

/// A page can point its own name at loopback, and would then be of the same origin.
fn check_host(api: &Api, caller: &HttpConnection, headers: &HeaderMap) -> HttpResult<()> {
    let is_loopback = |ip: IpAddr| ip.to_canonical().is_loopback();
    // With TLS the browser has checked the name against the certificate.
    let is_at_risk = !caller.arrival.is_tls && caller.arrival.local_ip.is_none_or(is_loopback);
    let Some(given) = text(headers, "host").filter(|_| is_at_risk) else {
        return Ok(());
    };
    let host = host_of(&given);
    let whereabouts = api.hub.whereabouts.get();
    let advertised = whereabouts.and_then(|it| Some(it.advertised.as_ref()?.host()));
    let allowed = api.hub.config.allowed_origins.iter();
    let allowed = allowed.filter_map(|origin| Some(host_of(origin.split_once("://")?.1)));
    let mut names = allowed.chain(advertised).chain(["localhost"]);
    if names.any(|name| name.eq_ignore_ascii_case(host))
        || host
            .parse()
            .is_ok_and(|ip: IpAddr| is_loopback(ip) || ip.is_unspecified())
    {
        return Ok(());
    }
    Err(forbidden(format!(
        "the Host {:?} is no name of this broker; use localhost, or name it with --allow-origin",
        Refusal::excerpt(given.as_bytes())
    )))
}

fn check_origin(allowed: &[String], headers: &HeaderMap) -> HttpResult<()> {
    let Some(origin) = text(headers, "origin") else {
        // A page that embeds a URL, as an image or a script, sends no Origin.
        let site = text(headers, "sec-fetch-site");
        let is_foreign = matches!(site.as_deref(), Some("cross-site" | "same-site"));
        if is_foreign && text(headers, "sec-fetch-dest").as_deref() != Some("document") {
            return Err(forbidden("a page of another origin may not embed this"));
        }
        return Ok(());
    };
    let is_named = |named: &String| named == "*" || is_same(named, &origin);
    if allowed.iter().any(is_named) || is_own(headers) {
        return Ok(());
    }
    Err(forbidden(format!(
        "pages of the origin {:?} may not use this broker; its --allow-origin lets them",
        Refusal::excerpt(origin.as_bytes())
    )))
}

/// Whether the request names no origin but the broker's own.
pub fn is_own(headers: &HeaderMap) -> bool {
    let Some(origin) = text(headers, "origin") else {
        return true;
    };
    // Behind a proxy that ends TLS, the page's scheme is https.
    text(headers, "host").is_some_and(|host| {
        let mut own = ["http", "https"].into_iter();
        own.any(|scheme| is_same(&format!("{scheme}://{host}"), &origin))
    })
}

fn is_same(a: &str, b: &str) -> bool {
    fn bare(origin: &str) -> &str {
        let origin = origin.trim_end_matches('/');
        let port = match origin.split_once("://") {
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("https") => ":443",
            _ => ":80",
        };
        origin.strip_suffix(port).unwrap_or(origin)
    }
    bare(a).eq_ignore_ascii_case(bare(b))
}

fn host_of(authority: &str) -> &str {
    let authority = authority.trim_end_matches('/');
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    bracketed.unwrap_or(host)
}

fn text(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned())
}

fn forbidden(why: impl AsRef<str>) -> Failure {
    Failure::new(StatusCode::FORBIDDEN, why)
}
