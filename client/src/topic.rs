//! Topics, and the ways in which commands name them.

use std::time::Duration;

use bytes::Bytes;
use trefoil_proto::bus::{self, CommandType};

use crate::{DurableSettings, MemoryLimits};

/// A topic as the broker describes it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topic {
    /// Unique in the network. For a subscription by pattern, the pattern.
    pub id: String,
    /// Not unique. An open topic's name is its id.
    pub name: String,
    /// The owner's name; empty for an open topic.
    pub publisher: String,
    /// How many subscribe in the whole network.
    pub subscribers: u32,
    /// Set for a memory topic.
    pub memory: Option<MemoryLimits>,
    /// Set for a durable topic.
    pub durable: Option<DurableSettings>,
    /// The ids and patterns whose messages it keeps.
    pub capture: Vec<String>,
    /// Tells the owner from a stranger who uses the same id later.
    pub(crate) owner: u64,
}

impl Topic {
    pub(crate) fn from_wire(topic: bus::Topic) -> Self {
        Self {
            name: if topic.name.is_empty() {
                topic.id.clone()
            } else {
                topic.name
            },
            id: topic.id,
            publisher: topic.publisher,
            subscribers: topic.subscribers,
            owner: topic.owner,
            memory: topic.memory.map(MemoryLimits::from_wire),
            capture: topic
                .durable
                .iter()
                .flat_map(|it| it.capture.clone())
                .collect(),
            durable: topic.durable.map(DurableSettings::from),
        }
    }

    pub(crate) fn is_open_and_live(&self) -> bool {
        let is_stored = self.memory.is_some() || self.durable.is_some();
        self.owner == 0 && self.publisher.is_empty() && !is_stored
    }
}

/// Which topics a command is about. Plain text converts to [`Select::Id`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Select {
    /// The topic with this id. In a subscription it may be a pattern, with `+` for any one level
    /// or a last `#` for all below.
    Id(String),
    /// Every topic with this name.
    Name(String),
}

impl Select {
    /// Selects by id.
    pub fn id(id: impl Into<String>) -> Self {
        Self::Id(id.into())
    }

    /// Selects by name.
    pub fn name(name: impl Into<String>) -> Self {
        Self::Name(name.into())
    }

    pub(crate) fn matches(&self, topic: &Topic) -> bool {
        match self {
            Self::Id(id) => *id == topic.id,
            Self::Name(name) => *name == topic.name,
        }
    }

    pub(crate) fn to_wire(&self) -> bus::Topic {
        let mut topic = bus::Topic::default();
        match self {
            Self::Id(id) => topic.id.clone_from(id),
            Self::Name(name) => topic.name.clone_from(name),
        }
        topic
    }
}

impl From<&str> for Select {
    fn from(id: &str) -> Self {
        Self::id(id)
    }
}

impl From<&String> for Select {
    fn from(id: &String) -> Self {
        Self::id(id)
    }
}

impl From<String> for Select {
    fn from(id: String) -> Self {
        Self::Id(id)
    }
}

impl From<&Topic> for Select {
    fn from(topic: &Topic) -> Self {
        Self::id(&topic.id)
    }
}

/// A selection with options. Plain text and a [`Select`] convert to one without any.
///
/// ```no_run
/// # use trefoil_client::{Client, Subscription};
/// # async fn run(client: Client) -> trefoil_client::Result<()> {
/// client.subscribe(Subscription::new("jobs/#").group("workers")).await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Subscription {
    pub(crate) select: Select,
    pub(crate) wait: bool,
    pub(crate) lossy: bool,
    pub(crate) from_oldest: bool,
    skips_durable: bool,
    pub(crate) retained: bool,
    pub(crate) key_filter: Option<Bytes>,
    pub(crate) group: String,
}

impl Subscription {
    /// Takes every message of the selected topics.
    pub fn new(select: impl Into<Select>) -> Self {
        Self {
            select: select.into(),
            wait: false,
            lossy: false,
            from_oldest: false,
            skips_durable: false,
            retained: false,
            key_filter: None,
            group: String::new(),
        }
    }

    /// Needs no topic to exist, and outlives it, as a pattern does.
    pub fn wait(mut self) -> Self {
        self.wait = true;
        self
    }

    /// Skips messages, with a notice, rather than ever make a publisher wait.
    pub fn lossy(mut self) -> Self {
        self.lossy = true;
        self
    }

    /// Gets nothing of durable topics. It is for the relay, which reads their logs.
    #[doc(hidden)]
    pub fn skip_durable(mut self) -> Self {
        self.skips_durable = true;
        self
    }

    /// Reads a memory topic from the oldest message kept, rather than from the next one published.
    pub fn from_oldest(mut self) -> Self {
        self.from_oldest = true;
        self
    }

    /// Begins with the [retained](crate::Publish::retain) messages that match, and does so again
    /// after each reconnection. It implies [`Self::wait`].
    pub fn retained(mut self) -> Self {
        self.retained = true;
        self.wait()
    }

    /// Takes only messages with exactly this key.
    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.key_filter = Some(Bytes::copy_from_slice(key.as_ref()));
        self
    }

    /// Shares the work: each message goes to one member of this group in the network.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = group.into();
        self
    }

    pub(crate) fn command(&self, kind: CommandType, owner: u64) -> bus::Command {
        let topic = bus::Topic {
            owner,
            ..self.select.to_wire()
        };
        bus::Command {
            wait: self.wait,
            lossy: self.lossy,
            from_oldest: self.from_oldest,
            skips_durable: self.skips_durable,
            retained: self.retained,
            key_filter: self.key_filter.clone(),
            group: self.group.clone(),
            ..command(kind, Some(topic))
        }
    }
}

impl<T: Into<Select>> From<T> for Subscription {
    fn from(select: T) -> Self {
        Self::new(select)
    }
}

/// A topic to publish on, with options, for [`Client::add_topic`](crate::Client::add_topic).
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct NewTopic {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) owned: bool,
    pub(crate) watch: bool,
    pub(crate) memory: Option<MemoryLimits>,
}

impl NewTopic {
    /// A topic that this client alone writes, and that ends with it. An empty `id` becomes a UUID.
    pub fn owned(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            owned: true,
            watch: false,
            memory: None,
        }
    }

    /// A topic that anyone may declare and write. Its id is its name.
    pub fn open(name: impl Into<String>) -> Self {
        Self {
            owned: false,
            ..Self::owned("", name)
        }
    }

    /// An open topic that keeps its messages in memory, so that each subscriber reads at its own
    /// pace. If it is missing it is made at this client's broker, with these [`MemoryLimits`].
    pub fn memory(name: impl Into<String>, retention: Duration, max_bytes: u64) -> Self {
        Self {
            memory: Some(MemoryLimits {
                retention,
                max_bytes,
            }),
            ..Self::open(name)
        }
    }

    /// Asks for [`Event::Subscribers`](crate::Event::Subscribers) whenever the count changes.
    pub fn watch_subscribers(mut self) -> Self {
        self.watch = true;
        self
    }

    pub(crate) fn command(&self) -> bus::Command {
        let kind = if self.owned {
            CommandType::CreateTopics
        } else {
            CommandType::PubTopics
        };
        let topic = bus::Topic {
            id: self.id.clone(),
            name: self.name.clone(),
            ..Default::default()
        };
        bus::Command {
            watch_subscribers: self.watch,
            memory: self.memory.map(MemoryLimits::to_wire),
            ..command(kind, Some(topic))
        }
    }
}

/// A command about one topic, or none.
pub(crate) fn command(kind: CommandType, topic: Option<bus::Topic>) -> bus::Command {
    bus::Command {
        cmd: kind.into(),
        topics: topic.map(|topic| bus::Topics {
            topics: vec![topic],
            more: false,
        }),
        ..Default::default()
    }
}
