//! Request and reply, built on two headers and a private topic.

use std::time::Duration;

use crate::replies::CORRELATION_ID;
use crate::{Client, Error, Message, Publish, Result, Subscription};

const REPLY_TO: &str = "reply-to";

impl Client {
    /// Publishes a request on an open id, which need not be declared, and returns the first reply.
    ///
    /// If nobody listens it fails at once, with
    /// [`ErrorCode::NoSubscribers`](crate::ErrorCode::NoSubscribers).
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use trefoil_client::{Client, Event, Subscription};
    /// # async fn run() -> trefoil_client::Result<()> {
    /// let (server, mut requests) = Client::connect("127.0.0.1:7000", "server").await?;
    /// server.subscribe(Subscription::new("upper").wait()).await?;
    /// tokio::spawn(async move {
    ///     while let Some(event) = requests.next().await {
    ///         if let Event::Message(request) = event {
    ///             server.reply(&request, request.data().to_ascii_uppercase()).await?;
    ///         }
    ///     }
    ///     server.close().await
    /// });
    ///
    /// let (client, _) = Client::connect("127.0.0.1:7001", "client").await?;
    /// let reply = client.request("upper", "hello", Duration::from_secs(2)).await?;
    /// assert_eq!(reply.data(), b"HELLO");
    /// # Ok(()) }
    /// ```
    pub async fn request(
        &self,
        topic: &str,
        data: impl AsRef<[u8]>,
        timeout: Duration,
    ) -> Result<Message> {
        self.send_request(Publish::new(topic, &data), timeout).await
    }

    /// As [`Client::request`], with a key or headers.
    pub async fn send_request(&self, request: Publish<'_>, timeout: Duration) -> Result<Message> {
        let replies = &self.handle.replies;
        let exchange = async {
            let subscribe = || async {
                let subscription = Subscription::new(&replies.topic).wait();
                self.subscribe(subscription).await.map(drop)
            };
            replies.subscribed.get_or_try_init(subscribe).await?;
            let (ticket, reply) = replies.expect();
            let request = request
                .header(REPLY_TO, &replies.topic)
                .header(CORRELATION_ID, ticket.number.to_string())
                .undeclared()
                .require_subscriber();
            self.send_acked(&request).await?;
            reply.await.map_err(|_| self.handle.outbox.end_reason())
        };
        let outcome = tokio::time::timeout(timeout, exchange).await;
        outcome.unwrap_or(Err(Error::TimedOut))
    }

    /// Answers a message that came from [`Client::request`], without acknowledgement.
    pub async fn reply(&self, request: &Message, data: impl AsRef<[u8]>) -> Result<()> {
        let topic = request.header(REPLY_TO);
        let topic = topic.and_then(|topic| str::from_utf8(topic).ok());
        let mut reply = Publish::new(topic.ok_or(Error::NotARequest)?, &data).undeclared();
        if let Some(correlation_id) = request.header(CORRELATION_ID) {
            reply = reply.header(CORRELATION_ID, correlation_id);
        }
        self.send(&reply).await
    }
}
