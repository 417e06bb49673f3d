//! MQTT, packet by packet. Real clients are in `tests/interop`.

pub mod client;

mod bad_input;
mod connecting;
mod delivery;
mod flow;
mod outages;
mod properties;
mod state;
mod websocket;
