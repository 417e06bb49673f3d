//! Stored messages, and the files that hold them.
//!
//! This crate is a part of the broker. Programs use `trefoil`.

mod model;
mod records;

pub use model::{Acks, Append, Batch, Bounds, Limits, Page, Producer, Start, partition_of};
pub use records::{Message, Messages, Records, RecordsBuilder};
