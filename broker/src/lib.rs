//! The Trefoil broker, as a library.
//!
//! This crate joins the broker's parts, and has its sockets: the listeners, and the links to peers.

mod broker;
mod transport;

#[cfg(feature = "listen")]
pub use broker::{Activity, Listen, ListenAddress, ListenAddressError, StorageError};
pub use broker::{Broker, BrokerFailure, ListenError};
#[cfg(feature = "listen")]
pub use trefoil_proto::security::{ClusterSecret, IpRange, IpRangeError, Tls};
#[cfg(feature = "listen")]
pub use trefoil_streams::access::{Users, UsersError};
pub use trefoil_streams::config::{Config, LARGEST_MESSAGE_BYTES};
