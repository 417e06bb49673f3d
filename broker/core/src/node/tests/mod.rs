//! The core without sockets: nodes joined by links that deliver when the test says so.

mod backpressure;
mod drafts;
mod fuzz;
mod losses;
mod outages;
mod races;
mod routing;
mod topics;

type Rig = crate::rig::Network<super::Node>;
