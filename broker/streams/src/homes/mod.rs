//! State that lives at a topic's home: an `actor` runs it there, and a `client` asks it from anywhere.

mod actor;
mod client;

pub use actor::{Answered, Homes, Machine, Responder};
pub use client::{HomeClient, Retry, is_passing};
