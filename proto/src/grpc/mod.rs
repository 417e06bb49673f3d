//! gRPC over a stream that we accepted or dialled ourselves, so that it can share a port.

pub mod bulk;
mod rope;

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::rt::Executor;
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower_service::Service;

use bulk::Outbound;
pub use rope::Rope;

use crate::Stream;
use crate::address::Address;

/// Above the mesh's own window, so that only that one ever holds a sender back.
const WINDOW_BYTES: u32 = 32 << 20;
const FRAME_BYTES: u32 = 1 << 20;
const SEND_BUFFER_BYTES: usize = 1 << 20;
const MAX_HEALTH_REQUEST_BYTES: usize = 4096;
const MAX_STREAMS: u32 = 16;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

/// `service`, with gRPC's health and reflection services beside it. Reflection also lists the `others`.
pub async fn routes<S, const N: usize>(service: S, others: [&str; N]) -> io::Result<Routes>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
    S: NamedService + Clone + Send + Sync + 'static,
{
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<S>().await;
    let reflection = || {
        others
            .into_iter()
            .fold(
                tonic_reflection::server::Builder::configure(),
                |it, name| it.with_service_name(name),
            )
            .register_encoded_file_descriptor_set(crate::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(S::NAME)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    Ok(Routes::new(service)
        .add_service(health.max_decoding_message_size(MAX_HEALTH_REQUEST_BYTES))
        .add_service(reflection().build_v1().map_err(io::Error::other)?)
        .add_service(reflection().build_v1alpha().map_err(io::Error::other)?)
        .prepare())
}

/// Serves `routes` on one connection until it ends, or has made no call within `patience`. Each
/// request carries a copy of `extension`.
pub async fn serve(
    stream: impl Stream,
    patience: Duration,
    routes: Routes,
    extension: impl Clone + Send + Sync + 'static,
) -> hyper::Result<()> {
    serve_calls(stream, patience, move |request| {
        route(routes.clone(), request, extension.clone())
    })
    .await
}

/// As [`serve`], but `answer` takes the calls at `paths`, as [`bulk`] ones with messages up to `limit`.
pub async fn serve_with_bulk<F>(
    stream: impl Stream,
    patience: Duration,
    routes: Routes,
    extension: impl Clone + Send + Sync + 'static,
    (paths, limit): (&'static [&'static str], usize),
    answer: impl Fn(&'static str, bulk::IncomingMessages) -> F + Clone + Send + 'static,
) -> hyper::Result<()>
where
    F: Future<Output = Result<bulk::MessageSource, Status>> + Send + 'static,
{
    serve_calls(stream, patience, move |request| {
        let (routes, extension, answer) = (routes.clone(), extension.clone(), answer.clone());
        async move {
            let Some(path) = paths.iter().find(|path| **path == request.uri().path()) else {
                return route(routes, request, extension).await;
            };
            let answering = answer(
                path,
                bulk::IncomingMessages::new(request.into_body(), limit),
            );
            Ok(Outbound::respond(answering.await))
        }
    })
    .await
}

/// Answers every call on one connection with `PERMISSION_DENIED`, for a moment.
pub async fn refuse(stream: impl Stream, why: &'static str) {
    let answer = |_| std::future::ready(Ok(Outbound::respond(Err(Status::permission_denied(why)))));
    let serving = serve_calls(stream, REFUSAL_TIMEOUT, answer);
    // The connection ends either way.
    let _ = timeout(REFUSAL_TIMEOUT, serving).await;
}

async fn route(
    mut routes: Routes,
    mut request: Request<Incoming>,
    extension: impl Clone + Send + Sync + 'static,
) -> Result<Response<Outbound>, Infallible> {
    request.extensions_mut().insert(extension);
    Ok(routes.call(request).await?.map(Outbound::Tonic))
}

async fn serve_calls<F>(
    stream: impl Stream,
    patience: Duration,
    answer: impl Fn(Request<Incoming>) -> F,
) -> hyper::Result<()>
where
    F: Future<Output = Result<Response<Outbound>, Infallible>> + Send + 'static,
{
    let called = Arc::new(Notify::new());
    let caller = called.clone();
    let service = hyper::service::service_fn(move |request| {
        caller.notify_one();
        answer(request)
    });
    let serving = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        biased;
        outcome = serving => outcome,
        Err(_) = timeout(patience, called.notified()) => Ok(()),
    }
}

/// The tasks of a client connection. Dropping this closes it, even if the other side is mute.
type Driver = Arc<Mutex<JoinSet<()>>>;

#[derive(Clone)]
struct Spawner(Weak<Mutex<JoinSet<()>>>);

impl<F: Future + Send + 'static> Executor<F> for Spawner {
    fn execute(&self, task: F) {
        if let Some(Ok(mut tasks)) = self.0.upgrade().as_deref().map(Mutex::lock) {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(async { drop(task.await) });
        }
    }
}

async fn connect<B>(stream: impl Stream) -> hyper::Result<(SendRequest<B>, Driver)>
where
    B: hyper::body::Body<Data: Send, Error = Status> + Unpin + Send + 'static,
{
    let driver = Driver::default();
    let spawner = Spawner(Arc::downgrade(&driver));
    let (sender, connection) = hyper::client::conn::http2::Builder::new(spawner.clone())
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;
    spawner.execute(connection);
    Ok((sender, driver))
}

/// One client connection, for a generated client's `new`. It never redials.
#[derive(Debug)]
pub struct GrpcChannel {
    sender: SendRequest<Body>,
    authority: String,
    login: Option<HeaderValue>,
    _driver: Driver,
}

impl GrpcChannel {
    /// Starts HTTP/2 on `stream`, which is connected to `address`.
    pub async fn open(stream: impl Stream, address: &Address) -> hyper::Result<Self> {
        let (sender, _driver) = connect(stream).await?;
        Ok(Self {
            sender,
            authority: address.to_string(),
            login: None,
            _driver,
        })
    }

    /// Sends this login with every call.
    #[must_use]
    pub fn with_login(mut self, user: &str, password: &str) -> Self {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.login = HeaderValue::try_from(format!("Basic {encoded}")).ok();
        if let Some(login) = &mut self.login {
            login.set_sensitive(true);
        }
        self
    }
}

impl Service<Request<Body>> for GrpcChannel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = hyper::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        if let Ok(uri) = Uri::try_from(format!("http://{}{}", self.authority, request.uri().path()))
        {
            *request.uri_mut() = uri;
        }
        if let Some(login) = &self.login {
            request.headers_mut().insert(AUTHORIZATION, login.clone());
        }
        Box::pin(self.sender.send_request(request))
    }
}
