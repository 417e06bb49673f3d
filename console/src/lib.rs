//! What Trefoil's publisher and subscriber consoles share: options, input, output and the dialogue.
//!
//! A console describes its commands by implementing [`Commands`], and calls [`run`].

mod access;
mod command;
mod dialogue;
mod input;
mod lines;
mod options;
mod output;
mod runtime;
mod session;
mod signals;
mod stop;
mod terminal;
mod text;

pub use access::{AccessOptions, ConsoleAccess, Login};
pub use command::{Command, Spec, Takes};
pub use dialogue::{CommandFailure, CommandSuccess, Commands};
pub use lines::{Line, Lines};
pub use options::{CommonOptions, EXIT_STATUS_HELP};
pub use output::LastColumn;
pub use runtime::block_on;
pub use session::{Console, run};
pub use signals::stop_signal;
pub use stop::Stop;
pub use text::{escaped, push_escaped, quoted};
