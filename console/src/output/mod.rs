//! Standard output. Lines gather in a batch, and a thread writes the batches, so that a slow reader
//! never stops the connection's heartbeats.

mod json;
mod plain;
mod record;

use std::io;
use std::sync::Arc;
use std::thread;

use jiff::Zoned;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::{mpsc, oneshot};

pub use self::record::LastColumn;
pub(crate) use self::record::{News, OutputRecord};
use crate::stop::Stop;
use crate::terminal::{self, Screen};
use crate::text::escaped;

const BATCH_BYTES: usize = 64 * 1024;
const QUEUED_BATCHES: usize = 2;

enum PrintJob {
    Print(String),
    Log(String),
    Confirm(oneshot::Sender<()>),
}

pub(crate) struct Output {
    json: bool,
    interactive: bool,
    batch: String,
    logs: String,
    /// The local time, read once for each batch; empty until it is needed.
    stamp: String,
    screen: Arc<Screen>,
    jobs: mpsc::Sender<PrintJob>,
    fail: mpsc::Sender<Stop>,
    failures: mpsc::Receiver<Stop>,
}

impl Output {
    pub(crate) fn start(json: bool) -> Self {
        let (jobs, mut queue) = mpsc::channel(QUEUED_BATCHES);
        let (fail, failures) = mpsc::channel(1);
        let screen = Arc::<Screen>::default();
        let (shared, report) = (screen.clone(), fail.clone());
        thread::spawn(move || {
            if let Err(error) = write(&mut queue, &shared) {
                let _ = report.try_send(match error.kind() {
                    io::ErrorKind::BrokenPipe => Stop::OutputClosed,
                    _ => Stop::Failed(format!("cannot write the output: {error}")),
                });
            }
        });
        let [batch, logs, stamp] = Default::default();
        Self {
            json,
            interactive: terminal::is_present(),
            batch,
            logs,
            stamp,
            screen,
            jobs,
            fail,
            failures,
        }
    }

    pub(crate) fn screen(&self) -> Arc<Screen> {
        self.screen.clone()
    }

    pub(crate) fn watch_reader(&self) {
        let fail = self.fail.clone();
        thread::spawn(move || {
            let stdout = io::stdout();
            // With no event asked for, only an error or a hang-up ends the wait.
            let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
            let _ = rustix::io::retry_on_intr(|| poll(&mut watched, None));
            if watched[0]
                .revents()
                .intersects(PollFlags::ERR | PollFlags::HUP)
            {
                let _ = fail.try_send(Stop::OutputClosed);
            }
        });
    }

    /// JSON has no opening line, so that every line is an object of a known type.
    pub(crate) fn opening(&mut self, words: &[&str]) {
        if !self.json {
            self.batch += &format!("Please select command: {}.\n", words.join(", "));
        }
    }

    pub(crate) fn push(&mut self, record: OutputRecord<'_>) {
        if self.json {
            json::push(&mut self.batch, record);
        } else {
            if matches!(record, OutputRecord::Message(_) | OutputRecord::Notice(..)) {
                if self.stamp.is_empty() {
                    self.stamp = Zoned::now().strftime("%d/%m %H:%M:%S ").to_string();
                }
                self.batch += &self.stamp;
            }
            plain::push(&mut self.batch, record);
        }
        self.batch.push('\n');
    }

    /// Adds a line for standard error.
    pub(crate) fn log(&mut self, line: &str) {
        self.logs += &format!("{}\n", escaped(line));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.batch.len() >= BATCH_BYTES
    }

    /// Hands the batch to the writer, and waits only while that is behind. Cancel safe.
    pub(crate) async fn flush(&mut self) -> Result<(), Stop> {
        self.stamp.clear();
        if !self.logs.is_empty() {
            self.send(|this| PrintJob::Log(std::mem::take(&mut this.logs)))
                .await?;
        }
        if !self.batch.is_empty() {
            self.send(|this| PrintJob::Print(std::mem::take(&mut this.batch)))
                .await?;
        }
        Ok(())
    }

    /// Waits until everything is written.
    pub(crate) async fn drain(&mut self) -> Result<(), Stop> {
        self.flush().await?;
        let (confirm, confirmed) = oneshot::channel();
        self.send(|_| PrintJob::Confirm(confirm)).await?;
        confirmed.await.map_err(|_| self.failure())
    }

    /// On a terminal, lets an answer reach the screen before the next prompt does.
    pub(crate) async fn prepare_prompt(&mut self) -> Result<(), Stop> {
        if self.interactive {
            self.drain().await
        } else {
            Ok(())
        }
    }

    /// Waits until the output fails. Cancel safe.
    pub(crate) async fn failed(&mut self) -> Stop {
        self.failures.recv().await.unwrap_or(Stop::OutputClosed)
    }

    async fn send(&mut self, job: impl FnOnce(&mut Self) -> PrintJob) -> Result<(), Stop> {
        let place = self.jobs.clone().reserve_owned().await;
        place.map_err(|_| self.failure())?.send(job(self));
        Ok(())
    }

    fn failure(&mut self) -> Stop {
        self.failures.try_recv().unwrap_or(Stop::OutputClosed)
    }
}

fn write(queue: &mut mpsc::Receiver<PrintJob>, screen: &Screen) -> io::Result<()> {
    while let Some(job) = queue.blocking_recv() {
        match job {
            PrintJob::Print(text) => screen.print(&text, io::stdout())?,
            PrintJob::Log(text) => drop(screen.print(&text, io::stderr())),
            PrintJob::Confirm(confirm) => drop(confirm.send(())),
        }
    }
    Ok(())
}
