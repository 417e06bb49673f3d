//! Serving the files of this crate's `web/`, which are part of the binary.

use std::borrow::Cow;

use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap};
use axum::response::{IntoResponse, Response};
use rust_embed::Embed;
use trefoil_adapter::model::Refusal;

use crate::extract::PathParts;
use crate::failure::{Failure, HttpResult};

/// With no policy of Trusted Types allowed, no text can ever become markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; manifest-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "web/"]
struct Assets;

pub async fn index(asked: HeaderMap) -> HttpResult<Response> {
    serve("index.html", &asked)
}

pub async fn named(PathParts(path): PathParts<String>, asked: HeaderMap) -> HttpResult<Response> {
    serve(&path, &asked)
}

fn serve(path: &str, asked: &HeaderMap) -> HttpResult<Response> {
    let Some((file, content_type)) = Assets::get(path).zip(content_type(path)) else {
        let path = Refusal::excerpt(path.as_bytes());
        let why = format!("the web console has no file {path:?}");
        return Err(Failure::new(StatusCode::NOT_FOUND, why));
    };
    let hash = file.metadata.sha256_hash().into_iter().take(16);
    let hash = hash.fold(0, |all, byte| all << 8 | u128::from(byte));
    let tag = format!("\"{hash:032x}\"");
    let headers = [
        (header::ETAG, &*tag),
        // The names stay the same from release to release, so a browser has to ask each time.
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    if has_already(asked, &tag) {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    let body: Cow<'static, [u8]> = file.data;
    Ok((headers, [(header::CONTENT_TYPE, content_type)], body).into_response())
}

fn has_already(asked: &HeaderMap, tag: &str) -> bool {
    let lines = asked.get_all(header::IF_NONE_MATCH).into_iter();
    let tags = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
    // A proxy that compresses makes a tag weak.
    (tags.map(|it| it.trim().trim_start_matches("W/"))).any(|it| it == tag || it == "*")
}

/// A file of any other kind, such as an editor's backup, is not served.
fn content_type(path: &str) -> Option<&'static str> {
    Some(match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" | "mjs" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "txt" => "text/plain; charset=utf-8",
        "json" => "application/json",
        "webmanifest" => "application/manifest+json",
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "ico" => "image/x-icon",
        _ => return None,
    })
}
