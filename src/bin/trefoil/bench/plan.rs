//! The options, and the run that they ask for.

use clap::value_parser;
use trefoil::load::{RunSizes, STAMP_BYTES};
use trefoil_console::{AccessOptions, ConsoleAccess};
use trefoil_proto::address::Address;

use crate::remote::default_broker;

const DEFAULT_BYTES: u64 = 1_000_000_000;
const DEFAULT_MESSAGES: u64 = 5_000_000;
const DEFAULT_LATENCY_MESSAGES: u64 = 10_000;

#[derive(clap::Args)]
pub struct Options {
    /// The broker to publish at [env: TREFOIL_BROKER] [default: 127.0.0.1:7000]
    #[arg(value_name = "HOST:PORT")]
    place: Option<Address>,
    /// The same, as the other commands take it
    #[arg(short, long, value_name = "HOST:PORT", conflicts_with = "place")]
    broker: Option<Address>,
    /// A broker to subscribe at; repeat it to spread the subscribers [default: the publisher's]
    #[arg(long = "sub", value_name = "HOST:PORT")]
    subscriber_brokers: Vec<Address>,
    /// Bytes in each message, at least 16
    #[arg(long, value_name = "BYTES", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(STAMP_BYTES as i64..))]
    size: u32,
    /// Messages to publish [default: 1 GB's worth, at most 5,000,000, or 10,000 with --latency]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 48))]
    count: Option<u64>,
    /// Subscribers, each of which gets every message [default: one for each --sub]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    subscribers: Option<u16>,
    /// Topics to publish on in turn
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    topics: u32,
    /// Keep one message in flight, and measure how long each takes to arrive
    #[arg(long)]
    latency: bool,
    /// Print one JSON object rather than text
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    access: AccessOptions,
}

impl Options {
    pub fn broker(&self) -> anyhow::Result<Address> {
        let named = self.broker.as_ref().or(self.place.as_ref());
        named.cloned().map_or_else(default_broker, Ok)
    }

    pub fn access(&self, broker: &Address) -> std::io::Result<ConsoleAccess> {
        let brokers = self.subscriber_brokers.iter().chain([broker]);
        self.access.resolve(brokers)
    }
}

pub struct Plan {
    pub broker: Address,
    subscriber_brokers: Vec<Address>,
    pub subscribers: usize,
    pub topics: Vec<String>,
    pub size: usize,
    pub latency: bool,
    pub pace: RunSizes,
}

impl Plan {
    pub fn new(options: &Options, broker: Address) -> Self {
        // Below one level, so that a user can be given the right to all of them.
        let name = format!("bench/{:08x}", fastrand::u32(..));
        let size = u64::from(options.size);
        let (window, most) = match options.latency {
            true => (Some(1), DEFAULT_LATENCY_MESSAGES),
            false => (None, DEFAULT_MESSAGES),
        };
        let count = (options.count).unwrap_or((DEFAULT_BYTES / size).clamp(1, most));
        let places = options.subscriber_brokers.len().max(1);
        Self {
            broker,
            subscriber_brokers: options.subscriber_brokers.clone(),
            subscribers: options.subscribers.map_or(places, usize::from),
            topics: (0..options.topics).map(|n| format!("{name}-{n}")).collect(),
            size: size as usize,
            latency: options.latency,
            pace: RunSizes::new(size, count, window, None),
        }
    }

    pub fn broker_of(&self, subscriber: usize) -> &Address {
        let mut in_turn = self.subscriber_brokers.iter().cycle();
        in_turn.nth(subscriber).unwrap_or(&self.broker)
    }
}
