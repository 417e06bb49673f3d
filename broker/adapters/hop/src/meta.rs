//! The events of the node `meta`, which are the messages of the topic `_meta`.

use bytes::BytesMut;
use trefoil_adapter::model::{Message, Principal, Refusal, TopicId};

use super::sexp::{Value, put_atom};
use super::{Hop, bodies};

pub const SUBSCRIBED: &str = "subscribed";
pub const UNSUBSCRIBED: &str = "unsubscribed";

impl Hop {
    /// `terms` are the subscription's filter, sink and name, encoded.
    pub(super) async fn announce(&self, event: &str, source: &[u8], terms: &[u8]) {
        let mut body = vec![b'('];
        put_atom(event.as_bytes(), &mut body);
        put_atom(source, &mut body);
        body.extend_from_slice(terms);
        body.push(b')');
        let mut headers = BytesMut::new();
        let message = Message {
            data: bodies::to_data(Value::trusted(&body), &mut headers),
            key: source,
            headers: &headers,
        };
        let publishing = async {
            let mut publisher = self.backend.publisher(Principal::own()).await?;
            publisher.add(TopicId::meta(), &message)?;
            publisher.flush().await.pop().map_or(Ok(()), Err)
        };
        match publishing.await {
            Ok(()) | Err(Refusal::ShuttingDown) => {}
            Err(refusal) => tracing::warn!("an event for _meta is lost: {refusal}"),
        }
    }
}
