//! The protocols that clients speak. Each translates to the core's model, and MQTT also keeps
//! what only it has: sessions, wills and retained messages.

#[cfg(feature = "network")]
pub mod amqp;
pub mod common;
#[cfg(feature = "network")]
pub mod hop;
#[cfg(feature = "network")]
pub mod http;
#[cfg(feature = "network")]
pub mod mqtt;
pub mod native;
mod reading;

use std::time::Duration;

/// How long a write waits for its partition to have a leader, which spans an election.
const PATIENCE: Duration = Duration::from_secs(8);
