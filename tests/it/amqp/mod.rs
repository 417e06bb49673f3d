//! AMQP 0-9-1.

pub mod client;
pub mod verbs;

mod connections;
mod deliveries;
mod expiry;
mod failures;
mod mistakes;
mod pressure;
mod queues;
