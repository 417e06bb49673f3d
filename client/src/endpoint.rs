//! Where a broker is, and how to open a stream of frames to it.

use std::{fmt, io, pin::Pin, str::FromStr, sync::Arc};

pub use trefoil_proto::Stream;

use crate::{Address, AddressError};
use trefoil_proto::address::Reachable;

/// A stream that is being opened.
pub type Connecting<'a> = Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send + 'a>>;

/// A transport's way to one broker. Its text names the place in errors, and tells places apart.
pub trait Connector: fmt::Display + Send + Sync + 'static {
    /// Opens a new stream.
    fn connect(&self) -> Connecting<'_>;

    /// The way to a broker that this one has named, if the transport can go there.
    fn sibling(&self, _address: Address) -> Option<Endpoint> {
        None
    }

    /// The host that a certificate must be for, if TLS can run over this transport.
    fn tls_host(&self) -> Option<&str> {
        None
    }

    /// The host to which this transport carries its bytes unencrypted, if it does. By default, that
    /// of [`Self::tls_host`]. Unless it is loopback, a password is not sent there without TLS.
    fn plaintext_host(&self) -> Option<&str> {
        self.tls_host()
    }
}

/// A broker or a directory to connect to. `HOST:PORT` and an [`Address`] convert to one over TCP.
#[derive(Clone, derive_more::Display, derive_more::Debug)]
#[debug("Endpoint({self})")]
pub struct Endpoint(pub(crate) Arc<dyn Connector>);

impl Endpoint {
    /// Reaches `address` over TCP.
    pub fn tcp(address: Address) -> Self {
        Self::new(Tcp(address))
    }

    /// Reaches a broker over a transport of the caller's own.
    pub fn new(connector: impl Connector) -> Self {
        Self(Arc::new(connector))
    }
}

impl From<Address> for Endpoint {
    fn from(address: Address) -> Self {
        Self::tcp(address)
    }
}

impl FromStr for Endpoint {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        text.parse().map(Self::tcp)
    }
}

#[derive(derive_more::Display)]
struct Tcp(Address);

impl Connector for Tcp {
    fn connect(&self) -> Connecting<'_> {
        Box::pin(async {
            let stream = self.0.connect().await?;
            trefoil_proto::listen::tune(&stream)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }

    fn sibling(&self, address: Address) -> Option<Endpoint> {
        as_seen_from(&self.0, address).map(Endpoint::tcp)
    }

    fn tls_host(&self) -> Option<&str> {
        Some(self.0.host())
    }
}

/// An address that `teller` has named. Another machine's loopback is that machine, not this one.
pub(crate) fn as_seen_from(teller: &Address, address: Address) -> Option<Address> {
    if address.is_loopback() && !teller.is_loopback() {
        return Address::new(teller.host(), address.port()).ok();
    }
    Some(address)
}
