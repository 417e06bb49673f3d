//! `trefoil kv`: a compacted topic as a store of keys and values.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use trefoil::{Client, Condition, NewRecord};
use trefoil_console::push_escaped;

use crate::remote::{EXIT_STATUS_HELP, Remote};
use crate::topics::records;

const EXAMPLES: &str = "\
Examples:
  trefoil topics create config --compact
  trefoil kv put config mode eco --if-absent
  trefoil kv get config mode
  trefoil kv watch config";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{EXIT_STATUS_HELP}"))]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct KeyArguments {
    /// A compacted topic's id
    topic: String,
    /// The key
    key: OsString,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a key's value, or with --json its record; fail if it has none
    Get(KeyArguments),
    /// Set a key's value
    Put {
        #[command(flatten)]
        key: KeyArguments,
        /// The value [default: all of standard input]
        value: Option<OsString>,
        /// Only if the key's value is the one at this offset
        #[arg(long, value_name = "N")]
        if_offset: Option<u64>,
        /// Only if the key has no value
        #[arg(long, conflicts_with = "if_offset")]
        if_absent: bool,
    },
    /// Delete a key
    Delete {
        #[command(flatten)]
        key: KeyArguments,
        /// Only if the key's value is the one at this offset
        #[arg(long, value_name = "N")]
        if_offset: Option<u64>,
    },
    /// Print each key's present value, and then the changes
    Watch {
        /// A compacted topic's id
        topic: String,
        /// Stop after this many
        #[arg(short = 'n', long, value_name = "N")]
        limit: Option<usize>,
    },
}

pub fn run(Options { command, remote }: &Options) -> ExitCode {
    remote.run(async |client| match command {
        Command::Get(key) => key.get(client, remote.json).await,
        Command::Put {
            key,
            value,
            if_offset,
            if_absent,
        } => {
            let value = match value {
                Some(text) => text.as_encoded_bytes().to_vec(),
                None => read_input(client.max_data_bytes())?,
            };
            let condition = if_offset
                .map(Condition::Offset)
                .or(if_absent.then_some(Condition::Absent));
            key.write(client, remote, ("Put", NewRecord::new(&value)), condition)
                .await
        }
        Command::Delete { key, if_offset } => {
            key.write(
                client,
                remote,
                ("Deleted", NewRecord::null()),
                if_offset.map(Condition::Offset),
            )
            .await
        }
        Command::Watch { topic, limit } => {
            records::follow(client.keys(topic).watch().await?, *limit, remote.json).await
        }
    })
}

impl KeyArguments {
    async fn get(&self, client: &Client, as_json: bool) -> Result<()> {
        let record = client
            .keys(&self.topic)
            .get(self.key.as_encoded_bytes())
            .await?;
        let record = record.with_context(|| {
            format!(
                "topic {:?} has no value for the key {:?}",
                self.topic, self.key
            )
        })?;
        let mut out = io::stdout();
        if as_json {
            out.write_all(records::line(&record, true).as_bytes())?;
        } else if out.is_terminal() {
            let mut text = String::new();
            push_escaped(&mut text, record.data());
            writeln!(out, "{text}")?;
        } else {
            // What was put from a file comes back as that file.
            out.write_all(record.data())?;
        }
        Ok(out.flush()?)
    }

    async fn write(
        &self,
        client: &Client,
        remote: &Remote,
        (verb, value): (&str, NewRecord<'_>),
        condition: Option<Condition>,
    ) -> Result<()> {
        let (keys, key) = (client.keys(&self.topic), self.key.as_encoded_bytes());
        let written = match condition {
            Some(condition) => keys.put_if(key, value, condition).await?,
            None => keys.put(key, value).await?,
        };
        let (partition, offset) = (written.partition, written.offset.unwrap_or_default());
        let mut text = format!("{verb} \"");
        push_escaped(&mut text, key);
        text += &format!("\" at offset {offset} of partition {partition}\n");
        remote.print(text, json!({"partition": partition, "offset": offset}))
    }
}

fn read_input(limit: usize) -> Result<Vec<u8>> {
    let (mut value, mut input) = (Vec::new(), io::stdin().take(limit as u64 + 1));
    input
        .read_to_end(&mut value)
        .context("cannot read standard input")?;
    ensure!(
        value.len() <= limit,
        "the value is over the broker's limit of {limit} bytes"
    );
    Ok(value)
}
