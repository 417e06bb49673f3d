//! Request and reply, built on two headers and a private topic.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OnceCell, oneshot};
use trefoil_proto::reply;
use uuid::Uuid;

use crate::{Client, Error, Message, Publish, Result, Subscription};

const REPLY_TO: &str = "reply-to";
const CORRELATION_ID: &str = "correlation-id";
/// No user has a longer name, and a broker without users takes any.
const MAX_USER_BYTES: usize = 64;

/// The requests of one client that await their replies.
pub(crate) struct Replies {
    /// The id to which replies are published.
    pub topic: String,
    subscribed: OnceCell<()>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    last_number: u64,
    by_number: HashMap<u64, oneshot::Sender<Message>>,
    ended: bool,
}

/// A place among the waiting, given up when dropped.
struct Ticket<'a> {
    replies: &'a Replies,
    number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.replies.lock().by_number.remove(&self.number);
    }
}

impl Replies {
    /// With the `user` in the id, no other can take it while this client is between brokers.
    pub fn new(user: &str) -> Self {
        let prefix = match user.len() {
            1..=MAX_USER_BYTES => reply::prefix_of(user),
            _ => reply::PREFIX.to_owned(),
        };
        Self {
            topic: format!("{prefix}{}", Uuid::new_v4().simple()),
            subscribed: OnceCell::new(),
            waiting: Mutex::default(),
        }
    }

    /// Hands a reply to its requester. A late or second one is dropped.
    pub fn deliver(&self, reply: Message) {
        let number = reply.header(CORRELATION_ID);
        let number = number.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        if let Some(requester) = number.and_then(|number| self.lock().by_number.remove(&number)) {
            let _ = requester.send(reply);
        }
    }

    pub fn are_awaited(&self) -> bool {
        !self.lock().by_number.is_empty()
    }

    /// Fails every request, now and later.
    pub fn end(&self) {
        let mut waiting = self.lock();
        waiting.ended = true;
        waiting.by_number.clear();
    }

    fn expect(&self) -> (Ticket<'_>, oneshot::Receiver<Message>) {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.lock();
        waiting.last_number += 1;
        let number = waiting.last_number;
        if !waiting.ended {
            waiting.by_number.insert(number, sender);
        }
        let replies = self;
        (Ticket { replies, number }, receiver)
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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
