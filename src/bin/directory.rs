//! The `directory` command.

use std::net::IpAddr;
use std::process::ExitCode;

use clap::Parser;
use tracing::{Level, info};
use trefoil::server;
use trefoil_directory::{Config, Directory};

const EXAMPLES: &str = "\
Examples:
  directory 9000                      start a directory
  broker 7000 -d 127.0.0.1:9000       register a broker, and link it to the others
  subscriber bob -d 127.0.0.1:9000    join at the least loaded broker

TREFOIL_LOG sets the log level: error, warn, info or debug.";

/// Tells Trefoil's brokers and clients where the brokers are.
///
/// It stores nothing, and the network runs on without it.
#[derive(Parser)]
#[command(name = "directory", version, after_help = EXAMPLES)]
struct Arguments {
    /// The port for brokers and clients alike
    port: u16,
    /// The IP address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The network that clients are sent to when brokers of several are registered
    #[arg(long, value_name = "NAME", default_value = "default")]
    network: String,
    #[command(flatten)]
    security: server::SecurityFlags,
}

fn main() -> ExitCode {
    let arguments: Arguments = server::settings();
    server::start_logging(Level::INFO);
    server::raise_descriptor_limit();
    server::exit("directory", run(arguments))
}

#[tokio::main(flavor = "current_thread")]
async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let stop = server::stop_signal()?;
    let mut config = Config::new(arguments.port);
    config.bind = arguments.bind;
    config.network = arguments.network;
    config.tls = arguments.security.tls()?;
    config.cluster_secret = arguments.security.cluster_secret()?;
    config.allow_from = arguments.security.allow_from;
    let reloading = server::at_hangups(config.tls.clone(), async || {})?;
    let directory = Directory::start(config).await?;
    tokio::select! {
        () = stop => {}
        never = reloading => match never {},
    }
    directory.stop().await;
    info!("stopped");
    Ok(())
}
