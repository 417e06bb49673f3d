//! Trefoil's subscriber console.

mod commands;

use std::process::ExitCode;

use trefoil_console::{CommonOptions, Console, EXIT_STATUS_HELP, Stop};

use crate::commands::{SubscriberConsole, subscription};

const EXAMPLES: &str = "Examples:
  subscriber bob 127.0.0.1 7001                  then: list, sub t1
  subscriber bob -d 127.0.0.1:9000               the directory picks the broker
  subscriber bob 127.0.0.1 7001 --json --follow t1 'logs/#'";

/// Lists the topics of a Trefoil network and prints their messages. Type `help` for the commands.
#[derive(Debug, clap::Parser)]
#[command(name = "subscriber", version, after_help = format!("{EXAMPLES}\n\n{EXIT_STATUS_HELP}"))]
#[command(mut_arg("max_chars", |arg| arg.help("Has no effect here: messages are printed whole")))]
pub struct Options {
    #[command(flatten)]
    common: CommonOptions,

    /// Print these topics or patterns until interrupted, and wait for those that do not exist yet
    #[arg(long, value_name = "ID", num_args = 1.., value_parser = clap::builder::NonEmptyStringValueParser::new())]
    follow: Vec<String>,

    /// Begin each subscription with the retained messages that match
    #[arg(long)]
    retained: bool,
}

/// Runs the console to its end.
pub fn run(options: &Options) -> ExitCode {
    trefoil_console::run(&options.common, async |session| {
        session.stop_with_reader();
        if options.follow.is_empty() {
            session
                .converse(SubscriberConsole::new(session.client(), options.retained))
                .await
        } else {
            follow(session, options).await
        }
    })
}

async fn follow(session: &mut Console, options: &Options) -> Result<(), Stop> {
    let client = session.client();
    for id in &options.follow {
        session
            .while_printing(client.subscribe(subscription(id, options.retained).wait()))
            .await??;
    }
    session.while_printing(std::future::pending()).await
}
