//! Messaging for web pages, and the routes for monitoring.

mod native;
