//! `trefoil topics`: managing, reading and writing stored topics.

mod read;
pub mod records;
mod show;
mod write;

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use trefoil::server::Size;
use trefoil::{Client, DurableSettings};
use trefoil_console::escaped;

use crate::remote::{EXIT_STATUS_HELP, Remote};
use crate::times::Limit;

const EXAMPLES: &str = "\
Examples:
  trefoil topics create orders --partitions 6 --retention 7d
  trefoil topics write orders --key ada '2 pumps'
  trefoil topics read orders --from 10m --follow";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{EXIT_STATUS_HELP}"))]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List every topic in the network (the default)
    List,
    /// Create a durable topic
    Create {
        /// The topic's id
        topic: String,
        /// How many partitions it has
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        partitions: u32,
        /// How long a message is kept, or `none` for ever
        #[arg(long, value_name = "TIME", default_value = "30d")]
        retention: Limit,
        /// How much each partition keeps, such as 10GiB [default: no limit]
        #[arg(long, value_name = "SIZE")]
        retention_bytes: Option<Size>,
    },
    /// Show a stored topic's settings and partitions
    Describe {
        /// The topic's id
        topic: String,
    },
    /// Print a stored topic's messages
    Read(read::Options),
    /// Write the arguments, or else each line of standard input
    Write(write::Options),
    /// Delete a stored topic, with its messages and groups
    Delete {
        /// The topic's id
        topic: String,
    },
}

pub fn run(Options { command, remote }: &Options) -> ExitCode {
    let command = command.as_ref().unwrap_or(&Command::List);
    remote.run(async |client| command.run(client, remote).await)
}

impl Command {
    async fn run(&self, client: &Client, remote: &Remote) -> Result<()> {
        match self {
            Self::List => {
                let topics = client.list().await?;
                let json = topics.iter().map(show::topic_json).collect();
                remote.print(show::list(&topics), json)
            }
            Self::Create {
                topic,
                partitions,
                retention,
                retention_bytes,
            } => {
                let settings = DurableSettings::default()
                    .partitions(*partitions)
                    .retention(retention.0)
                    .retention_bytes(retention_bytes.map(|size| size.0 as u64));
                let details = client.create_durable(topic, settings).await?;
                let verb = if details.created { "Created" } else { "Found" };
                let mut json = show::topic_json(&details.topic);
                json["created"] = details.created.into();
                remote.print(format!("{verb} {}\n", show::summary(&details.topic)), json)
            }
            Self::Describe { topic } => {
                let details = client.details(topic).await?;
                remote.print(show::details(&details), show::details_json(&details))
            }
            Self::Read(options) => read::run(client, options, remote.json).await,
            Self::Write(options) => write::run(client, options, remote).await,
            Self::Delete { topic } => {
                client.delete(topic).await?;
                let text = format!("Deleted topic \"{}\"\n", escaped(topic));
                remote.print(text, json!({"deleted": topic}))
            }
        }
    }
}
