//! Messaging for web pages, and the routes for monitoring.

mod live_events;
mod monitoring;
mod native;
mod stored_events;
pub mod stream;
