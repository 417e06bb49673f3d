//! What a client can ask of the core besides publishing, and the answers.

use bytes::Bytes;

use super::{Group, MemoryLimits, Refusal, TopicId, TopicInfo};

/// A request that is checked whole before it changes anything.
#[derive(Debug, Clone)]
pub enum Command {
    /// Make owned topics.
    Create {
        topics: Vec<NewTopic>,
        watch: bool,
    },
    Delete(Vec<Selection>),
    /// Become a publisher of open topics. With `memory`, missing ones are stored here.
    Declare {
        ids: Vec<TopicId>,
        watch: bool,
        memory: Option<MemoryLimits>,
    },
    Undeclare(Vec<Selection>),
    Subscribe(Vec<Selection>, SubscribeOptions),
    /// The options' filter and group, where given, narrow which subscriptions end. An empty group
    /// means those in none.
    Unsubscribe(Vec<Selection>, SubscribeOptions),
    Describe(Vec<Selection>),
    ListTopics,
    ListSubscriptions,
    ListPublications,
    Metrics,
    /// Answered once every earlier request has taken effect.
    Ping,
}

#[derive(Debug, Clone)]
pub struct NewTopic {
    pub id: TopicId,
    pub name: String,
}

/// Which topics a command means.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Selection {
    /// An id or a pattern. With an `owner`, another's topic counts as missing.
    Id { id: TopicId, owner: Option<u64> },
    /// Every topic of this name.
    Name(String),
}

#[derive(Debug, Clone, Default)]
pub struct SubscribeOptions {
    /// Treat a plain id as a pattern, so that its topic may come and go.
    pub wait: bool,
    /// Skip messages rather than make a publisher wait.
    pub lossy: bool,
    /// Read a stored topic from the oldest message kept.
    pub from_oldest: bool,
    /// It gets nothing of durable topics, whose logs its client reads itself.
    pub skips_durable: bool,
    pub filter: Option<Bytes>,
    pub group: Option<Group>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Done,
    /// In the order of the command's selections.
    Topics(Vec<TopicInfo>),
    /// To be sorted by id, which the adapter does outside the core's lock.
    Listing(Vec<TopicInfo>),
    Metrics(Vec<(&'static str, f64)>),
    /// Published messages are stored, at consecutive offsets. It answers each request that is not 0.
    Stored {
        partition: u32,
        offset: u64,
        requests: Vec<u64>,
    },
    /// All that these published messages have caused is done.
    Confirmed(Vec<u64>),
    Refused(Refusal),
}

impl Reply {
    /// About how much memory this takes on its way to a client.
    pub fn size(&self) -> usize {
        match self {
            Self::Done => 0,
            Self::Topics(topics) | Self::Listing(topics) => {
                topics.iter().map(TopicInfo::size).sum()
            }
            Self::Metrics(metrics) => size_of_val(&metrics[..]),
            Self::Stored { requests, .. } | Self::Confirmed(requests) => 24 * requests.len(),
            Self::Refused(_) => 256,
        }
    }
}
