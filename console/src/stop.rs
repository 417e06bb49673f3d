//! Why a console stops.

use std::io;

use trefoil_client::Error;

/// Why a console stops before the end of its work.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    /// The command line is wrong: status 2.
    #[error("{0}")]
    Usage(String),
    /// The console cannot go on: status 1.
    #[error("{0}")]
    Failed(String),
    /// Nobody reads the output any more: status 0, and nothing is said.
    #[error("the output is closed")]
    OutputClosed,
}

impl Stop {
    /// Standard input cannot be read.
    pub fn input(error: io::Error) -> Self {
        Self::Failed(format!("cannot read the input: {error}"))
    }

    pub(crate) fn start(error: io::Error) -> Self {
        Self::Failed(format!("cannot start: {error}"))
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}
