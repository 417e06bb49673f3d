//! A publisher or subscriber console, driven through pipes.

use std::ops::{Deref, DerefMut};

use super::{Process, Server};

/// A console that has printed its opening line. It dereferences to its [`Process`].
pub struct Console(Process);

impl Console {
    /// Starts `publisher NAME 127.0.0.1 PORT`.
    #[track_caller]
    pub fn publisher(name: &str, server: &Server) -> Self {
        let port = server.port().to_string();
        Self::start("publisher", &[name, "127.0.0.1", &port])
    }

    /// Starts `subscriber NAME 127.0.0.1 PORT`.
    #[track_caller]
    pub fn subscriber(name: &str, server: &Server) -> Self {
        let port = server.port().to_string();
        Self::start("subscriber", &[name, "127.0.0.1", &port])
    }

    /// Starts a console and reads its opening line. For a form without one, use [`Process::start`].
    #[track_caller]
    pub fn start(binary: &str, args: &[&str]) -> Self {
        let console = Self(Process::start(binary, args));
        let opening = console.line();
        assert!(opening.starts_with("Please select command:"), "{opening}");
        console
    }

    /// Types one line.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.write(format!("{line}\n"));
    }

    /// Waits for the next line of the dialogue.
    #[track_caller]
    pub fn line(&self) -> String {
        self.stdout.next_line()
    }

    /// Types one line and returns the next that is printed.
    #[track_caller]
    pub fn ask(&mut self, line: &str) -> String {
        self.send(line);
        self.line()
    }

    /// Waits for the next line, checks its `DD/MM HH:MM:SS ` stamp, and returns the rest.
    #[track_caller]
    pub fn stamped(&self) -> String {
        const SHAPE: &str = "00/00 00:00:00 ";
        let line = self.line();
        let zeroed = line.replace(|letter: char| letter.is_ascii_digit(), "0");
        assert!(zeroed.starts_with(SHAPE), "{line:?} has no stamp");
        line[SHAPE.len()..].to_owned()
    }
}

impl Deref for Console {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Console {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
