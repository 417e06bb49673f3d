//! A broker's settings.

use std::time::Duration;

use trefoil_core::NodeLimits;

use crate::access::Access;

/// The highest value of [`Config::max_message_bytes`].
pub const LARGEST_MESSAGE_BYTES: usize = 64 << 20;

/// How a broker behaves. Start from the default and change fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// Only brokers of the same network link.
    pub network: String,
    /// Skip messages for any subscriber that falls behind, rather than make publishers wait.
    pub lossy: bool,
    /// The largest payload of a message.
    pub max_message_bytes: usize,
    /// How much may wait to be written to one connection.
    pub outbound_bytes: usize,
    /// How much may wait to be written to all connections together.
    pub total_outbound_bytes: usize,
    /// How much unfinished or parked input all connections together may hold.
    pub total_inbound_bytes: usize,
    /// What the caps of the memory topics held here may add up to.
    pub total_memory_topic_bytes: usize,
    /// What MQTT's retained messages may take together, at the broker that is their home.
    pub total_retained_bytes: usize,
    /// How many connections this broker holds at once.
    pub max_connections: usize,
    /// How many topics the network may have before this broker refuses to add more.
    pub max_topics: usize,
    /// How many topics one connection may own or declare.
    pub max_topics_per_client: usize,
    /// How many subscriptions this broker holds.
    pub max_subscriptions: usize,
    /// How many subscriptions one connection may have.
    pub max_subscriptions_per_client: usize,
    /// How long a new connection has to introduce itself.
    pub handshake_timeout: Duration,
    /// How long a login to the web console holds.
    pub console_login_time: Duration,
    /// The origins of other web pages that may use the REST API, such as `https://example.com`.
    /// `*` stands for any.
    pub allowed_origins: Vec<String>,
    /// With these, every client outside this process has to log in.
    #[cfg(feature = "network")]
    pub users: Option<crate::access::Users>,
}

impl Default for Config {
    fn default() -> Self {
        let core = NodeLimits::default();
        Self {
            network: core.network,
            lossy: core.lossy,
            max_message_bytes: 16 << 20,
            outbound_bytes: core.outbound_bytes,
            total_outbound_bytes: core.total_outbound_bytes,
            total_inbound_bytes: 1 << 30,
            total_memory_topic_bytes: 1 << 30,
            total_retained_bytes: 1 << 30,
            max_connections: 65_536,
            max_topics: core.max_topics,
            max_topics_per_client: core.max_topics_per_client,
            max_subscriptions: core.max_subscriptions,
            max_subscriptions_per_client: core.max_subscriptions_per_client,
            handshake_timeout: Duration::from_secs(5),
            console_login_time: Duration::from_secs(12 * 60 * 60),
            allowed_origins: Vec::new(),
            #[cfg(feature = "network")]
            users: None,
        }
    }
}

impl Config {
    pub(crate) fn access(&self) -> Access {
        #[cfg(feature = "network")]
        if let Some(users) = &self.users {
            return users.access();
        }
        Access::new(None)
    }

    pub(crate) fn limits(&self) -> NodeLimits {
        NodeLimits {
            network: self.network.clone(),
            lossy: self.lossy,
            outbound_bytes: self.outbound_bytes,
            total_outbound_bytes: self.total_outbound_bytes,
            max_topics: self.max_topics,
            max_topics_per_client: self.max_topics_per_client,
            max_subscriptions: self.max_subscriptions,
            max_subscriptions_per_client: self.max_subscriptions_per_client,
        }
    }
}
