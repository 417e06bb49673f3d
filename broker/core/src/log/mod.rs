//! A memory topic's messages: a log that is appended to, read from an offset, and trimmed.

mod memory;
mod producers;
mod room;

pub use memory::MemoryLog;
pub use producers::{Producers, Verdict};
pub use room::Room;
