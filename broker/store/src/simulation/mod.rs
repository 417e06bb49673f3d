//! Several production stores in one thread, on tokio's paused clock and on simulated disks.

mod clients;
mod faults;
mod groups;
mod keyed;
mod migration;
mod model;
mod network;
mod operator;
mod rig;
mod tests;
mod world;

pub(crate) use network::SimHost;
pub(crate) use rig::Rig;
