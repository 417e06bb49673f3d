//! `trefoil cluster`: the brokers, links, loads and storage as one broker sees them.

mod ask;
mod check;
mod json;
mod recover;
mod storage;
mod table;

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::error::ErrorKind;
use trefoil::server;
use trefoil_proto::address::Address;
use trefoil_proto::mesh::BrokerStatus;
use trefoil_proto::mesh::broker_status::State;

use crate::admin::{AdminClient, AdminLogin};

use crate::output::json_line;
use crate::output::print;
use crate::remote::default_broker;

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// The broker to ask [env: TREFOIL_BROKER] [default: 127.0.0.1:7000]
    #[arg(short, long, value_name = "HOST:PORT", global = true)]
    broker: Option<Address>,
    /// The same as --broker
    // A place always has a port, so a bare word stays free for a subcommand.
    #[arg(value_name = "HOST:PORT")]
    place: Option<String>,
    /// Its port, if only a host came before
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    credentials: AdminLogin,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say what is wrong and what to do about it; the exit status is 0 only if all is well
    Check,
    /// Found storage with the brokers that are up, even if they are a minority
    Init,
    /// Move a broker's replicas to the others, and take it out of the storage cluster for good
    Remove {
        /// Its HOST:PORT or its store id, as `trefoil cluster` shows them
        #[arg(value_name = "BROKER")]
        member: String,
    },
    /// Revive storage from the brokers that are up, when a majority's data folders are lost for good
    Recover {
        /// Do it; without this it only says what may be lost
        #[arg(long)]
        yes: bool,
    },
}

impl Options {
    fn address(&self) -> Result<Address> {
        if self.command.is_some() && self.place.is_some() {
            bail!("a subcommand takes its broker as -b HOST:PORT");
        }
        Ok(match (&self.broker, self.place.as_deref(), self.port) {
            (Some(_), Some(_), _) => bail!("name the broker once, with -b or without"),
            (Some(broker), None, _) => broker.clone(),
            (None, Some(host), Some(port)) => Address::new(host, port)?,
            (None, Some(place), None) => place.parse()?,
            (None, None, _) => default_broker()?,
        })
    }
}

pub fn run(options: &Options) -> ExitCode {
    match options.address() {
        Ok(address) => {
            execute(options, address).unwrap_or_else(|error| server::exit("trefoil", Err(error)))
        }
        Err(error) => clap::Error::raw(ErrorKind::InvalidValue, format!("{error:#}\n")).exit(),
    }
}

fn execute(options: &Options, address: Address) -> Result<ExitCode> {
    let (target, mut is_well) = (AdminClient::new(address, &options.credentials)?, true);
    let (text, json) = match &options.command {
        Some(Command::Check) => {
            let problems = server::run(async { Ok(check::problems(&target).await) })?;
            is_well = problems.is_empty();
            check::report(&problems)
        }
        Some(Command::Init) => server::run(storage::init(&target))?,
        Some(Command::Remove { member }) => server::run(storage::remove(&target, member))?,
        Some(Command::Recover { yes }) => server::run(recover::run(&target, *yes))?,
        None => {
            return print(&server::run(show(&target, options.json))?).map(|()| ExitCode::SUCCESS);
        }
    };
    print(&if options.json { json_line(&json) } else { text })?;
    Ok(if is_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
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
