//! The protocols that clients speak. Each only translates to the core's model.

pub mod native;
