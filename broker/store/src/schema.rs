//! The messages of `cluster.proto`.

#![allow(clippy::all)]

include!(concat!(env!("OUT_DIR"), "/cluster.rs"));

pub use call::Request;
pub use command::Change;
