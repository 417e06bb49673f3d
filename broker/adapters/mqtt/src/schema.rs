//! The messages of `state.proto`.

#![allow(clippy::all)]

include!(concat!(env!("OUT_DIR"), "/state.rs"));

pub use request::Action;
