//! The flags for the limits that the broker's errors name.

use std::time::Duration;

use clap::Args;
use trefoil::server::Size;
use trefoil_broker::Config;
use trefoil_proto::durations;

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitOptions {
    /// How many clients this broker serves at once
    #[arg(long, value_name = "N", default_value_t = Config::default().max_connections)]
    max_connections: usize,
    /// How many topics the network may have before this broker refuses to add more
    #[arg(long, value_name = "N", default_value_t = Config::default().max_topics)]
    max_topics: usize,
    /// How many topics one connection may own or declare
    #[arg(long, value_name = "N", default_value_t = Config::default().max_topics_per_client)]
    max_topics_per_client: usize,
    /// How many subscriptions this broker holds
    #[arg(long, value_name = "N", default_value_t = Config::default().max_subscriptions)]
    max_subscriptions: usize,
    /// How many subscriptions one connection may have
    #[arg(long, value_name = "N", default_value_t = Config::default().max_subscriptions_per_client)]
    max_subscriptions_per_client: usize,
    /// How much unserved input all connections together may hold
    #[arg(long, value_name = "SIZE", default_value_t = Size(Config::default().total_inbound_bytes))]
    max_inbound_total: Size,
    /// How much may wait to be written to one connection before its publishers wait
    #[arg(long, value_name = "SIZE", default_value_t = Size(Config::default().outbound_bytes), value_parser = budget)]
    max_outbound: Size,
    /// How much may wait to be written to all connections together
    #[arg(long, value_name = "SIZE", default_value_t = Size(Config::default().total_outbound_bytes), value_parser = budget)]
    max_outbound_total: Size,
    /// What the caps of the memory topics held at this broker may add up to
    #[arg(long, value_name = "SIZE", default_value_t = Size(Config::default().total_memory_topic_bytes))]
    max_memory_topics: Size,
    /// What retained messages may take together
    #[arg(long, value_name = "SIZE", default_value_t = Size(Config::default().total_retained_bytes))]
    max_retained: Size,
    /// How long a new connection has to introduce itself
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = seconds)]
    handshake_timeout: Duration,
    /// How long a login to the web console holds
    #[arg(long, value_name = "TIME", default_value = "12h", value_parser = login_time)]
    console_login_time: Duration,
}

impl LimitOptions {
    pub fn apply(self, config: &mut Config) {
        config.max_connections = self.max_connections;
        config.max_topics = self.max_topics;
        config.total_memory_topic_bytes = self.max_memory_topics.0;
        config.total_retained_bytes = self.max_retained.0;
        config.handshake_timeout = self.handshake_timeout;
        config.console_login_time = self.console_login_time;
        config.max_topics_per_client = self.max_topics_per_client;
        config.max_subscriptions = self.max_subscriptions;
        config.max_subscriptions_per_client = self.max_subscriptions_per_client;
        config.total_inbound_bytes = self.max_inbound_total.0;
        config.outbound_bytes = self.max_outbound.0;
        config.total_outbound_bytes = self.max_outbound_total.0;
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = durations::parse_or_seconds(text.trim());
    time.filter(|time| (0.001..=3600.0).contains(&time.as_secs_f64()))
        .ok_or("a time is a number of seconds, from 0.001 to 3600")
}

fn login_time(text: &str) -> Result<Duration, &'static str> {
    let time = durations::parse_or_seconds(text.trim());
    time.filter(|time| (1..=365 * 86_400).contains(&time.as_secs()))
        .ok_or("a login holds from 1s to 365d")
}

/// A smaller budget is most likely a number without its unit.
fn budget(text: &str) -> Result<Size, String> {
    const LEAST: Size = Size(64 << 10);
    match text.parse()? {
        Size(bytes) if bytes < LEAST.0 => Err(format!("the least is {LEAST}")),
        size => Ok(size),
    }
}
