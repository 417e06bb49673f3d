//! Trefoil's directory, through which brokers and clients find brokers.
//!
//! Brokers register over gRPC under a lease. Clients send an ordinary Handshake to the same port,
//! and are referred to the least loaded broker. Nothing is stored: after a restart, the brokers'
//! next renewals fill the directory again.
//!
//! ```
//! use trefoil_directory::{Config, Directory};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), trefoil_directory::StartError> {
//! let directory = Directory::start(Config::new(0)).await?;
//! println!("start brokers with -d {}", directory.address());
//! directory.stop().await;
//! # Ok(())
//! # }
//! ```

mod caller;
mod leases;
mod referral;
mod registration;
mod server;

pub use server::{Config, Directory, StartError};
pub use trefoil_proto::security::{ClusterSecret, Tls};
