//! Trefoil is a publish/subscribe network.

#[doc(hidden)]
pub mod server;
