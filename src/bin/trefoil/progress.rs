//! Shows on standard error that a long command is getting on.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::size;

/// Without a terminal, as in a job's log, there is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(200);

/// It leaves nothing on a terminal.
pub struct ProgressLine {
    bar: ProgressBar,
    next_line: Instant,
}

impl ProgressLine {
    pub fn spinner(what: &'static str) -> Self {
        Self::new(what, "{spinner} {msg} ({elapsed})")
    }

    pub fn bytes(what: &'static str) -> Self {
        Self::new(
            what,
            "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        )
    }

    fn new(what: &'static str, template: &str) -> Self {
        let style = ProgressStyle::with_template(template)
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::new(0)
            .with_style(style)
            .with_message(what)
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(TICK);
        Self {
            bar,
            next_line: Instant::now() + LINE_INTERVAL,
        }
    }

    /// `expected` may be too low, or 0 if it is not known.
    pub fn advance(&mut self, bytes: usize, expected: u64) {
        self.bar.inc(bytes as u64);
        let (done, now) = (self.bar.position(), Instant::now());
        self.bar.set_length(expected.max(done));
        if now >= self.next_line && !stderr().is_terminal() {
            self.next_line = now + LINE_INTERVAL;
            let whole = if expected > done {
                format!(" of about {}", size(expected))
            } else {
                String::new()
            };
            let _ = writeln!(stderr(), "{}: {}{whole}", self.bar.message(), size(done));
        }
    }
}
