//! What operators ask of any broker about its whole network, and what relays ask.
//!
//! The callers check that it is an admin who asks.

mod backup;
mod check;
mod clients;
mod forwarding;
mod recovery;
mod usage;
mod users;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use prost::Message;
use trefoil_core::model::{BrokerId, Refusal, TopicId};
use trefoil_store::Store;

pub use self::check::BrokerFigures;
use crate::groups::Groups;
use crate::hub::{Hub, Service, unreadable};
use crate::retained::Retained;
use crate::stored::{Stored, refusal_of};
use crate::table::KeyedTable;
pub use trefoil_proto::admin;

/// The gauge of MQTT's persistent sessions.
pub const SESSIONS: &str = "sessions";
/// A broker that takes longer to answer is taken for silent.
const PATIENCE: Duration = Duration::from_secs(8);

pub struct Operations {
    hub: Arc<Hub>,
    stored: Arc<Stored>,
    groups: Arc<Groups>,
    retained: Arc<Retained>,
    /// How far each stream of a relay has come.
    streams: KeyedTable,
}

impl Operations {
    pub fn new(groups: Arc<Groups>, stored: Arc<Stored>, retained: Arc<Retained>) -> Arc<Self> {
        let this = Arc::new(Self {
            hub: stored.hub.clone(),
            streams: forwarding::table(&stored),
            stored,
            groups,
            retained,
        });
        backup::serve(&this);
        check::serve(&this);
        clients::serve(&this);
        forwarding::serve(&this);
        usage::serve(&this);
        this
    }

    fn store(&self) -> Result<&Store, Refusal> {
        let store = self.stored.store();
        store.ok_or_else(|| Refusal::Invalid("this broker was given no data folder".into()))
    }

    fn address_of(&self, broker: BrokerId) -> String {
        self.hub
            .address_of(broker)
            .map_or_else(|| broker.to_string(), |it| it.to_string())
    }

    /// Asks this broker and each of its peers. The answers come with their addresses.
    async fn ask_all<A: Message + Default>(
        &self,
        service: &Service<Bytes, Bytes>,
        request: &impl Message,
    ) -> Vec<(String, Result<A, Refusal>)> {
        let ask = |broker| {
            let (address, answer) = (
                self.address_of(broker),
                self.hub.ask(broker, service, encoded(request)),
            );
            async move {
                let answer = tokio::time::timeout(PATIENCE, answer).await;
                let answer = answer
                    .unwrap_or_else(|_| Err(Refusal::Unavailable("it does not answer".into())));
                (address, answer.and_then(decoded))
            }
        };
        join_all(
            [self.hub.id]
                .into_iter()
                .chain(self.hub.members().peers())
                .map(ask),
        )
        .await
    }
}

fn encoded(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn decoded<T: Message + Default>(bytes: Bytes) -> Result<T, Refusal> {
    T::decode(bytes).map_err(|_| unreadable())
}

/// For a request of the store that is about no one topic.
fn refused(error: trefoil_store::Error) -> Refusal {
    refusal_of(&TopicId::storage(), error)
}
