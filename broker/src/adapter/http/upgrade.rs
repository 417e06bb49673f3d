//! Turning a request into a WebSocket, which has passed the same guard as any other request.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderName};
use axum::http::{StatusCode, Version};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::failure::Failure;
use super::{Api, Caller};
use crate::adapter::common::{Arrival, BoxStream};
use crate::transport::websocket;

const VERSION: &str = "13";
/// Sixteen bytes in Base64.
const KEY_BYTES: usize = 24;

pub async fn mqtt(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Response {
    let mqtt = api.mqtt.clone();
    let serve = move |stream, arrival| mqtt.serve(stream, arrival);
    // The second is what clients of MQTT 3.1 offer.
    upgrade(&api, caller, request, &["mqtt", "mqttv3.1"], serve)
}

/// Answers the handshake, and has `serve` speak one of `subprotocols` on the connection.
fn upgrade<F: Future<Output = ()> + Send + 'static>(
    api: &Api,
    caller: Arc<Caller>,
    mut request: Request,
    subprotocols: &[&'static str],
    serve: impl FnOnce(BoxStream, Arrival) -> F + Send + 'static,
) -> Response {
    let headers = request.headers();
    if request.version() != Version::HTTP_11
        || !lists(headers, header::CONNECTION, "upgrade")
        || !lists(headers, header::UPGRADE, "websocket")
        || !lists(headers, header::SEC_WEBSOCKET_VERSION, VERSION)
    {
        let why = "this path is for WebSocket connections, of version 13";
        let needed = [
            (header::UPGRADE, "websocket"),
            (header::SEC_WEBSOCKET_VERSION, VERSION),
        ];
        return (needed, Failure::new(StatusCode::UPGRADE_REQUIRED, why)).into_response();
    }
    let key = headers.get(header::SEC_WEBSOCKET_KEY);
    let Some(key) = key.filter(|key| key.len() == KEY_BYTES) else {
        return Failure::bad("the Sec-WebSocket-Key must be 16 bytes in Base64").into_response();
    };
    let is_offered = |name: &&&str| lists(headers, header::SEC_WEBSOCKET_PROTOCOL, name);
    let Some(&subprotocol) = subprotocols.iter().find(is_offered) else {
        let why = format!("offer one of the WebSocket subprotocols {subprotocols:?}");
        return Failure::bad(why).into_response();
    };
    let accept = derive_accept_key(key.as_bytes());

    let (upgrading, hub) = (hyper::upgrade::on(&mut request), api.hub.clone());
    api.hub.spawn(api.core.finishing.track_future(async move {
        if let Ok(upgraded) = upgrading.await {
            let stream = Box::pin(websocket::open(Box::new(TokioIo::new(upgraded)), hub)).await;
            let arrival = Arrival {
                local_ip: caller.local_ip,
                lossy: false,
            };
            Box::pin(serve(stream, arrival)).await;
        }
        drop(caller);
    }));
    let agreed = [
        (header::CONNECTION, "Upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
        (header::SEC_WEBSOCKET_PROTOCOL, subprotocol),
    ];
    (StatusCode::SWITCHING_PROTOCOLS, agreed).into_response()
}

fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let lines = headers.get_all(name).into_iter();
    let mut tokens = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
    tokens.any(|listed| listed.trim().eq_ignore_ascii_case(token))
}
