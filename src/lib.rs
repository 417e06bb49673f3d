//! Trefoil is a publish/subscribe network. This crate has its async [`Client`], and a [`broker`]
//! to embed in a program.
//!
//! ```
//! use trefoil::broker::{Broker, Config};
//! use trefoil::Event;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = Broker::start(Config::default());
//! let (alice, _) = broker.connect("alice").await?;
//! let (bob, mut events) = broker.connect("bob").await?;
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
//!
//! # Features
//!
//! All are on by default. Without them there remain the client, the embedded broker and unix sockets.
//!
//! | Feature | Adds |
//! |---|---|
//! | `listen` | `Broker::listen`: a port, links to other brokers and the directory, and durable topics |
//! | `amqp`, `hop`, `http`, `kafka`, `mqtt` | That protocol on the port. Each includes `listen` |
//! | `network` | All of these |
//! | `shm` | `Broker::listen_shm` and `Endpoint::shm`: shared memory, on Linux |
//! | `tls` | `Options::tls`: clients connect by TLS. `listen` includes it |
//! | `tools` | The commands, and all of the above |

// Shared by this package's commands. It is no part of the API, and may change in any release.
#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod server;

// Likewise.
#[cfg(feature = "tools")]
#[doc(hidden)]
pub mod load;

pub use trefoil_client::*;

/// A broker inside your own process. It links to others just as the `broker` command does.
pub mod broker {
    pub use trefoil_broker::*;
}

/// Compiles the README's example with the doctests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/reference/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/reference/durable-clients.md")]
struct DurableClients;
