//! A durable topic's settings, as `create` and `alter` take them.

use trefoil::SettingsChange;
use trefoil::server::Size;

use crate::times::Limit;

#[derive(clap::Args)]
pub struct SettingsOptions {
    /// How many partitions it has, which can only grow [at first: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    partitions: Option<u32>,
    /// How long a message is kept, or `none` for ever [at first: 30d, or if compacted none]
    #[arg(long, value_name = "TIME")]
    retention: Option<Limit>,
    /// How much each partition keeps, such as 10GiB, or `none` [at first: none]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    retention_bytes: Option<u64>,
    /// Keep only each key's last message for sure, which `trefoil kv` needs
    #[arg(long)]
    compact: bool,
    /// Keep every message
    #[arg(long, conflicts_with = "compact")]
    no_compact: bool,
    /// Keep the messages of this topic or pattern; repeat it for more
    #[arg(long, value_name = "PATTERN")]
    capture: Vec<String>,
    /// Keep no other topic's messages
    #[arg(long, conflicts_with = "capture")]
    no_capture: bool,
}

impl SettingsOptions {
    pub fn capture(&self) -> Option<&[String]> {
        (self.no_capture || !self.capture.is_empty()).then_some(&self.capture)
    }

    pub fn change(&self) -> SettingsChange {
        let mut change = SettingsChange::default();
        change.partitions = self.partitions;
        change.retention = self.retention.map(|limit| limit.0);
        change.retention_bytes = self.retention_bytes.map(Some);
        change.compact = (self.compact || self.no_compact).then_some(self.compact);
        change
    }
}

/// 0 is no limit.
fn parse_bytes(text: &str) -> Result<u64, String> {
    match text {
        "none" => Ok(0),
        _ => (text.parse::<Size>().map(|size| size.0 as u64)).map_err(|why| why.to_string()),
    }
}
