//! Prints above the line that is being typed.
//!
//! The editor has a printer for this, but it holds text back during a history search and can
//! reorder or strand it when a line is entered. So the editor only reports what it draws, and the
//! one thread that prints everything erases that, prints, and draws it again.

use std::borrow::Cow;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::termios::{self, OptionalActions, Termios};
use rustyline::completion::{Completer, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, hint::Hinter};
use tokio::sync::mpsc;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{Completions, PROMPT, Typed};

const DEFAULT_COLUMNS: usize = 80;
const TAB_COLUMNS: usize = 8;
/// How long closing waits for the editor to finish taking or leaving the terminal.
const HANDOVER: Duration = Duration::from_millis(500);

/// What the editor has on the screen, shared with the thread that prints.
#[derive(Default)]
pub(crate) struct Screen {
    state: Mutex<ScreenState>,
    settled: Condvar,
}

#[derive(Default)]
struct ScreenState {
    phase: EditorPhase,
    closed: bool,
    /// The terminal's modes while the editor has it.
    modes: Option<Termios>,
    prompt: String,
    before_cursor: String,
    after_cursor: String,
}

#[derive(Default, PartialEq, Clone, Copy)]
enum EditorPhase {
    #[default]
    Idle,
    Starting,
    Editing,
    Entering,
}

impl ScreenState {
    fn is_changing(&mut self) -> bool {
        matches!(self.phase, EditorPhase::Starting | EditorPhase::Entering)
    }

    /// `text`, between what erases the typed line and what draws it again.
    fn around(&self, text: &str, columns: usize) -> String {
        let head = format!("{}{}", self.prompt, self.before_cursor);
        let line = format!("{head}{}", self.after_cursor);
        let (cursor_row, cursor_column) = end_of(&head, columns);
        let (end_row, end_column) = end_of(&line, columns);
        // A terminal keeps the cursor on a full row until more comes.
        let wrap = if end_column == 0 && !line.ends_with('\n') {
            "\n"
        } else {
            ""
        };
        let (to_start, to_cursor) = (step(cursor_row, 'A'), step(end_row - cursor_row, 'A'));
        format!(
            "{to_start}\r\x1b[J{text}{line}{wrap}{to_cursor}\r{}",
            step(cursor_column, 'C')
        )
    }
}

impl Screen {
    /// Writes whole lines to `stream`, above the typed line if there is one.
    pub(crate) fn print(&self, text: &str, stream: impl AsFd + IsTerminal) -> io::Result<()> {
        let mut state = self.state.lock();
        self.settled
            .wait_while(&mut state, ScreenState::is_changing);
        if state.phase == EditorPhase::Editing && stream.is_terminal() {
            write_all(stream, &state.around(text, columns()))
        } else {
            write_all(stream, text)
        }
    }

    /// Returns false once the console has let go of the terminal.
    pub(super) fn begin_line(&self) -> bool {
        let mut state = self.state.lock();
        if !state.closed {
            *state = ScreenState {
                phase: EditorPhase::Starting,
                prompt: PROMPT.into(),
                ..ScreenState::default()
            };
        }
        !state.closed
    }

    /// Returns whether anything had been typed.
    pub(super) fn end_line(&self) -> bool {
        let mut state = self.state.lock();
        state.phase = EditorPhase::Idle;
        self.settled.notify_all();
        !(state.before_cursor.is_empty() && state.after_cursor.is_empty())
    }

    /// Takes the terminal back from the shell that had it while the console was suspended.
    pub(super) fn resume(&self) {
        let state = self.state.lock();
        if let (EditorPhase::Editing, Some(modes)) = (state.phase, &state.modes) {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, modes);
            let _ = write_all(io::stdout(), &state.around("", columns()));
        }
    }

    /// Leaves the cursor on a fresh row, and keeps the editor from taking the terminal again.
    /// A terminal that takes no output is given up on, so that a signal still ends the console.
    pub(super) fn close(self: Arc<Self>) {
        let (closed, wait) = std::sync::mpsc::sync_channel(1);
        std::thread::spawn(move || {
            let mut state = self.state.lock();
            self.settled
                .wait_while(&mut state, ScreenState::is_changing);
            state.closed = true;
            if std::mem::take(&mut state.phase) == EditorPhase::Editing {
                let _ = write_all(io::stdout(), &format!("{}\n", state.after_cursor));
            }
            let _ = closed.send(());
        });
        let _ = wait.recv_timeout(HANDOVER);
    }
}

/// Writes in one call if it can. A line buffer would make two, and the editor could draw between them.
fn write_all(stream: impl AsFd, text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match rustix::io::write(&stream, rest) {
            Ok(count) => rest = &rest[count..],
            Err(Errno::INTR) => {}
            // Some parents hand their children a pipe that does not block.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn columns() -> usize {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 => size.ws_col.into(),
        _ => DEFAULT_COLUMNS,
    }
}

fn step(count: usize, direction: char) -> String {
    match count {
        0 => String::new(),
        _ => format!("\x1b[{count}{direction}"),
    }
}

/// The row and column that follow `text` on a screen this wide.
fn end_of(text: &str, columns: usize) -> (usize, usize) {
    let (mut row, mut column) = (0, 0);
    for grapheme in text.graphemes(true) {
        let width = match grapheme {
            "\t" => TAB_COLUMNS - column % TAB_COLUMNS,
            "\n" => 0,
            _ => grapheme.width(),
        };
        column += width;
        if grapheme == "\n" || column > columns {
            (row, column) = (row + 1, width);
        }
    }
    if column >= columns {
        (row + 1, 0)
    } else {
        (row, column)
    }
}

/// The editor's calls into the console.
pub(super) struct Hooks {
    pub(super) screen: Arc<Screen>,
    pub(super) completions: Completions,
    pub(super) console: mpsc::Sender<io::Result<Typed>>,
}

impl Highlighter for Hooks {
    fn highlight<'l>(&self, line: &'l str, cursor: usize) -> Cow<'l, str> {
        let (before, after) = line.split_at_checked(cursor).unwrap_or((line, ""));
        let mut state = self.screen.state.lock();
        (state.before_cursor, state.after_cursor) = (before.into(), after.into());
        if state.phase == EditorPhase::Starting {
            state.phase = EditorPhase::Editing;
            state.modes = termios::tcgetattr(io::stdin()).ok();
            self.screen.settled.notify_all();
        }
        line.into()
    }

    fn highlight_prompt<'b, 's: 'b, 'p: 'b>(&'s self, prompt: &'p str, _: bool) -> Cow<'b, str> {
        self.screen.state.lock().prompt = prompt.into();
        prompt.into()
    }

    // A full redraw for every key reports the line, and is right whatever was printed meanwhile.
    fn highlight_char(&self, _: &str, _: usize, _: CmdKind) -> bool {
        true
    }
}

impl Validator for Hooks {
    fn validate(&self, _: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        self.screen.state.lock().phase = EditorPhase::Entering;
        Ok(ValidationResult::Valid(None))
    }
}

impl Completer for Hooks {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = line.get(..cursor).unwrap_or(line);
        Ok(self.completions.of(typed, |request| {
            let _ = self.console.blocking_send(Ok(Typed::WantsIds(request)));
        }))
    }
}

impl Hinter for Hooks {
    type Hint = String;
}

impl Helper for Hooks {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_character_that_does_not_fit_moves_to_the_next_row() {
        assert_eq!(end_of("abc", 4), (0, 3));
        assert_eq!(end_of("abcd", 4), (1, 0));
        assert_eq!(end_of("abc日", 4), (1, 2));
    }

    #[test]
    fn a_wrapped_line_is_erased_whole_and_gets_its_cursor_back() {
        let state = ScreenState {
            prompt: "> ".into(),
            before_cursor: "abcd".into(),
            after_cursor: "efgh".into(),
            ..ScreenState::default()
        };
        assert_eq!(
            state.around("hi\n", 4),
            "\x1b[1A\r\x1b[Jhi\n> abcdefgh\x1b[1A\r\x1b[2C"
        );
    }
}
