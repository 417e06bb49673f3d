//! The subscriber console.

use std::process::ExitCode;

fn main() -> ExitCode {
    trefoil_subscriber::run(&trefoil::server::arguments())
}
