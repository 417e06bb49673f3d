//! `trefoil cluster`: the brokers, links and loads as one broker sees them.

mod ask;
mod json;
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
pub struct Options {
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
        Ok(address) => server::exit("trefoil", show(&address, options.json)),
        Err(error) => clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")).exit(),
    }
}

fn show(address: &Address, as_json: bool) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let status = runtime.block_on(ask::status(address));
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    let mut status = status?;
    status
        .brokers
        .sort_by_cached_key(|broker| broker.address.parse::<Address>().ok());
    let text = if as_json {
        json::render(&status)
    } else {
        table::render(&status)
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A broker's id, as its log has it.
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
