//! What `trefoil topics`, `kv` and `groups` share: reaching a broker, printing, and ending.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use trefoil::{Address, Client, server};
use trefoil_console::{AccessOptions, escaped};

use crate::output::json_line;

pub const EXIT_STATUS_HELP: &str =
    "The exit status is 0 for success, 1 for a failure and 2 for a wrong command line.";

const BROKER_VARIABLE: &str = "TREFOIL_BROKER";
const LOCAL_BROKER: &str = "127.0.0.1:7000";

/// Not left to clap, which would refuse a bad variable even where the command line overrides it.
pub fn default_broker() -> Result<Address> {
    let text = env::var(BROKER_VARIABLE).unwrap_or_else(|_| LOCAL_BROKER.into());
    text.parse().context(BROKER_VARIABLE)
}

#[derive(clap::Args)]
pub struct Remote {
    /// Any broker of the network, or its directory [env: TREFOIL_BROKER] [default: 127.0.0.1:7000]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    broker: Option<Address>,
    /// Print JSON: one value, or one line for each message
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    access: AccessOptions,
}

impl Remote {
    /// Connects, and runs `command`. That may block, since the connections have another thread.
    pub fn run(&self, command: impl AsyncFnOnce(&Client) -> Result<()>) -> ExitCode {
        let outcome =
            self.block_on(command)
                .or_else(|error| match error.downcast_ref::<io::Error>() {
                    Some(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                    _ => Err(anyhow!(escaped(&format!("{error:#}")))),
                });
        server::exit("trefoil", outcome)
    }

    fn block_on(&self, command: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        let broker = self.broker.clone().map_or_else(default_broker, Ok)?;
        let access = self.access.resolve([&broker])?;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        server::block_on(builder.worker_threads(1), async {
            let options = access.client("trefoil").endpoint(broker);
            let connected = options.connect().await;
            let (client, _) = connected.map_err(|error| anyhow!(access.explain(&error)))?;
            let outcome = command(&client).await;
            // It waits for consumers to leave. The command has reported every failure itself.
            let _ = client.close().await;
            outcome
        })?
    }

    /// Prints one of the two forms of an answer.
    pub fn print(&self, text: String, json: Value) -> Result<()> {
        let text = if self.json { json_line(&json) } else { text };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}
