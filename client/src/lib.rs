//! The async Rust client for Trefoil.
