//! Turning a request into a WebSocket, which has passed the same guard as any other request.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderMap, HeaderName};
use axum::http::{StatusCode, Version};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use trefoil_adapter::{Adapter, Stage};

use super::failure::Failure;
use super::{Api, HttpConnection, websocket};

const VERSION: &str = "13";
/// Sixteen bytes in Base64.
const KEY_BYTES: usize = 24;

/// What a path speaks.
struct SocketProtocol {
    subprotocols: &'static [&'static str],
    needs_subprotocol: bool,
    lossy: bool,
}

/// The native protocol over WebSocket
#[utoipa::path(get, path = "/ws", tag = "web", operation_id = "websocket", responses(
    (status = 101, description = "Binary messages now carry the bytes of a TCP connection"),
    (status = 426, description = "The request is no WebSocket handshake", body = Failure),
))]
pub async fn native(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<HttpConnection>>,
    request: Request,
) -> Response {
    let terms = SocketProtocol {
        subprotocols: &["trefoil"],
        needs_subprotocol: false,
        // A browser may freeze a page at any time, which must not hold publishers up.
        lossy: true,
    };
    upgrade(&api, caller, request, terms, api.native.clone())
}

/// The second is what clients of MQTT 3.1 offer.
const MQTT_SUBPROTOCOLS: [&str; 2] = ["mqtt", "mqttv3.1"];

/// Stands before the routes and the login, since MQTT's clients come at any path.
pub async fn divert_mqtt(
    api: State<Arc<Api>>,
    caller: Extension<Arc<HttpConnection>>,
    request: Request,
    next: Next,
) -> Response {
    let is_offered = |name: &&str| lists(request.headers(), header::SEC_WEBSOCKET_PROTOCOL, name);
    match MQTT_SUBPROTOCOLS.iter().any(is_offered) {
        true => mqtt(api, caller, request).await,
        false => next.run(request).await,
    }
}

pub async fn mqtt(
    State(api): State<Arc<Api>>,
    Extension(caller): Extension<Arc<HttpConnection>>,
    request: Request,
) -> Response {
    let Some(mqtt) = api.mqtt.clone() else {
        let why = "this broker was built without MQTT";
        return Failure::new(StatusCode::NOT_FOUND, why).into_response();
    };
    api.hub
        .reach(|stage| !matches!(stage, Stage::Joining { .. }))
        .await;
    let terms = SocketProtocol {
        subprotocols: &MQTT_SUBPROTOCOLS,
        needs_subprotocol: true,
        lossy: false,
    };
    upgrade(&api, caller, request, terms, mqtt)
}

/// Answers the handshake, and has the adapter speak on the connection.
fn upgrade(
    api: &Api,
    caller: Arc<HttpConnection>,
    mut request: Request,
    terms: SocketProtocol,
    adapter: Arc<dyn Adapter>,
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
    let subprotocols = terms.subprotocols;
    let subprotocol = subprotocols.iter().find(is_offered);
    if subprotocol.is_none()
        && (terms.needs_subprotocol || headers.contains_key(header::SEC_WEBSOCKET_PROTOCOL))
    {
        let why = format!("offer one of the WebSocket subprotocols {subprotocols:?}");
        return Failure::bad(why).into_response();
    }
    let accept = derive_accept_key(key.as_bytes());

    let (upgrading, hub) = (hyper::upgrade::on(&mut request), api.hub.clone());
    api.hub
        .spawn_connection(api.finishing.track_future(async move {
            if let Ok(upgraded) = upgrading.await {
                let stream = Box::pin(websocket::open(Box::new(TokioIo::new(upgraded)), hub)).await;
                let mut arrival = caller.arrival.clone();
                arrival.lossy = terms.lossy;
                adapter.serve(stream, arrival).await;
            }
            drop(caller);
        }));
    let agreed = [
        (header::CONNECTION, "Upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_ACCEPT, &accept),
    ];
    let chosen = subprotocol.map(|&name| [(header::SEC_WEBSOCKET_PROTOCOL, name)]);
    (StatusCode::SWITCHING_PROTOCOLS, chosen, agreed).into_response()
}

fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let lines = headers.get_all(name).into_iter();
    let mut tokens = lines.flat_map(|line| line.to_str().unwrap_or_default().split(','));
    tokens.any(|listed| listed.trim().eq_ignore_ascii_case(token))
}
