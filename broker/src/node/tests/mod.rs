//! The core without sockets: nodes joined by links that deliver when the test says so.

mod backpressure;
mod leftovers;
mod memory;
pub mod rig;
mod routing;
mod topics;
