//! TLS on the way to a broker.

use std::{io, path::Path, sync::Arc};

use trefoil_proto::tls;

use crate::{Connecting, Endpoint, Stream};

/// The certificate authorities that a client believes, for [`Options::tls`](crate::Options::tls).
#[derive(Clone, derive_more::Debug)]
#[debug("Trust {{ .. }}")]
pub struct Trust(Arc<dyn Secure>);

impl Trust {
    /// Those of the operating system.
    pub fn system() -> io::Result<Self> {
        Ok(Self(Arc::new(tls::Trust::system()?)))
    }

    /// Only those in a PEM file, such as the `ca.pem` of `trefoil cert`.
    pub fn file(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(Arc::new(tls::Trust::file(path.as_ref())?)))
    }

    /// Also presents a certificate, which logs the client in at a broker with `--tls-client-ca`. Both files are PEM.
    pub fn with_certificate(
        self,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> io::Result<Self> {
        Ok(Self(Arc::new(
            self.0
                .trust()
                .with_certificate(certificate.as_ref(), key.as_ref())?,
        )))
    }

    /// For a connection that is not a client's.
    #[doc(hidden)]
    pub fn into_transport(self) -> tls::Trust {
        self.0.trust()
    }

    pub(crate) fn connect<'a>(&'a self, place: &'a Endpoint) -> Connecting<'a> {
        self.0.connect(place)
    }
}

/// Called through a trait object, so that a program that makes no [`Trust`] links no TLS.
trait Secure: Send + Sync {
    fn trust(&self) -> tls::Trust;
    fn connect<'a>(&'a self, place: &'a Endpoint) -> Connecting<'a>;
}

impl Secure for tls::Trust {
    fn trust(&self) -> tls::Trust {
        self.clone()
    }

    fn connect<'a>(&'a self, place: &'a Endpoint) -> Connecting<'a> {
        Box::pin(async move {
            let Some(host) = place.0.tls_host() else {
                let why = "this transport has no TLS; use TCP, or do without TLS";
                return Err(io::Error::other(why));
            };
            match self.secure(place.0.connect().await?, host).await {
                Ok(stream) => Ok(Box::new(stream) as Box<dyn Stream>),
                Err(error) => Err(io::Error::new(error.kind(), tls::explain(&error, host))),
            }
        })
    }
}
