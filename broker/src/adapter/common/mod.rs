//! What the adapters of streams share: reading, writing, and being a client of the core.

mod alarm;
mod core;
mod inbox;
mod liveness;
mod reader;
mod writer;

use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::core::Core;
pub use crate::client::{Client, Delivered, Event};
pub use crate::inbound::InboundShare;
pub use crate::model::headers;
pub use crate::router::SHARE_BYTES;
pub use alarm::Alarm;
pub use inbox::{Inbox, Step};
pub use liveness::{Due, Liveness};
pub use reader::{Reader, Sifted};
pub use writer::{Writer, close};

/// Under backpressure, so many bytes of requests are parked while the connection is read on.
pub const WINDOW_BYTES: usize = 256 * 1024;
/// After so many steps, a connection lets the others run.
pub const STEPS_PER_TURN: usize = 256;

/// What every transport gives an adapter.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// What a transport knows about one of its connections.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arrival {
    /// The address at which the client reached this machine, if it came by one.
    pub local_ip: Option<IpAddr>,
    /// Where it comes from, likewise.
    pub remote: Option<SocketAddr>,
    /// Whether the transport cannot push back on publishers.
    pub lossy: bool,
    /// Whether the connection is encrypted.
    pub is_tls: bool,
    /// Whether it is inside the broker's process, and so needs no login.
    pub is_trusted: bool,
}

impl Arrival {
    pub fn remote_ip(&self) -> Option<IpAddr> {
        self.remote.map(|address| address.ip())
    }
}

/// One type for every stream, so that an adapter's code exists once.
pub type BoxStream = Box<dyn Stream>;
