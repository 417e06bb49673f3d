//! The ways in. A transport turns whatever carries a client's bytes into a stream for an adapter.

#[cfg(feature = "listen")]
mod adapters;
mod admission;
mod descriptors;
#[cfg(feature = "listen")]
pub mod grpc;
pub mod in_process;
mod pipe;
#[cfg(all(feature = "shm", target_os = "linux"))]
pub mod shm;
#[cfg(unix)]
pub mod socket_file;
#[cfg(feature = "listen")]
pub mod tcp;
#[cfg(feature = "listen")]
pub mod udp;
#[cfg(unix)]
pub mod unix;

pub use admission::Admission;
