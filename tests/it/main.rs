//! Black-box tests of the real binaries. They share one executable, so that linking stays quick.
#![cfg(unix)]

mod console;
pub mod harness;

mod amqp;
mod bench;
mod broker;
mod bus;
mod client_bus;
mod client_protocol;
mod client_recovery;
mod client_script;
mod client_support;
mod cluster;
mod configuration;
mod demo;
mod detours;
mod directory;
mod durable;
mod failures;
mod hop;
mod local_sockets;
mod login;
mod memory;
mod mqtt;
mod ports;
mod relay;
mod retained;
mod rights;
mod secured_ports;
mod secured_tools;
#[cfg(target_os = "linux")]
mod shared_memory;
mod transports;
mod udp_client;
mod udp_plain;
mod udp_proxy;
mod web_api;
mod web_console;
mod websocket;
