//! `trefoil groups`: the consumer groups of a stored topic.

mod read;
mod show;

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use trefoil::{Client, GroupSettings, Start, WorkQueue};
use trefoil_console::escaped;

use crate::remote::{EXIT_STATUS_HELP, Remote};
use crate::times::{Limit, parse_start};

const EXAMPLES: &str = "\
Examples:
  trefoil groups read orders billing --follow
  trefoil groups lag orders
  trefoil groups reset orders billing --to 1h
  trefoil groups create jobs workers --queue --max-tries 5 --dead-letter failed-jobs";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{EXIT_STATUS_HELP}"))]
pub struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct Name {
    /// The topic's id
    topic: String,
    /// The group's name
    group: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the groups of one stored topic, or of all (the default)
    List {
        /// The topic's id
        topic: Option<String>,
    },
    /// Create a group
    Create(Create),
    /// Show a group's settings, progress and members
    Describe(Name),
    /// Show how many messages one group, or each, has yet to handle
    Lag {
        /// The topic's id
        topic: String,
        /// The group's name
        group: Option<String>,
    },
    /// Print messages as a member of a group, and commit them
    Read(read::Options),
    /// Move the commits of a group that has no members
    Reset {
        #[command(flatten)]
        name: Name,
        /// oldest, latest, an offset, a time (2026-03-01T08:00:00Z) or an age (10m)
        #[arg(long, value_name = "START", value_parser = parse_start)]
        to: Start,
        /// Move only this partition
        #[arg(short, long, value_name = "N")]
        partition: Option<u32>,
    },
    /// Delete a group that has no members
    Delete(Name),
}

#[derive(clap::Args)]
struct Create {
    #[command(flatten)]
    name: Name,
    /// oldest, latest, an offset, a time (2026-03-01T08:00:00Z) or an age (10m)
    #[arg(long, value_name = "START", default_value = "oldest", value_parser = parse_start)]
    from: Start,
    /// Make it a work queue, whose members share messages rather than partitions
    #[arg(long)]
    queue: bool,
    /// How long a member may hold a message, or `none` [default: 30s]
    #[arg(long, value_name = "TIME", requires = "queue")]
    ack_timeout: Option<Limit>,
    /// After so many deliveries a message is dead [default: no limit]
    #[arg(long, value_name = "N", requires = "queue", value_parser = clap::value_parser!(u32).range(1..))]
    max_tries: Option<u32>,
    /// The stored topic to which dead messages go
    #[arg(long, value_name = "TOPIC", requires = "queue")]
    dead_letter: Option<String>,
}

impl Create {
    fn settings(&self) -> GroupSettings {
        let mut queue = WorkQueue::default();
        queue.ack_timeout = self.ack_timeout.map_or(queue.ack_timeout, |limit| limit.0);
        queue.max_tries = self.max_tries;
        queue.dead_letter_topic.clone_from(&self.dead_letter);
        let mut settings = GroupSettings::default().start(self.from);
        settings.queue = self.queue.then_some(queue);
        settings
    }
}

pub fn run(Options { command, remote }: &Options) -> ExitCode {
    let command = command.as_ref().unwrap_or(&Command::List { topic: None });
    remote.run(async |client| command.run(client, remote).await)
}

impl Command {
    async fn run(&self, client: &Client, remote: &Remote) -> Result<()> {
        let print =
            |topic, group| remote.print(show::details(topic, &group), show::json(topic, &group));
        match self {
            Self::List { topic } => list(client, topic.as_ref(), remote).await,
            Self::Lag { topic, group } => {
                let groups = match group {
                    Some(group) => vec![client.group(topic, group).await?],
                    None => client.groups(topic).await?,
                };
                let json = groups.iter().map(|group| show::json(topic, group));
                remote.print(show::lag(&groups), json.collect())
            }
            Self::Read(options) => read::run(client, options, remote.json).await,
            Self::Delete(Name { topic, group }) => {
                client.delete_group(topic, group).await?;
                let [name, id] = [group, topic].map(escaped);
                let text = format!("Deleted group \"{name}\" of \"{id}\"\n");
                remote.print(text, json!({"topic": topic, "deleted": group}))
            }
            Self::Create(create) => {
                let (Name { topic, group }, settings) = (&create.name, create.settings());
                print(topic, client.create_group(topic, group, settings).await?)
            }
            Self::Describe(Name { topic, group }) => {
                print(topic, client.group(topic, group).await?)
            }
            Self::Reset {
                name,
                to,
                partition,
            } => {
                let reset = client.reset_group(&name.topic, &name.group, *to, *partition);
                print(&name.topic, reset.await?)
            }
        }
    }
}

async fn list(client: &Client, topic: Option<&String>, remote: &Remote) -> Result<()> {
    let topics = match topic {
        Some(topic) => vec![topic.clone()],
        None => {
            let mut topics = client.list().await?;
            topics.retain(|topic| topic.durable.is_some() || topic.memory.is_some());
            topics.into_iter().map(|topic| topic.id).collect()
        }
    };
    let mut groups = Vec::new();
    for topic in &topics {
        let found = client.groups(topic).await?;
        groups.extend(found.into_iter().map(|group| (topic.as_str(), group)));
    }
    let json = groups.iter().map(|(topic, group)| show::json(topic, group));
    remote.print(show::list(&groups), json.collect())
}
