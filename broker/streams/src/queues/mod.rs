//! Exchanges, queues and their consumers, as AMQP and Hop know them, in the broker's own terms.
//!
//! An exchange is a pin on the open topic of its name. A queue is the stored topic `$queue/NAME`,
//! with its settings as that topic's attributes, and its consumers are the members of a work-queue
//! group there. So nothing is kept here that another broker would need.

mod addresses;
mod binding;
mod consumer;
mod copying;
mod dead_letters;
mod declaring;
mod delaying;
mod error;
mod exchange;
mod exchanges;
mod host;
mod linking;
mod queue;
mod session;
mod sweeping;
mod terms;
mod waking;

use std::sync::Arc;

pub use addresses::ExchangeAddress;
pub use binding::QueueBinding;
pub use consumer::{ConsumeOptions, Consumer, Got, Verdict};
pub use dead_letters::{DEATHS_HEADER, deaths};
pub use delaying::{ASKED_HEADER, WAITED_HEADER};
pub use error::Error;
pub use exchange::{Exchange, ExchangeKind, ExchangeSettings};
pub use exchanges::may_know as may_know_exchange;
use futures_util::future::BoxFuture;
pub use host::{REPLY_TO, VirtualHost, delay_topic, exchange_name, queue_name};
pub use queue::{GROUP, Overflow, Queue, QueueSettings, QueueStatus};
pub use session::QueueSession;
pub use terms::BindingTerms;
use tokio::sync::mpsc::UnboundedReceiver;
use trefoil_core::model::Principal;
pub use trefoil_proto::data::attributes::PRIORITY as PRIORITY_HEADER;
pub use trefoil_proto::queues::Death;

use crate::groups::{DeadLetterRoute, Groups};
pub use crate::groups::{Delivery, MAX_TTL_MS, TTL_HEADER, parse_ttl};
use crate::stored::Stored;

/// Nothing happens until this is awaited, unless its function says otherwise.
pub type Outcome<T> = BoxFuture<'static, Result<T, Error>>;

pub struct Queues {
    stored: Arc<Stored>,
    groups: Arc<Groups>,
}

impl Queues {
    pub fn new(
        stored: Arc<Stored>,
        groups: Arc<Groups>,
        routes: UnboundedReceiver<DeadLetterRoute>,
    ) -> Arc<Self> {
        let queues = Arc::new(Self { stored, groups });
        let hub = &queues.stored.hub;
        hub.spawn(queues.clone().take_routes(routes));
        hub.spawn(queues.clone().sweep());
        hub.spawn(queues.clone().keep_awake());
        queues
    }

    async fn take_routes(self: Arc<Self>, mut routes: UnboundedReceiver<DeadLetterRoute>) {
        while let Some(route) = routes.recv().await {
            let this = self.clone();
            self.stored.hub.spawn(async move {
                match route {
                    DeadLetterRoute::Deserted(topic) => this.remove_at_last(&topic).await,
                    DeadLetterRoute::Dead(topic, dead, mut reply) => tokio::select! {
                        outcome = this.pass_on(&topic, &dead) => drop(reply.send(outcome)),
                        () = reply.closed() => {}
                    },
                }
            });
        }
    }
}

/// Who acts when something goes by itself, or with something else that a client may delete.
fn the_broker() -> Principal {
    Principal::trusted("")
}

fn random() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}
