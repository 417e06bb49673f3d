//! The publisher console.

use std::process::ExitCode;

fn main() -> ExitCode {
    trefoil_publisher::run(&trefoil::server::arguments())
}
