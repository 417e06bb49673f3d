//! The async Rust client for Trefoil.
//!
//! Connecting gives a [`Client`], which sends commands and publishes, and [`Events`], which yields
//! what the broker pushes.
//!
//! ```no_run
//! use trefoil_client::{Client, Event};
//!
//! # async fn run() -> trefoil_client::Result<()> {
//! let (alice, _) = Client::connect("127.0.0.1:7000", "alice").await?;
//! let (bob, mut events) = Client::connect("127.0.0.1:7002", "bob").await?;
//!
//! alice.create("t1", "World News").await?;
//! bob.subscribe("t1").await?;
//! alice.publish("t1", "hello").await?;
//!
//! while let Some(event) = events.next().await {
//!     if let Event::Message(message) = event {
//!         println!("{} sent {:?}", message.publisher(), message.data());
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! # Stored topics
//!
//! [`Client::create_durable`] makes a topic that is kept on disk. A [`Producer`] writes to it, and
//! a [`Consumer`] reads it, on its own or in a group. Both work on memory topics too.
//! A compacted topic is also a store of keys and values: see [`Keys`].
//!
//! # TLS and logins
//!
//! [`Options::login`] and `Options::tls` hold for every connection that the client makes.
//!
//! # When the connection breaks
//!
//! The client reports [`Event::ConnectionLost`], moves to any broker that it knows of, creates and
//! declares its topics again, subscribes again, and reports [`Event::ConnectionRestored`].
//! Meanwhile publishes are buffered, and a call waits up to 6 s in all before it fails with
//! [`Error::Unavailable`]. A command that was under way is repeated within that time, or fails with
//! [`Error::Interrupted`]. No message is ever published twice: where its fate is unknown, the
//! program is told. If its login is refused meanwhile, the client ends with [`Event::Closed`].

mod client;
mod connection;
mod endpoint;
mod error;
mod event;
mod events;
mod gap;
#[cfg(unix)]
mod local;
mod message;
mod metrics;
mod options;
mod outbox;
mod publish;
mod replies;
mod request;
mod settings;
mod stored;
mod terms;
#[cfg(feature = "tls")]
mod tls;
mod topic;
mod udp;

pub use client::Client;
pub use endpoint::{Connecting, Connector, Endpoint, Stream};
pub use error::{Error, ErrorCode, Result};
pub use event::{Event, Notice, NoticeKind};
pub use events::Events;
pub use gap::Gap;
pub use message::Message;
pub use metrics::Metrics;
pub use options::Options;
pub use publish::Publish;
pub use settings::MemoryLimits;
pub use stored::{
    Acks, Condition, Consumer, ConsumerOptions, Fetch, Group, GroupMember, GroupPartition,
    GroupSettings, Guarantee, Keys, NewRecord, Page, PartitionDetails, Position, Producer,
    ProducerOptions, Receipt, Record, Repeats, Start, TopicDetails, WorkQueue, Written,
};
#[cfg(feature = "tls")]
pub use tls::Trust;
pub use topic::{NewTopic, Select, Subscription, Topic};
pub use trefoil_proto::address::{Address, AddressError};
pub use trefoil_proto::settings::{DurableSettings, Partitioner, SettingsChange};
