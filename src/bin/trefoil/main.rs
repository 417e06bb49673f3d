//! The `trefoil` command. Each subcommand has a module of its own.

mod admin;
mod backup;
mod bench;
mod cert;
mod clients;
mod cluster;
mod demo;
mod groups;
mod import;
mod invocation;
mod kv;
mod output;
mod progress;
mod relay;
mod remote;
mod sample_traffic;
mod times;
mod topics;
mod user;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;
use trefoil::server;

const EXAMPLES: &str = "\
Examples:
  trefoil demo           start a network on this machine, with sample traffic to see in a browser
  trefoil demo --once    show messages crossing it, and exit
  trefoil cluster        show the network of the broker at 127.0.0.1:7000
  trefoil topics list    list its topics
  trefoil bench          measure that broker; add --sub HOST:PORT to cross to another

The servers are commands of their own: see `broker --help` and `directory --help`.
TREFOIL_BROKER, TREFOIL_TLS_CA and TREFOIL_USER stand for -b, --tls-ca and --user.
TREFOIL_LOG sets the log level: error, warn, info or debug.";

/// The tool for Trefoil, a publish/subscribe network.
#[derive(Parser)]
#[command(name = "trefoil", version, propagate_version = true, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a directory and three brokers on free ports, and show messages crossing them
    Demo(demo::Options),
    /// Show and check the brokers, links and storage; found or recover storage, or remove a broker
    Cluster(cluster::Options),
    /// List, create, describe, read, write, alter, trim and delete stored topics
    Topics(topics::Options),
    /// Get, put, delete and watch the keys of a compacted topic
    Kv(kv::Options),
    /// List, create, describe, read, reset and delete consumer groups, and show their lag
    Groups(groups::Options),
    /// List the network's clients with how far behind they are, or end one's connection
    Clients(clients::Options),
    /// Write all that is stored to a file, while the network runs
    Backup(backup::Options),
    /// Fill an empty network from a backup
    Restore(backup::Options),
    /// Add, change, remove and list users: of a running network, or in a users file
    User(user::Options),
    /// Take over users and rights from Mosquitto, or those and the queues from RabbitMQ
    Import(import::Options),
    /// Carry topics between two separate networks, one way or both
    Relay(relay::Options),
    /// Measure the rate or latency of a network, and check every delivery
    Bench(bench::Options),
    /// Make a certificate authority, certificates for brokers and clients, and a cluster secret
    Cert(cert::Options),
    // `cargo run` builds this binary alone, and the demo's user still needs consoles to join with.
    /// Run the publisher console, as the `publisher` command does
    Publisher(trefoil_publisher::Options),
    /// Run the subscriber console, as the `subscriber` command does
    Subscriber(trefoil_subscriber::Options),
}

fn main() -> ExitCode {
    match server::arguments::<Arguments>().command {
        Command::Demo(options) => {
            server::start_logging(Level::WARN);
            server::exit("trefoil", demo::run(&options))
        }
        Command::Cluster(options) => cluster::run(&options),
        Command::Topics(options) => topics::run(&options),
        Command::Kv(options) => kv::run(&options),
        Command::Groups(options) => groups::run(&options),
        Command::Clients(options) => clients::run(&options),
        Command::Backup(options) => backup::back_up(&options),
        Command::Restore(options) => backup::restore(&options),
        Command::Import(options) => import::run(&options),
        Command::User(options) => user::run(&options),
        Command::Relay(options) => relay::run(&options),
        Command::Bench(options) => bench::run(&options),
        Command::Cert(options) => server::exit("trefoil", cert::run(&options)),
        Command::Publisher(options) => trefoil_publisher::run(&options),
        Command::Subscriber(options) => trefoil_subscriber::run(&options),
    }
}
