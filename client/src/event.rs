//! What the broker pushes, and what happens to the connection.

use trefoil_proto::bus::{self, notice::Kind};

use crate::{Error, Message, Topic};

/// One thing that happened, in the order in which it did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// A message on a subscribed topic.
    Message(Message),
    /// News of a topic or a subscription.
    Notice(Notice),
    /// The count in [`Topic::subscribers`] has changed, on a topic that this client watches.
    #[non_exhaustive]
    Subscribers {
        /// The topic, with its new count.
        topic: Topic,
    },
    /// A subscription is in force again. Messages may have been missed in between.
    #[non_exhaustive]
    Resubscribed {
        /// The topic or pattern.
        topic: Topic,
    },
    /// The broker refused a message that was published without acknowledgement.
    #[non_exhaustive]
    PublishRefused {
        /// The broker's refusal.
        reason: Error,
    },
    /// After a reconnection, a topic could not be created or declared again.
    #[non_exhaustive]
    TopicLost {
        /// The topic as it was.
        topic: Topic,
        /// The broker's last refusal.
        reason: Error,
    },
    /// After a reconnection, the broker refused a subscription for good.
    #[non_exhaustive]
    SubscriptionLost {
        /// The topic or pattern.
        topic: Topic,
        /// The broker's refusal.
        reason: Error,
    },
    /// The connection broke. [`Event::ConnectionRestored`] or [`Event::Closed`] follows.
    #[non_exhaustive]
    ConnectionLost {
        /// What broke it.
        reason: Error,
        /// Whether messages published without acknowledgement may not have reached the broker.
        publishes_lost: bool,
    },
    /// The client has a broker again, and whatever topics and subscriptions could be had back.
    #[non_exhaustive]
    ConnectionRestored {
        /// Where the broker is.
        broker: String,
        /// The topics that the client owns or has declared again, sorted by id.
        topics: Vec<Topic>,
    },
    /// The client has given up, for this reason. What it had buffered is not sent. No event follows.
    Closed(Error),
}

/// News of a topic or a subscription, in order with the topic's messages.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub kind: NoticeKind,
    /// To which topic.
    pub topic: Topic,
    /// For [`NoticeKind::Missed`], how many messages; 0 if that cannot be known.
    pub missed: u64,
    /// Whether the subscription has ended.
    pub ends_subscription: bool,
    /// Whether the owner is likely to bring the topic back. If that happens within a minute, the
    /// client subscribes again and reports [`Event::Resubscribed`].
    pub may_return: bool,
}

/// The kinds of [`Notice`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A kind that this release does not know.
    Unknown,
    /// This client unsubscribed.
    Unsubscribed,
    /// The owner deleted the topic.
    TopicDeleted,
    /// The owner crashed or left.
    PublisherGone,
    /// The owner's broker died, stopped or is cut off.
    BrokerLost,
    /// Another topic has won this id.
    IdConflict,
    /// Messages were skipped here.
    Missed,
}

impl Notice {
    /// A notice of the client's own making.
    pub(crate) fn new(kind: NoticeKind, topic: Topic) -> Self {
        Self {
            kind,
            topic,
            missed: 0,
            ends_subscription: kind != NoticeKind::Missed,
            may_return: kind == NoticeKind::BrokerLost,
        }
    }
}

impl Event {
    pub(crate) fn from_notice(mut notice: bus::Notice) -> Self {
        let topic = Topic::from_wire(notice.topic.take().unwrap_or_default());
        let kind = match notice.kind() {
            Kind::Subscribers => return Self::Subscribers { topic },
            Kind::Unknown => NoticeKind::Unknown,
            Kind::Unsubscribed => NoticeKind::Unsubscribed,
            Kind::TopicDeleted => NoticeKind::TopicDeleted,
            Kind::PublisherGone => NoticeKind::PublisherGone,
            Kind::BrokerLost => NoticeKind::BrokerLost,
            Kind::IdConflict => NoticeKind::IdConflict,
            Kind::Missed => NoticeKind::Missed,
        };
        Self::Notice(Notice {
            kind,
            topic,
            missed: notice.missed,
            ends_subscription: notice.ends_subscription,
            may_return: notice.may_return || kind == NoticeKind::BrokerLost,
        })
    }
}
