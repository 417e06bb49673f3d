//! `trefoil cluster`: the brokers, links, loads and storage as one broker sees them.

mod ask;
mod json;
mod storage;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use trefoil::server;
use trefoil_proto::address::{Address, AddressError};
use trefoil_proto::mesh::BrokerStatus;
use trefoil_proto::mesh::broker_status::State;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    command: Option<storage::Command>,
    /// The broker to ask
    // A place always has a port, so a bare word stays free for a subcommand.
    #[arg(value_name = "HOST:PORT", default_value = "127.0.0.1:7000")]
    broker: String,
    /// Its port, if only a host came before
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Print one JSON object rather than a table
    #[arg(long)]
    json: bool,
}

impl Options {
    fn address(&self) -> Result<Address, AddressError> {
        match self.port {
            Some(port) => Address::new(&self.broker, port),
            None => self.broker.parse(),
        }
    }
}

pub fn run(options: &Options) -> ExitCode {
    match options.address() {
        Ok(address) => server::exit("trefoil", execute(options, &address)),
        Err(error) => clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")).exit(),
    }
}

fn execute(options: &Options, address: &Address) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let text = match &options.command {
        Some(command) => runtime.block_on(command.run()),
        None => runtime.block_on(show(address, options.json)),
    };
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    match io::stdout().write_all(text?.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

async fn show(address: &Address, as_json: bool) -> Result<String> {
    let mut status = ask::status(address).await?;
    let place = |address: &str| address.parse::<Address>().ok();
    (status.brokers).sort_by_cached_key(|broker| place(&broker.address));
    if let Some(storage) = &mut status.storage {
        (storage.members).sort_by_cached_key(|member| place(&member.address));
    }
    Ok(if as_json {
        json::render(&status)
    } else {
        table::render(&status)
    })
}

/// The id of a broker, a store or a cluster, as a broker's log has it.
fn id(id: u64) -> String {
    format!("{id:016x}")
}

fn is_asked(broker: &BrokerStatus) -> bool {
    broker.link.is_none()
}

fn state(broker: &BrokerStatus) -> &'static str {
    match broker.state() {
        State::Serving if is_asked(broker) => "serving",
        State::Serving => "linked",
        State::Joining => "joining",
        State::Relinking => "relinking",
        State::Leaving => "leaving",
        State::Unknown => "unknown",
    }
}
