//! `trefoil cluster`: the brokers, links, loads and storage as one broker sees them.

mod ask;
mod json;
mod storage;
mod table;
mod target;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use trefoil::server;
use trefoil_proto::address::Address;
use trefoil_proto::mesh::BrokerStatus;
use trefoil_proto::mesh::broker_status::State;

use target::{AdminClient, Credentials};

use crate::output::print;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<storage::Command>,
    /// The broker to ask [default: 127.0.0.1:7000]
    #[arg(short, long, value_name = "HOST:PORT", global = true)]
    broker: Option<Address>,
    /// The same as --broker
    // A place always has a port, so a bare word stays free for a subcommand.
    #[arg(value_name = "HOST:PORT")]
    place: Option<String>,
    /// Its port, if only a host came before
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Print one JSON object rather than a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

impl Options {
    fn address(&self) -> Result<Address> {
        if self.command.is_some() && (self.place.is_some() || self.json) {
            bail!("a subcommand takes its broker as -b HOST:PORT, and has no --json");
        }
        Ok(match (&self.broker, self.place.as_deref(), self.port) {
            (Some(_), Some(_), _) => bail!("name the broker once, with -b or without"),
            (Some(broker), None, _) => broker.clone(),
            (None, Some(host), Some(port)) => Address::new(host, port)?,
            (None, place, _) => place.unwrap_or("127.0.0.1:7000").parse()?,
        })
    }
}

pub fn run(options: &Options) -> ExitCode {
    match options.address() {
        Ok(address) => server::exit("trefoil", execute(options, address)),
        Err(error) => clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")).exit(),
    }
}

fn execute(options: &Options, address: Address) -> Result<()> {
    let target = AdminClient::new(address, &options.credentials)?;
    print(&match &options.command {
        Some(command) => server::run(command.run(&target))?,
        None => server::run(show(&target, options.json))?,
    })
}

async fn show(target: &AdminClient, as_json: bool) -> Result<String> {
    let mut status = ask::status(target).await?;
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
