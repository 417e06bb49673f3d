//! The parts of the space of ids that stand for virtual hosts, queues and the broker's figures.

use super::TopicId;

/// The level behind this names a virtual host, and the rest is an id as it would be in `/`.
pub const HOST_PREFIX: &str = "$vhost/";
/// What the ids of a host's queues start with.
pub const QUEUE_PREFIX: &str = "$queue/";
/// In front of an exchange's id: the topic in which its delayed messages wait.
pub const DELAYED_PREFIX: &str = "$delayed/";

impl TopicId {
    /// The prefix of its virtual host, which for `/` is empty, and the rest.
    pub fn split_host(&self) -> (&str, &str) {
        let rest = self
            .as_str()
            .strip_prefix(HOST_PREFIX)
            .and_then(|it| it.split_once('/'));
        let prefix_bytes = rest.map_or(0, |(host, _)| HOST_PREFIX.len() + host.len() + 1);
        self.as_str().split_at(prefix_bytes)
    }

    pub fn is_queue(&self) -> bool {
        self.split_host().1.starts_with(QUEUE_PREFIX)
    }

    /// The exchange's topic, if this one holds its delayed messages.
    pub fn delayed_for(&self) -> Option<Self> {
        let (host, rest) = self.split_host();
        Self::plain(
            [host, rest.strip_prefix(DELAYED_PREFIX)?]
                .concat()
                .as_bytes(),
        )
        .ok()
    }

    /// Whether only the broker reports on it. A Mosquitto bridge reports its own state.
    pub fn is_brokers_figure(&self) -> bool {
        let name = self.as_str().strip_prefix("$SYS/broker/");
        name.is_some_and(|it| !(it.starts_with("connection/") && it.ends_with("/state")))
    }
}
