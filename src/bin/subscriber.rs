//! The subscriber console.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    trefoil_subscriber::run(&trefoil_subscriber::Options::parse())
}
