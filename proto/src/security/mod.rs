//! What guards the ports of a broker or a directory, and its connections to the others.

mod callers;
mod certificates;
mod peers;
mod privacy;
mod secret;
mod socket;

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{debug, warn};

pub use callers::{Callers, IpRange, IpRangeError};
pub use certificates::Tls;
pub use privacy::warn_if_shared;
pub use secret::{ClusterSecret, PROOF_START};
pub use socket::Socket;

use crate::address::{Address, Reachable};
use crate::tls::Trust;

/// The first byte of every TLS connection.
pub const TLS_START: u8 = 0x16;
/// The answer to plaintext from another machine.
pub const USE_TLS: &str = "plaintext from other machines is refused here; use TLS";
/// The answer to a public address, from a server that asks for no login.
pub const NOT_PRIVATE: &str =
    "this server has no login, so it serves only private addresses; --allow-from lets others in";
/// The answer to a call that only the cluster's own members may make.
pub const NEEDS_SECRET: &str = "this needs the cluster secret; give --cluster-secret-file";
/// Strangers decide how often they are refused, so the log takes one line in this time.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// One server's guard. The default lets everybody in.
#[derive(Debug, Default)]
pub struct Security {
    tls: Option<Tls>,
    secret: Option<ClusterSecret>,
    /// Without these, any address is served.
    callers: Option<Callers>,
    about_callers: Complaints,
    about_peers: Complaints,
    about_tls: Complaints,
}

impl Security {
    /// With any of the two.
    pub fn new(tls: Option<Tls>, secret: Option<ClusterSecret>) -> Self {
        Self {
            tls,
            secret,
            ..Self::default()
        }
    }

    /// Serves only private addresses and these.
    pub fn limited_to(mut self, callers: Callers) -> Self {
        self.callers = Some(callers);
        self
    }

    /// Checks where a caller is, and logs a refusal. `to` is the address that it has dialled.
    pub async fn check_address(
        &self,
        from: IpAddr,
        to: Option<IpAddr>,
    ) -> Result<(), &'static str> {
        let is_local = to.is_some_and(|to| to.to_canonical() == from.to_canonical());
        match &self.callers {
            Some(callers) if !is_local && !callers.include(from).await => {
                self.about_callers.add(from, NOT_PRIVATE);
                Err(NOT_PRIVATE)
            }
            _ => Ok(()),
        }
    }

    /// Checks the address and the encryption of a connection that has not proved the secret.
    pub async fn check(&self, socket: &Socket) -> Result<(), &'static str> {
        let from = socket.remote().ip();
        if !socket.is_tls() && !self.admits_plaintext(from) {
            return Err(USE_TLS);
        }
        self.check_address(from, Some(socket.local().ip())).await
    }

    /// Whether it has a certificate.
    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Whether peers have to prove themselves.
    pub fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    /// Whether a connection without TLS is served. A refusal is logged.
    pub fn admits_plaintext(&self, from: IpAddr) -> bool {
        let admits = !self.has_tls() || from.to_canonical().is_loopback();
        if !admits {
            self.about_tls.add(from, "it does not use TLS");
        }
        admits
    }

    /// Answers the TLS handshake that `socket` has begun. The caller limits the time.
    pub async fn accept_tls(&self, socket: Socket) -> io::Result<Socket> {
        let tls = self.tls.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let from = socket.remote().ip();
        tls.accept(socket).await.inspect_err(|cause| {
            if cause.kind() == io::ErrorKind::InvalidData {
                let why = format!("its TLS handshake failed ({cause})");
                self.about_tls.add(from, &why);
            }
        })
    }

    /// Answers a connection that starts with [`PROOF_START`]. The caller limits the time.
    pub async fn accept_proof(&self, socket: &mut Socket) -> io::Result<()> {
        let from = socket.remote().ip();
        let is_allowed = socket.is_tls() || self.admits_plaintext(from);
        let outcome = secret::check(self.secret.as_ref(), is_allowed, socket).await;
        outcome.inspect_err(|cause| {
            if is_allowed && cause.kind() == io::ErrorKind::PermissionDenied {
                self.about_peers.add(from, &cause.to_string());
            }
        })
    }

    /// Logs a would-be member that has proved nothing, and gives the answer for it.
    pub fn refuse_peer(&self, from: IpAddr) -> tonic::Status {
        let why = "it acts as a broker, and does not have the cluster secret";
        self.about_peers.add(from, why);
        tonic::Status::permission_denied(NEEDS_SECRET)
    }

    /// Connects to a broker or a directory of the same cluster.
    pub async fn dial(&self, address: &Address) -> io::Result<Socket> {
        let trust = (self.tls.as_ref()).map(|tls| tls.of_peers(self.has_secret()));
        dial(address, trust.as_ref(), self.secret.as_ref()).await
    }
}

/// Connects, starts TLS and exchanges proofs of the secret, as far as each is given.
///
/// The error is `PermissionDenied` if the two ends do not accept each other.
pub async fn dial(
    address: &Address,
    trust: Option<&Trust>,
    secret: Option<&ClusterSecret>,
) -> io::Result<Socket> {
    let mut socket = Socket::new(address.connect().await?)?;
    socket.tune()?;
    if let Some(trust) = trust {
        socket = socket.connect_tls(trust, address.host()).await?;
    }
    if let Some(secret) = secret {
        secret.prove(&mut socket).await?;
    }
    Ok(socket)
}

fn denied(why: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why.into())
}

/// When the last refusal was logged, and how many have been left out since.
#[derive(Debug, Default)]
struct Complaints(Mutex<(Option<Instant>, u64)>);

impl Complaints {
    fn add(&self, from: IpAddr, why: &str) {
        let from = from.to_canonical();
        let (logged_at, left_out) = &mut *self.0.lock();
        if logged_at.is_some_and(|at| at.elapsed() < COMPLAINT_INTERVAL) {
            *left_out += 1;
            return debug!("refused {from}: {why}");
        }
        *logged_at = Some(Instant::now());
        match std::mem::take(left_out) {
            0 => warn!("refused {from}: {why}"),
            more => warn!("refused {from}: {why} (and {more} more since the last such line)"),
        }
    }
}
