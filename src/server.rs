//! What the server binaries share: their settings, logging, the stop signal, and how they end.

mod completions;
mod file;
mod security;
mod settings;

use std::io::{self, Write};
use std::process::ExitCode;

use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use completions::arguments;
pub use security::{SecurityFlags, at_hangups};
pub use settings::settings;
pub use trefoil_console::{block_on, stop_signal};
pub use trefoil_proto::sizes::Size;

/// Logs to standard error, at the level that `TREFOIL_LOG` names or else at `default`.
pub fn start_logging(default: Level) {
    let level = std::env::var("TREFOIL_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    let level = level.unwrap_or(default);
    // Raft reports each call to a broker that is down as an error. The store says what matters.
    let raft = if level == Level::TRACE {
        LevelFilter::DEBUG
    } else {
        LevelFilter::OFF
    };
    let targets = Targets::new()
        .with_default(level)
        .with_target("openraft", raft);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .with_max_level(level)
        .log_internal_errors(false)
        .finish()
        .with(targets)
        .init();
}

/// Takes all the file descriptors that the system allows. The usual 1,024 are few for a server.
pub fn raise_descriptor_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        // Where this is refused, the server makes do with what it has.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// Runs `work` on this thread alone.
pub fn run<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    block_on(&mut tokio::runtime::Builder::new_current_thread(), work)?
}

/// The exit status for `outcome`. A failure is also one line on standard error.
pub fn exit(program: &str, outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{program}: {error:#}");
    ExitCode::FAILURE
}
