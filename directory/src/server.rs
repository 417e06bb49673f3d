//! Starting and stopping a directory, and sorting its connections by protocol.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{interval, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::service::Routes;
use tracing::{debug, info, warn};
use trefoil_proto::security::{
    Callers, ClusterSecret, IpRange, PROOF_START, Security, Socket, TLS_START, Tls,
};
use trefoil_proto::{grpc, listen};

use crate::caller::{HANDSHAKE_LIMIT, SocketEnds};
use crate::leases::Registrations;
use crate::{referral, registration};

/// Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// How a [`Directory`] runs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The port for brokers and clients alike; 0 takes a free one.
    pub port: u16,
    /// The address to listen on. By default, loopback.
    pub bind: IpAddr,
    /// The network that clients are sent to when brokers of several are registered.
    /// By default, `default`.
    pub network: String,
    /// Serves TLS, and refuses plaintext from other machines.
    pub tls: Option<Tls>,
    /// What brokers have to prove before they register.
    pub cluster_secret: Option<ClusterSecret>,
    /// Whom it serves without a secret, besides private addresses.
    pub allow_from: Vec<IpRange>,
}

impl Config {
    /// The defaults, with this port.
    pub fn new(port: u16) -> Self {
        Self {
            port,
            bind: Ipv4Addr::LOCALHOST.into(),
            network: "default".to_owned(),
            tls: None,
            cluster_secret: None,
            allow_from: Vec::new(),
        }
    }
}

/// Why a directory did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The port is taken, or the address is not this machine's.
    #[error("cannot listen on {address}")]
    Listen {
        /// Where it tried to listen.
        address: SocketAddr,
        /// The system's reason.
        source: io::Error,
    },
    /// The schemas built into the program cannot be served by gRPC reflection.
    #[error("cannot describe the gRPC services: {0}")]
    Reflection(String),
}

/// A running directory. Dropping it stops it too.
#[derive(Debug)]
pub struct Directory {
    address: SocketAddr,
    running: DropGuard,
    task: JoinHandle<()>,
}

impl Directory {
    /// Listens, and serves in the background on the current tokio runtime.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let cannot_listen = |source| StartError::Listen {
            address: SocketAddr::new(config.bind, config.port),
            source,
        };
        let listener = listen::bind(config.bind, config.port).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let leases = Arc::<Registrations>::default();
        let mut security = Security::new(config.tls, config.cluster_secret);
        // Brokers dial whatever registers, which would let a stranger into their mesh.
        if !security.has_secret() {
            security = security.limited_to(Callers::new(config.allow_from, Vec::new()));
        }
        let security = Arc::new(security);
        let routes = registration::routes(Arc::clone(&leases), Arc::clone(&security))
            .await
            .map_err(|error| StartError::Reflection(error.to_string()))?;
        let server = Arc::new(Server {
            leases,
            routes,
            network: config.network,
            security: Arc::clone(&security),
        });
        let stop = CancellationToken::new();
        info!("listening on {address}");
        if !address.ip().to_canonical().is_loopback() && !security.has_secret() {
            warn!(
                "anybody who can reach {address} from a private or allowed address may register a broker; --cluster-secret-file limits that"
            );
        }
        Ok(Self {
            address,
            task: tokio::spawn(server.run(listener, stop.clone())),
            running: stop.drop_guard(),
        })
    }

    /// Where it listens, with the port that it really got.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the port and every connection.
    pub async fn stop(self) {
        drop(self.running);
        if let Err(error) = self.task.await {
            warn!("the directory ended abnormally: {error}");
        }
    }
}

struct Server {
    leases: Arc<Registrations>,
    routes: Routes,
    security: Arc<Security>,
    network: String,
}

impl Server {
    async fn run(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let mut connections = JoinSet::new();
        let sweeping = async {
            let mut sweeps = interval(SWEEP_INTERVAL);
            loop {
                sweeps.tick().await;
                self.leases.sweep(Instant::now());
            }
        };
        let accepting = async {
            loop {
                let (stream, from) = tokio::select! {
                    Some(_) = connections.join_next() => continue,
                    next = listen::next(|| listener.accept()), if connections.len() < MAX_CONNECTIONS => next,
                };
                let server = Arc::clone(&self);
                connections.spawn(async move {
                    if let Err(error) = server.serve(stream, from).await {
                        debug!("the connection from {from} ended: {error}");
                    }
                });
            }
        };
        (stop.run_until_cancelled(async { tokio::join!(sweeping, accepting) })).await;
        connections.shutdown().await;
    }

    async fn serve(&self, stream: TcpStream, from: SocketAddr) -> io::Result<()> {
        let deadline = Instant::now() + HANDSHAKE_LIMIT;
        listen::tune(&stream)?;
        let caller = SocketEnds {
            theirs: from.ip(),
            ours: stream.local_addr()?.ip(),
        };
        let opening = self.open(Socket::new(stream)?);
        let (mut socket, start) = timeout_at(deadline.into(), opening).await??;
        if start == Preface::Proof {
            timeout_at(deadline.into(), self.security.accept_proof(&mut socket)).await??;
        } else if let Err(why) = self.security.check(&socket).await {
            match start {
                Preface::Grpc => grpc::refuse(socket, why).await,
                _ => referral::refuse(socket, deadline, why).await?,
            }
            return Ok(());
        } else if start != Preface::Grpc {
            return referral::serve(socket, caller, deadline, &self.leases, &self.network).await;
        }
        let is_member = start == Preface::Proof || !self.security.has_secret();
        registration::serve(socket, caller, is_member, self.routes.clone()).await;
        Ok(())
    }

    /// Answers a TLS handshake if there is one, and finds out what comes next.
    async fn open(&self, mut socket: Socket) -> io::Result<(Socket, Preface)> {
        let mut start = socket.recognise(Preface::of).await?;
        if start == Preface::Tls && self.security.has_tls() {
            socket = self.security.accept_tls(socket).await?;
            start = socket.recognise(Preface::of).await?;
        }
        Ok((socket, start))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Preface {
    Tls,
    Grpc,
    Proof,
    Client,
}

impl Preface {
    /// HTTP/2 opens with "PRI". What is unknown goes to the clients' side, which can explain a refusal.
    fn of(first: &[u8]) -> Option<Self> {
        match first {
            [TLS_START, ..] => Some(Self::Tls),
            _ if first.starts_with(PROOF_START) => Some(Self::Proof),
            _ if PROOF_START.starts_with(first) => None,
            [b'P', ..] => Some(Self::Grpc),
            _ => Some(Self::Client),
        }
    }
}
