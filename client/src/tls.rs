//! TLS on the way to a broker: whom to trust, and what a failure means.

use std::{fmt, io, path::Path};

use rustls::CertificateError;
use trefoil_proto::tls;

use crate::{Endpoint, Stream};

/// The certificate authorities that a client believes, for [`Options::tls`](crate::Options::tls).
#[derive(Clone)]
pub struct Trust(tls::Trust);

impl Trust {
    /// Those of the operating system.
    pub fn system() -> io::Result<Self> {
        tls::Trust::system().map(Self)
    }

    /// Only those in a PEM file, such as the `ca.pem` of `trefoil cert`.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        tls::Trust::file(path.as_ref()).map(Self)
    }

    pub(crate) async fn connect(&self, place: &Endpoint) -> io::Result<Box<dyn Stream>> {
        let Some(host) = place.0.tls_host() else {
            let why = "this transport has no TLS; use TCP, or do without TLS";
            return Err(io::Error::other(why));
        };
        // The zone of an IPv6 address is this machine's own, and in no certificate.
        let host = host.split('%').next().unwrap_or(host);
        match self.0.secure(place.0.connect().await?, host).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(io::Error::new(error.kind(), explain(&error, host))),
        }
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trust").finish_non_exhaustive()
    }
}

fn explain(error: &io::Error, host: &str) -> String {
    use CertificateError as Fault;
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    const PLAIN: &str =
        "it does not answer in TLS; start it with --tls-cert, or connect without --tls";
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(fault)) => match fault {
            Fault::UnknownIssuer | Fault::BadSignature => {
                "its certificate is from an unknown authority; name the right one with --tls-ca"
                    .into()
            }
            Fault::NotValidForName | Fault::NotValidForNameContext { .. } => format!(
                "its certificate is not for the name {host}; dial a name that it has, or make one with `trefoil cert` ({fault})"
            ),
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
