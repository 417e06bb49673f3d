//! Deliveries as `SubData` frames.

use trefoil_adapter::model::{Message, Origin};
use trefoil_adapter::{Arena, Encoding, Route};
use trefoil_proto::data::{DeliveryEncoder, Template};

#[derive(Default)]
pub struct NativeEncoding(DeliveryEncoder);

impl Encoding for NativeEncoding {
    fn another(&self) -> Box<dyn Encoding> {
        Box::new(Self::default())
    }

    fn begin(&mut self, origin: &Origin) {
        self.0.origin(&origin.publisher, origin.unix_ns);
    }

    fn encode(&mut self, route: &Route, first_number: u64, messages: &[Message], out: &mut Arena) {
        let topic = self.0.topic(
            route.id.as_bytes(),
            route.name.as_deref().unwrap_or_default().as_bytes(),
        );
        let mut template = None::<Template>;
        for (index, (message, number)) in messages.iter().zip(first_number..).enumerate() {
            let is_bare = message.key.is_empty() && message.headers.is_empty();
            let length = message.data.len();
            let fits = |template: &Template| template.head(number, length, out.buffer());
            if !(is_bare && template.as_ref().is_some_and(fits)) {
                let next = messages.get(index + 1);
                if is_bare && next.is_some_and(|next| next.data.len() == length) {
                    template = topic.head_as_template(number, length, out.buffer());
                } else {
                    topic.head(number, message.key, message.headers, length, out.buffer());
                }
            }
            out.payload(message.data);
        }
    }
}
