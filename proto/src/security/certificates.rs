//! A server's certificate and key, which can be read again while it runs.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{Error, ServerConfig};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::warn;

use super::peers::{Authorities, PeerCheck};
use super::{Socket, warn_if_shared};
use crate::certificate::Certificate;
use crate::tls::files::{self, certificates, unusable};
use crate::tls::{Trust, provider};

/// In order of preference. Browsers offer both kinds of HTTP, and `h2` here is only gRPC.
const PROTOCOLS: [&[u8]; 5] = [b"http/1.1", b"http/1.0", b"h2", b"mqtt", b"amqp"];
/// Further handshakes wait for a place.
const MAX_HANDSHAKES: usize = 1024;
/// While every place is taken, a handshake has only so long.
const CROWDED_PATIENCE: Duration = Duration::from_secs(1);

/// A server's certificate and key, and whom it believes among its peers. Clones share a reload.
#[derive(Clone, derive_more::Debug)]
#[debug("Tls({:?})", _0.paths)]
pub struct Tls(Arc<CertificateState>);

struct CertificateState {
    paths: Paths,
    current: RwLock<Arc<Loaded>>,
    handshakes: Semaphore,
}

#[derive(Debug, Clone)]
struct Paths {
    certificate: PathBuf,
    key: PathBuf,
    authority: Option<PathBuf>,
    client_authority: Option<PathBuf>,
}

struct Loaded {
    server: Arc<ServerConfig>,
    /// In Unix seconds.
    expires: Option<u64>,
    of_peers: Trust,
    /// For peers that go on to prove the cluster secret.
    of_proving_peers: Trust,
}

impl Tls {
    /// Reads PEM files: a certificate followed by its chain, its key, and the authority that must
    /// have signed the certificates of other brokers and the directory.
    pub fn load(
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
        authority: Option<PathBuf>,
    ) -> io::Result<Self> {
        Self::of(Paths {
            certificate: certificate.into(),
            key: key.into(),
            authority,
            client_authority: None,
        })
    }

    /// Also asks clients for a certificate of the authority in this PEM file, which then logs them in.
    pub fn with_client_authority(self, authority: impl Into<PathBuf>) -> io::Result<Self> {
        Self::of(Paths {
            client_authority: Some(authority.into()),
            ..self.0.paths.clone()
        })
    }

    /// When the first certificate of its chain expires, in Unix seconds.
    pub fn expires(&self) -> Option<u64> {
        self.current().expires
    }

    fn of(paths: Paths) -> io::Result<Self> {
        Ok(Self(Arc::new(CertificateState {
            current: RwLock::new(paths.load()?),
            paths,
            handshakes: Semaphore::new(MAX_HANDSHAKES),
        })))
    }

    /// Reads the files again, for connections from now on. After an error nothing has changed.
    pub fn reload(&self) -> io::Result<()> {
        *self.0.current.write() = self.0.paths.load()?;
        Ok(())
    }

    fn current(&self) -> Arc<Loaded> {
        self.0.current.read().clone()
    }

    pub(super) fn of_peers(&self, has_secret: bool) -> Trust {
        match has_secret {
            true => self.current().of_proving_peers.clone(),
            false => self.current().of_peers.clone(),
        }
    }

    pub(super) async fn accept(&self, socket: Socket) -> io::Result<Socket> {
        let places = &self.0.handshakes;
        let _place = places.acquire().await.map_err(io::Error::other)?;
        let crowded_out = async {
            sleep(CROWDED_PATIENCE).await;
            while places.available_permits() > 0 {
                sleep(CROWDED_PATIENCE).await;
            }
        };
        tokio::select! {
            biased;
            accepted = socket.accept_tls(self.current().server.clone().into()) => accepted,
            () = crowded_out => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

impl Paths {
    fn load(&self) -> io::Result<Arc<Loaded>> {
        let chain = certificates(&self.certificate)?;
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(self.client_verifier()?)
            .with_single_cert(chain.clone(), files::key(&self.key)?)
            .map_err(|cause| self.explain(cause))?;
        server.alpn_protocols = PROTOCOLS.map(<[u8]>::to_vec).into();
        warn_if_shared(&self.key);

        let own = Authorities::new(chain.clone());
        if own.find_outdated(&chain) {
            let path = &self.certificate;
            warn!("the certificate in {path:?} has expired or is not valid yet");
        }
        let (of_peers, of_proving_peers) = match &self.authority {
            Some(path) => {
                let named = Authorities::new(certificates(path)?);
                if named.is_empty() {
                    return Err(unusable(path, "its certificates cannot be read"));
                }
                let trust = PeerCheck::Chain(named).into_trust()?;
                (trust.clone(), trust)
            }
            None => (
                PeerCheck::OwnOrPublic(own, Authorities::system()).into_trust()?,
                PeerCheck::LeftToProof.into_trust()?,
            ),
        };
        Ok(Arc::new(Loaded {
            server: Arc::new(server),
            expires: chain
                .iter()
                .filter_map(|it| Some(Certificate::parse(it)?.expires))
                .min(),
            of_peers,
            of_proving_peers,
        }))
    }

    /// A client without a certificate can still log in by its password.
    fn client_verifier(&self) -> io::Result<Arc<dyn ClientCertVerifier>> {
        let Some(path) = &self.client_authority else {
            return Ok(WebPkiClientVerifier::no_client_auth());
        };
        let verifier =
            WebPkiClientVerifier::builder_with_provider(files::roots(path)?.into(), provider());
        verifier
            .allow_unauthenticated()
            .build()
            .map_err(|cause| unusable(path, cause))
    }

    fn explain(&self, cause: Error) -> io::Error {
        let certificate = &self.certificate;
        match cause {
            Error::InconsistentKeys(_) => unusable(
                &self.key,
                format!("it is not the key of the first certificate in {certificate:?}"),
            ),
            Error::InvalidCertificate(_) => unusable(certificate, cause),
            cause => unusable(&self.key, cause),
        }
    }
}
