//! Line editing on a terminal: a thread that runs the editor, a line each time that one is asked for.

mod complete;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::{env, thread};

use rustix::process::Signal;
use rustix::termios::{self, LocalModes, OptionalActions, Termios};
use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{ColorMode, CompletionType, Config, Editor};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub(crate) use self::complete::{Completions, IdRequest};
use self::screen::Hooks;
pub(crate) use self::screen::Screen;
use crate::lines::Line;

const PROMPT: &str = "> ";
const HISTORY_LINES: usize = 1000;

/// Whether a person is typing at a terminal that can move its cursor.
pub(crate) fn is_present() -> bool {
    let is_plain =
        |term: String| ["dumb", "cons25", "emacs"].contains(&term.to_lowercase().as_str());
    io::stdin().is_terminal() && io::stdout().is_terminal() && !env::var("TERM").is_ok_and(is_plain)
}

/// What the editor hands to the console.
pub(crate) enum Typed {
    /// An entered line, or several if they were pasted as one.
    Line(Line),
    /// Tab was pressed where an id belongs.
    WantsIds(IdRequest),
    /// The terminal sent bytes that are not UTF-8, and the editor dropped the line.
    NotUtf8,
    End,
}

/// The console's end of the editor. Dropping it puts the terminal back as it was found.
pub(crate) struct Terminal {
    prompts: mpsc::Sender<()>,
    typed: mpsc::Receiver<io::Result<Typed>>,
    editing: bool,
    screen: Arc<Screen>,
    found: Termios,
}

impl Terminal {
    pub(crate) fn start(completions: Completions, screen: Arc<Screen>) -> io::Result<Self> {
        let (prompts, mut prompt_requests) = mpsc::channel(1);
        let (sender, typed) = mpsc::channel(1);
        let mut editor = editor().map_err(io::Error::other)?;
        editor.set_helper(Some(Hooks {
            screen: screen.clone(),
            completions,
            console: sender.clone(),
        }));

        resume_when_continued(screen.clone())?;

        // Keys that come while a command runs wait for the editor: unechoed, and Ctrl-D still a key.
        let found = termios::tcgetattr(io::stdin())?;
        let mut between_lines = found.clone();
        between_lines.local_modes -= LocalModes::ECHO | LocalModes::ICANON;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &between_lines)?;

        let terminal = Self {
            prompts,
            typed,
            editing: false,
            screen: screen.clone(),
            found,
        };
        thread::spawn(move || {
            while prompt_requests.blocking_recv().is_some() {
                let typed = read_line(&mut editor, &screen);
                if sender.blocking_send(typed).is_err() {
                    break;
                }
            }
        });
        Ok(terminal)
    }

    /// Shows the prompt, unless it is showing, and waits. Cancel safe.
    pub(crate) async fn next(&mut self) -> io::Result<Typed> {
        if !std::mem::replace(&mut self.editing, true) {
            let _ = self.prompts.try_send(());
        }
        let typed = self.typed.recv().await.unwrap_or(Ok(Typed::End));
        self.editing = matches!(typed, Ok(Typed::WantsIds(_)));
        typed
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.screen.clone().close();
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.found);
    }
}

/// The editor takes the terminal back after Ctrl-Z, but may do so before its thread has stopped.
fn resume_when_continued(screen: Arc<Screen>) -> io::Result<()> {
    let mut continued = signal(SignalKind::from_raw(Signal::CONT.as_raw()))?;
    tokio::spawn(async move {
        while continued.recv().await.is_some() {
            let screen = screen.clone();
            tokio::task::spawn_blocking(move || screen.resume());
        }
    });
    Ok(())
}

fn editor() -> rustyline::Result<Editor<Hooks, MemHistory>> {
    let config = Config::builder()
        .auto_add_history(true)
        .max_history_size(HISTORY_LINES)?
        .completion_type(CompletionType::List)
        .completion_show_all_if_ambiguous(true)
        // Pasted lines run as they arrive, instead of waiting for Enter as one block.
        .bracketed_paste(false)
        // Nothing is coloured, but only this makes the editor tell `Hooks` of every redraw.
        .color_mode(ColorMode::Forced)
        .build();
    let history = MemHistory::with_config(&config);
    Editor::with_history(config, history)
}

fn read_line(editor: &mut Editor<Hooks, MemHistory>, screen: &Screen) -> io::Result<Typed> {
    loop {
        if !screen.begin_line() {
            return Ok(Typed::End);
        }
        let result = editor.readline(PROMPT);
        let half_typed = screen.end_line();
        return Ok(match result {
            Ok(text) => Typed::Line(Line::Whole(text.into())),
            Err(ReadlineError::Interrupted) if half_typed => continue,
            Err(ReadlineError::Interrupted | ReadlineError::Eof) => Typed::End,
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                Typed::NotUtf8
            }
            Err(error) => return Err(io::Error::other(error)),
        });
    }
}
