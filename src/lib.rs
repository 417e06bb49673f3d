//! Trefoil is a publish/subscribe network. This crate has its async [`Client`], and a [`broker`]
//! to embed in a program.
//!
//! ```
//! use trefoil::broker::{Broker, Config, Listen};
//! use trefoil::{Client, Event};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::start(Config::default());
//! let address = broker.listen(Listen::port(0)).await?.to_string();
//!
//! let (alice, _) = Client::connect(&address, "alice").await?;
//! let (bob, mut events) = Client::connect(&address, "bob").await?;
//! alice.create("t1", "World News").await?;
//! bob.subscribe("t1").await?;
//! alice.publish("t1", "hello").await?;
//!
//! let Some(Event::Message(message)) = events.next().await else {
//!     panic!("the message comes first");
//! };
//! assert_eq!(message.data(), b"hello");
//! assert_eq!(message.publisher(), "alice");
//!
//! alice.close().await?;
//! bob.close().await?;
//! broker.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! A program that only connects can depend on [`trefoil_client`] alone, which also describes what
//! happens when a connection breaks.

#[doc(hidden)]
pub mod server;

pub use trefoil_client::*;

/// A broker inside your own process. It links to others just as the `broker` command does.
pub mod broker {
    pub use trefoil_broker::*;
}

/// Compiles the README's example with the doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
