//! Stored messages: logs that are appended to, read from an offset, and trimmed.

mod memory;

pub use memory::{Entry, MemoryLog};
