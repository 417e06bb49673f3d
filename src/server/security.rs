//! The flags that guard a server's port, and the signal that reloads their files.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tracing::{info, warn};
use trefoil_proto::security::{ClusterSecret, IpRange, Tls};

/// What the broker and the directory both take.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Security")]
pub struct SecurityFlags {
    /// Serve TLS with this certificate and its chain, and refuse plaintext from other machines
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key; SIGHUP reads both again
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that has signed the certificates of the brokers and the directory
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// A file with the secret that the brokers and the directory prove to each other
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// With no login, also serve these public addresses: an IP, a network such as 203.0.113.0/24, or any
    #[arg(long, value_name = "NETWORK", value_delimiter = ',')]
    pub allow_from: Vec<IpRange>,
}

impl SecurityFlags {
    /// Reads the certificate and its key, if they are given.
    pub fn tls(&self) -> io::Result<Option<Tls>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => {
                Tls::load(certificate, key, self.tls_ca.clone()).map(Some)
            }
            _ if self.tls_ca.is_some() => {
                Err(io::Error::other("--tls-ca needs --tls-cert and --tls-key"))
            }
            _ => Ok(None),
        }
    }

    /// Reads the secret, if it is given.
    pub fn cluster_secret(&self) -> io::Result<Option<ClusterSecret>> {
        let path = self.cluster_secret_file.as_ref();
        path.map(ClusterSecret::load).transpose()
    }
}

/// Catches SIGHUP from now on. At each, the future reads the certificate again and calls `also`.
pub fn at_hangups(
    tls: Option<Tls>,
    also: impl AsyncFn(),
) -> io::Result<impl Future<Output = Infallible>> {
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(async move {
        while hangups.recv().await.is_some() {
            if let Some(tls) = tls.clone() {
                match spawn_blocking(move || tls.reload())
                    .await
                    .map_err(io::Error::from)
                    .flatten()
                {
                    Ok(()) => info!("reloaded the certificate"),
                    Err(cause) => warn!("keeping the old certificate: {cause}"),
                }
            }
            also().await;
        }
        std::future::pending().await
    })
}
