//! Publishing, with and without acknowledgement.

use bytes::Bytes;
use trefoil_proto::{bus, data};

use crate::outbox::CallKind;
use crate::{Client, Result};

/// A message to publish, with options.
///
/// ```no_run
/// # use trefoil_client::{Client, Publish};
/// # async fn run(client: Client) -> trefoil_client::Result<()> {
/// let reading = Publish::new("oven/heat", "231.5").key("oven-2").header("unit", "celsius");
/// client.send(&reading).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Publish<'a> {
    plain: data::Publish<'a>,
    /// An encoded `Headers` message.
    headers: Vec<u8>,
}

impl<'a> Publish<'a> {
    /// `data` for the topic with this id.
    #[inline]
    pub fn new(topic: &'a str, data: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            plain: plain(topic, data.as_ref()),
            headers: Vec::new(),
        }
    }

    /// Sets the key, by which subscribers may filter.
    #[inline]
    pub fn key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.plain.key = key.as_ref();
        self
    }

    /// Adds a header. They keep their order, and a name may repeat.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        put_header(name, value.as_ref(), &mut self.headers);
        self
    }

    /// Writes to an open id without declaring it, and so without making a topic.
    pub fn undeclared(mut self) -> Self {
        self.plain.undeclared = true;
        self
    }

    /// Has the topic keep the message for later subscribers, or, if it is empty, keep none. The
    /// topic need not be declared, and cannot be an owned one.
    pub fn retain(self) -> Self {
        self.header(data::attributes::RETAIN, "")
    }

    /// Has work queues hold it back for so long from when it is stored, up to ten years.
    pub fn delay(self, time: std::time::Duration) -> Self {
        self.header(data::attributes::DELAY, data::attributes::delay_text(time))
    }

    /// Has the broker refuse the message if no subscription takes it.
    pub fn require_subscriber(mut self) -> Self {
        self.plain.require_subscriber = true;
        self
    }

    #[inline]
    fn to_wire(&self, request: u64) -> data::Publish<'_> {
        data::Publish {
            request,
            headers: &self.headers,
            ..self.plain
        }
    }
}

/// Adds to an encoded `Headers` message.
pub(crate) fn put_header(name: &str, value: &[u8], headers: &mut Vec<u8>) {
    let header = bus::Header {
        name: name.to_owned(),
        value: Bytes::copy_from_slice(value),
    };
    // Protobuf joins encoded messages by appending them.
    let one = bus::Headers { all: vec![header] };
    headers.extend(prost::Message::encode_to_vec(&one));
}

#[inline]
fn plain<'a>(topic: &'a str, data: &'a [u8]) -> data::Publish<'a> {
    data::Publish {
        topic: topic.as_bytes(),
        data,
        ..Default::default()
    }
}

impl Client {
    /// Publishes on a topic that this client owns or has declared, without acknowledgement.
    ///
    /// The message joins a buffer that goes out as soon as the connection can take it, so a loop
    /// of these batches by itself. It waits only while that buffer is full; cancelled, it sends
    /// nothing. A refusal arrives as [`Event::PublishRefused`](crate::Event::PublishRefused).
    ///
    /// ```no_run
    /// # async fn run(client: trefoil_client::Client) -> trefoil_client::Result<()> {
    /// client.declare("ticks").await?;
    /// for tick in 0..1_000_000u32 {
    ///     client.publish("ticks", tick.to_be_bytes()).await?;
    /// }
    /// client.flush().await
    /// # }
    /// ```
    #[inline]
    pub async fn publish(&self, topic: &str, data: impl AsRef<[u8]>) -> Result<()> {
        let message = plain(topic, data.as_ref());
        self.handle.outbox.publish(message).await
    }

    /// Publishes, and waits until the broker has accepted the message.
    pub async fn publish_acked(&self, topic: &str, data: impl AsRef<[u8]>) -> Result<()> {
        self.send_acked(&Publish::new(topic, &data)).await
    }

    /// As [`Client::publish`], with options.
    #[inline]
    pub async fn send(&self, message: &Publish<'_>) -> Result<()> {
        self.handle.outbox.publish(message.to_wire(0)).await
    }

    /// As [`Client::publish_acked`], with options.
    pub async fn send_acked(&self, message: &Publish<'_>) -> Result<()> {
        let answer = self
            .handle
            .outbox
            .call(CallKind::Publish, |id, terms, out| {
                let message = message.to_wire(id);
                terms.check_publish(&message)?;
                message.put(out);
                Ok(())
            });
        answer.await.map(drop)
    }
}
