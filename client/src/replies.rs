//! The requests that await their replies.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, oneshot};
use trefoil_proto::reply;
use uuid::Uuid;

use crate::Message;

pub(crate) const CORRELATION_ID: &str = "correlation-id";
/// No user has a longer name, and a broker without users takes any.
const MAX_USER_BYTES: usize = 64;

/// The requests of one client that await their replies.
pub(crate) struct Replies {
    /// The id to which replies are published.
    pub topic: String,
    pub subscribed: OnceCell<()>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    last_number: u64,
    by_number: HashMap<u64, oneshot::Sender<Message>>,
    ended: bool,
}

/// A place among the waiting, given up when dropped.
pub(crate) struct ReplySlot<'a> {
    replies: &'a Replies,
    pub number: u64,
}

impl Drop for ReplySlot<'_> {
    fn drop(&mut self) {
        self.replies.waiting.lock().by_number.remove(&self.number);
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
        if let Some(requester) =
            number.and_then(|number| self.waiting.lock().by_number.remove(&number))
        {
            let _ = requester.send(reply);
        }
    }

    pub fn are_awaited(&self) -> bool {
        !self.waiting.lock().by_number.is_empty()
    }

    /// Fails every request, now and later.
    pub fn end(&self) {
        let mut waiting = self.waiting.lock();
        waiting.ended = true;
        waiting.by_number.clear();
    }

    pub fn expect(&self) -> (ReplySlot<'_>, oneshot::Receiver<Message>) {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        waiting.last_number += 1;
        let number = waiting.last_number;
        if !waiting.ended {
            waiting.by_number.insert(number, sender);
        }
        let replies = self;
        (ReplySlot { replies, number }, receiver)
    }
}
