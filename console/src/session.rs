//! One run of a console: connect, print what the broker pushes, and stop with the right status.

use std::fmt::Display;
use std::io::{self, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::task::coop::{consume_budget, unconstrained};
use tokio::time::timeout;
use trefoil_client::{Client, Error, Event, Events};

use crate::options::CommonOptions;
use crate::output::{News, Output, OutputRecord};
use crate::runtime::block_on;
use crate::signals::stop_signal;
use crate::stop::Stop;
use crate::text::{escaped, quoted};

/// How long leaving waits for a broker, and after a signal for the output.
const PARTING: Duration = Duration::from_secs(1);

/// A console's connection and its output.
pub struct Console {
    client: Client,
    events: Events,
    pub(crate) output: Output,
    publishes_lost: bool,
}

/// Connects, does `work` until it ends or a signal comes, and gives the exit status.
pub fn run(
    options: &CommonOptions,
    work: impl AsyncFnOnce(&mut Console) -> Result<(), Stop>,
) -> ExitCode {
    // One thread, so that the client cannot slip an event in between a reply and its printing.
    let ended = block_on(&mut Builder::new_current_thread(), attend(options, work));
    let (status, cause) = match ended.map_err(Stop::start).flatten() {
        Ok(()) | Err(Stop::OutputClosed) => return ExitCode::SUCCESS,
        Err(Stop::Failed(cause)) => (1, cause),
        Err(Stop::Usage(cause)) => (2, cause),
    };
    let _ = writeln!(io::stderr(), "error: {}", escaped(&cause));
    ExitCode::from(status)
}

async fn attend(
    options: &CommonOptions,
    work: impl AsyncFnOnce(&mut Console) -> Result<(), Stop>,
) -> Result<(), Stop> {
    // Before signals are caught, so that Ctrl-C ends the prompt for a password.
    let (client, access) = options.client()?;
    let mut signalled = pin!(stop_signal().map_err(Stop::start)?);
    let (client, events) = tokio::select! {
        connected = client.connect() => connected.map_err(|error| options.explain(&access, &error))?,
        () = &mut signalled => return Ok(()),
    };
    let output = Output::start(options.json);
    let mut session = Console {
        client,
        events,
        output,
        publishes_lost: false,
    };
    let whole = async {
        let worked = work(&mut session).await;
        let _ = timeout(PARTING, session.client.close()).await;
        let printed = session.print_ready().await;
        worked.and(printed).and(session.output.drain().await)
    };
    tokio::select! {
        ended = whole => return ended,
        () = signalled => {}
    }
    let _ = timeout(PARTING, async {
        tokio::join!(session.client.close(), session.output.drain())
    })
    .await;
    Ok(())
}

impl Console {
    /// The connection to the broker.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Prints an `error` line.
    pub fn error(&mut self, cause: impl Display) {
        self.output.push(OutputRecord::Error(&cause.to_string()));
    }

    /// Whether a connection broke with unacknowledged messages under way.
    pub fn publishes_lost(&self) -> bool {
        self.publishes_lost
    }

    /// Stops the console as soon as nobody reads its output, not only at the next line it prints.
    pub fn stop_with_reader(&self) {
        self.output.watch_reader();
    }

    /// Waits for `work`, and meanwhile prints messages and notices.
    pub async fn while_printing<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        // A reply that has come must win over the events behind it, whatever the task's budget.
        let mut work = pin!(unconstrained(work));
        loop {
            // Input that is always ready must not keep heartbeats and signals from their turn.
            consume_budget().await;
            self.output.flush().await?;
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                stop = self.output.failed() => return Err(stop),
                event = self.events.next() => self.report(event.ok_or(Error::Closed)?)?,
            }
            self.report_batch()?;
        }
    }

    /// Prints every event that has already come.
    pub async fn print_ready(&mut self) -> Result<(), Stop> {
        while let Some(event) = self.events.try_next() {
            self.report(event)?;
        }
        self.output.flush().await
    }

    fn report_batch(&mut self) -> Result<(), Stop> {
        while !self.output.is_full()
            && let Some(event) = self.events.try_next()
        {
            self.report(event)?;
        }
        Ok(())
    }

    fn report(&mut self, event: Event) -> Result<(), Stop> {
        let mut tell = |topic, news| self.output.push(OutputRecord::Notice(topic, news));
        match &event {
            Event::Message(message) => self.output.push(OutputRecord::Message(message)),
            Event::Notice(notice) => tell(&notice.topic, News::Notice(notice)),
            Event::Resubscribed { topic, .. } => tell(topic, News::Resubscribed),
            Event::TopicLost { topic, reason, .. } => tell(topic, News::TopicLost(reason)),
            Event::SubscriptionLost { topic, reason, .. } => {
                tell(topic, News::SubscriptionLost(reason));
            }
            Event::PublishRefused { reason, .. } => self.error(reason),
            Event::ConnectionLost {
                reason,
                publishes_lost,
                ..
            } => {
                self.output.log(&format!("{reason}; reconnecting"));
                self.publishes_lost |= publishes_lost;
            }
            Event::ConnectionRestored { broker, topics, .. } => {
                self.output.log(&format!("connected to {broker}"));
                for topic in topics {
                    self.output
                        .log(&format!("topic {} is restored", quoted(&topic.id)));
                }
            }
            Event::Closed(Error::Closed) => {}
            Event::Closed(reason) => return Err(reason.clone().into()),
            _ => {}
        }
        Ok(())
    }
}
