//! Kafka's protocol, as a translation onto durable topics and their groups. Any broker takes any
//! request, so the leaders and coordinators that clients are sent to only save a hop.

mod batches;
mod codecs;
mod configs;
mod connection;
mod coordinator;
mod errors;
mod fetching;
mod handshake;
mod membership;
mod metadata;
mod offsets;
mod producing;
mod requests;
mod seeking;
#[cfg(test)]
mod tests;
mod topics;
mod wire;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use trefoil_adapter::model::Map;
use trefoil_adapter::model::{Principal, Refusal, TopicId};
use trefoil_adapter::stored::{Right, StoredTopic};
use trefoil_adapter::{Adapter, Arrival, Backend, BoxStream, Reader, close};

use self::coordinator::Coordinator;

/// Clients size their requests without asking, so a lower `--max-message` leaves them this much.
const LEAST_REQUEST_BYTES: usize = 16 << 20;
const REQUEST_SLACK_BYTES: usize = 1 << 20;

/// One broker's adapter.
pub struct Kafka {
    backend: Arc<Backend>,
    coordinator: Arc<Coordinator>,
}

/// What the requests of one connection share.
struct ConnectionState {
    kafka: Arc<Kafka>,
    principal: Principal,
    arrival: Arrival,
    /// Where it has last fetched from in each partition, for operators.
    places: std::sync::Mutex<Map<(StoredTopic, u32), u64>>,
}

impl Adapter for Kafka {
    fn serve(self: Arc<Self>, stream: BoxStream, arrival: Arrival) -> BoxFuture<'static, ()> {
        Box::pin(self.run(stream, arrival))
    }

    /// The protocol has no words for it.
    fn refuse(&self, stream: BoxStream, _: Refusal) -> BoxFuture<'static, ()> {
        Box::pin(close(stream, Bytes::new()))
    }
}

impl Kafka {
    /// Starts it.
    pub fn new(backend: Arc<Backend>) -> Arc<Self> {
        Arc::new(Self {
            coordinator: Coordinator::new(backend.clone()),
            backend,
        })
    }

    /// Of a request to produce, and of a partition's records once they are decompressed.
    fn max_request_bytes(&self) -> usize {
        self.backend
            .hub
            .config
            .max_message_bytes
            .max(LEAST_REQUEST_BYTES)
            + REQUEST_SLACK_BYTES
    }

    async fn run(self: Arc<Self>, mut stream: BoxStream, arrival: Arrival) {
        let (hub, mut reader, mut name) = (&self.backend.hub, Reader::default(), None);
        let serving = async {
            let Some((principal, first)) =
                handshake::accept(&self, &mut stream, &mut reader, &arrival).await?
            else {
                return Ok(());
            };
            name = Some(principal.name.clone());
            let client = self.backend.client(principal.clone(), false).await?;
            let dismissed = client.dismissed();
            let session = Arc::new(ConnectionState {
                kafka: self.clone(),
                principal,
                arrival: arrival.clone(),
                places: Default::default(),
            });
            tokio::select! {
                ended = connection::run(&session, &client, &mut stream, reader, first) => ended,
                why = dismissed => Err(why),
            }
        };
        let ended = tokio::select! {
            ended = serving => ended,
            () = self.backend.stopping() => Ok(()),
        };
        if let Err(why) = ended {
            hub.log_closing(
                "closed the Kafka connection",
                name.as_deref(),
                arrival.remote,
                &why,
            );
        }
        close(stream, Bytes::new()).await;
    }
}

/// Ids that start with `_` are the broker's own, so such a name gets a `+` in front, as in MQTT.
fn id_of(name: &str) -> Result<TopicId, Refusal> {
    match name.starts_with('_') {
        true => TopicId::plain(format!("+{name}").as_bytes()),
        false => TopicId::plain(name.as_bytes()),
    }
}

fn name_of(id: &TopicId) -> &str {
    id.as_str()
        .strip_prefix('+')
        .filter(|it| it.starts_with('_'))
        .unwrap_or(id.as_str())
}

impl ConnectionState {
    fn backend(&self) -> &Backend {
        &self.kafka.backend
    }

    /// The durable topic of this name, if the client may use it so.
    fn topic(&self, name: &str, right: Right) -> Result<StoredTopic, Refusal> {
        let id = id_of(name)?;
        let found = self.backend().stored.find(&self.principal, &id, right)?;
        Some(found)
            .filter(|it| it.is_durable)
            .ok_or(Refusal::NoSuchTopic(id))
    }

    /// Likewise, with one of its partitions.
    fn partition(
        &self,
        name: &str,
        index: i32,
        right: Right,
    ) -> Result<(StoredTopic, u32), Refusal> {
        let topic = self.topic(name, right)?;
        match u32::try_from(index) {
            Ok(partition) if partition < topic.partitions => Ok((topic, partition)),
            _ => Err(Refusal::NoSuchTopic(topic.id)),
        }
    }

    /// Logs a refusal whose cause the answer has no room for.
    fn log(&self, what: &str, why: &dyn std::fmt::Display) {
        (self.backend().hub).log_closing(
            what,
            Some(&self.principal.name),
            self.arrival.remote,
            why,
        );
    }
}
