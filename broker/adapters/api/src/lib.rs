//! All that a protocol's adapter sees of the Trefoil broker.
//!
//! An adapter implements [`Adapter`], and is given a [`Backend`]. It translates, and keeps no topics
//! or routes of its own:
//!
//! | To | Use |
//! |---|---|
//! | Read and write a stream | [`Reader`], [`Inbox`], [`Writer`], [`Liveness`], [`InboundShare`] |
//! | Check a login | [`access`] |
//! | Publish and subscribe | A [`Client`], or a [`Publisher`] that waits for its answers |
//! | Append and read by offset, consume in groups, use queues | [`stored`] and [`reading`], [`groups`], [`queues`] |
//! | Keep replicated state | A [`table`] |
//! | Queue messages for clients that are away, or keep a topic's last | [`mailboxes`], [`retained`] |
//! | Learn of topics and brokers, or ask another broker | The [`Hub`]'s methods, and a [`Service`] |
//!
//! The lock of the broker's state cannot be named from here. This crate is a part of `trefoil`,
//! and may change in any release.
//!
//! # Adding a protocol
//!
//! 1. Make a crate in `broker/adapters/` that implements `Adapter`. Give it a feature in
//!    `broker/Cargo.toml`, list it in `transport/adapters.rs`, and add its first bytes to
//!    `transport/tcp.rs`. The broker counts its connections, holds them while it joins, and waits
//!    for them when it stops.
//! 2. Read with a `Reader`, which refuses a frame by its announced size, and charge what it holds
//!    to an `InboundShare`. Limit the handshake to `handshake_timeout`.
//! 3. Pass the login to `Access::log_in`, get a `Client` from the `Backend`, and `introduce` it. It
//!    wakes the connection's task, and disconnects when it is dropped.
//! 4. Parse a whole read into one `Batch`, and call `Client::publish` and `Client::command`. When
//!    the task is woken, offer again what they did not take.
//! 5. Turn the client's events into frames in a `Writer`, in order. Take the next load only when
//!    the last is written, which is what holds publishers back. If the protocol cannot say that
//!    messages were missed, `close` the connection.
//! 6. Add it to the access tests and the fault campaign; see `tests/README.md`.
//!
//! A protocol whose deliveries are the same bytes for every subscriber can register an `Encoding`,
//! as `native` does. That runs under the lock, once for each message.

mod alarm;
mod backend;
mod inbox;
mod liveness;
mod reader;
pub mod reading;
mod writer;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub use alarm::Alarm;
pub use backend::Backend;
use futures_util::future::BoxFuture;
pub use inbox::{Inbox, Step};
pub use liveness::{Due, Liveness};
pub use reader::{Reader, Sifted};
pub use trefoil_core::catalogue::Holder;
pub use trefoil_core::locking::lock;
pub use trefoil_core::mesh::status as peers;
pub use trefoil_core::model::{self, headers};
pub use trefoil_core::node::{NewClient, Stage, metrics};
pub use trefoil_core::router::{
    Arena, Encoding, EncodingId, Pace, Published, Route, SHARE_BYTES, SinkOutput,
};
pub use trefoil_proto::Stream;
pub use trefoil_streams::client::{Client, Delivered, Event};
#[cfg(feature = "network")]
pub use trefoil_streams::client::{Publisher, next_load};
pub use trefoil_streams::config::Config;
pub use trefoil_streams::cursor::Cursor;
pub use trefoil_streams::engine::Doubt;
pub use trefoil_streams::hub::{ClientReport, Hub, PATIENCE, Service};
pub use trefoil_streams::inbound::{InboundBudget, InboundShare};
pub use trefoil_streams::spool::{HeapClaim, LARGE_BYTES, Spool};
pub use trefoil_streams::{access, groups, stored};
#[cfg(feature = "network")]
pub use trefoil_streams::{inspection, mailboxes, operations, queues};
pub use trefoil_streams::{retained, table};
pub use writer::{Writer, close};

/// One protocol of one broker.
pub trait Adapter: Send + Sync {
    /// Serves one connection until it ends.
    fn serve(self: Arc<Self>, stream: BoxStream, arrival: Arrival) -> BoxFuture<'static, ()>;

    /// Tells a client, in this protocol, why it is turned away. The caller limits the time.
    fn refuse(&self, stream: BoxStream, refusal: model::Refusal) -> BoxFuture<'static, ()>;
}

/// Under backpressure, so many bytes of requests are parked while the connection is read on.
pub const WINDOW_BYTES: usize = 256 * 1024;
/// After so many steps, a connection lets the others run.
pub const STEPS_PER_TURN: usize = 256;

/// What a transport knows about one of its connections.
#[derive(Debug, Clone, Default)]
pub struct Arrival {
    /// The client's, which TLS has verified.
    pub certificate: Option<Arc<access::Certificate>>,
    /// The address at which the client reached this machine, if it came by one.
    pub local_ip: Option<IpAddr>,
    /// Likewise the TCP port.
    pub local_port: Option<u16>,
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
    /// The login of a client that has come so. `label` is its name on a broker without users.
    pub fn login<'a>(
        &'a self,
        label: &'a str,
        user: &'a str,
        password: &'a [u8],
    ) -> access::Login<'a> {
        access::Login {
            label,
            user,
            password,
            from: self.remote_ip(),
            certificate: self.certificate.as_deref(),
            client_id: None,
        }
    }

    /// Where failed logins are counted.
    pub fn remote_ip(&self) -> Option<IpAddr> {
        self.remote.map(|address| address.ip())
    }
}

/// One type for every stream, so that an adapter's code exists once.
pub type BoxStream = Box<dyn Stream>;
