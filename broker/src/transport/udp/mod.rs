//! The broker's UDP port. Each address that has proved itself gets a session, which turns its
//! datagrams into a stream of frames for the native adapter.

mod cookie;
mod fitting;
#[cfg(test)]
mod fuzz;
mod listener;
mod plain;
mod replies;
mod segmented;
mod session;
mod socket;

pub use listener::accept;
pub use socket::DatagramSocket;
