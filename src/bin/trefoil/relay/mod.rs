//! `trefoil relay`: carries topics between two separate networks.
//! `docs/reference/relay.md` describes it.

mod access;
mod destination;
mod direction;
mod log;
mod logs;
mod marks;
mod side;
mod tally;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tracing::{Level, info};
use trefoil::server;

use access::SideOptions;
use direction::Leg;
use side::BrokerList;

const HELP: &str = "\
Examples:
  trefoil relay plant:7000 office:7000 'sensors/#'             one way
  trefoil relay plant:7000 office:7000 'chat/#' alarm --both   both ways
  trefoil relay a1:7000,a2:7000 b1:7000 '#'                    from whichever broker is up

It runs until SIGINT or SIGTERM, and then ends with status 0. It logs to standard error.
A refused login or a missing right ends it with status 1.";

const MAX_PATTERN_BYTES: usize = 8192;
/// How long a stopping relay tries to pass on what it has taken.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Options {
    /// The network to read: HOST:PORT of one or more of its brokers, divided by commas
    from: BrokerList,
    /// The network to write to, likewise
    to: BrokerList,
    /// The topic ids or patterns to carry
    #[arg(required = true, value_name = "PATTERN", value_parser = pattern)]
    patterns: Vec<String>,
    /// Carry them in the other direction too
    #[arg(long)]
    both: bool,
    /// Leave a message that has crossed this many relays; use 1 where all networks are joined directly
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u8).range(1..))]
    max_hops: u8,
    /// Of the durable topics that there are, and that no relay has carried there yet, leave out what is stored already
    #[arg(long)]
    from_now: bool,
    /// Print the totals as JSON when it ends: a line for each direction and kind of topic
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    access: SideOptions,
}

pub fn run(options: &Options) -> ExitCode {
    server::start_logging(Level::INFO);
    server::exit("trefoil", server::run(relay(options)))
}

async fn relay(options: &Options) -> Result<()> {
    // Before signals are caught, so that Ctrl-C ends the prompt for a password.
    let [from, to] = options.access.resolve(&options.from, &options.to)?;
    let signal = server::stop_signal()?;
    let (stop, stopping) = watch::channel(false);
    // The two directions share nothing, so neither can hold the other up.
    let carry = async |from, to| Leg::new(from, to, options).run(&stopping).await;
    let back = async {
        match options.both {
            true => carry(&to, &from).await,
            false => Ok(()),
        }
    };
    let giving_up = async {
        signal.await;
        let second = server::stop_signal()?;
        info!("stopping");
        stop.send_replace(true);
        drop(tokio::time::timeout(STOP_TIMEOUT, second).await);
        Ok(())
    };
    tokio::select! {
        outcome = async { tokio::try_join!(carry(&from, &to), back) } => outcome.map(drop),
        outcome = giving_up => outcome,
    }
}

/// Checked here, because the relay may run for long before a broker sees it.
fn pattern(text: &str) -> Result<String, &'static str> {
    if !(1..=MAX_PATTERN_BYTES).contains(&text.len()) || text.contains(char::is_control) {
        Err("a pattern has 1 to 8,192 bytes, and no control character")
    } else if text.rsplit('/').skip(1).any(|level| level == "#") {
        Err("# must be the last level")
    } else if text.starts_with('_') {
        Err("ids that start with _ are each broker's own")
    } else {
        Ok(text.to_owned())
    }
}
