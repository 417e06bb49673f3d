//! `trefoil topics`: managing, reading and writing stored topics.

mod read;
pub mod records;
mod settings;
mod show;
mod write;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;
use settings::SettingsOptions;
use trefoil::{Client, DurableSettings, Partitioner, SettingsChange, Start};
use trefoil_console::escaped;

use crate::remote::{EXIT_STATUS_HELP, Remote};
use crate::times::parse_start;

const EXAMPLES: &str = "\
Examples:
  trefoil topics create orders --partitions 6 --retention 7d
  trefoil topics write orders --key ada '2 pumps'
  trefoil topics read orders --from 10m --follow
  trefoil topics alter orders --partitions 12 --retention 30d
  trefoil topics trim orders --before 2026-03-01T00:00:00Z";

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
        #[command(flatten)]
        settings: SettingsOptions,
        /// How a key picks its partition: crc32, or murmur2 as in Kafka
        #[arg(long, value_name = "NAME", default_value = "crc32")]
        partitioner: Partitioner,
    },
    /// Change a durable topic's settings; what is not given stays
    Alter {
        /// The topic's id
        topic: String,
        #[command(flatten)]
        settings: SettingsOptions,
    },
    /// Remove a stored topic's messages before an offset or a time
    Trim {
        /// The topic's id
        topic: String,
        /// An offset, a time (2026-03-01T08:00:00Z), an age (10m), or latest
        #[arg(long, value_name = "START", value_parser = parse_start)]
        before: Start,
        /// Trim only this partition
        #[arg(short, long, value_name = "N")]
        partition: Option<u32>,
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
        let describe =
            |details| remote.print(show::details(&details), show::details_json(&details));
        match self {
            Self::List => {
                let topics = client.list().await?;
                let json = topics.iter().map(show::topic_json).collect();
                remote.print(show::list(&topics), json)
            }
            Self::Create {
                topic,
                settings,
                partitioner,
            } => {
                let capture = settings.capture().unwrap_or_default();
                let settings = settings
                    .change()
                    .apply(DurableSettings::default().partitioner(*partitioner));
                let details = client.create_capture(topic, settings, capture).await?;
                let verb = if details.created { "Created" } else { "Found" };
                let mut json = show::topic_json(&details.topic);
                json["created"] = details.created.into();
                remote.print(format!("{verb} {}\n", show::summary(&details.topic)), json)
            }
            Self::Alter { topic, settings } => {
                ensure!(
                    settings.change() != SettingsChange::default() || settings.capture().is_some(),
                    "give a setting to change; see --help"
                );
                let altered = client.alter(topic, settings.change()).await?;
                match settings.capture() {
                    Some(sources) => describe(client.set_capture(topic, sources).await?),
                    None => describe(altered),
                }
            }
            Self::Trim {
                topic,
                before,
                partition,
            } => describe(client.trim(topic, *before, *partition).await?),
            Self::Describe { topic } => describe(client.details(topic).await?),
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
