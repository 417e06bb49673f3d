//! TLS on the way to a broker.

use std::{fmt, io, path::Path};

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
        match self.0.secure(place.0.connect().await?, host).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(io::Error::new(error.kind(), tls::explain(&error, host))),
        }
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trust").finish_non_exhaustive()
    }
}
