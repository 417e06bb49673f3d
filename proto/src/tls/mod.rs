//! TLS, for both ends: what a dialler trusts, and who a server says that it is.

pub(crate) mod files;

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use files::{certificates, unusable};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// The certificate authorities that a dialler believes.
#[derive(Debug, Clone)]
pub struct Trust(pub(crate) Arc<ClientConfig>);

impl Trust {
    /// Those of the operating system.
    pub fn system() -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            let why = "this system lists no certificate authorities; name one with --tls-ca";
            return Err(io::Error::other(why));
        }
        Self::of(roots)
    }

    /// Only those in a PEM file.
    pub fn file(path: &Path) -> io::Result<Self> {
        Self::of(files::roots(path)?)
    }

    /// Also presents this certificate, with its chain, to a broker that asks for one. The files are PEM.
    pub fn with_certificate(self, certificate: &Path, key: &Path) -> io::Result<Self> {
        let pair =
            CertifiedKey::from_der(certificates(certificate)?, files::key(key)?, &provider());
        let pair = pair.map_err(|cause| {
            unusable(
                key,
                format!("it is not the key of {certificate:?} ({cause})"),
            )
        })?;
        let mut config = Arc::unwrap_or_clone(self.0);
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
        Ok(Self(Arc::new(config)))
    }

    fn of(roots: RootCertStore) -> io::Result<Self> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(Arc::new(config)))
    }

    /// Starts TLS on `stream`, and checks that the certificate is for `host`.
    pub async fn secure<S>(&self, stream: S, host: &str) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        // The zone of an IPv6 address is this machine's own, and in no certificate.
        let host = host.split('%').next().unwrap_or(host);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.0.clone())
            .connect(name, stream)
            .await
    }
}

/// Named here, so that a program's other choice of a default does not matter.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds small and quickly"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// rustls gives the names that the certificate has as `DnsName("a")` and `IpAddress(10.0.0.1)`.
fn wrong_name(host: &str, presented: &[String]) -> String {
    let names = presented.iter().filter_map(|name| {
        let inner = (name.strip_prefix("DnsName(")).or(name.strip_prefix("IpAddress("))?;
        Some(inner.strip_suffix(')')?.trim_matches('"'))
    });
    let choice = match names.collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => String::new(),
        names => format!("dial a name that it has ({names}), or "),
    };
    format!("its certificate is not for the name {host}; {choice}make one with `trefoil cert`")
}

/// Why [`Trust::secure`] failed, and what a client's user can do about it.
pub fn explain(error: &io::Error, host: &str) -> String {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    use rustls::CertificateError as Fault;
    const PLAIN: &str =
        "it does not answer in TLS; start it with --tls-cert, or connect without --tls";
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => match fault {
            Fault::UnknownIssuer | Fault::BadSignature => {
                "its certificate is from an unknown authority; name the right one with --tls-ca"
                    .into()
            }
            Fault::NotValidForName => wrong_name(host, &[]),
            Fault::NotValidForNameContext { presented, .. } => wrong_name(host, presented),
            Fault::Expired | Fault::ExpiredContext { .. } => {
                "its certificate has expired; renew it, or check this machine's clock".into()
            }
            Fault::NotValidYet | Fault::NotValidYetContext { .. } => {
                "its certificate is not valid yet; check this machine's clock".into()
            }
            _ => format!("its certificate is not valid: {fault}"),
        },
        Some(rustls::Error::InvalidMessage(_)) => PLAIN.into(),
        None if matches!(error.kind(), UnexpectedEof | ConnectionReset) => PLAIN.into(),
        _ => format!("TLS failed: {error}"),
    }
}
