//! The settings that the core goes by. The broker's `Config` explains each.

#[derive(Debug, Clone)]
pub struct NodeLimits {
    pub network: String,
    pub lossy: bool,
    pub outbound_bytes: usize,
    pub total_outbound_bytes: usize,
    pub max_topics: usize,
    pub max_topics_per_client: usize,
    pub max_subscriptions: usize,
    pub max_subscriptions_per_client: usize,
}

impl Default for NodeLimits {
    fn default() -> Self {
        Self {
            network: "default".to_owned(),
            lossy: false,
            outbound_bytes: 16 << 20,
            total_outbound_bytes: 1 << 30,
            max_topics: 1_000_000,
            max_topics_per_client: 250_000,
            max_subscriptions: 2_000_000,
            max_subscriptions_per_client: 250_000,
        }
    }
}
