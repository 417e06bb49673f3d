//! A console on a pseudo-terminal, seen through a terminal emulator.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::STAMP_BYTES;
use crate::harness::{Server, Signal, binary, eventually, eventually_eq};

pub const COLUMNS: u16 = 60;
const ROWS: u16 = 50;

pub struct Pty {
    child: Child,
    keyboard: File,
    device: File,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Pty {
    /// Starts a console named `tty`, and waits for its prompt.
    pub fn start(console: &str, broker: &Server) -> Self {
        let mut command = Command::new(binary(console));
        let pty = Self::spawn(command.args(["tty", &broker.address()]));
        pty.shows(&[">"]);
        pty
    }

    pub fn spawn(command: &mut Command) -> Self {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        pty::grantpt(&master).unwrap();
        pty::unlockpt(&master).unwrap();
        let path = pty::ptsname(&master, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(path, flags, Mode::empty()).unwrap());
        let size = Winsize {
            ws_row: ROWS,
            ws_col: COLUMNS,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        termios::tcsetwinsize(&device, size).unwrap();
        let stream = || device.try_clone().unwrap();
        let child = command
            .env("TERM", "xterm")
            .stdin(stream())
            .stdout(stream())
            .stderr(stream())
            .spawn()
            .unwrap();

        let keyboard = File::from(master);
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(ROWS, COLUMNS, 0)));
        let (mut display, shared) = (keyboard.try_clone().unwrap(), emulator.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self {
            child,
            keyboard,
            device,
            emulator,
        }
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until the rows below the opening line are these. Stamps are left out.
    #[track_caller]
    pub fn shows(&self, expected: &[&str]) {
        eventually_eq(|| self.rows(), expected);
    }

    fn rows(&self) -> Vec<String> {
        let emulator = self.emulator.lock().unwrap();
        let unstamped = |row: String| {
            let stamped = row.starts_with(|first: char| first.is_ascii_digit());
            let start = if stamped { STAMP_BYTES } else { 0 };
            row.get(start..).unwrap_or_default().trim_end().to_owned()
        };
        let mut rows: Vec<_> = emulator
            .screen()
            .rows(0, COLUMNS)
            .skip(1)
            .map(unstamped)
            .collect();
        while rows.pop_if(|row| row.is_empty()).is_some() {}
        rows
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Turns line buffering and echo on, as a shell does while a job is suspended.
    pub fn reset_modes(&self) {
        let mut modes = termios::tcgetattr(&self.device).unwrap();
        modes.local_modes |= LocalModes::ECHO | LocalModes::ICANON;
        termios::tcsetattr(&self.device, termios::OptionalActions::Now, &modes).unwrap();
    }

    pub fn reads_single_keys(&self) -> bool {
        let modes = termios::tcgetattr(&self.device).unwrap().local_modes;
        !modes.contains(LocalModes::ICANON)
    }

    /// Waits for status 0, and checks that a shell would find the terminal usable.
    #[track_caller]
    pub fn exits_cleanly(&mut self) {
        eventually("the console exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
        let modes = termios::tcgetattr(&self.device).unwrap().local_modes;
        assert!(
            modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG),
            "{modes:?}"
        );
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
