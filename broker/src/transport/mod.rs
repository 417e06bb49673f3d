//! The ways in. A transport turns whatever carries a client's bytes into a stream for an adapter.

mod descriptors;
mod door;
#[cfg(feature = "network")]
pub mod grpc;
#[cfg(feature = "network")]
mod guests;
pub mod in_process;
mod pipe;
#[cfg(all(feature = "shm", target_os = "linux"))]
pub mod shm;
#[cfg(unix)]
pub mod socket_file;
#[cfg(feature = "network")]
pub mod tcp;
#[cfg(feature = "network")]
pub mod udp;
#[cfg(unix)]
pub mod unix;

pub use door::Door;
