//! The Hop protocol. Its queues and exchanges are those of [`trefoil_adapter::queues`].
//!
//! A connection gives its forms to an `Agent`, which hands each to its node. A
//! subscription is a binding, or else a `Feed` at the broker of its sink. A form that concerns
//! another broker's connection or feed goes to an agent there.

mod agent;
mod bodies;
mod connection;
mod factory;
mod feed;
mod forms;
#[cfg(test)]
mod fuzz;
mod login;
mod meta;
mod nodes;
mod outlet;
mod peers;
mod sexp;
mod sinks;
mod subscriptions;
mod token;

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use trefoil_adapter::model::{Map, Refusal, TopicId};
use trefoil_adapter::{Adapter, Arrival, Backend, BoxStream, close};

/// One broker's adapter.
pub struct Hop {
    backend: Arc<Backend>,
    /// The names of this broker's connections, by the topics that claim them.
    relays: Mutex<Map<TopicId, nodes::Relay>>,
    feeds: Mutex<Map<token::Token, feed::FeedHandle>>,
    /// How many feeds lead to a queue, an exchange or a topic.
    node_feeds: Arc<tokio::sync::Semaphore>,
}

impl Adapter for Hop {
    fn serve(self: Arc<Self>, stream: BoxStream, arrival: Arrival) -> BoxFuture<'static, ()> {
        Box::pin(connection::serve(self, stream, arrival))
    }

    fn refuse(&self, stream: BoxStream, refusal: Refusal) -> BoxFuture<'static, ()> {
        Box::pin(refuse(stream, refusal))
    }
}

impl Hop {
    /// Starts it.
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        let hop = Arc::new(Self {
            node_feeds: feed::places(&backend.hub.config),
            backend,
            relays: Mutex::default(),
            feeds: Mutex::default(),
        });
        peers::serve(&hop);
        hop
    }
}

/// Tells a client why it is not served.
async fn refuse(stream: BoxStream, refusal: Refusal) {
    let words = [forms::GREETING, &forms::error(&refusal, None)].concat();
    close(stream, words.into()).await;
}

fn invalid(why: impl ToString) -> Refusal {
    Refusal::Invalid(why.to_string())
}
