//! A running broker, short of its sockets: the core behind its lock, stored topics, groups and queues.
//!
//! Imports point down this list: `operations`, `inspection`, `queues`, `mailboxes`, `retained`, `table` and [`groups`], `homes`, [`stored`],
//! [`client`], [`hub`], [`engine`], [`cursor`].
//! This crate is a part of `trefoil`, and may change in any release.

#![expect(
    missing_docs,
    reason = "its items are public only to the broker's other crates"
)]

pub mod access;
pub mod calls;
pub mod client;
pub mod config;
pub mod cursor;
pub mod engine;
pub mod groups;
mod homes;
pub mod hub;
pub mod inbound;
#[cfg(feature = "network")]
pub mod inspection;
mod journal;
mod mailbox_notes;
#[cfg(feature = "network")]
pub mod mailboxes;
#[cfg(feature = "network")]
pub mod operations;
pub mod outline;
#[cfg(feature = "network")]
pub mod queues;
pub mod retained;
pub mod spool;
pub mod stored;
pub mod table;
