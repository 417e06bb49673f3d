//! One broker's live topics, subscriptions and peers as state machines, with no socket, clock or disk.
//!
//! [`node::Node`] joins the [`catalogue`], the [`router`] and the [`mesh`], and all of them speak the
//! words of [`model`]. This crate is a part of `trefoil`, and may change in any release.

#![expect(
    missing_docs,
    reason = "its items are public only to the broker's other crates"
)]

pub mod blocks;
pub mod catalogue;
mod limits;
pub mod locking;
pub mod mesh;
pub mod model;
pub mod node;
#[cfg(any(test, feature = "rig"))]
#[path = "node/tests/rig.rs"]
pub mod rig;
pub mod router;
#[cfg(test)]
mod simulation;

pub use limits::NodeLimits;
