//! Command-line options.

use std::net::SocketAddr;
use std::num::{NonZeroU64, NonZeroUsize};

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::wire::WireKind;

/// A protocol-neutral publish/subscribe load generator.
#[derive(Parser)]
#[command(name = "loadgen", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Publish, and check every delivery.
    Run(RunArgs),
    /// Measure the servers' memory per idle, subscribed connection.
    Idle(IdleArgs),
    /// Serve a byte relay for the `raw` wire: the floor under any broker.
    Relay(RelayArgs),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Mode {
    /// Keep a window of messages in flight.
    Throughput,
    /// Keep one message in flight.
    Latency,
    /// Publish from many connections in turn, one message to a write.
    Crowd,
}

#[derive(Args)]
pub struct RunArgs {
    #[arg(long)]
    pub wire: WireKind,
    #[arg(long, default_value = "throughput")]
    pub mode: Mode,
    /// Where the publisher connects.
    #[arg(long = "pub", value_name = "ADDR")]
    pub pub_addr: SocketAddr,
    /// Where subscribers connect, round robin; repeatable [default: --pub].
    #[arg(long = "sub", value_name = "ADDR")]
    pub sub_addrs: Vec<SocketAddr>,
    /// Subscribers; 0 measures publish acknowledgements alone.
    #[arg(long, default_value_t = 1)]
    pub subs: usize,
    /// Publishers of a crowd.
    #[arg(long, default_value = "1000")]
    pub pubs: NonZeroUsize,
    /// Payload bytes, at least 16.
    #[arg(long, default_value_t = 100)]
    pub size: usize,
    /// Messages to publish.
    #[arg(long, default_value = "100000")]
    pub count: NonZeroU64,
    /// Most messages in flight [default: 2 MiB of payload, at most 16384].
    #[arg(long)]
    pub window: Option<NonZeroU64>,
    /// Most messages in one write [default: 64 KiB of payload].
    #[arg(long)]
    pub batch: Option<NonZeroU64>,
    #[arg(long, default_value = "bench")]
    pub topic: String,
    /// Topics to publish on in turn, each subscribed to by every subscriber.
    #[arg(long, default_value = "1")]
    pub topics: NonZeroU64,
    /// Server processes whose CPU time and peak RSS are summed.
    #[arg(long, value_delimiter = ',')]
    pub pids: Vec<u32>,
}

#[derive(Args)]
pub struct IdleArgs {
    #[arg(long)]
    pub wire: WireKind,
    /// Where the connections go.
    #[arg(long = "sub", value_name = "ADDR")]
    pub sub_addr: SocketAddr,
    /// Connections, each subscribed to a topic of its own.
    #[arg(long, default_value_t = 5000)]
    pub subs: usize,
    /// Seconds to wait before each reading.
    #[arg(long, default_value_t = 2)]
    pub settle: u64,
    /// Server processes whose RSS is summed.
    #[arg(long, value_delimiter = ',', required = true)]
    pub pids: Vec<u32>,
}

#[derive(Args)]
pub struct RelayArgs {
    #[arg(long, value_name = "ADDR")]
    pub listen: SocketAddr,
    /// A downstream relay that also gets the published bytes; repeatable.
    #[arg(long = "peer", value_name = "ADDR")]
    pub peers: Vec<SocketAddr>,
    /// Poll the publisher instead of sleeping: trades a busy core for latency.
    #[arg(long)]
    pub spin: bool,
}
