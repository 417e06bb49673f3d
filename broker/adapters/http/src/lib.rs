//! HTTP, on any stream of bytes: the REST API of `docs/reference/rest.md`, server-sent events,
//! WebSocket, Prometheus and the web console.

mod body;
mod console;
mod cookies;
mod cursor;
mod events;
mod extract;
mod failure;
mod groups;
mod health;
mod keys;
mod lag;
mod live;
mod login;
mod merge;
mod message;
mod origin;
mod outbound;
mod post;
mod posted;
mod prometheus;
mod read;
mod reads;
mod retained;
mod routes;
mod time;
mod topics;
mod upgrade;
mod websocket;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use failure::Failure;
use futures_util::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::{HttpService, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use reads::{NarrowReads, WIDE_CONNECTIONS};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tower_service::Service;
use trefoil_adapter::inspection::Inspector;
use trefoil_adapter::model::Refusal;
use trefoil_adapter::{Adapter, Arrival, Backend, Stream};

/// How long an open connection has to send the headers of its next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A request's line and headers together. It has room for the cursor of many partitions.
const MAX_HEAD_BYTES: usize = 64 * 1024;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);
/// Metrics may wait a few seconds for groups at other brokers.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

/// What every request can use.
struct Api {
    backend: Arc<Backend>,
    mqtt: Option<Arc<dyn Adapter>>,
    native: Arc<dyn Adapter>,
    inspector: Inspector,
    live_keys: live::IdempotencyKeys,
    sessions: cookies::Logins,
    /// The large answers that have not been written yet.
    outbound_bytes: Arc<AtomicUsize>,
}

/// The connection that a request came on. An upgraded one keeps this, and so keeps its permit.
struct HttpConnection {
    arrival: Arrival,
    has_asked: AtomicBool,
    _permit: Option<OwnedSemaphorePermit>,
}

impl HttpConnection {
    fn new(arrival: Arrival, permit: Option<OwnedSemaphorePermit>) -> Arc<Self> {
        Arc::new(Self {
            arrival,
            has_asked: AtomicBool::new(false),
            _permit: permit,
        })
    }
}

/// One broker's adapter.
pub struct Http {
    api: Arc<Api>,
    /// Built at the first request, so that a broker that gets none does not pay for it.
    router: OnceLock<Router>,
    wide_reads: Arc<Semaphore>,
}

impl Http {
    /// The other two are served over WebSocket.
    pub fn new(
        backend: Arc<Backend>,
        native: Arc<dyn Adapter>,
        mqtt: Option<Arc<dyn Adapter>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            api: Arc::new(Api {
                inspector: Inspector::new(backend.stored.clone()),
                backend,
                native,
                mqtt,
                live_keys: live::IdempotencyKeys::default(),
                sessions: Default::default(),
                outbound_bytes: Arc::default(),
            }),
            router: OnceLock::new(),
            wide_reads: Arc::new(Semaphore::new(WIDE_CONNECTIONS)),
        })
    }

    fn router(&self) -> &Router {
        self.router.get_or_init(|| routes::router(&self.api))
    }

    /// Answers one request of a connection that there is no room for. A broker that is full must
    /// not look dead, so it can still be monitored. Says whether it has refused.
    pub async fn serve_when_full(
        &self,
        stream: impl Stream,
        arrival: Arrival,
        refusal: &Refusal,
    ) -> bool {
        let caller = HttpConnection::new(arrival, None);
        let service = service_fn(|mut request: hyper::Request<_>| async {
            let path = request.uri().path().trim_end_matches('/');
            if !matches!(path, "/healthz" | "/metrics") || request.headers().contains_key("upgrade")
            {
                return refuse_request(request, refusal).await;
            }
            caller.has_asked.store(true, Relaxed);
            request.extensions_mut().insert(caller.clone());
            self.router().clone().call(request).await
        });
        let mut answering = pin!(answer_once(stream, service));
        if timeout(REFUSAL_TIMEOUT, &mut answering).await.is_err() && caller.has_asked.load(Relaxed)
        {
            drop(timeout(SCRAPE_TIMEOUT, answering).await);
        }
        !caller.has_asked.load(Relaxed)
    }

    /// Serves one connection until it ends, or until the broker stops and it has been answered.
    pub async fn serve(&self, stream: impl Stream, arrival: Arrival, permit: OwnedSemaphorePermit) {
        let hub = &self.api.hub;
        let (router, caller) = (self.router(), HttpConnection::new(arrival, Some(permit)));
        let service = service_fn(|mut request| {
            caller.has_asked.store(true, Relaxed);
            request.extensions_mut().insert(caller.clone());
            router.clone().call(request).inspect_ok(|answer| {
                if let status @ (400 | 413 | 415) = answer.status().as_u16() {
                    hub.count_bad_request(status == 413);
                }
            })
        });
        let stream = NarrowReads::new(stream, self.wide_reads.clone());
        let connection = builder().serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection.with_upgrades());
        let stayed_silent = async {
            sleep(hub.config.handshake_timeout).await;
            if caller.has_asked.load(Relaxed) {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            // An error is the client's, and hyper has told it what it could.
            _ = &mut connection => return,
            () = stayed_silent => return,
            () = self.api.stopping() => connection.as_mut().graceful_shutdown(),
        }
        drop(connection.await);
    }
}

impl std::ops::Deref for Api {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

/// Turns a connection away, whatever it asks.
pub async fn refuse(stream: impl Stream, refusal: &Refusal) {
    let service = service_fn(|request| refuse_request(request, refusal));
    drop(timeout(REFUSAL_TIMEOUT, answer_once(stream, service)).await);
}

async fn answer_once(
    stream: impl Stream,
    service: impl HttpService<hyper::body::Incoming, ResBody = axum::body::Body, Error = Infallible>,
) {
    let mut builder = builder();
    let connection = (builder.keep_alive(false)).serve_connection(TokioIo::new(stream), service);
    drop(connection.await);
}

async fn refuse_request(
    request: hyper::Request<hyper::body::Incoming>,
    refusal: &Refusal,
) -> Result<axum::response::Response, Infallible> {
    body::discard(request.map(axum::body::Body::new)).await;
    Ok(Failure::from(refusal.clone()).into_response())
}

fn builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .title_case_headers(true);
    builder
}
