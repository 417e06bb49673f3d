//! A child process whose output is captured, and which is killed when dropped.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, waitid};

use super::{DEADLINE, eventually};

const LINES_SHOWN_ON_FAILURE: usize = 40;

/// The path of one of the package's binaries.
pub fn binary(name: &str) -> PathBuf {
    let path = match name {
        "broker" => env!("CARGO_BIN_EXE_broker"),
        "directory" => env!("CARGO_BIN_EXE_directory"),
        "publisher" => env!("CARGO_BIN_EXE_publisher"),
        "subscriber" => env!("CARGO_BIN_EXE_subscriber"),
        "trefoil" => env!("CARGO_BIN_EXE_trefoil"),
        _ => panic!("there is no binary {name}"),
    };
    path.into()
}

/// Runs one of the package's binaries, with no input, to its end.
#[track_caller]
pub fn run(name: &str, args: &[&str]) -> Finished {
    Process::start(name, args).finish()
}

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    /// The exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Every line of its standard output.
    pub stdout: Vec<String>,
    /// Every line of its standard error.
    pub stderr: Vec<String>,
}

/// A running child, with all three of its streams piped.
pub struct Process {
    label: String,
    child: Child,
    /// Its standard output.
    pub stdout: Output,
    /// Its standard error.
    pub stderr: Output,
}

impl Process {
    /// Starts one of the package's binaries.
    pub fn start(name: &str, args: &[impl AsRef<str>]) -> Self {
        Self::spawn(Command::new(binary(name)).args(args.iter().map(AsRef::as_ref)))
    }

    /// Starts any command.
    pub fn spawn(command: &mut Command) -> Self {
        let label = format!("{command:?}");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {label}: {error}"));
        Self {
            stdout: Output::capture(child.stdout.take().expect("piped")),
            stderr: Output::capture(child.stderr.take().expect("piped")),
            label,
            child,
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes exactly these bytes to its standard input.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let input = self.child.stdin.as_mut().expect("the input is open");
        input.write_all(bytes.as_ref()).expect("the child reads");
    }

    /// Ends its standard input.
    pub fn close_input(&mut self) {
        self.child.stdin = None;
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // The id of a child that has been waited for may be someone else's.
        assert!(self.is_running(), "{} has already exited", self.label);
        kill_process(Pid::from_child(&self.child), signal).expect("the signal is sent");
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&mut self) {
        self.child.kill().expect("the signal is sent");
        self.child.wait().expect("the child ends");
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGSTOP and waits until it has taken effect.
    #[track_caller]
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let child = WaitId::Pid(Pid::from_child(&self.child));
        waitid(child, WaitIdOptions::STOPPED).expect("the child stops");
    }

    /// Sends SIGCONT.
    #[track_caller]
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Whether it has not exited yet.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("a status").is_none()
    }

    /// Waits until it exits by itself. Its input stays as it is.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.label), || !self.is_running());
        self.child.wait().expect("a status")
    }

    /// Ends its input, and waits for its exit and the last of its output.
    #[track_caller]
    pub fn finish(&mut self) -> Finished {
        self.close_input();
        Finished {
            code: self.wait().code(),
            stdout: self.stdout.all(),
            stderr: self.stderr.all(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("--- {}", self.label);
            for (stream, output) in [("out", &self.stdout), ("err", &self.stderr)] {
                let lines = output.lines();
                for line in &lines[lines.len().saturating_sub(LINES_SHOWN_ON_FAILURE)..] {
                    eprintln!("{stream}| {line}");
                }
            }
        }
    }
}

/// The lines of one output stream, without their line feeds.
pub struct Output(Arc<(Mutex<Captured>, Condvar)>);

#[derive(Default)]
struct Captured {
    lines: Vec<String>,
    taken: usize,
    ended: bool,
}

impl Output {
    fn capture(stream: impl Read + Send + 'static) -> Self {
        let shared = Arc::default();
        let writer = Self(Arc::clone(&shared));
        thread::spawn(move || {
            for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                writer.lock().lines.push(line);
                writer.0.1.notify_all();
            }
            writer.lock().ended = true;
            writer.0.1.notify_all();
        });
        Self(shared)
    }

    /// Every line so far.
    pub fn lines(&self) -> Vec<String> {
        self.lock().lines.clone()
    }

    /// How many lines so far contain `text`.
    pub fn count(&self, text: &str) -> usize {
        let lines = &self.lock().lines;
        lines.iter().filter(|line| line.contains(text)).count()
    }

    /// Waits for the line after the one that this method returned last.
    #[track_caller]
    pub fn next_line(&self) -> String {
        let mut captured = self.wait_until(|captured| captured.taken < captured.lines.len());
        let line = captured.lines.get(captured.taken).cloned();
        captured.taken += 1;
        drop(captured);
        line.expect("no further line came")
    }

    /// Waits until any line, however old, contains `text`, and returns the first that does.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let find = |captured: &Captured| {
            let mut lines = captured.lines.iter();
            lines.find(|line| line.contains(text)).cloned()
        };
        let found = find(&self.wait_until(|captured| find(captured).is_some()));
        let Some(line) = found else {
            panic!("no line contains {text:?}");
        };
        line
    }

    /// Waits for the stream to end, and returns every line.
    #[track_caller]
    pub fn all(&self) -> Vec<String> {
        let ended = self.wait_until(|_| false).ended;
        assert!(ended, "the output did not end");
        self.lines()
    }

    fn lock(&self) -> MutexGuard<'_, Captured> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, done: impl Fn(&Captured) -> bool) -> MutexGuard<'_, Captured> {
        let waiting = |captured: &mut Captured| !captured.ended && !done(captured);
        let woken = self.0.1.wait_timeout_while(self.lock(), DEADLINE, waiting);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }
}
