//! Trefoil's publisher console.

mod commands;
mod pipe;

use std::process::ExitCode;

use trefoil_console::{CommonOptions, EXIT_STATUS_HELP};

use crate::commands::PublisherConsole;

const EXAMPLES: &str = "Examples:
  publisher alice 127.0.0.1 7000                 then: create t1 World News, publish t1 hello
  publisher alice -d 127.0.0.1:9000              the directory picks the broker
  tail -f app.log | publisher app 127.0.0.1 7000 --pipe logs/app";

/// Creates topics on a Trefoil network and publishes on them. Type `help` for the commands.
#[derive(Debug, clap::Parser)]
#[command(name = "publisher", version, after_help = format!("{EXAMPLES}\n\n{EXIT_STATUS_HELP}"))]
pub struct Options {
    #[command(flatten)]
    common: CommonOptions,

    /// Publish each line of the input on this open topic, and print only errors
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pipe: Option<String>,

    /// Have each message retained for later subscribers; an empty one clears
    #[arg(long)]
    retain: bool,
}

/// Runs the console to its end.
pub fn run(options: &Options) -> ExitCode {
    trefoil_console::run(&options.common, async |session| match &options.pipe {
        Some(id) => pipe::publish_lines(session, id, options.retain).await,
        None => {
            session.stop_with_reader();
            let publisher = PublisherConsole::new(
                session.client(),
                options.common.max_chars.get(),
                options.retain,
            );
            session.converse(publisher).await
        }
    })
}
