//! The Trefoil broker, as a library.
//!
//! Imports point one way: `transport` and `adapter` use `hub`, which holds the `node`; that joins
//! the `mesh`, the `router` and the `catalogue`; and all of them speak the words of `model`.

// Without a port nothing drives the mesh, whose rules stay in so that there is one core.
#![cfg_attr(not(feature = "network"), expect(dead_code, unused_imports))]

mod access;
mod adapter;
mod blocks;
mod broker;
mod calls;
mod catalogue;
mod client;
mod config;
mod groups;
mod hub;
mod inbound;
#[cfg(feature = "network")]
mod inspection;
mod locking;
mod log;
mod mesh;
mod model;
mod node;
#[cfg(feature = "network")]
mod queues;
mod router;
#[cfg(test)]
mod simulation;
mod spool;
mod stored;
mod transport;

#[cfg(feature = "network")]
pub use access::{Users, UsersError};
pub use broker::{Broker, BrokerFailure, ListenError};
#[cfg(feature = "network")]
pub use broker::{Listen, ListenAddress, ListenAddressError, StorageError};
pub use config::{Config, LARGEST_MESSAGE_BYTES};
#[cfg(feature = "network")]
pub use trefoil_proto::security::{ClusterSecret, IpRange, IpRangeError, Tls};
