//! `--completions`, which each of the five commands has.

use std::io::{self, Write};

use clap::{Arg, ArgMatches, Command, Parser, value_parser};
use clap_complete::Shell;

const COMPLETIONS: &str = "completions";

/// A command's arguments. After `--help`, `--completions` or a mistake it exits.
pub fn arguments<T: Parser>() -> T {
    T::from_arg_matches(&matches(T::command())).unwrap_or_else(|error| error.exit())
}

pub(super) fn matches(command: Command) -> ArgMatches {
    let flag = Arg::new(COMPLETIONS)
        .long(COMPLETIONS)
        .value_name("SHELL")
        .value_parser(value_parser!(Shell))
        .help_heading(None)
        .help("Print a script with which that shell completes this command");
    let mut command = command.arg(flag);
    // It needs none of the arguments that are otherwise required.
    let loose = command.clone().ignore_errors(true).try_get_matches();
    let Some(shell) = loose.ok().and_then(|it| it.get_one(COMPLETIONS).copied()) else {
        return command.get_matches();
    };
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate::<Shell, _>(shell, &mut command, name, &mut script);
    std::process::exit(io::stdout().write_all(&script).is_err().into())
}
