//! The publisher console.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    trefoil_publisher::run(&trefoil_publisher::Options::parse())
}
