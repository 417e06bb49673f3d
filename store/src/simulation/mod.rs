//! Several production stores in one thread, on tokio's paused clock and on simulated disks.

mod clients;
mod faults;
mod model;
mod network;
mod rig;
mod tests;
mod world;

pub(crate) use rig::Rig;
