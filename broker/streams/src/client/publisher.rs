//! A client that gathers messages into batches, and waits for the answer to each.

use std::future::poll_fn;
use std::task::Poll;

use trefoil_core::model::{
    Batch, Message, NoticeKind, Refusal, Reply, TopicId, Via, Wishes, check_sizes,
};
use trefoil_log::RecordsBuilder;

use super::{Client, Event};

/// It belongs to the task that made it.
pub struct Publisher {
    pub client: Client,
    /// Whether a flush also waits for other brokers and every durable subscriber to have the messages.
    pub awaits_peers: bool,
    /// Whether a message that was added asks to be retained.
    pub retains: bool,
    /// Whether a message that nobody takes is refused.
    pub requires_subscriber: bool,
    /// Which of a topic's queues the messages reach that are added from now on.
    pub via: Via,
    records: RecordsBuilder,
    /// Each with its count of consecutive messages.
    topics: Vec<((TopicId, Via), usize)>,
    /// The positions of the messages of the last flush that nobody took.
    pub unrouted: Vec<usize>,
    /// The topics that the client owned, and has lost to another.
    pub lost: Vec<TopicId>,
}

/// Completes when the client has events.
pub async fn next_load(client: &mut Client) -> Result<(), Refusal> {
    poll_fn(|_| match client.take_load() {
        Ok(false) => Poll::Pending,
        taken => Poll::Ready(taken.map(drop)),
    })
    .await
}

impl Publisher {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            awaits_peers: false,
            retains: false,
            requires_subscriber: false,
            via: Via::Any,
            records: RecordsBuilder::default(),
            topics: Vec::new(),
            unrouted: Vec::new(),
            lost: Vec::new(),
        }
    }

    pub fn add(&mut self, topic: TopicId, message: &Message) -> Result<(), Refusal> {
        check_sizes(message, self.client.hub.config.max_message_bytes)?;
        self.add_again(topic, message);
        Ok(())
    }

    /// For a message that a broker has taken before, and so must not refuse for its size.
    pub fn add_again(&mut self, topic: TopicId, message: &Message) {
        self.records.push(message);
        let topic = (topic, self.via);
        match self.topics.last_mut() {
            Some((last, count)) if *last == topic => *count += 1,
            _ => self.topics.push((topic, 1)),
        }
    }

    /// Publishes what was added, and waits until what is for storage is stored. It gives a
    /// refusal for each message that failed, or one for all that remain if the client is closed.
    pub async fn flush(&mut self) -> Vec<Refusal> {
        let mut refusals = Vec::new();
        self.unrouted.clear();
        if self.topics.is_empty() {
            return refusals;
        }
        let records = std::mem::take(&mut self.records).finish();
        let topics = std::mem::take(&mut self.topics);
        let ids = (topics.iter()).flat_map(|(id, count)| std::iter::repeat_n(id, *count));
        let all: Vec<_> = ids.zip(records.iter()).collect();
        let wishes = Wishes {
            undeclared: true,
            require_subscriber: self.requires_subscriber,
            via: Via::Any,
            promises_storage: self.awaits_peers,
        };
        let (mut done, mut unanswered) = (0, 0_usize);
        let flushing = poll_fn(|_| {
            loop {
                while self.client.take_load()? {
                    unanswered = unanswered.saturating_sub(self.take_events(&mut refusals));
                }
                let Some(rest @ [_, ..]) = all.get(done..) else {
                    return match unanswered {
                        0 => Poll::Ready(Ok(())),
                        _ => Poll::Pending,
                    };
                };
                let mut batch = Batch::new(records.bytes());
                batch.awaits_peers = self.awaits_peers;
                batch.retains = self.retains;
                for (index, ((id, via), message)) in
                    rest.iter().take(Batch::MAX_MESSAGES).enumerate()
                {
                    batch.push(
                        id.as_bytes(),
                        Wishes {
                            via: *via,
                            ..wishes
                        },
                        *message,
                    );
                    batch.asking.push((index, (done + index + 1) as u64));
                }
                let published = self.client.publish(&batch, true);
                for (range, refusal) in published.refused {
                    if matches!(refusal, Refusal::NoSubscribers(_)) {
                        self.unrouted.extend(done + range.start..done + range.end);
                    }
                    refusals.extend(std::iter::repeat_n(refusal, range.len()));
                }
                unanswered += published.deferred.into_iter().flatten().count();
                done += published.count;
                if published.count == 0 {
                    return Poll::Pending;
                }
            }
        });
        let closed: Result<(), Refusal> = flushing.await;
        self.retains = false;
        refusals.extend(closed.err());
        refusals
    }

    /// Empties the client's load, and says how many messages were answered in it.
    pub fn take_events(&mut self, refusals: &mut Vec<Refusal>) -> usize {
        let mut answered = 0;
        while let Some(event) = self.client.next_event() {
            match event {
                Event::Reply(_, reply) => match *reply {
                    Reply::Stored { requests, .. } | Reply::Confirmed(requests) => {
                        answered += requests.len();
                    }
                    Reply::Refused(refusal) => {
                        answered += 1;
                        refusals.push(refusal);
                    }
                    _ => {}
                },
                Event::Notice(notice) if matches!(notice.kind, NoticeKind::Ended(_)) => {
                    self.lost.push(notice.topic.id);
                }
                _ => {}
            }
        }
        answered
    }
}
