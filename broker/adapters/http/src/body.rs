//! A request's body: read whole, within limits of size and time, and then as JSON.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::body::Body as _;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout, timeout_at};
use trefoil_adapter::model::Refusal;
use trefoil_adapter::{InboundShare, Spool};

use super::Api;
use super::failure::{Failure, HttpResult};

/// JSON takes up to six characters for a byte, and more if it is indented.
const BYTES_PER_MESSAGE_BYTE: usize = 8;
const MIN_LIMIT_BYTES: usize = 8 << 20;
/// A body has this long, and a second more for each `BYTES_PER_SECOND` that have come.
const PATIENCE: Duration = Duration::from_secs(10);
const BYTES_PER_SECOND: usize = 8 * 1024;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A body, whatever its `Content-Type`.
pub struct Body {
    bytes: Bytes,
    charge: BodyCharge,
}

/// A part of the broker's inbound budget, until it is dropped.
pub struct BodyCharge {
    share: InboundShare,
    bytes: usize,
}

impl BodyCharge {
    pub fn add(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        self.share.hold_whole(self.bytes)
    }
}

impl Body {
    /// The JSON, which is empty if there is none.
    pub fn text(&self) -> &[u8] {
        let text = self.bytes.strip_prefix(BYTE_ORDER_MARK);
        text.unwrap_or(&self.bytes).trim_ascii()
    }

    /// Reads it as one object. No body counts as `{}`.
    pub fn object<T: DeserializeOwned>(&self) -> HttpResult<T> {
        match self.text() {
            [] => json(b"{}"),
            text @ [b'{', ..] => json(text),
            _ => Err(Failure::bad("the body is not a JSON object")),
        }
    }

    /// Frees the bytes, and keeps their part of the budget for what was made of them.
    pub fn into_charge(self) -> BodyCharge {
        self.charge
    }
}

/// An error names the field that is wrong.
pub fn json<T: DeserializeOwned>(text: &[u8]) -> HttpResult<T> {
    serde_json::from_slice(text).map_err(|error| {
        if !error.is_data() {
            return Failure::bad(format!("the body is not JSON: {error}"));
        }
        // Keeping track of the path has a cost, so only a second reading does.
        let again = &mut serde_json::Deserializer::from_slice(text);
        match serde_path_to_error::deserialize::<_, T>(again) {
            Err(located) => Failure::bad(without_position(&located.to_string(), located.inner())),
            Ok(_) => Failure::bad(error.to_string()),
        }
    })
}

/// The field's name says where, and better than a line and a column do.
fn without_position<'a>(text: &'a str, error: &serde_json::Error) -> &'a str {
    let position = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&position).unwrap_or(text)
}

impl FromRequest<Arc<Api>> for Body {
    type Rejection = Failure;

    async fn from_request(request: Request, api: &Arc<Api>) -> HttpResult<Self> {
        let limit = api.hub.config.max_message_bytes * BYTES_PER_MESSAGE_BYTE;
        let limit = limit.max(MIN_LIMIT_BYTES);
        if let Err(failure) = check_head(&request, limit) {
            discard(request).await;
            return Err(failure);
        }
        let (mut pieces, start) = (request.into_body().into_data_stream(), Instant::now());
        let (mut bytes, mut share) = (Spool::default(), api.hub.inbound.share());
        let refusal = loop {
            let earned = Duration::from_secs((bytes.len() / BYTES_PER_SECOND) as u64);
            let deadline = (start + PATIENCE + earned).min(Instant::now() + 3 * PATIENCE);
            let next = poll_fn(|cx| {
                share.hold_unfinished(cx, bytes.len())?;
                pieces.poll_next_unpin(cx).map(Ok)
            });
            let piece = match timeout_at(deadline, next).await {
                Ok(Err(refusal)) => break refusal,
                Ok(Ok(None)) => {
                    let mut charge = BodyCharge { share, bytes: 0 };
                    charge.add(bytes.len())?;
                    let bytes = bytes.take();
                    return Ok(Self { bytes, charge });
                }
                Ok(Ok(Some(Ok(piece)))) => piece,
                Ok(Ok(Some(Err(error)))) => {
                    return Err(Failure::bad(format!("the body cannot be read: {error}")));
                }
                Err(_) => {
                    let why = "the body came too slowly, or is shorter than its Content-Length";
                    return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, why));
                }
            };
            match Refusal::check_length("a body", bytes.len() + piece.len(), limit) {
                Ok(()) => bytes.extend(&piece),
                Err(refusal) => break refusal,
            }
        };
        drop((bytes, share));
        drain(pieces).await;
        Err(refusal.into())
    }
}

fn check_head(request: &Request, limit: usize) -> HttpResult<()> {
    let encoding = request.headers().get(CONTENT_ENCODING);
    if let Some(encoding) = encoding.filter(|encoding| *encoding != "identity") {
        let why = format!("the Content-Encoding {encoding:?} is not taken; send plain JSON");
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
    }
    let announced = request.body().size_hint().lower();
    let announced = announced.try_into().unwrap_or(usize::MAX);
    Ok(Refusal::check_length("a body", announced, limit)?)
}

/// Reads the body of a refused request for a moment. Closing over unread input would reset the
/// connection, and the client could miss the answer.
pub async fn discard(request: Request) {
    // Such a client sends no body until it is asked to.
    if !request.headers().contains_key(EXPECT) {
        drain(request.into_body().into_data_stream()).await;
    }
}

async fn drain(mut pieces: axum::body::BodyDataStream) {
    let all = async { while let Some(Ok(_)) = pieces.next().await {} };
    drop(timeout(DISCARD_TIMEOUT, all).await);
}
