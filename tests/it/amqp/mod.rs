//! AMQP 0-9-1.

pub mod client;
pub mod verbs;

mod connections;
mod deliveries;
mod mistakes;
mod pressure;
