//! Deliveries as `SubData` frames.

use trefoil_proto::data::DeliveryEncoder;

use crate::model::{Message, Origin};
use crate::router::{Arena, Encoding, Route};

#[derive(Default)]
pub struct NativeEncoding(DeliveryEncoder);

impl Encoding for NativeEncoding {
    fn begin(&mut self, origin: &Origin) {
        self.0.origin(&origin.publisher, origin.unix_ns);
    }

    fn encode(&mut self, route: &Route, first_number: u64, messages: &[Message], out: &mut Arena) {
        let topic = self.0.topic(
            route.id.as_bytes(),
            route.name.as_deref().unwrap_or_default().as_bytes(),
        );
        for (message, number) in messages.iter().zip(first_number..) {
            topic.head(
                number,
                message.key,
                message.headers,
                message.data.len(),
                out.buffer(),
            );
            out.payload(message.data);
        }
    }
}
