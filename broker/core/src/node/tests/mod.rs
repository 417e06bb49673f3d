//! The core without sockets: nodes joined by links that deliver when the test says so.

mod answers;
mod backpressure;
mod bindings;
mod fuzz;
mod leftovers;
mod losses;
mod memory;
mod outages;
mod races;
pub mod rig;
mod routing;
mod topics;
