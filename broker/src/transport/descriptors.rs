//! Keeps the last file descriptors from clients, so that a broker which runs out of them can still
//! link to its peers, and tell further clients why it refuses them.

use trefoil_core::model::Refusal;

#[cfg(unix)]
pub fn check(socket: &impl std::os::fd::AsRawFd) -> Result<(), Refusal> {
    use rustix::process::{Resource, getrlimit};
    const MAX_RESERVED: u64 = 128;
    // The system gives out the lowest free number, so all below this one are in use.
    let in_use = u64::from(socket.as_raw_fd().unsigned_abs());
    match getrlimit(Resource::Nofile).current {
        Some(limit) if in_use >= limit - MAX_RESERVED.min(limit / 4) => {
            Err(Refusal::OutOfDescriptors(limit))
        }
        _ => Ok(()),
    }
}

#[cfg(not(unix))]
pub fn check<S>(_socket: &S) -> Result<(), Refusal> {
    Ok(())
}
